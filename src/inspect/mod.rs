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
    cluster::{Client, config},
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
    let namespace = query.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
    let cluster =
        Cluster { client: Client::new(config, None, Arc::new(Metrics::new()?)).await?, kubectl: kubectl(&query) };
    let (claim, namespace, output) = match query.question {
        Question::Wait { claim, timeout } => {
            return wait::wait(&cluster, ClaimKey::new(&namespace, &claim), timeout).await;
        }
        Question::Status { claim, all_namespaces, output } => {
            (claim, (!all_namespaces).then_some(namespace.as_str()), output)
        }
    };
    let mut survey = Survey::new(&cluster, namespace);
    let reports = match &claim {
        Some(name) => {
            survey.explain(&find(&cluster.client, &ClaimKey::new(namespace.unwrap_or_default(), name)).await?).await?
        }
        None => survey.all().await?,
    };
    match output {
        Output::Json => terminal::print(&render::json(&reports))?,
        Output::Text if claim.is_some() => terminal::print(&render::explanation(&reports))?,
        Output::Text if reports.is_empty() => {
            let place = namespace.map_or("any namespace".into(), |namespace| format!("namespace {namespace}"));
            writeln!(std::io::stderr(), "No claim is being resized or modified in {place}.")?;
        }
        Output::Text => terminal::print(&render::table(&reports, namespace.is_none()))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The cluster that the user asked about.
struct Cluster {
    client: Client,
    /// How a suggested command must begin to act on it, and not on the current context's.
    kubectl: String,
}

fn kubectl(query: &Query) -> String {
    let flags = [
        ("kubeconfig", query.kubeconfig.as_ref().map(|path| path.display().to_string())),
        ("context", query.context.clone()),
    ];
    let given =
        flags.into_iter().filter_map(|(flag, value)| Some(format!(" --{flag}='{}'", value?.replace('\'', r"'\''"))));
    format!("kubectl{}", given.collect::<String>())
}

async fn find(client: &Client, key: &ClaimKey) -> Result<Claim, Failure> {
    Ok(client.claim(key).await?.ok_or_else(|| format!("no claim {} in namespace {}", key.name(), key.namespace()))?)
}
