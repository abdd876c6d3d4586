//! The command line.

#[cfg(feature = "autoscaler")]
mod autoscaler;
#[cfg(feature = "ctl")]
mod commands;
mod flags;
mod go_syntax;
mod invocation;
#[cfg(not(all(feature = "autoscaler", feature = "ctl")))]
mod left_out;
mod resolve;
mod service_flags;
mod stray;
#[cfg(test)]
mod tests;
mod values;

pub use invocation::Invocation;

use clap::{FromArgMatches, error::ErrorKind};
use flags::Flags;
#[cfg(not(feature = "autoscaler"))]
use left_out::autoscaler;
#[cfg(not(feature = "ctl"))]
use left_out::commands;
use std::{ffi::OsString, path::PathBuf};

/// The whole command line, from the program's name on.
pub fn from_env() -> Result<Invocation, clap::Error> {
    let mut words = std::env::args_os();
    let program = PathBuf::from(words.next().unwrap_or_default());
    let program = program.file_name().unwrap_or_default().to_string_lossy();
    let is_plugin = program.starts_with("kubectl-");
    let mut words: Vec<_> = words.collect();
    if let Some(answer) = commands::answer_completion(&program, &words) {
        return Ok(answer);
    }
    match words.first().and_then(|word| word.to_str()) {
        Some("doctor" | "--doctor") if words.len() == 1 => {
            parse(words.into_iter().chain(flags_of_pid_1()).collect())
        }
        Some("autoscaler" | "doctor" | "--doctor" | "--version") => parse(words),
        // Nobody who types `kubectl csi-resizer` means to start a sidecar.
        _ if is_plugin => {
            commands::lift_subcommand(&mut words);
            commands::parse(true, words)
        }
        _ => parse(words),
    }
}

/// `words` start after the program's name.
pub fn parse(mut words: Vec<OsString>) -> Result<Invocation, clap::Error> {
    // `--doctor` is for `kubectl exec`: upstream refuses it, where `doctor` would start upstream.
    if words
        .first()
        .is_some_and(|word| word == "doctor" || word == "--doctor")
    {
        return doctor(words.split_off(1));
    }
    if words.first().is_some_and(|word| word == "autoscaler") {
        return autoscaler::parse(words.split_off(1));
    }
    if commands::lift_subcommand(&mut words) {
        return commands::parse(false, words);
    }
    let (flags, ignored) = sidecar_flags(words)?;
    stray::check_ignored(&ignored)
        .map_err(|why| clap::Error::raw(ErrorKind::InvalidSubcommand, why + "\n"))?;
    if flags.version {
        return Ok(Invocation::version());
    }
    let settings = resolve::settings(flags, &ignored);
    settings
        .service
        .check()
        .map_err(|why| clap::Error::raw(ErrorKind::ValueValidation, why + "\n"))?;
    Ok(Invocation::Sidecar(settings.into()))
}

fn doctor(words: Vec<OsString>) -> Result<Invocation, clap::Error> {
    let has_flags = !words.is_empty();
    let (flags, ignored) = sidecar_flags(words)?;
    let mut settings = resolve::settings(flags, &ignored);
    if !has_flags {
        settings
            .service
            .warnings
            .push("none given, and none found on process 1, so this checks the defaults".into());
    }
    Ok(Invocation::Doctor(settings.into()))
}

/// Under `kubectl exec`, the sidecar is process 1, and a bare `doctor` should check what that was
/// started with.
fn flags_of_pid_1() -> Vec<OsString> {
    let is_sidecar = std::fs::read_link("/proc/1/exe")
        .is_ok_and(|it| std::env::current_exe().is_ok_and(|own| own == it));
    let line = std::fs::read_to_string("/proc/1/cmdline")
        .ok()
        .filter(|_| is_sidecar && std::process::id() != 1);
    line.unwrap_or_default()
        .split_terminator('\0')
        .skip(1)
        .map(Into::into)
        .collect()
}

/// The flags, and the words after the last of them.
fn sidecar_flags(words: Vec<OsString>) -> Result<(Flags, Vec<String>), clap::Error> {
    let command = Flags::go_command().no_binary_name(true);
    let rewritten = go_syntax::rewrite(&command, words);
    let flags = Flags::from_arg_matches(&command.try_get_matches_from(rewritten.flags)?)?;
    Ok((
        flags,
        rewritten
            .ignored
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect(),
    ))
}
