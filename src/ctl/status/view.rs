//! Chooses the reports to print, and with `--watch`, goes on to print each change.

use super::Options;
use crate::{
    ctl::{
        Error,
        cluster::Cluster,
        explain::{Judge, Report, render},
        gather::Gatherer,
        terminal::{self, Output, output, table::Table},
    },
    model::ObjectKey,
};
use serde_json::json;
use std::collections::{HashMap, HashSet};

pub(crate) struct View<'a> {
    cluster: &'a Cluster,
    options: &'a Options,
    /// The claims that were named, if any were.
    order: Vec<ObjectKey>,
    /// Those to show though they have no work.
    troubled: HashSet<ObjectKey>,
    /// For each claim, the essence of its reports when they were last printed.
    shown: HashMap<ObjectKey, HashSet<String>>,
    table: Table,
}

impl<'a> View<'a> {
    pub(crate) fn new(
        cluster: &'a Cluster,
        options: &'a Options,
        order: Vec<ObjectKey>,
        troubled: HashSet<ObjectKey>,
    ) -> Self {
        Self {
            cluster,
            options,
            order,
            troubled,
            shown: HashMap::new(),
            table: render::table(options.output),
        }
    }

    /// Runs until the reader of its output has gone.
    pub(crate) async fn follow(&mut self, gatherer: &mut Gatherer<'_>) -> Result<(), Error> {
        let mut told = None;
        loop {
            gatherer.next().await;
            let trouble = gatherer
                .complete()
                .await
                .err()
                .or(gatherer.trouble().cloned());
            match &trouble {
                Some(error) if error.is_forbidden() => return Err(error.clone().into()),
                Some(error) if told != trouble => {
                    terminal::remark("", &format!("Cannot watch PVCs: {error}"))
                }
                Some(_) => {}
                None => {
                    let reports = self.news(gatherer);
                    if !reports.is_empty() && !terminal::print_if_read(&self.text(&reports)?)? {
                        return Ok(());
                    }
                }
            }
            told = trouble;
        }
    }

    /// The reports that have not been printed as they are now.
    pub(crate) fn news(&mut self, gatherer: &Gatherer) -> Vec<Report> {
        let judge = Judge::new(&gatherer.facts, &self.cluster.rules, &self.cluster.flags);
        let all = &gatherer.facts.claims.objects;
        let claims: Vec<_> = match &self.order[..] {
            [] => all.values().collect(),
            named => named.iter().filter_map(|key| all.get(key)).collect(),
        };
        let is_targeted = !self.order.is_empty() || self.options.targets.selector.is_some();
        let before = std::mem::take(&mut self.shown);
        let mut news = Vec::new();
        for claim in claims {
            let mut reports = judge.unfinished(claim);
            let stays = is_targeted || !reports.is_empty();
            let shown = before.get(&claim.key);
            // A claim that has just finished is shown once more.
            if reports.is_empty()
                && (is_targeted || shown.is_some() || self.troubled.contains(&claim.key))
            {
                reports = judge.explain(claim);
            }
            if stays {
                self.shown
                    .insert(claim.key.clone(), reports.iter().map(essence).collect());
            }
            news.extend(
                reports
                    .into_iter()
                    .filter(|it| !shown.is_some_and(|all| all.contains(&essence(it)))),
            );
        }
        news
    }

    pub(crate) fn text(&mut self, reports: &[Report]) -> Result<String, Error> {
        let output = self.options.output;
        let row = |report| render::row(report, self.options.targets.all_namespaces, output);
        Ok(match output {
            Output::Text | Output::Wide => self
                .table
                .lines(&reports.iter().map(row).collect::<Vec<_>>())
                .join("\n"),
            Output::Name => {
                let claims = reports.chunk_by(|a, b| a.key() == b.key());
                output::names(claims.map(|same| same[0].name.as_str()))
            }
            Output::Json => output::document(&json!({"items": reports}), output)?,
            Output::Yaml => format!(
                "---\n{}",
                output::document(&json!({"items": reports}), output)?
            ),
        })
    }
}

/// What must differ for a report to be printed again. Its age does not count.
fn essence(report: &Report) -> String {
    let sizes = [&report.requested, &report.allocated, &report.actual];
    let standing = (
        report.operation,
        report.state,
        report.cause,
        report.waiting_for(),
    );
    format!("{sizes:?} {standing:?}")
}
