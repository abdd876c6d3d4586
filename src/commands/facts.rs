//! Reads what there is to know about some claims. It judges nothing.
//!
//! Only the claims must be readable. Whatever else this user may not read is `None`, and makes the
//! answer less exact.

use super::{leadership, warnings::Warnings};
use crate::{
    api::{
        ApiError, Client, path,
        watch::{self, Collection},
    },
    cache::{classes, pods},
    model::{Claim, Classes, ConditionKind, PodIndex, Usage, Volume},
};
use k8s_openapi::{
    api::{coordination::v1::Lease, storage::v1::StorageClass},
    jiff::Timestamp,
};
use kube::{
    ResourceExt,
    api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams},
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

    // The rest is read only for a single claim.
    /// The inner `None` is a class that does not exist.
    pub storage_class: Option<Option<StorageClass>>,
    pub stateful_sets: Vec<DynamicObject>,
    /// A pod that uses the claim.
    pub user: Option<DynamicObject>,
    /// The pods in the namespaces of the driver's Leases.
    pub controller_pods: Vec<DynamicObject>,
}

impl Facts {
    pub async fn about_one(client: &Client, claim: &Claim) -> Result<Self, ApiError> {
        let namespace = claim.key.namespace();
        let mut facts = Self::gather(client, Some(namespace), std::slice::from_ref(claim)).await?;
        if let Some(name) = &claim.storage_class {
            facts.storage_class = Api::all(client.json()).get_opt(name).await.ok();
        }
        if claim.is_settled() {
            facts.volumes = volumes(client, &[claim]).await.ok();
            facts.stateful_sets = list(&dynamic(client, namespace, "apps", "StatefulSet")).await;
        }
        if let Some(Usage::ByPod(pod)) = facts.pods.as_ref().map(|pods| pods.usage(&claim.key)) {
            facts.user = dynamic(client, namespace, "", "Pod").get(&pod).await.ok();
        }
        if let Some(volume) = facts
            .volumes
            .as_ref()
            .and_then(|volumes| volumes.get(&claim.volume))
        {
            for lease in
                leadership::of_driver(facts.leases.as_deref().unwrap_or_default(), &volume.driver)
            {
                let pods = dynamic(client, &lease.namespace().unwrap_or_default(), "", "Pod");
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
        if unfinished.is_empty() {
            return Ok(Self {
                now,
                ..Self::default()
            });
        }
        let needs_classes = unfinished
            .iter()
            .any(|claim| claim.named_classes().next().is_some());
        let needs_pods = unfinished
            .iter()
            .any(|claim| !claim.resize.conditions.is_empty());
        let awaits_node = unfinished.iter().any(|claim| {
            claim
                .resize
                .conditions
                .has(ConditionKind::FileSystemResizePending)
        });
        let (volumes, leases, warnings, classes, pods) = tokio::join!(
            volumes(client, &unfinished),
            leadership::leases(client),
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
            ..Self::default()
        })
    }
}

/// Untyped, since few fields are read and a typed pod's parser is large.
fn dynamic(client: &Client, namespace: &str, group: &str, kind: &str) -> Api<DynamicObject> {
    Api::namespaced_with(
        client.json(),
        namespace,
        &ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)),
    )
}

async fn list(api: &Api<DynamicObject>) -> Vec<DynamicObject> {
    api.list(&ListParams::default())
        .await
        .map(|list| list.items)
        .unwrap_or_default()
}

async fn volumes(client: &Client, claims: &[&Claim]) -> Result<HashMap<String, Volume>, ApiError> {
    let wanted: HashSet<_> = claims.iter().map(|claim| claim.volume.as_str()).collect();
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
