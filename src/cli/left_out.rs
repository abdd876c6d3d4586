//! Stands in for the subcommands of a feature that this build lacks.

use super::Invocation;
use clap::error::ErrorKind;

fn refuse(what: &str, feature: &str) -> Result<Invocation, clap::Error> {
    let why = format!(
        "this build has no {what}, since it was made without the feature {feature}. Use the full image, or build with the default features\n"
    );
    Err(clap::Error::raw(ErrorKind::InvalidSubcommand, why))
}

#[cfg(not(feature = "autoscaler"))]
pub(crate) mod autoscaler {
    use super::{Invocation, refuse};

    pub(crate) fn parse(_: Vec<std::ffi::OsString>) -> Result<Invocation, clap::Error> {
        refuse("subcommand autoscaler", "autoscaler")
    }
}

#[cfg(not(feature = "ctl"))]
pub(crate) mod commands {
    use super::{ErrorKind, Invocation, refuse};
    use crate::cli::stray::{COMMANDS, unknown};
    use std::ffi::OsString;

    pub(crate) fn answer_completion(_: &str, _: &[OsString]) -> Option<Invocation> {
        None
    }

    /// A first word that is no flag is a subcommand, known or not, and never starts a sidecar.
    pub(crate) fn lift_subcommand(words: &mut [OsString]) -> bool {
        let is_word = |it: &OsString| !it.is_empty() && !it.to_string_lossy().starts_with('-');
        let is_whole_flag = |it: &&OsString| !is_word(it) && it.to_string_lossy().contains('=');
        let at = words.iter().take_while(is_whole_flag).count();
        let is_known = |it: &OsString| COMMANDS.iter().any(|name| it == name);
        let is_subcommand =
            (words.get(at)).is_some_and(|it| is_known(it) || (at == 0 && is_word(it)));
        if is_subcommand {
            words[..=at].rotate_right(1);
        }
        is_subcommand
    }

    pub(crate) fn parse(_: bool, words: Vec<OsString>) -> Result<Invocation, clap::Error> {
        match words.first().map(|it| it.to_string_lossy()).as_deref() {
            None => refuse("subcommands for kubectl", "ctl"),
            Some("version") => Ok(Invocation::version()),
            Some(word) if COMMANDS.contains(&word) => refuse(&format!("subcommand {word}"), "ctl"),
            Some(word) => Err(clap::Error::raw(
                ErrorKind::InvalidSubcommand,
                unknown(word) + "\n",
            )),
        }
    }
}
