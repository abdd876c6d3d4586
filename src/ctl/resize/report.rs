//! The plan and its result, for a person and for a script. It reads nothing.

use super::{Findings, Options, finish, plan::Edit, review::ResizePlan, run::Done};
use crate::{
    ctl::{
        cluster::Cluster,
        terminal::{
            self,
            table::{Row, Table},
        },
    },
    model::text,
};
use serde_json::{Value, json};

pub(crate) fn plan(cluster: &Cluster, plan: &ResizePlan, options: &Options) -> String {
    let place = options.targets.place(cluster);
    let mut lines = vec![text::printable(&match &cluster.context {
        Some(context) => format!("Context {context}, {place}"),
        None => format!("Server {}, {place}", cluster.client.server()),
    })];
    let rows: Vec<_> = plan.edits.iter().map(|edit| row(edit, options)).collect();
    lines.extend(Table::new(&[], terminal::width()).lines(&rows));
    for (replacer, template) in &plan.sets {
        lines.push(String::new());
        lines.extend(
            replacer
                .describe(template)
                .iter()
                .map(|it| terminal::wrap("", &text::printable(it), terminal::width())),
        );
    }
    lines.join("\n")
}

fn row(edit: &Edit, options: &Options) -> Row {
    let is_refused = edit.refusal.is_some();
    let change = |old: String, new: Option<String>| match new {
        Some(new) if !is_refused => text::printable(&format!("{old} -> {new}")),
        _ => text::printable(&old),
    };
    let class = |class: &Option<String>| class.clone().unwrap_or("none".into());
    let remark = match &edit.membership {
        _ if is_refused => "refused",
        _ if edit.is_larger => "larger",
        _ if !edit.changes() => "unchanged",
        Some(it) if it.is_scaled_down => "scaled down",
        _ => "",
    };
    vec![
        ("CLAIM", options.targets.name_of(&edit.claim.key)),
        (
            "SIZE",
            change(edit.claim.request.typed(), edit.size().map(|it| it.typed())),
        ),
        (
            "CLASS",
            change(
                class(&edit.claim.attributes_class),
                edit.class.as_ref().map(class),
            ),
        ),
        ("", remark.into()),
    ]
}

pub(crate) fn dry_run(findings: &Findings) -> String {
    let checks = match findings.skipped {
        0 if findings.warnings.is_empty() => "Every check passed".into(),
        0 => "No check failed, but see the warning".into(),
        1 => "No check failed, but 1 was left out".into(),
        count => format!("No check failed, but {count} were left out"),
    };
    format!("{checks}. This is a dry run, so nothing was changed.")
}

/// Where a run that has stopped leaves things.
pub(crate) fn what_is_left(plan: &ResizePlan, done: &Done) -> String {
    let planned = plan.edits.iter().filter(|edit| edit.changes()).count();
    let mut sentences = Vec::new();
    if planned > 0 {
        sentences.push(format!(
            "{} of {planned} PVCs were edited.",
            done.edited.len()
        ));
    }
    sentences.extend(plan.sets.iter().map(|(replacer, _)| replacer.standing()));
    sentences.join(" ")
}

/// `None` if running again cannot help.
pub(crate) fn command_to_finish(
    cluster: &Cluster,
    plan: &ResizePlan,
    done: &Done,
    options: &Options,
) -> Option<String> {
    let is_left = |edit: &&Edit| {
        options.waits()
            || (done.owns_sizes && edit.has_applier)
            || (edit.changes() && !done.edited.contains(&edit.claim.key))
    };
    let left: Vec<_> = plan
        .edits
        .iter()
        .filter(is_left)
        .chain(&done.latecomers)
        .collect();
    let has_sets_left = plan.sets.iter().any(|(replacer, _)| !replacer.is_done());
    if done.is_hopeless || (left.is_empty() && !has_sets_left) {
        return None;
    }
    let commands = finish::commands(
        options,
        &cluster.namespace,
        &plan.edits,
        &left,
        has_sets_left,
    );
    let commands: Vec<_> = commands
        .iter()
        .map(|it| cluster.flags.suggest(it))
        .collect();
    Some(commands.join(" && "))
}

/// Its field names and results are an interface.
pub(crate) fn document(
    cluster: &Cluster,
    plan: &ResizePlan,
    done: &Done,
    options: &Options,
) -> Value {
    let findings = &plan.findings;
    let mut standings = std::collections::HashMap::<_, Vec<_>>::new();
    for standing in &done.standings {
        standings
            .entry(standing.report.key())
            .or_default()
            .push(standing);
    }
    let item = |edit: &Edit| {
        let claim = &edit.claim;
        let standings = standings.get(&claim.key).map_or(&[][..], Vec::as_slice);
        let name = options.targets.name_of(&claim.key);
        let refusal = findings
            .refusals
            .0
            .iter()
            .find(|it| it.claims.contains(&name));
        let result = if refusal.is_some() {
            "Refused"
        } else if !standings.is_empty() && standings.iter().all(|it| it.is_over) && edit.changes() {
            "Done"
        } else if done.edited.contains(&claim.key) {
            "Edited"
        } else if edit.changes() {
            "Planned"
        } else if edit.is_larger {
            "Larger"
        } else {
            "Unchanged"
        };
        let new = edit.edited();
        json!({
            "namespace": claim.key.namespace(),
            "name": claim.key.name(),
            "oldSize": claim.request.to_string(),
            "newSize": new.request.to_string(),
            "oldClass": claim.attributes_class,
            "newClass": new.attributes_class,
            "result": result,
            "reason": refusal.map(|it| &it.text),
            "status": standings.iter().map(|it| &it.report).collect::<Vec<_>>(),
        })
    };
    let set = |(replacer, _): &(super::replace::Replacer, _)| json!({"name": replacer.name(), "result": if replacer.is_done() { "Done" } else { "Planned" }});
    json!({
        "context": cluster.context,
        "dryRun": options.dry_run.is_some(),
        "items": plan.edits.iter().chain(&done.latecomers).map(item).collect::<Vec<_>>(),
        "statefulSets": plan.sets.iter().map(set).collect::<Vec<_>>(),
        "refusals": findings.refusals.to_json(&cluster.flags),
        "warnings": findings.warnings.to_json(&cluster.flags),
        "notes": findings.notes.to_json(&cluster.flags),
    })
}
