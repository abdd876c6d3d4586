//! `wait`: follows one claim until it has its size and class, for scripts.

use super::{Cluster, Failure, find, render, report::Report, survey::Survey, terminal};
use crate::{
    cluster::{
        ApiError, Client,
        watch::{self, Change},
    },
    model::{Claim, ClaimKey, text},
    telemetry::{Concern, Health},
};
use std::{
    convert::Infallible,
    io::Write,
    process::ExitCode,
    time::{Duration, Instant},
};
use tokio::{sync::mpsc, time::timeout};

/// Pods, classes and Leases change without the claim, and a user may lack `watch`.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// The first look gets this long, however short the timeout.
const FIRST_LOOK: Duration = Duration::from_secs(15);

pub async fn wait(cluster: &Cluster, key: ClaimKey, limit: Duration) -> Result<ExitCode, Failure> {
    let (mut vigil, started) = (
        Vigil { cluster, claim: Claim::default(), reports: Vec::new(), shown: Vec::new(), trouble: None },
        Instant::now(),
    );
    // A live read, since a cached one could be from before the edit that the script has just made.
    let first = timeout(limit.max(FIRST_LOOK), async { vigil.look(find(&cluster.client, &key).await?).await });
    if let Some(status) = first.await.map_err(|_| "timed out: the API server does not answer")?? {
        return Ok(status);
    }
    let (changed, versions) = mpsc::unbounded_channel();
    let outcome = tokio::select! {
        never = follow(&cluster.client, &key, changed) => match never {},
        outcome = timeout(limit.saturating_sub(started.elapsed()), vigil.keep(versions)) => outcome,
    };
    let trouble = vigil.trouble.as_ref().map(|error| format!("; the last look failed: {error}")).unwrap_or_default();
    outcome.unwrap_or_else(|_| vigil.give_up(&format!("timed out after {limit:?}{trouble}")))
}

/// Every version of the claim, so that no stage passes unseen.
async fn follow(client: &Client, key: &ClaimKey, changed: mpsc::UnboundedSender<Claim>) -> Infallible {
    let pass_on = |change| {
        if let Change::Put(_, claim) = change {
            changed.send(claim).ok();
        }
    };
    watch::follow(client, &Health::default(), Concern::Claims, Some(key), pass_on).await
}

struct Vigil<'a> {
    cluster: &'a Cluster,
    claim: Claim,
    reports: Vec<Report>,
    shown: Vec<String>,
    trouble: Option<Failure>,
}

impl Vigil<'_> {
    async fn keep(&mut self, mut versions: mpsc::UnboundedReceiver<Claim>) -> Result<ExitCode, Failure> {
        loop {
            let newer = match timeout(LOOK_AGAIN, versions.recv()).await {
                Ok(Some(claim)) if claim.version <= self.claim.version => continue,
                Ok(Some(claim)) => Ok(claim),
                _ => find(&self.cluster.client, &self.claim.key).await,
            };
            let outcome = async { self.look(newer?).await };
            self.trouble = match outcome.await {
                Ok(Some(status)) => return Ok(status),
                // An API server that is away for a moment is one more thing to wait for.
                Err(error) if !error.downcast_ref().is_some_and(ApiError::is_transient) => return Err(error),
                other => other.err(),
            };
        }
    }

    /// Shows what is new. Returns the exit status once there is one.
    async fn look(&mut self, claim: Claim) -> Result<Option<ExitCode>, Failure> {
        self.claim = claim;
        let Claim { key, resize, modify, .. } = &self.claim;
        let mut survey = Survey::new(self.cluster, Some(key.namespace()));
        self.reports =
            if self.claim.bound { survey.unfinished(&self.claim).await? } else { survey.explain(&self.claim).await? };
        if self.reports.is_empty() {
            let class = modify.current.as_deref().map(|class| format!(" and class {}", text::printable(class)));
            terminal::print(&format!("{key} has {}{}", resize.capacity, class.unwrap_or_default()))?;
            return Ok(Some(ExitCode::SUCCESS));
        }
        let stages: Vec<_> = self.reports.iter().map(stage).collect();
        for line in stages.iter().filter(|line| !self.shown.contains(line)) {
            terminal::print(line)?;
        }
        self.shown = stages;
        self.reports.iter().any(|report| report.hopeless).then(|| self.give_up("the request is infeasible")).transpose()
    }

    fn give_up(&self, why: &str) -> Result<ExitCode, Failure> {
        terminal::print(&format!("\n{}", render::explanation(&self.reports)))?;
        writeln!(std::io::stderr(), "error: {why}")?;
        Ok(ExitCode::FAILURE)
    }
}

fn stage(report: &Report) -> String {
    let Report { namespace, name, operation, .. } = report;
    let (wish, party) = (report.requested.as_deref().unwrap_or("none"), report.waiting_for().unwrap_or_default());
    format!("{namespace}/{name} {} to {wish}: {}, waiting for {party}", operation.as_str(), report.painted_state())
}
