//! Whether a ResourceQuota has room for all the edits together. The API server's dry run charges
//! each one alone.

use super::plan::Edit;
use crate::model::{Claim, Quantity};
use k8s_openapi::api::core::v1::{ResourceQuota, ScopedResourceSelectorRequirement};

/// A sentence for each limit that the edits would pass.
pub fn excesses(quota: &ResourceQuota, edits: &[Edit]) -> Vec<String> {
    let name = quota.metadata.name.as_deref().unwrap_or_default();
    let status = quota.status.clone().unwrap_or_default();
    let excess = |resource: &String| {
        let [hard, used] = [&status.hard, &status.used]
            .map(|all| all.as_ref()?.get(resource)?.0.parse::<Quantity>().ok());
        let (hard, used) = hard.zip(used)?;
        let added = |edit: &Edit| {
            charge(quota, resource, &edit.edited())
                .plus(charge(quota, resource, &edit.claim).times(-1))
        };
        let needed = edits
            .iter()
            .map(added)
            .reduce(Quantity::plus)
            .filter(|sum| *sum > Quantity::default())?;
        (used.plus(needed) > hard).then(|| {
            format!("the ResourceQuota {name} limits {resource} to {hard}, of which {used} is used, and this needs {needed} more")
        })
    };
    status
        .hard
        .iter()
        .flat_map(|hard| hard.keys())
        .filter_map(excess)
        .collect()
}

/// What the quota counts for this claim under the name `resource`.
fn charge(quota: &ResourceQuota, resource: &str, claim: &Claim) -> Quantity {
    let own_prefix = format!(
        "{}.storageclass.storage.k8s.io/",
        claim.storage_class.as_deref().unwrap_or_default()
    );
    let selector = quota
        .spec
        .as_ref()
        .and_then(|spec| spec.scope_selector.as_ref()?.match_expressions.as_ref());
    let mut scopes = selector.into_iter().flatten();
    match resource.strip_prefix(&own_prefix).unwrap_or(resource) {
        _ if !scopes.all(|scope| is_in(scope, claim)) => Quantity::default(),
        "requests.storage" => claim
            .request
            .max(claim.resize.allocated.unwrap_or_default()),
        "persistentvolumeclaims" => Quantity::from_bytes(1),
        _ => Quantity::default(),
    }
}

fn is_in(scope: &ScopedResourceSelectorRequirement, claim: &Claim) -> bool {
    let classes: Vec<_> = claim
        .named_classes()
        .chain(claim.modify.current.as_deref())
        .collect();
    let is_listed = |class: &&str| scope.values.iter().flatten().any(|value| value == class);
    match scope.operator.as_str() {
        _ if scope.scope_name != "VolumeAttributesClass" => false,
        "In" => classes.iter().any(is_listed),
        "NotIn" => classes.is_empty() || !classes.iter().all(is_listed),
        "Exists" => !classes.is_empty(),
        _ => classes.is_empty(),
    }
}
