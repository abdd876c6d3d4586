//! The command line.

mod flags;
mod go_syntax;
pub mod go_values;
mod options;
mod query;
mod values;

pub use flags::Flags;
pub use options::Options;
pub use query::{Output, Query, Question};

use clap::{FromArgMatches, error::ErrorKind};
use std::{ffi::OsString, path::Path};

const PLUGIN_NAME: &str = "kubectl-csi_resizer";

#[derive(Debug)]
pub enum Invocation {
    Sidecar(Box<Options>),
    Doctor(Box<Options>),
    Query(Query),
    Version,
}

/// The whole command line, from the program's name on.
pub fn from_env() -> Result<Invocation, clap::Error> {
    let mut words = std::env::args_os();
    let is_plugin = words.next().is_some_and(|program| Path::new(&program).ends_with(PLUGIN_NAME));
    let words: Vec<_> = words.collect();
    match words.first().and_then(|word| word.to_str()) {
        Some("doctor") if words.len() == 1 => parse(words.into_iter().chain(flags_of_pid_1()).collect()),
        Some("doctor" | "--version") => parse(words),
        // Nobody who types `kubectl csi-resizer` means to start a sidecar.
        _ if is_plugin => Query::parse("kubectl csi-resizer", words).map(Invocation::Query),
        _ => parse(words),
    }
}

/// `words` start after the program's name.
pub fn parse(mut words: Vec<OsString>) -> Result<Invocation, clap::Error> {
    match words.first().map(|word| word.to_string_lossy()).as_deref() {
        Some("doctor") => return sidecar_options(words.split_off(1)).map(Invocation::Doctor),
        Some(word) if !word.is_empty() && !word.starts_with('-') => {
            return Query::parse("csi-resizer", words).map(Invocation::Query);
        }
        _ => {}
    }
    let options = sidecar_options(words)?;
    // Ignoring it would start a second resizer, and one without a Lease.
    if let Some(word) = options.ignored.first().filter(|word| ["doctor", "status", "wait"].contains(&word.as_str())) {
        return Err(clap::Error::raw(ErrorKind::InvalidSubcommand, format!("{word} must come before the flags\n")));
    }
    if options.flags.version {
        return Ok(Invocation::Version);
    }
    options.check().map_err(|why| clap::Error::raw(ErrorKind::ValueValidation, why + "\n"))?;
    Ok(Invocation::Sidecar(options))
}

/// Under `kubectl exec`, the sidecar is process 1, and a bare `doctor` should check what that was started with.
fn flags_of_pid_1() -> Vec<OsString> {
    let is_sidecar =
        std::fs::read_link("/proc/1/exe").is_ok_and(|it| std::env::current_exe().is_ok_and(|own| own == it));
    let line = std::fs::read_to_string("/proc/1/cmdline").ok().filter(|_| is_sidecar && std::process::id() != 1);
    line.unwrap_or_default().split_terminator('\0').skip(1).map(Into::into).collect()
}

fn sidecar_options(words: Vec<OsString>) -> Result<Box<Options>, clap::Error> {
    let command = Flags::go_command().no_binary_name(true);
    let rewritten = go_syntax::rewrite(&command, words);
    let has_flags = !rewritten.flags.is_empty();
    let flags = Flags::from_arg_matches(&command.try_get_matches_from(rewritten.flags)?)?;
    let node = std::env::var("NODE_NAME").ok().filter(|name| flags.node_deployment && !name.is_empty());
    let ignored = rewritten.ignored.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    Ok(Box::new(Options { flags, has_flags, node, ignored }))
}
