//! Turns facts into reports, by the controller's own decision code. It reads nothing.

use super::{
    Cluster,
    advice::{self, Situation},
    facts::Facts,
    leadership::{self, Leadership},
    report::{Advice, Report, State},
    terminal::Tone,
    warnings::Warnings,
};
use crate::{
    decide::{Assessment, Cause, Placement, Rules, Stage, View},
    model::{
        Claim, ClaimRef, Class, Classes, Disk, ModifyState, Operation, Uid, Usage, Version, Volume,
        text,
    },
};
use kube::ResourceExt;
use std::time::Instant;

/// In seconds.
const CONDITION_LAG: i64 = 2;

pub struct Judge<'a> {
    pub cluster: &'a Cluster,
    pub facts: &'a Facts,
}

impl Judge<'_> {
    /// At least one report: if nothing is unfinished, one that says so.
    pub fn explain(&self, claim: &Claim) -> Vec<Report> {
        let reports = self.unfinished(claim);
        if !reports.is_empty() {
            return reports;
        }
        let class = claim.storage_class.as_ref();
        let (state, advice) = match (
            class,
            class.and_then(|name| self.facts.storage_classes.get(name)),
        ) {
            _ if !claim.bound => (State::Unbound, advice::unbound(claim)),
            (None, _) => (State::NotExpandable, advice::classless()),
            (Some(name), Some(None)) => (State::NotExpandable, advice::storage_class_missing(name)),
            (Some(name), Some(Some(class))) if class.allow_volume_expansion != Some(true) => {
                (State::NotExpandable, advice::expansion_forbidden(name))
            }
            (Some(_), _) => (
                State::Done,
                self.larger_template(claim).unwrap_or_else(advice::done),
            ),
        };
        vec![self.plain(claim, Operation::Expand, state, advice)]
    }

    /// A report of a state that is no [`Stage`].
    pub fn plain(
        &self,
        claim: &Claim,
        operation: Operation,
        state: State,
        advice: Advice,
    ) -> Report {
        let volume = self
            .facts
            .volumes
            .as_ref()
            .and_then(|volumes| volumes.get(&claim.volume));
        Report::new(claim, volume, operation, state, advice.shown(self.cluster))
    }

    fn larger_template(&self, claim: &Claim) -> Option<Advice> {
        self.facts.stateful_sets.iter().find_map(|set| {
            let template = set
                .member(claim.key.name())
                .filter(|it| !it.is_scaled_down)?
                .template;
            let size = set.request(template).filter(|size| *size > claim.request)?;
            Some(advice::template_is_larger(
                claim,
                &set.name_any(),
                template,
                size,
            ))
        })
    }

    /// A report for each operation that has work left.
    pub fn unfinished(&self, claim: &Claim) -> Vec<Report> {
        if claim.is_settled() {
            return Vec::new();
        }
        let volume = match self
            .facts
            .volumes
            .as_ref()
            .map(|volumes| volumes.get(&claim.volume))
        {
            Some(Some(volume)) if volume.serves(claim) => volume,
            Some(other) => return self.unserved(claim, other),
            None => &assumed_volume(claim),
        };
        // An assumed volume's driver is unknown, so no real class could match it.
        let classes = self
            .facts
            .classes
            .as_ref()
            .filter(|_| self.facts.volumes.is_some());
        // The resizer says so on the claim when it waits for pods. Otherwise no pod is to blame.
        let is_told_of_pods = |warnings: &Warnings| {
            warnings
                .of_resizer(claim, Operation::Expand, 0)
                .any(|it| Cause::of(None, &it.message) == Cause::InUse)
        };
        let wait_for_pods = self.facts.warnings.as_ref().is_some_and(is_told_of_pods);
        let view = View {
            rules: &Rules {
                wait_for_pods,
                ..self.cluster.rules.clone()
            },
            claim,
            volume,
            classes: match classes {
                Some(classes) => classes,
                None => &assumed_classes(claim, volume),
            },
            usage: self
                .facts
                .pods
                .as_ref()
                .map_or(Usage::Unknown, |pods| pods.usage(&claim.key)),
            placement: Placement::Here,
            now: Instant::now(),
        };
        let report =
            |operation| Some(self.report(&view, operation, Assessment::of(operation, &view)?));
        Operation::BOTH.into_iter().filter_map(report).collect()
    }

    /// For a claim whose volume no resizer will act on.
    fn unserved(&self, claim: &Claim, volume: Option<&Volume>) -> Vec<Report> {
        let wanted = |operation: &Operation| match operation {
            Operation::Expand => claim.request > claim.resize.capacity,
            Operation::Modify => claim.class.is_some() && claim.class != claim.modify.current,
        };
        let advice = advice::unserved(claim, volume).shown(self.cluster);
        let blocked = |operation| Report {
            tone: Tone::Bad,
            ..Report::new(
                claim,
                None,
                operation,
                State::Unfinished(Stage::Blocked),
                advice.clone(),
            )
        };
        Operation::BOTH
            .into_iter()
            .filter(wanted)
            .map(blocked)
            .collect()
    }

    fn report(&self, view: &View, operation: Operation, mut assessment: Assessment) -> Report {
        let (View { claim, volume, .. }, facts) = (view, self.facts);
        let (since, at_node) = (
            assessment.since.unwrap_or(0),
            matches!(assessment.stage, Stage::NodePending | Stage::NodeFailing),
        );
        let warnings: Vec<_> = match &facts.warnings {
            Some(all) if at_node => all.of_kubelet(claim, since).collect(),
            // The Warning about a failure is made a moment before the condition is.
            Some(all) => all
                .of_resizer(
                    claim,
                    operation,
                    since - i64::from(assessment.cause.is_some()) * CONDITION_LAG,
                )
                .collect(),
            None => Vec::new(),
        };
        match warnings.last().filter(|latest| latest.last >= since) {
            Some(latest) if at_node => assessment.kubelet_failed(latest.message.clone()),
            Some(latest) => assessment.warned(operation, claim, latest.message.clone()),
            None => {}
        }
        let hopeless = match assessment.stage {
            Stage::Infeasible | Stage::Unsupported => true,
            Stage::NodeInfeasible => claim.resize.allocated == Some(claim.request),
            _ => false,
        };
        let leases = facts
            .leases
            .as_deref()
            .filter(|_| !volume.driver.is_empty());
        let advice = advice::unfinished(&Situation {
            view,
            operation,
            assessment: &assessment,
            leadership: &leases.map_or(Leadership::Unknown, |it| {
                Leadership::find(it, &volume.driver, volume.affinity.is_some())
            }),
            resizer: leases.and_then(|it| {
                leadership::resizer_container(it, &facts.controller_pods, &volume.driver)
            }),
            user: facts.user.as_ref(),
            sees_events: facts.warnings.is_some(),
        });
        let is_failing = assessment.message.is_some()
            && !matches!(assessment.stage, Stage::InProgress | Stage::NodePending);
        let (state, ago) = (State::Unfinished(assessment.stage), |time: i64| {
            facts.now.saturating_sub(time).max(0)
        });
        let failures = if is_failing { &warnings[..] } else { &[] };
        Report {
            age_seconds: assessment.since.map(ago),
            message: assessment
                .message
                .filter(|_| is_failing)
                .map(|message| text::printable(&message)),
            cause: assessment.cause.map(Cause::name),
            failures: failures
                .iter()
                .fold(0, |sum, warning| sum.saturating_add(warning.count)),
            last_failure_seconds: failures.last().map(|warning| ago(warning.last)),
            unread: facts.unread.clone(),
            tone: if is_failing { Tone::Bad } else { Tone::Waiting },
            hopeless,
            ..Report::new(
                claim,
                Some(volume),
                operation,
                state,
                advice.shown(self.cluster),
            )
        }
    }
}

/// For a user who may not list classes, the claim itself tells whether its class was found.
fn assumed_classes(claim: &Claim, volume: &Volume) -> Classes {
    let is_missing = claim
        .modify
        .underway
        .as_ref()
        .is_some_and(|it| it.state == ModifyState::Pending);
    let class = |name: &str| Class {
        name: name.into(),
        driver: volume.driver.to_string(),
        ..Class::default()
    };
    claim
        .named_classes()
        .filter(|_| !is_missing)
        .map(class)
        .collect()
}

/// For a volume that cannot be read: the one that the claim's status implies, of an unknown driver.
fn assumed_volume(claim: &Claim) -> Volume {
    let status = &claim.resize;
    Volume {
        name: claim.volume.as_str().into(),
        uid: Uid::default(),
        version: Version::default(),
        driver: "".into(),
        in_tree: false,
        capacity: if claim.awaits_node() {
            status.allocated.unwrap_or(claim.request)
        } else {
            status.capacity
        },
        claim: Some(ClaimRef {
            key: claim.key.clone(),
            uid: claim.uid.clone(),
        }),
        disk: Ok(Disk::default()),
        pre_resize: false,
        class: None,
        modify_secret: None,
        affinity: None,
    }
}
