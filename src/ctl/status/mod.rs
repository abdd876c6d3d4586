//! `status`: lists the claims that have work left, or tells about those that are named.

mod autoscaler;
mod fullness;
mod sets;
mod sources;
mod view;

use super::{
    cluster::{Cluster, Target, Targets, appliers::Appliers, follow::Mode, selection::select},
    explain::{Report, State, Survey, WhichClaims, render},
    meter::{self, Facts, Item, Meter, Source},
    resize::{self, Remark, Remarks},
};
use crate::{
    ctl::{
        Error,
        terminal::{self, Output, output},
    },
    model::{ObjectKey, units},
};
use serde_json::json;
use std::{collections::HashSet, path::PathBuf, process::ExitCode, time::Duration};
use view::View;

/// `status` has more to say than volume stats, so it waits less for a node than `usage` does.
const KUBELETS: Source = Source::Kubelets(Duration::from_secs(3));

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub targets: Targets,
    /// Go on to print each change
    #[arg(short, long)]
    pub watch: bool,
    /// How to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Output,
    /// Where to look for a StatefulSet that an interrupted resize saved [default: ~/.kube/csi-resizer]
    #[arg(long, value_name = "PATH")]
    pub manifest_dir: Option<PathBuf>,
}

pub(super) async fn status(cluster: &Cluster, options: &Options) -> Result<ExitCode, Error> {
    let targets = &options.targets;
    let mode = if options.watch {
        Mode::Follow
    } else {
        Mode::Once
    };
    let mut notes = Remarks::default();
    let (mut order, mut troubled) = (Vec::new(), HashSet::new());
    // What it cannot read only leaves the reports shorter.
    let mut meter = Meter::new(cluster, targets.namespace(cluster), Mode::Once);
    let claims = if targets.named.is_empty() {
        if mode == Mode::Once {
            meter.read_claims(targets.selector.as_deref(), None);
            if meter.keep_enrolled().await? {
                meter.measure(&KUBELETS).await.ok();
                let items = meter::items(&meter.facts).into_iter();
                let blocked = items.filter(|it| autoscaler::is_blocked(it, &meter.facts));
                troubled = blocked.map(|it| it.key.clone()).collect();
            }
        }
        match &targets.selector {
            Some(selector) => WhichClaims::Matching(selector.clone()),
            None => WhichClaims::Unfinished(troubled.clone()),
        }
    } else {
        note_unfinished(cluster, options, &mut notes).await?;
        let selection = select(cluster, targets, &[]).await?;
        for name in targets.set_names() {
            let set = selection
                .sets
                .get(&ObjectKey::new(&cluster.namespace, name));
            notes.extend(
                set.into_iter()
                    .flat_map(|set| sets::differences(set, &selection)),
            );
        }
        order = selection.keys();
        match mode {
            Mode::Once => {
                meter.use_claims(&selection.claims);
                meter.read_warnings();
                meter.measure(&KUBELETS).await.ok();
                WhichClaims::Read(selection.claims.into_iter().map(|it| it.claim).collect())
            }
            Mode::Follow => WhichClaims::Named(order.clone()),
        }
    };
    if targets.set_names().next().is_none() {
        let claims = meter.facts.claims.objects.all().iter();
        let holders = claims.filter(|(_, it)| it.has_saved_set);
        notes.extend(holders.map(|(key, _)| sets::saved_on(key, &meter.facts)));
    }
    let mut survey = Survey::start(cluster, targets.namespace(cluster), claims, mode).await?;
    survey.complete().await?;
    if survey.facts.claims.objects.is_empty() && !targets.all_namespaces {
        cluster.require_namespace().await?;
    }
    if let [only] = &order[..]
        && let Some(claim) = survey.facts.claims.objects.get(only).cloned()
    {
        survey.read_controller_pods(&claim).await;
    }

    let mut view = View::new(cluster, options, order, troubled);
    let mut reports = view.news(&survey);
    let under_table: Vec<_> = reports
        .iter_mut()
        .filter_map(|it| add_stats(it, &meter.facts, cluster))
        .collect();
    withhold_refused(&mut reports, &meter.facts, cluster).await?;
    let name = |key: &ObjectKey| match targets.all_namespaces {
        true => key.to_string(),
        false => key.name().into(),
    };
    notes.0.extend(sources::remarks(&meter.facts, name).0);
    let explains = matches!(targets.named[..], [Target::Claim(_)])
        && options.output == Output::Text
        && !options.watch;
    if options.output.is_document() {
        let document = json!({"items": reports, "notes": notes.to_json(&cluster.flags)});
        output::print_document(&document, options.output)?;
    } else if explains {
        terminal::print(&render::explanation(&reports, terminal::width()))?;
        notes.tell("Note: ", &cluster.flags);
    } else {
        match &targets.selector {
            _ if !reports.is_empty() => terminal::print(&view.text(&reports)?)?,
            Some(selector) => terminal::note(&format!(
                "No PVC matches {selector} in {}.",
                targets.place(cluster)
            )),
            None => terminal::note(&format!(
                "No PVC is being resized or modified in {}.",
                targets.place(cluster)
            )),
        }
        if let Some(unread) = render::unread(&survey.facts.unread()) {
            terminal::remark("", &unread);
        }
        if options.output != Output::Name {
            Remarks(under_table).tell("", &cluster.flags);
            notes.tell("Note: ", &cluster.flags);
        }
    }
    if options.watch {
        view.follow(&mut survey).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Puts the safe way in place of each command that `resize` would refuse.
async fn withhold_refused(
    reports: &mut [Report],
    facts: &Facts,
    cluster: &Cluster,
) -> Result<(), Error> {
    let mut growing: Vec<_> = reports
        .iter_mut()
        .filter(|it| it.advice.command.is_some() && it.advice.grows_to.is_some())
        .collect();
    let keys: Vec<_> = growing.iter().map(|it| it.key()).collect();
    let appliers = Appliers::read(&cluster.client, facts.snapshot(), keys.iter()).await?;
    for report in &mut growing {
        if let Some((risk, size)) = appliers.refusal(&report.key()).zip(report.advice.grows_to) {
            report.advice.command = None;
            report.advice.next_step = Some(format!(
                "Raise the size to {} in its source. It is managed by {}, which might delete a PVC that grew in any other way.",
                units::size(size),
                risk.by.manager
            ));
        }
    }
    Ok(())
}

/// Returns what a table has no column for.
fn add_stats(report: &mut Report, facts: &Facts, cluster: &Cluster) -> Option<Remark> {
    let (key, claim) = facts.claims.objects.all().get_key_value(&report.key())?;
    report.source_size = sources::Source::of(facts, key, claim).map(|it| units::size(it.bytes));
    let (item, room) = Item::of(facts, key, claim).zip(facts.room(key))?;
    let is_blocked = autoscaler::is_blocked(&item, facts);
    fullness::add(report, &item, is_blocked, &room, &cluster.flags);
    // The autoscaler knows of limits that this command cannot see, such as a LimitRange.
    if report.advice.command.is_some()
        && report.state == State::CannotGrow
        && autoscaler::warning(&item, facts).is_some_and(|it| it.refuses_anyone)
    {
        report.advice.command = None;
        report.advice.next_step = Some(
            "Free some space. A larger request would be refused, as the last Warning says.".into(),
        );
    }
    autoscaler::add(report, &item, &room, facts, &cluster.flags);
    let text = match report.state {
        State::CrashLoop | State::FileSystemSmaller => report.advice.explanation.clone(),
        State::CannotGrow => match autoscaler::warning(&item, facts) {
            Some(warning) => warning.message.clone(),
            None => item.verdict?.message(item.now)?,
        },
        _ if fullness::is_nearly_full(&item) => {
            return Some(Remark::new(format!(
                "{} is nearly full: {}.",
                report.name,
                fullness::describe(&item)?
            )));
        }
        _ => return None,
    };
    Some(Remark::about(&report.name, cluster.flags.suggest_in(&text)))
}

/// A set that an interrupted run left deleted is an error, which says how to finish.
async fn note_unfinished(
    cluster: &Cluster,
    options: &Options,
    notes: &mut Remarks,
) -> Result<(), Error> {
    let folder = options.manifest_dir.as_deref();
    for name in options.targets.set_names() {
        let Some(unfinished) = resize::find_unfinished(cluster, folder, name).await? else {
            continue;
        };
        let remark = sets::unfinished(&unfinished, folder);
        if unfinished.is_absent {
            return Err(remark.on_one_line(&cluster.flags).into());
        }
        notes.push(remark);
    }
    Ok(())
}
