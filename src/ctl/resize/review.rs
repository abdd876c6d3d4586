//! Gathers all that a run depends on, and reviews the whole plan. It changes nothing.

use super::{
    Findings, Options, Remark, checks, edit,
    managed::{self, Subject, without_template},
    plan::{self, Edit},
    replace::{Replacer, TemplateEdit},
};
use crate::{
    ctl::{
        Error,
        cluster::{
            Cluster,
            appliers::{Appliers, Exposure},
            follow::Mode,
            route::Route,
            selection::{Selection, select},
            tools,
        },
        gather::{Facts, Gatherer, Needs, WhichClaims},
    },
    model::ObjectKey,
    sizing::{
        StatefulSet,
        guard::Guards,
        manager::{GrowingObject, Handover, ManagedBy, Risk},
        policy::{ClusterSnapshot, Observations},
    },
};
use std::collections::BTreeMap;

pub(crate) struct ResizePlan<'a> {
    /// One for each claim, whether or not it changes.
    pub edits: Vec<Edit>,
    /// The sets that are to be replaced.
    pub sets: Vec<(Replacer<'a>, TemplateEdit)>,
    pub findings: Findings,
}

pub(crate) async fn review<'a>(
    cluster: &'a Cluster,
    options: &Options,
) -> Result<ResizePlan<'a>, Error> {
    let mut replacers = open_sets(cluster, options).await?;
    let absent: Vec<_> = replacers
        .values()
        .filter_map(Replacer::absent_set)
        .collect();
    let selection = select(cluster, &options.targets, &absent).await?;
    let edits = plan::plan(&selection, options);

    let mut findings = Findings::default();
    findings
        .notes
        .extend(selection.left_out.iter().map(Remark::new));
    for edit in &edits {
        let name = options.targets.name_of(&edit.claim.key);
        findings
            .refusals
            .extend(edit.refusal.iter().map(|why| Remark::about(&name, why)));
        if edit.is_larger {
            findings.notes.push(Remark::about(
                &name,
                "it is larger than that already, and keeps its size.",
            ));
        }
    }
    let mut sets = Vec::new();
    for name in options.targets.set_names() {
        let Some(set) = selection
            .sets
            .get(&ObjectKey::new(&cluster.namespace, name))
        else {
            continue;
        };
        let replacer = replacers.remove(name);
        let template = TemplateEdit::new(
            set,
            &edits,
            options,
            replacer.as_ref().and_then(Replacer::saved_set),
        )?;
        match replacer.filter(|replacer| replacer.has_work(&template)) {
            None if template.is_made_in(set) => {}
            None => {
                let route = Route::find(cluster, set).await;
                findings.notes.extend(template.advice(set, route));
            }
            Some(replacer) => {
                if !template.is_made_in(set) {
                    review_set(cluster, set, &template, &selection, options, &mut findings).await?;
                }
                replacer.try_out(&template, &mut findings).await;
                sets.push((replacer, template));
            }
        }
    }

    let changing: Vec<_> = edits.iter().filter(|edit| edit.changes()).collect();
    if !changing.is_empty() {
        let claims = WhichClaims::Read(changing.iter().map(|edit| edit.claim.clone()).collect());
        let mut gatherer = Gatherer::new(cluster, options.targets.namespace(cluster), Mode::Once);
        gatherer.read_claims(claims).await?;
        let needs = Needs {
            storage_classes: true,
            classes: options.class.is_some()
                || changing.iter().any(|it| it.claim.modify.current.is_some()),
            leases: !options.skip_leader_check,
            quotas: true,
            pods: options.asks_for_size(),
            ..Needs::default()
        };
        gatherer.read(needs).await?;
        if let Some(error) = checks::failed_read(&gatherer.facts) {
            return Err(error.clone().into());
        }
        let tried = edit::try_all(&cluster.client, &changing).await;
        checks::check(&changing, &tried, &gatherer.facts, options, &mut findings);
        review_claims(
            cluster,
            &selection,
            &edits,
            &gatherer.facts,
            options,
            &mut findings,
        )
        .await?;
    }
    Ok(ResizePlan {
        edits,
        sets,
        findings,
    })
}

/// With `--update-template`, one for each set. A set that an interrupted run left deleted must be
/// finished first, and `--by` would grow its claims a second time.
async fn open_sets<'a>(
    cluster: &'a Cluster,
    options: &Options,
) -> Result<BTreeMap<String, Replacer<'a>>, Error> {
    let folder = options.manifest_dir.as_deref();
    let mut replacers = BTreeMap::new();
    for name in options.targets.set_names() {
        if !options.update_template || options.by.is_some() {
            let unfinished = super::find_unfinished(cluster, folder, name).await?;
            if let Some(unfinished) =
                unfinished.filter(|it| it.is_absent || options.update_template)
            {
                return Err(format!(
                    "an interrupted run saved StatefulSet {name} in {}. To abandon that run, delete the saved copy. It can be \
                     finished only with --update-template and without --by. To finish, run: {}",
                    unfinished.places,
                    cluster.flags.suggest(&super::finish::update_template(&unfinished.key, folder))
                )
                .into());
            }
        }
        if options.update_template {
            replacers.insert(name.into(), Replacer::open(cluster, folder, name).await?);
        }
    }
    Ok(replacers)
}

/// Asks whether the provider would take each change, and who else applies the claims that grow.
async fn review_claims(
    cluster: &Cluster,
    selection: &Selection,
    edits: &[Edit],
    facts: &Facts,
    options: &Options,
    findings: &mut Findings,
) -> Result<(), Error> {
    let changing = selection
        .claims
        .iter()
        .zip(edits)
        .filter(|(_, edit)| edit.changes());
    let growing = changing.clone().filter(|(_, edit)| edit.size().is_some());
    let claims = changing.clone().map(|(claim, _)| claim.summary()).collect();
    let snapshot = ClusterSnapshot {
        claims: &claims,
        sets: &selection.sets,
        classes: &facts.storage_classes.objects,
        attributes_classes: &facts.attributes_classes.objects,
        quotas: &facts.quotas.objects,
        pods: &facts.pods.objects,
        guards: &Guards::new(),
    };
    for (selected, edit) in changing {
        let ((key, claim), mut seen) = (selected.summary(), Observations::default());
        if let Some(class) = &edit.class {
            let (name, managers) = (
                options.targets.name_of(&key),
                snapshot.managers(&key, &claim),
            );
            let remarks =
                managed::class_is_applied(&name, &selected.metadata, &managers, class.as_deref());
            findings.notes.extend(remarks);
        }
        if edit.only_takes_back() {
            continue;
        }
        seen.observe(&claim, facts.now);
        let size = edit.new_request().bytes().and_then(|it| it.try_into().ok());
        let room = snapshot.room(&key, &claim, &seen, facts.now);
        if let Some(obstacle) = room.provider_refuses(size.unwrap_or(0), facts.now) {
            let text = format!(
                "the provider will probably refuse this: {} The resizer keeps trying.",
                obstacle.explain()
            );
            findings
                .warnings
                .push(Remark::about(&options.targets.name_of(&key), text));
        }
    }
    let keys = growing.clone().map(|(_, edit)| &edit.claim.key);
    let appliers = Appliers::read(&cluster.client, snapshot, keys).await?;
    let mut lacks_guard = false;
    for (_, edit) in growing {
        let key = &edit.claim.key;
        let subject = Subject::Claim(options.targets.name_of(key), edit.new_request().typed());
        match appliers.claims.get(key) {
            None => {}
            Some(Exposure::Guarded(guard, managers)) => {
                let remarks = managers.iter().filter_map(|by| subject.under(*guard, by));
                findings.notes.extend(remarks);
            }
            Some(Exposure::Unguarded(risks)) => {
                for risk in risks {
                    lacks_guard |= risk.by.manager.applies();
                    subject.review(
                        risk,
                        appliers.objects.get(&risk.by.manager),
                        options,
                        findings,
                    );
                }
            }
        }
    }
    if lacks_guard {
        // Only the refusals are shown, if there are any.
        let remarks = match findings.refusals.is_empty() {
            true => &mut findings.notes,
            false => &mut findings.refusals,
        };
        remarks.push(managed::no_guard());
    }
    Ok(())
}

/// Asks who else applies a set whose template is to change.
async fn review_set(
    cluster: &Cluster,
    set: &StatefulSet,
    template: &TemplateEdit,
    selection: &Selection,
    options: &Options,
    findings: &mut Findings,
) -> Result<(), Error> {
    let (name, change) = (set.name().to_owned(), template.in_manifest());
    if let Some(owned) = template.owned(set) {
        let ways = without_template(template.min_size().as_deref());
        findings
            .refusals
            .push(Remark::new(format!("{owned} {ways}")));
        return Ok(());
    }
    let managers = ManagedBy::of_set(set);
    let tools = managers.iter().map(|it| it.manager.clone());
    let objects = tools::read_all(&cluster.client, tools.collect()).await?;
    let claims: Vec<_> = selection
        .members_of(&set.key)
        .map(|(it, _)| &it.metadata)
        .collect();
    let target = GrowingObject {
        key: &set.key,
        set: Some((&set.metadata, &claims)),
    };
    let risks = Risk::of(managers, target, &objects, &Handover::Nobody);
    if risks.is_empty() {
        let text = format!("Change your manifest of StatefulSet {name} too: {change}.");
        findings.notes.push(Remark::new(text));
    }
    let subject = Subject::Set {
        name,
        change,
        min_size: template.min_size(),
    };
    for risk in risks {
        subject.review(&risk, objects.get(&risk.by.manager), options, findings);
    }
    Ok(())
}
