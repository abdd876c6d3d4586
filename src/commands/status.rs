//! `status`: lists the claims that have work left, or tells about those that are named.

mod follow;

use super::{
    Cluster, Error, Output, Target, Targets,
    facts::Facts,
    judge::Judge,
    render::{self, Table},
    report::Report,
    terminal,
};
use crate::{
    api::{
        path,
        watch::{self, Collection},
    },
    model::Claim,
};
use follow::{Follower, essence};
use serde_json::json;
use std::{collections::HashSet, process::ExitCode};

#[derive(Debug)]
pub struct Options {
    pub all_namespaces: bool,
    pub watch: bool,
    pub output: Output,
}

pub async fn status(
    cluster: &Cluster,
    targets: &Targets,
    options: &Options,
) -> Result<ExitCode, Error> {
    let namespace = (!options.all_namespaces).then_some(cluster.namespace.as_str());
    let mut collection = Collection {
        labels: targets.selector.clone().unwrap_or_default(),
        ..Collection::all(path::core(namespace, path::CLAIMS))
    };
    // With no target, the claims that have no work are left out.
    let (mut claims, shows_settled) = (Vec::new(), targets.selector.is_some());
    let facts = if targets.named.is_empty() {
        watch::list(&cluster.client, &collection, |claim: Claim| {
            claims.extend((shows_settled || !claim.is_settled()).then_some(claim))
        })
        .await?;
        if namespace.is_some() && claims.is_empty() {
            cluster.require_namespace().await?;
        }
        Facts::gather(&cluster.client, namespace, &claims).await?
    } else {
        let selection = targets.select(cluster).await?;
        (collection, claims) = (selection.collection(cluster), selection.claims);
        Facts::in_depth(cluster, &claims).await?
    };
    let judge = Judge {
        cluster,
        facts: &facts,
    };
    let is_targeted = shows_settled || !targets.named.is_empty();
    let reports: Vec<_> = (claims.iter())
        .flat_map(|claim| {
            if is_targeted {
                judge.explain(claim)
            } else {
                judge.unfinished(claim)
            }
        })
        .collect();

    let mut printer = Printer {
        output: options.output,
        explains: matches!(targets.named[..], [Target::Claim(_)])
            && options.output == Output::Text
            && !options.watch,
        table: Table::new(options.all_namespaces, options.output),
    };
    let is_document = matches!(options.output, Output::Json | Output::Yaml);
    if reports.is_empty() && !is_document {
        let place = namespace.map_or("any namespace".into(), |it| format!("namespace {it}"));
        terminal::note(&match &targets.selector {
            Some(selector) => format!("No claim matches {selector} in {place}."),
            None => format!("No claim is being resized or modified in {place}."),
        });
    } else {
        terminal::print(&printer.text(&reports)?)?;
    }
    if !is_document && !printer.explains {
        render::unread(&facts.unread).inspect(|note| terminal::note(note));
    }
    if options.watch {
        let named: HashSet<_> = claims.iter().map(|claim| claim.key.clone()).collect();
        let follower = Follower {
            cluster,
            namespace,
            printer,
            claims: claims
                .into_iter()
                .map(|claim| (claim.key.clone(), claim))
                .collect(),
            shown: reports.iter().map(essence).collect(),
        };
        let is_wanted = |claim: &Claim| match &targets.named[..] {
            [] => shows_settled || !claim.is_settled(),
            _ => named.contains(&claim.key),
        };
        follower.follow(collection, is_wanted).await?;
    }
    Ok(ExitCode::SUCCESS)
}

struct Printer {
    output: Output,
    /// One claim gets an explanation in place of a table.
    explains: bool,
    table: Table,
}

impl Printer {
    fn text(&mut self, reports: &[Report]) -> Result<String, Error> {
        Ok(match self.output {
            Output::Text if self.explains => render::explanation(reports),
            Output::Text | Output::Wide => self.table.rows(reports),
            Output::Name => render::names(reports),
            Output::Json | Output::Yaml => {
                render::document(&json!({"items": reports}), self.output)?
            }
        })
    }
}
