//! What `resize` should ask of one claim, and which wishes are slips. It reads nothing.

use super::Options;
use crate::model::{Claim, ConditionKind, Quantity, ResizeState};

/// The most that a claim may grow in one step without `--force`, as in `deploy/policy`.
const LARGEST_FACTOR: i32 = 10;
const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Growth {
    To(Quantity),
    By(Quantity),
    ByPercent(f64),
}

/// One edit of a claim's spec. `None` leaves a field as it is.
#[derive(Clone, Debug)]
pub struct Edit {
    pub claim: Claim,
    pub size: Option<Quantity>,
    pub class: Option<String>,
}

impl Edit {
    /// For one of `all` the targets. The error says why the wish is refused, and what was probably
    /// meant.
    pub fn plan(claim: &Claim, all: &[Claim], options: &Options) -> Result<Self, String> {
        let size = options
            .growth
            .map(|growth| growth.target(claim))
            .transpose()?;
        let edit = Self {
            claim: claim.clone(),
            size: size.filter(|size| *size != claim.request),
            class: options
                .class
                .clone()
                .filter(|class| claim.class.as_ref() != Some(class)),
        };
        match edit.size {
            _ if edit.changes() && !claim.bound => {
                Err("it is not bound to a volume, and only a bound claim can change".into())
            }
            Some(size) if edit.is_tenfold() && !options.force => Err(format!(
                "{size} is more than ten times its {}, and a disk cannot shrink again.{} If you mean {size}, pass --force",
                claim.resize.capacity,
                likely(size, claim)
                    .map(|it| format!(" Did you mean {it}?"))
                    .unwrap_or_default()
            )),
            Some(size) => refuse_shrinking(claim, all, size).map(|()| edit),
            None => Ok(edit),
        }
    }

    pub fn changes(&self) -> bool {
        self.size.is_some() || self.class.is_some()
    }

    pub fn new_request(&self) -> Quantity {
        self.size.unwrap_or(self.claim.request)
    }

    /// The claim as it will be.
    pub fn edited(&self) -> Claim {
        Claim {
            request: self.new_request(),
            class: self.class.clone().or(self.claim.class.clone()),
            ..self.claim.clone()
        }
    }

    pub fn is_tenfold(&self) -> bool {
        self.size
            .is_some_and(|size| size > self.claim.resize.capacity.times(LARGEST_FACTOR))
    }

    /// Whether it only takes back a request that has not been met.
    pub fn only_lowers(&self) -> bool {
        self.class.is_none() && self.new_request() < self.claim.request
    }
}

impl Growth {
    fn target(self, claim: &Claim) -> Result<Quantity, String> {
        let Claim {
            request, resize, ..
        } = claim;
        let base = resize.capacity.max(*request);
        match self {
            Self::To(size) => Ok(size),
            _ if claim.bound && base > disk(claim) => Err(format!(
                "it is on its way from {} to {request}, so --by could count from either; use --size",
                resize.capacity
            )),
            Self::By(amount) => Ok(base.plus(amount)),
            Self::ByPercent(percent) => {
                let exact = base.bytes().unwrap_or(i64::MAX) as f64 * (100.0 + percent) / 100.0;
                // Cloud disks come in whole Gi. On a small one that would swamp the percentage.
                let unit = if exact >= (10 * GIB) as f64 { GIB } else { MIB };
                Ok(Quantity::from_bytes(
                    ((exact / unit as f64).ceil() as i64).saturating_mul(unit),
                ))
            }
        }
    }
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

fn refuse_shrinking(claim: &Claim, all: &[Claim], size: Quantity) -> Result<(), String> {
    if size < disk(claim) {
        let advice = match likely(size, claim) {
            _ if all.iter().any(|other| disk(other) <= size) => {
                "To grow only the others, name them".into()
            }
            Some(meant) => format!("Did you mean {meant}?"),
            None => format!("Did you mean --by {size}?"),
        };
        Err(format!(
            "{size} is less than the {} that it has, and a disk cannot shrink. {advice}",
            disk(claim)
        ))
    } else if size < claim.request && size == claim.resize.capacity {
        Err(format!(
            "Kubernetes lowers a request only to a size above the claim's {size}"
        ))
    } else {
        Ok(())
    }
}

/// A size that is one slip of the hand from `typed`, and would be an ordinary step for the claim.
fn likely(typed: Quantity, claim: &Claim) -> Option<Quantity> {
    let typed = typed.to_string();
    let (digits, unit) = typed.split_at(typed.find(|c: char| !c.is_ascii_digit())?);
    let other_units = ["Gi", "Ti", "Mi"].map(|unit| format!("{digits}{unit}"));
    let fewer_zeros = digits
        .strip_suffix('0')
        .map(|digits| format!("{digits}{unit}"));
    (other_units.into_iter().chain(fewer_zeros))
        .filter_map(|text| text.parse::<Quantity>().ok())
        .find(|size| *size > disk(claim) && *size <= claim.resize.capacity.times(LARGEST_FACTOR))
}
