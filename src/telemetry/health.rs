//! Whether the process is alive, whether it is ready, and if not, why.

use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::Instant;
use tracing::{info, warn};

/// How late the election loop may be before it counts as stuck. Upstream allows the same.
const STUCK_AFTER: Duration = Duration::from_secs(20);

/// Something that must be well for the resizer to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Driver,
    Permissions,
    Claims,
    Volumes,
    Node,
    Lease,
}

struct Problem {
    text: String,
    logged: bool,
}

#[derive(Default)]
pub struct Health {
    problems: Mutex<BTreeMap<Check, Problem>>,
    election_due: Mutex<Option<Instant>>,
}

impl Health {
    /// Not ready yet, in the ordinary course of starting.
    pub fn pending(&self, check: Check, text: &str) {
        self.problems.lock().insert(
            check,
            Problem {
                text: text.into(),
                logged: false,
            },
        );
    }

    /// Logs a problem when it is new, not each time that it recurs.
    pub fn report(&self, check: Check, text: String) {
        let mut problems = self.problems.lock();
        if problems.get(&check).is_none_or(|known| known.text != text) {
            warn!("Not ready: {text}");
            problems.insert(check, Problem { text, logged: true });
        }
    }

    pub fn clear(&self, check: Check) {
        if self
            .problems
            .lock()
            .remove(&check)
            .is_some_and(|problem| problem.logged)
        {
            info!(?check, "Recovered");
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        let problems: Vec<_> = self
            .problems
            .lock()
            .values()
            .map(|problem| problem.text.clone())
            .collect();
        if problems.is_empty() {
            Ok(())
        } else {
            Err(problems.join("\n"))
        }
    }

    /// Fails only if the election loop is stuck. A restart would not mend an outage.
    pub fn liveness(&self, now: Instant) -> Result<(), String> {
        match self
            .election_due
            .lock()
            .map(|due| now.saturating_duration_since(due))
        {
            Some(late) if late > STUCK_AFTER => {
                Err(format!("the election loop is {}s overdue", late.as_secs()))
            }
            _ => Ok(()),
        }
    }

    pub fn election_heartbeat(self: &Arc<Self>) -> Heartbeat {
        Heartbeat(self.clone())
    }
}

/// Held by the election loop, which says through it when it will next run.
pub struct Heartbeat(Arc<Health>);

impl Heartbeat {
    pub fn expect_by(&self, due: Instant) {
        *self.0.election_due.lock() = Some(due);
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        *self.0.election_due.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn liveness_fails_only_while_a_running_election_loop_is_long_overdue() {
        let (health, due) = (Arc::new(Health::default()), Instant::now());
        let heartbeat = health.election_heartbeat();
        heartbeat.expect_by(due);
        assert_eq!(health.liveness(due + Duration::from_secs(20)), Ok(()));
        assert_eq!(
            health.liveness(due + Duration::from_secs(21)),
            Err("the election loop is 21s overdue".into())
        );
        drop(heartbeat);
        assert_eq!(health.liveness(due + Duration::from_secs(21)), Ok(()));
    }
}
