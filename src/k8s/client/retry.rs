//! The retry policy of every list, watch and read that is tried until it succeeds.

use super::ApiError;
use crate::model::{Backoff, LASTING};
use std::time::Duration;
use tokio::time::Instant;

/// Failures in a row. Only a success ends the row, however long each failure took.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Retry {
    failures: u32,
    /// When the first of the failed requests was sent.
    since: Option<Instant>,
}

impl Retry {
    pub(crate) fn failures(self) -> u32 {
        self.failures
    }

    pub(crate) fn reset(&mut self) {
        *self = Self::default();
    }

    /// Counts the failure of a request made at `sent`. Returns how long to wait.
    pub(crate) fn failed(&mut self, error: &ApiError, sent: Instant) -> Duration {
        self.since.get_or_insert(sent);
        self.failures = self.failures.saturating_add(1);
        Backoff::API.wait(self.failures - 1, error.pace())
    }

    pub(crate) fn has_lasted(self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= LASTING)
    }

    /// Whether the last failure is more than a blip: it is no passing kind, it has come
    /// twice, or it has lasted.
    pub(crate) fn should_report(self, error: &ApiError) -> bool {
        !error.is_transient() || error.is_unserved() || self.failures >= 2 || self.has_lasted()
    }
}
