//! What the parts of one Term share, and the review that finds the claims with something to do.

use super::{dial::NewDial, inventory::Inventory, metrics::Metrics};
use crate::{
    autoscaler::AutoscalerSettings,
    k8s::{
        client::{ApiError, Client},
        election::{Host, Term},
        events::Events,
    },
    model::ObjectKey,
    sizing::{policy::Clock, read::guard},
    telemetry::{Check, Telemetry},
};
use futures::channel::mpsc::UnboundedSender;
use kube_runtime::scheduler::ScheduleRequest;
use parking_lot::Mutex;
use std::{collections::BTreeSet, sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tracing::{info, warn};

/// Between two reviews of every claim. After a slow one the pause is longer, so that a busy
/// cluster costs a twentieth of a core at most.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_FACTOR: u32 = 20;
/// The Lease is renewed on the same thread.
const REVIEWED_AT_ONCE: usize = 1000;
/// In intervals. A step never relies on an earlier check, so this only makes a Warning timely.
const GUARD_PERIOD: i64 = 10;

pub(crate) const STATEFUL_SETS: Check = Check::Other("StatefulSets");
pub(crate) const STORAGE_CLASSES: Check = Check::Other("StorageClasses");
pub(crate) const ATTRIBUTES_CLASSES: Check = Check::Other("VolumeAttributesClasses");
pub(crate) const QUOTAS: Check = Check::Other("Quotas");
pub(crate) const KUBELETS: Check = Check::Other("Kubelets");
pub(crate) const WATCHED: [Check; 7] = [
    Check::Claims,
    Check::Node,
    Check::Pods,
    STATEFUL_SETS,
    STORAGE_CLASSES,
    ATTRIBUTES_CLASSES,
    QUOTAS,
];

/// What lasts as long as the process.
pub struct Autoscaler {
    pub(super) settings: AutoscalerSettings,
    pub(super) host: Host,
    pub(super) client: Client,
    pub(super) kubelets: NewDial,
    pub(super) telemetry: Telemetry,
    pub(super) metrics: Metrics,
}

impl Autoscaler {
    pub fn new(
        settings: AutoscalerSettings,
        host: Host,
        client: Client,
        kubelets: NewDial,
        telemetry: Telemetry,
    ) -> prometheus::Result<Self> {
        Ok(Self {
            metrics: Metrics::new(&telemetry.metrics)?,
            settings,
            host,
            client,
            kubelets,
            telemetry,
        })
    }
}

pub(crate) struct Context<'a> {
    pub autoscaler: &'a Autoscaler,
    /// A dry run has none, and so can write nothing.
    pub term: Option<Term>,
    pub inventory: Arc<Mutex<Inventory>>,
    pub events: Events,
    /// The watches that have yet to list, or are failing. A ceiling may have been lowered unseen,
    /// so nothing is decided while there are any.
    pub behind: watch::Sender<BTreeSet<Check>>,
    pub changed: Notify,
    queue: UnboundedSender<ScheduleRequest<ObjectKey>>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        autoscaler: &'a Autoscaler,
        term: Option<Term>,
        queue: UnboundedSender<ScheduleRequest<ObjectKey>>,
    ) -> Self {
        Self {
            inventory: Arc::default(),
            events: Events::new(autoscaler.telemetry.metrics.clone()),
            behind: watch::Sender::new(WATCHED.into()),
            changed: Notify::new(),
            autoscaler,
            term,
            queue,
        }
    }

    pub(crate) fn clock(&self) -> Clock {
        let interval = self.autoscaler.settings.interval.as_secs();
        Clock {
            now: (self.autoscaler.host.wall_clock)().0 / 1_000_000,
            interval: interval.try_into().unwrap_or(i64::MAX),
        }
    }

    /// Has the claim reconciled after this long, or sooner if something else asks for that.
    pub(crate) fn schedule(&self, message: ObjectKey, after: Duration) {
        let run_at = Instant::now() + after;
        self.queue
            .unbounded_send(ScheduleRequest { message, run_at })
            .ok();
    }

    pub(crate) fn is_current(&self) -> bool {
        self.behind.borrow().is_empty()
    }

    pub(crate) async fn until_current(&self) {
        let mut behind = self.behind.subscribe();
        behind.wait_for(BTreeSet::is_empty).await.ok();
    }

    /// Schedules each of these claims that has work.
    pub(crate) fn review(&self, keys: impl IntoIterator<Item = ObjectKey>) {
        if !self.is_current() {
            return;
        }
        let clock = self.clock();
        let mut inventory = self.inventory.lock();
        for key in keys {
            if inventory.review(&key, clock).is_some() {
                self.schedule(key, Duration::ZERO);
            }
        }
    }

    /// One annotation on a class can concern every claim, so any change has all of them reviewed.
    pub(crate) async fn review_on_change(&self) {
        loop {
            self.changed.notified().await;
            self.until_current().await;
            let started = Instant::now();
            let keys: Vec<_> = self.inventory.lock().claims.all().keys().cloned().collect();
            for some in keys.chunks(REVIEWED_AT_ONCE) {
                self.review(some.iter().cloned());
                tokio::task::yield_now().await;
            }
            sleep(SHORTEST_PAUSE.max(started.elapsed() * PAUSE_FACTOR)).await;
        }
    }

    /// Checks the guard on this claim, and keeps the result for its namespace. A dry run may not.
    pub(crate) async fn check_guard(&self, key: &ObjectKey) -> Result<(), ApiError> {
        if self.term.is_none() {
            return Ok(());
        }
        let namespace = key.namespace();
        let checked = guard::check(&self.autoscaler.client, key).await;
        if let Err(error) = &checked {
            warn!(claim = %key, "Cannot check the guard: {error}");
            // Neither says anything of the guard.
            if error.is_transient() || error.is_gone() {
                return checked.map(drop);
            }
        }
        let guard = checked.as_ref().ok().copied();
        if self
            .inventory
            .lock()
            .set_guard(namespace, guard, self.clock().now)
        {
            info!(namespace, ?guard, "The guard has been checked");
            self.changed.notify_one();
        }
        checked.map(drop)
    }

    /// Nothing tells us when policies come or go, so each namespace that needs them is asked again.
    pub(crate) async fn follow_guards(&self) {
        loop {
            sleep(self.autoscaler.settings.interval).await;
            self.until_current().await;
            let Clock { now, interval } = self.clock();
            let period = interval.saturating_mul(GUARD_PERIOD);
            let due = self.inventory.lock().guards_to_check(period, now);
            for key in due {
                self.check_guard(&key).await.ok();
            }
        }
    }

    pub(crate) async fn deliver_events(&self) {
        if let Some(term) = &self.term {
            self.events.deliver(&self.autoscaler.client, term).await;
        }
        std::future::pending().await
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        for check in WATCHED.into_iter().chain([KUBELETS]) {
            self.autoscaler.telemetry.health.clear(check);
        }
    }
}
