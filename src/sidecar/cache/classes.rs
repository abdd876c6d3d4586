//! VolumeAttributesClasses, at whichever version the cluster serves.

use super::SharedCache;
use crate::{
    k8s::{
        client::{
            Client,
            index::{Feed, Index},
            path,
            watch::{Collection, Item, Update, watcher},
            wire::Identity,
        },
        rbac::Permission,
    },
    model::{AttributesClass, AttributesClasses, Backoff, LASTING, ObjectKey, Pace},
};
use futures::StreamExt;
use std::{collections::BTreeMap, pin::pin, time::Duration};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub(crate) const ABSENT: &str = "the cluster does not serve the VolumeAttributesClass API";
/// While the API is absent or forbidden.
const LOOK_AGAIN: Backoff = Backoff {
    start: Duration::from_secs(1),
    max: Duration::from_secs(30),
};

/// Keeps the cache's classes current. `listed` is cancelled once they are known, or known to be
/// out of reach.
pub(super) async fn follow(client: Client, cache: SharedCache, listed: CancellationToken) {
    let mut follower = Follower {
        client,
        cache,
        listed,
        warned_of: None,
        classes: BTreeMap::new(),
        version: path::CLASS_VERSIONS[0],
        is_listed: false,
    };
    for round in (0..u32::MAX).cycle() {
        let mut cause = ABSENT.to_owned();
        for version in path::CLASS_VERSIONS {
            if let Some(forbidden) = follower.watch(version).await {
                cause = format!("grant {forbidden}");
                break;
            }
        }
        follower.unavailable(cause);
        sleep(LOOK_AGAIN.wait(round, Pace::default())).await;
    }
}

struct Follower {
    client: Client,
    cache: SharedCache,
    listed: CancellationToken,
    warned_of: Option<String>,
    classes: BTreeMap<ObjectKey, AttributesClass>,
    /// Of the API that is being watched.
    version: &'static str,
    is_listed: bool,
}

impl Index<AttributesClass> for Follower {
    type Key = ObjectKey;

    fn key(identity: &Identity) -> ObjectKey {
        identity.key()
    }

    fn keys(&self) -> impl Iterator<Item = ObjectKey> {
        self.classes.keys().cloned()
    }

    fn apply(&mut self, item: Item<AttributesClass>) {
        self.cache
            .lock()
            .set_class(&item.identity.name, item.content.clone());
        match item.content {
            Some(class) => self.classes.insert(item.identity.key(), class),
            None => self.classes.remove(&item.identity.key()),
        };
    }

    fn remove(&mut self, key: ObjectKey) {
        self.classes.remove(&key);
    }

    fn end_list(&mut self) {
        let mut cache = self.cache.lock();
        cache.class_version = self.version;
        cache.set_classes(self.classes.values().cloned().collect());
        self.listed.cancel();
        if !self.is_listed && self.warned_of.is_none() {
            info!(version = self.version, "Watching VolumeAttributesClasses");
        }
        self.is_listed = true;
    }
}

impl Follower {
    /// Runs until this version turns out not to be served, or a permission to be missing.
    async fn watch(&mut self, version: &'static str) -> Option<Permission> {
        let mut updates = pin!(watcher::<AttributesClass>(
            self.client.clone(),
            Collection::all(path::classes(version))
        ));
        let mut feed = Feed::default();
        let started = Instant::now();
        self.version = version;
        self.is_listed = false;
        loop {
            match updates.next().await? {
                Update::Event(event) => feed.take(self, event),
                Update::Watching => {
                    if self.warned_of.take().is_some() {
                        info!(version, "VolumeAttributesClasses can be read again");
                    }
                }
                Update::Failing { error, .. } if error.is_unserved() => return None,
                Update::Failing { verb, error } if error.is_forbidden() => {
                    return Some(Permission::classes(verb));
                }
                // AttributesClasses that were listed stay good through an outage: their parameters cannot
                // change, and one that seems to be missing is asked for by name.
                Update::Failing { error, .. }
                    if !self.is_listed && started.elapsed() >= LASTING =>
                {
                    self.unavailable(error.to_string())
                }
                Update::Failing { .. } => {}
            }
        }
    }

    fn unavailable(&mut self, cause: String) {
        if self.warned_of.replace(cause.clone()).as_ref() != Some(&cause) {
            warn!("Volumes cannot be modified: {cause}");
        }
        self.cache
            .lock()
            .set_classes(AttributesClasses::Unavailable(cause));
        self.listed.cancel();
    }
}
