//! `status`: lists the claims that have work left, or tells about those that are named.

mod autoscaler;
mod findings;
mod fullness;
mod neglect;
mod sets;
mod sources;
mod view;

use super::{
    cluster::{
        Cluster, Target, Targets,
        follow::Mode,
        route::Route,
        selection::{Selection, select},
    },
    explain::render,
    gather::{Gatherer, Prometheus, Source, WhichClaims},
    resize::{self, Remarks},
};
use crate::ctl::{
    Error,
    terminal::{self, Output, output},
};
use findings::Findings;
use serde_json::json;
use std::{path::PathBuf, process::ExitCode, time::Duration};
use view::View;

/// `status` has more to say than volume stats, so it waits less for a node than `usage` does.
const KUBELET_LIMIT: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub targets: Targets,
    /// Go on to print each change
    #[arg(short, long)]
    pub watch: bool,
    /// Read the volume stats from this Prometheus, which needs no access to nodes/proxy
    #[arg(long, value_name = "URL", value_parser = Prometheus::parse_url, conflicts_with = "watch")]
    pub prometheus: Option<http::Uri>,
    /// How to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Output,
    /// Where to look for a StatefulSet that an interrupted resize saved [default: ~/.kube/csi-resizer]
    #[arg(long, value_name = "PATH")]
    pub manifest_dir: Option<PathBuf>,
}

pub(super) async fn status(cluster: &Cluster, options: &Options) -> Result<ExitCode, Error> {
    let targets = &options.targets;
    let namespace = targets.namespace(cluster);
    let mode = if options.watch {
        Mode::Follow
    } else {
        Mode::Once
    };
    let mut notes = Remarks::default();
    let mut order = Vec::new();
    let mut gatherer = Gatherer::new(cluster, namespace, mode);
    let mut named = None;
    if !targets.named.is_empty() {
        note_unfinished(cluster, options, &mut notes).await?;
        let selection = select(cluster, targets, &[]).await?;
        note_templates(cluster, targets, &selection, &mut notes).await?;
        order = selection.keys();
        named = Some(WhichClaims::Named(order.clone()));
        if mode == Mode::Once {
            gatherer.use_summaries(&selection).await?;
            gatherer.read_warnings();
            measure(&mut gatherer, options).await?;
            named = Some(WhichClaims::Read(
                selection.claims.into_iter().map(|it| it.claim).collect(),
            ));
        }
    } else if mode == Mode::Once {
        gatherer.read_summaries(targets.selector.as_deref(), None);
        if gatherer.keep_enrolled().await? {
            measure(&mut gatherer, options).await?;
        }
    }
    let facts = &gatherer.facts;
    if targets.set_names().next().is_none() {
        let holders = facts
            .summaries
            .objects
            .all()
            .iter()
            .filter(|(_, it)| it.has_saved_set);
        notes.extend(holders.map(|(key, _)| sets::saved_on(key, facts)));
    }
    let misplaced = match mode {
        Mode::Once => neglect::read_misplaced(cluster, namespace, facts).await,
        Mode::Follow => neglect::Misplaced::new(),
    };
    let mut findings = Findings::new(cluster, targets, facts, misplaced);
    let troubled = findings.troubled.clone();
    let claims = named.unwrap_or_else(|| match &targets.selector {
        Some(selector) => WhichClaims::Matching(selector.clone()),
        None => WhichClaims::Unfinished(troubled.clone()),
    });
    gatherer.read_claims(claims).await?;
    gatherer.complete().await?;
    if gatherer.facts.claims.objects.is_empty() && !targets.all_namespaces {
        cluster.require_namespace().await?;
    }
    if let [only] = &order[..]
        && let Some(claim) = gatherer.facts.claims.objects.get(only).cloned()
    {
        gatherer.read_controller_pods(&claim).await;
    }

    let facts = &gatherer.facts;
    let mut view = View::new(cluster, options, order.clone(), troubled);
    let mut reports = view.news(&gatherer);
    findings.add_to(&mut reports, facts).await?;
    notes
        .0
        .extend(sources::remarks(facts, &order, |key| targets.name_of(key)).0);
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
        if let Some(unread) = render::unread(&gatherer.facts.unread()) {
            terminal::remark("", &unread);
        }
        if options.output != Output::Name {
            findings.under_table().tell("", &cluster.flags);
            notes.tell("Note: ", &cluster.flags);
        }
    }
    if options.watch {
        view.follow(&mut gatherer).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// What it cannot read of the cluster only leaves the reports shorter.
async fn measure(gatherer: &mut Gatherer<'_>, options: &Options) -> Result<(), Error> {
    let source = Source::new(options.prometheus.as_ref(), KUBELET_LIMIT).await?;
    match gatherer.measure(&source).await {
        Err(Error::Api(error)) => {
            terminal::remark("", &format!("The PVCs' usage is unknown: {error}"))
        }
        other => other?,
    }
    Ok(())
}

/// Where the templates of the named sets, or of the named claims' sets, differ from those claims.
async fn note_templates(
    cluster: &Cluster,
    targets: &Targets,
    selection: &Selection,
    notes: &mut Remarks,
) -> Result<(), Error> {
    for set in selection.sets.values() {
        let is_named = targets.set_names().any(|it| it == set.name());
        let outgrown = sets::outgrown(set, selection);
        // Only its operator may change an owned set.
        if !outgrown.is_empty() && set.metadata.owners.is_empty() {
            let route = Route::find(cluster, set).await;
            if is_named || route != Route::Replace {
                notes.extend(route.advise(set, &outgrown));
            }
        }
        if is_named {
            notes.extend(sets::differences(set, selection));
        }
    }
    Ok(())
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
