//! A claim whose pod keeps crashing, so that kubelet reports no stats for it.

use super::{
    HOUR, MINUTE, Obstacle, Trigger, Verdict,
    case::{Case, STEP_TAKES, Use},
    observations::{CLOCK_SKEW, SOON_AFTER_CRASH},
    quantity,
};
use crate::{
    model::ObjectKey,
    sizing::{Crash, LastStep, VolumeStats},
};

impl Case<'_> {
    /// Kubelet leaves a pod with no running container out of its stats. So this takes one step on
    /// other evidence, and no second until stats have shown that the first one helped.
    pub(super) fn for_crash(
        &self,
        pod: &ObjectKey,
        crash: &Crash,
        lacks_space: bool,
    ) -> Result<Verdict, Obstacle> {
        let step = self.judged_step();
        let may_step = step.is_none_or(|it| it.freed_bytes) && self.seen.resize.is_none();
        if may_step && self.was_full(crash, lacks_space) {
            let to = self.size_for(self.sample().map(VolumeStats::filled))?;
            return Ok(Verdict::Grow(
                self.growth(to, Trigger::CrashLoop(pod.clone())),
            ));
        }
        let is_backing_off = !self.has_tried_new_size(crash)
            && (self.last_end()).is_some_and(|it| self.clock.now - it < STEP_TAKES);
        if is_backing_off || !self.seen.are_late() {
            return Ok(Verdict::AwaitingSample);
        }
        let command = self
            .room
            .suggestion(self.seen.sample, self.clock.now)
            .map(|size| {
                let (name, namespace, size) =
                    (self.key.name(), self.key.namespace(), quantity(size));
                format!("csi-resizer resize {name} -n {namespace} --size {size} --wait")
            });
        Err(Obstacle::CrashLoop(pod.clone(), command.map_err(Box::new)))
    }

    /// Whether the stats or the crash's message show that the volume was full.
    pub(super) fn was_full(&self, crash: &Crash, lacks_space: bool) -> bool {
        // The message may be about another disk, so it counts again only once the last such step was used.
        let is_used = |step: LastStep| {
            self.sample()
                .is_some_and(|it| it.bytes.used >= step.from_bytes / 10 * 8)
        };
        let is_believed = lacks_space
            && self.has_tried_new_size(crash)
            && !self.had_room_despite(crash)
            && (!self.follows_crash || self.last_step.is_some_and(is_used));
        is_believed || self.was_filling(crash)
    }

    fn has_tried_new_size(&self, crash: &Crash) -> bool {
        (self.last_end()).is_none_or(|it| crash.time > it.saturating_add(CLOCK_SKEW))
    }

    /// Whether stats from after this crash, or after an earlier one at this size, show enough room.
    fn had_room_despite(&self, crash: &Crash) -> bool {
        self.sample().is_some_and(|sample| {
            let is_same_size =
                (self.last_end()).is_none_or(|it| it < sample.time - SOON_AFTER_CRASH);
            let is_after = sample.time >= crash.time || (self.seen.is_after_crash && is_same_size);
            is_after && self.shortage(&sample).is_none()
        })
    }

    /// Whether the last stats say that the volume was full by this crash.
    pub(super) fn was_filling(&self, crash: &Crash) -> bool {
        let Some(forecast) = self.forecast() else {
            return false;
        };
        // A container that keeps crashing writes little.
        let wrote_until = crash.time.min(forecast.sample.time + SOON_AFTER_CRASH);
        let inodes_help = self.judged_step().is_none_or(|it| it.freed_inodes);
        let shortage = self.shortage(&forecast.sample);
        forecast.is_full_by(wrote_until + MINUTE)
            || shortage.is_some_and(|it| inodes_help || !matches!(it, Trigger::Inodes(_)))
    }

    /// A crash loop that hides the stats, unless a sample from within it has shown enough room.
    pub(super) fn crash(&self) -> Option<(&ObjectKey, &Crash, bool)> {
        let Use::Crashing(pod, crash, lacks_space) = self.pods else {
            return None;
        };
        let had_room = |it: VolumeStats| {
            self.seen.is_after_crash
                && self.clock.now - it.time < HOUR
                && self.shortage(&it).is_none()
        };
        let is_suspect = lacks_space || self.follows_crash || self.was_filling(crash);
        let is_ruled_out = !is_suspect && self.sample().is_some_and(had_room);
        let is_hidden = self.seen.stats_error.is_some() || self.seen.misses > 0;
        let is_measured = self.policy.max_size.is_some() && !self.claim.is_block;
        (is_measured && is_hidden && !is_ruled_out).then_some((pod, crash, lacks_space))
    }
}
