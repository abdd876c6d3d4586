//! Whether one claim grows now. [`super::sizing`] says how far.

use super::{
    Blocked, ClaimSummary, Forecast, Growth, HOUR, MINUTE, Need, Observations, Obstacle, Progress,
    Room, Trigger, Verdict, annotations::Policy, last_step, observations::predates,
};
use crate::{
    model::ObjectKey,
    sizing::{Amounts, Crash, LastStep, StatsError, VolumeStats, units},
};

/// For kubelet to measure, the disk and the file system to grow, and a retry or two.
pub(super) const STEP_TAKES: i64 = 15 * MINUTE;
/// The same when nothing goes wrong.
const QUICK_STEP_TAKES: i64 = 5 * MINUTE;
/// Steps that are this close are for the same burst.
pub(super) const BURST: i64 = 30 * MINUTE;
/// An obstacle is urgent this long before the claim fills.
const WARN_AHEAD: i64 = 6 * HOUR;
/// Percentages of bytes or of inodes.
pub(crate) const URGENT_FROM: u8 = 90;
pub(super) const NEARLY_FULL: u8 = 98;

/// In seconds.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: i64,
    /// Between two readings of kubelet's stats.
    pub interval: i64,
}

/// What the pods that mount a claim do with it.
#[derive(Clone, Copy)]
pub(crate) enum Use<'a> {
    None,
    ReadOnly,
    Writable,
    /// None that may write runs. It is `true` if this one ended for lack of space on this claim.
    Crashing(&'a ObjectKey, &'a Crash, bool),
}

/// All that bears on one enrolled claim.
pub(crate) struct Case<'a> {
    pub key: &'a ObjectKey,
    pub claim: &'a ClaimSummary,
    pub seen: &'a Observations,
    pub policy: &'a Policy,
    pub room: &'a Room,
    pub pods: Use<'a>,
    /// What stops any step, however full the claim is.
    pub barrier: Option<Obstacle>,
    pub last_step: Option<LastStep>,
    /// Its last step, those for `same-size` aside, was for a crash loop.
    pub follows_crash: bool,
    /// The most that admission is known to allow.
    pub admitted: u64,
    pub clock: Clock,
}

impl Case<'_> {
    pub(crate) fn verdict(&self) -> Verdict {
        let decided = match &self.barrier {
            Some(managed @ Obstacle::Managed(..)) => Err(managed.clone()),
            _ if self.claim.progress == Progress::Settled => self.when_settled(),
            _ => self.while_resizing(),
        };
        decided.unwrap_or_else(|obstacle| {
            Verdict::Blocked(Blocked {
                obstacle,
                need: self.need(),
                forecast: self.outlook(),
            })
        })
    }

    /// Our last step, as the stats since it judge it.
    pub(crate) fn judged_step(&self) -> Option<LastStep> {
        let (step, sample) = (self.last_step?, self.sample());
        let is_done = self.claim.progress == Progress::Settled && self.room.size > step.from_bytes;
        let after = sample.filter(|it| is_done && it.time > step.time);
        Some(after.map_or(step, |it| last_step::judge(step, &it)))
    }

    pub(crate) fn need(&self) -> Need {
        let is_short = |it: &Forecast| self.shortage(&it.sample).is_some();
        let crash = self.crash();
        match self.outlook() {
            _ if crash.is_some_and(|(_, it, says_so)| self.was_full(it, says_so)) => Need::Urgent,
            Some(it) if is_short(&it) && self.fullness(&it.sample) >= URGENT_FROM => Need::Urgent,
            Some(it) if it.is_full_by(self.clock.now + WARN_AHEAD) => Need::Urgent,
            _ if crash.is_some() => Need::Suspected,
            Some(it) if is_short(&it) => Need::Wanted,
            _ if self.min_size().or(self.level()).is_some() => Need::Wanted,
            _ => Need::None,
        }
    }

    fn while_resizing(&self) -> Result<Verdict, Obstacle> {
        // Any write to the claim moves `changed`, so that counts only where nothing else gives a time.
        let own = self
            .last_step
            .filter(|it| it.to_bytes == self.claim.request);
        let begun = (self.claim.status_written)
            .filter(|_| own.is_some() || self.claim.progress == Progress::AtNode);
        let since = own
            .map(|it| it.time)
            .max(begun)
            .or(self.claim.changed.map(i64::from));
        let waited = since.map_or(0, |it| self.clock.now - it);
        let is_new_mount = self.policy.max_size.is_some()
            && !self.claim.is_block
            && self.seen.sample.is_none()
            && !self.seen.are_late();
        let is_overdue = waited > STEP_TAKES;
        match &self.claim.progress {
            Progress::Failing { .. } if let Some(smaller) = self.smaller_step() => {
                Ok(Verdict::Grow(smaller))
            }
            Progress::Failing { why, .. } if is_overdue || self.need() > Need::None => {
                Err(Obstacle::ResizeFailing(why.to_string()))
            }
            Progress::AtNode if matches!(self.pods, Use::None) => Ok(Verdict::NotMounted),
            Progress::AtNode if is_new_mount => Ok(Verdict::Resizing),
            Progress::AtNode | Progress::AtController if is_overdue => {
                let why = format!("nothing has happened for {}", units::age(waited));
                Err(Obstacle::ResizeFailing(why))
            }
            _ => Ok(Verdict::Resizing),
        }
    }

    fn when_settled(&self) -> Result<Verdict, Obstacle> {
        if self
            .policy
            .max_size
            .or(self.min_size())
            .or(self.level())
            .is_none()
        {
            return Ok(Verdict::Enough);
        }
        if let Some(barrier) = &self.barrier {
            return Err(barrier.clone());
        }
        let growth = match (
            self.for_min_size().or_else(|| self.for_level()),
            self.for_usage(),
        ) {
            (Some(Ok(least)), Ok(Verdict::Grow(growth))) if growth.to > least.to => growth,
            (Some(Ok(least)), _) => least,
            (_, Ok(Verdict::Grow(growth))) => growth,
            (Some(Err(obstacle)), _) => return Err(obstacle),
            (None, other) => return other,
        };
        self.check_provider(self.clock.now)?;
        Ok(Verdict::Grow(growth))
    }

    /// The size that `min-size` or its set's source asks for, while the claim lacks it.
    fn min_size(&self) -> Option<u64> {
        let least = self.policy.min_size.max(self.policy.template_size);
        least.filter(|it| *it > self.claim.size())
    }

    /// It is all or nothing.
    fn for_min_size(&self) -> Option<Result<Growth, Obstacle>> {
        let to = self.min_size().filter(|it| *it <= self.admitted)?;
        Some(match &self.room.quota {
            // Someone, or an admission webhook, took that step back.
            _ if self.last_step.is_some_and(|it| it.to_bytes == to) => {
                Err(Obstacle::DidNotHelp("its request"))
            }
            Some((name, left)) if to - self.claim.request > *left => {
                Err(Obstacle::Quota(name.clone(), *left))
            }
            _ if self.policy.min_size == Some(to) => Ok(self.growth(to, Trigger::MinSize)),
            _ => Ok(self.growth(to, Trigger::TemplateSize)),
        })
    }

    /// As much of its template's largest size as its ceiling allows, while the claim lacks that.
    fn level(&self) -> Option<u64> {
        let level = self
            .policy
            .level
            .min(self.policy.max_size.unwrap_or(u64::MAX));
        Some(level).filter(|it| *it > self.claim.size())
    }

    fn for_level(&self) -> Option<Result<Growth, Obstacle>> {
        let level = self.level()?.min(self.admitted);
        let fitted = match self.room.refuses_size(level) {
            false => Ok(level),
            true => self.room.fit(level),
        };
        Some(fitted.and_then(|to| match self.last_step {
            Some(step) if step.to_bytes == to => Err(Obstacle::DidNotHelp("its request")),
            _ => Ok(self.growth(to, Trigger::SameSize)),
        }))
    }

    /// Whether its next stats may well call for a step, so that they should be read as soon as
    /// kubelet has them. One that has come to rest is not, however full it is.
    pub(crate) fn is_near_step(&self) -> bool {
        let Some(sample) = self.seen.sample.filter(|_| self.policy.max_size.is_some()) else {
            return false;
        };
        let Amounts { available, .. } = sample.bytes;
        let margin =
            self.policy.margin.share_of(sample.bytes.usable()) * sample.bytes.usable() as f64;
        let spare = available as f64 - margin;
        self.has_just_grown()
            || match self.seen.rate.latest() {
                Some(rate) => rate > 0.0 && spare < rate * STEP_TAKES as f64,
                None => spare < margin,
            }
    }

    fn for_usage(&self) -> Result<Verdict, Obstacle> {
        match self.pods {
            _ if self.policy.max_size.is_none() => return Ok(Verdict::Enough),
            _ if self.claim.is_block => return Err(Obstacle::BlockVolume),
            Use::ReadOnly => return Ok(Verdict::ReadOnly),
            _ => {}
        }
        if let Some(shared) = self.seen.sample.filter(|it| self.room.is_shared(it)) {
            return Err(Obstacle::SharedFileSystem(shared.bytes.total));
        }
        if let Some((pod, crash, lacks_space)) = self.crash() {
            return self.for_crash(pod, crash, lacks_space);
        }
        let is_current = |it: &Forecast| {
            it.sample.is_fresh(self.clock.now)
                && self.seen.stats_error != Some(StatsError::Inconsistent)
        };
        let Some(forecast) = self.forecast().filter(is_current) else {
            return self.without_sample();
        };
        let is_imminent = forecast.is_full_by(self.clock.now + self.lead(&forecast.sample));
        let trigger = match self.shortage(&forecast.sample) {
            Some(Trigger::Inodes(_)) | None if is_imminent => Some(Trigger::Rate),
            shortage => shortage,
        };
        if trigger.is_none() && self.need() < Need::Urgent {
            return Ok(Verdict::Enough);
        }
        self.check_helped(&forecast.sample, trigger.as_ref())?;
        let to = self.size_for(Some(forecast.sample))?;
        let Some(trigger) = trigger else {
            self.check_provider(
                self.outlook()
                    .and_then(|it| it.full_at())
                    .unwrap_or(i64::MAX),
            )?;
            return Ok(Verdict::Enough);
        };
        Ok(Verdict::Grow(self.growth(to, trigger)))
    }

    fn without_sample(&self) -> Result<Verdict, Obstacle> {
        let lags = self
            .seen
            .sample
            .zip(self.last_step.and_then(|it| it.before));
        let lags = lags.is_some_and(|(sample, before)| last_step::lags(before, &sample));
        let waited = self.clock.now - self.last_end().unwrap_or(self.clock.now);
        let why = match (&self.seen.stats_error, self.seen.sample) {
            (Some(StatsError::NotMounted), _) => return Ok(Verdict::NotMounted),
            // A sample has ruled the disk out as the cause.
            _ if matches!(self.pods, Use::Crashing(..)) && self.seen.is_after_crash => {
                return Ok(Verdict::Enough);
            }
            _ if lags && waited > STEP_TAKES => return Err(Obstacle::DidNotHelp("its free space")),
            _ if !self.seen.are_late() => return Ok(Verdict::AwaitingSample),
            (None, Some(old)) => {
                format!(
                    "kubelet's last stats are {} old",
                    units::age(self.clock.now - old.time)
                )
            }
            (error, _) => error
                .as_ref()
                .unwrap_or(&StatsError::NoStatistics)
                .to_string(),
        };
        Err(Obstacle::NoStats(why))
    }

    /// The newest, however old, if it is of this claim alone and at its present size.
    pub(super) fn sample(&self) -> Option<VolumeStats> {
        let sample = self.seen.sample?;
        // With no sample from before the resize, only this shows that the free space lags behind.
        let may_lag = sample.bytes.usable() < sample.bytes.total / 10 * 9;
        let is_after = |end| {
            !predates(&sample, end, self.room.size) && (!may_lag || sample.time > end + STEP_TAKES)
        };
        let unjudged = self.last_step.filter(|it| !it.freed_bytes);
        let is_usable = self.policy.max_size.is_some()
            && !self.claim.is_block
            && !matches!(self.pods, Use::ReadOnly)
            && !self.room.is_shared(&sample)
            && self.last_end().is_none_or(is_after)
            && !(unjudged.and_then(|it| it.before)).is_some_and(|it| last_step::lags(it, &sample));
        is_usable.then_some(sample)
    }

    /// At the present rate.
    pub(super) fn forecast(&self) -> Option<Forecast> {
        let rate = self.seen.rate.present();
        self.sample().map(|sample| Forecast { sample, rate })
    }

    /// For hours ahead, a rate must also have lasted.
    fn outlook(&self) -> Option<Forecast> {
        let trend = self.seen.rate.trend().unwrap_or(f64::INFINITY);
        self.forecast().map(|it| Forecast {
            rate: it.rate.map(|present| present.min(trend)),
            ..it
        })
    }

    /// When the last resize ended, if the claim has had one and it has.
    pub(super) fn last_end(&self) -> Option<i64> {
        if self.claim.progress != Progress::Settled {
            return None;
        }
        let change = self.room.changes.last().map(|it| it.time);
        let step = self.last_step.map(|it| it.time);
        let written = self.claim.status_written.filter(|_| step.is_some());
        change.max(step).max(written)
    }

    /// What is below the margin, if anything is.
    pub(super) fn shortage(&self, sample: &VolumeStats) -> Option<Trigger> {
        let margin = self.policy.margin;
        let share = margin.share_of(sample.bytes.usable());
        let is_short = |it: Amounts| (it.available as f64) < share * it.usable() as f64;
        if is_short(sample.bytes) {
            Some(Trigger::Margin(margin))
        } else {
            sample
                .inodes
                .is_some_and(is_short)
                .then_some(Trigger::Inodes(margin))
        }
    }

    pub(super) fn fullness(&self, sample: &VolumeStats) -> u8 {
        let inodes = sample.inodes.map_or(0, Amounts::percent);
        sample.bytes.percent().max(inodes)
    }

    /// How near to full the rate alone justifies a step. It is nearer while a burst may yet end in
    /// time, and when the step would be one of the last that the provider allows.
    fn lead(&self, sample: &VolumeStats) -> i64 {
        let is_frugal = sample.bytes.percent() < 50
            || (self.last_step).is_some_and(|it| self.clock.now - it.time < BURST)
            || self.is_scarce();
        let takes = if is_frugal {
            QUICK_STEP_TAKES
        } else {
            STEP_TAKES
        };
        self.clock.interval.saturating_add(takes)
    }

    pub(super) fn is_scarce(&self) -> bool {
        self.room
            .limits
            .is_scarce(&self.room.changes, self.clock.now)
    }

    fn check_helped(
        &self,
        sample: &VolumeStats,
        trigger: Option<&Trigger>,
    ) -> Result<(), Obstacle> {
        if self.seen.resize.is_some() {
            return Err(Obstacle::DidNotFollow(sample.bytes.total));
        }
        match self.judged_step() {
            Some(step) if step.before.is_none() => Ok(()),
            Some(step) if self.room.size <= step.from_bytes => {
                Err(Obstacle::DidNotHelp("its request"))
            }
            Some(step) if !step.freed_bytes => Err(Obstacle::DidNotHelp("its file system")),
            Some(step) if !step.freed_inodes && matches!(trigger, Some(Trigger::Inodes(_))) => {
                Err(Obstacle::DidNotHelp("its number of free inodes"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the provider would accept a change by `time`.
    fn check_provider(&self, time: i64) -> Result<(), Obstacle> {
        let Clock { now, interval } = self.clock;
        if let Some(spent @ Obstacle::Spent(_, until)) = self.room.spent(now)
            && until > time
        {
            return Err(spent);
        }
        let used = (self.seen.sample).map_or(self.room.size, |it| it.bytes.used);
        let busy = self.room.limits.busy_for(used);
        let until = self
            .room
            .changes
            .last()
            .map(|it| it.time.saturating_add(busy));
        // That is the worst case. So a claim that is about to fill asks, and the resizer retries.
        let cannot_wait = self.crash().is_some()
            || self.forecast().is_some_and(|it| {
                self.fullness(&it.sample) >= NEARLY_FULL
                    || it.is_full_by(now + interval + STEP_TAKES)
            });
        match until.filter(|until| busy > 0 && *until > time && !cannot_wait) {
            Some(until) => Err(Obstacle::Busy(until)),
            None => Ok(()),
        }
    }

    pub(super) fn growth(&self, to: u64, trigger: Trigger) -> Growth {
        Growth {
            from: self.claim.size(),
            to,
            trigger,
            forecast: self.forecast(),
        }
    }
}
