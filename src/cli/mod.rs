//! The command line.

mod flags;
mod go_syntax;
mod go_values;
mod query;
mod resolve;
#[cfg(test)]
mod tests;
mod values;

use crate::{commands::Query, settings::Settings};
use clap::{FromArgMatches, error::ErrorKind};
use flags::Flags;
use std::{ffi::OsString, path::Path};

const PLUGIN_NAME: &str = "kubectl-csi_resizer";

#[derive(Debug)]
pub enum Invocation {
    Sidecar(Box<Settings>),
    Doctor(Box<Settings>),
    Query(Box<Query>),
    Version,
}

/// The whole command line, from the program's name on.
pub fn from_env() -> Result<Invocation, clap::Error> {
    let mut words = std::env::args_os();
    let is_plugin = words
        .next()
        .is_some_and(|program| Path::new(&program).ends_with(PLUGIN_NAME));
    let words: Vec<_> = words.collect();
    match words.first().and_then(|word| word.to_str()) {
        Some("doctor" | "--doctor") if words.len() == 1 => {
            parse(words.into_iter().chain(flags_of_pid_1()).collect())
        }
        Some("doctor" | "--doctor" | "--version") => parse(words),
        // Nobody who types `kubectl csi-resizer` means to start a sidecar.
        _ if is_plugin => query::parse("kubectl csi-resizer", words).map(Invocation::Query),
        _ => parse(words),
    }
}

/// `words` start after the program's name.
pub fn parse(mut words: Vec<OsString>) -> Result<Invocation, clap::Error> {
    match words.first().map(|word| word.to_string_lossy()).as_deref() {
        // Upstream refuses the second form, where the first would start it with no Lease.
        Some("doctor" | "--doctor") => return doctor(words.split_off(1)),
        Some(word) if !word.is_empty() && !word.starts_with('-') => {
            return query::parse("csi-resizer", words).map(Invocation::Query);
        }
        _ => {}
    }
    let (flags, ignored) = sidecar_flags(words)?;
    // Someone who typed a subcommand after the flags must not get a second resizer, with no Lease.
    if let Some(word) = ignored
        .first()
        .filter(|word| ["doctor", "status", "wait"].contains(&word.as_str()))
    {
        return Err(clap::Error::raw(
            ErrorKind::InvalidSubcommand,
            format!("{word} must come before the flags\n"),
        ));
    }
    if flags.version {
        return Ok(Invocation::Version);
    }
    let settings = resolve::settings(flags, &ignored);
    settings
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
