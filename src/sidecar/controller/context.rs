//! What the reconciles of one Term share. All but the cache is forgotten when the Term ends.

use super::{
    Resizer,
    metrics::{self, ClaimTimes, ControllerMetrics},
    workers::Workers,
};
use crate::{
    k8s::{client::Permit, election::Term, events::Events},
    model::{Claim, InvolvedObject, Notice, Operation, PerOperation, Priority, Uid, Volume},
    sidecar::{
        cache::{CachedClaim, PodWatches},
        plan::{ClaimState, Demand, Plan, Steps, View},
    },
    telemetry::{Metrics, Sampler},
};
use futures::channel::mpsc;
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};
use tokio::{sync::oneshot, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

pub(crate) struct Context {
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
    /// Wakes its reconcile, which is waiting for the driver.
    wake: Option<oneshot::Sender<()>>,
}

impl Work {
    fn entry(&mut self, claim: &Claim) -> &mut ClaimEntry {
        self.claims.entry(claim.uid.clone()).or_default()
    }
}

impl ClaimEntry {
    /// Whether it has a place in the rate limit's queue that is at least as good.
    fn is_queued_at(&self, priority: Priority) -> bool {
        self.queued
            .as_ref()
            .is_some_and(|it| it.priority <= priority)
    }
}

/// A place in the rate limit's queue.
struct QueuedRequest {
    priority: Priority,
    permit: oneshot::Receiver<Permit>,
    _waiting: AbortOnDropHandle<()>,
}

/// Cancels the Term's calls and watches when dropped.
pub(crate) struct Running<'a>(&'a Context);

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
    pub(crate) fn new(resizer: Resizer, term: Term, trigger: mpsc::UnboundedSender<Uid>) -> Self {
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

    pub(crate) fn start(self: &Arc<Self>) -> Running<'_> {
        self.resizer.metrics.add_sampler(self);
        self.resizer.cache.lock().subscribe(self.trigger.clone());
        Running(self)
    }

    pub(crate) fn trigger(&self, claim: &Uid) {
        self.trigger.unbounded_send(claim.clone()).ok();
    }

    /// While the claim has a call in flight, this waits for its next trigger. Returns whether it did.
    pub(crate) async fn await_trigger(&self, claim: &Uid) -> bool {
        let (wake, woken) = oneshot::channel();
        match self.work.lock().claims.get_mut(claim) {
            Some(entry) if entry.state.is_calling() => entry.wake = Some(wake),
            _ => return false,
        }
        woken.await.is_ok()
    }

    /// Returns whether a reconcile was waiting for this trigger.
    pub(crate) fn wake(&self, claim: &Uid) -> bool {
        let mut work = self.work.lock();
        let wake = work.claims.get_mut(claim).and_then(|it| it.wake.take());
        wake.is_some_and(|it| it.send(()).is_ok())
    }

    pub(crate) fn cached_claim(&self, uid: &Uid) -> Option<Arc<CachedClaim>> {
        self.resizer.cache.lock().claim(uid)
    }

    /// `None` if the claim is not ours.
    pub(crate) fn cached_volume(&self, claim: &Claim) -> Option<Box<Volume>> {
        self.resizer.cache.lock().volume_of(claim).map(Box::new)
    }

    pub(crate) fn plan(
        &self,
        claim: &Claim,
        volume: &Volume,
        steps: Steps,
        admitted: PerOperation<Option<Priority>>,
    ) -> Plan {
        let work = self.work.lock();
        let cache = self.resizer.cache.lock();
        let view = cache.view(&self.resizer.settings.rules, claim, volume);
        match work.claims.get(&claim.uid) {
            Some(entry) => entry.state.plan(&view, steps, admitted),
            None => Plan::Wait(None),
        }
    }

    /// Changes what this Term remembers of the claim.
    pub(crate) fn update<T>(
        &self,
        claim: &Claim,
        volume: &Volume,
        update: impl FnOnce(&mut ClaimState, &View) -> T,
    ) -> T {
        let mut work = self.work.lock();
        let cache = self.resizer.cache.lock();
        let view = cache.view(&self.resizer.settings.rules, claim, volume);
        update(&mut work.entry(claim).state, &view)
    }

    /// Tells the claim's state how a request or a call about `volume` has ended, and publishes what
    /// follows from that. The claim may have changed meanwhile.
    pub(crate) fn report(
        &self,
        uid: &Uid,
        volume: &Volume,
        outcome: impl FnOnce(&mut ClaimState, &View),
    ) {
        let is_remembered = self.work.lock().claims.contains_key(uid);
        if is_remembered && let Some(claim) = self.cached_claim(uid) {
            self.update(&claim, volume, outcome);
            self.publish_notices(&claim, volume);
        }
    }

    /// Returns the priority of each operation that may go on. A claim that gets a worker which this
    /// one gives back is triggered.
    pub(crate) fn take_or_return_workers(
        &self,
        claim: &Claim,
        demands: PerOperation<Demand>,
    ) -> PerOperation<Option<Priority>> {
        let mut work = self.work.lock();
        let admitted = work.workers.admit(&claim.uid, demands);
        for promoted in work.workers.take_promoted() {
            self.trigger(&promoted);
        }
        let activity = work.workers.activity(&claim.uid);
        let entry = work.entry(claim);
        self.metrics
            .track(&mut entry.times, activity, claim, &entry.state);
        admitted
    }

    pub(crate) fn watch_pods_while_in_use(&self, claim: &Claim) {
        let mut work = self.work.lock();
        let memory = work.entry(claim).state.memory(Operation::Expand);
        let is_in_use = memory.in_use.is_some();
        work.pods.set(claim, is_in_use);
    }

    /// Logs what the claim's state has to say, and publishes it as events.
    pub(crate) fn publish_notices(&self, claim: &Claim, volume: &Volume) {
        let mut work = self.work.lock();
        let entry = work.entry(claim);
        for notice in entry.state.take_notices() {
            let Notice {
                reason, message, ..
            } = &notice;
            if reason.is_warning() {
                warn!(parent: None, claim = %claim.key, %reason, "{message}");
            } else {
                debug!(parent: None, claim = %claim.key, %reason, request = %claim.request, volume_capacity = %volume.capacity, "{message}");
            }
            self.metrics.told(&mut entry.times, *reason);
            let subject = InvolvedObject::claim(claim, self.component.clone());
            self.events.publish(subject, notice);
        }
    }

    pub(crate) fn forget_if_finished(&self, claim: &Claim) {
        let is_mid_attempt = self.work.lock().entry(claim).state.is_mid_attempt();
        if !is_mid_attempt && self.resizer.cache.lock().release(&claim.uid) {
            self.forget(claim);
        }
    }

    /// For a claim that is not ours, or no longer is.
    pub(crate) fn forget_unless_calling(&self, claim: &Claim) {
        if !self.work.lock().entry(claim).state.is_calling() {
            self.resizer.cache.lock().release(&claim.uid);
            self.forget(claim);
        }
    }

    fn forget(&self, claim: &Claim) {
        self.take_or_return_workers(claim, PerOperation::default());
        let mut work = self.work.lock();
        work.claims.remove(&claim.uid);
        work.pods.set(claim, false);
    }

    /// A permit for the claim's next request, if its turn has come or nobody is ahead of it.
    pub(crate) fn take_permit(&self, claim: &Claim, priority: Priority) -> Option<Permit> {
        let mut work = self.work.lock();
        let entry = work.entry(claim);
        let granted = entry
            .queued
            .as_mut()
            .and_then(|it| it.permit.try_recv().ok());
        let permit = match granted {
            Some(permit) => permit,
            None if entry.is_queued_at(priority) => return None,
            None => self.resizer.client.try_permit(priority)?,
        };
        entry.queued = None;
        Some(permit)
    }

    /// The claim is triggered in its turn, so that its request is based on the newest cache.
    pub(crate) fn queue_for_permit(&self, claim: &Claim, priority: Priority) {
        let mut work = self.work.lock();
        let entry = work.entry(claim);
        if entry.is_queued_at(priority) {
            return;
        }
        let client = self.resizer.client.clone();
        let trigger = self.trigger.clone();
        let uid = claim.uid.clone();
        let (grant, permit) = oneshot::channel();
        let waiting = tokio::spawn(async move {
            grant.send(client.permit(priority).await).ok();
            trigger.unbounded_send(uid).ok();
        });
        entry.queued = Some(QueuedRequest {
            priority,
            permit,
            _waiting: AbortOnDropHandle::new(waiting),
        });
    }

    pub(crate) fn leave_permit_queue(&self, claim: &Claim) {
        self.work.lock().entry(claim).queued = None;
    }

    /// Runs driver calls until they end, or the Term does.
    pub(crate) fn spawn(&self, calls: impl Future<Output = ()> + Send + 'static) {
        let running = &mut self.work.lock().calls;
        while running.try_join_next().is_some() {}
        running.spawn(calls);
    }

    pub(crate) fn stop_starting(&self) {
        for claim in self.work.lock().workers.close() {
            self.trigger(&claim);
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        let work = self.work.lock();
        work.workers.is_idle()
            && !work
                .claims
                .values()
                .any(|entry| entry.state.is_mid_attempt())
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
