//! What a person sees. Colour and wrapping are only for a terminal.

use crate::model::text;
use std::{
    io::{ErrorKind, IsTerminal, Write},
    process::ExitCode,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Good,
    Waiting,
    Bad,
}

impl Tone {
    pub(crate) fn paint(self, text: &str) -> String {
        let no_colour = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
        let colour = match self {
            _ if no_colour || !is_screen() => return text.into(),
            Self::Good => 32,
            Self::Waiting => 33,
            Self::Bad => 31,
        };
        format!("\x1b[{colour}m{text}\x1b[0m")
    }
}

pub(crate) fn is_screen() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

/// The columns of standard output, if it is a terminal that says how many it has.
pub(crate) fn width() -> Option<usize> {
    columns(&console::Term::stdout())
}

pub(crate) fn columns(terminal: &console::Term) -> Option<usize> {
    terminal.size_checked().map(|(_, columns)| columns.into())
}

/// `text` after `label`, with each further line under the first. No word is broken.
pub(crate) fn wrap(label: &str, text: &str, width: Option<usize>) -> String {
    let Some(width) = width else {
        return format!("{label}{text}");
    };
    let indent = " ".repeat(console::measure_text_width(label));
    let options = textwrap::Options::new(width)
        .initial_indent(label)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(text, options)
}

/// A line on standard error.
pub fn note(text: &str) {
    writeln!(std::io::stderr(), "{text}").ok();
}

/// It is not wrapped, since it may end in a command.
pub fn fail(error: &str) -> ExitCode {
    note(&format!("error: {}", text::printable(error)));
    ExitCode::FAILURE
}

/// Returns whether anyone still reads. A reader that has seen enough, such as `head`, is no failure.
pub(crate) fn print_if_read(text: &str) -> std::io::Result<bool> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

pub fn print(text: &str) -> std::io::Result<()> {
    print_if_read(text).map(|_| ())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_wrapped_under_its_label_and_no_name_is_broken() {
        let wrapped = wrap(
            "Note: ",
            "see data-postgres-primary-0 and its pod",
            Some(20),
        );
        assert_eq!(
            wrapped,
            "Note: see\n      data-postgres-primary-0\n      and its pod"
        );
    }
}
