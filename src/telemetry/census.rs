//! Counts the leader's unfinished claims by state, at each scrape.

use super::metrics::{Family, Reign};
use crate::decide::{Operation, Stage, Standing};
use k8s_openapi::jiff::Timestamp;
use prometheus::{GaugeVec, Result};

pub struct Census {
    claims: GaugeVec,
    oldest: GaugeVec,
}

impl Census {
    pub(super) fn new(family: &Family) -> Result<Self> {
        let labels = ["driver_name", "operation", "state"];
        let oldest = "How long the oldest claim in each state has been there.";
        Ok(Self {
            claims: family.gauge(
                "csi_resizer_claims",
                "Claims with unfinished work. Only the leader reports it.",
                &labels,
            )?,
            oldest: family.gauge("csi_resizer_oldest_claim_age_seconds", oldest, &labels)?,
        })
    }

    /// A standby reports nothing, so that a sum over replicas counts each claim once.
    pub(super) fn take(&self, reign: Option<&Reign>) {
        self.claims.reset();
        self.oldest.reset();
        let Some(Reign { driver, cache, rules, .. }) = reign else { return };
        let gauges = |operation: Operation, stage: Stage| {
            let labels = [&**driver, operation.as_str(), stage.as_str()];
            (self.claims.with_label_values(&labels), self.oldest.with_label_values(&labels))
        };
        let (cache, now) = (cache.lock(), Timestamp::now().as_second());
        for operation in Operation::BOTH {
            Stage::ALL.into_iter().for_each(|stage| drop(gauges(operation, stage)));
            let views = cache.claims().filter_map(|claim| Some(cache.view(rules, claim, cache.volume_of(claim)?)));
            for standing in views.filter_map(|view| Standing::of(operation, &view)) {
                let (count, oldest) = gauges(operation, standing.stage);
                count.inc();
                oldest.set(oldest.get().max(standing.since.map_or(0, |since| now.saturating_sub(since)) as f64));
            }
        }
    }
}
