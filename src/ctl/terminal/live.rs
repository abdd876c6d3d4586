//! Output that changes while a command runs.

use super::{is_screen, print};
use std::collections::HashSet;

/// Lines that change over time. A terminal shows the current ones, and anything else gets each new
/// line once.
#[derive(Default)]
pub(crate) struct LiveLines {
    shown: Vec<String>,
}

impl LiveLines {
    /// Unless they are the `last`, a terminal shows only as many lines as it can redraw.
    pub(crate) fn show(&mut self, mut lines: Vec<String>, last: bool) -> std::io::Result<()> {
        if is_screen() {
            let screen = console::Term::stdout();
            let (rows, columns) = screen.size();
            if !last {
                let room = usize::from(rows).saturating_sub(2);
                if let Some(hidden @ 1..) = lines.len().checked_sub(room) {
                    lines.splice(room.., [format!("and {hidden} more")]);
                }
                let width = usize::from(columns).saturating_sub(1);
                for line in &mut lines {
                    *line = console::truncate_str(line, width, "").into();
                }
                if lines == self.shown {
                    return Ok(());
                }
            }
            screen.clear_last_lines(std::mem::take(&mut self.shown).len())?;
        }
        let shown: HashSet<_> = self.shown.iter().collect();
        for line in lines.iter().filter(|line| !shown.contains(line)) {
            print(line)?;
        }
        self.shown = lines;
        Ok(())
    }
}

/// Shows how far a long job has come, on a terminal's last line.
pub(crate) fn count(what: &str, done: usize, total: usize) {
    let screen = console::Term::stderr();
    if screen.is_term() && total > 1 {
        screen.clear_line().ok();
        if done < total {
            screen.write_str(&format!("{what} {done} of {total}")).ok();
        }
    }
}
