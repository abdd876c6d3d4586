//! `status`: lists the claims that have work left, or explains one.

use super::{
    Cluster, Error, Output, facts::Facts, find, judge::Judge, render, require_namespace, terminal,
};
use crate::{
    api::{
        path,
        watch::{self, Collection},
    },
    model::{Claim, ClaimKey},
};
use std::{io::Write, process::ExitCode};

pub async fn explain(cluster: &Cluster, key: &ClaimKey, output: Output) -> Result<ExitCode, Error> {
    let claim = find(&cluster.client, key).await?;
    let facts = Facts::about_one(&cluster.client, &claim).await?;
    let reports = Judge {
        cluster,
        facts: &facts,
    }
    .explain(&claim);
    terminal::print(&match output {
        Output::Json => render::json(&reports),
        Output::Text => render::explanation(&reports),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// In one namespace, or in all.
pub async fn list(
    cluster: &Cluster,
    namespace: Option<&str>,
    output: Output,
) -> Result<ExitCode, Error> {
    let (collection, mut claims) = (
        Collection::all(path::core(namespace, path::CLAIMS)),
        Vec::new(),
    );
    watch::list(&cluster.client, &collection, |claim: Claim| {
        claims.extend((!claim.is_settled()).then_some(claim))
    })
    .await?;
    if let Some(namespace) = namespace.filter(|_| claims.is_empty()) {
        require_namespace(&cluster.client, namespace).await?;
    }
    let facts = Facts::gather(&cluster.client, namespace, &claims).await?;
    let judge = Judge {
        cluster,
        facts: &facts,
    };
    let reports: Vec<_> = claims
        .iter()
        .flat_map(|claim| judge.unfinished(claim))
        .collect();
    match output {
        Output::Json => terminal::print(&render::json(&reports))?,
        Output::Text if reports.is_empty() => {
            let place = namespace.map_or("any namespace".into(), |namespace| {
                format!("namespace {namespace}")
            });
            writeln!(
                std::io::stderr(),
                "No claim is being resized or modified in {place}."
            )?;
        }
        Output::Text => {
            terminal::print(&render::table(&reports, namespace.is_none()))?;
            render::unread(&facts.unread)
                .iter()
                .try_for_each(|note| writeln!(std::io::stderr(), "{note}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
