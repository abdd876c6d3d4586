//! What the facts say of the claims that have been measured.

use super::Facts;
use crate::{
    ctl::explain::leadership,
    model::{ObjectKey, Reason},
    sizing::{
        PodSummary, StatsError, Warning,
        policy::{ClaimSummary, Clock, ClusterSnapshot, Decision, Observations, Reading, Room},
    },
};
use arcstr::ArcStr;

/// The autoscaler's default, since the running one's flags cannot be seen.
const INTERVAL: i64 = 60;
/// In seconds. Kubelet measures a new pod's volumes within two minutes.
const FIRST_STATS_TAKE: i64 = 180;

pub(crate) struct Measured {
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
    pub(crate) fn snapshot(&self) -> ClusterSnapshot<'_> {
        ClusterSnapshot {
            claims: &self.summaries.objects,
            sets: &self.sets.objects,
            classes: &self.storage_classes.objects,
            attributes_classes: &self.attributes_classes.objects,
            quotas: &self.quotas.objects,
            pods: &self.pods.objects,
            guards: &self.guards,
        }
    }

    /// What the autoscaler would do about a claim that is to be shown.
    pub(crate) fn decide(&self, key: &ObjectKey) -> Option<Decision> {
        let clock = Clock {
            now: self.now,
            interval: INTERVAL,
        };
        let (claim, measured) = self
            .summaries
            .objects
            .get(key)
            .zip(self.measured.get(key))?;
        Some(self.snapshot().decide(key, claim, &measured.seen, clock))
    }

    pub(crate) fn room(&self, key: &ObjectKey) -> Option<Room> {
        let (claim, measured) = self
            .summaries
            .objects
            .get(key)
            .zip(self.measured.get(key))?;
        Some(self.snapshot().room(key, claim, &measured.seen, self.now))
    }

    /// A pod that mounts the claim, and has a container that is down after a crash.
    pub(crate) fn crashing_pod(&self, key: &ObjectKey) -> Option<(&ObjectKey, &PodSummary)> {
        self.pods
            .objects
            .of(key)
            .find(|(_, pod)| pod.back_off().is_some())
    }

    pub(crate) fn should_have_stats(&self, key: &ObjectKey, claim: &ClaimSummary) -> bool {
        let has_run = |pod: &PodSummary| {
            pod.crash.is_some()
                || pod
                    .running_since
                    .is_some_and(|it| self.now.saturating_sub(it) > FIRST_STATS_TAKE)
        };
        !claim.is_block && self.pods.objects.of(key).any(|(_, pod)| has_run(pod))
    }

    /// The autoscaler's newest on the claim.
    pub(crate) fn warning(&self, key: &ObjectKey, claim: &ClaimSummary) -> Option<&Warning> {
        // An event's name begins as its object's does.
        let start = &key.name()[..key.name().floor_char_boundary(200)];
        let from = (self.warnings.objects).range(ObjectKey::new(key.namespace(), start)..);
        let alike = from.take_while(|(it, _)| {
            it.namespace() == key.namespace() && it.name().starts_with(start)
        });
        let own = alike
            .map(|(_, it)| it)
            .filter(|it| it.about == claim.uid && is_autoscalers(it));
        own.max_by_key(|it| it.last)
    }

    /// Why no autoscaler seems to serve the namespace. `None` if one does, or Leases cannot be read.
    pub(crate) fn why_no_autoscaler(&self, namespace: &str) -> Option<String> {
        leadership::why_no_autoscaler(self.leases.get()?, namespace, self.now)
    }
}

pub(super) fn is_autoscalers(warning: &Warning) -> bool {
    warning.reason == Reason::VolumeCannotGrow.to_string()
}
