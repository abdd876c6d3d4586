//! Reports as a table or as explanations.

use super::Report;
use crate::{
    ctl::{
        gather::Unread,
        terminal::{
            self, Output,
            output::some_of,
            table::{Row, Table},
            wrap,
        },
    },
    model::{Operation, wording},
    sizing::units::age,
};

/// The columns that a narrow terminal does without, the first first.
const SPARE: &[&str] = &["DRIVER", "ALLOCATED", "OPERATION", "AGE", "WAITING FOR"];

pub(crate) fn table(output: Output) -> Table {
    Table::new(SPARE, terminal::width().filter(|_| output != Output::Wide))
}

pub(crate) fn row(report: &Report, with_namespace: bool, output: Output) -> Row {
    let mut row = Row::new();
    if with_namespace {
        row.push(("NAMESPACE", report.namespace.clone()));
    }
    row.extend([
        ("NAME", report.name.clone()),
        ("OPERATION", report.operation.as_str().into()),
        ("REQUESTED", or_dash(&report.requested)),
        ("ALLOCATED", or_dash(&report.allocated)),
        ("ACTUAL", or_dash(&report.actual)),
        ("STATE", report.painted_state()),
        ("AGE", or_dash(&report.age_seconds.map(age))),
        ("WAITING FOR", or_dash(&report.waiting_for())),
        ("DRIVER", or_dash(&report.driver)),
    ]);
    if output == Output::Wide {
        row.extend([
            ("VOLUME", or_dash(&report.volume)),
            ("CLASS", or_dash(&report.class)),
            ("CAUSE", report.cause.unwrap_or("-").into()),
            ("MESSAGE", or_dash(&report.message)),
        ]);
    }
    row
}

/// One paragraph for all the reports that say the same.
pub(crate) fn explanation(reports: &[Report], width: Option<usize>) -> String {
    let mut groups: Vec<(_, Vec<&Report>)> = Vec::new();
    for report in reports {
        let gist = gist(report);
        match groups.iter_mut().find(|(known, _)| *known == gist) {
            Some((_, group)) => group.push(report),
            None => groups.push((gist, vec![report])),
        }
    }
    let paragraphs: Vec<_> = groups
        .iter()
        .map(|(_, group)| paragraph(group, width))
        .collect();
    paragraphs.join("\n\n")
}

/// A report less whatever names its own claim, volume, pod or disk.
fn gist(report: &Report) -> [String; 5] {
    let advice = &report.advice;
    let message = report.message.as_deref().unwrap_or_default();
    let message = message.replace(report.volume.as_deref().unwrap_or_default(), "");
    [
        format!("{} {}", report.namespace, report.operation.as_str()),
        format!("{} {}", report.state.as_str(), or_dash(&report.requested)),
        format!("{} {}", advice.explanation, or_dash(&advice.next_step)),
        command_for(report, "").unwrap_or_default(),
        wording::gist(&message.replace(&report.name, "")).join(" "),
    ]
}

/// The report's command, for these claims in place of its own.
fn command_for(report: &Report, names: &str) -> Option<String> {
    let command = report.advice.command.as_ref()?;
    Some(command.replacen(
        &format!(" {} -n ", report.name),
        &format!(" {names} -n "),
        1,
    ))
}

/// What to say of the resources that could not be read.
pub(crate) fn unread(unread: &[Unread]) -> Option<String> {
    let (forbidden, failed): (Vec<_>, Vec<_>) =
        unread.iter().partition(|it| it.error.is_forbidden());
    let forbidden: Vec<_> = forbidden.iter().map(|it| it.resource).collect();
    let mut sentences = Vec::new();
    if !forbidden.is_empty() {
        let list = forbidden.join(", ");
        sentences.push(format!(
            "You may not read {list}, so this answer may be incomplete."
        ));
    }
    sentences.extend(
        failed
            .iter()
            .map(|it| format!("Reading {} failed: {}.", it.resource, it.error)),
    );
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn or_dash(text: &Option<String>) -> String {
    text.clone().unwrap_or_else(|| "-".into())
}

/// The sizes are the first report's.
fn paragraph(group: &[&Report], width: Option<usize>) -> String {
    let report = group[0];
    let advice = &report.advice;
    let names: Vec<_> = group.iter().map(|it| it.name.as_str()).collect();
    let mut lines = Vec::new();
    let mut field = |label: &str, value: Option<String>| {
        lines.extend(value.map(|value| wrap(&format!("{label:14}"), &value, width)));
    };
    if let [name] = names[..] {
        field("Claim:", Some(format!("{}/{name}", report.namespace)));
        field("Volume:", report.volume.clone());
    } else {
        field(
            "Claims:",
            Some(format!("{} in {}", some_of(&names), report.namespace)),
        );
    }
    field("Driver:", report.driver.clone());
    let [requested, allocated, actual] =
        [&report.requested, &report.allocated, &report.actual].map(or_dash);
    let mut sizes = format!("{requested} requested");
    if group
        .iter()
        .all(|it| it.allocated == report.allocated && it.actual == report.actual)
    {
        sizes += &format!(", {allocated} allocated, {actual} actual");
    }
    if report.operation == Operation::Expand {
        field("Size:", Some(sizes));
        field("Class:", report.class.clone().filter(|_| group.len() == 1));
    } else {
        field("Class:", Some(sizes));
    }
    let mut above = "";
    for (label, text) in &report.details {
        field(if *label == above { "" } else { label }, Some(text.clone()));
        above = label;
    }
    let since = report
        .age_seconds
        .map(|seconds| format!(" for {}", age(seconds)));
    field(
        "State:",
        Some(report.painted_state() + &since.unwrap_or_default()),
    );
    field("Cause:", report.cause.map(String::from));
    let failures = |seconds| format!("{}, the last {} ago", report.failures, age(seconds));
    field("Failures:", report.last_failure_seconds.map(failures));
    field("Waiting for:", report.waiting_for());
    field("Explanation:", Some(advice.explanation.clone()));
    field("Message:", report.message.clone());
    field("Next step:", advice.next_step.clone());
    // A command stays on one line, so that it can be copied.
    lines.extend(command_for(report, &names.join(" ")).map(|it| format!("{:14}{it}", "")));
    lines.extend(unread(&report.unread).map(|it| wrap("Not seen:     ", &it, width)));
    lines.join("\n")
}
