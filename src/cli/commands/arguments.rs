//! The subcommands and their flags, as clap sees them.

use crate::ctl::{Verb, cluster::ClusterFlags};
use clap::{Parser, Subcommand};

/// Shows what is full, grows it, and tells why it is not growing.
#[derive(Debug, Parser)]
#[command(name = "csi-resizer", args_override_self = true)]
#[command(
    after_help = "`doctor` checks a sidecar's setup, and `autoscaler` grows PVCs before they fill. Each has a --help of its own."
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub subcommand: Option<Subcommands>,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Subcommands {
    #[command(flatten)]
    Verb(Box<Verb>),
    /// Print the version
    Version,
    /// Print a script that makes a shell complete this program's arguments
    Completion { shell: clap_complete::Shell },
}
