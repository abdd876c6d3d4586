//! The work loop: whenever anything happens to a claim, asks its [`Progress`] what comes next, and starts that.

use super::{
    Controller,
    pod_watches::PodWatches,
    tasks::{Finished, Job, Reply},
};
use crate::{
    cluster::{Cache, Events, Subject, Wake, Writer},
    decide::{Demand, Operation, Outcome, Progress, Workers},
    model::{Claim, ClaimKey, Notice, Reason, Volume},
    telemetry::{Activity, WorkQueue},
};
use futures::{
    FutureExt, StreamExt,
    channel::mpsc,
    future::LocalBoxFuture,
    stream::{FuturesUnordered, LocalBoxStream},
};
use kube_runtime::scheduler::{ScheduleRequest, scheduler};
use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::time::sleep;
use tracing::{debug, warn};

/// Claims that are looked up at once for [`Wake::Fetch`].
const MAX_FETCHES: usize = 4;

/// A claim that this Term has taken up. It is found by name, as wakes are, and never passes to another UID.
struct Case {
    progress: Progress,
    /// The last that was known of each, for a claim that leaves the cache while an answer is unrecorded.
    claim: Arc<Claim>,
    volume: Arc<Volume>,
    /// A live read found the claim deleted or replaced.
    gone: bool,
    /// When this Term first saw the request that the driver has yet to meet.
    asked: Option<Instant>,
}

pub struct Dispatcher<'a> {
    controller: &'a Controller,
    writer: &'a Writer,
    events: &'a Events,
    component: Arc<str>,
    cases: HashMap<ClaimKey, Box<Case>>,
    workers: Workers,
    tasks: FuturesUnordered<LocalBoxFuture<'a, Finished>>,
    to_fetch: HashSet<ClaimKey>,
    fetches: FuturesUnordered<LocalBoxFuture<'a, ()>>,
    pods: PodWatches,
    timers: mpsc::UnboundedSender<ScheduleRequest<ClaimKey>>,
    due: LocalBoxStream<'static, ClaimKey>,
    queue: WorkQueue,
    stopping: bool,
}

impl<'a> Dispatcher<'a> {
    pub fn new(controller: &'a Controller, writer: &'a Writer, events: &'a Events) -> Self {
        let (driver, (timers, requests)) = (&controller.driver.profile.name, mpsc::unbounded());
        Self {
            controller,
            writer,
            events,
            component: format!("external-resizer {driver}").into(),
            cases: HashMap::new(),
            workers: Workers::new(controller.settings.workers),
            tasks: FuturesUnordered::new(),
            to_fetch: HashSet::new(),
            fetches: FuturesUnordered::new(),
            pods: PodWatches::new(&controller.client, &controller.cache),
            timers,
            due: scheduler(requests).boxed_local(),
            queue: controller.metrics.work_queue(driver),
            stopping: false,
        }
    }

    pub async fn run(mut self, stop: impl Future<Output = Duration>) {
        let mut stop = pin!(stop);
        let mut wakes = self.controller.cache.lock().listen();
        let resync_period = self.controller.settings.resync.unwrap_or(Duration::MAX);
        let (mut resync, mut grace) = (pin!(sleep(resync_period)), pin!(sleep(Duration::MAX)));

        while !(self.stopping && self.tasks.is_empty() && !self.cases.values().any(|it| it.progress.is_unfinished())) {
            tokio::select! {
                time = &mut stop, if !self.stopping => {
                    debug!(tasks = self.tasks.len(), "Finishing work in flight, and starting no more");
                    self.stopping = true;
                    grace.set(sleep(time));
                }
                () = &mut grace => return warn!("Leaving unfinished work to the next leader"),
                Some(finished) = self.tasks.next() => self.finish(finished),
                Some(()) = self.fetches.next() => {}
                Some(key) = self.due.next() => self.advance(&key),
                Some(wake) = wakes.recv() => match wake {
                    Wake::Claim(key) => self.advance(&key),
                    Wake::Fetch(key) => drop(self.to_fetch.insert(key)),
                },
                () = &mut resync => {
                    self.controller.cache.lock().wake_all();
                    resync.set(sleep(resync_period));
                }
            }
            while let Some(key) = self.workers.next_promoted() {
                self.advance(&key);
            }
            self.start_fetches();
        }
    }

    fn advance(&mut self, key: &ClaimKey) {
        let cache = self.controller.cache.lock();
        let Some(case) = open(&mut self.cases, &cache, key) else {
            drop(cache);
            return self.close(key);
        };
        let view = cache.view(&self.controller.settings.rules, &case.claim, &case.volume);
        let allowed = |demand| if self.stopping && demand == Demand::Start { Demand::None } else { demand };
        let plan = case.progress.advance(&view, |demands| self.workers.admit(key, demands.map(allowed)));
        drop(cache);

        if let Some(task) = plan.task {
            let (claim, volume) = (case.claim.clone(), case.volume.clone());
            case.asked.get_or_insert_with(Instant::now);
            self.tasks.extend(Job { controller: self.controller, writer: self.writer, claim, volume }.start(task));
        }
        if let Some(wake) = plan.wake {
            // The scheduler keeps the earlier of two times, and `Progress` is asked again at either.
            self.timers.unbounded_send(ScheduleRequest { message: key.clone(), run_at: wake.into() }).ok();
        }
        if self.workers.is_queued(key) {
            case.asked.get_or_insert_with(Instant::now);
        }
        self.pods.set(key, case.progress.memory(Operation::Expand).in_use);
        self.tell(key);
        self.track(key);
    }

    fn finish(&mut self, Finished { key, outcome, reply }: Finished) {
        let Some(case) = self.cases.get_mut(&key) else { return };
        match reply {
            Reply::Claim(claim) if claim.uid == case.claim.uid => case.claim = claim,
            Reply::Claim(_) | Reply::NoClaim => case.gone = true,
            Reply::Nothing => {}
        }
        match &outcome {
            Outcome::Answered(answer) if answer.failure_class().is_some() => self.queue.retried(),
            Outcome::Delayed | Outcome::Refused(_) => self.queue.retried(),
            Outcome::Answered(_) | Outcome::Done | Outcome::Conflict(_) => {}
        }
        let cache = self.controller.cache.lock();
        case.progress.finished(&cache.view(&self.controller.settings.rules, &case.claim, &case.volume), outcome);
        drop(cache);
        self.tell(&key);
        self.advance(&key);
    }

    /// Forgets a claim that has no work or is not ours, once nothing is in flight for it.
    fn close(&mut self, key: &ClaimKey) {
        if self.cases.get(key).is_none_or(|case| !case.progress.is_in_flight()) {
            self.cases.remove(key);
            self.workers.admit(key, [Demand::None; 2]);
            self.pods.set(key, false);
            self.track(key);
        }
    }

    fn tell(&mut self, key: &ClaimKey) {
        let Some(case) = self.cases.get_mut(key) else { return };
        for notice in case.progress.take_notices() {
            log(case, &notice);
            if matches!(notice.reason, Reason::FileSystemResizeRequired | Reason::VolumeResizeSuccessful)
                && let Some(asked) = case.asked.take()
            {
                self.controller.metrics.resized(&case.volume.driver, asked.elapsed());
            }
            self.events.publish(&self.component, Subject::claim(&case.claim), notice);
        }
        case.asked.take_if(|_| case.claim.request <= case.claim.resize.capacity && !case.progress.is_unfinished());
    }

    fn track(&self, key: &ClaimKey) {
        let activity = match (self.workers.is_queued(key), self.workers.is_working(key)) {
            (true, _) => Some(Activity::Queued),
            (false, true) => Some(Activity::Working),
            (false, false) => None,
        };
        self.queue.set(key, activity);
    }

    fn start_fetches(&mut self) {
        let room = if self.stopping { 0 } else { MAX_FETCHES - self.fetches.len() };
        if self.to_fetch.is_empty() || room == 0 {
            return;
        }
        for key in self.to_fetch.extract_if(|_| true).take(room) {
            self.fetches.push(super::tasks::fetch(self.controller, key).boxed_local());
        }
    }
}

/// Brings the claim's case up to date from the cache, or opens one. `None` if there is nothing to advance.
fn open<'c>(cases: &'c mut HashMap<ClaimKey, Box<Case>>, cache: &Cache, key: &ClaimKey) -> Option<&'c mut Case> {
    let cached = cache.claim(key);
    if let Some(case) = cases.get_mut(key) {
        let same = cached.filter(|claim| claim.uid == case.claim.uid);
        if let Some(claim) = same {
            case.claim = claim.clone();
        }
        let wanted = !case.gone && (same.is_some() || case.progress.is_unfinished());
        match cache.volume_of(&case.claim) {
            Some(volume) if wanted => case.volume = volume.clone(),
            _ if case.progress.is_in_flight() => return None,
            _ => drop(cases.remove(key)),
        }
    }
    if !cases.contains_key(key) {
        let (claim, volume) = (cached?.clone(), cache.volume_of(cached?)?.clone());
        cases.insert(
            key.clone(),
            Box::new(Case { progress: Progress::default(), claim, volume, gone: false, asked: None }),
        );
    }
    cases.get_mut(key).map(|case| &mut **case)
}

fn log(Case { claim, volume, .. }: &Case, Notice { reason, message }: &Notice) {
    if reason.is_warning() {
        warn!(claim = %claim.key, %reason, "{message}");
    } else {
        debug!(claim = %claim.key, %reason, request = %claim.request, volume_capacity = %volume.capacity, "{message}");
    }
}
