//! VolumeAttributesClasses, at whichever version the cluster serves.

use super::{ApiError, Client, Permission, Retries, SharedCache, WATCH_SECONDS, client::escape};
use crate::{
    decide::Backoff,
    model::{Class, Classes},
};
use futures::{StreamExt, TryStreamExt};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, ResourceExt};
use kube_runtime::watcher::{self, Event};
use std::time::Instant;
use std::{convert::Infallible, time::Duration};
use tracing::{debug, info, warn};

pub const GROUP: &str = "storage.k8s.io";
pub const RESOURCE: &str = "volumeattributesclasses";
const ABSENT: &str = "the cluster does not serve the VolumeAttributesClass API";
const LOOK_AGAIN: Backoff = Backoff { start: Duration::from_secs(1), max: Duration::from_secs(30) };

pub struct ClassApi {
    pub version: &'static str,
    api: Api<DynamicObject>,
}

impl ClassApi {
    pub async fn discover(client: &Client) -> Result<Option<Self>, ApiError> {
        let kube = client.throttled();
        for version in ["v1", "v1beta1"] {
            match kube.list_api_group_resources(&format!("{GROUP}/{version}")).await.map_err(ApiError::from) {
                Ok(served) if served.resources.iter().any(|resource| resource.name == RESOURCE) => {
                    let kind = GroupVersionKind::gvk(GROUP, version, "VolumeAttributesClass");
                    let api = Api::all_with(kube, &ApiResource::from_gvk_with_plural(&kind, RESOURCE));
                    return Ok(Some(Self { version, api }));
                }
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }
}

/// One class, read live.
pub async fn find(client: &Client, name: &str) -> Result<Option<Class>, ApiError> {
    let Some(ClassApi { api, .. }) = ClassApi::discover(client).await? else { return Ok(None) };
    Ok(api.get_opt(&escape(name).to_string()).await?.map(class))
}

/// All classes, read once.
pub async fn list(client: &Client) -> Result<Classes, ApiError> {
    let Some(ClassApi { api, .. }) = ClassApi::discover(client).await? else {
        return Ok(Classes::Unavailable(ABSENT.into()));
    };
    Ok(api.list(&ListParams::default()).await?.into_iter().map(class).collect())
}

/// Keeps the cache's classes current. `settled` is called whenever they are known, or known to be out of reach.
pub async fn follow(client: &Client, cache: &SharedCache, settled: impl Fn()) -> Infallible {
    let (mut retries, mut said) = (Retries::default(), None);
    loop {
        let started = Instant::now();
        let ended = watch(client, cache, &settled).await;
        retries.reset_if_lasted(started);
        let lasting = match &ended {
            Ok(()) => Some(ABSENT.into()),
            Err((verb, error)) if error.is_forbidden() => Some(format!("grant {}", Permission::classes(verb))),
            Err((_, error)) => {
                debug!(%error, "The watch on VolumeAttributesClasses failed");
                // Expansion must not wait for ever on an API that it does not need.
                (retries.failures() >= 5).then(|| error.to_string())
            }
        };
        if let Some(cause) = lasting.clone() {
            if said.replace(cause.clone()).as_ref() != Some(&cause) {
                warn!("Volumes cannot be modified: {cause}");
            }
            cache.lock().set_classes(Classes::Unavailable(cause));
            settled();
        }
        let transient = ended.is_err_and(|(_, error)| error.is_transient());
        retries.wait(if transient { Backoff::API } else { LOOK_AGAIN }).await;
    }
}

/// Ends well only if the API is absent. Any error ends the watcher, which by itself would not relist or rediscover.
async fn watch(client: &Client, cache: &SharedCache, listed: &impl Fn()) -> Result<(), (&'static str, ApiError)> {
    let Some(ClassApi { version, api }) = ClassApi::discover(client).await.map_err(|error| ("list", error))? else {
        return Ok(());
    };
    let mut events = watcher::watcher(api, watcher::Config::default().timeout(WATCH_SECONDS)).boxed();
    let (mut listing, mut verb) = (Vec::new(), "list");
    while let Some(event) = events.try_next().await.map_err(|error| (verb, error.into()))? {
        match event {
            Event::Init => listing.clear(),
            Event::InitApply(object) => listing.push(class(object)),
            Event::InitDone => {
                info!(version, "Watching VolumeAttributesClasses");
                cache.lock().set_classes(listing.drain(..).collect());
                verb = "watch";
                listed();
            }
            Event::Apply(object) => cache.lock().set_class(&object.name_any(), Some(class(object))),
            Event::Delete(object) => cache.lock().set_class(&object.name_any(), None),
        }
    }
    Err((verb, ApiError::Unreachable("the watch ended".into())))
}

fn class(object: DynamicObject) -> Class {
    let parameters = object.data["parameters"].as_object().into_iter().flatten();
    let parameters = parameters.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().into())).collect();
    Class { name: object.name_any(), parameters }
}
