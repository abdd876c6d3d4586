//! What a [`super::Meter`] has gathered.

use crate::{
    ctl::{
        cluster::follow::{Indexed, Known},
        explain::leadership,
    },
    k8s::election::LeaseHolder,
    model::{AttributesClass, ObjectKey},
    sizing::{
        Mounts, PodSummary, Quota, StatefulSet, StatsError, StorageClass, Warning,
        guard::Guards,
        policy::{
            ClaimIndex, ClaimSummary, Clock, ClusterSnapshot, Decision, Observations, Reading, Room,
        },
    },
};
use arcstr::ArcStr;
use std::collections::HashMap;

/// The autoscaler's default, since the running one's flags cannot be seen.
const INTERVAL: i64 = 60;
/// In seconds. Kubelet measures a new pod's volumes within two minutes.
const FIRST_STATS_TAKE: i64 = 180;

#[derive(Default)]
pub struct Facts {
    pub claims: Indexed<ClaimIndex>,
    pub pods: Indexed<Mounts>,
    /// Only where a verdict depends on it, and this user may check.
    pub guards: Guards,
    pub sets: Known<StatefulSet>,
    pub classes: Known<StorageClass>,
    pub attributes_classes: Known<AttributesClass>,
    pub quotas: Known<Quota>,
    pub leases: Known<LeaseHolder>,
    /// The autoscaler's.
    pub warnings: Known<Warning>,
    /// For each claim that is to be shown.
    pub measured: HashMap<ObjectKey, Measured>,
    pub now: i64,
}

pub struct Measured {
    pub reading: Reading,
    /// In bytes a second.
    pub rate: Option<f64>,
    /// The one that gave the reading.
    pub node: Option<ArcStr>,
    /// Whether its crashing pod's last run ended for lack of space, if that log could be read.
    pub log_lacks_space: Option<bool>,
    pub seen: Observations,
}

impl Default for Measured {
    fn default() -> Self {
        Self {
            reading: Err(StatsError::NotMounted),
            rate: None,
            node: None,
            log_lacks_space: None,
            seen: Observations::default(),
        }
    }
}

impl Facts {
    pub fn snapshot(&self) -> ClusterSnapshot<'_> {
        ClusterSnapshot {
            claims: &self.claims.objects,
            sets: &self.sets.objects,
            classes: &self.classes.objects,
            attributes_classes: &self.attributes_classes.objects,
            quotas: &self.quotas.objects,
            pods: &self.pods.objects,
            guards: &self.guards,
        }
    }

    /// What the autoscaler would do about a claim that is to be shown.
    pub fn decide(&self, key: &ObjectKey) -> Option<Decision> {
        let clock = Clock {
            now: self.now,
            interval: INTERVAL,
        };
        let (claim, measured) = self.claims.objects.get(key).zip(self.measured.get(key))?;
        Some(self.snapshot().decide(key, claim, &measured.seen, clock))
    }

    pub fn room(&self, key: &ObjectKey) -> Option<Room> {
        let (claim, measured) = self.claims.objects.get(key).zip(self.measured.get(key))?;
        Some(self.snapshot().room(key, claim, &measured.seen, self.now))
    }

    /// A pod that mounts the claim, and has a container that is down after a crash.
    pub(super) fn crashing_pod(&self, key: &ObjectKey) -> Option<(&ObjectKey, &PodSummary)> {
        self.pods
            .objects
            .of(key)
            .find(|(_, pod)| pod.back_off().is_some())
    }

    pub(super) fn should_have_stats(&self, key: &ObjectKey, claim: &ClaimSummary) -> bool {
        let has_run = |pod: &PodSummary| {
            pod.crash.is_some()
                || pod
                    .running_since
                    .is_some_and(|it| self.now.saturating_sub(it) > FIRST_STATS_TAKE)
        };
        !claim.is_block && self.pods.objects.of(key).any(|(_, pod)| has_run(pod))
    }

    /// The autoscaler's newest on the claim.
    pub fn warning(&self, claim: &ClaimSummary) -> Option<&Warning> {
        let own = self
            .warnings
            .objects
            .values()
            .filter(|it| it.about == claim.uid);
        own.max_by_key(|it| it.last)
    }

    /// Why no autoscaler seems to serve the namespace. `None` if one does, or Leases cannot be read.
    pub fn why_no_autoscaler(&self, namespace: &str) -> Option<String> {
        leadership::why_no_autoscaler(self.leases.get()?, namespace, self.now)
    }
}
