//! Whether the process is alive, whether it is ready, and if not, why.

use crate::model::{Fingerprint, wording};
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::Instant;
use tracing::{info, warn};

/// How late the election loop may be before it counts as stuck. Upstream allows the same.
const STUCK_AFTER: Duration = Duration::from_secs(20);

/// A problem that lasts is logged again this often.
const REMIND_AFTER: Duration = Duration::from_secs(300);
/// Each of its different causes is logged at once, up to this many.
const MAX_CAUSES: usize = 5;

/// Something that must be well for the resizer to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Driver,
    Permissions,
    Claims,
    Volumes,
    Node,
    Lease,
    Pods,
    /// One of the autoscaler's own, by its name.
    Other(&'static str),
}

#[derive(Default)]
struct Problem {
    text: String,
    /// The gist of each cause that was logged, and when the last line was.
    logged: Vec<Fingerprint>,
    logged_at: Option<Instant>,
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
                ..Problem::default()
            },
        );
    }

    /// Logs a problem when it is new, and then only rarely.
    pub fn report(&self, check: Check, text: String) {
        let mut problems = self.problems.lock();
        let problem = problems.entry(check).or_default();
        let gist = Fingerprint::of(wording::gist(&text));
        let is_new = !problem.logged.contains(&gist) && problem.logged.len() < MAX_CAUSES;
        if is_new
            || problem
                .logged_at
                .is_some_and(|at| at.elapsed() >= REMIND_AFTER)
        {
            warn!("Not ready: {text}");
            problem.logged.extend(is_new.then_some(gist));
            problem.logged_at = Some(Instant::now());
        }
        problem.text = text;
    }

    pub fn clear(&self, check: Check) {
        if self
            .problems
            .lock()
            .remove(&check)
            .is_some_and(|problem| problem.logged_at.is_some())
        {
            info!(?check, "Recovered");
        }
    }

    /// Ends a [`Self::pending`] state. A problem that was reported stays.
    pub(crate) fn settle(&self, check: Check) {
        (self.problems.lock()).retain(|it, problem| *it != check || problem.logged_at.is_some());
    }

    pub(crate) fn is_clear(&self, check: Check) -> bool {
        !self.problems.lock().contains_key(&check)
    }

    pub(crate) fn readiness(&self) -> Result<(), String> {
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

    /// Fails only if the election loop is stuck. A restart would not fix an outage.
    pub(crate) fn liveness(&self, now: Instant) -> Result<(), String> {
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

    pub(crate) fn election_heartbeat(self: &Arc<Self>) -> Heartbeat {
        Heartbeat(self.clone())
    }
}

/// Held by the election loop, which says through it when it will next run.
pub(crate) struct Heartbeat(Arc<Health>);

impl Heartbeat {
    pub(crate) fn expect_by(&self, due: Instant) {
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
    fn settling_ends_a_start_but_not_a_problem() {
        let health = Health::default();
        health.pending(Check::Claims, "listing PVCs");
        health.pending(Check::Lease, "reading the Lease");
        health.settle(Check::Lease);
        assert_eq!(health.readiness(), Err("listing PVCs".into()));
        health.report(Check::Claims, "forbidden".into());
        health.settle(Check::Claims);
        assert_eq!(health.readiness(), Err("forbidden".into()));
    }

    #[test]
    fn liveness_fails_only_while_a_running_election_loop_is_long_overdue() {
        let health = Arc::new(Health::default());
        let due = Instant::now();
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
