//! `resize`: plans an edit of each claim, checks the whole plan, and only then makes the edits.

mod checks;
mod edit;
mod plan;
mod quota;
mod recreate;
mod saved;
mod template;

pub use plan::Growth;

use super::{
    Cluster, Error, Targets, render::Columns, stateful_set::StatefulSet, targets::Selection,
    terminal, wait,
};
use crate::model::{Claim, text};
use kube::ResourceExt;
use plan::Edit;
use recreate::Recreation;
use saved::SavedManifest;
use std::{collections::BTreeSet, path::PathBuf, process::ExitCode, time::Duration};
use template::TemplateEdit;

#[derive(Debug)]
pub struct Options {
    pub growth: Option<Growth>,
    pub class: Option<String>,
    pub force: bool,
    pub skip_leader_check: bool,
    pub dry_run: bool,
    pub wait: bool,
    pub timeout: Duration,
    pub update_template: bool,
    pub yes: bool,
    pub manifest_dir: Option<PathBuf>,
}

/// What the checks found.
#[derive(Default)]
struct Findings {
    /// Any one of them stops the whole plan.
    refusals: Vec<String>,
    notes: Vec<String>,
}

pub(super) async fn resize(
    cluster: &Cluster,
    targets: &Targets,
    options: &Options,
) -> Result<ExitCode, Error> {
    let (sets, recreations) = read_sets(cluster, targets, options).await?;
    for set in &sets {
        if let templates @ [_, _, ..] = &targets.templates(set)?[..] {
            let (name, templates) = (set.name_any(), templates.join(", "));
            return Err(format!(
                "StatefulSet {name} has the templates {templates}; choose one with --template"
            )
            .into());
        }
    }
    let selection = targets.select_with(cluster, &sets).await?;

    let mut findings = Findings {
        notes: selection.left_out.clone(),
        ..Findings::default()
    };
    let edits = plan(&selection, options, &mut findings)?;
    let (mut templates, mut recreations) = (Vec::new(), recreations.into_iter());
    for set in &sets {
        let edit = TemplateEdit::new(set, targets.templates(set)?[0], &edits, options);
        findings
            .notes
            .extend(edit.advice(set, options.update_template));
        if let Some(recreation) = recreations.next().filter(|it| it.has_work(&edit)) {
            terminal::print(&format!("\n{}", recreation.describe(&edit)))?;
            match recreation.check(&edit).await {
                Ok(note) => findings.notes.extend(note),
                Err(why) => findings.refusals.push(why.to_string()),
            }
            templates.push((recreation, edit));
        }
    }
    let edits: Vec<_> = edits.into_iter().filter(Edit::changes).collect();
    checks::check(cluster, &edits, options, &mut findings).await?;
    findings.tell()?;
    if edits.is_empty() && templates.is_empty() {
        terminal::print("\nThere is nothing to change.")?;
    } else if options.dry_run {
        terminal::print("\nEvery check passed. This is a dry run, so nothing was changed.")?;
    } else if !templates.is_empty() && !options.yes {
        confirm()?;
    }
    if options.dry_run {
        return Ok(ExitCode::SUCCESS);
    }

    // An interrupted run may have left its set deleted. That comes first, as --wait can take minutes.
    let (interrupted, new): (Vec<_>, _) = templates
        .into_iter()
        .partition(|(it, _)| it.is_interrupted());
    for (recreation, edit) in interrupted {
        recreation.finish(&edit, options.timeout).await?;
    }
    edit::apply(cluster, &edits).await?;
    if options.wait {
        let timeout = options.timeout;
        let wait = wait::Options {
            timeout,
            size: None,
            class: None,
            output: None,
        };
        let unchanged = if new.is_empty() {
            ""
        } else {
            "; the template was not updated"
        };
        wait::wait(cluster, targets.select_with(cluster, &sets), &wait)
            .await
            .map_err(|error| format!("{error}{unchanged}"))?;
    }
    for (recreation, edit) in new {
        recreation.finish(&edit, options.timeout).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Each set once. With `--update-template`, each has a [`Recreation`], in the same order.
async fn read_sets<'a>(
    cluster: &'a Cluster,
    targets: &Targets,
    options: &Options,
) -> Result<(Vec<StatefulSet>, Vec<Recreation<'a>>), Error> {
    let (mut sets, mut recreations) = (Vec::new(), Vec::new());
    for name in targets.set_names().collect::<BTreeSet<_>>() {
        let file = SavedManifest::new(options.manifest_dir.as_deref(), cluster, name);
        let unfinished = file
            .as_ref()
            .map(SavedManifest::path)
            .ok()
            .filter(|path| path.exists());
        // With --by, the claims would grow a second time.
        let may_finish =
            options.update_template && matches!(options.growth, None | Some(Growth::To(_)));
        match (cluster.stateful_set(name).await?, unfinished) {
            (live, Some(path)) if !may_finish && (live.is_none() || options.update_template) => {
                return Err(format!(
                    "an interrupted run saved StatefulSet {name} in {}. To finish it, run this with \
                     --update-template and without --by. To give it up, remove that file",
                    path.display()
                )
                .into());
            }
            _ if options.update_template => {
                let recreation = Recreation::open(cluster, name, file?).await?;
                sets.push(recreation.set().clone());
                recreations.push(recreation);
            }
            (Some(set), _) => sets.push(set),
            (None, _) => return Err(cluster.missing(&format!("StatefulSet {name}")).await),
        }
    }
    Ok((sets, recreations))
}

/// Prints what would happen to each claim, and returns the edits that are not refused.
fn plan(
    selection: &Selection,
    options: &Options,
    findings: &mut Findings,
) -> Result<Vec<Edit>, Error> {
    let mut rows = vec![["CLAIM", "SIZE", "CLASS", ""].map(String::from).into()];
    let mut edits = Vec::new();
    for claim in &selection.claims {
        let (name, edit) = (
            claim.key.name(),
            Edit::plan(claim, &selection.claims, options),
        );
        let remark = match &edit {
            Err(_) => "refused",
            Ok(edit) if !edit.changes() => "unchanged",
            Ok(_) if selection.scaled_down.contains(&claim.key) => "scaled down",
            Ok(_) => "",
        };
        let [size, class] = changes(claim, edit.as_ref().ok());
        rows.push(vec![name.into(), size, class, remark.into()]);
        match edit {
            Ok(edit) => edits.push(edit),
            Err(why) => findings.refusals.push(format!("{name}: {why}")),
        }
    }
    terminal::print(&Columns::default().lay_out(&rows))?;
    Ok(edits)
}

fn changes(claim: &Claim, edit: Option<&Edit>) -> [String; 2] {
    let size = edit.and_then(|edit| edit.size).map(|size| size.to_string());
    let class = edit.and_then(|edit| edit.class.clone());
    [
        (claim.request.to_string(), size),
        (claim.class.clone().unwrap_or("none".into()), class),
    ]
    .map(|(old, new)| text::printable(&new.map_or(old.clone(), |new| format!("{old} -> {new}"))))
}

impl Findings {
    fn tell(&self) -> Result<(), Error> {
        let mut told = BTreeSet::new();
        let (label, lines) = if self.refusals.is_empty() {
            ("Note", &self.notes)
        } else {
            ("Refused", &self.refusals)
        };
        for line in lines.iter().filter(|line| told.insert(*line)) {
            terminal::note(&format!("{label}: {}", text::printable(line)));
        }
        self.refusals
            .is_empty()
            .then_some(())
            .ok_or("nothing was changed".into())
    }
}

fn confirm() -> Result<(), Error> {
    match terminal::confirm("\nGo on?")? {
        Some(true) => Ok(()),
        Some(false) => Err("nothing was changed".into()),
        None => Err("--update-template asks first, and there is no terminal; pass --yes. Nothing was changed".into()),
    }
}
