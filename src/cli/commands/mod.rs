//! The subcommands, which follow kubectl's syntax and not Go's.

mod arguments;
mod completion;
mod lift;

pub(crate) use lift::lift_subcommand;

use super::{flags::Flags, invocation::Invocation, resolve};
use crate::{
    ctl::{Command, cluster::ClusterFlags},
    sidecar::csi::DriverInfo,
};
use arguments::{Arguments, Subcommands};
use clap::{CommandFactory, FromArgMatches, error::ErrorKind};
use std::ffi::OsString;

/// If a shell is asking, this answers and exits. kubectl asks under another program name.
pub(crate) fn answer_completion(program: &str, words: &[OsString]) -> Option<Invocation> {
    if program.starts_with("kubectl_complete-") {
        return Some(Invocation::Print(completion::answer_kubectl(
            words.to_vec(),
        )));
    }
    completion::answer_shell(words);
    None
}

/// `words` begin with the subcommand.
pub(crate) fn parse(is_plugin: bool, words: Vec<OsString>) -> Result<Invocation, clap::Error> {
    let program = ClusterFlags {
        is_plugin,
        ..ClusterFlags::default()
    }
    .program();
    let mut command = Arguments::command().bin_name(program);
    let matches = command.try_get_matches_from_mut(std::iter::once(program.into()).chain(words))?;
    let arguments = Arguments::from_arg_matches(&matches)?;
    let invalid = |why: String| clap::Error::raw(ErrorKind::ValueValidation, why + "\n");
    let mut verb = match arguments.subcommand {
        Some(Subcommands::Verb(verb)) => *verb,
        Some(Subcommands::Version) => return Ok(Invocation::version()),
        Some(Subcommands::Completion { shell }) => {
            return Ok(Invocation::Print(completion::script(shell)));
        }
        None if is_plugin => return Ok(Invocation::Print(command.render_help().to_string())),
        None => return Err(command.error(ErrorKind::MissingSubcommand, "name a subcommand")),
    };
    verb.resolve().map_err(invalid)?;
    Ok(Invocation::Command(Box::new(Command {
        verb,
        cluster: ClusterFlags {
            is_plugin,
            ..arguments.cluster
        },
        rules: resolve::settings(Flags::defaults(), &[]).rules(&DriverInfo::assumed()),
    })))
}
