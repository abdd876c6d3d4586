//! The controller's metrics. In client-go's `workqueue_*` ones, an item is a claim, from asking for
//! a worker to giving it back.

use super::workers::Activity;
use crate::{
    model::{Claim, Operation, Reason},
    sidecar::{
        cache::Cache,
        plan::{Answer, Assessment, ClaimState, RequestError, Rules, Stage},
    },
    telemetry::{Metrics, Sampler},
};
use k8s_openapi::jiff::Timestamp;
use prometheus::{Histogram, IntCounter};
use std::sync::Arc;
use strum::VariantArray;
use tokio::time::Instant;

/// One driver's series.
pub(crate) struct ControllerMetrics {
    conflicts: IntCounter,
    stalls: IntCounter,
    resize_seconds: Histogram,
    adds: IntCounter,
    retries: IntCounter,
    queue_seconds: Histogram,
    work_seconds: Histogram,
}

#[derive(Default)]
pub(crate) struct ClaimTimes {
    /// What it is doing, and since when.
    activity: Option<(Activity, Instant)>,
    /// When this Term first worked on the request that the driver has yet to meet.
    requested: Option<Instant>,
}

/// Makes a driver's series exist, on a standby too, for as long as the result is kept.
pub(crate) fn declare(metrics: &Metrics, driver: &Arc<str>) -> Arc<impl Sampler + use<>> {
    ControllerMetrics::new(metrics, driver);
    let driver = driver.clone();
    let empty_queue =
        Arc::new(move |metrics: &Metrics| sample_queue(metrics, &driver, std::iter::empty()));
    metrics.add_sampler(&empty_queue);
    empty_queue
}

fn queue_name(driver: &str) -> [String; 1] {
    [format!("{driver}-pvc")]
}

impl ControllerMetrics {
    pub(crate) fn new(metrics: &Metrics, driver: &str) -> Self {
        let queue = queue_name(driver);
        Self {
            conflicts: metrics.conflicts.with_label_values(&[driver]),
            stalls: metrics.api_stalls.with_label_values(&[driver]),
            resize_seconds: metrics.resize_seconds.with_label_values(&[driver]),
            adds: metrics.queue_adds.with_label_values(&queue),
            retries: metrics.queue_retries.with_label_values(&queue),
            queue_seconds: metrics.queue_seconds.with_label_values(&queue),
            work_seconds: metrics.work_seconds.with_label_values(&queue),
        }
    }

    pub(crate) fn request_error(&self, request_error: &RequestError) {
        match request_error {
            RequestError::Conflict(..) => self.conflicts.inc(),
            RequestError::Delayed(..) | RequestError::Refused(_) => self.retries.inc(),
        }
    }

    pub(crate) fn stalled(&self, is_reported: bool) {
        self.stalls.inc_by(is_reported.into());
    }

    pub(crate) fn answered(&self, answer: &Answer) {
        self.retries.inc_by(answer.failure_kind().is_some().into());
    }

    pub(crate) fn told(&self, times: &mut ClaimTimes, reason: Reason) {
        let is_resized = matches!(
            reason,
            Reason::FileSystemResizeRequired | Reason::VolumeResizeSuccessful
        );
        if is_resized && let Some(requested) = times.requested.take() {
            self.resize_seconds
                .observe(requested.elapsed().as_secs_f64());
        }
    }

    pub(crate) fn track(
        &self,
        times: &mut ClaimTimes,
        activity: Option<Activity>,
        claim: &Claim,
        state: &ClaimState,
    ) {
        let now = Instant::now();
        if claim.request <= claim.resize.capacity && !state.is_mid_attempt() {
            times.requested = None;
        } else if activity.is_some() {
            times.requested.get_or_insert(now);
        }
        if times.activity.map(|(before, _)| before) == activity {
            return;
        }
        let (before, since) =
            std::mem::replace(&mut times.activity, activity.map(|it| (it, now))).unzip();
        self.adds.inc_by(before.is_none().into());
        let seconds = since.map_or(0.0, |since| since.elapsed().as_secs_f64());
        match (before, activity) {
            (Some(Activity::Working), _) => self.work_seconds.observe(seconds),
            (Some(Activity::Queued), _) | (None, Some(Activity::Working)) => {
                self.queue_seconds.observe(seconds)
            }
            (None, _) => {}
        }
    }
}

pub(crate) fn sample_queue<'a>(
    metrics: &Metrics,
    driver: &str,
    claims: impl Iterator<Item = &'a ClaimTimes>,
) {
    let mut queued = 0.0;
    let mut total = 0.0;
    let mut longest = 0.0;
    for (activity, since) in claims.filter_map(|times| times.activity) {
        let seconds = since.elapsed().as_secs_f64();
        match activity {
            Activity::Queued => queued += 1.0,
            Activity::Working => {
                total += seconds;
                longest = seconds.max(longest);
            }
        }
    }
    let gauges = &metrics.sampled;
    let queue = queue_name(driver);
    gauges.queue_depth.with_label_values(&queue).set(queued);
    gauges.unfinished_work.with_label_values(&queue).set(total);
    gauges.longest_work.with_label_values(&queue).set(longest);
}

/// Counts the claims whose last call failed, by cause. A claim counts through its whole back-off.
pub(crate) fn sample_failures<'a>(
    metrics: &Metrics,
    driver: &str,
    claims: impl Iterator<Item = &'a ClaimState>,
) {
    for state in claims {
        for operation in Operation::BOTH {
            if let Some(failure) = &state.memory(operation).failure {
                let labels = [driver, operation.as_str(), failure.cause().name()];
                metrics
                    .sampled
                    .failing_claims
                    .with_label_values(&labels)
                    .inc();
            }
        }
    }
}

/// Counts the unfinished claims by stage.
pub(crate) fn sample_claims(metrics: &Metrics, driver: &str, cache: &Cache, rules: &Rules) {
    let gauges = |operation: Operation, stage: Stage| {
        let labels = [driver, operation.as_str(), stage.as_str()];
        (
            metrics.sampled.claims.with_label_values(&labels),
            metrics.sampled.oldest_claim.with_label_values(&labels),
        )
    };
    for operation in Operation::BOTH {
        // Each series exists even at zero.
        for stage in Stage::VARIANTS.iter().copied() {
            gauges(operation, stage);
        }
    }
    let now = Timestamp::now().as_second();
    for claim in cache.store().state() {
        let Some(volume) = cache.volume_of(&claim) else {
            continue;
        };
        let view = cache.view(rules, &claim, &volume);
        for operation in Operation::BOTH {
            let Some(Assessment { stage, since, .. }) = Assessment::of(operation, &view) else {
                continue;
            };
            let (count, oldest) = gauges(operation, stage);
            count.inc();
            oldest.set(
                oldest
                    .get()
                    .max(since.map_or(0, |since| now.saturating_sub(since)) as f64),
            );
        }
    }
}
