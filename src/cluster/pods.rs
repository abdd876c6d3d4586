//! Which pods use which claims. They are watched one namespace at a time, and only while a claim there is in use.

use super::{ApiError, Client, Permission, Retries, SharedCache, WATCH_SECONDS};
use crate::decide::{Backoff, Usage};
use futures::{StreamExt, TryStreamExt};
use kube::api::{Api, ApiResource, GroupVersionKind, ListParams, NotUsed, Object, ResourceExt};
use kube_runtime::watcher::{self, Event};
use serde::Deserialize;
use std::time::Instant;
use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Once,
    time::Duration,
};
use tracing::{debug, warn};

/// Unscheduled and finished pods hold no volume. The watch reports a pod that finishes as deleted.
const HOLDING_VOLUMES: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
const PAGE_SIZE: u32 = 100;
const WHILE_FORBIDDEN: Backoff = Backoff { start: Duration::from_secs(60), max: Duration::from_secs(60) };

type Pod = Object<PodSpec, NotUsed>;

#[derive(Clone, Debug, Deserialize)]
struct PodSpec {
    #[serde(default)]
    volumes: Vec<PodVolume>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodVolume {
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<NotUsed>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

/// One namespace's pods.
#[derive(Debug, Default)]
pub struct PodIndex {
    claims_of: HashMap<String, Vec<String>>,
    /// Claim and pod.
    uses: BTreeSet<(String, String)>,
}

impl PodIndex {
    pub fn usage(&self, claim: &str) -> Usage {
        let first = self.uses.range((claim.to_owned(), String::new())..).next();
        first.filter(|(used, _)| used == claim).map_or(Usage::Free, |(_, pod)| Usage::ByPod(pod.clone()))
    }

    /// Returns the claims whose users changed.
    pub fn set(&mut self, pod: &str, claims: Vec<String>) -> Vec<String> {
        if self.claims_of.get(pod).map_or(claims.is_empty(), |old| *old == claims) {
            return Vec::new();
        }
        let mut affected = self.claims_of.remove(pod).unwrap_or_default();
        for claim in &affected {
            self.uses.remove(&(claim.clone(), pod.into()));
        }
        self.uses.extend(claims.iter().map(|claim| (claim.clone(), pod.into())));
        affected.extend(claims.iter().cloned());
        if !claims.is_empty() {
            self.claims_of.insert(pod.into(), claims);
        }
        affected
    }
}

/// A namespace's pods, read once.
pub async fn list(client: &Client, namespace: &str) -> Result<PodIndex, ApiError> {
    let mut index = PodIndex::default();
    for pod in api(client, namespace).list(&ListParams::default().fields(HOLDING_VOLUMES)).await? {
        index.set(&pod.name_any(), claims(&pod));
    }
    Ok(index)
}

/// Keeps the cache's pods of one namespace current.
pub async fn follow(client: &Client, cache: &SharedCache, namespace: &str) -> Infallible {
    static WARNED: Once = Once::new();
    let mut retries = Retries::default();
    loop {
        let started = Instant::now();
        let (verb, error) = watch(client, cache, namespace).await;
        retries.reset_if_lasted(started);
        debug!(namespace, %error, "The watch on pods failed");
        if error.is_forbidden() || retries.failures() > 0 {
            // With no pod known, the claim falls back on its back-off, and the driver decides.
            cache.lock().set_pods(namespace, Some(PodIndex::default()));
        }
        if error.is_forbidden() {
            let permission = Permission::core(verb, "pods");
            WARNED.call_once(|| {
                warn!("Retrying in-use volumes on a timer; to resume as their pods stop, grant {permission}")
            });
        }
        retries.wait(if error.is_forbidden() { WHILE_FORBIDDEN } else { Backoff::API }).await;
    }
}

/// Runs until the first error, and returns it with the verb that met it.
async fn watch(client: &Client, cache: &SharedCache, namespace: &str) -> (&'static str, ApiError) {
    let config = watcher::Config::default().fields(HOLDING_VOLUMES).page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
    let mut events = watcher::watcher(api(client, namespace), config).boxed();
    let (mut listing, mut verb) = (PodIndex::default(), "list");
    loop {
        match events.try_next().await {
            Ok(Some(Event::Init)) => listing = PodIndex::default(),
            Ok(Some(Event::InitApply(pod))) => drop(listing.set(&pod.name_any(), claims(&pod))),
            Ok(Some(Event::InitDone)) => {
                cache.lock().set_pods(namespace, Some(std::mem::take(&mut listing)));
                verb = "watch";
            }
            Ok(Some(Event::Apply(pod))) => cache.lock().set_pod(namespace, &pod.name_any(), claims(&pod)),
            Ok(Some(Event::Delete(pod))) => cache.lock().set_pod(namespace, &pod.name_any(), Vec::new()),
            Ok(None) => return (verb, ApiError::Unreachable("the watch ended".into())),
            Err(error) => return (verb, error.into()),
        }
    }
}

fn api(client: &Client, namespace: &str) -> Api<Pod> {
    Api::namespaced_with(client.throttled(), namespace, &ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod")))
}

fn claims(pod: &Pod) -> Vec<String> {
    let claim = |volume: &PodVolume| match &volume.persistent_volume_claim {
        Some(source) => Some(source.claim_name.clone()),
        None => volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name)),
    };
    pod.spec.volumes.iter().filter_map(claim).collect()
}
