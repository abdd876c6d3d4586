//! The subcommands that a person runs. Each gathers, then judges, then prints. Only `resize`
//! changes anything.
//!
//! [`cluster`] is what the verbs share, [`gather`] reads the facts, and [`explain`] turns
//! claims into words.

pub(crate) mod cluster;
mod error;
mod explain;
mod gather;
mod guard;
pub(crate) mod resize;
pub(crate) mod status;
pub(crate) mod terminal;
pub(crate) mod usage;
pub(crate) mod wait;

use error::Error;

use crate::sidecar::plan::Rules;
use cluster::{Cluster, ClusterFlags};
use serde_json::json;
use std::process::ExitCode;
use terminal::{Output, output};

/// A subcommand about claims, which runs with the user's own credentials.
#[derive(Debug)]
pub struct Command {
    pub(crate) verb: Verb,
    pub(crate) cluster: ClusterFlags,
    /// The running resizer's flags cannot be seen, so these are the default ones.
    pub(crate) rules: Rules,
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List the PVCs being resized or modified, or explain one
    Status(status::Options),
    /// Show how full PVCs are, the fullest first
    Usage(usage::Options),
    /// Wait until PVCs have their size and class; exit 1 if that is infeasible or takes too long
    Wait(wait::Options),
    /// Grow PVCs or change their class, after checking that all of it can succeed
    Resize(resize::Options),
    /// Print the admission policies under which no tool can delete a PVC for having grown
    #[command(
        after_help = "To install them: csi-resizer guard | kubectl apply -f -\nThey cover the namespace after -n, and without it every namespace. The autoscaler's chart installs the same."
    )]
    Guard,
}

impl Verb {
    /// Finishes what clap has parsed. The error is a fault in the command line.
    pub(crate) fn resolve(&mut self) -> Result<(), String> {
        match self {
            Self::Status(options) => options.targets.resolve(),
            Self::Usage(options) => options.targets.resolve(),
            Self::Wait(options) => options.targets.resolve_some(),
            Self::Resize(options) => options.resolve(),
            Self::Guard => Ok(()),
        }
    }

    fn output(&self) -> Option<Output> {
        match self {
            Self::Status(options) => Some(options.output),
            Self::Usage(options) => Some(options.output),
            Self::Wait(options) => options.output,
            Self::Resize(options) => options.output,
            Self::Guard => None,
        }
    }
}

impl Command {
    pub async fn run(self) -> ExitCode {
        let output = self.verb.output().filter(|it| it.is_document());
        try_run(self).await.unwrap_or_else(|error| {
            if let Some(output) = output {
                let failure = json!({"items": [], "error": error.to_string()});
                output::print_document(&failure, output).ok();
            }
            terminal::fail(&error.to_string())
        })
    }
}

async fn try_run(command: Command) -> Result<ExitCode, Error> {
    let cluster = Cluster::connect(command.cluster, command.rules).await?;
    match &command.verb {
        Verb::Status(options) => status::status(&cluster, options).await,
        Verb::Usage(options) => usage::usage(&cluster, options).await,
        Verb::Wait(options) => wait::wait(&cluster, options).await,
        Verb::Resize(options) => resize::resize(&cluster, options).await,
        Verb::Guard => guard::guard(&cluster).await,
    }
}
