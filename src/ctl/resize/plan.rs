//! What `resize` should ask of each claim, and which wishes are typos. It reads nothing.

use super::Options;
use crate::{
    ctl::cluster::selection::{Membership, Selected, Selection},
    model::{Claim, ConditionKind, Quantity, ResizeState},
    sizing::{
        manager::ownership,
        parse::sizes::{Increase, LARGEST_FACTOR, likely},
    },
};

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;

/// What is to happen to one claim.
#[derive(Clone, Debug, Default)]
pub(crate) struct Edit {
    pub claim: Claim,
    pub membership: Option<Membership>,
    /// The size that it is to end with, whether or not it requests that already.
    pub goal: Option<Quantity>,
    /// `None` leaves the class as it is.
    pub class: Option<Option<String>>,
    /// It has more than was asked for, and keeps that.
    pub is_larger: bool,
    /// Someone applies it, and must be able to change what we have changed.
    pub has_applier: bool,
    /// The label for the guard, if it grows and a manifest may describe it.
    pub mark: Option<String>,
    /// Why the wish is refused, and what was probably meant.
    pub refusal: Option<String>,
}

/// In the order of the selection.
pub(crate) fn plan(selection: &Selection, options: &Options) -> Vec<Edit> {
    let mut edits: Vec<_> = selection
        .claims
        .iter()
        .map(|it| Edit::wished(it, options))
        .collect();
    // Sizes that are given by template are judged by template.
    let group =
        |edit: &Edit| options.size_of(edit.membership.as_ref().map(|it| it.template.as_str()));
    let not_larger = edits.iter().filter(|edit| !edit.would_shrink());
    let meant: std::collections::HashSet<_> = not_larger.map(group).collect();
    for edit in &mut edits {
        if edit.would_shrink() && meant.contains(&group(edit)) {
            edit.goal = None;
            edit.is_larger = true;
        }
        edit.refusal = edit.refusal.take().or_else(|| edit.typo(options));
    }
    edits
}

impl Edit {
    fn wished(selected: &Selected, options: &Options) -> Self {
        let claim = &selected.claim;
        let goal = match options.by {
            Some(increase) => increased(claim, increase).map(Some),
            None => Ok(options.size_of(selected.template())),
        };
        Self {
            claim: claim.clone(),
            membership: selected.membership.clone(),
            goal: goal.clone().unwrap_or_default(),
            class: options
                .new_class()
                .filter(|class| *class != claim.attributes_class),
            is_larger: false,
            has_applier: ownership::has_applier(&selected.metadata),
            mark: goal
                .clone()
                .unwrap_or_default()
                .and_then(|it| selected.summary().1.mark(it)),
            refusal: goal.err(),
        }
    }

    /// The new request, if it changes. Sizes that differ by a fraction of a byte are the same.
    pub(crate) fn size(&self) -> Option<Quantity> {
        self.goal
            .filter(|size| size.bytes() != self.claim.request.bytes())
    }

    fn would_shrink(&self) -> bool {
        self.size().is_some_and(|size| size < disk(&self.claim))
    }

    pub(crate) fn changes(&self) -> bool {
        self.refusal.is_none() && (self.size().is_some() || self.class.is_some())
    }

    pub(crate) fn new_request(&self) -> Quantity {
        self.size().unwrap_or(self.claim.request)
    }

    /// The claim as it will be.
    pub(crate) fn edited(&self) -> Claim {
        Claim {
            request: self.new_request(),
            attributes_class: self
                .class
                .clone()
                .unwrap_or(self.claim.attributes_class.clone()),
            ..self.claim.clone()
        }
    }

    pub(crate) fn is_tenfold(&self) -> bool {
        self.size()
            .is_some_and(|size| size > self.claim.resize.capacity.times(LARGEST_FACTOR))
    }

    /// A warning, if it is a step that people seldom mean.
    pub(crate) fn more_than_doubles(&self) -> Option<String> {
        let disk = disk(&self.claim);
        let size = self.size().filter(|size| *size > disk.times(2))?;
        Some(format!(
            "{} is more than twice its {}. A disk cannot shrink, so this cannot be undone.",
            size.typed(),
            disk.typed()
        ))
    }

    /// Whether it only takes back what has not been met.
    pub(crate) fn only_takes_back(&self) -> bool {
        self.class
            .iter()
            .all(|class| *class == self.claim.modify.current)
            && self.new_request() <= self.claim.request
    }

    fn typo(&self, options: &Options) -> Option<String> {
        let claim = &self.claim;
        if self.changes() && !claim.bound {
            return Some("it is not bound to a volume, and only a bound PVC can change".into());
        }
        if let (Some(None), Some(current)) = (&self.class, &claim.modify.current) {
            return Some(format!(
                "the class {current} has been applied, and Kubernetes cannot remove it. Name another with --class"
            ));
        }
        let size = self.size()?;
        let typed = size.typed();
        let disk = disk(claim);
        let guess = likely(size, disk).map(|it| format!(" Did you mean {it}?"));
        if self.is_tenfold() && !options.force {
            Some(format!(
                "{typed} is more than ten times its {}, and a disk cannot shrink again.{} If you mean {typed}, pass --force",
                claim.resize.capacity,
                guess.unwrap_or_default()
            ))
        } else if size < disk {
            // Someone who has just grown it too far wants the old size back, and not yet more.
            let may_be_undoing =
                claim.resize.allocated.is_some() || claim.awaits_node() || size.times(10) == disk;
            let advice = match guess {
                Some(guess) => guess,
                None if may_be_undoing => " For a smaller one, copy the data to a new PVC.".into(),
                None => format!(" Did you mean --by {typed}?"),
            };
            Some(format!(
                "{typed} is less than the {} that it has, and a disk cannot shrink.{advice}",
                disk.typed()
            ))
        } else if size < claim.request && size == claim.resize.capacity {
            Some(format!(
                "Kubernetes lowers a request only to a size above the PVC's {typed}"
            ))
        } else {
            None
        }
    }
}

fn increased(claim: &Claim, increase: Increase) -> Result<Quantity, String> {
    let base = claim.resize.capacity.max(claim.request);
    if claim.bound && base > disk(claim) {
        return Err(format!(
            "it is on its way from {} to {}, so --by could count from either; use --size",
            claim.resize.capacity, claim.request
        ));
    }
    Ok(match increase {
        Increase::Amount(amount) => base.plus(amount),
        Increase::Percent(percent) => {
            let exact = base.bytes().unwrap_or(i64::MAX) as f64 * (100.0 + percent) / 100.0;
            // Cloud disks come in whole Gi. On a small one that would swamp the percentage.
            let unit = if exact >= (10 * GIB) as f64 { GIB } else { MIB };
            Quantity::from_bytes(((exact / unit as f64).ceil() as i64).saturating_mul(unit))
        }
    })
}

/// The size that the disk is known to have, which the file system may not have yet.
fn disk(claim: &Claim) -> Quantity {
    let status = &claim.resize;
    let node_refuses = status.conditions.has(ConditionKind::NodeResizeError)
        || status.state == Some(ResizeState::NodeResizeInfeasible);
    if claim.awaits_node() && !node_refuses {
        status.allocated.unwrap_or(claim.request)
    } else {
        status.capacity
    }
}

/// Of claims that were not in the plan, those that lack what the plan gave the others.
pub(crate) fn latecomers(selection: &Selection, planned: &[Edit], options: &Options) -> Vec<Edit> {
    let latecomer = |selected: &Selected| {
        let template = |edit: &&Edit| {
            edit.membership.as_ref().map(|it| it.template.as_str()) == selected.template()
        };
        let least = planned
            .iter()
            .filter(template)
            .filter_map(|edit| edit.goal)
            .min();
        let edit = Edit {
            goal: least.filter(|size| *size > selected.claim.request),
            refusal: None,
            ..Edit::wished(selected, options)
        };
        edit.changes().then_some(edit)
    };
    selection.claims.iter().filter_map(latecomer).collect()
}
