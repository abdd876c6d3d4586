//! The subcommands, which follow kubectl's syntax and not Go's.

use super::{Flags, Invocation, go_values, resolve, sizes, values};
use crate::{
    api::config::Impersonation,
    commands::{
        ClusterFlags, Command, Output, Target, Targets, Verb,
        resize::{self, Growth},
        status, wait,
    },
    csi::DriverInfo,
    model::Quantity,
};
use clap::{
    ArgGroup, Args, CommandFactory, FromArgMatches, Parser, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
    error::ErrorKind,
};
use std::{ffi::OsString, path::PathBuf, time::Duration};

const CLUSTER: &str = "Cluster";
const TEMPLATE: &str = "StatefulSet";
const CLAIM_KINDS: [&str; 4] = [
    "pvc",
    "pvcs",
    "persistentvolumeclaim",
    "persistentvolumeclaims",
];
const SET_KINDS: [&str; 5] = [
    "sts",
    "statefulset",
    "statefulsets",
    "statefulset.apps",
    "statefulsets.apps",
];

/// Grows volumes, and tells why one is not growing.
#[derive(Debug, Parser)]
#[command(name = "csi-resizer", args_override_self = true)]
#[command(
    after_help = "`doctor` checks a sidecar's setup. It takes the sidecar's flags; see `doctor --help`."
)]
pub struct Arguments {
    #[command(subcommand)]
    subcommand: Subcommands,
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
    /// A user to impersonate
    #[arg(long = "as", global = true, help_heading = CLUSTER, value_name = "USER", value_parser = values::text)]
    as_user: Option<String>,
    /// A group to impersonate; it may be repeated
    #[arg(long, global = true, help_heading = CLUSTER, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
}

#[derive(Debug, Subcommand)]
enum Subcommands {
    /// List the claims being resized or modified, or explain one
    Status(StatusArgs),
    /// Wait until claims have their size and class; exit 1 if that is infeasible or takes too long
    Wait(WaitArgs),
    /// Grow claims or change their class, after checking that all of it can succeed
    Resize(ResizeArgs),
    /// Print the version
    Version,
    /// Print a script that makes a shell complete this program's arguments
    Completion { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
struct TargetArgs {
    /// A claim, as NAME or pvc/NAME, or all the claims of a StatefulSet, as sts/NAME
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// The claims with these labels, in place of targets
    #[arg(short = 'l', long, conflicts_with = "targets", value_parser = values::text)]
    selector: Option<String>,
    /// Only this one of a StatefulSet's volumeClaimTemplates
    #[arg(long, help_heading = TEMPLATE, value_name = "NAME")]
    template: Option<String>,
}

fn some_target() -> ArgGroup {
    ArgGroup::new("target")
        .args(["targets", "selector"])
        .required(true)
}

#[derive(Debug, Args)]
struct StatusArgs {
    #[command(flatten)]
    targets: TargetArgs,
    /// List the claims of every namespace
    #[arg(short = 'A', long, conflicts_with = "targets")]
    all_namespaces: bool,
    /// Go on to print each change
    #[arg(short, long)]
    watch: bool,
    /// How to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Debug, Args)]
#[command(group = some_target())]
struct WaitArgs {
    #[command(flatten)]
    targets: TargetArgs,
    /// First wait until each claim requests this size, or has it
    #[arg(long, value_parser = sizes::size)]
    size: Option<Quantity>,
    /// First wait until each claim requests this VolumeAttributesClass
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    class: Option<String>,
    /// How long to wait; 0 checks once
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = go_values::duration)]
    timeout: Duration,
    /// Print only the result, for a script
    #[arg(short, long, value_name = "FORMAT")]
    #[arg(value_parser = PossibleValuesParser::new(["json", "yaml"]).try_map(|it| clap::ValueEnum::from_str(&it, false).map(|it: Output| it)))]
    output: Option<Output>,
}

#[derive(Debug, Args)]
#[command(group = some_target())]
#[command(group = ArgGroup::new("change").args(["size", "by", "class", "update_template"]).required(true).multiple(true))]
struct ResizeArgs {
    #[command(flatten)]
    targets: TargetArgs,
    /// The new size, such as 150Gi; running the command again is safe
    #[arg(long, allow_hyphen_values = true, value_parser = sizes::size)]
    size: Option<Quantity>,
    /// How much to add to each claim, such as 50Gi or 20%
    #[arg(long, value_name = "AMOUNT", conflicts_with = "size", allow_hyphen_values = true, value_parser = sizes::increase)]
    by: Option<Growth>,
    /// The new VolumeAttributesClass
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    class: Option<String>,
    /// Print and check the plan, and change nothing
    #[arg(long, value_name = "server", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["server", "client", "true"], hide_possible_values = true)]
    dry_run: Option<String>,
    /// Then wait until the claims have their size and class
    #[arg(long)]
    wait: bool,
    /// How long to wait for the claims, and again for the StatefulSet
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = go_values::duration)]
    timeout: Duration,
    /// Allow more than ten times a claim's size
    #[arg(long)]
    force: bool,
    /// Go on although no resizer holds the driver's Lease
    #[arg(long)]
    skip_leader_check: bool,
    /// Then make the template match the claims, by deleting the set and creating it again; no pod restarts
    #[arg(long, help_heading = TEMPLATE)]
    update_template: bool,
    /// Do not ask before that
    #[arg(short, long, help_heading = TEMPLATE)]
    yes: bool,
    /// Where the set's manifest is saved meanwhile [default: ~/.kube/csi-resizer]
    #[arg(long, help_heading = TEMPLATE, value_name = "PATH")]
    manifest_dir: Option<PathBuf>,
}

/// `words` begin with the subcommand.
pub fn parse(program: &'static str, words: Vec<OsString>) -> Result<Invocation, clap::Error> {
    let words = std::iter::once(program.into()).chain(words);
    let matches = Arguments::command()
        .bin_name(program)
        .try_get_matches_from(words)?;
    let arguments = Arguments::from_arg_matches(&matches)?;
    let (verb, targets) = match arguments.subcommand {
        Subcommands::Version => return Ok(Invocation::Print(super::version())),
        Subcommands::Completion { shell } => return Ok(Invocation::Print(completion(shell))),
        Subcommands::Status(StatusArgs {
            targets,
            all_namespaces,
            watch,
            output,
        }) => (
            Verb::Status(status::Options {
                all_namespaces,
                watch,
                output,
            }),
            targets,
        ),
        Subcommands::Wait(WaitArgs {
            targets,
            size,
            class,
            timeout,
            output,
        }) => (
            Verb::Wait(wait::Options {
                timeout,
                size,
                class,
                output,
            }),
            targets,
        ),
        Subcommands::Resize(args) => {
            let options = resize::Options {
                growth: args.size.map(Growth::To).or(args.by),
                class: args.class,
                force: args.force,
                skip_leader_check: args.skip_leader_check,
                dry_run: args.dry_run.is_some(),
                wait: args.wait,
                timeout: args.timeout,
                update_template: args.update_template,
                yes: args.yes,
                manifest_dir: args.manifest_dir,
            };
            (Verb::Resize(options), args.targets)
        }
    };
    let invalid = |why: String| clap::Error::raw(ErrorKind::ValueValidation, why + "\n");
    let targets = targets.resolve().map_err(invalid)?;
    let updates_template = matches!(&verb, Verb::Resize(options) if options.update_template);
    for (flag, is_given) in [
        ("--template", targets.template.is_some()),
        ("--update-template", updates_template),
    ] {
        if is_given && targets.set_names().next().is_none() {
            return Err(invalid(format!(
                "{flag} needs a StatefulSet as its target, such as sts/db"
            )));
        }
    }
    Ok(Invocation::Command(Box::new(Command {
        verb,
        targets,
        cluster: ClusterFlags {
            program,
            namespace: arguments.namespace,
            kubeconfig: arguments.kubeconfig,
            context: arguments.context,
            impersonation: Impersonation {
                user: arguments.as_user,
                groups: arguments.as_group,
            },
        },
        rules: resolve::settings(Flags::defaults(), &[]).rules(&DriverInfo::assumed()),
    })))
}

impl TargetArgs {
    /// As in kubectl, `sts a b` means `sts/a sts/b`.
    fn resolve(self) -> Result<Targets, String> {
        let is_kind = |word: &str| CLAIM_KINDS.contains(&word) || SET_KINDS.contains(&word);
        let (usual_kind, words) = match &self.targets[..] {
            [kind, names @ ..] if is_kind(kind) && !names.is_empty() => (kind.as_str(), names),
            all => ("pvc", all),
        };
        let target = |word: &String| {
            let (kind, name) = word.split_once('/').unwrap_or((usual_kind, word));
            let name =
                values::name(name).map_err(|why| format!("invalid target {word:?}: {why}"))?;
            match kind.to_lowercase().as_str() {
                kind if CLAIM_KINDS.contains(&kind) => Ok(Target::Claim(name)),
                kind if SET_KINDS.contains(&kind) => Ok(Target::StatefulSet(name)),
                _ => Err(format!(
                    "invalid target {word:?}: expected NAME, pvc/NAME or sts/NAME; a namespace goes after -n"
                )),
            }
        };
        Ok(Targets {
            named: words.iter().map(target).collect::<Result<_, _>>()?,
            selector: self.selector,
            template: self.template,
        })
    }
}

fn completion(shell: clap_complete::Shell) -> String {
    let doctor = Flags::go_command()
        .name("doctor")
        .about("Check everything that a sidecar needs");
    let mut command = Arguments::command().subcommand(doctor);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "csi-resizer", &mut script);
    // For bash, clap_complete spells a program name that has a dash in two ways, which never match.
    String::from_utf8_lossy(&script).replace("csi__subcmd__resizer", "csi__resizer")
}
