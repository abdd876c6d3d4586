//! Virtual time, the network, and the faults.

use super::{
    api_server::{self, ApiServer, Request, Resource, Response},
    client_go,
    replica::{Machine, Outgoing, Replica, Reply, whole},
    storage::{Driven, Storage, failed},
};
use bytes::Bytes;
use csi_resizer::{
    model::Code,
    sidecar::plan::{Answer, Call},
};
use futures::channel::mpsc;
use std::{collections::BTreeMap, io, time::Duration};
use tokio::sync::oneshot;

pub const CLAIMS: usize = 2;
const FAULTS_END: Duration = Duration::from_secs(180);
const ALL_DONE_BY: Duration = Duration::from_secs(700);
/// The longest that the replicas run before what they sent is collected. It is short just after
/// one has been told something.
const STEP: Duration = Duration::from_millis(400);
const SHORT_STEP: Duration = Duration::from_millis(5);

pub type Verdict = Result<(), String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// A frozen process's clock stops too, which blinds the fence.
    Fence,
    /// The API server ignores the version in a patch.
    Precondition,
    /// Uncertain answers arrive as final ones.
    UncertainTarget,
    /// Every success arrives with a request for the node step.
    InventedNodeStep,
    /// A restarted process is expected to know what its predecessor was told.
    ForgottenNodeStep,
}

/// One process: a replica's index, and how often it has been restarted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process(pub usize, pub u32);

type Stream = mpsc::UnboundedSender<io::Result<Bytes>>;

/// A ticket tells when something was sent.
enum Event {
    Fault,
    UserEdit,
    Kubelet,
    /// A request reaches the API server.
    Serve {
        from: Process,
        ticket: u64,
        request: Request,
        reply_to: oneshot::Sender<Reply>,
    },
    /// With the process that it tells of the Lease, if it does.
    Reply(Option<Process>, oneshot::Sender<Reply>, Reply),
    WatchData(Stream, Bytes),
    WatchEnd(Stream),
    /// The driver carries a call out.
    Drive {
        ticket: u64,
        claim: usize,
        call: Call,
        reply_to: oneshot::Sender<Answer>,
    },
    Answer {
        ticket: u64,
        claim: usize,
        call: Call,
        reply_to: oneshot::Sender<Answer>,
        driven: Driven,
    },
}

struct Watch {
    resource: Resource,
    stream: Stream,
    /// When its latest event arrives. None overtakes another.
    busy_until: Duration,
}

pub struct World {
    pub random: fastrand::Rng,
    pub now: Duration,
    pub server: ApiServer,
    pub storage: Storage,
    pub trace: bool,
    pub calls: u64,
    pub terms: u64,
    /// A new process cannot know of a Lease that was deleted, and client-go ignores it. Such runs
    /// have neither.
    pub may_delete_lease: bool,
    /// Upstream takes a restored Lease that bears its name, so such runs have none of its replicas.
    pub may_restore_lease: bool,
    pub restores: u64,
    pub outages: u64,
    outage_until: Duration,
    /// For each second, how many records the Lease had held by then.
    backups_by_second: Vec<usize>,
    sabotage: Option<Sabotage>,
    /// The last ticket drawn before the latest Term began.
    term_began: u64,
    /// Of a message, per thousand.
    fault_rate: u32,
    /// The replicas that have been told of a Lease.
    know_the_lease: Vec<bool>,
    watches: Vec<Watch>,
    /// How much of the server's history the watches have been sent.
    published: usize,
    queue: BTreeMap<(Duration, u64), Event>,
    serial: u64,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        // The sidecar draws its jitter from this thread's generator.
        fastrand::seed(seed);
        let mut random = fastrand::Rng::with_seed(seed);
        let kind = random.u8(..5);
        Self {
            now: Duration::ZERO,
            server: ApiServer::new(sabotage != Some(Sabotage::Precondition)),
            storage: Storage::new(&mut random),
            trace: false,
            calls: 0,
            terms: 0,
            may_delete_lease: kind == 0,
            may_restore_lease: kind == 1,
            restores: 0,
            outages: 0,
            outage_until: Duration::ZERO,
            backups_by_second: Vec::new(),
            sabotage,
            term_began: 0,
            fault_rate: random.choice([20, 100, 250]).unwrap(),
            know_the_lease: vec![false; random.usize(2..=5)],
            watches: Vec::new(),
            published: 0,
            queue: BTreeMap::new(),
            serial: 0,
            random,
        }
    }

    pub fn run(&mut self) -> Verdict {
        let mut replicas = Vec::new();
        for index in 0..self.know_the_lease.len() {
            let machine = Machine::new(self, index);
            replicas.push(Replica::boot(self, Process(index, 0), machine));
        }
        for event in [Event::Fault, Event::UserEdit, Event::Kubelet] {
            self.schedule(Duration::from_secs(1), event);
        }
        let mut step = SHORT_STEP;
        while self.now < ALL_DONE_BY && self.serial < 200_000 {
            let next_event = self
                .queue
                .first_key_value()
                .map_or(Duration::MAX, |((time, _), _)| *time);
            self.now = next_event.min(self.now + std::mem::replace(&mut step, STEP));
            self.backups_by_second
                .resize(self.now.as_secs() as usize + 1, self.server.backups.len());
            self.run_replicas(&mut replicas)?;
            while let Some(due) = self
                .queue
                .first_entry()
                .filter(|entry| entry.key().0 <= self.now)
            {
                let event = due.remove();
                if matches!(
                    event,
                    Event::Reply(..) | Event::WatchData(..) | Event::Answer { .. }
                ) {
                    step = SHORT_STEP;
                }
                self.handle(event, &mut replicas)?;
                self.publish();
            }
            // The longest delay has passed by then, so nothing is left on its way.
            if self.now > FAULTS_END + Duration::from_secs(60)
                && self.storage.unfinished(&self.server).is_none()
            {
                return Ok(());
            }
        }
        Err(format!(
            "stuck or spinning: {:?}",
            self.storage.unfinished(&self.server)
        ))
    }

    pub fn up_to(&mut self, millis: u64) -> Duration {
        Duration::from_millis(self.random.u64(1..=millis))
    }

    /// Nothing outside them changes while they run, so what they sent is judged by how things
    /// stand.
    fn run_replicas(&mut self, replicas: &mut Vec<Replica>) -> Verdict {
        // Upstream's replicas do no work here, so the rollout must end.
        replicas.retain(|replica| self.is_stormy() || !replica.machine.runs_client_go);
        for replica in replicas.iter_mut() {
            replica.run_until(self.now, self.sabotage == Some(Sabotage::Fence));
            if replica.has_begun_a_term() {
                (self.terms, self.term_began) = (self.terms + 1, self.serial);
                self.log(|| format!("{:?} begins a Term", replica.process));
            }
            for outgoing in replica.outbox.take() {
                self.send(replica.process, outgoing)?;
            }
            if replica.has_exited() {
                replica
                    .shutdown
                    .is_cancelled()
                    .then_some(())
                    .ok_or("a replica ended by itself")?;
                self.restart(replica);
            }
        }
        let leaders: Vec<_> = replicas
            .iter()
            .filter(|it| it.has_term())
            .map(|it| it.process)
            .collect();
        if leaders.len() > 1 && self.sabotage != Some(Sabotage::Fence) {
            return Err(format!("{leaders:?} have valid Terms at once"));
        }
        Ok(())
    }

    fn send(&mut self, from: Process, outgoing: Outgoing) -> Verdict {
        let ticket = self.ticket();
        let (what, needs_a_term) = match &outgoing {
            Outgoing::Http(request, _) => (
                format!("{} {}", request.method, request.uri),
                request.needs_a_term(),
            ),
            Outgoing::Grpc(claim, call, _) => (format!("{call:?} for {claim}"), true),
            Outgoing::AskedForNode(claim, _) => (format!("(owes a node step to {claim})"), false),
        };
        self.log(|| format!("{from:?} sends #{ticket}: {what}"));
        if needs_a_term && self.server.holder != Some(from) {
            return Err(format!("{from:?} started {what} without the Lease"));
        }
        match outgoing {
            Outgoing::Http(request, reply_to) => {
                let is_held = request.method == "PATCH" && self.unlucky() && self.random.bool();
                let event = Event::Serve {
                    from,
                    ticket,
                    request,
                    reply_to,
                };
                // A proxy can hold a write until newer ones have landed. Only its precondition
                // then stops it.
                if is_held {
                    self.schedule_within(event, 55_000);
                } else {
                    self.transmit(event);
                }
            }
            Outgoing::Grpc(claim, call, reply_to) => {
                self.calls += 1;
                self.storage
                    .judge_call(&self.server, claim, ticket, &call)?;
                self.transmit(Event::Drive {
                    ticket,
                    claim,
                    call,
                    reply_to,
                });
            }
            Outgoing::AskedForNode(claim, target) => {
                self.storage
                    .asked_for_node(self.witness(from), claim, target)
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: Event, replicas: &mut [Replica]) -> Verdict {
        match event {
            Event::Fault | Event::UserEdit if !self.is_stormy() => {}
            Event::Fault => {
                self.strike(replicas);
                self.schedule_within(Event::Fault, 25_000);
            }
            Event::UserEdit => {
                self.storage.user_edit(&mut self.server, &mut self.random);
                self.schedule_within(Event::UserEdit, 10_000);
            }
            Event::Kubelet => {
                self.storage.kubelet(&mut self.server, &mut self.random);
                self.schedule_within(Event::Kubelet, 4_000);
            }
            Event::Serve {
                from,
                ticket,
                request,
                reply_to,
            } => {
                let reply = self.serve(from, ticket, &request)?;
                let tells_of_lease =
                    request.method == "GET" && request.uri.contains("/leases/") && reply.0 == 200;
                self.transmit(Event::Reply(
                    tells_of_lease.then_some(from),
                    reply_to,
                    reply,
                ));
            }
            Event::Reply(told, reply_to, reply) => {
                if let (Ok(()), Some(process)) = (reply_to.send(reply), told) {
                    self.know_the_lease[process.0] = true;
                }
            }
            Event::WatchData(stream, _) if self.unlucky() && self.random.u8(..8) == 0 => {
                stream
                    .unbounded_send(Err(io::ErrorKind::ConnectionReset.into()))
                    .ok();
                stream.close_channel();
            }
            Event::WatchData(stream, bytes) => drop(stream.unbounded_send(Ok(bytes))),
            Event::WatchEnd(stream) => stream.close_channel(),
            Event::Drive {
                ticket,
                claim,
                call,
                reply_to,
            } => {
                let moody = self.is_stormy() && self.random.u8(..3) == 0;
                let driven =
                    self.storage
                        .drive(claim, &call, self.now, moody.then_some(&mut self.random));
                self.transmit(Event::Answer {
                    ticket,
                    claim,
                    call,
                    reply_to,
                    driven,
                });
            }
            Event::Answer {
                ticket,
                claim,
                call,
                reply_to,
                driven,
            } => {
                self.log(|| format!("#{ticket} is answered: {driven:?}"));
                let mut answer = driven.answer.clone();
                if self.sabotage == Some(Sabotage::UncertainTarget)
                    && !driven.is_final
                    && answer.failure().is_some()
                {
                    answer = failed(&call, Code::Internal, "");
                }
                if let Answer::Expand {
                    result: Ok(grown), ..
                } = &mut answer
                {
                    grown.node_must_act |= self.sabotage == Some(Sabotage::InventedNodeStep);
                }
                if reply_to.send(answer).is_ok() {
                    self.storage.heard(claim, ticket, &driven);
                    // The worst moment for one is just before an answer is recorded.
                    if driven.answer.failure().is_none() && self.unlucky() {
                        self.begin_outage();
                    }
                }
            }
        }
        Ok(())
    }

    fn serve(&mut self, from: Process, ticket: u64, request: &Request) -> Result<Reply, String> {
        if self.now < self.outage_until {
            return Ok(whole(503, Bytes::new()));
        }
        let before = self.server.objects.clone();
        let mut response = self.server.serve(from, request);
        self.log(|| {
            format!(
                "#{ticket} is served: {}",
                String::from_utf8_lossy(&request.body)
            )
        });
        self.storage
            .judge_write(&before, &self.server, ticket <= self.term_began)?;
        self.storage
            .judge_node_step(&before, &self.server, self.witness(from))?;
        if self.unlucky() && self.random.bool() {
            // client-go takes a gateway's 404 for a Lease that does not exist.
            let codes = &[429, 500, 404][..if request.uri == client_go::LEASE {
                2
            } else {
                3
            }];
            response = api_server::status(*self.random.choice(codes).unwrap());
        }
        Ok(match response {
            Response::Whole(code, body) => whole(code, body),
            Response::Watch(resource, events, seconds) => {
                let (stream, chunks) = mpsc::unbounded();
                events
                    .into_iter()
                    .for_each(|event| stream.unbounded_send(Ok(event)).unwrap());
                self.schedule(
                    Duration::from_secs(seconds),
                    Event::WatchEnd(stream.clone()),
                );
                self.watches.push(Watch {
                    resource,
                    stream,
                    busy_until: self.now,
                });
                (200, chunks)
            }
        })
    }

    /// Each watch hears of each change in its own time.
    fn publish(&mut self) {
        let mut watches = std::mem::take(&mut self.watches);
        watches.retain(|watch| !watch.stream.is_closed());
        while let Some((resource, _, event)) = self.server.history.get(self.published).cloned() {
            self.published += 1;
            if resource != Resource::Leases {
                self.log(|| format!("the objects are now {:?}", self.server.objects));
            }
            for watch in watches
                .iter_mut()
                .filter(|watch| watch.resource == resource)
            {
                watch.busy_until = watch.busy_until.max(self.now + self.latency());
                self.schedule(
                    watch.busy_until - self.now,
                    Event::WatchData(watch.stream.clone(), event.clone()),
                );
            }
        }
        self.watches = watches;
    }

    /// Puts back a record that was held a while ago. Every replica but the leader starts afresh: one
    /// that slept through all that came after the backup could not tell, as docs/guarantees.md says.
    fn restore_lease(&mut self, replicas: &mut [Replica]) {
        let second = self
            .backups_by_second
            .len()
            .saturating_sub(self.random.usize(13..60));
        let backups = &self.server.backups[..self.backups_by_second[second]];
        let is_held = |lease: &&serde_json::Value| lease["spec"]["holderIdentity"] != "";
        let Some(backup) = backups.last().filter(is_held).cloned() else {
            return;
        };
        self.log(|| format!("the Lease is restored to {backup}"));
        self.restores += 1;
        self.server.restore_lease(backup);
        for replica in replicas {
            if Some(replica.process) != self.server.holder {
                self.restart(replica);
            }
        }
    }

    fn strike(&mut self, replicas: &mut [Replica]) {
        if self.may_restore_lease && self.random.u8(..3) == 0 {
            return self.restore_lease(replicas);
        }
        let leader = replicas.iter().position(Replica::has_term);
        let index = leader
            .filter(|_| self.random.u8(..4) > 0)
            .unwrap_or_else(|| self.random.usize(..replicas.len()));
        let settled = self.now.as_secs() > 60 && self.know_the_lease.iter().all(|knows| *knows);
        let (replica, fault) = (&mut replicas[index], self.random.u8(..8));
        self.log(|| format!("fault {fault} strikes {:?}", replica.process));
        match fault {
            0 if self.may_delete_lease && settled && !self.server.lease_was_deleted => {
                self.server.delete_lease()
            }
            0 | 1 if !self.may_delete_lease => self.restart(replica),
            2 if !self.may_delete_lease && !replica.machine.runs_client_go => {
                replica.shutdown.cancel()
            }
            3 => replica.lose_driver(),
            4 => self.begin_outage(),
            _ => replica.frozen_until = self.now + self.up_to(30_000),
        }
    }

    /// Whose memory a process's writes are judged by.
    fn witness(&self, process: Process) -> Process {
        match self.sabotage {
            Some(Sabotage::ForgottenNodeStep) => Process(process.0, 0),
            _ => process,
        }
    }

    /// The API server answers 503 to everyone, for about as long as a Lease lasts.
    fn begin_outage(&mut self) {
        self.outage_until = self.now + Duration::from_secs(5) + self.up_to(20_000);
        self.outages += 1;
        self.log(|| format!("the API server is down until {:?}", self.outage_until));
        for watch in self.watches.drain(..) {
            watch.stream.close_channel();
        }
    }

    fn restart(&mut self, replica: &mut Replica) {
        let Process(index, restarts) = replica.process;
        *replica = Replica::boot(self, Process(index, restarts + 1), replica.machine);
    }

    fn is_stormy(&self) -> bool {
        self.now < FAULTS_END
    }

    fn unlucky(&mut self) -> bool {
        self.is_stormy() && self.random.u32(..1000) < self.fault_rate
    }

    /// Of one message. Now and then it outlasts a Lease.
    fn latency(&mut self) -> Duration {
        let longest = if self.unlucky() {
            self.random.choice([500, 3_000, 20_000]).unwrap()
        } else {
            20
        };
        self.up_to(longest)
    }

    fn ticket(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn schedule(&mut self, after: Duration, event: Event) {
        let serial = self.ticket();
        self.queue.insert((self.now + after, serial), event);
    }

    fn schedule_within(&mut self, event: Event, millis: u64) {
        let delay = self.up_to(millis);
        self.schedule(delay, event);
    }

    /// Over a network that may lose it.
    fn transmit(&mut self, event: Event) {
        if !(self.unlucky() && self.random.u8(..6) == 0) {
            let latency = self.latency();
            self.schedule(latency, event);
        }
    }

    fn log(&self, line: impl FnOnce() -> String) {
        if self.trace {
            println!("{:>10.3?} {}", self.now, line());
        }
    }
}
