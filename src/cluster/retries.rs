//! The waits of a loop that tries for good.

use crate::decide::Backoff;
use std::time::{Duration, Instant};

/// A watch that opens and then fails is no success, or it would be repeated without a pause.
const LONG_ENOUGH: Duration = Duration::from_secs(5);

/// Counts failures in a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retries(u32);

impl Retries {
    pub fn failures(self) -> u32 {
        self.0
    }

    pub fn has_lasted(started: Instant) -> bool {
        started.elapsed() > LONG_ENOUGH
    }

    /// Forgets the failures if a watch that began at `started` has lasted. Returns whether it has.
    pub fn reset_if_lasted(&mut self, started: Instant) -> bool {
        let lasted = Self::has_lasted(started);
        self.0 = if lasted { 0 } else { self.0 };
        lasted
    }

    /// Counts one more, and returns how long to wait after it.
    pub fn fail(&mut self, backoff: Backoff) -> Duration {
        let delay = backoff.after(self.0);
        self.0 = self.0.saturating_add(1);
        delay
    }

    pub async fn wait(&mut self, backoff: Backoff) {
        tokio::time::sleep(self.fail(backoff)).await;
    }
}
