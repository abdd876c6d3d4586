//! Verdicts in words, for events, `usage` and `status`.

use super::{
    Blocked, Forecast, Growth, HOUR, Invalid, Obstacle, Trigger, Verdict, provider::AZURE_BOUNDARY,
    verdict::FORESEEABLE,
};
use crate::sizing::{
    annotation::{HISTORY, MAX_SIZE, MIN_SIZE, SAME_SIZE, TEMPLATE_SIZE},
    units::{self, age, date, size},
};

impl Verdict {
    /// Whole sentences, which may end in a command. `None` where there is nothing to tell.
    pub fn message(&self, now: i64) -> Option<String> {
        self.message_with(now, str::to_owned)
    }

    /// The same, with the command as `adapt` makes it.
    pub(crate) fn message_with(&self, now: i64, adapt: impl Fn(&str) -> String) -> Option<String> {
        match self {
            Self::Grow(growth) => Some(growth.message(now)),
            Self::Blocked(blocked) => Some(match blocked.obstacle.command() {
                Some(command) => format!("{} {}", blocked.message(now), adapt(command)),
                None => blocked.message(now),
            }),
            Self::Invalid(it, _) if it.annotation == TEMPLATE_SIZE => Some(format!(
                "The size in the StatefulSet's source is not acted on: {}",
                it.why
            )),
            Self::Invalid(it, _) if it.is_too_large => {
                Some(format!("{} is not acted on: {}", it.annotation, it.why))
            }
            Self::Invalid(
                Invalid {
                    annotation, why, ..
                },
                _,
            ) => Some(format!("Nothing grows until {annotation} is fixed: {why}")),
            _ => None,
        }
    }
}

impl Forecast {
    /// Stats that are out of date come with their age.
    fn describe(&self, now: i64, is_current: bool) -> String {
        let bytes = self.sample.bytes;
        let stats = format!(
            "{}% used, {} free",
            bytes.percent(),
            units::bytes(bytes.available)
        );
        match self.rate.map(|rate| (rate * HOUR as f64) as u64) {
            _ if !is_current || !self.sample.is_fresh(now) => {
                format!("{stats}, {} ago", age(now - self.sample.time))
            }
            Some(hourly @ 1..) => format!("{stats}, filling at {} an hour", units::bytes(hourly)),
            _ => stats,
        }
    }
}

impl Growth {
    fn message(&self, now: i64) -> String {
        let start = format!("Growing from {} to {}", size(self.from), size(self.to));
        let stats = self
            .forecast
            .map(|it| it.describe(now, true))
            .unwrap_or_default();
        let why = match &self.trigger {
            Trigger::MinSize => return format!("{start}, as {MIN_SIZE} asks."),
            Trigger::SameSize => {
                return format!(
                    "{start}, since another PVC of its StatefulSet is larger, as {SAME_SIZE} asks."
                );
            }
            Trigger::TemplateSize => {
                return format!("{start}, as the source of its StatefulSet has asked.");
            }
            Trigger::SizeRefused(refused) => {
                return format!(
                    "{start} instead, since the provider has refused {}.",
                    size(*refused)
                );
            }
            Trigger::CrashLoop(pod) => {
                return format!(
                    "{start}: pod {} keeps crashing, and seems to have run out of space.",
                    pod.name()
                );
            }
            Trigger::Inodes(margin) => {
                let inodes = self
                    .forecast
                    .and_then(|it| it.sample.inodes)
                    .unwrap_or_default();
                let used = inodes.percent();
                return format!(
                    "{start}: {used}% of its inodes are used, and at least {margin} must stay free."
                );
            }
            Trigger::Margin(margin) => format!("At least {margin} must stay free."),
            Trigger::Rate => {
                let full_at = self.forecast.and_then(|it| it.full_at()).unwrap_or(now);
                format!(
                    "The volume would be full in about {}, and growing takes a few minutes.",
                    age(full_at - now)
                )
            }
        };
        let lasts = self.forecast.and_then(|it| {
            let room = (self.to - self.from).saturating_add(it.sample.bytes.available);
            Some((room as f64 / it.rate?) as i64).filter(|it| (1..FORESEEABLE).contains(it))
        });
        let lasts = lasts.map(|it| format!(" At that rate the new size lasts about {}.", age(it)));
        format!("{start}: {stats}. {why}{}", lasts.unwrap_or_default())
    }
}

impl Blocked {
    fn message(&self, now: i64) -> String {
        let current = self.current(now);
        let is_current = current.is_some();
        let start = match self.foreseen(now) {
            Some(time) => format!(
                "The PVC will be full at about {} and cannot grow",
                date(time.max(now))
            ),
            None if current.is_some_and(|it| it.sample.bytes.available == 0) => {
                "The PVC is full and cannot grow".into()
            }
            None => "The PVC cannot grow".into(),
        };
        let stats = self
            .forecast
            .map(|it| format!(" ({})", it.describe(now, is_current)));
        format!(
            "{start}{}: {}",
            stats.unwrap_or_default(),
            self.obstacle.explain()
        )
    }
}

impl Obstacle {
    fn command(&self) -> Option<&str> {
        match self {
            Self::Managed(_, command) => command.as_deref(),
            Self::CrashLoop(_, command) => command.as_deref().ok(),
            _ => None,
        }
    }

    /// It begins in lower case, and may lead to [`Self::command`].
    pub fn explain(&self) -> String {
        match self {
            Self::Ceiling(ceiling) => {
                format!(
                    "it has reached its ceiling of {}. Raise {MAX_SIZE}.",
                    size(*ceiling)
                )
            }
            Self::Quota(name, left) => format!(
                "the ResourceQuota {name} has only {} left. Raise the quota.",
                units::bytes(*left)
            ),
            Self::Spent(limit, until) => format!(
                "the provider's limit is {} change{} in {} hours, and it allows the next at about {}.",
                limit.changes,
                if limit.changes == 1 { "" } else { "s" },
                limit.seconds / HOUR,
                date(*until)
            ),
            Self::Busy(until) => format!(
                "the provider makes one change at a time, and the last one may take until {}. The autoscaler asks sooner if the volume gets nearly full.",
                date(*until)
            ),
            Self::Largest(largest) => format!(
                "the provider does not grow this kind of disk beyond {}{}.",
                size(*largest),
                if *largest == AZURE_BOUNDARY {
                    " while it is attached"
                } else {
                    ""
                }
            ),
            Self::ResizeFailing(why) => format!(
                "its last resize is failing: {}. `csi-resizer status` says more.",
                why.trim_end_matches('.')
            ),
            Self::NoStats(why) => format!("there are no volume stats for it: {why}."),
            Self::CrashLoop(pod, by_hand) => format!(
                "pod {} keeps crashing, so kubelet reports no volume stats, and nothing else shows whether the volume is full. Read the pod's log. If the volume is full, {}",
                pod.name(),
                match by_hand {
                    Ok(_) => "run:".into(),
                    Err(obstacle) => format!("free some space, since {}", obstacle.explain()),
                }
            ),
            Self::SharedFileSystem(total) => format!(
                "its file system of {0} is far larger than the PVC, so it seems to be shared with others. If so, set {MAX_SIZE} to off. If the provider made the disk that large, set {MIN_SIZE} to {0}.",
                units::bytes(*total)
            ),
            Self::BlockVolume => format!(
                "it is a block volume, whose usage nobody can measure. Set {MAX_SIZE} to off on it."
            ),
            Self::DidNotHelp(what) => format!(
                "the last step did not help, since {what} did not grow. To try again, remove the annotation {HISTORY}."
            ),
            Self::DidNotFollow(total) => format!(
                "its last resize did not help, since its file system still has only {}. Restart the pod, or read the log of the driver's node plugin.",
                units::bytes(*total)
            ),
            Self::Managed(way_out, _) => way_out.clone(),
            Self::NotExpandable => {
                "it has no StorageClass that sets allowVolumeExpansion to true.".into()
            }
            Self::Refused(refusal) => format!("the API server refused the step: {}.", refusal.why),
        }
    }
}
