//! One Term's work: a kube-runtime `Controller` that carries out the decisions.

mod calls;
mod context;
mod dry_run;
mod metrics;
mod patch;
mod reconcile;
mod workers;
mod writer;

pub(crate) use metrics::declare as declare_metrics;

use crate::{
    k8s::{client::Client, election::Elected, events::Events},
    model::Reason,
    sidecar::{
        cache::{CachedClaim, SharedCache},
        csi::Driver,
        plan::Rules,
    },
    telemetry::Metrics,
};
use context::Context;
use futures::{Stream, StreamExt, channel::mpsc, stream};
use kube_runtime::Controller;
use reconcile::{error_policy, reconcile};
use std::{pin::pin, sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

/// How long waiting events may hold up a handover.
const EVENT_FLUSH: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct ControllerSettings {
    pub rules: Rules,
    pub workers: usize,
    pub expand_timeout: Duration,
    pub modify_timeout: Duration,
    pub extra_modify_metadata: bool,
    pub resync: Option<Duration>,
}

/// What every Term works with.
#[derive(Clone)]
pub(crate) struct Resizer {
    pub settings: ControllerSettings,
    pub client: Client,
    pub cache: SharedCache,
    pub driver: Driver,
    pub metrics: Arc<Metrics>,
    /// This replica's name in events on the Lease.
    pub identity: String,
}

impl Resizer {
    /// Works until `stop` gives the time that work in flight may still take. None of that work outlives this future.
    pub(crate) async fn lead(
        &self,
        Elected { term, lease }: Elected,
        stop: impl Future<Output = Duration>,
    ) {
        let (trigger, triggers) = mpsc::unbounded();
        let context = Arc::new(Context::new(self.clone(), term.clone(), trigger));
        let _running = context.start();
        let events: &Events = &context.events;
        let announce = |what: &str| {
            let notice = Reason::LeaderElection.because(format!("{} {what}", self.identity));
            if let Some(lease) = &lease {
                events.publish(lease.clone(), notice);
            }
        };

        // The cache takes in the watch events, and triggers only the claims that they concern.
        let store = self.cache.lock().store();
        let waker = context.clone();
        let triggers = triggers.filter(move |uid| std::future::ready(!waker.wake(uid)));
        let reconciles = Controller::for_stream(stream::pending(), store)
            .reconcile_on(triggers.map(|uid| CachedClaim::reference(&uid)))
            .run(reconcile, error_policy, context.clone());

        let work = async {
            announce("became leader");
            drive(reconciles, &context, stop).await;
            announce("stopped leading");
            timeout(EVENT_FLUSH, events.flushed()).await.ok();
        };
        tokio::select! {
            biased;
            () = work => {}
            // That ends only with the Term, whose end cancels this future.
            () = events.deliver(&self.client, &term) => std::future::pending().await,
        }
    }
}

/// Runs the controller until `stop`, and then until its attempts under way have been recorded.
async fn drive(reconciles: impl Stream, context: &Context, stop: impl Future<Output = Duration>) {
    let mut reconciles = pin!(reconciles);
    let mut stop = pin!(stop);
    let resync_period = context.resizer.settings.resync.unwrap_or(Duration::MAX);
    let mut resync = pin!(sleep(resync_period));
    let grace = loop {
        tokio::select! {
            biased;
            grace = &mut stop => break grace,
            () = &mut resync => {
                context.resizer.cache.lock().trigger_all();
                resync.set(sleep(resync_period));
            }
            _ = reconciles.next() => {}
        }
    };
    debug!("Finishing work in flight, and starting no more");
    context.stop_starting();
    let finished = async {
        while !context.is_idle() {
            reconciles.next().await;
        }
    };
    if timeout(grace, finished).await.is_err() {
        warn!("Leaving unfinished work to the next leader");
    }
}
