//! One claim's usage. Its JSON form is an interface.

use crate::{
    ctl::gather::Facts,
    model::{ObjectKey, Quantity, text},
    sizing::{
        StatsError, VolumeStats,
        policy::{ClaimSummary, Forecast, Progress, Verdict, predates},
        units,
    },
};
use serde::{Serialize, Serializer};
use serde_json::json;
use std::cmp::Reverse;

/// In percent.
pub(crate) const NEARLY_FULL: u8 = 85;
/// In seconds, after a resize. Kubelet may hold a crashed container back for five minutes.
const NEXT_STATS_TAKE: i64 = 7 * 60;

pub(crate) struct Item<'a> {
    pub key: &'a ObjectKey,
    /// In bytes.
    pub size: u64,
    pub storage_class: Option<&'a str>,
    /// It may be old.
    pub reading: Result<VolumeStats, StatsError>,
    pub is_shared: bool,
    /// The file system is much smaller than the claim, which is not being resized.
    pub is_smaller: bool,
    /// It should have fresh stats, and has none.
    pub is_unmeasured: bool,
    /// In bytes a second.
    pub rate: Option<f64>,
    pub pods: Vec<&'a ObjectKey>,
    pub crash_loop: Option<CrashLoop<'a>>,
    pub node: Option<&'a str>,
    pub ceiling: Option<Quantity>,
    /// `None` if it is not enrolled, or this user may not read what the verdict depends on.
    pub verdict: Option<Box<Verdict>>,
    pub now: i64,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CrashLoop<'a> {
    pub pod: &'a str,
    pub restarts: i32,
    /// None of its other containers runs either.
    #[serde(skip)]
    pub hides_stats: bool,
    /// Its termination message can only mean this volume.
    #[serde(skip)]
    pub blames_volume: bool,
    /// Whether its last run ended for lack of space, if its log or its termination message shows.
    pub lacked_space: Option<bool>,
}

/// The fullest first, and those with no volume stats last.
pub(crate) fn items(facts: &Facts) -> Vec<Item<'_>> {
    let claims = facts.summaries.objects.all().iter();
    let mut items: Vec<_> = claims
        .filter_map(|(key, claim)| Item::of(facts, key, claim))
        .collect();
    items.sort_by_key(|item| Reverse(item.sample().map(|it| it.bytes.percent())));
    items
}

impl CrashLoop<'_> {
    pub(crate) fn describe(&self) -> String {
        let clue = match self.lacked_space {
            Some(true) => "Its last run ended for lack of space.",
            Some(false) => "The log of its last run does not end with an error about space.",
            None => "Its log could not be read, and may say whether the volume is full.",
        };
        let effect = if self.hides_stats {
            ", and kubelet reports no volume stats while none of its containers runs"
        } else {
            ""
        };
        format!("Pod {} keeps crashing{effect}. {clue}", self.pod)
    }
}

impl<'a> Item<'a> {
    /// `None` if the claim is not to be shown.
    pub(crate) fn of(
        facts: &'a Facts,
        key: &'a ObjectKey,
        claim: &'a ClaimSummary,
    ) -> Option<Self> {
        let (measured, decision) = facts.measured.get(key).zip(facts.decide(key))?;
        let knows_guard = facts.guards.contains_key(key.namespace())
            || !facts.snapshot().depends_on_guard(key, claim);
        let knows_all =
            facts.sets.get().is_some() && facts.storage_classes.is_listed() && knows_guard;
        // A class can allow a size, but it cannot mend a typo.
        let is_typo = matches!(&decision.verdict, Verdict::Invalid(it, _) if !it.is_too_large);
        let resized = claim.last_resized();
        let is_outdated =
            |it: &VolumeStats| resized.is_some_and(|end| predates(it, end, claim.capacity));
        let reading = (measured.reading.clone()).and_then(|it| {
            if is_outdated(&it) {
                Err(StatsError::BeforeResize)
            } else {
                Ok(it)
            }
        });
        let fresh = reading.as_ref().ok().filter(|it| it.is_fresh(facts.now));
        let settled = fresh.filter(|_| claim.progress == Progress::Settled);
        let is_just_resized = resized.is_some_and(|it| facts.now - it < NEXT_STATS_TAKE);
        let crash_loop = facts
            .crashing_pod(key)
            .filter(|(_, pod)| !claim.is_block && pod.back_off().map(|it| it.time) >= resized)
            .and_then(|(name, pod)| {
                let blames_volume = pod.mount_of(key)?.lacks_space;
                Some(CrashLoop {
                    blames_volume,
                    pod: name.name(),
                    restarts: pod.back_off()?.restarts,
                    hides_stats: pod.crash_loop().is_some(),
                    lacked_space: blames_volume.then_some(true).or(measured.log_lacks_space),
                })
            });
        Some(Self {
            key,
            size: if claim.capacity > 0 {
                claim.capacity
            } else {
                claim.request
            },
            storage_class: claim.storage_class.as_deref(),
            is_shared: (reading.as_ref())
                .is_ok_and(|it| facts.room(key).is_some_and(|room| room.is_shared(it))),
            is_smaller: settled.is_some_and(|it| it.falls_short_of(claim.capacity)),
            is_unmeasured: reading.as_ref().is_err_and(StatsError::is_of_asking)
                || (fresh.is_none() && !is_just_resized && facts.should_have_stats(key, claim)),
            rate: measured.rate.filter(|_| fresh.is_some()),
            pods: facts.pods.objects.of(key).map(|(name, _)| name).collect(),
            crash_loop,
            node: measured.node.as_deref().or(facts
                .pods
                .objects
                .of(key)
                .next()
                .map(|(_, pod)| &*pod.node)),
            ceiling: decision.ceiling,
            verdict: ((knows_all || is_typo) && decision.verdict != Verdict::NotEnrolled)
                .then(|| decision.verdict.into()),
            now: facts.now,
            reading,
        })
    }

    pub(crate) fn is_enrolled(&self) -> bool {
        self.ceiling.is_some() || self.verdict.is_some()
    }

    /// The age of stats that are out of date.
    pub(crate) fn stale_for(&self) -> Option<i64> {
        self.age_seconds()
            .filter(|_| self.sample().is_some_and(|it| !it.is_fresh(self.now)))
    }

    /// A sentence, if the file system is much smaller than the claim.
    pub(crate) fn smaller_file_system(&self) -> Option<String> {
        let total = self.sample().filter(|_| self.is_smaller)?.bytes.total;
        Some(format!(
            "The PVC has {}, but its file system has only {}.",
            units::size(self.size),
            units::bytes(total)
        ))
    }

    pub(crate) fn sample(&self) -> Option<VolumeStats> {
        self.reading.as_ref().ok().copied()
    }

    /// A volume with no inodes left is as full as one with no bytes.
    pub(crate) fn is_over(&self, percent: f64) -> bool {
        let amounts = self
            .sample()
            .into_iter()
            .flat_map(|it| [Some(it.bytes), it.inodes]);
        amounts
            .flatten()
            .any(|it| f64::from(it.percent()) > percent)
    }

    pub(crate) fn age_seconds(&self) -> Option<i64> {
        Some(self.now.saturating_sub(self.sample()?.time).max(0))
    }

    pub(crate) fn bytes_per_hour(&self) -> Option<i64> {
        self.rate.map(|rate| (rate * 3600.0) as i64)
    }

    pub(crate) fn full_in_seconds(&self) -> Option<i64> {
        let forecast = Forecast {
            sample: self.sample()?,
            rate: self.rate,
        };
        Some(forecast.full_at()?.saturating_sub(self.now).max(0))
    }
}

/// One at a time, so that a large cluster's list is never held as JSON values.
impl Serialize for Item<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.sample().map(|it| it.bytes);
        let inodes = self.sample().and_then(|it| it.inodes);
        let stats_error = self.reading.as_ref().err();
        let autoscaler = self.verdict.as_deref().map(|verdict| {
            let target = match verdict {
                Verdict::Grow(step) => Some(step.to),
                _ => None,
            };
            json!({"state": verdict.as_str(), "targetBytes": target, "message": verdict.message(self.now)})
        });
        let item = json!({
            "namespace": self.key.namespace(),
            "name": self.key.name(),
            "storageClass": self.storage_class.map(text::printable),
            "sizeBytes": self.size,
            "usedPercent": bytes.map(|it| it.percent()),
            "capacityBytes": bytes.map(|it| it.total),
            "usedBytes": bytes.map(|it| it.used),
            "availableBytes": bytes.map(|it| it.available),
            "inodesUsedPercent": inodes.map(|it| it.percent()),
            "inodes": inodes.map(|it| it.total),
            "inodesUsed": inodes.map(|it| it.used),
            "inodesFree": inodes.map(|it| it.available),
            "sampleAgeSeconds": self.age_seconds(),
            "bytesPerHour": self.bytes_per_hour(),
            "fullInSeconds": self.full_in_seconds(),
            "shared": self.is_shared,
            "fileSystemSmaller": self.is_smaller,
            "crashLoop": self.crash_loop,
            "reason": stats_error.map(StatsError::as_str),
            "message": stats_error.map(StatsError::to_string),
            "pods": self.pods.iter().map(|it| it.name()).collect::<Vec<_>>(),
            "node": self.node,
            "maxSize": self.ceiling.map(Quantity::typed),
            "autoscaler": autoscaler,
        });
        item.serialize(serializer)
    }
}
