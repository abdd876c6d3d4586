//! The subcommands that a person runs. Each gathers, then judges, then prints. Only `resize`
//! changes anything.

mod advice;
mod cluster;
mod doctor;
mod facts;
mod judge;
mod leadership;
mod rbac;
mod render;
mod report;
pub mod resize;
mod stateful_set;
pub mod status;
mod targets;
mod terminal;
pub mod wait;
mod warnings;

pub use cluster::ClusterFlags;
pub use doctor::doctor;
pub use render::Output;
pub use targets::{Target, Targets};
pub use terminal::print;

use crate::{decide::Rules, model::text};
use cluster::Cluster;
use std::process::ExitCode;

type Error = Box<dyn std::error::Error>;

/// A subcommand about claims, which runs with the user's own credentials.
#[derive(Debug)]
pub struct Command {
    pub verb: Verb,
    pub targets: Targets,
    pub cluster: ClusterFlags,
    /// The running resizer's flags cannot be seen, so these are the default ones.
    pub rules: Rules,
}

#[derive(Debug)]
pub enum Verb {
    Status(status::Options),
    Wait(wait::Options),
    Resize(resize::Options),
}

pub async fn run(command: Command) -> ExitCode {
    try_run(command).await.unwrap_or_else(|error| {
        terminal::note(&format!("error: {}", text::printable(&error.to_string())));
        ExitCode::FAILURE
    })
}

async fn try_run(
    Command {
        verb,
        targets,
        cluster,
        rules,
    }: Command,
) -> Result<ExitCode, Error> {
    let cluster = Cluster::connect(cluster, rules).await?;
    match verb {
        Verb::Status(options) => status::status(&cluster, &targets, &options).await,
        Verb::Wait(options) => wait::wait(&cluster, targets.select(&cluster), &options).await,
        Verb::Resize(options) => resize::resize(&cluster, &targets, &options).await,
    }
}
