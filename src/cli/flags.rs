//! The sidecar's flags: upstream's, `--node-deployment` and `--dry-run`.

use super::{
    go_syntax,
    service_flags::ServiceFlags,
    values::{self, Pairs, positive_count, positive_duration},
};
use crate::model::go::duration;
use clap::{Arg, ArgAction, Command, CommandFactory, Parser};
use std::{path::PathBuf, time::Duration};

const DRIVER: &str = "Driver";
const WORK: &str = "Resizing";

const INERT_SWITCHES: [&str; 10] = [
    "automaxprocs",
    "log-json-split-stream",
    "log-text-split-stream",
    "add_dir_header",
    "alsologtostderr",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
    "legacy_stderr_threshold_behavior",
];
const INERT_VALUES: [&str; 10] = [
    "vmodule",
    "log-flush-frequency",
    "log-json-info-buffer-size",
    "log-text-info-buffer-size",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "stderrthreshold",
    "alsologtostderrthreshold",
];

const AFTER_HELP: &str = "\
Flags follow Go's syntax: one dash or two, and a value after = or as the next word. Write a boolean as --flag, \
--flag=true or --flag=false. Durations look like 500ms or 1h30m. Upstream's --automaxprocs, --vmodule, \
--log-flush-frequency, --log-json-*, --log-text-* and the older klog flags are accepted and have no effect.";

const USAGE: &str = "\
csi-resizer [FLAGS]               Run the sidecar
       csi-resizer doctor [FLAGS]        Check everything that the sidecar needs, with the same flags
       csi-resizer status [TARGET]...    List the PVCs being resized or modified, or explain one
       csi-resizer usage [TARGET]...     Show how full PVCs are
       csi-resizer wait TARGET...        Wait until PVCs have their size and class
       csi-resizer resize TARGET...      Grow PVCs, or all those of a StatefulSet
       csi-resizer guard                 Print the admission policies that protect grown PVCs
       csi-resizer autoscaler [FLAGS]    Grow PVCs before they fill
       csi-resizer version               Print the version
       csi-resizer completion SHELL      Print a script for a shell's completion";

/// Grows and modifies a CSI driver's volumes as their PersistentVolumeClaims ask.
#[derive(Clone, Debug, Parser)]
#[command(name = "csi-resizer", override_usage = USAGE, after_help = AFTER_HELP, args_override_self = true)]
#[command(disable_help_flag = true, next_line_help = true)]
pub(crate) struct Flags {
    /// The driver's socket, as a path or a unix:// URL
    #[arg(long, help_heading = DRIVER, value_name = "PATH", default_value = "/run/csi/socket", value_parser = values::socket)]
    pub csi_address: PathBuf,
    /// Deadline of every call to the driver; when given, it overrides the next two [default: 10s]
    #[arg(long, help_heading = DRIVER, value_name = "DURATION", value_parser = positive_duration)]
    pub timeout: Option<Duration>,
    /// Deadline of ControllerExpandVolume
    #[arg(long, help_heading = DRIVER, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    pub resize_timeout: Duration,
    /// Deadline of ControllerModifyVolume
    #[arg(long, help_heading = DRIVER, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    pub modify_timeout: Duration,
    /// Add the PVC's name and namespace, and the volume's name, to a modification's parameters
    #[arg(long, help_heading = DRIVER, action = ArgAction::Set, default_value = "false")]
    pub extra_modify_metadata: bool,
    /// Act only on volumes whose node affinity selects the node in NODE_NAME
    #[arg(long, help_heading = DRIVER, action = ArgAction::Set, default_value = "false")]
    pub node_deployment: bool,

    /// Only log what would be done, and export metrics: take no Lease, write nothing, change no
    /// volume
    #[arg(long, help_heading = WORK, action = ArgAction::Set, default_value = "false")]
    pub dry_run: bool,
    /// PVCs that may be expanding at once; as many again may be modifying
    #[arg(long, help_heading = WORK, value_name = "COUNT", default_value = "10", value_parser = positive_count)]
    pub workers: u32,
    /// Wait after a first failure; it doubles with each further one
    #[arg(long, help_heading = WORK, value_name = "DURATION", default_value = "1s", value_parser = duration)]
    pub retry_interval_start: Duration,
    /// Longest wait between retries, and the wait after an infeasible request
    #[arg(long, help_heading = WORK, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub retry_interval_max: Duration,
    /// How often every unfinished PVC is looked at again; 0 for never
    #[arg(long, help_heading = WORK, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub resync_period: Duration,
    /// When the driver says that a volume is in use, make no call until its pods have stopped
    #[arg(long, help_heading = WORK, action = ArgAction::Set, default_value = "true")]
    pub handle_volume_inuse_error: bool,
    /// Any of RecoverVolumeExpansionFailure, AnnotateFsResize, VolumeAttributesClass and
    /// ReleaseLeaderElectionOnExit; all are on by default
    #[arg(long, help_heading = WORK, value_name = "GATE=BOOL,...", value_parser = values::gates)]
    pub feature_gates: Vec<Pairs<bool>>,

    #[command(flatten)]
    pub service: ServiceFlags,

    /// Print the version
    #[arg(long, help_heading = "Other", action = ArgAction::Set, default_value = "false")]
    pub version: bool,
    /// Print this help
    #[arg(long, help_heading = "Other", action = ArgAction::Help)]
    help: Option<bool>,
}

impl Flags {
    /// The values that an empty command line gives.
    pub(crate) fn defaults() -> Self {
        Self::parse_from(["csi-resizer"])
    }

    /// The derived command, with Go's booleans and the flags that have no effect.
    pub(crate) fn go_command() -> Command {
        let inert =
            |name: &'static str| Arg::new(name).long(name).hide(true).action(ArgAction::Set);
        go_syntax::with_switches(Self::command())
            .args(INERT_SWITCHES.map(inert).map(go_syntax::switch))
            .args(INERT_VALUES.map(inert))
    }
}
