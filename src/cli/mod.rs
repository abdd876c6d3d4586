//! The command line.

mod flags;
mod go_syntax;
pub mod go_values;
mod options;
mod values;

pub use flags::Flags;
pub use options::Options;

use clap::{FromArgMatches, error::ErrorKind};
use std::ffi::OsString;

#[derive(Debug)]
pub enum Invocation {
    Sidecar(Box<Options>),
    Version,
}

/// `words` start after the program's name.
pub fn parse(words: Vec<OsString>) -> Result<Invocation, clap::Error> {
    let options = sidecar_options(words)?;
    if options.flags.version {
        return Ok(Invocation::Version);
    }
    options.check().map_err(|why| clap::Error::raw(ErrorKind::ValueValidation, why + "\n"))?;
    Ok(Invocation::Sidecar(options))
}

fn sidecar_options(words: Vec<OsString>) -> Result<Box<Options>, clap::Error> {
    let command = Flags::go_command().no_binary_name(true);
    let rewritten = go_syntax::rewrite(&command, words);
    let flags = Flags::from_arg_matches(&command.try_get_matches_from(rewritten.flags)?)?;
    let node = std::env::var("NODE_NAME").ok().filter(|name| flags.node_deployment && !name.is_empty());
    let ignored = rewritten.ignored.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    Ok(Box::new(Options { flags, node, ignored }))
}
