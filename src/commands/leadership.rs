//! Whether a driver has a resizer, as far as its Lease shows.
//!
//! This does compare the holder's clock with ours, unlike the election. It only words a report.

use super::terminal::age;
use crate::{
    api::{ApiError, Client},
    election::{self, LeaseName, LeaseRecord},
    model::text,
};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::api::{Api, DynamicObject, ListParams, ResourceExt};

const CLOCK_SLACK_SECONDS: i64 = 5;

#[derive(Clone, Debug, PartialEq)]
pub enum Leadership {
    /// Says by whom, and how lately.
    Held(String),
    /// Says why not.
    Vacant(String),
    /// No resizer has ever led. One that runs without `--leader-election` leaves no Lease.
    NoLease,
    Unknown,
}

impl Leadership {
    /// Among `leases`. A `pinned` volume may be served by a Lease of its node's.
    pub fn find(leases: &[Lease], driver: &str, pinned: bool) -> Self {
        let name = LeaseName::for_driver(driver, None);
        let of = |lease: &Lease| {
            let name = LeaseName {
                namespace: lease.namespace()?,
                name: lease.name_any(),
            };
            Some(
                holder(&name, &election::stored(lease).ok()?.record)
                    .map_or_else(Self::Vacant, Self::Held),
            )
        };
        let shared = of_driver(leases, driver).filter_map(of);
        let per_node = pinned
            && leases
                .iter()
                .any(|lease| lease.name_any().starts_with(&format!("{name}-")));
        match shared.max_by_key(|leadership| matches!(leadership, Self::Held(_))) {
            Some(held @ Self::Held(_)) => held,
            _ if per_node => Self::Unknown,
            other => other.unwrap_or(Self::NoLease),
        }
    }
}

pub fn of_driver<'a>(
    leases: &'a [Lease],
    driver: &str,
) -> impl Iterator<Item = &'a Lease> + use<'a> {
    let name = LeaseName::for_driver(driver, None);
    leases.iter().filter(move |lease| lease.name_any() == name)
}

/// kubectl's arguments for the container of the driver's resizer, such as `-n NS POD -c NAME`.
///
/// It is in the pod that the Lease names. Failing that, it is in another pod of the
/// same Deployment, or in one that is given the driver's name.
pub fn resizer_container(leases: &[Lease], pods: &[DynamicObject], driver: &str) -> Option<String> {
    let holders: Vec<_> = of_driver(leases, driver)
        .filter_map(|lease| lease.spec.as_ref()?.holder_identity.clone())
        .collect();
    let deployment = |pod: &str| pod.rsplitn(3, '-').nth(2).map(String::from);
    let candidate = |pod: &DynamicObject| {
        let (name, spec) = (pod.name_any(), &pod.data["spec"]);
        let mut containers = spec["containers"]
            .as_array()?
            .iter()
            .filter_map(|container| container["name"].as_str());
        let container = containers.find(|container| container.contains("resizer"))?;
        let clues = [
            holders.contains(&name),
            holders.iter().any(|holder| {
                deployment(holder).is_some() && deployment(holder) == deployment(&name)
            }),
            spec.to_string().contains(driver),
        ];
        Some((
            clues.iter().position(|fits| *fits)?,
            format!("-n {} {name} -c {container}", pod.namespace()?),
        ))
    };
    pods.iter()
        .filter_map(candidate)
        .min()
        .map(|(_, arguments)| arguments)
}

/// Says who holds the Lease, or why nobody does.
pub fn holder(lease: &LeaseName, record: &LeaseRecord) -> Result<String, String> {
    let silent = Timestamp::now().as_second() - record.renewed.second();
    let (holder, ago) = (text::tidy(&record.holder), age(silent));
    if holder.is_empty() {
        Err(format!("the Lease {lease} was released {ago} ago"))
    } else if silent > record.duration.unwrap_or_default().as_secs() as i64 + CLOCK_SLACK_SECONDS {
        Err(format!(
            "the Lease {lease} has expired: {holder} last renewed it {ago} ago"
        ))
    } else {
        Ok(format!(
            "the Lease {lease} is held by {holder}, renewed {ago} ago"
        ))
    }
}

pub async fn leases(client: &Client) -> Result<Vec<Lease>, ApiError> {
    let params = ListParams::default().fields("metadata.namespace!=kube-node-lease");
    Ok(Api::<Lease>::all(client.json()).list(&params).await?.items)
}
