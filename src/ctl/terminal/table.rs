//! Tables that fit a terminal.

use console::{Alignment, measure_text_width};

const GAP: &str = "   ";
/// A cell is not cut below this.
const NARROWEST: usize = 12;

/// A row's cells, each with its column's heading.
pub(crate) type Row = Vec<(&'static str, String)>;

/// A table that can be continued. A column never narrows, so later rows fit under earlier ones.
#[derive(Default)]
pub(crate) struct Table {
    widths: Vec<usize>,
    /// The headings of the columns that go, in this order, where the table is too wide.
    spare: &'static [&'static str],
    room: Option<usize>,
}

impl Table {
    /// With no `room`, it is as wide as it needs.
    pub(crate) fn new(spare: &'static [&'static str], room: Option<usize>) -> Self {
        Self {
            widths: Vec::new(),
            spare,
            room,
        }
    }

    /// The first rows come with the headings.
    pub(crate) fn lines(&mut self, rows: &[Row]) -> Vec<String> {
        let Some(first) = rows.first() else {
            return Vec::new();
        };
        let headings: Row = first
            .iter()
            .map(|(heading, _)| (*heading, heading.to_string()))
            .collect();
        let is_new = self.widths.is_empty();
        let rows: Vec<_> = is_new
            .then_some(&headings)
            .into_iter()
            .chain(rows)
            .collect();
        self.widths.resize(headings.len(), 0);
        for row in &rows {
            for (width, (_, cell)) in self.widths.iter_mut().zip(*row) {
                *width = measure_text_width(cell).max(*width);
            }
        }
        let widths = self.fitted(&headings);
        let line = |row: &&Row| {
            let cells = row.iter().zip(&widths).filter(|(_, width)| **width > 0);
            let cells: Vec<_> = cells.map(|((_, cell), width)| fit(cell, *width)).collect();
            cells.join(GAP).trim_end().to_owned()
        };
        rows.iter().map(line).collect()
    }

    /// A column that goes has no width.
    fn fitted(&self, headings: &Row) -> Vec<usize> {
        let mut widths = self.widths.clone();
        let is_too_wide = |widths: &[usize]| {
            let total: usize = widths
                .iter()
                .filter(|it| **it > 0)
                .map(|it| it + GAP.len())
                .sum();
            self.room.is_some_and(|room| total > room + GAP.len())
        };
        for spare in self.spare {
            let column = headings.iter().position(|(heading, _)| heading == spare);
            if let Some(column) = column.filter(|_| is_too_wide(&widths)) {
                widths[column] = 0;
            }
        }
        while is_too_wide(&widths) {
            match widths.iter_mut().max() {
                Some(widest) if *widest > NARROWEST => *widest -= 1,
                _ => break,
            }
        }
        widths
    }
}

/// A cell that is too long loses its middle, since a claim's name often differs only at its end.
fn fit(cell: &str, width: usize) -> String {
    if measure_text_width(cell) <= width {
        return console::pad_str(cell, width, Alignment::Left, None).into();
    }
    let plain: Vec<_> = console::strip_ansi_codes(cell).chars().collect();
    let start = ((width - 1) / 2).min(plain.len());
    let end = plain.len().saturating_sub(width - 1 - start).max(start);
    plain[..start]
        .iter()
        .chain(&['…'])
        .chain(&plain[end..])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_table_loses_its_spare_columns_and_then_the_middle_of_its_longest_cells() {
        let row = [
            ("NAME", "data-postgres-primary-12"),
            ("SIZE", "1Gi"),
            ("DRIVER", "ebs.csi.aws.com"),
        ];
        let rows = [row
            .map(|(heading, cell)| (heading, cell.to_owned()))
            .to_vec()];
        let lines = |room| Table::new(&["DRIVER"], room).lines(&rows);
        assert_eq!(
            lines(None)[1],
            "data-postgres-primary-12   1Gi    ebs.csi.aws.com"
        );
        assert_eq!(lines(Some(49)), lines(None));
        assert_eq!(lines(Some(48))[1], "data-postgres-primary-12   1Gi");
        assert_eq!(
            lines(Some(20)),
            ["NAME            SIZE", "data-p…ary-12   1Gi"]
        );
    }
}
