//! What `status` says of a StatefulSet itself, beside its claims. It reads nothing.

use crate::{
    ctl::{
        cluster::selection::Selection,
        resize::{Remark, Unfinished, update_template},
    },
    model::{ObjectKey, StatefulSet},
};
use std::path::Path;

/// Where the templates and their claims differ.
pub fn differences(set: &StatefulSet, selection: &Selection) -> Vec<Remark> {
    let smaller = |template: &crate::model::Template| {
        let members = selection
            .members_of(&set.key)
            .filter(|(_, membership)| membership.template == template.name);
        let largest = members.map(|(it, _)| it.claim.request).max()?;
        let text = format!(
            "The template {} of StatefulSet {} says {}, and its PVCs request up to {}. A new PVC starts with the template's size. To make them match:",
            template.name,
            set.name(),
            template.request.typed(),
            largest.typed()
        );
        let command = format!(
            "{} --template {}",
            update_template(&set.key, None),
            template.name
        );
        (largest.bytes() > template.request.bytes()).then(|| Remark::new(text).run(command))
    };
    // Where the guard has recorded what the source says, the stored templates matter no more.
    let stored = set
        .templates
        .iter()
        .filter(|_| set.source_sizes().is_none());
    let mut remarks: Vec<_> = stored.filter_map(smaller).collect();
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

pub fn unfinished(unfinished: &Unfinished, folder: Option<&Path>) -> Remark {
    let Unfinished { key, places, .. } = unfinished;
    let name = key.name();
    let text = match unfinished.is_absent {
        true => format!(
            "StatefulSet {name} does not exist: an interrupted resize saved it in {places}. To finish, run:"
        ),
        false => format!(
            "A resize of StatefulSet {name} was interrupted, and saved it in {places}. To finish, run:"
        ),
    };
    Remark::new(text).run(update_template(key, folder))
}

/// For a claim that holds its set's manifest.
pub fn saved_on(claim: &ObjectKey, set: &StatefulSet) -> Remark {
    let text = format!(
        "A resize is replacing StatefulSet {}, and has saved it on the PVC {}. If that was interrupted, finish it:",
        set.name(),
        claim.name()
    );
    Remark::new(text).run(update_template(&set.key, None))
}
