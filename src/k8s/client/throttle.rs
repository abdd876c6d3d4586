//! `--kube-api-qps` and `--kube-api-burst`: one token bucket for all but Lease traffic and watches.
//! Requests are served by priority, and then in order of arrival.

use crate::model::Priority;
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub per_second: f64,
    pub burst: u32,
}

/// Allows one request.
#[must_use]
pub struct Permit(());

/// `None` has no limit.
pub(crate) struct Throttle(Option<Mutex<Bucket>>);

type Place = (Priority, u64);

struct Bucket {
    rate: Rate,
    tokens: f64,
    counted: Instant,
    /// Only the first waits for time to pass. The others wait to become the first.
    queue: BTreeMap<Place, Arc<Notify>>,
    arrivals: u64,
}

impl Throttle {
    pub(crate) fn new(rate: Option<Rate>) -> Self {
        let full = |rate: Rate| Bucket {
            rate,
            tokens: rate.burst.into(),
            counted: Instant::now(),
            queue: BTreeMap::new(),
            arrivals: 0,
        };
        Self(rate.map(full).map(Mutex::new))
    }

    pub(crate) fn try_take(&self, priority: Priority) -> Option<Permit> {
        self.0.as_ref().map_or(Some(Permit(())), |bucket| {
            bucket.lock().take((priority, u64::MAX)).ok()
        })
    }

    pub(crate) async fn take(&self, priority: Priority) -> Permit {
        let Some(bucket) = &self.0 else {
            return Permit(());
        };
        let turn = Arc::new(Notify::new());
        let queued = Queued {
            bucket,
            place: bucket.lock().join(priority, turn.clone()),
        };
        loop {
            let taken = bucket.lock().take(queued.place);
            match taken {
                Ok(permit) => return permit,
                Err(wait) => {
                    timeout(wait, turn.notified()).await.ok();
                }
            }
        }
    }
}

impl Bucket {
    fn join(&mut self, priority: Priority, turn: Arc<Notify>) -> Place {
        self.arrivals += 1;
        self.queue.insert((priority, self.arrivals), turn);
        (priority, self.arrivals)
    }

    /// Takes a token for a request at `place`, or says how long it should wait.
    fn take(&mut self, place: Place) -> Result<Permit, Duration> {
        if self
            .queue
            .first_key_value()
            .is_some_and(|(first, _)| *first < place)
        {
            return Err(Duration::MAX);
        }
        let (Rate { per_second, burst }, now) = (self.rate, Instant::now());
        self.tokens =
            (self.tokens + (now - self.counted).as_secs_f64() * per_second).min(burst.into());
        self.counted = now;
        // Background requests leave half the burst for whatever comes next.
        let needed = if place.0 == Priority::Background {
            f64::from(burst / 2 + 1)
        } else {
            1.0
        };
        if self.tokens < needed {
            let wait = Duration::try_from_secs_f64((needed - self.tokens) / per_second);
            return Err(wait.unwrap_or(Duration::MAX).max(Duration::from_millis(1)));
        }
        self.tokens -= 1.0;
        Ok(Permit(()))
    }
}

/// Leaves the queue when dropped, whether served or cancelled.
struct Queued<'a> {
    bucket: &'a Mutex<Bucket>,
    place: Place,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let mut bucket = self.bucket.lock();
        bucket.queue.remove(&self.place);
        bucket
            .queue
            .first_key_value()
            .inspect(|(_, turn)| turn.notify_one());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Priority::*;
    use futures::future::join_all;

    #[tokio::test(start_paused = true)]
    async fn requests_go_by_priority_then_arrival_at_the_rate() {
        let throttle = Throttle::new(Some(Rate {
            per_second: 1.0,
            burst: 1,
        }));
        let start = Instant::now();
        let served = async |priority| {
            let _permit = throttle.take(priority).await;
            start.elapsed().as_secs()
        };
        let order = [
            Background,
            Background,
            FirstWarning,
            FirstAttempt,
            FirstAttempt,
            Urgent,
        ];
        assert_eq!(join_all(order.map(served)).await, [0, 5, 4, 2, 3, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn background_requests_leave_half_the_burst_and_a_cancelled_wait_costs_nothing() {
        let throttle = Throttle::new(Some(Rate {
            per_second: 0.001,
            burst: 10,
        }));
        let taken = |priority| std::iter::from_fn(|| throttle.try_take(priority)).count();
        assert_eq!(taken(Background), 5);
        assert!(
            timeout(Duration::from_secs(1), throttle.take(Background))
                .await
                .is_err()
        );
        assert_eq!(taken(FirstAttempt), 5);
    }
}
