//! `wait`: follows claims until each has its size and class.

use super::{
    Cluster, Error, Output, advice,
    facts::Facts,
    judge::Judge,
    render,
    report::{Report, State},
    targets::Selection,
    terminal::{self, Progress},
};
use crate::{
    api::{
        ApiError,
        watch::{Update, watcher},
    },
    decide::Stage,
    model::{Claim, Operation, Quantity},
};
use futures::StreamExt;
use kube_runtime::watcher::Event;
use serde_json::json;
use std::{
    pin::pin,
    process::ExitCode,
    time::{Duration, Instant},
};
use tokio::time::{timeout, timeout_at};

/// Pods, classes and Leases change without the claim, and a user may lack `watch`.
pub(super) const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// The first look gets this long, however short the timeout.
const FIRST_LOOK: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct Options {
    pub timeout: Duration,
    /// What each claim must request first. Another program may be about to make that edit.
    pub size: Option<Quantity>,
    pub class: Option<String>,
    /// For a script, in place of the progress and the explanation.
    pub output: Option<Output>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
enum Outcome {
    Done,
    Infeasible,
    TimedOut,
}

/// `selection` must read the claims live, since a cached copy could be from before the edit that
/// was just made.
pub(super) async fn wait(
    cluster: &Cluster,
    selection: impl Future<Output = Result<Selection, Error>>,
    options: &Options,
) -> Result<ExitCode, Error> {
    let started = Instant::now();
    let mut waiter = Waiter {
        cluster,
        options,
        selection: Selection::default(),
        reports: Vec::new(),
        progress: Progress::default(),
        trouble: None,
    };
    let first = timeout(options.timeout.max(FIRST_LOOK), async {
        waiter.selection = selection.await?;
        waiter.look().await
    });
    let outcome = match first
        .await
        .map_err(|_| "timed out: the API server does not answer")??
    {
        Some(outcome) => outcome,
        None => timeout(
            options.timeout.saturating_sub(started.elapsed()),
            waiter.follow(),
        )
        .await
        .unwrap_or(Ok(Outcome::TimedOut))?,
    };
    waiter.end(outcome)
}

struct Waiter<'a> {
    cluster: &'a Cluster,
    options: &'a Options,
    selection: Selection,
    /// At least one for each claim, with whether it needs no more waiting.
    reports: Vec<(Report, bool)>,
    progress: Progress,
    /// Why the last look failed.
    trouble: Option<Error>,
}

impl Waiter<'_> {
    async fn follow(&mut self) -> Result<Outcome, Error> {
        let versions = watcher::<Claim>(
            self.cluster.client.clone(),
            self.selection.collection(self.cluster),
        )
        .filter_map(async |update| match update {
            Update::Event(Event::InitApply(item) | Event::Apply(item)) => item.content,
            _ => None,
        });
        // One claim shows every stage. Many share each look, which takes several requests.
        let mut batches = pin!(versions.ready_chunks(if self.selection.claims.len() == 1 {
            1
        } else {
            1024
        }));
        loop {
            let (deadline, mut is_newer) = (tokio::time::Instant::now() + LOOK_AGAIN, false);
            while !is_newer && let Ok(Some(batch)) = timeout_at(deadline, batches.next()).await {
                batch
                    .into_iter()
                    .for_each(|version| is_newer |= self.take(version));
            }
            let look = async {
                if !is_newer {
                    self.read_again().await?;
                }
                self.look().await
            };
            self.trouble = match look.await {
                Ok(Some(outcome)) => return Ok(outcome),
                // An API server that is away for a moment is one more thing to wait for.
                Err(error) if !error.downcast_ref().is_some_and(ApiError::is_transient) => {
                    return Err(error);
                }
                other => other.err(),
            };
        }
    }

    /// Returns whether this is a newer version of one of the claims.
    fn take(&mut self, version: Claim) -> bool {
        let mut claims = self.selection.claims.iter_mut();
        let older =
            claims.find(|claim| claim.key == version.key && claim.version < version.version);
        older.map(|claim| *claim = version).is_some()
    }

    async fn read_again(&mut self) -> Result<(), Error> {
        for claim in &mut self.selection.claims {
            *claim = self.cluster.claim(claim.key.name()).await?;
        }
        Ok(())
    }

    /// Shows what is new. Returns the outcome once there is one.
    async fn look(&mut self) -> Result<Option<Outcome>, Error> {
        let (
            cluster,
            Selection {
                claims,
                scaled_down,
                ..
            },
        ) = (self.cluster, &self.selection);
        let facts = Facts::gather(&cluster.client, Some(&cluster.namespace), claims).await?;
        let judge = Judge {
            cluster,
            facts: &facts,
        };
        let mut reports = Vec::new();
        for claim in claims {
            // No kubelet acts on such a claim until its set is scaled up again.
            let rests = |state| {
                state == State::Unfinished(Stage::NodePending) && scaled_down.contains(&claim.key)
            };
            for report in self.reports_on(&judge, claim) {
                let is_over = report.state == State::Done || rests(report.state);
                reports.push((report, is_over));
            }
        }
        self.reports = reports;
        self.show(false)?;
        Ok(if self.reports.iter().any(|(report, _)| report.hopeless) {
            Some(Outcome::Infeasible)
        } else {
            self.reports
                .iter()
                .all(|(_, is_over)| *is_over)
                .then_some(Outcome::Done)
        })
    }

    fn reports_on(&self, judge: &Judge, claim: &Claim) -> Vec<Report> {
        let Options { size, class, .. } = self.options;
        let size = size.filter(|size| claim.request != *size && claim.resize.capacity < *size);
        let class = class
            .clone()
            .filter(|class| claim.class.as_ref() != Some(class));
        let awaited = [
            (Operation::Expand, "size", size.map(|it| it.to_string())),
            (Operation::Modify, "class", class),
        ];
        let awaited: Vec<_> = (awaited.into_iter())
            .filter_map(|(operation, flag, value)| {
                let advice = advice::not_requested(claim, flag, value.as_ref()?);
                Some(judge.plain(claim, operation, State::NotRequested, advice))
            })
            .collect();
        // Until the edit arrives, whatever the claim shows is about an earlier request.
        let reports = match awaited.is_empty() {
            false => awaited,
            true if claim.bound => judge.unfinished(claim),
            true => judge.explain(claim),
        };
        if reports.is_empty() {
            return vec![judge.plain(claim, Operation::Expand, State::Done, advice::done())];
        }
        reports
    }

    fn show(&mut self, last: bool) -> std::io::Result<()> {
        let lines = self
            .reports
            .iter()
            .map(|(report, is_over)| line(report, *is_over));
        match self.options.output {
            None => self.progress.show(lines.collect(), last),
            Some(_) => Ok(()),
        }
    }

    fn end(mut self, outcome: Outcome) -> Result<ExitCode, Error> {
        self.show(true)?;
        let is_to_blame = |(report, is_over): &(Report, bool)| {
            self.options.output.is_some()
                || report.hopeless
                || (outcome == Outcome::TimedOut && !is_over)
        };
        let reports: Vec<_> = self
            .reports
            .into_iter()
            .filter(is_to_blame)
            .map(|(report, _)| report)
            .collect();
        match self.options.output {
            Some(output) => terminal::print(&render::document(
                &json!({"result": outcome, "items": reports}),
                output,
            )?)?,
            None if outcome == Outcome::Done => {}
            None => terminal::print(&format!("\n{}", render::explanation(&reports)))?,
        }
        let trouble = self
            .trouble
            .map(|error| format!("; the last look failed: {error}"));
        match outcome {
            Outcome::Done => Ok(ExitCode::SUCCESS),
            Outcome::Infeasible => Err("the request is infeasible".into()),
            Outcome::TimedOut => Err(format!(
                "timed out after {:?}{}",
                self.options.timeout,
                trouble.unwrap_or_default()
            )
            .into()),
        }
    }
}

fn line(report: &Report, is_over: bool) -> String {
    let Report {
        namespace,
        name,
        operation,
        ..
    } = report;
    let [requested, actual] =
        [&report.requested, &report.actual].map(|it| it.as_deref().unwrap_or("none"));
    let news = match report.state {
        State::Done => {
            let class = report
                .class
                .as_ref()
                .map(|class| format!(" and class {class}"));
            format!("has {actual}{}", class.unwrap_or_default())
        }
        State::NotRequested => format!(
            "still requests {requested}: {}, waiting for user",
            report.painted_state()
        ),
        _ if is_over => {
            format!("is scaled down; its file system grows to {requested} when a pod mounts it")
        }
        _ => format!(
            "{} to {requested}: {}, waiting for {}",
            operation.as_str(),
            report.painted_state(),
            report.waiting_for().unwrap_or_default()
        ),
    };
    format!("{namespace}/{name} {news}")
}
