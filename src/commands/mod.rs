//! The subcommands that answer "why is my volume not growing?". None of them changes anything.

mod advice;
mod doctor;
mod facts;
mod judge;
mod leadership;
mod rbac;
mod render;
mod report;
mod stateful_set;
mod status;
mod terminal;
mod wait;
mod warnings;

pub use doctor::doctor;

use crate::{
    api::{Client, config::Source, path, wire::Identity},
    decide::Rules,
    model::{Claim, ClaimKey, text},
    telemetry::Metrics,
};
use std::{io::Write, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

type Error = Box<dyn std::error::Error>;

/// A question about claims, asked with the user's own credentials.
#[derive(Debug)]
pub struct Query {
    pub question: Question,
    pub namespace: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The running resizer's flags cannot be seen, so these are the default ones.
    pub rules: Rules,
}

#[derive(Debug)]
pub enum Question {
    Status {
        claim: Option<String>,
        all_namespaces: bool,
        output: Output,
    },
    Wait {
        claim: String,
        timeout: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

pub async fn answer(query: Query) -> ExitCode {
    try_answer(query).await.unwrap_or_else(|error| {
        writeln!(
            std::io::stderr(),
            "error: {}",
            text::printable(&error.to_string())
        )
        .ok();
        ExitCode::FAILURE
    })
}

async fn try_answer(query: Query) -> Result<ExitCode, Error> {
    let source = Source::like_kubectl(query.kubeconfig.clone(), query.context.clone());
    let (client, default_namespace) = source.client(None, &Arc::new(Metrics::new()?)).await?;
    let cluster = Cluster {
        client,
        kubectl: kubectl(&query),
        rules: query.rules,
    };
    let namespace = query.namespace.unwrap_or(default_namespace);
    match query.question {
        Question::Wait { claim, timeout } => {
            wait::wait(&cluster, ClaimKey::new(&namespace, &claim), timeout).await
        }
        Question::Status {
            claim: Some(claim),
            output,
            ..
        } => status::explain(&cluster, &ClaimKey::new(&namespace, &claim), output).await,
        Question::Status {
            claim: None,
            all_namespaces,
            output,
        } => {
            status::list(
                &cluster,
                (!all_namespaces).then_some(namespace.as_str()),
                output,
            )
            .await
        }
    }
}

/// The cluster that the user asked about.
struct Cluster {
    client: Client,
    /// How a suggested command must begin to act on it, and not on the current context's.
    kubectl: String,
    rules: Rules,
}

fn kubectl(query: &Query) -> String {
    let flags = [
        (
            "kubeconfig",
            query
                .kubeconfig
                .as_ref()
                .map(|path| path.display().to_string()),
        ),
        ("context", query.context.clone()),
    ];
    let given = flags
        .into_iter()
        .filter_map(|(flag, value)| Some(format!(" --{flag}='{}'", value?.replace('\'', r"'\''"))));
    format!("kubectl{}", given.collect::<String>())
}

async fn find(client: &Client, key: &ClaimKey) -> Result<Claim, Error> {
    if let Some(claim) = client.read(path::claim(key)).await? {
        return Ok(claim);
    }
    require_namespace(client, key.namespace()).await?;
    Err(format!("no claim {} in namespace {}", key.name(), key.namespace()).into())
}

/// A user who may not read namespaces gets the benefit of the doubt.
async fn require_namespace(client: &Client, name: &str) -> Result<(), Error> {
    match client
        .read::<Identity>(path::object(&path::core(None, "namespaces"), name))
        .await
    {
        Ok(None) => Err(format!("the namespace {name} does not exist").into()),
        Ok(Some(_)) | Err(_) => Ok(()),
    }
}
