//! Reads what there is to know about some claims. It judges nothing.
//!
//! Only the claims must be readable. Whatever else this user may not read is `None`, and makes the
//! answer less exact.

use super::{Cluster, cluster::untyped, leadership, stateful_set::StatefulSet, warnings::Warnings};
use crate::{
    api::{
        ApiError, Client, path,
        watch::{self, Collection},
    },
    cache::{classes, pods},
    model::{Claim, Classes, PodIndex, Usage, Volume},
};
use k8s_openapi::{
    api::{coordination::v1::Lease, storage::v1::StorageClass},
    jiff::Timestamp,
};
use kube::{
    ResourceExt,
    api::{Api, DynamicObject, ListParams},
};
use std::collections::{HashMap, HashSet};

/// Above this many claims, one list of all volumes is quicker than a read of each.
const READ_ONE_BY_ONE: usize = 20;

#[derive(Default)]
pub struct Facts {
    /// In Unix seconds.
    pub now: i64,
    /// By name. One that is missing does not exist, or no CSI driver serves it.
    pub volumes: Option<HashMap<String, Volume>>,
    pub classes: Option<Classes>,
    pub leases: Option<Vec<Lease>>,
    pub pods: Option<PodIndex>,
    pub warnings: Option<Warnings>,
    /// The resources that were needed, and could not be read.
    pub unread: Vec<&'static str>,

    /// Those of the settled claims, by name. `None` is a class that does not exist.
    pub storage_classes: HashMap<String, Option<StorageClass>>,

    // The rest is read only for claims that were named.
    pub stateful_sets: Vec<StatefulSet>,
    /// A pod that uses the claim, if only one claim was named.
    pub user: Option<DynamicObject>,
    /// The pods in the namespaces of the driver's Leases.
    pub controller_pods: Vec<DynamicObject>,
}

impl Facts {
    /// All that can be told about claims that the user named.
    pub async fn in_depth(cluster: &Cluster, claims: &[Claim]) -> Result<Self, ApiError> {
        let Cluster {
            client, namespace, ..
        } = cluster;
        let mut facts = Self::gather(client, Some(namespace), claims).await?;
        if claims.iter().any(Claim::is_settled) {
            facts.stateful_sets = list(&cluster.stateful_sets())
                .await
                .into_iter()
                .map(StatefulSet)
                .collect();
        }
        let [claim] = claims else { return Ok(facts) };
        if let Some(Usage::ByPod(pod)) = facts.pods.as_ref().map(|pods| pods.usage(&claim.key)) {
            facts.user = untyped(client, namespace, "", "Pod").get(&pod).await.ok();
        }
        if let Some(volume) = facts
            .volumes
            .as_ref()
            .and_then(|volumes| volumes.get(&claim.volume))
        {
            for lease in
                leadership::of_driver(facts.leases.as_deref().unwrap_or_default(), &volume.driver)
            {
                let pods = untyped(client, &lease.namespace().unwrap_or_default(), "", "Pod");
                facts.controller_pods.extend(list(&pods).await);
            }
        }
        Ok(facts)
    }

    /// `claims` are in this namespace, or in any. Each list is read only if one of them needs it.
    pub async fn gather(
        client: &Client,
        namespace: Option<&str>,
        claims: &[Claim],
    ) -> Result<Self, ApiError> {
        let unfinished: Vec<_> = claims.iter().filter(|claim| !claim.is_settled()).collect();
        let now = Timestamp::now().as_second();
        let storage_classes =
            storage_classes(client, claims.iter().filter(|claim| claim.is_settled())).await;
        if unfinished.is_empty() {
            return Ok(Self {
                now,
                volumes: volumes(client, claims).await.ok(),
                storage_classes,
                ..Self::default()
            });
        }
        let needs_classes = unfinished
            .iter()
            .any(|claim| claim.named_classes().next().is_some());
        let needs_pods = unfinished
            .iter()
            .any(|claim| !claim.resize.conditions.is_empty());
        let awaits_node = unfinished.iter().any(|claim| claim.awaits_node());
        let (volumes, leases, warnings, classes, pods) = tokio::join!(
            volumes(client, claims),
            async { leadership::leases(client).await.ok() },
            Warnings::read(client, namespace, awaits_node),
            async {
                if needs_classes {
                    classes::list(client).await.ok()
                } else {
                    None
                }
            },
            async {
                if needs_pods {
                    pods::list(client, namespace).await.ok()
                } else {
                    None
                }
            },
        );
        let volumes = match volumes {
            Err(error) if error.is_forbidden() || matches!(error, ApiError::Malformed(_)) => None,
            volumes => Some(volumes?),
        };
        let unread = [
            ("events", warnings.is_none()),
            ("leases", leases.is_none()),
            (path::VOLUMES, volumes.is_none()),
            ("pods", needs_pods && pods.is_none()),
            (path::CLASSES, needs_classes && classes.is_none()),
        ];
        let unread = unread
            .into_iter()
            .filter(|(_, is_unread)| *is_unread)
            .map(|(resource, _)| resource)
            .collect();
        Ok(Self {
            now,
            volumes,
            classes,
            leases,
            pods,
            warnings,
            unread,
            storage_classes,
            ..Self::default()
        })
    }
}

pub async fn storage_classes(
    client: &Client,
    claims: impl Iterator<Item = &Claim>,
) -> HashMap<String, Option<StorageClass>> {
    let names: HashSet<_> = claims
        .filter_map(|claim| claim.storage_class.clone())
        .collect();
    let mut classes = HashMap::new();
    for name in names {
        if let Ok(class) = Api::all(client.json()).get_opt(&name).await {
            classes.insert(name, class);
        }
    }
    classes
}

async fn list(api: &Api<DynamicObject>) -> Vec<DynamicObject> {
    api.list(&ListParams::default())
        .await
        .map(|list| list.items)
        .unwrap_or_default()
}

pub async fn volumes(
    client: &Client,
    claims: &[Claim],
) -> Result<HashMap<String, Volume>, ApiError> {
    let wanted: HashSet<_> = claims
        .iter()
        .filter(|claim| claim.bound)
        .map(|claim| claim.volume.as_str())
        .collect();
    let mut volumes = HashMap::new();
    let mut keep = |volume: Option<Volume>| {
        volumes.extend(
            volume
                .filter(|volume| wanted.contains(&*volume.name))
                .map(|volume| (volume.name.to_string(), volume)),
        );
    };
    let all = Collection::all(path::core(None, path::VOLUMES));
    // A user may be allowed to get volumes, and not to list them.
    if wanted.len() <= READ_ONE_BY_ONE || watch::list(client, &all, &mut keep).await.is_err() {
        for name in &wanted {
            keep(client.read(path::volume(name)).await?.flatten());
        }
    }
    Ok(volumes)
}
