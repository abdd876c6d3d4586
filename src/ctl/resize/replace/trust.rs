//! Whether a copy on a claim agrees with what that claim's editor cannot write: the set's
//! ControllerRevision, its pods, and the fields of its claims that never change. It reads nothing.

use super::{
    manifest::{Manifest, differences},
    seen::{Dependent, Seen},
};
use crate::{model::Quantity, sizing::json};
use serde_json::Value;
use std::collections::BTreeSet;

const FIXED_IN_CLAIM: [&str; 7] = [
    "storageClassName",
    "accessModes",
    "volumeMode",
    "volumeName",
    "dataSource",
    "dataSourceRef",
    "selector",
];

/// Why nothing vouches for the copy, if so.
pub(crate) fn doubt(copy: &Manifest, seen: &Seen) -> Option<&'static str> {
    let Some((revisions, pods)) = seen.revisions.as_ref().zip(seen.pods.as_ref()) else {
        return Some("you may not list the ControllerRevisions and pods that could confirm it");
    };
    let Some(newest) = revisions.iter().max_by_key(|it| it.number) else {
        return Some("no ControllerRevision shows that such a StatefulSet ever existed");
    };
    let (spec, set) = (copy.spec(), copy.set());
    let templates = json::items(&spec["volumeClaimTemplates"]);
    let names: BTreeSet<_> = set.templates.iter().map(|it| it.name.as_str()).collect();
    let is_its_pod = |pod: &Dependent| {
        pod.is_within(&set)
            && json::text(&pod.spec["subdomain"]) == json::text(&spec["serviceName"])
            && templates_of(pod) == names
    };
    if !differences("", &newest.template, &spec["template"]).is_empty() {
        Some("its pod template is not that of the newest ControllerRevision")
    } else if pods.len() as u64 != set.ordinals.end - set.ordinals.start || pods.is_empty() {
        Some("no running pods confirm its number of replicas")
    } else if !pods.iter().all(is_its_pod) {
        Some("it would not have made the pods that run")
    } else if !templates.iter().all(|it| has_made_a_claim(it, copy, seen)) {
        Some("its claim templates would not have made the PVCs that exist")
    } else {
        None
    }
}

fn templates_of(pod: &Dependent) -> BTreeSet<&str> {
    let is_from_template = |volume: &&Value| {
        volume["persistentVolumeClaim"]["claimName"]
            == format!("{}-{}", json::text(&volume["name"]), pod.name)
    };
    let volumes = json::items(&pod.spec["volumes"]).iter();
    (volumes
        .filter(is_from_template)
        .map(|it| json::text(&it["name"])))
    .collect()
}

fn has_made_a_claim(template: &Value, copy: &Manifest, seen: &Seen) -> bool {
    let (name, asked) = (json::text(&template["metadata"]["name"]), &template["spec"]);
    let size = |spec: &Value| {
        let request = json::text(&spec["resources"]["requests"]["storage"]);
        request.parse::<Quantity>().ok()
    };
    let is_like = |claim: &Dependent| {
        let is_same = |field: &&str| asked[field].is_null() || asked[field] == claim.spec[field];
        claim.name.starts_with(&format!("{name}-{}-", copy.name()))
            && FIXED_IN_CLAIM.iter().all(is_same)
            && size(asked) <= size(&claim.spec)
    };
    seen.claims.iter().any(is_like)
}
