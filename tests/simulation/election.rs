//! Drives the real `Candidate` and `Office`, as the product's campaign loop does.

use super::{
    cluster::{Change, Request, Response},
    replica::{Clock, Signal},
    world::{Event, Process, World},
};
use csi_resizer::election::{Candidate, Move, Office, Stored, Term, Timings};
use std::time::{Duration, Instant};

pub const TIMINGS: Timings =
    Timings { lease: Duration::from_secs(15), renew_deadline: Duration::from_secs(10), retry: Duration::from_secs(5) };
const REQUEST_LIMIT: Duration = Duration::from_millis(2500);

pub trait Elector {
    /// `None` if the signal was not for the election, else whether a Term began.
    fn handle(&mut self, world: &mut World, signal: &Signal) -> Option<bool>;
    fn may_act(&self, now: Instant) -> bool;
    fn knows_a_holder(&self) -> bool;
}

pub struct Ours {
    process: Process,
    clock: Clock,
    candidate: Candidate,
    office: Office,
    term: Option<Term>,
    watching: bool,
    awaited: Option<u64>,
    /// Watch events wait while a request is in flight.
    unheard: Vec<Option<Stored>>,
    resigning_until: Option<Instant>,
    timer: Option<Instant>,
}

impl Ours {
    pub fn new(world: &mut World, process: Process, clock: Clock) -> Self {
        // Every replica of ours has the same host name.
        let mut candidate = Candidate::new("node".into(), TIMINGS, world.random.u32(..));
        let watching = world.random.u8(..4) > 0;
        candidate.set_watching(watching);
        let (office, term, awaited, unheard, resigning_until, timer) = Default::default();
        Self { process, clock, candidate, office, term, watching, awaited, unheard, resigning_until, timer }
    }

    fn step(&mut self, world: &mut World) -> bool {
        let (now, wall) = (self.clock.now(world), self.clock.wall(world));
        let release = self.resigning_until.filter(|until| now < *until).and_then(|_| self.candidate.resign(wall));
        let mut began = None;
        let next = release.unwrap_or_else(|| {
            self.resigning_until = None;
            self.unheard.drain(..).for_each(|lease| self.candidate.heard(lease, now));
            began = self.office.follow(&self.candidate, now);
            self.candidate.next(now, wall)
        });
        match next {
            Move::Read => self.awaited = Some(world.request(self.process, Request::ReadLease, REQUEST_LIMIT)),
            Move::Write(record, version) => {
                self.awaited = Some(world.request(self.process, Request::WriteLease(record, version), REQUEST_LIMIT));
            }
            Move::SleepUntil(due) if self.timer.replace(due) != Some(due) => {
                world.schedule(self.clock.until(world, due), Event::Tell(self.process, Signal::ElectionTimer));
            }
            Move::SleepUntil(_) => {}
        }
        began.map(|term| self.term = Some(term)).is_some()
    }
}

impl Elector for Ours {
    fn handle(&mut self, world: &mut World, signal: &Signal) -> Option<bool> {
        let now = self.clock.now(world);
        match signal {
            Signal::ElectionTimer => {}
            Signal::Changed(Change::Lease(lease)) if self.watching => self.unheard.push(lease.clone()),
            Signal::Response(ticket, response) if self.awaited.take_if(|awaited| awaited == ticket).is_some() => {
                match response {
                    Response::Lease(lease) => self.candidate.saw(lease.clone(), now),
                    Response::Conflict => self.candidate.conflicted(),
                    Response::Objects(_) | Response::Failed => self.candidate.failed(now),
                }
            }
            Signal::Resign => {
                self.office.vacate();
                (self.awaited, self.resigning_until) = (None, Some(now + Duration::from_secs(2)));
            }
            _ => return None,
        }
        Some(self.awaited.is_none() && self.step(world))
    }

    fn may_act(&self, now: Instant) -> bool {
        self.term.as_ref().is_some_and(|term| term.check(now).is_ok())
    }

    fn knows_a_holder(&self) -> bool {
        self.candidate.holder().is_some()
    }
}
