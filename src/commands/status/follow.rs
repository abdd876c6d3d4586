//! `status --watch`: prints each report again when it changes.

use super::Printer;
use crate::{
    api::watch::{Collection, Update, watcher},
    commands::{
        Cluster, Error, Output, facts::Facts, judge::Judge, report::Report, terminal,
        wait::LOOK_AGAIN,
    },
    model::{Claim, ClaimKey},
};
use futures::StreamExt;
use kube_runtime::watcher::Event;
use std::{
    collections::{BTreeMap, HashSet},
    io::{ErrorKind, Write},
    pin::pin,
};
use tokio::time::timeout;

pub struct Follower<'a> {
    pub cluster: &'a Cluster,
    pub namespace: Option<&'a str>,
    pub printer: Printer,
    pub claims: BTreeMap<ClaimKey, Claim>,
    /// The essence of each report that was last printed.
    pub shown: HashSet<String>,
}

impl Follower<'_> {
    /// Runs until the reader of its output has gone.
    pub async fn follow(
        mut self,
        collection: Collection,
        is_wanted: impl Fn(&Claim) -> bool,
    ) -> Result<(), Error> {
        let mut batches =
            pin!(watcher::<Claim>(self.cluster.client.clone(), collection).ready_chunks(1024));
        let mut unlisted = HashSet::new();
        loop {
            let batch = timeout(LOOK_AGAIN, batches.next()).await.ok().flatten();
            let mut is_changed = batch.is_none();
            for update in batch.unwrap_or_default() {
                match update {
                    Update::Event(Event::Init) => unlisted = self.claims.keys().cloned().collect(),
                    Update::Event(Event::InitDone) => {
                        self.claims.retain(|key, _| !unlisted.contains(key))
                    }
                    Update::Event(Event::InitApply(item) | Event::Apply(item)) => {
                        // A claim that has just finished is shown once more.
                        let is_shown = |claim: &Claim| {
                            is_wanted(claim) || self.claims.contains_key(&claim.key)
                        };
                        if let Some(claim) = item.content.filter(is_shown) {
                            unlisted.remove(&claim.key);
                            self.claims.insert(claim.key.clone(), claim);
                            is_changed = true;
                        }
                    }
                    Update::Event(Event::Delete(item)) => self
                        .claims
                        .retain(|_, claim| claim.uid != item.identity.uid),
                    Update::Failing { error, .. } if error.is_forbidden() => {
                        return Err(error.into());
                    }
                    Update::Failing { error, .. } => {
                        terminal::note(&format!("Cannot watch claims: {error}"))
                    }
                    Update::Watching => {}
                }
            }
            if is_changed && let Some(text) = self.news().await? {
                match writeln!(std::io::stdout(), "{text}") {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                    written => written?,
                }
                self.claims.retain(|_, claim| is_wanted(claim));
            }
        }
    }

    async fn news(&mut self) -> Result<Option<String>, Error> {
        let claims: Vec<_> = self.claims.values().cloned().collect();
        let facts = match Facts::gather(&self.cluster.client, self.namespace, &claims).await {
            // The watch tells of an outage that lasts.
            Err(error) if error.is_transient() => return Ok(None),
            facts => facts?,
        };
        let judge = Judge {
            cluster: self.cluster,
            facts: &facts,
        };
        let mut reports: Vec<_> = claims
            .iter()
            .flat_map(|claim| judge.explain(claim))
            .collect();
        let before = std::mem::replace(&mut self.shown, reports.iter().map(essence).collect());
        reports.retain(|report| !before.contains(&essence(report)));
        if reports.is_empty() {
            return Ok(None);
        }
        let separator = if self.printer.output == Output::Yaml {
            "---\n"
        } else {
            ""
        };
        Ok(Some(format!("{separator}{}", self.printer.text(&reports)?)))
    }
}

/// What must differ for a report to be printed again. Its age does not count.
pub fn essence(report: &Report) -> String {
    let Report {
        namespace,
        name,
        operation,
        requested,
        allocated,
        actual,
        state,
        cause,
        ..
    } = report;
    let party = report.waiting_for();
    format!(
        "{:?}",
        (
            namespace, name, operation, requested, allocated, actual, state, cause, party
        )
    )
}
