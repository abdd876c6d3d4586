//! What a person sees and types. Colour and redrawing are only for a terminal.

use std::io::{ErrorKind, IsTerminal, Write};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Good,
    Waiting,
    Bad,
}

impl Tone {
    pub fn paint(self, text: &str) -> String {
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

fn is_screen() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

/// Lines that change over time. A terminal shows the current ones, and anything else gets each new
/// line once.
#[derive(Default)]
pub struct Progress {
    shown: Vec<String>,
}

impl Progress {
    /// Unless they are the `last`, a terminal shows only as many lines as it can redraw.
    pub fn show(&mut self, mut lines: Vec<String>, last: bool) -> std::io::Result<()> {
        if is_screen() {
            let screen = console::Term::stdout();
            let (rows, columns) = screen.size();
            if !last {
                let room = usize::from(rows).saturating_sub(2);
                if let Some(hidden @ 1..) = lines.len().checked_sub(room) {
                    lines.splice(room.., [format!("and {hidden} more")]);
                }
                let width = usize::from(columns).saturating_sub(1);
                lines
                    .iter_mut()
                    .for_each(|line| *line = console::truncate_str(line, width, "").into());
            }
            screen.clear_last_lines(std::mem::take(&mut self.shown).len())?;
        }
        for line in lines.iter().filter(|line| !self.shown.contains(line)) {
            print(line)?;
        }
        self.shown = lines;
        Ok(())
    }
}

/// `None` if there is no terminal to ask on.
pub fn confirm(question: &str) -> std::io::Result<Option<bool>> {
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

/// A line on standard error.
pub fn note(text: &str) {
    writeln!(std::io::stderr(), "{text}").ok();
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: &str) -> std::io::Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}

/// As kubectl shows an age.
pub fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
