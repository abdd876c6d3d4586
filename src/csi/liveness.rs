//! Notices that the driver has gone, or hangs with its socket open.

use super::Driver;
use std::{sync::atomic::Ordering, time::Duration};
use tokio::time::{Instant, sleep};

const PROBE_PERIOD: Duration = Duration::from_secs(10);
const SILENCE_LIMIT: Duration = Duration::from_secs(40);

impl Driver {
    /// Resolves, with what happened, once the driver is of no more use on this connection.
    pub async fn lost(&self) -> String {
        match self.connection.lost.run_until_cancelled(self.hung()).await {
            Some(limit) => {
                format!("the CSI driver has answered nothing, not even Probe, for {limit:?}")
            }
            None => "lost the connection to the CSI driver".into(),
        }
    }

    /// Only silence counts. A driver whose Probe fails, or was always slow, or waits behind calls
    /// that it does answer, may well be able to expand.
    async fn hung(&self) -> Duration {
        let limit = SILENCE_LIMIT.max(self.probe_time * 2);
        loop {
            sleep(PROBE_PERIOD).await;
            self.has_answered.store(false, Ordering::Relaxed);
            let sent = Instant::now();
            self.probe(limit).await.ok();
            if sent.elapsed() >= limit && !self.has_answered.load(Ordering::Relaxed) {
                return limit;
            }
        }
    }
}
