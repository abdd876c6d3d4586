//! Reports as a table, as an explanation, or for a script.

use super::{Error, report::Report, terminal::age};
use crate::model::Operation;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Output {
    Text,
    Wide,
    Json,
    Yaml,
    Name,
}

/// In JSON, or else in YAML.
pub fn document(value: &Value, output: Output) -> Result<String, Error> {
    Ok(match output {
        Output::Yaml => serde_saphyr::to_string(value)?.trim_end().into(),
        _ => format!("{value:#}"),
    })
}

/// As `kubectl get -o name` gives them.
pub fn names(reports: &[Report]) -> String {
    let claims = reports.chunk_by(|a, b| (&a.namespace, &a.name) == (&b.namespace, &b.name));
    let names: Vec<_> = claims
        .map(|same| format!("persistentvolumeclaim/{}", same[0].name))
        .collect();
    names.join("\n")
}

/// Lines up rows of cells. A column never narrows, so that later rows fit under earlier ones.
#[derive(Default)]
pub struct Columns(Vec<usize>);

impl Columns {
    pub fn lay_out(&mut self, rows: &[Vec<String>]) -> String {
        for row in rows {
            self.0.resize(self.0.len().max(row.len()), 0);
            for (width, cell) in self.0.iter_mut().zip(row) {
                *width = console::measure_text_width(cell).max(*width);
            }
        }
        let line = |row: &Vec<String>| {
            let pad = |(cell, width): (&String, &usize)| {
                console::pad_str(cell, *width, console::Alignment::Left, None).into_owned()
            };
            let cells: Vec<_> = row.iter().zip(&self.0).map(pad).collect();
            cells.join("   ").trim_end().to_owned()
        };
        rows.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

/// A table of reports, which can be continued.
pub struct Table {
    with_namespace: bool,
    is_wide: bool,
    columns: Columns,
}

impl Table {
    pub fn new(with_namespace: bool, output: Output) -> Self {
        Self {
            with_namespace,
            is_wide: output == Output::Wide,
            columns: Columns::default(),
        }
    }

    /// The first rows come with the headings.
    pub fn rows(&mut self, reports: &[Report]) -> String {
        let first = reports.first().filter(|_| self.columns.0.is_empty());
        let headings = first.map(|it| self.cells(it).map(|(heading, _)| heading.into()).collect());
        let rows = reports
            .iter()
            .map(|it| self.cells(it).map(|(_, cell)| cell).collect());
        let rows: Vec<_> = headings.into_iter().chain(rows).collect();
        self.columns.lay_out(&rows)
    }

    fn cells(&self, report: &Report) -> impl Iterator<Item = (&'static str, String)> {
        let namespace = ("NAMESPACE", report.namespace.clone());
        let usual = [
            ("NAME", report.name.clone()),
            ("OPERATION", report.operation.as_str().into()),
            ("REQUESTED", or_dash(&report.requested)),
            ("ALLOCATED", or_dash(&report.allocated)),
            ("ACTUAL", or_dash(&report.actual)),
            ("STATE", report.painted_state()),
            ("AGE", or_dash(&report.age_seconds.map(age))),
            ("WAITING FOR", or_dash(&report.waiting_for())),
            ("DRIVER", or_dash(&report.driver)),
        ];
        let wide = [
            ("VOLUME", or_dash(&report.volume)),
            ("CAUSE", or_dash(&report.cause)),
            ("MESSAGE", or_dash(&report.message)),
        ];
        (self.with_namespace.then_some(namespace).into_iter())
            .chain(usual)
            .chain(self.is_wide.then_some(wide).into_iter().flatten())
    }
}

pub fn explanation(reports: &[Report]) -> String {
    reports
        .iter()
        .map(paragraph)
        .collect::<Vec<_>>()
        .join("\n\n")
}

/// What to say of the resources that this user could not read.
pub fn unread(resources: &[&str]) -> Option<String> {
    let list = resources.join(", ");
    (!list.is_empty())
        .then(|| format!("You may not read {list}, so this may not be the whole story."))
}

fn or_dash(text: &Option<String>) -> String {
    text.clone().unwrap_or_else(|| "-".into())
}

fn paragraph(report: &Report) -> String {
    let Report {
        namespace,
        name,
        advice,
        ..
    } = report;
    let [requested, allocated, actual] =
        [&report.requested, &report.allocated, &report.actual].map(or_dash);
    let since = report
        .age_seconds
        .map(|seconds| format!(" for {}", age(seconds)))
        .unwrap_or_default();
    let fields = [
        ("Claim:", Some(format!("{namespace}/{name}"))),
        ("Volume:", report.volume.clone()),
        ("Driver:", report.driver.clone()),
        (
            if report.operation == Operation::Expand {
                "Size:"
            } else {
                "Class:"
            },
            Some(format!(
                "{requested} requested, {allocated} allocated, {actual} actual"
            )),
        ),
        (
            "Class:",
            report
                .class
                .clone()
                .filter(|_| report.operation == Operation::Expand),
        ),
        ("State:", Some(format!("{}{since}", report.painted_state()))),
        ("Cause:", report.cause.clone()),
        (
            "Failures:",
            report
                .last_failure_seconds
                .map(|seconds| format!("{}, the last {} ago", report.failures, age(seconds))),
        ),
        ("Waiting for:", report.waiting_for()),
        ("Explanation:", Some(advice.explanation.clone())),
        ("Message:", report.message.clone()),
        ("Next step:", advice.next_step.clone()),
        ("", advice.command.clone()),
        ("Not seen:", unread(&report.unread)),
    ];
    fields
        .into_iter()
        .filter_map(|(label, value)| Some(format!("{label:14}{}", value?)))
        .collect::<Vec<_>>()
        .join("\n")
}
