//! Pods, and the claims that they mount.

use super::PodSummary;
use crate::model::ObjectKey;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub struct Mounts {
    /// Boxed, since half of a tree's places are empty.
    pods: BTreeMap<ObjectKey, Box<PodSummary>>,
    /// Each claim, with a pod that mounts it.
    by_claim: BTreeSet<(ObjectKey, ObjectKey)>,
}

impl Mounts {
    pub fn pods(&self) -> &BTreeMap<ObjectKey, Box<PodSummary>> {
        &self.pods
    }

    /// The scheduled pods that mount it.
    pub fn of(
        &self,
        claim: &ObjectKey,
    ) -> impl Iterator<Item = (&ObjectKey, &PodSummary)> + use<'_> {
        self.naming(claim).filter(|(_, pod)| !pod.node.is_empty())
    }

    /// Those too that have no node yet.
    pub(crate) fn naming(
        &self,
        claim: &ObjectKey,
    ) -> impl Iterator<Item = (&ObjectKey, &PodSummary)> + use<'_> {
        let from = self.by_claim.range((claim.clone(), ObjectKey::default())..);
        let claim = claim.clone();
        from.take_while(move |(mounted, _)| *mounted == claim)
            .filter_map(|(_, pod)| Some((pod, &**self.pods.get(pod)?)))
    }

    /// `None` removes the pod. One that mounts no claim is not kept.
    pub fn set(&mut self, key: ObjectKey, pod: Option<PodSummary>) {
        for mount in self.pods.remove(&key).iter().flat_map(|it| &it.mounts) {
            self.by_claim.remove(&(mount.claim.clone(), key.clone()));
        }
        if let Some(pod) = pod.filter(|it| !it.mounts.is_empty()) {
            let claims = pod.mounts.iter().map(|it| (it.claim.clone(), key.clone()));
            self.by_claim.extend(claims);
            self.pods.insert(key, Box::new(pod));
        }
    }
}
