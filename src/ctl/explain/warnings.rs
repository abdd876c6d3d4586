//! The Warning events that bear on claims: the resizer's on the claim, and kubelet's on its pods.

use crate::{
    model::{Cause, Claim, Operation, Uid, wording},
    sidecar::plan::{Assessment, Stage, after_failure, node_cause},
    sizing::Warning,
};
use std::collections::HashMap;

/// Each list is from the oldest to the newest.
#[derive(Default)]
pub(crate) struct Warnings<'a> {
    by_claim: HashMap<&'a Uid, Vec<&'a Warning>>,
    kubelets_by_volume: HashMap<&'a str, Vec<&'a Warning>>,
}

pub(crate) fn is_about_resizing(warning: &Warning) -> bool {
    let is_resizers =
        |operation: &Operation| operation.failure_reason().to_string() == warning.reason;
    kubelets_volume(warning).is_some() || Operation::BOTH.iter().any(is_resizers)
}

fn kubelets_volume(warning: &Warning) -> Option<&str> {
    volume_kubelet_failed_on(&warning.message).filter(|_| warning.is_kubelets)
}

impl<'a> Warnings<'a> {
    pub(crate) fn new(all: impl Iterator<Item = &'a Warning>) -> Self {
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|warning| warning.last);
        let mut warnings = Self::default();
        for warning in all {
            let list = match kubelets_volume(warning) {
                Some(volume) => warnings.kubelets_by_volume.entry(volume).or_default(),
                None => warnings.by_claim.entry(&warning.about).or_default(),
            };
            list.push(warning);
        }
        warnings
    }

    /// The resizer's about this operation, from `since` on.
    pub(crate) fn of_resizer(
        &self,
        claim: &Claim,
        operation: Operation,
        since: i64,
    ) -> Vec<&'a Warning> {
        let reason = operation.failure_reason().to_string();
        let all = self.by_claim.get(&claim.uid).into_iter().flatten().copied();
        all.filter(|it| it.reason == reason && it.last >= since)
            .collect()
    }

    pub(crate) fn of_kubelet(&self, claim: &Claim, since: i64) -> Vec<&'a Warning> {
        let all = self.kubelets_by_volume.get(claim.volume.as_str());
        all.into_iter()
            .flatten()
            .copied()
            .filter(|it| it.last >= since)
            .collect()
    }
}

impl Assessment {
    /// Takes in the latest Warning since the stage began. An uncertain failure, any failure with
    /// recovery turned off, and what only the running resizer can know are told in events alone.
    pub(crate) fn warned(&mut self, operation: Operation, claim: &Claim, warning: String) {
        let code = wording::codes(&warning).next();
        let (after_failure, cause) = after_failure(operation, code, &warning);
        // Event times are whole seconds, so a driver's failure may be from just before the request
        // was changed. It is ignored where the claim's own status would have shown it.
        let is_on_status = operation == Operation::Modify || claim.resize.state.is_some();
        self.stage = match self.stage {
            Stage::Queued if code.is_some() || cause == Cause::InUse => return,
            Stage::Queued | Stage::ClassMissing
                if matches!(cause, Cause::Unsupported | Cause::FeatureGate) =>
            {
                Stage::Unsupported
            }
            Stage::Queued => Stage::Blocked,
            Stage::InProgress | Stage::Retrying
                if after_failure == Stage::Infeasible && is_on_status =>
            {
                return;
            }
            Stage::InProgress | Stage::Retrying => after_failure,
            _ => return,
        };
        self.message = Some(warning);
        self.cause = Some(cause);
    }

    /// `Unknown` where only a gRPC code suggests one.
    pub(crate) fn certain_cause(&self) -> Option<Cause> {
        match (self.stage, &self.message) {
            (Stage::Unsupported, _) | (_, None) => self.cause,
            (_, Some(message)) => Some(self.cause?.if_certain(message)),
        }
    }

    /// Takes in what kubelet said on a pod, which is more than it writes on the claim.
    pub(crate) fn kubelet_failed(&mut self, message: String) {
        if self.stage == Stage::NodePending {
            self.stage = Stage::NodeFailing;
            self.cause = Some(node_cause(&message));
            self.message = Some(message);
        }
    }
}

/// The volume that one of kubelet's events on a pod failed to expand.
fn volume_kubelet_failed_on(message: &str) -> Option<&str> {
    let (what, rest) = message.split_once(" for volume \"")?;
    what.to_lowercase()
        .contains("expand")
        .then(|| rest.split('"').next())?
}
