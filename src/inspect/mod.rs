//! The subcommands that answer "why is my volume not growing?". None of them changes anything.

mod advice;
mod doctor;
mod leadership;
mod rbac;
mod render;
mod report;
mod survey;
mod terminal;
mod wait;

pub use doctor::doctor;

use crate::{
    cli::{Output, Query, Question},
    cluster::{Client, config, watch},
    model::{Claim, ClaimKey, text},
    telemetry::Metrics,
};
use std::{io::Write, process::ExitCode, sync::Arc};
use survey::Survey;

type Failure = Box<dyn std::error::Error>;

pub async fn answer(query: Query) -> ExitCode {
    try_answer(query).await.unwrap_or_else(|error| {
        writeln!(std::io::stderr(), "error: {}", text::printable(&error.to_string())).ok();
        ExitCode::FAILURE
    })
}

async fn try_answer(query: Query) -> Result<ExitCode, Failure> {
    let config = config::like_kubectl(query.kubeconfig.as_deref(), query.context.as_deref()).await?;
    let namespace = query.namespace.unwrap_or_else(|| config.default_namespace.clone());
    let client = Client::new(config, None, Arc::new(Metrics::new()?)).await?;
    match query.question {
        Question::Wait { claim, timeout } => wait::wait(&client, ClaimKey::new(&namespace, &claim), timeout).await,
        Question::Status { claim: Some(name), output, .. } => {
            let claim = find(&client, &ClaimKey::new(&namespace, &name)).await?;
            let reports = Survey::new(&client, Some(&namespace)).explain(&claim).await?;
            terminal::print(&if output == Output::Json {
                render::json(&reports)
            } else {
                render::explanation(&reports)
            })
        }
        Question::Status { claim: None, all_namespaces, output } => {
            list(&client, (!all_namespaces).then_some(&namespace), output).await
        }
    }
}

async fn list(client: &Client, namespace: Option<&str>, output: Output) -> Result<ExitCode, Failure> {
    let mut claims = Vec::new();
    watch::list(client, namespace, |claim: Claim| claims.extend((!claim.is_settled()).then_some(claim))).await?;
    let (mut survey, mut reports) = (Survey::new(client, namespace), Vec::new());
    for claim in &claims {
        reports.extend(survey.unfinished(claim).await?);
    }
    match output {
        Output::Json => terminal::print(&render::json(&reports)),
        Output::Text if reports.is_empty() => {
            let place = namespace.map_or("any namespace".into(), |namespace| format!("namespace {namespace}"));
            writeln!(std::io::stderr(), "No claim is being resized or modified in {place}.")?;
            Ok(ExitCode::SUCCESS)
        }
        Output::Text => terminal::print(&render::table(&reports, namespace.is_none())),
    }
}

async fn find(client: &Client, key: &ClaimKey) -> Result<Claim, Failure> {
    Ok(client.claim(key).await?.ok_or_else(|| format!("no claim {} in namespace {}", key.name(), key.namespace()))?)
}
