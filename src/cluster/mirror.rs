//! Keeps the cache in step with the cluster, on leader and standby alike, so that a handover lists nothing.

use super::{
    Cache, Client, Permission, Retries, SharedCache, classes,
    watch::{self, Change},
};
use crate::{
    decide::Backoff,
    telemetry::{Concern, Health},
};
use parking_lot::Mutex;
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

/// Nodes are polled, because the permission that this needs is only `get`.
const NODE_POLL: Duration = Duration::from_secs(60);

/// What a resizer is responsible for.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub driver: Arc<str>,
    /// With `--node-deployment`, the one node that it serves.
    pub node: Option<String>,
    pub classes: bool,
}

/// Stops when dropped.
pub struct Mirror {
    pub scope: Scope,
    pub cache: SharedCache,
    /// One for each source, cancelled once that has been read whole.
    filled: Vec<CancellationToken>,
    tasks: JoinSet<Infallible>,
}

impl Mirror {
    pub fn start(client: &Client, health: &Arc<Health>, scope: Scope, resync: Option<Duration>) -> Self {
        let cache = Arc::new(Mutex::new(Cache::new(scope.clone())));
        let mut mirror = Self { scope, cache, filled: Vec::new(), tasks: JoinSet::new() };
        health.pending(Concern::Claims, "listing claims");
        health.pending(Concern::Volumes, "listing volumes");

        let feed = mirror.feed(client, health);
        mirror.tasks.spawn(async move { feed.follow(Concern::Claims, Cache::apply_claim).await });
        let feed = mirror.feed(client, health);
        mirror.tasks.spawn(async move { feed.follow(Concern::Volumes, Cache::apply_volume).await });
        if mirror.scope.classes {
            let Feed { client, cache, filled, .. } = mirror.feed(client, health);
            mirror.tasks.spawn(async move { classes::follow(&client, &cache, || filled.cancel()).await });
        }
        if let Some(name) = mirror.scope.node.clone() {
            health.pending(Concern::Node, "reading the node");
            let feed = mirror.feed(client, health);
            mirror.tasks.spawn(async move { feed.poll_node(&name, resync.unwrap_or(NODE_POLL).min(NODE_POLL)).await });
        }
        mirror
    }

    pub async fn filled(&self) {
        for source in &self.filled {
            source.cancelled().await;
        }
    }

    fn feed(&mut self, client: &Client, health: &Arc<Health>) -> Feed {
        let filled = CancellationToken::new();
        self.filled.push(filled.clone());
        Feed { client: client.clone(), health: health.clone(), cache: self.cache.clone(), filled }
    }
}

struct Feed {
    client: Client,
    health: Arc<Health>,
    cache: SharedCache,
    filled: CancellationToken,
}

impl Feed {
    async fn follow<T: super::wire::Object>(&self, concern: Concern, apply: fn(&mut Cache, Change<T>)) -> Infallible {
        let apply = |change| {
            if matches!(change, Change::Listed) {
                self.filled.cancel();
            }
            apply(&mut self.cache.lock(), change);
        };
        watch::follow(&self.client, &self.health, concern, None, apply).await
    }

    async fn poll_node(&self, name: &str, period: Duration) -> Infallible {
        let mut retries = Retries::default();
        loop {
            match self.client.node(name).await {
                Ok(node) => {
                    self.cache.lock().set_node(node);
                    self.filled.cancel();
                    self.health.clear(Concern::Node);
                    retries = Retries::default();
                    sleep(period).await;
                }
                Err(error) => {
                    self.health.report(Concern::Node, Permission::core("get", "nodes").explain(&error));
                    retries.wait(Backoff::API).await;
                }
            }
        }
    }
}
