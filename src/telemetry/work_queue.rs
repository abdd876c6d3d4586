//! client-go's `workqueue_*` metrics. An item is a claim, from asking for a worker to giving it back.

use super::metrics::Family;
use crate::model::ClaimKey;
use parking_lot::Mutex;
use prometheus::{GaugeVec, HistogramVec, IntCounterVec, Result};
use std::{collections::HashMap, sync::Arc, time::Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Queued,
    Working,
}

pub(super) struct QueueMetrics {
    depth: GaugeVec,
    unfinished: GaugeVec,
    longest: GaugeVec,
    adds: IntCounterVec,
    retries: IntCounterVec,
    queue_seconds: HistogramVec,
    work_seconds: HistogramVec,
    name: Mutex<Option<String>>,
    items: Mutex<HashMap<ClaimKey, (Activity, Instant)>>,
}

impl QueueMetrics {
    pub fn new(family: &Family) -> Result<Self> {
        let buckets = prometheus::exponential_buckets(1e-8, 10.0, 10)?;
        let gauge = |name, help| family.gauge(name, help, &["name"]);
        let counter = |name, help| family.counter(name, help, &["name"]);
        let histogram = |name, help| family.histogram(name, help, &["name"], &buckets);
        Ok(Self {
            depth: gauge("workqueue_depth", "Claims that wait for a worker.")?,
            unfinished: gauge(
                "workqueue_unfinished_work_seconds",
                "Total time spent on the claims now being worked on.",
            )?,
            longest: gauge("workqueue_longest_running_processor_seconds", "The longest that a worker has been busy.")?,
            adds: counter("workqueue_adds_total", "Times that a claim has asked for a worker.")?,
            retries: counter("workqueue_retries_total", "Failures that led to a back-off.")?,
            queue_seconds: histogram("workqueue_queue_duration_seconds", "Time that a claim waited for a worker.")?,
            work_seconds: histogram("workqueue_work_duration_seconds", "Time that a claim kept its worker.")?,
            name: Mutex::default(),
            items: Mutex::default(),
        })
    }

    pub fn declare(&self, driver: &str) -> [String; 1] {
        let name = [format!("{driver}-pvc")];
        self.adds.with_label_values(&name);
        self.retries.with_label_values(&name);
        self.queue_seconds.with_label_values(&name);
        self.work_seconds.with_label_values(&name);
        *self.name.lock() = Some(name[0].clone());
        name
    }

    pub fn sample(&self) {
        let (Some(name), items) = (self.name.lock().clone(), self.items.lock()) else { return };
        let working = items.values().filter(|(activity, _)| *activity == Activity::Working);
        let busy: Vec<_> = working.map(|(_, since)| since.elapsed().as_secs_f64()).collect();
        let name = [name];
        self.depth.with_label_values(&name).set((items.len() - busy.len()) as f64);
        self.unfinished.with_label_values(&name).set(busy.iter().fold(0.0, |sum, time| sum + time));
        self.longest.with_label_values(&name).set(busy.into_iter().fold(0.0, f64::max));
    }
}

/// One Term's queue. Dropping it empties the gauges.
pub struct WorkQueue {
    metrics: Arc<QueueMetrics>,
    name: [String; 1],
}

impl WorkQueue {
    pub(super) fn new(metrics: Arc<QueueMetrics>, driver: &str) -> Self {
        Self { name: metrics.declare(driver), metrics }
    }

    pub fn set(&self, claim: &ClaimKey, activity: Option<Activity>) {
        let Self { metrics, name } = self;
        let mut items = metrics.items.lock();
        let before = items.get(claim).copied();
        if before.map(|(activity, _)| activity) == activity {
            return;
        }
        match activity {
            Some(activity) => items.insert(claim.clone(), (activity, Instant::now())),
            None => items.remove(claim),
        };
        let (histogram, since) = match before {
            Some((Activity::Queued, since)) => (&metrics.queue_seconds, since),
            Some((Activity::Working, since)) => (&metrics.work_seconds, since),
            None => {
                metrics.adds.with_label_values(name).inc();
                if activity == Some(Activity::Queued) {
                    return;
                }
                (&metrics.queue_seconds, Instant::now())
            }
        };
        histogram.with_label_values(name).observe(since.elapsed().as_secs_f64());
    }

    pub fn retried(&self) {
        self.metrics.retries.with_label_values(&self.name).inc();
    }
}

impl Drop for WorkQueue {
    fn drop(&mut self) {
        self.metrics.items.lock().clear();
    }
}
