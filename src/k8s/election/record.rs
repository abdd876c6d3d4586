//! What a Lease says.

use crate::model::Version;
use std::time::Duration;

/// Microseconds since 1970 on the writer's clock. It is compared with our own time only where
/// this machine wrote it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WallTime(pub i64);

impl WallTime {
    pub fn second(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LeaseRecord {
    /// Empty when nobody holds the Lease.
    pub holder: String,
    pub duration: Option<Duration>,
    pub acquired: WallTime,
    pub renewed: WallTime,
    pub transitions: i32,
    /// The lock that the writer of this very record held. See [`super::Host::lock`].
    pub lock: Option<String>,
}

impl LeaseRecord {
    /// The lock is left out, since admission may strip the annotation that names it.
    pub(crate) fn is_write_of(&self, sent: &Self) -> bool {
        let without_lock = |record: &Self| Self {
            lock: None,
            ..record.clone()
        };
        without_lock(self) == without_lock(sent)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub record: LeaseRecord,
    pub version: Version,
}
