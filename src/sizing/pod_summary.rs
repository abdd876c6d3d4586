//! A pod, as the user of claims in its namespace. Times are Unix seconds, by its node's clock.

use super::Owner;
use crate::model::{Fingerprint, ObjectKey};
use arcstr::ArcStr;

/// In seconds.
const JUST_STARTED: i64 = 120;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSummary {
    /// Of its UID.
    pub id: Fingerprint,
    /// Empty until it is scheduled.
    pub node: ArcStr,
    pub owner: Option<Box<Owner>>,
    /// Its owner is a StatefulSet, which its name gives. That holds where `owner` has been dropped.
    pub is_owned_by_set: bool,
    /// A StatefulSet made it, though that may be gone.
    pub is_of_set: bool,
    pub mounts: Box<[Mount]>,
    /// In the scheduler's or kubelet's words, until its containers have started.
    pub why_pending: Option<ArcStr>,
    /// Since when a container has been running.
    pub running_since: Option<i64>,
    /// The latest.
    pub crash: Option<Box<Crash>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mount {
    pub claim: ObjectKey,
    pub is_read_only: bool,
    /// The claim is deleted with the pod.
    pub is_ephemeral: bool,
    /// The message of the pod's latest crash says that this volume had no space.
    pub lacks_space: bool,
}

/// The end of a container that kubelet starts again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Crash {
    pub container: String,
    pub time: i64,
    pub restarts: i32,
    /// Kubelet has moved on from that run, so its log is the previous one.
    pub is_previous: bool,
    /// The container has not started again yet.
    pub is_down: bool,
}

impl PodSummary {
    /// Kubelet leaves such a pod out of its stats, since none of its containers runs.
    pub(crate) fn crash_loop(&self) -> Option<&Crash> {
        self.crash
            .as_deref()
            .filter(|_| self.running_since.is_none())
    }

    /// Kubelet is holding this container back, though others may run.
    pub(crate) fn back_off(&self) -> Option<&Crash> {
        self.crash.as_deref().filter(|it| it.is_down)
    }

    /// The crash before a run that has only just begun, and may end as quickly.
    pub(crate) fn restarted_after(&self, now: i64) -> Option<&Crash> {
        let is_new = |since| now.saturating_sub(since) < JUST_STARTED;
        self.crash
            .as_deref()
            .filter(|_| self.running_since.is_some_and(is_new))
    }

    /// The name of the StatefulSet that owns the pod of this name.
    pub(crate) fn owning_set<'a>(&self, pod: &'a ObjectKey) -> Option<&'a str> {
        let (set, _) = pod.name().rsplit_once('-')?;
        self.is_owned_by_set.then_some(set)
    }

    pub(crate) fn mount_of(&self, claim: &ObjectKey) -> Option<&Mount> {
        self.mounts.iter().find(|it| it.claim == *claim)
    }
}
