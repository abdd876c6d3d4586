//! When a claim should grow ahead of need, and by how much. No I/O and no clock.
//!
//! [`ClusterSnapshot::decide`] turns a [`ClaimSummary`] and its [`Observations`] into a [`Verdict`],
//! and the write that carries it out. The autoscaler makes that write, and `usage` and `status` show
//! the verdict.

mod annotations;
mod case;
mod claims;
mod crash_loop;
mod last_step;
mod observations;
mod packed;
mod provider;
mod rate;
mod room;
mod sizing;
mod snapshot;
mod summary;
#[cfg(test)]
mod tests;
mod verdict;
mod wording;
mod write;

pub(crate) use annotations::{AnnotationSource, Invalid, is_setting, keep};
pub use case::Clock;
pub(crate) use case::URGENT_FROM;
pub(crate) use claims::ClaimIndex;
pub use observations::Observations;
pub(crate) use observations::{Reading, predates};
pub(crate) use room::Room;
pub use snapshot::ClusterSnapshot;
pub(crate) use snapshot::Decision;
pub use summary::{ClaimSummary, Progress};
pub(crate) use verdict::{Blocked, Forecast, Growth, Need, Obstacle, Refusal, Trigger, Verdict};
pub use write::Write;

use crate::{model::Quantity, sizing::parse::sizes::LARGEST_FACTOR};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const TIB: u64 = 1 << 40;

fn quantity(bytes: u64) -> Quantity {
    Quantity::from_bytes(bytes.try_into().unwrap_or(i64::MAX))
}

fn bytes(size: Quantity) -> u64 {
    size.bytes().unwrap_or(i64::MAX).try_into().unwrap_or(0)
}

fn is_tenfold(size: u64, capacity: u64) -> bool {
    quantity(size) > quantity(capacity).times(LARGEST_FACTOR)
}
