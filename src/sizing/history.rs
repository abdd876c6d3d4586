//! What the autoscaler stores on a claim. docs/compatibility.md has the format. Every later release
//! must read it, so a field may be added, and none may change its meaning.

use super::{VolumeStats, metadata::tidy_name};
use crate::model::Uid;
use serde::{Deserialize, Serialize};
use std::ops::Not;

const VERSION: u32 = 1;
pub(super) const STEPS_KEPT: usize = 4;
/// Far enough below the limit of an `i64` that no sum of times overflows.
const LAST_TIME: i64 = 1 << 40;

/// Times are Unix seconds.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// Those of the last day, from the oldest on, whoever made them.
    #[serde(default)]
    pub changes: Vec<ProviderChange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_step: Option<LastStep>,
    /// The last few, from the oldest on, for people.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<PastStep>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PastStep {
    pub time: i64,
    pub from_bytes: u64,
    pub to_bytes: u64,
    pub reason: String,
}

/// A change at the provider, known by the size and the class that it led to.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ProviderChange {
    pub time: i64,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LastStep {
    pub time: i64,
    pub from_bytes: u64,
    pub to_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<FileSystem>,
    /// The stats after it have shown more room for bytes, or for inodes.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub freed_bytes: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub freed_inodes: bool,
}

/// As kubelet measured it before a step.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FileSystem {
    pub capacity_bytes: u64,
    pub used_bytes: u64,
    pub inodes: u64,
    /// 0.3.0 wrote neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub available_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inodes_free: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("it is not as the autoscaler wrote it ({0})")]
    Unreadable(#[from] serde_json::Error),
    #[error("it has version {0}, of a later release")]
    Version(u32),
    #[error("{0} is not a time")]
    Time(i64),
}

#[derive(Deserialize, Serialize)]
struct Stored<T> {
    version: u32,
    uid: String,
    #[serde(flatten)]
    history: T,
}

impl ProviderChange {
    pub(crate) fn has_same_result(&self, other: &Self) -> bool {
        self.bytes == other.bytes && self.class == other.class
    }
}

impl LastStep {
    pub fn new(time: i64, from_bytes: u64, to_bytes: u64, before: Option<FileSystem>) -> Self {
        Self {
            time,
            from_bytes,
            to_bytes,
            before,
            freed_bytes: false,
            freed_inodes: false,
        }
    }
}

impl PastStep {
    pub fn of(step: &LastStep, reason: &str) -> Self {
        Self {
            time: step.time,
            from_bytes: step.from_bytes,
            to_bytes: step.to_bytes,
            reason: reason.into(),
        }
    }
}

impl FileSystem {
    pub fn of(stats: &VolumeStats) -> Self {
        Self {
            capacity_bytes: stats.bytes.total,
            used_bytes: stats.bytes.used,
            inodes: stats.inodes.map_or(0, |it| it.total),
            available_bytes: Some(stats.bytes.available),
            inodes_free: stats.inodes.map(|it| it.available),
        }
    }

    pub fn usable(self) -> Option<u64> {
        Some(self.used_bytes.saturating_add(self.available_bytes?))
    }
}

impl History {
    pub fn push(&mut self, step: LastStep, reason: &str) {
        self.last_step = Some(step);
        self.steps.push(PastStep::of(&step, reason));
        self.steps
            .drain(..self.steps.len().saturating_sub(STEPS_KEPT));
    }

    /// A claim that was restored or cloned bears the annotation of another volume, which is ignored.
    pub fn parse(text: &str, claim: &Uid) -> Result<Self, HistoryError> {
        let stored: Stored<serde_json::Value> = serde_json::from_str(text)?;
        if stored.version != VERSION {
            return Err(HistoryError::Version(stored.version));
        }
        if stored.uid != claim.as_str() {
            return Ok(Self::default());
        }
        let mut history = Self::deserialize(stored.history)?;
        history.steps.truncate(STEPS_KEPT);
        history
            .steps
            .iter_mut()
            .for_each(|it| it.reason = tidy_name(&it.reason));
        let times =
            (history.changes.iter().map(|it| it.time)).chain(history.last_step.map(|it| it.time));
        match times.into_iter().find(|it| !(0..LAST_TIME).contains(it)) {
            Some(odd) => Err(HistoryError::Time(odd)),
            None => Ok(history),
        }
    }

    pub(crate) fn to_annotation(&self, claim: &Uid) -> String {
        let stored = Stored {
            version: VERSION,
            uid: claim.as_str().into(),
            history: self,
        };
        serde_json::to_string(&stored).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As 0.3.0 wrote it. This text must never change.
    const VERSION_1: &str = r#"{"version":1,"uid":"u","changes":[{"time":1798300000,"bytes":107374182400,"class":"fast"},{"time":1798310000,"bytes":128849018880}],"lastStep":{"time":1798310000,"fromBytes":107374182400,"toBytes":128849018880,"before":{"capacityBytes":105226698752,"usedBytes":95000000000,"inodes":6553600}}}"#;

    #[test]
    fn version_1_is_read_whole_and_written_the_same() {
        let uid = Uid::new("u");
        let history = History::parse(VERSION_1, &uid).unwrap();
        assert_eq!(history.changes[0].class.as_deref(), Some("fast"));
        assert_eq!(history.last_step.unwrap().to_bytes, 120 << 30);
        assert_eq!(history.to_annotation(&uid), VERSION_1);
        let with_more = VERSION_1.replace(r#""uid""#, r#""added":[1],"uid""#);
        assert_eq!(History::parse(&with_more, &uid).unwrap(), history);
    }

    #[test]
    fn another_claims_is_empty_and_a_later_or_broken_one_is_an_error() {
        let parse = |text: &str, uid| History::parse(text, &Uid::new(uid));
        assert_eq!(parse(VERSION_1, "clone").unwrap(), History::default());
        let later = VERSION_1.replace(r#""version":1"#, r#""version":2"#);
        assert!(matches!(parse(&later, "u"), Err(HistoryError::Version(2))));
        assert!(parse(&VERSION_1[..60], "u").is_err());
    }
}
