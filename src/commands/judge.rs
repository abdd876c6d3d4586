//! Turns facts into reports, by the controller's own decision code. It reads nothing.

use super::{
    Cluster,
    advice::{self, Situation},
    facts::Facts,
    leadership::Leadership,
    report::{Report, State},
    terminal::Tone,
};
use crate::{
    decide::{Assessment, Placement, Stage, View},
    model::{
        Claim, ClaimRef, Class, Classes, ConditionKind, Disk, ModifyState, Operation, ResizeState,
        Uid, Usage, Version, Volume, text,
    },
};
use k8s_openapi::api::core::v1::Event;
use std::time::Instant;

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
        let (state, advice) = match (&claim.storage_class, &self.facts.storage_class) {
            _ if !claim.bound => (State::Unbound, advice::unbound(claim)),
            (None, _) => (State::NotExpandable, advice::classless()),
            (Some(name), Some(None)) => (State::NotExpandable, advice::storage_class_missing(name)),
            (Some(name), Some(Some(class))) if class.allow_volume_expansion != Some(true) => {
                (State::NotExpandable, advice::expansion_forbidden(name))
            }
            (Some(_), _) => (State::Done, advice::done()),
        };
        vec![Report::new(
            claim,
            None,
            Operation::Expand,
            state,
            advice.shown(&self.cluster.kubectl),
        )]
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
        let assumed_classes = assumed_classes(claim);
        let view = View {
            rules: &self.cluster.rules,
            claim,
            volume,
            classes: self.facts.classes.as_ref().unwrap_or(&assumed_classes),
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
        let advice = advice::unserved(claim, volume).shown(&self.cluster.kubectl);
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
        let View { claim, volume, .. } = view;
        if let Some(warning) = assessment
            .since
            .and_then(|since| self.warning(claim, operation, since))
        {
            assessment.warned(operation, claim, warning);
        }
        let hopeless = match assessment.stage {
            Stage::Infeasible | Stage::Unsupported => true,
            Stage::NodeInfeasible => claim.resize.allocated == Some(claim.request),
            _ => false,
        };
        let leadership = match &self.facts.leases {
            Some(leases) if !volume.driver.is_empty() => {
                Leadership::find(leases, &volume.driver, volume.affinity.is_some())
            }
            _ => Leadership::Unknown,
        };
        let advice = advice::unfinished(&Situation {
            view,
            operation,
            assessment: &assessment,
            leadership: &leadership,
        });
        let is_failing = assessment.message.is_some()
            && !matches!(assessment.stage, Stage::InProgress | Stage::NodePending);
        let state = State::Unfinished(assessment.stage);
        Report {
            age_seconds: assessment
                .since
                .map(|since| self.facts.now.saturating_sub(since).max(0)),
            message: assessment
                .message
                .filter(|_| is_failing)
                .map(|message| text::printable(&message)),
            tone: if is_failing { Tone::Bad } else { Tone::Waiting },
            hopeless,
            ..Report::new(
                claim,
                Some(volume),
                operation,
                state,
                advice.shown(&self.cluster.kubectl),
            )
        }
    }

    /// The latest Warning about this operation, if it is no older than `since`.
    fn warning(&self, claim: &Claim, operation: Operation, since: i64) -> Option<String> {
        let reason = Some(operation.failure_reason().to_string());
        let time = |event: &&Event| event.last_timestamp.as_ref().map(|time| time.0.as_second());
        let warnings = self.facts.warnings.as_ref()?.get(&claim.uid)?.iter();
        warnings
            .filter(|event| event.reason == reason && time(event) >= Some(since))
            .max_by_key(time)?
            .message
            .clone()
    }
}

/// For a user who may not list classes, the claim itself tells whether its class was found.
fn assumed_classes(claim: &Claim) -> Classes {
    let is_missing = claim
        .modify
        .underway
        .as_ref()
        .is_some_and(|it| it.state == ModifyState::Pending);
    claim
        .named_classes()
        .filter(|_| !is_missing)
        .map(|name| Class {
            name: name.into(),
            ..Class::default()
        })
        .collect()
}

/// For a volume that cannot be read: the one that the claim's status implies, of an unknown driver.
fn assumed_volume(claim: &Claim) -> Volume {
    let status = &claim.resize;
    let at_node = status.state.as_ref().is_some_and(ResizeState::is_at_node)
        || status
            .conditions
            .has(ConditionKind::FileSystemResizePending);
    Volume {
        name: claim.volume.as_str().into(),
        uid: Uid::default(),
        version: Version::default(),
        driver: "".into(),
        in_tree: false,
        capacity: if at_node {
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
