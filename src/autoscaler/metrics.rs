//! The autoscaler's own metrics. The sidecar does not register them.

use super::inventory::Inventory;
use crate::{
    sizing::policy::{Growth, Need, Obstacle, Trigger},
    telemetry::{self, Sampler},
};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Result};
use std::sync::Arc;
use strum::VariantNames;

#[derive(Clone)]
pub(crate) struct Metrics {
    claims: IntGaugeVec,
    cannot_grow: IntGaugeVec,
    blocked: IntGaugeVec,
    crash_looping: IntGaugeVec,
    ceiling: IntGaugeVec,
    steps: IntCounterVec,
    added: IntCounterVec,
}

impl Metrics {
    pub(crate) fn new(registry: &telemetry::Metrics) -> Result<Self> {
        let gauge = |name, help, labels| {
            registry.register(IntGaugeVec::new(Opts::new(name, help), labels)?)
        };
        let steps = Opts::new(
            "csi_resizer_autoscaler_steps_total",
            "Requests that the autoscaler has raised.",
        );
        let steps = registry.register(IntCounterVec::new(steps, &["reason"])?)?;
        for reason in Trigger::VARIANTS {
            steps.with_label_values(&[reason]);
        }
        let added = Opts::new(
            "csi_resizer_autoscaler_added_bytes_total",
            "The bytes that the autoscaler has added to requests.",
        );
        Ok(Self {
            added: registry.register(IntCounterVec::new(added, &["namespace", "storageclass"])?)?,
            claims: gauge(
                "csi_resizer_autoscaler_claims",
                "PVCs that the autoscaler looks after, in each state. A standby does not report it.",
                &["state"],
            )?,
            cannot_grow: gauge(
                "csi_resizer_autoscaler_cannot_grow",
                "1 for a PVC that is nearly full, or will be full within six hours, and cannot grow.",
                &["namespace", "persistentvolumeclaim", "cause"],
            )?,
            blocked: gauge(
                "csi_resizer_autoscaler_blocked",
                "1 for a PVC that has room, but cannot grow as its annotations ask.",
                &["namespace", "persistentvolumeclaim", "cause"],
            )?,
            crash_looping: gauge(
                "csi_resizer_autoscaler_crash_looping",
                "1 for a PVC that may be full, and has no stats because this pod keeps crashing.",
                &["namespace", "persistentvolumeclaim", "crashing_pod"],
            )?,
            ceiling: gauge(
                "csi_resizer_autoscaler_ceiling_seconds",
                "The time until a PVC needs more than its max-size, if that is within a week.",
                &["namespace", "persistentvolumeclaim"],
            )?,
            steps,
        })
    }

    pub(crate) fn count_step(&self, step: &Growth, namespace: &str, class: &str) {
        self.steps.with_label_values(&[step.trigger.as_str()]).inc();
        // That one lowers a request which has been counted.
        if !matches!(step.trigger, Trigger::SizeRefused(_)) {
            let added = self.added.with_label_values(&[namespace, class]);
            added.inc_by(step.to.saturating_sub(step.from));
        }
    }

    /// Sets the gauges at each scrape, until the result is dropped.
    pub(crate) fn sample(
        &self,
        registry: &telemetry::Metrics,
        inventory: &Arc<Mutex<Inventory>>,
    ) -> Arc<dyn Sampler> {
        let sampler = Arc::new(Gauges(self.clone(), inventory.clone()));
        registry.add_sampler(&sampler);
        sampler
    }

    fn reset(&self) {
        let gauges = [
            &self.claims,
            &self.cannot_grow,
            &self.blocked,
            &self.crash_looping,
            &self.ceiling,
        ];
        gauges.into_iter().for_each(IntGaugeVec::reset);
    }
}

struct Gauges(Metrics, Arc<Mutex<Inventory>>);

impl Sampler for Gauges {
    fn sample(&self, _: &telemetry::Metrics) {
        let Self(metrics, inventory) = self;
        metrics.reset();
        let (inventory, now) = (inventory.lock(), Timestamp::now().as_second());
        for (key, record) in &inventory.records {
            let Some(state) = record.state else { continue };
            let (namespace, name) = (key.namespace(), key.name());
            metrics.claims.with_label_values(&[state]).inc();
            match record.unmet_need {
                // The alert on `cannot_grow` calls the volume full, for every cause but a crash loop.
                Need::Suspected if state != Obstacle::CRASH_LOOP => {}
                Need::Urgent | Need::Suspected => metrics
                    .cannot_grow
                    .with_label_values(&[namespace, name, state])
                    .set(1),
                Need::Wanted => metrics
                    .blocked
                    .with_label_values(&[namespace, name, state])
                    .set(1),
                Need::None => {}
            }
            if (state == Obstacle::CRASH_LOOP || record.unmet_need == Need::Suspected)
                && let Some((pod, _)) = inventory.pods.of(key).find(|it| it.1.crash.is_some())
            {
                (metrics
                    .crash_looping
                    .with_label_values(&[namespace, name, pod.name()]))
                .set(1);
            }
            if let Some(time) = record.reaches_ceiling_at {
                (metrics.ceiling.with_label_values(&[namespace, name]))
                    .set((time.get() - now).max(0));
            }
        }
    }
}

/// A standby reports no claims.
impl Drop for Gauges {
    fn drop(&mut self) {
        self.0.reset();
    }
}
