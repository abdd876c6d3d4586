//! Finds a subcommand among its flags, some of which the sidecar has too.

use super::arguments::Arguments;
use crate::cli::{flags::Flags, stray::COMMANDS};
use clap::{Arg, CommandFactory};
use std::ffi::OsString;

/// Moves the subcommand to the front, as kubectl accepts any of its flags before it. Returns
/// whether these words are a subcommand's, which they are not if any earlier flag is the sidecar's.
pub(crate) fn lift_subcommand(words: &mut [OsString]) -> bool {
    let command = Arguments::command();
    let all = std::iter::once(&command).chain(command.get_subcommands());
    let flags: Vec<_> = all.flat_map(|command| command.get_arguments()).collect();
    let mut at = 0;
    let mut may_be_sidecar = false;
    while let Some(word) = words.get(at).map(|word| word.to_string_lossy()) {
        if !word.starts_with('-') {
            let is_subcommand = !word.is_empty() && (!may_be_sidecar || COMMANDS.contains(&&*word));
            words[..=at].rotate_right(usize::from(is_subcommand));
            return is_subcommand;
        }
        let Some((flag, has_value)) = find(&flags, &word) else {
            break;
        };
        // The sidecar shares flags with the subcommands, and runs with `--kubeconfig=PATH word`.
        may_be_sidecar = is_sidecars(flag.get_long()) && (at == 0 || may_be_sidecar);
        at += 1 + usize::from(
            flag.get_action().takes_values() && !flag.is_require_equals_set() && !has_value,
        );
    }
    at > 0 && !may_be_sidecar
}

/// The flag that `word` gives, and whether the word holds its value too.
fn find<'a>(flags: &[&'a Arg], word: &str) -> Option<(&'a Arg, bool)> {
    let (name, value) = word
        .split_once('=')
        .map_or((word, None), |(name, value)| (name, Some(value)));
    let mut flags = flags.iter().copied();
    match name.strip_prefix("--") {
        Some(long) => Some((
            flags.find(|flag| flag.get_long() == Some(long))?,
            value.is_some(),
        )),
        // Go takes one dash before a long name too, as in `-leader-election`.
        None if is_sidecars(name.get(1..)) => None,
        None => {
            let short = name.chars().nth(1)?;
            Some((
                flags.find(|flag| flag.get_short() == Some(short))?,
                word.len() > 2,
            ))
        }
    }
}

fn is_sidecars(long: Option<&str>) -> bool {
    Flags::go_command()
        .get_arguments()
        .any(|flag| flag.get_long() == long)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_without_them_knows_every_subcommands_name() {
        let command = Arguments::command();
        let names = command.get_subcommands().map(|it| it.get_name());
        assert!(names.chain(["help"]).eq(COMMANDS));
    }
}
