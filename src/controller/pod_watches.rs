//! Runs a pod watch in each namespace that has a claim blocked as in use, and in no other.

use crate::{
    cluster::{Client, SharedCache, pods},
    model::ClaimKey,
};
use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
};
use tokio_util::task::AbortOnDropHandle;

pub struct PodWatches {
    client: Client,
    cache: SharedCache,
    namespaces: HashMap<String, Watch>,
}

struct Watch {
    blocked: HashSet<ClaimKey>,
    _task: AbortOnDropHandle<Infallible>,
}

impl PodWatches {
    pub fn new(client: &Client, cache: &SharedCache) -> Self {
        Self { client: client.clone(), cache: cache.clone(), namespaces: HashMap::new() }
    }

    pub fn set(&mut self, claim: &ClaimKey, blocked: bool) {
        let namespace = claim.namespace();
        if blocked {
            let watch = self.namespaces.entry(namespace.into()).or_insert_with_key(|namespace| {
                let (client, cache, namespace) = (self.client.clone(), self.cache.clone(), namespace.clone());
                let task = tokio::spawn(async move { pods::follow(&client, &cache, &namespace).await });
                Watch { blocked: HashSet::new(), _task: AbortOnDropHandle::new(task) }
            });
            watch.blocked.insert(claim.clone());
        } else if self.namespaces.get_mut(namespace).is_some_and(|it| it.blocked.remove(claim) && it.blocked.is_empty())
        {
            self.namespaces.remove(namespace);
            self.cache.lock().set_pods(namespace, None);
        }
    }
}

impl Drop for PodWatches {
    fn drop(&mut self) {
        for (namespace, _) in self.namespaces.drain() {
            self.cache.lock().set_pods(&namespace, None);
        }
    }
}
