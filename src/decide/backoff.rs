//! Exponential back-off.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub start: Duration,
    pub max: Duration,
}

impl Backoff {
    /// For an API server that is away or busy. The cap is low, so that work resumes soon after it returns.
    pub const API: Self = Self { start: Duration::from_millis(250), max: Duration::from_secs(8) };

    /// The wait after a failure that follows `earlier` others.
    pub fn after(self, earlier: u32) -> Duration {
        self.start.saturating_mul(2_u32.saturating_pow(earlier)).min(self.max)
    }
}
