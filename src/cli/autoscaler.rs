//! The autoscaler's flags. They follow Go's syntax, as the sidecar's do.

use super::{
    Invocation, go_syntax, resolve,
    service_flags::ServiceFlags,
    values::{self, Blankable, positive_duration},
};
use crate::{autoscaler::AutoscalerSettings, sizing::parse};
use clap::{ArgAction, Command, CommandFactory, FromArgMatches, Parser, error::ErrorKind};
use std::{ffi::OsString, path::PathBuf, time::Duration};

const WORK: &str = "Growing";
const KUBELET: &str = "Kubelets";

/// Grows PVCs before they fill. To turn that on, put the annotation csi-resizer/max-size on a PVC, a
/// StatefulSet or a StorageClass.
#[derive(Debug, Parser)]
#[command(name = "csi-resizer autoscaler", args_override_self = true)]
#[command(disable_help_flag = true, next_line_help = true)]
struct Flags {
    /// How often each kubelet is asked; it measures only every minute or two
    #[arg(long, help_heading = WORK, value_name = "DURATION", default_value = "1m", value_parser = positive_duration)]
    interval: Duration,
    /// Grow only this namespace's PVCs [default: all]
    #[arg(long, help_heading = WORK, value_name = "NAMESPACE", value_parser = values::namespace)]
    namespace: Option<Blankable<String>>,
    /// Only log what would be done, and export metrics: take no Lease, write nothing
    #[arg(long, help_heading = WORK, action = ArgAction::Set, default_value = "false")]
    dry_run: bool,

    /// The CA of kubelets' certificates, in PEM [default: the cluster's]
    #[arg(long, help_heading = KUBELET, value_name = "PATH", value_parser = values::path)]
    kubelet_certificate_authority: Option<Blankable<PathBuf>>,
    /// Do not verify kubelets' certificates; whoever answers at a node's address then gets the token
    #[arg(long, help_heading = KUBELET, action = ArgAction::Set, default_value = "false")]
    kubelet_insecure_tls: bool,
    /// The ServiceAccount whose token kubelets get, which should only read nodes/stats [default: none, and kubelets are asked through the API server]
    #[arg(long, help_heading = KUBELET, value_name = "NAME", value_parser = parse::name)]
    kubelet_service_account: Option<String>,

    #[command(flatten)]
    service: ServiceFlags,

    /// Print this help
    #[arg(long, help_heading = "Other", action = ArgAction::Help)]
    help: Option<bool>,
}

pub(crate) fn command() -> Command {
    let command = Flags::command().mut_args(|flag| match flag.get_long() {
        Some("leader-election") => flag
            .default_value("true")
            .help("Work only while holding the autoscaler's Lease"),
        Some("v") => flag.help("Verbosity; steps and Warnings are logged at 0"),
        _ => flag,
    });
    go_syntax::with_switches(command)
}

/// `words` start after `autoscaler`.
pub(crate) fn parse(words: Vec<OsString>) -> Result<Invocation, clap::Error> {
    let invalid = |why: String| clap::Error::raw(ErrorKind::ValueValidation, why + "\n");
    let command = command().no_binary_name(true);
    let rewritten = go_syntax::rewrite(&command, words);
    let flags = Flags::from_arg_matches(&command.try_get_matches_from(rewritten.flags)?)?;
    // Go would ignore it, and a --dry-run after it too.
    if let Some(word) = rewritten.ignored.first() {
        let hint = "A boolean takes its value after =, not as the next word";
        return Err(invalid(format!("unexpected word {word:?}. {hint}")));
    }
    let kubelet_ca = Blankable::get(&flags.kubelet_certificate_authority).cloned();
    if kubelet_ca.is_some() && flags.kubelet_insecure_tls {
        let both = "--kubelet-certificate-authority and --kubelet-insecure-tls";
        return Err(invalid(format!("{both} cannot both be set")));
    }
    let service = resolve::service(&flags.service);
    service.check().map_err(invalid)?;
    Ok(Invocation::Autoscaler(Box::new(AutoscalerSettings {
        interval: flags.interval,
        namespace: Blankable::get(&flags.namespace).cloned(),
        dry_run: flags.dry_run,
        kubelet_ca,
        kubelet_insecure_tls: flags.kubelet_insecure_tls,
        kubelet_service_account: flags.kubelet_service_account,
        service,
    })))
}
