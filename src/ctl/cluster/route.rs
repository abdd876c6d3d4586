//! Finds the way to give a StatefulSet's later PVCs a larger size. Replacing the set comes last,
//! since a rollback then fails.

use super::{
    Cluster,
    follow::{Follower, Known, Mode},
};
use crate::{
    ctl::{
        explain::leadership,
        resize::{Remark, update_template},
    },
    k8s::{
        client::{ApiError, Raw},
        election::LeaseHolder,
    },
    model::Quantity,
    sizing::{
        StatefulSet,
        annotation::{MAX_SIZE, MIN_SIZE, SAME_SIZE, TEMPLATE_SIZE},
        manager::{ManagedBy, Manager},
        parse::sizes::{self, Sizes},
        read::patch_params,
    },
};
use k8s_openapi::{api::apps, jiff::Timestamp};
use kube::api::Patch;
use serde_json::json;
use std::collections::BTreeMap;

const IN_SOURCE: &str = "If Helm or Git holds the StatefulSet, put the annotation there instead:";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Route {
    /// The guard takes a larger size from the set's source.
    Source,
    /// An autoscaler runs, or nothing shows that the set must be replaced. It does no harm.
    MinSize,
    Replace,
}

impl Route {
    pub(crate) async fn find(cluster: &Cluster, set: &StatefulSet) -> Self {
        // Terraform never sends a changed claim template, and may delete a set that was replaced.
        if (ManagedBy::of_set(set).iter()).any(|it| it.manager == Manager::Terraform) {
            return Self::MinSize;
        }
        match is_guarded(cluster, set).await {
            Some(true) => return Self::Source,
            None => return Self::MinSize,
            Some(false) => {}
        }
        let mut leases = Known::<LeaseHolder>::default();
        let mut follower = Follower::new(&cluster.client, None, Mode::Once);
        follower.start(&mut leases, |it| it);
        follower.until_listed(&mut leases).await;
        let now = Timestamp::now().as_second();
        let absence = (leases.get())
            .and_then(|it| leadership::why_no_autoscaler(it, set.key.namespace(), now));
        absence.map_or(Self::MinSize, |_| Self::Replace)
    }

    /// How to make these the sizes of the set's later PVCs, by template. `None` if they are already.
    pub(crate) fn advise(
        self,
        set: &StatefulSet,
        wanted: &BTreeMap<String, Quantity>,
    ) -> Option<Remark> {
        let mut least = sizes_in(set, MIN_SIZE);
        let is_level = set
            .metadata
            .annotation(SAME_SIZE)
            .is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
        let is_met = is_level
            || wanted
                .iter()
                .all(|(name, size)| least.get(name) >= Some(size));
        if is_met && self != Self::Replace {
            return None;
        }
        let (name, namespace) = (set.name(), set.key.namespace());
        let stored = |(name, size): (&String, &Quantity)| {
            let has = set.template(name)?.request.typed();
            Some(format!(
                "the {has} of its template {name}, and not {}",
                size.typed()
            ))
        };
        let stored: Vec<_> = wanted.iter().filter_map(stored).collect();
        let start = format!(
            "A new PVC of StatefulSet {name} starts with {}.",
            stored.join(", or ")
        );
        let annotate = |what: String| {
            format!(
                "kubectl annotate sts {name} -n {namespace} --overwrite --field-manager=autoscaling {what}"
            )
        };
        let ceilings = sizes_in(set, MAX_SIZE);
        let is_too_large = |(name, size)| ceilings.get(name).is_some_and(|it| it < size);
        Some(match self {
            // A `min-size` above their ceiling would not be acted on.
            Self::MinSize if wanted.iter().any(is_too_large) => Remark::new(format!(
                "{start} With this annotation a running autoscaler gives all of its PVCs that size, as far as their {MAX_SIZE} allows. {IN_SOURCE}"
            ))
            .run(annotate(format!("{SAME_SIZE}=true"))),
            Self::Source => Remark::new(format!(
                "{start} Raise the size in the StatefulSet's source, such as its Helm values. Under the guard that is safe to roll back."
            )),
            Self::MinSize => {
                for (name, size) in wanted {
                    let kept = least.entry(name.clone()).or_insert(*size);
                    *kept = (*kept).max(*size);
                }
                Remark::new(format!(
                    "{start} With this annotation a running autoscaler grows all of its PVCs, also later ones, and a rollback still works. {IN_SOURCE}"
                ))
                .run(annotate(format!("{MIN_SIZE}={}", Sizes::ByTemplate(least))))
            }
            Self::Replace => {
                let templates = Vec::from_iter(wanted.keys().map(String::as_str)).join(",");
                Remark::new(format!(
                    "{start} No autoscaler is running to grow it. If you change the template, a rollback to the old size fails. To make them match:"
                ))
                .run(format!("{} --template {templates}", update_template(&set.key, None)))
            }
        })
    }
}

/// Whether the guard would take a larger size for this very set. `None` if the dry run that would
/// show it is forbidden, or fails.
async fn is_guarded(cluster: &Cluster, set: &StatefulSet) -> Option<bool> {
    let larger = set
        .templates
        .first()
        .map(|it| it.request.times(2).to_string());
    let path = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";
    let patch = json!([{"op": "replace", "path": path, "value": larger}]);
    let patch = Patch::<()>::Json(serde_json::from_value(patch).ok()?);
    let sets = (cluster.client).api::<Raw<apps::v1::StatefulSet>>(Some(set.key.namespace()));
    let reply = sets.patch(set.name(), &patch_params(true), &patch).await;
    match reply.map_err(ApiError::from) {
        Ok(it) => Some(it.json["metadata"]["annotations"][TEMPLATE_SIZE].is_string()),
        Err(error) => (error.code() == Some(422)).then_some(false),
    }
}

/// What this annotation of the set says, by template.
fn sizes_in(set: &StatefulSet, annotation: &str) -> BTreeMap<String, Quantity> {
    let text = set
        .metadata
        .annotation(annotation)
        .unwrap_or_default()
        .trim();
    match sizes::size(text) {
        Ok(size) => set
            .templates
            .iter()
            .map(|it| (it.name.clone(), size))
            .collect(),
        // A template's value may be `off`.
        Err(_) => (sizes::by_template(text, |it| Ok(sizes::size(it).ok()))
            .into_iter()
            .flatten())
        .filter_map(|(name, size)| Some((name, size?)))
        .collect(),
    }
}
