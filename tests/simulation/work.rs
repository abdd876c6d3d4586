//! Drives the real `Progress` and `Workers` for one Term, as the product's dispatcher does.

use super::{
    cluster::{Objects, Request, Response},
    replica::{Clock, Signal},
    storage::{CLASSES, failed},
    world::{CLAIMS, Event, Process, Sabotage, Verdict, World},
};
use csi_resizer::{
    decide::{Answer, Backoff, Call, Outcome, Placement, Progress, Rules, Task, Usage, View, Workers},
    model::{Class, Classes, Code, FailureClass},
};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

const LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
enum Job {
    Request(Request),
    Call(Call),
}

pub struct Work {
    process: Process,
    clock: Clock,
    rules: Rules,
    classes: Classes,
    progress: Vec<Progress>,
    workers: Workers,
    /// By ticket: waiting for the rate limit, or for an answer.
    jobs: BTreeMap<u64, (usize, Job)>,
    timers: [Option<Instant>; CLAIMS],
}

impl Work {
    pub fn new(world: &mut World, process: Process, clock: Clock) -> Self {
        let retry = Backoff { start: Duration::from_secs(1), max: Duration::from_secs(20) };
        Self {
            process,
            clock,
            rules: Rules { expansion: world.storage.expansion, retry, ..Rules::default() },
            classes: CLASSES.map(|name| Class { name: name.into(), ..Class::default() }).into_iter().collect(),
            progress: (0..CLAIMS).map(|_| Progress::default()).collect(),
            workers: Workers::new(world.random.usize(1..=2)),
            jobs: BTreeMap::new(),
            timers: [None; CLAIMS],
        }
    }

    pub fn handle(&mut self, world: &mut World, cache: &Objects, signal: Signal, may_act: bool) -> Verdict {
        let finished = match signal {
            Signal::Start(ticket) if may_act => return self.start(world, ticket),
            Signal::Response(ticket, response) => self.jobs.remove(&ticket).map(|(index, _)| match response {
                Response::Conflict => (index, Outcome::Conflict(String::new())),
                Response::Failed => (index, Outcome::Delayed),
                Response::Objects(_) | Response::Lease(_) => (index, Outcome::Done),
            }),
            Signal::Answer(ticket, answer) => self.jobs.remove(&ticket).map(|(index, job)| {
                world.storage.heard(index, ticket, &answer);
                (index, Outcome::Answered(as_reported(world, &job, answer)))
            }),
            _ => None,
        };
        if let Some((index, outcome)) = finished {
            let view = view(&self.rules, &self.classes, cache, index, self.clock.now(world));
            self.progress[index].finished(&view, outcome);
        }
        (0..CLAIMS).for_each(|index| self.advance(world, cache, index));
        while let Some(key) = self.workers.next_promoted() {
            self.advance(world, cache, cache.iter().position(|(claim, _)| claim.key == key).unwrap());
        }
        Ok(())
    }

    fn advance(&mut self, world: &mut World, cache: &Objects, index: usize) {
        let view = view(&self.rules, &self.classes, cache, index, self.clock.now(world));
        let plan = self.progress[index].advance(&view, |demands| self.workers.admit(&view.claim.key, demands));
        self.progress[index].take_notices();
        if let Some(wake) = plan.wake.filter(|wake| self.timers[index].replace(*wake) != Some(*wake)) {
            world.schedule(self.clock.until(world, wake), Event::Tell(self.process, Signal::WorkTimer));
        }
        let jobs = match plan.task {
            None => vec![],
            Some(Task::Read | Task::FindClass(_)) => vec![Job::Request(Request::Read(index))],
            Some(Task::WriteClaim(edit)) => {
                vec![Job::Request(Request::WriteClaim(index, view.claim.version, edit.into()))]
            }
            Some(Task::WriteVolume(edit)) => vec![Job::Request(Request::WriteVolume(index, view.volume.version, edit))],
            Some(Task::Call(calls)) => calls.into_iter().map(Job::Call).collect(),
        };
        for job in jobs {
            let (ticket, throttled) = (world.ticket(), world.latency());
            self.jobs.insert(ticket, (index, job));
            world.schedule(throttled, Event::Tell(self.process, Signal::Start(ticket)));
        }
    }

    fn start(&mut self, world: &mut World, queued: u64) -> Verdict {
        let Some((index, job)) = self.jobs.remove(&queued) else { return Ok(()) };
        if world.cluster.holder != Some(self.process) && !matches!(job, Job::Request(Request::Read(_))) {
            return Err(format!("{:?} started {job:?} without the Lease", self.process));
        }
        let ticket = match job.clone() {
            Job::Request(request) => world.request(self.process, request, LIMIT),
            Job::Call(call) => {
                let ticket = world.ticket();
                world.calls += 1;
                world.storage.judge_call(&world.cluster, index, ticket, &call)?;
                world.schedule(
                    LIMIT,
                    Event::Tell(self.process, Signal::Answer(ticket, failed(&call, Code::DeadlineExceeded))),
                );
                world.transmit(Event::Drive { from: self.process, ticket, claim: index, call });
                ticket
            }
        };
        self.jobs.insert(ticket, (index, job));
        Ok(())
    }
}

fn as_reported(world: &World, job: &Job, answer: Answer) -> Answer {
    match (world.sabotage, job, answer.failure_class()) {
        (Some(Sabotage::UncertainTarget), Job::Call(call), Some(FailureClass::Uncertain)) => {
            failed(call, Code::Internal)
        }
        _ => answer,
    }
}

fn view<'a>(rules: &'a Rules, classes: &'a Classes, cache: &'a Objects, index: usize, now: Instant) -> View<'a> {
    let (claim, volume) = &cache[index];
    View { rules, claim, volume, classes, usage: Usage::Free, placement: Placement::Here, now }
}
