//! What the reconciles of one Term share. It is all forgotten when the Term ends.

use super::{
    Resizer,
    metrics::{self, ClaimTimes, ControllerMetrics},
    workers::Workers,
};
use crate::{
    api::Permit,
    cache::{CachedClaim, PodWatches},
    decide::{ClaimState, Plan, View},
    events::{Events, Subject},
    model::{Claim, Notice, Operation, PerOperation, Priority, Uid, Volume},
    telemetry::{Metrics, Sampler},
    term::Term,
};
use futures::channel::mpsc;
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};
use tokio::{sync::oneshot, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

pub struct Context {
    pub resizer: Resizer,
    pub term: Term,
    pub events: Events,
    pub metrics: ControllerMetrics,
    /// The source of our events on claims.
    component: Arc<str>,
    trigger: mpsc::UnboundedSender<Uid>,
    work: Mutex<Work>,
}

struct Work {
    claims: HashMap<Uid, Box<ClaimEntry>>,
    workers: Workers,
    pods: PodWatches,
    calls: JoinSet<()>,
}

/// A claim of ours that this Term has taken up.
#[derive(Default)]
struct ClaimEntry {
    state: ClaimState,
    queued: Option<QueuedRequest>,
    times: ClaimTimes,
}

/// A place in the rate limit's queue.
struct QueuedRequest {
    priority: Priority,
    permit: oneshot::Receiver<Permit>,
    _waiting: AbortOnDropHandle<()>,
}

/// Cancels the Term's calls and watches when dropped.
pub struct Running<'a>(&'a Context);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut work = self.0.work.lock();
        work.calls.abort_all();
        work.claims.clear();
        work.pods.clear();
        self.0.resizer.cache.lock().unsubscribe();
    }
}

impl Context {
    pub fn new(resizer: Resizer, term: Term, trigger: mpsc::UnboundedSender<Uid>) -> Self {
        let Resizer {
            settings,
            client,
            cache,
            driver,
            metrics,
            ..
        } = &resizer;
        let work = Work {
            claims: HashMap::new(),
            workers: Workers::new(settings.workers),
            pods: PodWatches::new(client, cache),
            calls: JoinSet::new(),
        };
        Self {
            term,
            events: Events::new(metrics.clone()),
            metrics: ControllerMetrics::new(metrics, &driver.info.name),
            component: format!("external-resizer {}", driver.info.name).into(),
            trigger,
            work: Mutex::new(work),
            resizer,
        }
    }

    pub fn start(self: &Arc<Self>) -> Running<'_> {
        self.resizer.metrics.add_sampler(self);
        self.resizer.cache.lock().subscribe(self.trigger.clone());
        Running(self)
    }

    pub fn trigger(&self, claim: &Uid) {
        self.trigger.unbounded_send(claim.clone()).ok();
    }

    /// Decides on the claim and its volume as they are cached now, and returns them with the plan.
    /// `None` if the claim is not ours, or is gone.
    pub fn plan(&self, uid: &Uid) -> Option<(Plan, Arc<CachedClaim>, Box<Volume>)> {
        let (mut work, mut cache) = (self.work.lock(), self.resizer.cache.lock());
        let Work {
            claims,
            workers,
            pods,
            ..
        } = &mut *work;
        let claim = cache.claim(uid)?;
        let volume = cache.volume_of(&claim);
        let entry = claims.entry(uid.clone()).or_default();
        let plan = match &volume {
            Some(volume) => {
                let view = cache.view(&self.resizer.settings.rules, &claim, volume);
                let plan = entry
                    .state
                    .plan(&view, |demands| workers.admit(uid, demands));
                self.tell(entry, &claim, volume);
                self.metrics.track(
                    &mut entry.times,
                    workers.activity(uid),
                    &claim,
                    &entry.state,
                );
                plan
            }
            None if entry.state.is_calling() => return None,
            None => Plan::Wait(None),
        };
        entry.queued.take_if(|_| !matches!(plan, Plan::Request(_)));

        let mut is_in_use = entry.state.memory(Operation::Expand).in_use.is_some();
        let is_idle = matches!(plan, Plan::Wait(_)) && !entry.state.is_mid_attempt();
        if (volume.is_none() || is_idle) && (cache.release(uid) || volume.is_none()) {
            self.metrics
                .track(&mut entry.times, None, &claim, &entry.state);
            claims.remove(uid);
            workers.admit(uid, PerOperation::default());
            is_in_use = false;
        }
        drop(cache);
        pods.set(&claim, is_in_use);
        workers
            .take_promoted()
            .iter()
            .for_each(|promoted| self.trigger(promoted));
        Some((plan, claim, Box::new(volume?)))
    }

    /// Tells the claim's state what has happened to a request or call about `volume`.
    pub fn update(&self, uid: &Uid, volume: &Volume, update: impl FnOnce(&mut ClaimState, &View)) {
        let (mut work, cache) = (self.work.lock(), self.resizer.cache.lock());
        if let Some((entry, claim)) = work.claims.get_mut(uid).zip(cache.claim(uid)) {
            update(
                &mut entry.state,
                &cache.view(&self.resizer.settings.rules, &claim, volume),
            );
            self.tell(entry, &claim, volume);
        }
    }

    /// A permit for the claim's next request, if there is one now. Otherwise the claim joins the
    /// queue and is triggered in its turn, so that its request is based on the newest cache.
    pub fn permit(&self, uid: &Uid, priority: Priority) -> Option<Permit> {
        let mut work = self.work.lock();
        let queued = &mut work.claims.get_mut(uid)?.queued;
        let granted = queued
            .as_mut()
            .and_then(|queued| queued.permit.try_recv().ok());
        if granted.is_none()
            && queued
                .as_ref()
                .is_some_and(|queued| queued.priority <= priority)
        {
            return None;
        }
        let permit = granted.or_else(|| self.resizer.client.try_permit(priority));
        *queued = permit.is_none().then(|| {
            let (client, trigger, uid) = (
                self.resizer.client.clone(),
                self.trigger.clone(),
                uid.clone(),
            );
            let (grant, permit) = oneshot::channel();
            let waiting = tokio::spawn(async move {
                grant.send(client.permit(priority).await).ok();
                trigger.unbounded_send(uid).ok();
            });
            QueuedRequest {
                priority,
                permit,
                _waiting: AbortOnDropHandle::new(waiting),
            }
        });
        permit
    }

    /// Runs driver calls until they end, or the Term does.
    pub fn spawn(&self, calls: impl Future<Output = ()> + Send + 'static) {
        let running = &mut self.work.lock().calls;
        while running.try_join_next().is_some() {}
        running.spawn(calls);
    }

    pub fn stop_starting(&self) {
        self.work
            .lock()
            .workers
            .close()
            .iter()
            .for_each(|claim| self.trigger(claim));
    }

    pub fn is_idle(&self) -> bool {
        let work = self.work.lock();
        work.workers.is_idle()
            && !work
                .claims
                .values()
                .any(|entry| entry.state.is_mid_attempt())
    }

    /// Logs what the claim's state has to say, and publishes it as events.
    fn tell(&self, entry: &mut ClaimEntry, claim: &Claim, volume: &Volume) {
        for notice in entry.state.take_notices() {
            let (Notice { reason, message }, key) = (&notice, &claim.key);
            if reason.is_warning() {
                warn!(parent: None, claim = %key, %reason, "{message}");
            } else {
                let (request, volume_capacity) = (claim.request, volume.capacity);
                debug!(parent: None, claim = %key, %reason, %request, %volume_capacity, "{message}");
            }
            self.metrics.told(&mut entry.times, *reason);
            self.events
                .publish(Subject::claim(claim, self.component.clone()), notice);
        }
    }
}

impl Sampler for Context {
    fn sample(&self, metrics: &Metrics) {
        // A standby reports nothing, so that a sum over replicas counts each claim once.
        if self.term.check().is_ok() {
            let Resizer {
                driver,
                cache,
                settings,
                ..
            } = &self.resizer;
            let work = self.work.lock();
            metrics::sample_queue(
                metrics,
                &driver.info.name,
                work.claims.values().map(|entry| &entry.times),
            );
            metrics::sample_failures(
                metrics,
                &driver.info.name,
                work.claims.values().map(|entry| &entry.state),
            );
            metrics::sample_claims(metrics, &driver.info.name, &cache.lock(), &settings.rules);
        }
    }
}
