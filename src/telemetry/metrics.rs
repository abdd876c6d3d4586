//! Prometheus metrics. Those that upstream has keep its names, labels and buckets.

use super::{WorkQueue, census::Census, work_queue::QueueMetrics};
use crate::{
    cluster::SharedCache,
    decide::Rules,
    election::Term,
    model::{Code, in_tree},
};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, Result, TextEncoder, core::Collector,
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

const CALL_BUCKETS: [f64; 13] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 25.0, 50.0, 120.0, 300.0, 600.0];
const REQUEST_BUCKETS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
const RESIZE_BUCKETS: [f64; 12] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 21600.0];
const DROP_REASONS: [&str; 3] = ["queue_full", "refused", "not_leader"];

/// Makes metrics and registers them.
#[derive(Default)]
pub(super) struct Family(Registry);

impl Family {
    pub fn counter(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    pub fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        self.add(GaugeVec::new(Opts::new(name, help), labels)?)
    }

    pub fn histogram(&self, name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> Result<HistogramVec> {
        self.add(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.into()), labels)?)
    }

    fn add<C: Collector + Clone + 'static>(&self, collector: C) -> Result<C> {
        self.0.register(Box::new(collector.clone())).map(|()| collector)
    }
}

pub struct Metrics {
    family: Family,
    /// Migrated drivers' calls have one more label, and a registry allows one set of labels for a name.
    migrated_family: Family,
    calls: HistogramVec,
    migrated_calls: HistogramVec,
    requests: IntCounterVec,
    request_seconds: HistogramVec,
    leader: GaugeVec,
    conflicts: IntCounterVec,
    resize_seconds: HistogramVec,
    dropped_events: IntCounterVec,
    queue: Arc<QueueMetrics>,
    census: Census,
    lease: Mutex<Option<String>>,
    reign: Mutex<Option<Reign>>,
}

/// What a scrape needs of the current Term.
pub(super) struct Reign {
    pub driver: Arc<str>,
    pub cache: SharedCache,
    pub rules: Rules,
    term: Term,
}

/// Ends the reign when dropped.
pub struct Leading<'a>(&'a Metrics);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        *self.0.reign.lock() = None;
    }
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let (family, migrated_family) = (Family::default(), Family::default());
        #[cfg(target_os = "linux")]
        family.0.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let calls = |family: &Family, labels| {
            family.histogram(
                "csi_sidecar_operations_seconds",
                "Duration of calls to the CSI driver.",
                labels,
                &CALL_BUCKETS,
            )
        };
        let labels = ["driver_name", "method_name", "grpc_status_code", "migrated"];
        let metrics = Self {
            calls: calls(&family, &labels[..3])?,
            migrated_calls: calls(&migrated_family, &labels)?,
            requests: family.counter(
                "rest_client_requests_total",
                "Requests to the API server.",
                &["code", "method", "host"],
            )?,
            request_seconds: family.histogram(
                "rest_client_request_duration_seconds",
                "Time until the API server begins to answer.",
                &["verb", "host"],
                &REQUEST_BUCKETS,
            )?,
            leader: family.gauge("leader_election_master_status", "1 while this replica leads, else 0.", &["name"])?,
            conflicts: family.counter(
                "csi_resizer_write_conflicts_total",
                "Write conflicts that were absorbed by reading again.",
                &["driver_name"],
            )?,
            resize_seconds: family.histogram(
                "csi_resizer_resize_duration_seconds",
                "Time from seeing a request to finishing it or handing it over to kubelet.",
                &["driver_name"],
                &RESIZE_BUCKETS,
            )?,
            dropped_events: family.counter(
                "csi_resizer_events_dropped_total",
                "Events that were never sent.",
                &["reason"],
            )?,
            queue: Arc::new(QueueMetrics::new(&family)?),
            census: Census::new(&family)?,
            lease: Mutex::default(),
            reign: Mutex::default(),
            family,
            migrated_family,
        };
        DROP_REASONS.into_iter().for_each(|reason| metrics.events_dropped(reason, 0));
        Ok(metrics)
    }

    /// Makes the driver's series exist from the start, on a standby too.
    pub fn serve(&self, driver: &str, lease: Option<&str>) {
        *self.lease.lock() = lease.map(String::from);
        self.conflicts.with_label_values(&[driver]);
        self.resize_seconds.with_label_values(&[driver]);
        self.queue.declare(driver);
    }

    pub fn lead(&self, driver: &Arc<str>, cache: &SharedCache, rules: &Rules, term: &Term) -> Leading<'_> {
        let reign = Reign { driver: driver.clone(), cache: cache.clone(), rules: rules.clone(), term: term.clone() };
        *self.reign.lock() = Some(reign);
        Leading(self)
    }

    pub fn work_queue(&self, driver: &str) -> WorkQueue {
        WorkQueue::new(self.queue.clone(), driver)
    }

    pub fn driver_call(&self, driver: &str, method: &str, migrated: bool, failure: Option<Code>, took: Duration) {
        let code = failure.map_or_else(|| "OK".into(), |code| code.to_string());
        let histogram = match in_tree::is_migrated(driver) {
            true => self.migrated_calls.with_label_values(&[driver, method, &code, &migrated.to_string()]),
            false => self.calls.with_label_values(&[driver, method, &code]),
        };
        histogram.observe(took.as_secs_f64());
    }

    pub fn api_request(&self, host: &str, method: &Method, status: Option<StatusCode>, took: Duration) {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        self.requests.with_label_values(&[code, method.as_str(), host]).inc();
        self.request_seconds.with_label_values(&[method.as_str(), host]).observe(took.as_secs_f64());
    }

    pub fn conflict(&self, driver: &str) {
        self.conflicts.with_label_values(&[driver]).inc();
    }

    pub fn resized(&self, driver: &str, took: Duration) {
        self.resize_seconds.with_label_values(&[driver]).observe(took.as_secs_f64());
    }

    pub fn events_dropped(&self, reason: &'static str, count: u64) {
        self.dropped_events.with_label_values(&[reason]).inc_by(count);
    }

    pub fn render(&self) -> Result<String> {
        let reign = self.reign.lock();
        let reign = reign.as_ref().filter(|reign| reign.term.check(Instant::now()).is_ok());
        self.leader.reset();
        if let Some(lease) = &*self.lease.lock() {
            self.leader.with_label_values(&[lease]).set(reign.map_or(0.0, |_| 1.0));
        }
        self.census.take(reign);
        self.queue.sample();

        let mut families = self.family.0.gather();
        // Calls made before the driver gave its name have no `migrated` label, and a name may appear only once.
        for migrated in self.migrated_family.0.gather() {
            families.retain(|family| family.name() != migrated.name());
            families.push(migrated);
        }
        TextEncoder::new().encode_to_string(&families)
    }
}
