//! A replica that takes and renews the Lease by client-go's rules: it polls, knows its own Lease by name alone, and
//! notices a change only to the whole second.
//!
//! Real client-go has no fence and may act past its deadline. This one keeps to it, so that any overlap is our fault.

use super::{
    cluster::{Request, Response},
    election::{Elector, TIMINGS},
    replica::{Clock, Signal},
    world::{Event, Process, World},
};
use csi_resizer::election::{Record, Stored};
use std::time::Instant;

pub struct ClientGo {
    process: Process,
    clock: Clock,
    observed: Option<((String, i64, i64, i32), Instant)>,
    /// The ticket, and for a write, when it was sent.
    awaited: Option<(u64, Option<Instant>)>,
    deadline: Option<Instant>,
}

impl ClientGo {
    pub fn new(process: Process, clock: Clock) -> Self {
        Self { process, clock, observed: None, awaited: None, deadline: None }
    }

    /// Returns whether it tried to write.
    fn try_to_hold(&mut self, world: &mut World, lease: Option<&Stored>) -> bool {
        let (now, wall, identity) = (self.clock.now(world), self.clock.wall(world), format!("go-{}", self.process.0));
        let mut record =
            Record { holder: identity, duration: Some(TIMINGS.lease), acquired: wall, renewed: wall, transitions: 0 };
        if let Some(Stored { record: old, .. }) = lease {
            let raw = (old.holder.clone(), old.acquired.second(), old.renewed.second(), old.transitions);
            let since = self.observed.take().filter(|(seen, _)| *seen == raw).map_or(now, |(_, since)| since);
            self.observed = Some((raw, since));
            if old.holder == record.holder {
                record = Record { renewed: wall, ..old.clone() };
            } else if old.holder.is_empty() || now >= since + old.duration.unwrap_or_default() {
                record.transitions = old.transitions + 1;
            } else {
                return false;
            }
        }
        let write = Request::WriteLease(record, lease.map(|lease| lease.version));
        self.awaited = Some((world.request(self.process, write, TIMINGS.renew_deadline), Some(now)));
        true
    }
}

impl Elector for ClientGo {
    fn handle(&mut self, world: &mut World, signal: &Signal) -> Option<bool> {
        let now = self.clock.now(world);
        let (sent, response) = match signal {
            Signal::ElectionTimer => {
                self.awaited = Some((world.request(self.process, Request::ReadLease, TIMINGS.renew_deadline), None));
                return Some(false);
            }
            Signal::Resign => {
                self.deadline = None;
                return Some(false);
            }
            Signal::Response(ticket, response) => (self.awaited.take_if(|(awaited, _)| awaited == ticket)?.1, response),
            _ => return None,
        };
        let was_leading = self.may_act(now);
        match (sent, response) {
            (None, Response::Lease(lease)) if self.try_to_hold(world, lease.as_ref()) => return Some(false),
            (Some(sent), Response::Lease(_)) => self.deadline = Some(sent + TIMINGS.renew_deadline),
            _ => {}
        }
        world.schedule(self.clock.until(world, now + TIMINGS.retry), Event::Tell(self.process, Signal::ElectionTimer));
        Some(!was_leading && self.may_act(now))
    }

    fn may_act(&self, now: Instant) -> bool {
        self.deadline > Some(now)
    }

    fn knows_a_holder(&self) -> bool {
        self.observed.is_some()
    }
}
