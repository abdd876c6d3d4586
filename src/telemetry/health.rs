//! Whether the process is alive, whether it is ready, and if not, why.

use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tracing::{info, warn};

/// How late the election loop may be before it counts as stuck. Upstream allows the same.
const STUCK_AFTER: Duration = Duration::from_secs(20);

/// Something that must be well for the resizer to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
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
    problems: Mutex<BTreeMap<Concern, Problem>>,
    election_due: Mutex<Option<Instant>>,
}

impl Health {
    /// Not ready yet, in the ordinary course of starting.
    pub fn pending(&self, concern: Concern, text: &str) {
        self.problems.lock().insert(concern, Problem { text: text.into(), logged: false });
    }

    /// Logs a problem when it is new, not each time that it recurs.
    pub fn report(&self, concern: Concern, text: String) {
        let mut problems = self.problems.lock();
        if problems.get(&concern).is_none_or(|known| known.text != text) {
            warn!("Not ready: {text}");
            problems.insert(concern, Problem { text, logged: true });
        }
    }

    pub fn clear(&self, concern: Concern) {
        if self.problems.lock().remove(&concern).is_some_and(|problem| problem.logged) {
            info!(?concern, "Recovered");
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        let problems: Vec<_> = self.problems.lock().values().map(|problem| problem.text.clone()).collect();
        if problems.is_empty() { Ok(()) } else { Err(problems.join("\n")) }
    }

    /// An outage is no reason to restart the container. Only a loop that has stopped turning is.
    pub fn liveness(&self, now: Instant) -> Result<(), String> {
        match self.election_due.lock().map(|due| now.saturating_duration_since(due)) {
            Some(late) if late > STUCK_AFTER => Err(format!("the election loop is {}s overdue", late.as_secs())),
            _ => Ok(()),
        }
    }

    pub fn election_pulse(self: &Arc<Self>) -> Pulse {
        Pulse(self.clone())
    }
}

/// Held by the election loop for as long as it should be running.
pub struct Pulse(Arc<Health>);

impl Pulse {
    pub fn expect_by(&self, due: Instant) {
        *self.0.election_due.lock() = Some(due);
    }
}

impl Drop for Pulse {
    fn drop(&mut self) {
        *self.0.election_due.lock() = None;
    }
}
