//! `resize`: plans an edit of each claim, checks the whole plan, and only then makes the edits.

mod back_off;
mod checks;
mod edit;
mod finish;
mod managed;
mod options;
mod plan;
mod remarks;
mod replace;
mod report;
mod review;
mod run;
mod signals;
#[cfg(test)]
mod tests;

pub(super) use finish::update_template;
pub(crate) use options::Options;
pub(super) use remarks::{Remark, Remarks};
pub(super) use replace::{Unfinished, find_unfinished};

use super::cluster::Cluster;
use crate::ctl::{
    Error,
    terminal::{self, output},
};
use remarks::Findings;
use review::ResizePlan;
use run::{Done, Run};
use signals::Signals;
use std::{io::IsTerminal, process::ExitCode, time::Duration};

/// For Ctrl-C, after a warning. A question would hang a script that runs under a pty.
const PAUSE: Duration = Duration::from_secs(10);
const NOTHING_CHANGED: &str = "nothing was changed";

/// Why a run did not end well.
struct Stop {
    error: String,
    status: u8,
    /// What finishes it, if anything does.
    command: Option<String>,
}

impl<E: ToString> From<E> for Stop {
    fn from(error: E) -> Self {
        Self {
            error: error.to_string(),
            status: 1,
            command: None,
        }
    }
}

pub(super) async fn resize(cluster: &Cluster, options: &Options) -> Result<ExitCode, Error> {
    let mut plan = review::review(cluster, options).await?;
    say(options, &report::plan(cluster, &plan, options));
    let mut done = Done::default();
    let stop = carry_out(cluster, options, &mut plan, &mut done)
        .await
        .err();
    if stop.is_none() && options.waits() && options.asks_for_size() && options.dry_run.is_none() {
        let remarks =
            back_off::remarks(cluster, options.targets.namespace(cluster), &plan.edits).await;
        remarks.tell("Note: ", &cluster.flags);
        plan.findings.notes.extend(remarks.0);
    }
    if let Some(output) = options.output {
        let mut document = report::document(cluster, &plan, &done, options);
        document["error"] = stop.as_ref().map(|it| it.error.clone()).into();
        document["command"] = stop.as_ref().and_then(|it| it.command.clone()).into();
        output::print_document(&document, output)?;
    }
    let Some(stop) = stop else {
        return Ok(ExitCode::SUCCESS);
    };
    terminal::fail(&stop.error);
    if let Some(command) = stop.command {
        terminal::note(&format!(
            "To finish, run: {}",
            crate::model::text::printable(&command)
        ));
    }
    Ok(stop.status.into())
}

async fn carry_out(
    cluster: &Cluster,
    options: &Options,
    plan: &mut ResizePlan<'_>,
    done: &mut Done,
) -> Result<(), Stop> {
    let findings = &plan.findings;
    if !findings.refusals.is_empty() {
        findings.refusals.tell("Refused: ", &cluster.flags);
        return Err(NOTHING_CHANGED.into());
    }
    findings.notes.tell("Note: ", &cluster.flags);
    findings.warnings.tell("Warning: ", &cluster.flags);
    if plan.sets.is_empty() && !plan.edits.iter().any(plan::Edit::changes) {
        say(options, "\nThere is nothing to change.");
    } else if options.dry_run.is_some() {
        say(options, &format!("\n{}", report::dry_run(findings)));
    }
    if options.dry_run.is_some() {
        return Ok(());
    }
    let needs_person = plan.sets.iter().any(|(it, _)| it.doubt().is_some());
    let asks = needs_person || (!options.yes && !plan.sets.is_empty());
    if asks {
        confirm(needs_person)?;
    }
    let (mut signals, shield) = Signals::listen()?;
    if !options.yes && !asks && !findings.warnings.is_empty() && std::io::stderr().is_terminal() {
        terminal::note(&format!(
            "\nGoing on in {} s. Press Ctrl-C to stop.",
            PAUSE.as_secs()
        ));
        if let Ok(status) = tokio::time::timeout(PAUSE, signals.stop()).await {
            return Err(Stop {
                status,
                ..NOTHING_CHANGED.into()
            });
        }
    }
    Signals::ignore_hangups()?;

    let run = Run {
        cluster,
        options,
        edits: &plan.edits,
        shield,
    };
    let stop: Stop = tokio::select! {
        biased;
        status = signals.stop() => Stop { status, .."interrupted".into() },
        result = run.run(&mut plan.sets, done) => match result {
            Ok(()) => return Ok(()),
            Err(error) => error.into(),
        },
    };
    Err(Stop {
        error: format!(
            "{}. {}",
            stop.error.trim_end_matches('.'),
            report::what_is_left(plan, done)
        ),
        command: report::command_to_finish(cluster, plan, done, options),
        ..stop
    })
}

fn confirm(needs_person: bool) -> Result<(), Stop> {
    match terminal::confirm("\nGo on?")? {
        Some(true) => Ok(()),
        Some(false) => Err(NOTHING_CHANGED.into()),
        None if needs_person => Err("a person must check that manifest and answer on a terminal, even with --yes. Nothing was changed".into()),
        None => Err("--update-template asks first, and there is no terminal; pass --yes. Nothing was changed".into()),
    }
}

/// For a person. Output that cannot be written must not stop a run halfway.
fn say(options: &Options, text: &str) {
    match options.output {
        Some(_) => terminal::note(text),
        None => terminal::print(text).unwrap_or_default(),
    }
}
