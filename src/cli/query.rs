//! `status` and `wait`, which follow kubectl's syntax and not Go's.

use super::{Flags, go_values, resolve, values};
use crate::{
    commands::{Output, Query, Question},
    csi::DriverInfo,
};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::{ffi::OsString, path::PathBuf, time::Duration};

const CLUSTER: &str = "Cluster";

/// Tells why a volume is not growing. It only reads.
#[derive(Debug, Parser)]
#[command(name = "csi-resizer", args_override_self = true)]
#[command(
    after_help = "`doctor` checks a sidecar's setup. It takes the sidecar's flags; see `doctor --help`."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The claims' namespace [default: the context's]
    #[arg(short, long, global = true, help_heading = CLUSTER, value_parser = values::name)]
    namespace: Option<String>,
    /// The kubeconfig file [default: KUBECONFIG, else ~/.kube/config, else the pod's service
    /// account]
    #[arg(long, global = true, help_heading = CLUSTER, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, global = true, help_heading = CLUSTER)]
    context: Option<String>,
}

#[derive(Debug, Subcommand)]
enum Command {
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

pub fn parse(program: &'static str, words: Vec<OsString>) -> Result<Box<Query>, clap::Error> {
    let words = std::iter::once(program.into()).chain(words);
    let matches = Arguments::command()
        .bin_name(program)
        .try_get_matches_from(words)?;
    let Arguments {
        command,
        namespace,
        kubeconfig,
        context,
    } = Arguments::from_arg_matches(&matches)?;
    let question = match command {
        Command::Status {
            claim,
            all_namespaces,
            output,
        } => Question::Status {
            claim,
            all_namespaces,
            output,
        },
        Command::Wait { claim, timeout } => Question::Wait { claim, timeout },
    };
    let rules = resolve::settings(Flags::defaults(), &[]).rules(&DriverInfo::assumed());
    Ok(Box::new(Query {
        question,
        namespace,
        kubeconfig,
        context,
        rules,
    }))
}

fn claim(text: &str) -> Result<String, String> {
    let kinds = ["pvc/", "persistentvolumeclaim/", "persistentvolumeclaims/"];
    values::name(
        kinds
            .into_iter()
            .find_map(|kind| text.strip_prefix(kind))
            .unwrap_or(text),
    )
}
