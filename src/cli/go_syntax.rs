//! Rewrites a command line in the syntax of Go's `flag` package into the one form that clap reads
//! the same way.

use crate::model::go::boolean;
use clap::{Arg, Command};
use std::ffi::OsString;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Rewritten {
    /// Each as `--name=value`, or `--name` where it takes none.
    pub flags: Vec<OsString>,
    /// Go stops at the first word that is no flag, and upstream ignores everything from there.
    pub ignored: Vec<OsString>,
}

/// Makes a flag a boolean of Go's, which stands bare or takes its value after `=`.
pub(crate) fn switch(flag: Arg) -> Arg {
    flag.value_parser(boolean)
        .value_name("BOOL")
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
}

/// Does that to each flag whose default is `true` or `false`.
pub(crate) fn with_switches(command: Command) -> Command {
    command.mut_args(|flag| match flag.get_default_values() {
        [value] if value == "true" || value == "false" => switch(flag),
        _ => flag,
    })
}

pub(crate) fn rewrite(command: &Command, words: impl IntoIterator<Item = OsString>) -> Rewritten {
    let mut rewritten = Rewritten::default();
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        let Some(flag) = text
            .strip_prefix("--")
            .or(text.strip_prefix('-'))
            .filter(|flag| !flag.is_empty())
        else {
            rewritten
                .ignored
                .extend((text != "--").then(|| word.clone()));
            break;
        };
        let mut long = OsString::from(if text.starts_with("--") { "" } else { "-" });
        long.push(&word);
        if flag == "h" {
            long = "--help".into();
        } else if takes_next_word(command, flag)
            && let Some(value) = words.next()
        {
            long.push("=");
            long.push(value);
        }
        rewritten.flags.push(long);
    }
    rewritten.ignored.extend(words);
    rewritten
}

/// A boolean never does, and nor does a flag that came with `=`.
fn takes_next_word(command: &Command, flag: &str) -> bool {
    let known = command
        .get_arguments()
        .find(|argument| argument.get_long() == Some(flag));
    known.is_some_and(|argument| {
        argument.get_action().takes_values() && !argument.is_require_equals_set()
    })
}
