//! Notices that the driver has gone, or hangs with its socket open.

use super::Driver;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const PROBE_PERIOD: Duration = Duration::from_secs(10);
/// Probe's own deadline. It is long, so that `SILENCE_LIMIT` decides when the driver has hung.
const PROBE_LIMIT: Duration = Duration::from_secs(3600);
const SILENCE_LIMIT: Duration = Duration::from_secs(40);

impl Driver {
    /// Resolves, with what happened, once the driver is of no more use on this connection.
    pub(crate) async fn lost(&self) -> String {
        match self.connection.lost.run_until_cancelled(self.hung()).await {
            Some(limit) => {
                format!("the CSI driver has answered nothing, not even Probe, for {limit:?}")
            }
            None => "lost the connection to the CSI driver".into(),
        }
    }

    /// Only silence counts. A driver whose Probe fails or was always slow may well be able to
    /// expand, and so may one that leaves Probe waiting while it answers other calls.
    async fn hung(&self) -> Duration {
        let limit = SILENCE_LIMIT.max(self.probe_time * 2);
        loop {
            sleep(PROBE_PERIOD).await;
            tokio::select! {
                biased;
                _ = self.probe(PROBE_LIMIT) => {}
                () = self.silent_for(limit) => return limit,
            }
        }
    }

    async fn silent_for(&self, limit: Duration) {
        let mut due = Instant::now() + limit;
        while Instant::now() < due {
            sleep_until(due).await;
            due = self.answered_at.lock().map_or(due, |at| at + limit);
        }
    }
}
