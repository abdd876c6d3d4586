//! Whether a driver has a resizer, as far as its Lease shows.

use crate::{
    k8s::election::{Leadership, LeaseHolder, LeaseName},
    model::ObjectKey,
    sizing::{autoscaler_lease, json, read::Objects},
};
use serde_json::Value;

impl Leadership {
    /// Among `leases`. A `pinned` volume may be served by a Lease of its node's.
    pub(crate) fn find(
        leases: &Objects<LeaseHolder>,
        driver: &str,
        pinned: bool,
        now: i64,
    ) -> Self {
        let prefix = format!("{}-", LeaseName::for_driver(driver, None));
        let shared = of_driver(leases, driver).map(|(key, holder)| Self::of(key, holder, now));
        match shared.max_by_key(|leadership| matches!(leadership, Self::Held(_))) {
            Some(held @ Self::Held(_)) => held,
            _ if pinned && leases.keys().any(|key| key.name().starts_with(&prefix)) => {
                Self::Unknown
            }
            other => other.unwrap_or(Self::NoLease),
        }
    }
}

/// Why no autoscaler seems to serve the namespace, in a sentence. `None` if one does.
pub(crate) fn why_no_autoscaler(
    leases: &Objects<LeaseHolder>,
    namespace: &str,
    now: i64,
) -> Option<String> {
    let names = [autoscaler_lease(None), autoscaler_lease(Some(namespace))];
    let mut why = format!("no Lease is named {}", names[0]);
    for (key, holder) in leases
        .iter()
        .filter(|(key, _)| names.iter().any(|it| it == key.name()))
    {
        match Leadership::of(key, holder, now) {
            Leadership::Vacant(vacant) => why = vacant,
            _ => return None,
        }
    }
    Some(format!("No autoscaler seems to be running: {why}."))
}

pub(crate) fn of_driver<'a>(
    leases: &'a Objects<LeaseHolder>,
    driver: &str,
) -> impl Iterator<Item = (&'a ObjectKey, &'a LeaseHolder)> + use<'a> {
    let name = LeaseName::for_driver(driver, None);
    leases.iter().filter(move |(key, _)| key.name() == name)
}

/// kubectl's arguments for the container of the driver's resizer, such as `-n NS POD -c NAME`.
///
/// It is in the pod that the Lease names. Failing that, it is in another pod of the
/// same Deployment, or in one that is given the driver's name.
pub(crate) fn resizer_container(
    leases: &Objects<LeaseHolder>,
    pods: &[Value],
    driver: &str,
) -> Option<String> {
    let deployment = |pod: &str| pod.rsplitn(3, '-').nth(2).map(String::from);
    let candidate = |pod: &Value| {
        let name = json::text(&pod["metadata"]["name"]);
        let namespace = json::text(&pod["metadata"]["namespace"]);
        let mut containers = json::items(&pod["spec"]["containers"])
            .iter()
            .map(|it| json::text(&it["name"]));
        let container = containers.find(|container| container.contains("resizer"))?;
        let holders = || of_driver(leases, driver).map(|(_, holder)| holder.name.as_str());
        let clues = [
            holders().any(|holder| holder == name),
            holders().any(|holder| {
                deployment(holder).is_some() && deployment(holder) == deployment(name)
            }),
            pod["spec"].to_string().contains(driver),
        ];
        let rank = clues.iter().position(|fits| *fits)?;
        Some((rank, format!("-n {namespace} {name} -c {container}")))
    };
    pods.iter()
        .filter_map(candidate)
        .min()
        .map(|(_, arguments)| arguments)
}
