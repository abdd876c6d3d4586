//! `wait`: follows claims until each has its size and class.

mod goal;
mod nudge;
mod refusals;

pub(crate) use goal::{Goal, Standing};

use super::{
    cluster::{AT_ONCE, Cluster, Targets, follow::Mode, selection::select},
    explain::{Judge, Report, State, render},
    gather::{Gatherer, WhichClaims},
};
use crate::{
    ctl::{
        Error,
        terminal::{self, LiveLines, Output, output},
    },
    model::{ObjectKey, Quantity, go},
    sidecar::plan::Stage,
    sizing::parse::{self, sizes},
};
use futures::{StreamExt, stream};
use refusals::Refusals;
use serde_json::json;
use std::{
    collections::{HashMap, HashSet},
    process::ExitCode,
    time::Duration,
};
use tokio::time::{Instant, timeout, timeout_at};

/// The first look gets this long, however short the timeout.
const FIRST_LOOK: Duration = Duration::from_secs(15);
const NO_ANSWER: &str = "timed out: the API server does not answer";

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub targets: Targets,
    /// First wait until each PVC requests this size, or has it
    #[arg(long, value_parser = sizes::size)]
    pub size: Option<Quantity>,
    /// First wait until each PVC requests this VolumeAttributesClass
    #[arg(long, value_name = "NAME", value_parser = parse::name)]
    pub class: Option<String>,
    /// How long to wait; 0 checks once
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = go::duration)]
    pub timeout: Duration,
    /// Print only the result, for a script
    #[arg(short, long, value_name = "FORMAT", value_parser = Output::document_parser())]
    pub output: Option<Output>,
}

pub(super) async fn wait(cluster: &Cluster, options: &Options) -> Result<ExitCode, Error> {
    let started = Instant::now();
    let selection = select(cluster, &options.targets, &[]);
    let selection = timeout(options.timeout.max(FIRST_LOOK), selection)
        .await
        .map_err(|_| NO_ANSWER)??;
    let goals = selection.claims.iter().map(|selected| {
        let goal = Goal {
            size: options.size,
            class: options.class.clone().map(Some),
            is_own_edit: false,
            is_scaled_down: selected.is_scaled_down(),
        };
        (selected.claim.key.clone(), goal)
    });
    let waiter = Waiter {
        cluster,
        namespace: options.targets.namespace(cluster),
        goals: goals.collect(),
        started,
        timeout: options.timeout,
        shows_progress: options.output.is_none(),
    };
    let ending = waiter.run().await?;
    match options.output {
        Some(output) => {
            let reports: Vec<_> = ending.standings.iter().map(|it| &it.report).collect();
            let result =
                json!({"result": ending.outcome.as_ref(), "items": reports, "error": ending.error});
            output::print_document(&result, output)?;
        }
        None if ending.outcome == Outcome::Done => {}
        None => terminal::print(&format!("\n{}", ending.explanation()))?,
    }
    Ok(ending
        .error
        .map_or(ExitCode::SUCCESS, |error| terminal::fail(&error)))
}

pub(crate) struct Waiter<'a> {
    pub cluster: &'a Cluster,
    /// Of all the claims, if they have one.
    pub namespace: Option<&'a str>,
    pub goals: Vec<(ObjectKey, Goal)>,
    pub started: Instant,
    pub timeout: Duration,
    pub shows_progress: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::AsRefStr)]
pub(crate) enum Outcome {
    Done,
    Infeasible,
    TimedOut,
}

pub(crate) struct Ending {
    pub outcome: Outcome,
    pub standings: Vec<Standing>,
    pub error: Option<String>,
}

/// What lasts from one look to the next.
#[derive(Default)]
struct Looks {
    standings: Vec<Standing>,
    progress: LiveLines,
    /// Why the last look failed.
    trouble: Option<String>,
    /// The claims whose pod has been annotated.
    nudged: HashSet<ObjectKey>,
    may_not_nudge: bool,
    refusals: HashMap<ObjectKey, Refusals>,
}

impl Waiter<'_> {
    pub(crate) async fn run(&self) -> Result<Ending, Error> {
        let mut looks = Looks::default();
        let first = async {
            let keys = self.goals.iter().map(|(key, _)| key.clone()).collect();
            let mut gatherer = Gatherer::new(self.cluster, self.namespace, Mode::Follow);
            gatherer.read_claims(WhichClaims::Named(keys)).await?;
            gatherer.complete().await?;
            let outcome = self.look(&gatherer, &mut looks).await?;
            Ok::<_, Error>((gatherer, outcome))
        };
        let first = timeout(self.timeout.max(FIRST_LOOK), first).await;
        let (mut gatherer, outcome) = first.map_err(|_| NO_ANSWER)??;
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => {
                let rest = timeout_at(
                    self.started + self.timeout,
                    self.follow(&mut gatherer, &mut looks),
                );
                rest.await.unwrap_or(Ok(Outcome::TimedOut))?
            }
        };
        self.show(&mut looks, true);
        let mut hopeless = looks.standings.iter().filter(|it| it.report.hopeless);
        let error = match outcome {
            Outcome::Done => None,
            Outcome::Infeasible if hopeless.all(|it| it.report.state == State::NotRequested) => {
                Some("someone else has changed the request".into())
            }
            Outcome::Infeasible => Some("the request is infeasible".into()),
            Outcome::TimedOut => {
                let trouble = looks
                    .trouble
                    .map(|error| format!("; the last read failed: {error}"));
                Some(format!(
                    "timed out after {:?}{}",
                    self.timeout,
                    trouble.unwrap_or_default()
                ))
            }
        };
        Ok(Ending {
            outcome,
            standings: looks.standings,
            error,
        })
    }

    /// An API server that is away for a moment is one more thing to wait for.
    async fn follow(
        &self,
        gatherer: &mut Gatherer<'_>,
        looks: &mut Looks,
    ) -> Result<Outcome, Error> {
        loop {
            gatherer.next().await;
            let failure = gatherer
                .complete()
                .await
                .err()
                .or(gatherer.trouble().cloned());
            looks.trouble = failure.as_ref().map(ToString::to_string);
            match failure {
                Some(error) if error.is_forbidden() => return Err(error.into()),
                Some(_) => {}
                None => {
                    if let Some(outcome) = self.look(gatherer, looks).await? {
                        return Ok(outcome);
                    }
                }
            }
        }
    }

    /// Shows what is new. Returns the outcome once there is one.
    async fn look(
        &self,
        gatherer: &Gatherer<'_>,
        looks: &mut Looks,
    ) -> Result<Option<Outcome>, Error> {
        let judge = Judge::new(&gatherer.facts, &self.cluster.rules, &self.cluster.flags);
        let mut standings = Vec::new();
        let mut pods = HashSet::new();
        for (key, goal) in &self.goals {
            let Some(claim) = gatherer.facts.claims.objects.get(key) else {
                return Err(
                    format!("no PVC {} in namespace {}", key.name(), key.namespace()).into(),
                );
            };
            let mut own = goal.standings(&judge, claim);
            let refusals = looks.refusals.entry(key.clone()).or_default();
            refusals.excuse(&judge, claim, &mut own, Instant::now());
            let awaits_kubelet = own
                .iter()
                .any(|it| it.report.state == State::Unfinished(Stage::NodePending));
            if goal.is_own_edit
                && awaits_kubelet
                && let Some((pod, _)) = judge.user_of(claim)
                && looks.nudged.insert(key.clone())
            {
                pods.insert(pod);
            }
            standings.extend(own);
        }
        looks.standings = standings;
        self.show(looks, false);
        if !looks.may_not_nudge {
            let nudge = |pod| nudge::nudge(&self.cluster.client, pod, gatherer.facts.now);
            let replies: Vec<_> = stream::iter(pods)
                .map(nudge)
                .buffer_unordered(AT_ONCE)
                .collect()
                .await;
            // Kubelet gets there unaided, so a failure only costs time.
            looks.may_not_nudge = replies
                .iter()
                .any(|it| it.as_ref().is_err_and(|error| error.is_forbidden()));
        }
        if looks.standings.iter().any(|it| it.report.hopeless) {
            return Ok(Some(Outcome::Infeasible));
        }
        Ok(looks
            .standings
            .iter()
            .all(|it| it.is_over)
            .then_some(Outcome::Done))
    }

    /// Output that cannot be written is no reason to stop waiting.
    fn show(&self, looks: &mut Looks, last: bool) {
        if self.shows_progress {
            let lines = looks.standings.iter().map(Standing::line).collect();
            looks.progress.show(lines, last).ok();
        }
    }
}

impl Ending {
    /// Of the claims that are to blame.
    pub(crate) fn explanation(&self) -> String {
        let is_to_blame = |it: &&Standing| {
            it.report.hopeless || (self.outcome == Outcome::TimedOut && !it.is_over)
        };
        let reports: Vec<Report> = self
            .standings
            .iter()
            .filter(is_to_blame)
            .map(|it| it.report.clone())
            .collect();
        render::explanation(&reports, terminal::width())
    }
}
