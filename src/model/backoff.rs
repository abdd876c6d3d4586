//! How long to wait after a failure.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

/// Trouble with the API server that passes sooner is not reported.
pub(crate) const LASTING: Duration = Duration::from_secs(30);

/// An exponential back-off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub start: Duration,
    pub max: Duration,
}

/// What lengthens one wait beyond its back-off.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pace {
    /// The server's `Retry-After`.
    pub at_least: Duration,
    /// A random fraction, so that clients which failed together do not return together.
    pub jitter: f64,
}

impl Backoff {
    /// For an API server that is away or busy. The cap is low, so that work resumes soon.
    pub const API: Self = Self {
        start: Duration::from_millis(250),
        max: Duration::from_secs(8),
    };

    /// The wait after a failure that follows `earlier` others. Jitter adds up to a quarter.
    pub fn wait(self, earlier: u32, pace: Pace) -> Duration {
        let wait = self
            .start
            .saturating_mul(2_u32.saturating_pow(earlier))
            .min(self.max)
            .max(pace.at_least);
        wait + wait.mul_f64(pace.jitter / 4.0)
    }
}

/// A hash of what an attempt depended on. A back-off lasts only while that stays the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(inputs: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        inputs.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// A back-off that is under way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delay {
    inputs: Fingerprint,
    until: Instant,
    failures: u32,
}

impl Delay {
    /// Counts one more failure. The count starts again if the inputs have changed.
    pub(crate) fn after(
        earlier: Option<Self>,
        inputs: Fingerprint,
        backoff: Backoff,
        pace: Pace,
        now: Instant,
    ) -> Self {
        let failures = earlier
            .filter(|delay| delay.is_for(inputs))
            .map_or(0, |delay| delay.failures);
        Self {
            inputs,
            until: now + backoff.wait(failures, pace),
            failures: failures.saturating_add(1),
        }
    }

    pub(crate) fn is_for(self, inputs: Fingerprint) -> bool {
        self.inputs == inputs
    }

    pub(crate) fn overdue(self, now: Instant) -> Duration {
        now.saturating_duration_since(self.until)
    }

    /// When it ends, if it still applies.
    pub(crate) fn until(self, inputs: Fingerprint, now: Instant) -> Option<Instant> {
        (self.is_for(inputs) && now < self.until).then_some(self.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_doubles_to_its_cap_keeps_to_retry_after_and_is_never_shortened_by_jitter() {
        let millis = |earlier, seconds, jitter| {
            Backoff::API
                .wait(
                    earlier,
                    Pace {
                        at_least: Duration::from_secs(seconds),
                        jitter,
                    },
                )
                .as_millis()
        };
        assert_eq!(
            [0, 1, 5, u32::MAX].map(|earlier| millis(earlier, 0, 0.0)),
            [250, 500, 8000, 8000]
        );
        assert_eq!(
            [millis(0, 20, 0.0), millis(0, 20, 1.0), millis(2, 0, 1.0)],
            [20_000, 25_000, 1250]
        );
    }
}
