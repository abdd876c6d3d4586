//! `--kube-api-qps` and `--kube-api-burst`: one token bucket for all but Lease traffic and watches.

use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub per_second: f64,
    pub burst: u32,
}

pub struct Throttle {
    rate: Option<Rate>,
    /// Tokens, and when they were counted. Below zero, they are the queue of waiting requests.
    bucket: Mutex<(f64, Instant)>,
}

impl Throttle {
    pub fn new(rate: Option<Rate>) -> Self {
        Self { rate, bucket: Mutex::new((rate.map_or(0.0, |rate| rate.burst.into()), Instant::now())) }
    }

    /// Waits for a token, in order of arrival.
    pub async fn take(&self) {
        let Some(rate) = self.rate else { return };
        let debt = self.with_tokens(rate, |tokens| {
            *tokens -= 1.0;
            -*tokens
        });
        if debt > 0.0 {
            sleep(time_to_earn(debt, rate)).await;
        }
    }

    /// Waits for a token that nothing else needs: none is queued, and half the burst is left for what comes.
    pub async fn take_spare(&self) {
        let Some(rate) = self.rate else { return };
        let floor = f64::from(rate.burst / 2 + 1);
        loop {
            let short = self.with_tokens(rate, |tokens| {
                let short = floor - *tokens;
                *tokens -= if short > 0.0 { 0.0 } else { 1.0 };
                short
            });
            if short <= 0.0 {
                return;
            }
            sleep(time_to_earn(short, rate).max(Duration::from_millis(1))).await;
        }
    }

    fn with_tokens<T>(&self, rate: Rate, spend: impl FnOnce(&mut f64) -> T) -> T {
        let (tokens, counted) = &mut *self.bucket.lock();
        let now = Instant::now();
        *tokens = (*tokens + (now - *counted).as_secs_f64() * rate.per_second).min(rate.burst.into());
        *counted = now;
        spend(tokens)
    }
}

fn time_to_earn(tokens: f64, rate: Rate) -> Duration {
    Duration::try_from_secs_f64(tokens / rate.per_second).unwrap_or(Duration::MAX)
}
