//! Lists and watches the pods that hold volumes.

use super::SharedCache;
use crate::{
    api::{
        ApiError, Client, path,
        watch::{self, Collection, Item, Update, watcher},
    },
    model::{Pod, PodIndex},
    permissions::Permission,
};
use futures::StreamExt;
use kube_runtime::watcher::Event;
use std::{pin::pin, sync::Once, time::Duration};
use tracing::warn;

/// Unscheduled and finished pods hold no volume. The watch reports a pod that finishes as deleted.
const HOLDING_VOLUMES: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
const AFTER_FAILING: Duration = Duration::from_secs(60);

/// The pods of one namespace or of all, read once.
pub async fn list(client: &Client, namespace: Option<&str>) -> Result<PodIndex, ApiError> {
    let mut index = PodIndex::default();
    watch::list(client, &collection(namespace), |pod| drop(index.set(pod))).await?;
    Ok(index)
}

/// Keeps the cache's pods of one namespace, or of all, current.
pub(super) async fn follow(client: Client, cache: SharedCache, namespace: Option<String>) {
    loop {
        let mut updates = pin!(watcher(client.clone(), collection(namespace.as_deref())));
        let mut listing = PodIndex::default();
        let (verb, error) = loop {
            match updates.next().await {
                Some(Update::Event(Event::Init)) => listing = PodIndex::default(),
                Some(Update::Event(Event::InitApply(item))) => drop(listing.set(pod(item))),
                Some(Update::Event(Event::InitDone)) => cache
                    .lock()
                    .set_pods(&namespace, std::mem::take(&mut listing)),
                Some(Update::Event(Event::Apply(item))) => {
                    cache.lock().set_pod(&namespace, pod(item))
                }
                Some(Update::Event(Event::Delete(item))) => cache.lock().set_pod(
                    &namespace,
                    pod(Item {
                        content: None,
                        ..item
                    }),
                ),
                Some(Update::Failing { verb, error }) => break (verb, error),
                Some(Update::Watching) => {}
                None => return,
            }
        };
        // With no pod known, a claim falls back on its back-off, and the driver decides.
        cache.lock().set_pods(&namespace, PodIndex::default());
        // An outage must not use up the warning about a missing permission.
        static WARNED: [Once; 2] = [Once::new(), Once::new()];
        let cause = Permission::core(verb, "pods").explain(&error);
        WARNED[usize::from(error.is_transient())].call_once(|| {
            warn!("Retrying in-use volumes on a timer, and not as their pods stop: {cause}")
        });
        tokio::time::sleep(AFTER_FAILING.max(error.pace().at_least)).await;
    }
}

fn collection(namespace: Option<&str>) -> Collection {
    Collection {
        labels: String::new(),
        path: path::core(namespace, "pods"),
        fields: HOLDING_VOLUMES.into(),
    }
}

/// A pod with no content uses no claim.
fn pod(Item { identity, content }: Item<Pod>) -> Pod {
    content.unwrap_or(Pod {
        namespace: identity.namespace,
        name: identity.name,
        claims: Vec::new(),
    })
}
