//! Reads what there is to know about some claims. It judges nothing.
//!
//! Only the claims must be readable. Whatever else this user may not read is `None`, and makes the
//! answer less exact.

use super::leadership;
use crate::{
    api::{
        ApiError, Client, path,
        watch::{self, Collection},
    },
    cache::{classes, pods},
    model::{Claim, Classes, PodIndex, Uid, Volume},
};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Event, storage::v1::StorageClass},
    jiff::Timestamp,
};
use kube::api::{Api, ListParams};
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
    /// By the UID of their claim.
    pub warnings: Option<HashMap<Uid, Vec<Event>>>,
    /// Of a single claim. The inner `None` is a class that does not exist.
    pub storage_class: Option<Option<StorageClass>>,
}

impl Facts {
    pub async fn about_one(client: &Client, claim: &Claim) -> Result<Self, ApiError> {
        let mut facts = Self::gather(
            client,
            Some(claim.key.namespace()),
            std::slice::from_ref(claim),
        )
        .await?;
        if let Some(name) = &claim.storage_class {
            facts.storage_class = Api::all(client.json()).get_opt(name).await.ok();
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
        let (volumes, leases, warnings, classes, pods) = tokio::join!(
            volumes(client, &unfinished),
            leadership::leases(client),
            warnings(client, namespace),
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
        Ok(Self {
            now,
            volumes,
            classes,
            leases,
            pods,
            warnings,
            storage_class: None,
        })
    }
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

async fn warnings(client: &Client, namespace: Option<&str>) -> Option<HashMap<Uid, Vec<Event>>> {
    let api: Api<Event> = namespace.map_or(Api::all(client.json()), |it| {
        Api::namespaced(client.json(), it)
    });
    let params =
        ListParams::default().fields("type=Warning,involvedObject.kind=PersistentVolumeClaim");
    let mut by_claim = HashMap::<_, Vec<_>>::new();
    for event in api.list(&params).await.ok()? {
        by_claim
            .entry(Uid::new(
                event.involved_object.uid.as_deref().unwrap_or_default(),
            ))
            .or_default()
            .push(event);
    }
    Some(by_claim)
}
