//! What a person sees and types. Colour, wrapping and redrawing are only for a terminal.

mod live;
pub(crate) mod output;
pub(crate) mod table;

pub(crate) use live::{LiveLines, count};
pub(crate) use output::Output;

pub(crate) use crate::telemetry::terminal::*;

use crate::model::text;
use std::io::{IsTerminal, Write};

/// `None` if there is no terminal to ask on.
pub(crate) fn confirm(question: &str) -> std::io::Result<Option<bool>> {
    if !std::io::stdin().is_terminal() {
        return Ok(None);
    }
    write!(std::io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(Some(matches!(
        answer.trim().to_lowercase().as_str(),
        "y" | "yes"
    )))
}

/// Sentences on standard error, which may hold outside text.
pub(crate) fn remark(label: &str, text: &str) {
    note(&wrap(
        label,
        &text::printable(text),
        columns(&console::Term::stderr()),
    ));
}
