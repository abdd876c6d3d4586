//! How far a claim grows. Sizes are in bytes.

use super::{
    DAY, Growth, HOUR, Obstacle, Progress, Trigger,
    case::{BURST, Case, NEARLY_FULL, STEP_TAKES},
};
use crate::sizing::VolumeStats;

/// A step lasts this long even where the provider would allow another at once.
const SHORTEST_HORIZON: i64 = HOUR;
/// For a volume that is full again within minutes of a step.
const FULL_AGAIN_FACTOR: f64 = 1.5;
/// What a rate can justify, unless the step is one of the last that the provider allows.
const LARGEST_FOR_RATE: f64 = 1.5;
const LARGEST_FACTOR: f64 = 2.0;
/// A file system takes a share of its disk. Where less is usable, something else holds the rest.
const LEAST_USABLE_SHARE: f64 = 0.9;
const CEILING_FORESEEN: i64 = 7 * DAY;

impl Case<'_> {
    /// The size that would still have its margin when the provider allows the next step. With no
    /// `sample`, the disk is taken to be full.
    pub(crate) fn size_for(&self, sample: Option<VolumeStats>) -> Result<u64, Obstacle> {
        // A driver that rounds up has given more than the claim shows.
        let disk = self.room.size.max(sample.map_or(0, |it| it.bytes.total));
        let sample = sample.unwrap_or(VolumeStats::full(disk));
        let VolumeStats { bytes, inodes, .. } = sample;
        // Inodes grow in step with the file system, so they count as their share of its bytes.
        let inodes = inodes.map_or(0.0, |it| it.used as f64 / it.usable() as f64);
        let used = (bytes.used as f64).max(inodes * bytes.usable() as f64);
        let later =
            bytes.used as f64 + self.rate_to_plan_for(&sample) * self.horizon(bytes.used) as f64;
        let to_hold = |used| self.disk_to_hold(used, disk, &sample);
        let disk = disk as f64;
        let for_rate = if self.is_scarce() {
            LARGEST_FACTOR
        } else {
            LARGEST_FOR_RATE
        };
        let least = self.policy.least_step.on_top_of(disk);
        let is_full_again = self.is_need_measured()
            && self.fullness(&sample) >= NEARLY_FULL
            && self.has_just_grown();
        let wanted = (to_hold(later).min(disk * for_rate))
            .max(to_hold(used))
            .max(if is_full_again {
                disk * FULL_AGAIN_FACTOR
            } else {
                0.0
            })
            .max(least);

        let unit = self.room.unit();
        // 1.1 is a little more than eleven tenths in floating point.
        let units = (wanted / unit as f64 - 1e-6).ceil() as u64;
        let ceiling = self.policy.max_size.unwrap_or(0);
        let to = (units.saturating_mul(unit))
            .min((disk * LARGEST_FACTOR).max(least + (unit - 1) as f64) as u64)
            .min(ceiling)
            .min(self.admitted);
        match self.room.round_down(to) {
            to if to as f64 > disk => self.room.fit(to),
            _ => Err(Obstacle::Ceiling(ceiling)),
        }
    }

    /// A crash's message alone shows no rate, and earns only the least step.
    fn is_need_measured(&self) -> bool {
        self.crash().is_none_or(|(_, it, _)| self.was_filling(it))
    }

    pub(super) fn has_just_grown(&self) -> bool {
        (self.last_step).is_some_and(|it| self.clock.now - it.time < STEP_TAKES)
    }

    /// Half of our step that the provider has refused for its size. Kubernetes lets a request fall
    /// only to a size above the capacity.
    pub(crate) fn smaller_step(&self) -> Option<Growth> {
        let (step, claim) = (self.last_step?, self.claim);
        let is_ours = step.to_bytes == claim.request && self.barrier.is_none();
        let is_too_large = matches!(
            claim.progress,
            Progress::Failing {
                is_too_large: true,
                ..
            }
        );
        let half = claim.capacity.midpoint(claim.request);
        let to = self
            .room
            .round_down(half.min(self.policy.max_size.unwrap_or(half)));
        let is_enough = to > claim.capacity && self.policy.min_size.is_none_or(|it| to >= it);
        (is_ours && is_too_large && is_enough).then(|| Growth {
            from: claim.capacity,
            ..self.growth(to, Trigger::SizeRefused(claim.request))
        })
    }

    /// When it will need more than its ceiling, if that is within a week.
    pub(crate) fn reaches_ceiling_at(&self) -> Option<i64> {
        let (sample, ceiling) = (self.sample()?, self.policy.max_size?);
        let rate = self.seen.rate.trend().or(self.seen.rate.present());
        let disk = self.room.size.max(sample.bytes.total);
        let after = |seconds: f64| {
            self.disk_to_hold(
                sample.bytes.used as f64 + rate.unwrap_or(0.0) * seconds,
                disk,
                &sample,
            )
        };
        let left = ceiling.max(disk) as f64 - after(0.0);
        let seconds = match after(1.0) - after(0.0) {
            _ if left <= 0.0 => 0,
            each_second if each_second > 0.0 => (left / each_second) as i64,
            _ => return None,
        };
        (seconds < CEILING_FORESEEN).then(|| sample.time + seconds)
    }

    /// With its margin.
    fn disk_to_hold(&self, used: f64, disk: u64, sample: &VolumeStats) -> f64 {
        let usable = sample.bytes.usable() as f64;
        let share = (usable / disk as f64).max(LEAST_USABLE_SHARE);
        disk as f64 + (self.policy.margin.on_top_of(used) - usable) / share
    }

    fn horizon(&self, used: u64) -> i64 {
        let limits = self.room.limits;
        (limits.pace(&self.room.changes, self.clock.now))
            .max(limits.busy_for(used))
            .max(SHORTEST_HORIZON)
            .saturating_add(self.clock.interval)
            .saturating_add(STEP_TAKES)
    }

    /// A disk that is short again and again is really filling, though it was full too often for its
    /// samples to show a rate.
    fn rate_to_plan_for(&self, sample: &VolumeStats) -> f64 {
        let since_step = self
            .last_step
            .filter(|_| self.is_scarce() && self.is_need_measured())
            .and_then(|step| {
                let added = sample.bytes.used as f64 - step.before?.used_bytes as f64;
                let seconds = sample.time - step.time;
                (1..BURST)
                    .contains(&seconds)
                    .then(|| added / seconds as f64)
            });
        let rate = self.seen.rate;
        let until_full = rate
            .twice_seen()
            .filter(|_| self.fullness(sample) >= NEARLY_FULL || self.has_just_grown());
        let rates = [rate.present(), rate.trend(), since_step, until_full];
        rates.into_iter().flatten().fold(0.0, f64::max)
    }
}
