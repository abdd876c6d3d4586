//! What the policy makes of a claim. Sizes are in bytes, and times in Unix seconds.

use super::{DAY, Invalid, annotations::Margin, provider::Frequency};
use crate::{model::ObjectKey, sizing::VolumeStats};

/// A forecast beyond it is not worth telling.
pub(super) const FORESEEABLE: i64 = 30 * DAY;

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Verdict {
    NotEnrolled,
    Enough,
    NotMounted,
    /// No pod can write to it.
    ReadOnly,
    /// A resize is unfinished.
    Resizing,
    /// None is fresh, and from after the last resize.
    AwaitingSample,
    #[strum(to_string = "Growing")]
    Grow(Growth),
    Blocked(Blocked),
    #[strum(to_string = "InvalidAnnotation")]
    Invalid(Invalid, Need),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Growth {
    pub from: u64,
    pub to: u64,
    pub trigger: Trigger,
    pub forecast: Option<Forecast>,
}

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Trigger {
    Margin(Margin),
    /// It would be full before a step at the margin took effect.
    Rate,
    Inodes(Margin),
    MinSize,
    /// The source of its StatefulSet asks for more than the stored template.
    TemplateSize,
    /// Another claim of its template is larger.
    SameSize,
    /// This pod crashes, and there is evidence that it is for lack of space.
    CrashLoop(ObjectKey),
    /// The provider has refused this size, so the request is lowered.
    SizeRefused(u64),
}

/// How full a claim is, and how fast it fills.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub sample: VolumeStats,
    /// In bytes a second.
    pub rate: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Blocked {
    pub obstacle: Obstacle,
    pub need: Need,
    pub forecast: Option<Forecast>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumString,
)]
pub enum Need {
    #[default]
    None,
    /// Its annotations ask for a step, though the disk has room.
    Wanted,
    /// A crash loop hides the stats, and nothing shows whether the disk is full.
    Suspected,
    /// The disk is full, or soon will be.
    Urgent,
}

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Obstacle {
    Ceiling(u64),
    /// The quota's name, and the bytes that it has left.
    Quota(String, u64),
    /// The provider's changes are used up until then.
    #[strum(to_string = "ProviderLimit")]
    Spent(Frequency, i64),
    /// The last change may take until then.
    #[strum(to_string = "ProviderLimit")]
    Busy(i64),
    /// The provider grows it no further.
    #[strum(to_string = "ProviderLimit")]
    Largest(u64),
    ResizeFailing(String),
    #[strum(to_string = "NoFigures")]
    NoStats(String),
    /// The pod crashes, so there are no stats. With the command that would grow the claim by hand,
    /// or why none would.
    CrashLoop(ObjectKey, Result<String, Box<Obstacle>>),
    /// With the file system's size.
    SharedFileSystem(u64),
    BlockVolume,
    /// What is no larger than before our last step.
    DidNotHelp(&'static str),
    /// The file system has only this much, after someone else's resize.
    #[strum(to_string = "DidNotHelp")]
    DidNotFollow(u64),
    /// By whom and the way out, and the command for that.
    Managed(String, Option<String>),
    NotExpandable,
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// The API server's words.
    pub why: String,
    /// It is about the request, and not about the autoscaler's permissions or an outage.
    pub is_of_admission: bool,
}

impl Verdict {
    /// Its name in metrics and JSON.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Blocked(blocked) => (&blocked.obstacle).into(),
            other => other.into(),
        }
    }

    /// How much it matters that the claim is not growing.
    pub(crate) fn unmet_need(&self) -> Need {
        match self {
            Self::Blocked(Blocked { need, .. }) | Self::Invalid(_, need) => *need,
            _ => Need::None,
        }
    }
}

impl Blocked {
    /// When it will be full, if that is urgent and only a rate shows it.
    pub(crate) fn foreseen(&self, now: i64) -> Option<i64> {
        let forecast = self
            .current(now)
            .filter(|it| it.sample.bytes.available > 0)?;
        (forecast.full_at()).filter(|it| self.need == Need::Urgent && *it < now + FORESEEABLE)
    }

    pub(super) fn current(&self, now: i64) -> Option<Forecast> {
        let is_measured = !matches!(
            self.obstacle,
            Obstacle::NoStats(_) | Obstacle::CrashLoop(..)
        );
        self.forecast
            .filter(|it| is_measured && it.sample.is_fresh(now))
    }
}

impl Trigger {
    pub fn as_str(&self) -> &'static str {
        self.into()
    }
}

impl Forecast {
    /// `None` unless it is filling, or full.
    pub(crate) fn full_at(&self) -> Option<i64> {
        let VolumeStats { time, bytes, .. } = self.sample;
        if bytes.available == 0 {
            return Some(time);
        }
        let rate = self.rate.filter(|rate| *rate > 0.0)?;
        Some(time.saturating_add((bytes.available as f64 / rate) as i64))
    }

    pub(super) fn is_full_by(&self, time: i64) -> bool {
        self.full_at().is_some_and(|it| it < time)
    }
}

impl Obstacle {
    pub(crate) const CRASH_LOOP: &str = "CrashLoop";

    /// Whether a person's larger request would be refused too.
    pub(crate) fn refuses_anyone(&self) -> bool {
        match self {
            Self::Spent(..) | Self::Largest(_) => true,
            Self::Refused(refusal) => refusal.is_of_admission,
            Self::CrashLoop(_, Err(obstacle)) => obstacle.refuses_anyone(),
            _ => false,
        }
    }
}
