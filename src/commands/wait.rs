//! `wait`: follows one claim until it has its size and class, for scripts.

use super::{Cluster, Error, facts::Facts, find, judge::Judge, render, report::Report, terminal};
use crate::{
    api::{
        ApiError, Client, path,
        watch::{Collection, Update, watcher},
    },
    model::{Claim, ClaimKey, text},
};
use futures::{Stream, StreamExt};
use kube_runtime::watcher::Event;
use std::{
    io::Write,
    pin::pin,
    process::ExitCode,
    time::{Duration, Instant},
};
use tokio::time::timeout;

/// Pods, classes and Leases change without the claim, and a user may lack `watch`.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// The first look gets this long, however short the timeout.
const FIRST_LOOK: Duration = Duration::from_secs(15);

pub async fn wait(cluster: &Cluster, key: ClaimKey, limit: Duration) -> Result<ExitCode, Error> {
    let (mut waiter, started) = (
        Waiter {
            cluster,
            claim: Claim::default(),
            reports: Vec::new(),
            shown: Vec::new(),
            trouble: None,
        },
        Instant::now(),
    );
    // A live read, since a cached one could be from before the edit that the script has just made.
    let first = timeout(limit.max(FIRST_LOOK), async {
        waiter.look(find(&cluster.client, &key).await?).await
    });
    if let Some(status) = first
        .await
        .map_err(|_| "timed out: the API server does not answer")??
    {
        return Ok(status);
    }
    let outcome = timeout(
        limit.saturating_sub(started.elapsed()),
        waiter.follow(versions(&cluster.client, &key)),
    )
    .await;
    let trouble = waiter
        .trouble
        .as_ref()
        .map(|error| format!("; the last look failed: {error}"))
        .unwrap_or_default();
    outcome.unwrap_or_else(|_| waiter.give_up(&format!("timed out after {limit:?}{trouble}")))
}

/// Every version of the claim, so that no stage passes unseen.
fn versions(client: &Client, key: &ClaimKey) -> impl Stream<Item = Claim> {
    let path = path::core(Some(key.namespace()), path::CLAIMS);
    watcher(
        client.clone(),
        Collection {
            path,
            fields: format!("metadata.name={}", key.name()),
        },
    )
    .filter_map(async |update| match update {
        Update::Event(Event::InitApply(item) | Event::Apply(item)) => item.content,
        _ => None,
    })
}

struct Waiter<'a> {
    cluster: &'a Cluster,
    claim: Claim,
    reports: Vec<Report>,
    shown: Vec<String>,
    trouble: Option<Error>,
}

impl Waiter<'_> {
    async fn follow(&mut self, versions: impl Stream<Item = Claim>) -> Result<ExitCode, Error> {
        let mut versions = pin!(versions);
        loop {
            let newer = match timeout(LOOK_AGAIN, versions.next()).await {
                Ok(Some(claim)) if claim.version <= self.claim.version => continue,
                Ok(Some(claim)) => Ok(claim),
                _ => find(&self.cluster.client, &self.claim.key).await,
            };
            let outcome = async { self.look(newer?).await };
            self.trouble = match outcome.await {
                Ok(Some(status)) => return Ok(status),
                // An API server that is away for a moment is one more thing to wait for.
                Err(error) if !error.downcast_ref().is_some_and(ApiError::is_transient) => {
                    return Err(error);
                }
                other => other.err(),
            };
        }
    }

    /// Shows what is new. Returns the exit status once there is one.
    async fn look(&mut self, claim: Claim) -> Result<Option<ExitCode>, Error> {
        self.claim = claim;
        let Claim {
            key,
            resize,
            modify,
            ..
        } = &self.claim;
        let facts = Facts::gather(
            &self.cluster.client,
            Some(key.namespace()),
            std::slice::from_ref(&self.claim),
        )
        .await?;
        let judge = Judge {
            cluster: self.cluster,
            facts: &facts,
        };
        self.reports = if self.claim.bound {
            judge.unfinished(&self.claim)
        } else {
            judge.explain(&self.claim)
        };
        if self.reports.is_empty() {
            let class = modify
                .current
                .as_deref()
                .map(|class| format!(" and class {}", text::printable(class)));
            terminal::print(&format!(
                "{key} has {}{}",
                resize.capacity,
                class.unwrap_or_default()
            ))?;
            return Ok(Some(ExitCode::SUCCESS));
        }
        let stages: Vec<_> = self.reports.iter().map(stage).collect();
        for line in stages.iter().filter(|line| !self.shown.contains(line)) {
            terminal::print(line)?;
        }
        self.shown = stages;
        self.reports
            .iter()
            .any(|report| report.hopeless)
            .then(|| self.give_up("the request is infeasible"))
            .transpose()
    }

    fn give_up(&self, why: &str) -> Result<ExitCode, Error> {
        terminal::print(&format!("\n{}", render::explanation(&self.reports)))?;
        writeln!(std::io::stderr(), "error: {why}")?;
        Ok(ExitCode::FAILURE)
    }
}

fn stage(report: &Report) -> String {
    let Report {
        namespace,
        name,
        operation,
        ..
    } = report;
    let (wish, party) = (
        report.requested.as_deref().unwrap_or("none"),
        report.waiting_for().unwrap_or_default(),
    );
    format!(
        "{namespace}/{name} {} to {wish}: {}, waiting for {party}",
        operation.as_str(),
        report.painted_state()
    )
}
