//! What has been seen of one claim while it was watched. Losing it repeats no step.

use super::{ClaimSummary, DAY, MINUTE, Progress, last_step, rate::Rate};
use crate::{
    model::Fingerprint,
    sizing::{FileSystem, LastStep, PodSummary, ProviderChange, StatsError, VolumeStats},
};

/// How far a node's clock may be ahead. A later time would hide every sample until it had passed.
pub(super) const CLOCK_SKEW: i64 = MINUTE;
/// A sample from this soon after a crash shows the disk that the container crashed on.
pub(super) const SOON_AFTER_CRASH: i64 = 10 * MINUTE;
/// Kubelet has no stats for a new pod's first minute or two.
const MISSES_ALLOWED: u8 = 2;

pub(crate) type Reading = Result<VolumeStats, StatsError>;

/// Whether the sample may be from before a resize to `size` that ended then. The node's clock may be
/// ahead of the API server's, so a time just after proves nothing by itself.
pub(crate) fn predates(sample: &VolumeStats, end: i64, size: u64) -> bool {
    let shows_size = sample.bytes.total >= size / 20 * 19;
    sample.time <= end + if shows_size { 0 } else { CLOCK_SKEW }
}

#[derive(Clone, Debug, Default)]
pub struct Observations {
    /// The newest.
    pub sample: Option<VolumeStats>,
    /// Why the last reading gave no sample.
    pub stats_error: Option<StatsError>,
    /// Readings in a row that gave none that was fresh.
    pub(super) misses: u8,
    /// Others have waited for the stats that are missing, though this observer has not.
    pub are_known_to_be_late: bool,
    pub(super) is_after_crash: bool,
    /// The pod whose mount the samples are of.
    mount: Fingerprint,
    pub(super) rate: Rate,
    /// The last day's changes, as the claim's status showed them.
    pub(super) changes: Box<[ProviderChange]>,
    /// Of its size and class, when it was last settled. It is the default until then.
    settled: Fingerprint,
    size: u64,
    /// Someone else's resize, until the file system shows it.
    pub(super) resize: Option<Box<LastStep>>,
}

impl Observations {
    /// Takes in what `pod`'s kubelet says. It often repeats the last reading.
    pub fn measure(&mut self, pod: &PodSummary, reading: Reading, now: i64) {
        if pod.id != self.mount {
            // Two nodes' clocks differ, so their samples make no series.
            let is_served =
                self.stats_error.is_none() && self.sample.is_some_and(|it| it.is_fresh(now));
            if is_served || (reading.is_err() && self.sample.is_some()) {
                return;
            }
            self.mount = pod.id;
            self.rate = Rate::default();
        }
        let reading = reading.and_then(|sample| self.check(sample, now));
        let is_fresh = reading.as_ref().is_ok_and(|it| it.is_fresh(now));
        self.misses = if is_fresh {
            0
        } else {
            self.misses.saturating_add(1)
        };
        if let Ok(sample) = reading
            && self.sample.is_none_or(|last| last.time <= sample.time)
        {
            let since_crash = pod.crash.as_ref().map(|it| sample.time - it.time);
            self.is_after_crash = since_crash.is_some_and(|it| (1..SOON_AFTER_CRASH).contains(&it));
            self.rate.add(sample.time, sample.bytes.used);
            self.sample = Some(sample);
            self.resize
                .take_if(|it| last_step::judge(**it, &sample).freed_bytes);
        }
        self.stats_error = reading.err();
    }

    /// Whether fresh stats have been missing for longer than a new pod explains.
    pub(super) fn are_late(&self) -> bool {
        self.misses > MISSES_ALLOWED || (self.misses > 0 && self.are_known_to_be_late)
    }

    /// The pod's successor has as long for its first stats as any new pod.
    pub(crate) fn left_by(&mut self, pod: &PodSummary) {
        if self.are_of(pod) {
            self.misses = 0;
        }
    }

    /// Whether the samples are of this pod's mount.
    pub(crate) fn are_of(&self, pod: &PodSummary) -> bool {
        pod.id == self.mount
    }

    fn check(&self, sample: VolumeStats, now: i64) -> Reading {
        if sample.time > now + CLOCK_SKEW {
            return Err(StatsError::NodeFailed("its node's clock is ahead".into()));
        }
        match self.sample {
            Some(last) if last_step::lags(FileSystem::of(&last), &sample) => {
                Err(StatsError::Inconsistent)
            }
            _ => Ok(sample),
        }
    }

    /// Takes in the pods that mount the claim now. A rate does not outlive its mount.
    pub(crate) fn mounted_by<'a>(&mut self, mut pods: impl Iterator<Item = &'a PodSummary>) {
        let Some(first) = pods.next() else {
            (self.sample, self.resize, self.misses) = (None, None, 0);
            self.stats_error = Some(StatsError::NotMounted);
            self.mount = Fingerprint::default();
            return;
        };
        if first.id != self.mount && pods.all(|it| it.id != self.mount) {
            self.mount = first.id;
            self.rate = Rate::default();
        }
    }

    /// Takes in a version of the claim, to count the changes that anyone makes.
    pub fn observe(&mut self, claim: &ClaimSummary, now: i64) {
        if claim.size() != self.size {
            self.note_resize(claim, now);
            self.size = claim.size();
        }
        if claim.progress != Progress::Settled || !claim.is_live {
            return;
        }
        let settled = Fingerprint::of((claim.request, &claim.class));
        let time = match std::mem::replace(&mut self.settled, settled) {
            before if before == Fingerprint::default() => {
                claim.status_written.filter(|_| claim.was_changed)
            }
            before if before != settled => claim.status_written.or(Some(now)),
            _ => None,
        };
        let change = time.map(|time| ProviderChange {
            time,
            bytes: claim.request,
            class: claim.class.as_deref().map(Box::from),
        });
        let all = std::mem::take(&mut self.changes).into_iter().chain(change);
        self.changes = all.filter(|it| it.time > now - DAY).collect();
    }

    /// Our own steps are in the claim's history.
    fn note_resize(&mut self, claim: &ClaimSummary, now: i64) {
        if self.sample.is_none() {
            self.resize = None;
            return;
        }
        let is_ours = claim.own_step().is_some();
        let from = self.resize.as_ref().map_or(self.size, |it| it.from_bytes);
        let sample = self
            .sample
            .filter(|_| !is_ours && (1..claim.size()).contains(&from));
        let resize =
            sample.map(|it| LastStep::new(now, from, claim.size(), Some(FileSystem::of(&it))));
        self.resize = resize.map(Box::new);
    }
}
