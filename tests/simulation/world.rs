//! Virtual time, the network, and the faults.

use super::{
    cluster::{Cluster, Request, Response},
    replica::{Replica, Signal},
    storage::Storage,
};
use csi_resizer::decide::Call;
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

pub const CLAIMS: usize = 2;
const FAULTS_END: Duration = Duration::from_secs(180);
const ALL_DONE_BY: Duration = Duration::from_secs(600);

pub type Verdict = Result<(), String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// The Term is not checked just before acting.
    Fence,
    /// Writes to claims and volumes are unconditional.
    Precondition,
    /// Uncertain answers are taken as final.
    UncertainTarget,
}

/// One process: a replica's index, and how often it has been restarted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process(pub usize, pub u32);

#[derive(Debug)]
pub enum Event {
    Fault,
    UserEdit,
    Kubelet,
    /// A request reaches the API server. The ticket tells its sender's requests apart.
    Arrive {
        from: Process,
        ticket: u64,
        request: Request,
    },
    /// The driver carries a call out.
    Drive {
        from: Process,
        ticket: u64,
        claim: usize,
        call: Call,
    },
    Tell(Process, Signal),
}

pub struct World {
    pub random: fastrand::Rng,
    pub now: Duration,
    pub epoch: Instant,
    pub sabotage: Option<Sabotage>,
    pub cluster: Cluster,
    pub storage: Storage,
    pub trace: bool,
    pub calls: u64,
    pub terms: u64,
    /// The last ticket drawn before the latest Term began.
    term_began: u64,
    /// Of a message, per thousand.
    fault_rate: u32,
    /// A new process cannot know of a Lease that was deleted, and client-go ignores it. Such runs have neither.
    pub may_delete_lease: bool,
    replicas: Vec<Replica>,
    processes: Vec<Process>,
    queue: BTreeMap<(Duration, u64), Event>,
    serial: u64,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = Self {
            now: Duration::ZERO,
            epoch: Instant::now(),
            sabotage,
            cluster: Cluster::new(),
            storage: Storage::new(&mut random),
            trace: false,
            calls: 0,
            terms: 0,
            term_began: 0,
            fault_rate: random.choice([20, 100, 250]).unwrap(),
            may_delete_lease: random.u8(..5) == 0,
            replicas: Vec::new(),
            processes: Vec::new(),
            queue: BTreeMap::new(),
            serial: 0,
            random,
        };
        for index in 0..world.random.usize(2..=5) {
            let replica = Replica::new(&mut world, index);
            world.processes.push(replica.process);
            world.replicas.push(replica);
        }
        for event in [Event::Fault, Event::UserEdit, Event::Kubelet] {
            world.schedule(Duration::from_secs(1), event);
        }
        world
    }

    pub fn run(&mut self) -> Verdict {
        let mut replicas = std::mem::take(&mut self.replicas);
        while let Some(((time, _), event)) = self.queue.pop_first() {
            self.now = time;
            if self.trace {
                println!("{time:>10.3?} {event:?}");
            }
            self.handle(event, &mut replicas)?;
            let leaders: Vec<_> = replicas.iter().filter(|it| it.has_term(self)).map(|it| it.process).collect();
            if leaders.len() > 1 {
                return Err(format!("{leaders:?} have valid Terms at once"));
            }
            // The longest delay has passed by then, so nothing is left on its way.
            if time > FAULTS_END + Duration::from_secs(60) && self.storage.unfinished(&self.cluster).is_none() {
                return Ok(());
            }
            if time > ALL_DONE_BY || self.serial > 200_000 {
                break;
            }
        }
        Err(format!("stuck or spinning: {:?}", self.storage.unfinished(&self.cluster)))
    }

    pub fn is_stormy(&self) -> bool {
        self.now < FAULTS_END
    }

    pub fn unlucky(&mut self) -> bool {
        self.is_stormy() && self.random.u32(..1000) < self.fault_rate
    }

    pub fn up_to(&mut self, millis: u64) -> Duration {
        Duration::from_micros(self.random.u64(1..=millis * 1000))
    }

    /// Of one message. Now and then it outlasts a Lease.
    pub fn latency(&mut self) -> Duration {
        let longest = if self.unlucky() { self.random.choice([500, 3_000, 20_000]).unwrap() } else { 20 };
        self.up_to(longest)
    }

    pub fn begin_term(&mut self) {
        self.terms += 1;
        self.term_began = self.serial;
    }

    pub fn ticket(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn schedule(&mut self, after: Duration, event: Event) {
        let serial = self.ticket();
        self.queue.insert((self.now + after, serial), event);
    }

    /// Over a network that may lose it.
    pub fn transmit(&mut self, event: Event) {
        if !(self.unlucky() && self.random.u8(..3) == 0) {
            let latency = self.latency();
            self.schedule(latency, event);
        }
    }

    /// Sends a request, and tells its sender if no answer has come in time.
    pub fn request(&mut self, from: Process, request: Request, limit: Duration) -> u64 {
        let ticket = self.ticket();
        self.transmit(Event::Arrive { from, ticket, request });
        self.schedule(limit, Event::Tell(from, Signal::Response(ticket, Response::Failed)));
        ticket
    }

    fn handle(&mut self, event: Event, replicas: &mut [Replica]) -> Verdict {
        match event {
            Event::Fault | Event::UserEdit if !self.is_stormy() => {}
            Event::Fault => {
                self.strike(replicas);
                self.repeat(Event::Fault, 25_000);
            }
            Event::UserEdit => {
                self.storage.user_edit(&mut self.cluster, &mut self.random);
                self.repeat(Event::UserEdit, 10_000);
            }
            Event::Kubelet => {
                self.storage.kubelet(&mut self.cluster, &mut self.random);
                self.repeat(Event::Kubelet, 4_000);
            }
            Event::Arrive { from, ticket, request } => {
                let conditional = self.sabotage != Some(Sabotage::Precondition);
                let before = self.cluster.snapshot();
                let mut response = self.cluster.serve(from, request, conditional);
                self.storage.judge_write(&before, &self.cluster, ticket <= self.term_began)?;
                if self.unlucky() && self.random.bool() {
                    response = Response::Failed;
                }
                self.transmit(Event::Tell(from, Signal::Response(ticket, response)));
            }
            Event::Drive { from, ticket, claim, call } => {
                let moody = self.is_stormy() && self.random.u8(..3) == 0;
                let answer = self.storage.drive(claim, &call, moody.then_some(&mut self.random));
                self.transmit(Event::Tell(from, Signal::Answer(ticket, answer)));
            }
            Event::Tell(process, signal) => replicas[process.0].tell(self, process, signal)?,
        }

        self.publish();
        Ok(())
    }

    fn repeat(&mut self, event: Event, within_millis: u64) {
        let delay = self.up_to(within_millis);
        self.schedule(delay, event);
    }

    /// Watch events: each replica hears of each change in its own time.
    fn publish(&mut self) {
        for change in std::mem::take(&mut self.cluster.changes) {
            for process in self.processes.clone() {
                let latency = self.latency();
                self.schedule(latency, Event::Tell(process, Signal::Changed(change.clone())));
            }
        }
    }

    fn strike(&mut self, replicas: &mut [Replica]) {
        let leader = replicas.iter().position(|replica| replica.has_term(self));
        let index = leader.filter(|_| self.random.u8(..4) > 0).unwrap_or_else(|| self.random.usize(..replicas.len()));
        let settled = self.now.as_secs() > 60 && replicas.iter().all(Replica::knows_the_lease);
        match self.random.u8(..6) {
            0 if self.may_delete_lease && settled && !self.cluster.lease_was_deleted => self.cluster.delete_lease(),
            0 | 1 if !self.may_delete_lease => {
                replicas[index].crash(self);
                self.processes[index] = replicas[index].process;
            }
            2 => self.schedule(Duration::ZERO, Event::Tell(replicas[index].process, Signal::Resign)),
            _ => replicas[index].paused_until = self.now + self.up_to(30_000),
        }
    }
}
