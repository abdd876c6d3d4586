//! `status` and `wait`, which follow kubectl's syntax and not Go's.

use super::{go_values, values};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use std::{ffi::OsString, path::PathBuf, time::Duration};

const CLUSTER: &str = "Cluster";

/// Tells why a volume is not growing. It only reads.
#[derive(Debug, Parser)]
#[command(name = "csi-resizer", args_override_self = true)]
#[command(after_help = "`doctor` checks a sidecar's setup. It takes the sidecar's flags; see `doctor --help`.")]
pub struct Query {
    #[command(subcommand)]
    pub question: Question,
    /// The claims' namespace [default: the context's]
    #[arg(short, long, global = true, help_heading = CLUSTER, value_parser = values::name)]
    pub namespace: Option<String>,
    /// The kubeconfig file [default: KUBECONFIG, else ~/.kube/config, else the pod's service account]
    #[arg(long, global = true, help_heading = CLUSTER, value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, global = true, help_heading = CLUSTER)]
    pub context: Option<String>,
}

#[derive(Debug, Subcommand)]
pub enum Question {
    /// List the claims being resized or modified, or explain one
    Status {
        /// The claim to explain, as NAME or pvc/NAME
        #[arg(value_parser = claim)]
        claim: Option<String>,
        /// List the claims of every namespace
        #[arg(short = 'A', long, conflicts_with = "claim")]
        all_namespaces: bool,
        /// How to print
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Output,
    },
    /// Wait until a claim has its size and class; exit 1 if that is infeasible or takes too long
    Wait {
        /// The claim, as NAME or pvc/NAME
        #[arg(value_parser = claim)]
        claim: String,
        /// How long to wait; 0 checks once
        #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = go_values::duration)]
        timeout: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

impl Query {
    pub(super) fn parse(program: &'static str, words: Vec<OsString>) -> Result<Self, clap::Error> {
        let words = std::iter::once(program.into()).chain(words);
        Self::from_arg_matches(&Self::command().bin_name(program).try_get_matches_from(words)?)
    }
}

fn claim(text: &str) -> Result<String, String> {
    let kinds = ["pvc/", "persistentvolumeclaim/", "persistentvolumeclaims/"];
    values::name(kinds.into_iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text))
}
