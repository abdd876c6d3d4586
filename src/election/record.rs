//! What a Lease says.

use crate::model::Version;
use std::time::Duration;

/// Microseconds since 1970 on the writer's clock. It is compared for equality only, never with our
/// own time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WallTime(pub i64);

impl WallTime {
    pub fn second(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeaseRecord {
    /// Empty when nobody holds the Lease.
    pub holder: String,
    pub duration: Option<Duration>,
    pub acquired: WallTime,
    pub renewed: WallTime,
    pub transitions: i32,
    /// The lock that the writer of this very record held. See [`super::Host::lock`].
    pub lock: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub record: LeaseRecord,
    pub version: Version,
}
