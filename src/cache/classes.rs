//! VolumeAttributesClasses, at whichever version the cluster serves.

use super::SharedCache;
use crate::{
    api::{
        ApiError, Client, path,
        watch::{self, Collection, Update, watcher},
    },
    decide::{Backoff, LASTING, Pace},
    model::{Class, Classes},
    permissions::Permission,
};
use futures::StreamExt;
use kube_runtime::watcher::Event;
use std::{pin::pin, time::Duration};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

const ABSENT: &str = "the cluster does not serve the VolumeAttributesClass API";
/// While the API is absent or forbidden.
const LOOK_AGAIN: Backoff = Backoff {
    start: Duration::from_secs(1),
    max: Duration::from_secs(30),
};

/// All classes, read once.
pub async fn list(client: &Client) -> Result<Classes, ApiError> {
    for version in path::CLASS_VERSIONS {
        let mut classes = Vec::<Class>::new();
        match watch::list(client, &Collection::all(path::classes(version)), |class| {
            classes.push(class)
        })
        .await
        {
            Err(error) if error.is_not_found() => {}
            listed => return listed.map(|()| classes.into_iter().collect()),
        }
    }
    Ok(Classes::Unavailable(ABSENT.into()))
}

/// Keeps the cache's classes current. `listed` is cancelled once they are known, or known to be
/// out of reach.
pub(super) async fn follow(client: Client, cache: SharedCache, listed: CancellationToken) {
    let mut follower = Follower {
        client,
        cache,
        listed,
        warned_of: None,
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
}

impl Follower {
    /// Runs until this version turns out not to be served, or a permission to be missing.
    async fn watch(&mut self, version: &'static str) -> Option<Permission> {
        let mut updates = pin!(watcher::<Class>(
            self.client.clone(),
            Collection::all(path::classes(version))
        ));
        let (mut listing, mut is_listed, started) = (Vec::new(), false, Instant::now());
        loop {
            match updates.next().await? {
                Update::Event(Event::Init) => listing.clear(),
                Update::Event(Event::InitApply(item)) => listing.extend(item.content),
                Update::Event(Event::InitDone) => {
                    let mut cache = self.cache.lock();
                    cache.class_version = version;
                    cache.set_classes(listing.drain(..).collect());
                    self.listed.cancel();
                    if !std::mem::replace(&mut is_listed, true) && self.warned_of.is_none() {
                        info!(version, "Watching VolumeAttributesClasses");
                    }
                }
                Update::Event(Event::Apply(item)) => self
                    .cache
                    .lock()
                    .set_class(&item.identity.name, item.content),
                Update::Event(Event::Delete(item)) => {
                    self.cache.lock().set_class(&item.identity.name, None)
                }
                Update::Watching => {
                    if self.warned_of.take().is_some() {
                        info!(version, "VolumeAttributesClasses can be read again");
                    }
                }
                Update::Failing { error, .. } if error.is_not_found() => return None,
                Update::Failing { verb, error } if error.is_forbidden() => {
                    return Some(Permission::classes(verb));
                }
                // Classes that were listed stay good through an outage: their parameters cannot
                // change, and one that seems to be missing is asked for by name.
                Update::Failing { error, .. } if !is_listed && started.elapsed() >= LASTING => {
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
        self.cache.lock().set_classes(Classes::Unavailable(cause));
        self.listed.cancel();
    }
}
