//! Completion, for a shell and for kubectl. Both run this program to ask what may come next.

use super::arguments::Arguments;
use crate::{
    cli::flags::Flags,
    ctl::cluster::{
        ClusterFlags,
        completion::{Names, complete},
    },
};
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use clap_complete::{
    ArgValueCompleter, CompleteEnv, CompletionCandidate, Shell, engine, env::Shells,
};
use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
};

const PROGRAM: &str = "csi-resizer";
/// A shell's script sets it to the shell's name.
const VARIABLE: &str = "CSI_RESIZER_COMPLETE";
/// kubectl's directive that no file names are to be offered.
const NO_FILES: &str = ":4";

pub(crate) fn script(shell: Shell) -> String {
    // As it was started. A path is made absolute, since the shell asks from any folder.
    let mut path = PathBuf::from(std::env::args_os().next().unwrap_or(PROGRAM.into()));
    if path.components().count() > 1 {
        path = std::path::absolute(&path).unwrap_or(path);
    }
    let mut script = Vec::new();
    if let Some(shell) = Shells::builtins().completer(&shell.to_string()) {
        shell
            .write_registration(
                VARIABLE,
                PROGRAM,
                PROGRAM,
                &path.to_string_lossy(),
                &mut script,
            )
            .ok();
    }
    String::from_utf8_lossy(&script).into()
}

/// If a shell is asking, this answers and exits. Its words come after `--` and the program's name.
pub(crate) fn answer_shell(words: &[OsString]) {
    CompleteEnv::with_factory(|| command(words.get(2..).unwrap_or_default()))
        .var(VARIABLE)
        .complete();
}

/// kubectl runs `kubectl_complete-csi_resizer` with the words so far. The last is being typed.
pub(crate) fn answer_kubectl(words: Vec<OsString>) -> String {
    let mut command = command(&words);
    let mut line: Vec<_> = std::iter::once(PROGRAM.into()).chain(words).collect();
    line.resize(line.len().max(2), OsString::new());
    let last = line.len() - 1;
    let folder = std::env::current_dir().ok();
    let candidates =
        engine::complete(&mut command, line, last, folder.as_deref()).unwrap_or_default();
    let lines = candidates
        .iter()
        .map(|it| it.get_value().to_string_lossy() + "\n");
    lines.collect::<String>() + NO_FILES
}

fn command(words: &[OsString]) -> Command {
    // A line that is still being typed may not parse, and its flags so far still count.
    let lenient = Arguments::command()
        .no_binary_name(true)
        .ignore_errors(true);
    let typed = words.split_last().map_or(words, |(_, before)| before);
    let matches = lenient.try_get_matches_from(typed).ok();
    let flags = matches
        .and_then(|it| ClusterFlags::from_arg_matches(&it).ok())
        .unwrap_or_default();
    let with_names = |arg: Arg| {
        let names = match arg.get_id().as_str() {
            "namespace" => Names::Namespaces,
            "class" => Names::Classes,
            "words" => Names::Targets,
            _ => return arg,
        };
        let flags = flags.clone();
        arg.add(ArgValueCompleter::new(move |typed: &OsStr| {
            let names = complete(&flags, names, &typed.to_string_lossy());
            names.into_iter().map(CompletionCandidate::new).collect()
        }))
    };
    let doctor = Flags::go_command()
        .name("doctor")
        .about("Check everything that a sidecar needs");
    let command = Arguments::command()
        .mut_args(with_names)
        .mut_subcommands(|verb| verb.mut_args(with_names))
        .subcommand(doctor);
    #[cfg(feature = "autoscaler")]
    let command = command.subcommand(crate::cli::autoscaler::command().name("autoscaler"));
    command
}
