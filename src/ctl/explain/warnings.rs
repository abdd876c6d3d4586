//! The Warning events that bear on claims: the resizer's on the claim, and kubelet's on its pods.

use crate::{
    model::{Claim, Operation, Uid, wording},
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
    wording::volume_kubelet_failed_on(&warning.message).filter(|_| warning.is_kubelets)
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
