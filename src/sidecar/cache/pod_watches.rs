//! Watches pods only while a claim is blocked as in use, and only where one is.

use super::{SharedCache, pods};
use crate::{
    k8s::client::Client,
    model::{Claim, Uid},
};
use std::collections::{HashMap, HashSet};
use tokio_util::task::AbortOnDropHandle;

/// Past this many namespaces, one watch of the whole cluster takes the place of theirs.
const MAX_NAMESPACES: usize = 16;

pub(crate) struct PodWatches {
    client: Client,
    cache: SharedCache,
    /// The claims that are blocked, by namespace.
    blocked: HashMap<String, HashSet<Uid>>,
    /// `None` is the whole cluster.
    watches: HashMap<Option<String>, AbortOnDropHandle<()>>,
}

impl PodWatches {
    pub(crate) fn new(client: &Client, cache: &SharedCache) -> Self {
        Self {
            client: client.clone(),
            cache: cache.clone(),
            blocked: HashMap::new(),
            watches: HashMap::new(),
        }
    }

    pub(crate) fn set(&mut self, claim: &Claim, is_in_use: bool) {
        let namespace = claim.key.namespace();
        let before = self.blocked.len();
        if is_in_use {
            self.blocked
                .entry(namespace.into())
                .or_default()
                .insert(claim.uid.clone());
        } else if self
            .blocked
            .get_mut(namespace)
            .is_some_and(|claims| claims.remove(&claim.uid) && claims.is_empty())
        {
            self.blocked.remove(namespace);
        }
        if self.blocked.len() != before {
            self.adjust();
        }
    }

    /// Stops all watches, and forgets their pods.
    pub(crate) fn clear(&mut self) {
        self.blocked.clear();
        self.adjust();
    }

    fn adjust(&mut self) {
        // The wide watch stays until none is needed, so that it is not listed again and again.
        let limit = if self.watches.contains_key(&None) {
            0
        } else {
            MAX_NAMESPACES
        };
        let wanted = match self.blocked.len() > limit {
            true => vec![None],
            false => self.blocked.keys().cloned().map(Some).collect(),
        };
        self.watches
            .retain(|namespace, _| wanted.contains(namespace));
        self.cache
            .lock()
            .pods
            .retain(|namespace, _| wanted.contains(namespace));
        for namespace in wanted {
            self.watches
                .entry(namespace)
                .or_insert_with_key(|namespace| {
                    let follow =
                        pods::follow(self.client.clone(), self.cache.clone(), namespace.clone());
                    AbortOnDropHandle::new(tokio::spawn(follow))
                });
        }
    }
}
