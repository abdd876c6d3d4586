//! What `status` says of a StatefulSet itself, beside its claims. It reads nothing.

use crate::{
    ctl::{
        cluster::selection::Selection,
        gather::Facts,
        resize::{Remark, Unfinished, update_template},
    },
    model::{ObjectKey, Quantity},
    sizing::{Member, StatefulSet, Template, annotation::SAVED_SET},
};
use std::{collections::BTreeMap, path::Path};

/// By template, the largest request of its selected claims, where the template says less.
pub(crate) fn outgrown(set: &StatefulSet, selection: &Selection) -> BTreeMap<String, Quantity> {
    let largest = |template: &Template| {
        let members = selection
            .members_of(&set.key)
            .filter(|(_, it)| it.template == template.name);
        let largest = members.map(|(it, _)| it.claim.request).max()?;
        (largest.bytes() > template.request.bytes()).then(|| (template.name.clone(), largest))
    };
    // Where the guard has recorded what the source says, the stored templates matter no more.
    let stored = set
        .templates
        .iter()
        .filter(|_| set.source_sizes().is_none());
    stored.filter_map(largest).collect()
}

/// Where claims lack what their templates say.
pub(crate) fn differences(set: &StatefulSet, selection: &Selection) -> Vec<Remark> {
    let mut remarks = Vec::new();
    for (selected, membership) in selection.members_of(&set.key) {
        let Some(template) = set.template(&membership.template) else {
            continue;
        };
        let claim = &selected.claim;
        let name = claim.key.name();
        if template.request > claim.request {
            let text = format!(
                "it requests less than the {} of its template, which resizes no PVC.",
                template.request.typed()
            );
            remarks.push(Remark::about(name, text));
        }
        if template.class != claim.attributes_class {
            let class = template.class.as_deref().unwrap_or("none");
            remarks.push(Remark::about(
                name,
                format!("its class differs from its template's, which is {class}."),
            ));
        }
    }
    remarks
}

pub(crate) fn unfinished(unfinished: &Unfinished, folder: Option<&Path>) -> Remark {
    let Unfinished { key, places, .. } = unfinished;
    let name = key.name();
    let text = match unfinished.is_absent {
        true => format!(
            "StatefulSet {name} does not exist. It seems that an interrupted resize saved it in {places}. To finish, run:"
        ),
        false => format!(
            "A resize of StatefulSet {name} was interrupted, and saved it in {places}. To finish, run:"
        ),
    };
    Remark::new(text).run(update_template(key, folder))
}

/// For a claim that has a saved set. Anyone who may edit the claim can write that, so the set's name
/// comes from elsewhere.
pub(crate) fn saved_on(claim: &ObjectKey, facts: &Facts) -> Remark {
    let key = |name: &str| ObjectKey::new(claim.namespace(), name);
    let names: Vec<_> = Member::possible_sets(claim).collect();
    let is_known = |name: &&&str| {
        let is_its_pod =
            |pod: &ObjectKey| pod.name().rsplit_once('-').is_some_and(|it| it.0 == **name);
        facts
            .sets
            .objects
            .get(&key(name))
            .is_some_and(|it| it.member(claim).is_some())
            || facts.pods.objects.of(claim).any(|(pod, _)| is_its_pod(pod))
    };
    let only = names.first().filter(|_| names.len() == 1);
    let start = format!(
        "The PVC {} has the annotation {SAVED_SET}, in which resize saves a StatefulSet while it replaces it.",
        claim.name()
    );
    match names.iter().find(is_known).or(only) {
        Some(name) => Remark::new(format!(
            "{start} If such a run was interrupted, this checks the copy and finishes it:"
        ))
        .run(update_template(&key(name), None)),
        None => Remark::new(format!(
            "{start} If such a run was interrupted, run resize sts/NAME --update-template with that StatefulSet's name. Otherwise remove the annotation."
        )),
    }
}
