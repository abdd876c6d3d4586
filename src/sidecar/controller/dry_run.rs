//! `--dry-run`: logs what a leader would do. It has no Term, so it cannot write or call.

use super::{Resizer, metrics::sample_claims};
use crate::{
    k8s::client::path,
    model::{Operation, Uid},
    sidecar::plan::preview,
    telemetry::Metrics,
};
use futures::{StreamExt, channel::mpsc};
use std::{collections::HashMap, sync::Arc};
use tracing::{info, warn};

impl Resizer {
    /// Runs until `stop`.
    pub(crate) async fn dry_run(&self, stop: impl Future) {
        info!(driver = %self.driver.info.name, "Dry run: watching PVCs, and changing nothing");
        let Self {
            driver,
            cache,
            settings,
            ..
        } = self.clone();
        let claims = Arc::new(move |metrics: &Metrics| {
            sample_claims(metrics, &driver.info.name, &cache.lock(), &settings.rules);
        });
        self.metrics.add_sampler(&claims);

        let (trigger, mut triggers) = mpsc::unbounded();
        self.cache.lock().subscribe(trigger);
        let mut logged = HashMap::<Uid, Vec<String>>::new();
        let follow = async {
            while let Some(uid) = triggers.next().await {
                self.read_placeholder(&uid).await;
                let steps = self.log_steps(&uid, &logged.remove(&uid).unwrap_or_default());
                if !self.cache.lock().release(&uid) {
                    logged.insert(uid, steps);
                }
            }
        };
        tokio::select! {
            _ = stop => {}
            () = follow => {}
        }
        self.cache.lock().unsubscribe();
    }

    /// The cache holds only a placeholder for a settled claim whose volume is still annotated.
    async fn read_placeholder(&self, uid: &Uid) {
        let Some(claim) = self
            .cache
            .lock()
            .claim(uid)
            .filter(|claim| claim.is_placeholder())
        else {
            return;
        };
        match self.client.read(path::claim(&claim.key)).await {
            Ok(reply) => self.cache.lock().claim_reply(&claim, reply),
            Err(error) => warn!(claim = %claim.key, %error, "Cannot read a PVC"),
        }
    }

    /// Logs the claim's next steps, less those `logged` last time, and returns them all.
    fn log_steps(&self, uid: &Uid, logged: &[String]) -> Vec<String> {
        let cache = self.cache.lock();
        let claim = cache.claim(uid).filter(|claim| !claim.is_placeholder());
        let Some((volume, claim)) = claim.and_then(|claim| Some((cache.volume_of(&claim)?, claim)))
        else {
            return Vec::new();
        };
        let view = cache.view(&self.settings.rules, &claim, &volume);
        let steps = Operation::BOTH
            .map(|operation| preview(operation, &view))
            .concat();
        for step in steps.iter().filter(|step| !logged.contains(step)) {
            info!(claim = %claim.key, "{step}");
        }
        steps
    }
}
