//! Which pods use which claims.

use super::ObjectKey;
use std::collections::{BTreeSet, HashMap};

/// A pod that is scheduled and has not finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pod {
    pub namespace: String,
    pub name: String,
    pub claims: Vec<ObjectKey>,
}

/// Whether a pod uses a claim.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Usage {
    /// The pods have not been listed.
    Unknown,
    Free,
    ByPod(String),
}

#[derive(Debug, Default)]
pub(crate) struct PodIndex {
    /// By the pod's namespace and name.
    claims_of: HashMap<(String, String), Vec<ObjectKey>>,
    /// Each claim, with the name of a pod that uses it.
    uses: BTreeSet<(ObjectKey, String)>,
}

impl PodIndex {
    pub(crate) fn usage(&self, claim: &ObjectKey) -> Usage {
        let first = self.uses.range((claim.clone(), String::new())..).next();
        first
            .filter(|(used, _)| used == claim)
            .map_or(Usage::Free, |(_, pod)| Usage::ByPod(pod.clone()))
    }

    /// The namespace and name of each pod.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &(String, String)> {
        self.claims_of.keys()
    }

    /// Adds or replaces a pod, or removes one that has no claims.
    /// Returns the claims whose users changed.
    pub(crate) fn set(
        &mut self,
        Pod {
            namespace,
            name,
            claims,
        }: Pod,
    ) -> Vec<ObjectKey> {
        let key = (namespace, name.clone());
        if self
            .claims_of
            .get(&key)
            .map_or(claims.is_empty(), |old| *old == claims)
        {
            return Vec::new();
        }
        let mut affected = self.claims_of.remove(&key).unwrap_or_default();
        for claim in &affected {
            self.uses.remove(&(claim.clone(), name.clone()));
        }
        self.uses
            .extend(claims.iter().map(|claim| (claim.clone(), name.clone())));
        affected.extend(claims.iter().cloned());
        if !claims.is_empty() {
            self.claims_of.insert(key, claims);
        }
        affected
    }
}
