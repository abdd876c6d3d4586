//! Prometheus metrics. Those that upstream has keep its names, labels and buckets.

use super::{build, stderr};
use crate::model::{Code, in_tree};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use prometheus::{
    Gauge, GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
    Result, TextEncoder, core::Collector,
};
use std::{
    sync::{Arc, Weak},
    time::Duration,
};

const CALL_BUCKETS: [f64; 13] = [
    0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 25.0, 50.0, 120.0, 300.0, 600.0,
];
const REQUEST_BUCKETS: [f64; 12] = [
    0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0,
];
const RESIZE_BUCKETS: [f64; 12] = [
    0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 21600.0,
];

/// Sets gauges at each scrape, from state that is kept elsewhere.
pub(crate) trait Sampler: Send + Sync {
    fn sample(&self, metrics: &Metrics);
}

impl<F: Fn(&Metrics) + Send + Sync> Sampler for F {
    fn sample(&self, metrics: &Metrics) {
        self(metrics);
    }
}

/// Why an event was never sent.
#[derive(Clone, Copy, Debug)]
pub(crate) enum DropReason {
    QueueFull,
    Refused,
    NotLeader,
}

pub struct Metrics {
    pub conflicts: IntCounterVec,
    pub api_stalls: IntCounterVec,
    pub resize_seconds: HistogramVec,
    pub queue_adds: IntCounterVec,
    pub queue_retries: IntCounterVec,
    pub queue_seconds: HistogramVec,
    pub work_seconds: HistogramVec,
    pub sampled: Gauges,
    calls: HistogramVec,
    migrated_calls: HistogramVec,
    requests: IntCounterVec,
    request_seconds: HistogramVec,
    dropped_events: IntCounterVec,
    dropped_log_lines: IntCounter,
    registry: Registry,
    /// Migrated drivers' calls have one more label, and a registry allows one set for a name.
    migrated_registry: Registry,
    samplers: Mutex<Vec<Weak<dyn Sampler>>>,
}

/// These are emptied before each scrape, and filled by the [`Sampler`]s.
pub struct Gauges {
    pub leader: GaugeVec,
    pub ready: GaugeVec,
    pub claims: GaugeVec,
    pub failing_claims: GaugeVec,
    pub oldest_claim: GaugeVec,
    pub queue_depth: GaugeVec,
    pub unfinished_work: GaugeVec,
    pub longest_work: GaugeVec,
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry
        .register(Box::new(collector.clone()))
        .map(|()| collector)
}

fn histogram(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
    buckets: &[f64],
) -> Result<HistogramVec> {
    register(
        registry,
        HistogramVec::new(
            HistogramOpts::new(name, help).buckets(buckets.into()),
            labels,
        )?,
    )
}

impl Gauges {
    fn new(registry: &Registry) -> Result<Self> {
        let gauge =
            |name, help, labels| register(registry, GaugeVec::new(Opts::new(name, help), labels)?);
        let (name, state): (&[_], &[_]) = (&["name"], &["driver_name", "operation", "state"]);
        Ok(Self {
            leader: gauge(
                "leader_election_master_status",
                "1 while this replica leads, else 0.",
                name,
            )?,
            ready: gauge(
                "csi_resizer_ready",
                "1 while /readyz answers 200, else 0.",
                &[],
            )?,
            failing_claims: gauge(
                "csi_resizer_failing_claims",
                "PVCs whose last driver call failed. Only the leader reports it.",
                &["driver_name", "operation", "cause"],
            )?,
            claims: gauge(
                "csi_resizer_claims",
                "PVCs with unfinished work. A standby does not report it.",
                state,
            )?,
            oldest_claim: gauge(
                "csi_resizer_oldest_claim_age_seconds",
                "How long the oldest PVC in each state has been there.",
                state,
            )?,
            queue_depth: gauge("workqueue_depth", "PVCs that wait for a worker.", name)?,
            unfinished_work: gauge(
                "workqueue_unfinished_work_seconds",
                "Total time spent on the PVCs now being worked on.",
                name,
            )?,
            longest_work: gauge(
                "workqueue_longest_running_processor_seconds",
                "The longest that a worker has been busy.",
                name,
            )?,
        })
    }

    fn reset(&self) {
        let Self {
            leader,
            ready,
            claims,
            failing_claims,
            oldest_claim,
            queue_depth,
            unfinished_work,
            longest_work,
        } = self;
        for gauge in [
            leader,
            ready,
            claims,
            failing_claims,
            oldest_claim,
            queue_depth,
            unfinished_work,
            longest_work,
        ] {
            gauge.reset();
        }
    }
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let migrated_registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        let counter = |name, help, labels| {
            register(
                &registry,
                IntCounterVec::new(Opts::new(name, help), labels)?,
            )
        };
        let build = Opts::new(
            "csi_resizer_build_info",
            "Always 1. Its labels name this build.",
        )
        .const_label("version", build::VERSION)
        .const_label("commit", build::COMMIT);
        register(&registry, Gauge::with_opts(build)?)?.set(1.0);
        let call_labels = ["driver_name", "method_name", "grpc_status_code", "migrated"];
        let calls = |registry, labels| {
            histogram(
                registry,
                "csi_sidecar_operations_seconds",
                "Duration of calls to the CSI driver.",
                labels,
                &CALL_BUCKETS,
            )
        };
        let (name, driver): (&[_], &[_]) = (&["name"], &["driver_name"]);
        let queue_buckets = prometheus::exponential_buckets(1e-8, 10.0, 10)?;
        let queue_time = |metric, help| histogram(&registry, metric, help, name, &queue_buckets);
        let metrics = Self {
            conflicts: counter(
                "csi_resizer_write_conflicts_total",
                "Write conflicts that were absorbed by reading again.",
                driver,
            )?,
            api_stalls: counter(
                "csi_resizer_api_stalls_total",
                "Reports that the API server has held a PVC up for 30 s or more.",
                driver,
            )?,
            resize_seconds: histogram(
                &registry,
                "csi_resizer_resize_duration_seconds",
                "Time from seeing a request to finishing it or handing it to kubelet.",
                driver,
                &RESIZE_BUCKETS,
            )?,
            queue_adds: counter(
                "workqueue_adds_total",
                "Times that a PVC has asked for a worker.",
                name,
            )?,
            queue_retries: counter(
                "workqueue_retries_total",
                "Failures that led to a back-off.",
                name,
            )?,
            queue_seconds: queue_time(
                "workqueue_queue_duration_seconds",
                "Time that a PVC waited for a worker.",
            )?,
            work_seconds: queue_time(
                "workqueue_work_duration_seconds",
                "Time that a PVC kept its worker.",
            )?,
            sampled: Gauges::new(&registry)?,
            calls: calls(&registry, &call_labels[..3])?,
            migrated_calls: calls(&migrated_registry, &call_labels)?,
            requests: counter(
                "rest_client_requests_total",
                "Requests to the API server.",
                &["code", "method", "host"],
            )?,
            request_seconds: histogram(
                &registry,
                "rest_client_request_duration_seconds",
                "Time until the API server begins to answer.",
                &["verb", "host"],
                &REQUEST_BUCKETS,
            )?,
            dropped_events: counter(
                "csi_resizer_events_dropped_total",
                "Events that were never sent.",
                &["reason"],
            )?,
            dropped_log_lines: register(
                &registry,
                IntCounter::new(
                    "csi_resizer_log_lines_dropped_total",
                    "Log lines that were lost because standard error was not being read.",
                )?,
            )?,
            samplers: Mutex::default(),
            registry,
            migrated_registry,
        };
        for reason in [
            DropReason::QueueFull,
            DropReason::Refused,
            DropReason::NotLeader,
        ] {
            metrics.events_dropped(reason, 0);
        }
        Ok(metrics)
    }

    pub(crate) fn register<C: Collector + Clone + 'static>(&self, collector: C) -> Result<C> {
        register(&self.registry, collector)
    }

    /// Asks `sampler` at each scrape, after those added before it, until it is dropped.
    pub(crate) fn add_sampler(&self, sampler: &Arc<impl Sampler + 'static>) {
        let mut samplers = self.samplers.lock();
        samplers.retain(|sampler| sampler.strong_count() > 0);
        samplers.push(Arc::downgrade(sampler) as _);
    }

    pub(crate) fn driver_call(
        &self,
        driver: &str,
        method: &str,
        migrated: bool,
        failure: Option<Code>,
        took: Duration,
    ) {
        let code = failure.map_or_else(|| "OK".into(), |code| code.to_string());
        let histogram = match in_tree::is_migrated(driver) {
            true => self.migrated_calls.with_label_values(&[
                driver,
                method,
                &code,
                &migrated.to_string(),
            ]),
            false => self.calls.with_label_values(&[driver, method, &code]),
        };
        histogram.observe(took.as_secs_f64());
    }

    pub(crate) fn api_request(
        &self,
        host: &str,
        method: &Method,
        status: Option<StatusCode>,
        took: Duration,
    ) {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        self.requests
            .with_label_values(&[code, method.as_str(), host])
            .inc();
        self.request_seconds
            .with_label_values(&[method.as_str(), host])
            .observe(took.as_secs_f64());
    }

    pub(crate) fn events_dropped(&self, reason: DropReason, count: usize) {
        let reason = match reason {
            DropReason::QueueFull => "queue_full",
            DropReason::Refused => "refused",
            DropReason::NotLeader => "not_leader",
        };
        self.dropped_events
            .with_label_values(&[reason])
            .inc_by(count as u64);
    }

    pub fn render(&self) -> Result<String> {
        self.dropped_log_lines
            .inc_by(stderr::dropped_lines() - self.dropped_log_lines.get());
        self.sampled.reset();
        self.samplers
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|sampler| sampler.sample(self));

        let mut families = self.registry.gather();
        // Calls made before the driver gave its name have no `migrated` label, and a family may
        // appear only once.
        for migrated in self.migrated_registry.gather() {
            families.retain(|family| family.name() != migrated.name());
            families.push(migrated);
        }
        TextEncoder::new().encode_to_string(&families)
    }
}
