//! One replica: its own clock, its election, and its work while it leads.

use super::{
    client_go::ClientGo,
    cluster::{Change, Objects, Response},
    election::{Elector, Ours},
    work::Work,
    world::{Event, Process, Sabotage, Verdict, World},
};
use csi_resizer::{decide::Answer, election::WallTime};
use std::time::{Duration, Instant};

#[derive(Debug)]
pub enum Signal {
    ElectionTimer,
    WorkTimer,
    /// The rate limit lets this task go.
    Start(u64),
    Response(u64, Response),
    Answer(u64, Answer),
    Changed(Change),
    /// The driver is lost for a moment, so the replica gives the Lease up and campaigns again.
    Resign,
}

/// Runs up to 5% fast or slow, and its wall time is off by up to a day.
#[derive(Clone, Copy)]
pub struct Clock {
    rate: f64,
    offset: i64,
}

impl Clock {
    pub fn now(self, world: &World) -> Instant {
        world.epoch + world.now.mul_f64(self.rate)
    }

    pub fn wall(self, world: &World) -> WallTime {
        WallTime(1_800_000_000_000_000 + self.offset + world.now.mul_f64(self.rate).as_micros() as i64)
    }

    /// The true time until this clock has passed `instant`.
    pub fn until(self, world: &World, instant: Instant) -> Duration {
        instant.saturating_duration_since(self.now(world)).div_f64(self.rate) + Duration::from_micros(1)
    }
}

pub struct Replica {
    pub process: Process,
    pub paused_until: Duration,
    clock: Clock,
    is_client_go: bool,
    elector: Box<dyn Elector>,
    cache: Objects,
    work: Option<Work>,
}

impl Replica {
    pub fn new(world: &mut World, index: usize) -> Self {
        let offset = if world.random.bool() { 0 } else { world.random.i64(-86_400_000_000..86_400_000_000) };
        let clock = Clock { rate: 0.95 + world.random.f64() / 10.0, offset };
        let is_client_go = index > 0 && !world.may_delete_lease && world.random.u8(..3) == 0;
        Self::boot(world, Process(index, 0), clock, is_client_go)
    }

    pub fn crash(&mut self, world: &mut World) {
        *self = Self::boot(world, Process(self.process.0, self.process.1 + 1), self.clock, self.is_client_go);
    }

    pub fn has_term(&self, world: &World) -> bool {
        self.elector.may_act(self.clock.now(world))
    }

    pub fn knows_the_lease(&self) -> bool {
        self.elector.knows_a_holder()
    }

    pub fn tell(&mut self, world: &mut World, process: Process, signal: Signal) -> Verdict {
        if process != self.process {
            return Ok(());
        }
        if world.now < self.paused_until {
            // On waking, what has piled up runs in any order: work may well come before the election.
            let delay = self.paused_until - world.now + world.up_to(1);
            world.schedule(delay, Event::Tell(process, signal));
            return Ok(());
        }
        if matches!(signal, Signal::Resign) {
            self.work = None;
        }
        self.remember(&signal);
        if let Some(began) = self.elector.handle(world, &signal) {
            if began {
                world.begin_term();
            }
            if began || !self.has_term(world) {
                self.work = began.then(|| Work::new(world, process, self.clock));
            }
        }
        let may_act = self.has_term(world) || world.sabotage == Some(Sabotage::Fence);
        self.work.as_mut().map_or(Ok(()), |work| work.handle(world, &self.cache, signal, may_act))
    }

    fn boot(world: &mut World, process: Process, clock: Clock, is_client_go: bool) -> Self {
        let elector: Box<dyn Elector> = match is_client_go {
            true => Box::new(ClientGo::new(process, clock)),
            false => Box::new(Ours::new(world, process, clock)),
        };
        let delay = world.up_to(3_000);
        world.schedule(delay, Event::Tell(process, Signal::ElectionTimer));
        Self {
            process,
            paused_until: Duration::ZERO,
            clock,
            is_client_go,
            elector,
            cache: world.cluster.snapshot(),
            work: None,
        }
    }

    /// The cache may lag without bound, but never goes back.
    fn remember(&mut self, signal: &Signal) {
        let changes = match signal {
            Signal::Changed(change) => std::slice::from_ref(change),
            Signal::Response(_, Response::Objects(changes)) => changes,
            _ => return,
        };
        for change in changes {
            match change {
                Change::Claim(index, claim) if claim.version > self.cache[*index].0.version => {
                    self.cache[*index].0 = *claim.clone()
                }
                Change::Volume(index, volume) if volume.version > self.cache[*index].1.version => {
                    self.cache[*index].1 = *volume.clone()
                }
                _ => {}
            }
        }
    }
}
