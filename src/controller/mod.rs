//! Carries out the decisions, for the length of one Term.

mod dispatcher;
mod pod_watches;
mod tasks;

use crate::{
    cluster::{Client, Events, SharedCache, Subject, Writer},
    csi::Driver,
    decide::Rules,
    election::{LeaseName, Term},
    model::Reason,
    telemetry::Metrics,
};
use dispatcher::Dispatcher;
use std::{sync::Arc, time::Duration};
use tracing::{info, warn};

/// How long waiting events may hold up a handover.
const EVENT_FLUSH: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Settings {
    pub rules: Rules,
    pub workers: usize,
    pub expand_timeout: Duration,
    pub modify_timeout: Duration,
    pub extra_modify_metadata: bool,
    pub resync: Option<Duration>,
}

pub struct Controller {
    pub settings: Settings,
    pub client: Client,
    pub cache: SharedCache,
    pub driver: Driver,
    pub metrics: Arc<Metrics>,
}

impl Controller {
    /// Works until the Term ends, or until `stop` gives the time that work in flight may still take.
    ///
    /// All work runs inside this future, so that none of it outlives the Term.
    pub async fn serve(&self, term: &Term, lease: Option<Subject>, stop: impl Future<Output = Duration>) {
        info!(driver = %self.driver.profile.name, "Leading");
        let _leading = self.metrics.lead(&self.driver.profile.name, &self.cache, &self.settings.rules, term);
        let events = Events::new(self.metrics.clone());
        let announce = |what: &str| {
            if let Some(lease) = &lease {
                let identity = LeaseName::identity();
                let component = format!("{}/{identity}", lease.name()).into();
                events.publish(&component, lease.clone(), Reason::LeaderElection.because(format!("{identity} {what}")));
            }
        };
        let writer = Writer { client: self.client.clone(), cache: self.cache.clone(), term: term.clone() };
        let work = async {
            announce("became leader");
            Dispatcher::new(self, &writer, &events).run(stop).await;
            announce("stopped leading");
            tokio::time::timeout(EVENT_FLUSH, events.flushed()).await.ok();
        };
        tokio::select! {
            biased;
            () = term.ended() => {}
            () = work => return info!("Stopped leading"),
            () = events.deliver(&self.client, term) => {}
        }
        warn!("Stopped leading: the Lease was not renewed in time, or was taken. Work in flight is cancelled");
    }
}
