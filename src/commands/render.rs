//! Reports as a table, as an explanation, or as JSON.

use super::{
    report::Report,
    terminal::{Tone, age},
};
use crate::model::Operation;

const HEADINGS: [&str; 9] = [
    "NAMESPACE",
    "NAME",
    "OPERATION",
    "REQUESTED",
    "ALLOCATED",
    "ACTUAL",
    "STATE",
    "AGE",
    "WAITING FOR",
];
const STATE_COLUMN: usize = 6;

pub fn json(reports: &[Report]) -> String {
    format!("{:#}", serde_json::json!({"items": reports}))
}

pub fn table(reports: &[Report], with_namespace: bool) -> String {
    let mut rows = vec![(HEADINGS.map(String::from), None)];
    rows.extend(
        reports
            .iter()
            .map(|report| (cells(report), Some(report.tone))),
    );
    let widths: Vec<_> = (0..HEADINGS.len())
        .map(|at| {
            rows.iter()
                .map(|(row, _)| row[at].chars().count())
                .max()
                .unwrap_or(0)
        })
        .collect();
    let line = |(row, tone): &([String; 9], Option<Tone>)| {
        let cells = row
            .iter()
            .zip(&widths)
            .enumerate()
            .skip(usize::from(!with_namespace))
            .map(|(at, (cell, width))| {
                let padded = format!("{cell:width$}");
                tone.filter(|_| at == STATE_COLUMN)
                    .map_or(padded.clone(), |tone| tone.paint(&padded))
            });
        cells.collect::<Vec<_>>().join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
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

fn cells(report: &Report) -> [String; 9] {
    [
        report.namespace.clone(),
        report.name.clone(),
        report.operation.as_str().into(),
        or_dash(&report.requested),
        or_dash(&report.allocated),
        or_dash(&report.actual),
        report.state.as_str().into(),
        or_dash(&report.age_seconds.map(age)),
        or_dash(&report.waiting_for()),
    ]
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
