//! The watches that keep the cache in step with the cluster, on leader and standby alike.

use super::{Cache, SharedCache, classes};
use crate::{
    k8s::{
        client::{
            Client, Retry,
            index::{Feed, Index},
            path,
            watch::{Collection, Update, watcher},
            wire::Decode,
        },
        rbac::Permission,
    },
    model::{Claim, Priority, Scope, Volume},
    telemetry::{Check, Health},
};
use futures::StreamExt;
use kube_runtime::watcher::Event;
use parking_lot::Mutex;
use std::{pin::pin, sync::Arc, time::Duration};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// Nodes are polled, because the permission that this needs is only `get`.
const NODE_POLL: Duration = Duration::from_secs(60);
/// Expansion does not need the classes. It waits this long for them, so that a claim found with a
/// new size and a new class usually starts both together.
const CLASS_PATIENCE: Duration = Duration::from_secs(2);

/// They stop when this is dropped.
pub(crate) struct Watches {
    pub cache: SharedCache,
    /// One for each watch that work needs, cancelled once it has listed.
    listed: Vec<CancellationToken>,
    classes_listed: CancellationToken,
    _tasks: JoinSet<()>,
}

impl Watches {
    pub(crate) fn start(
        client: &Client,
        health: &Arc<Health>,
        scope: &Scope,
        resync: Option<Duration>,
    ) -> Self {
        let cache = Arc::new(Mutex::new(Cache::new(scope.clone())));
        let mut tasks = JoinSet::new();
        let mut listed = Vec::new();
        let classes_listed = CancellationToken::new();
        let mut watch = |check, pending| {
            health.pending(check, pending);
            let watch = Watch {
                client: client.clone(),
                health: health.clone(),
                check,
                cache: cache.clone(),
                listed: CancellationToken::new(),
            };
            listed.push(watch.listed.clone());
            watch
        };
        tasks.spawn(watch(Check::Claims, "listing PVCs").follow::<Claim>(path::CLAIMS));
        tasks.spawn(
            watch(Check::Volumes, "listing volumes").follow::<Option<Volume>>(path::VOLUMES),
        );
        if let Some(name) = scope.node.clone() {
            let period = resync.unwrap_or(NODE_POLL).min(NODE_POLL);
            tasks.spawn(watch(Check::Node, "reading the node").poll_node(name, period));
        }
        if scope.classes {
            tasks.spawn(classes::follow(
                client.clone(),
                cache.clone(),
                classes_listed.clone(),
            ));
        } else {
            classes_listed.cancel();
        }
        Self {
            cache,
            listed,
            classes_listed,
            _tasks: tasks,
        }
    }

    /// Resolves once the cache holds enough to work from.
    pub(crate) async fn synced(&self) {
        for listed in &self.listed {
            listed.cancelled().await;
        }
        timeout(CLASS_PATIENCE, self.classes_listed.cancelled())
            .await
            .ok();
    }
}

/// Feeds one resource to the cache, and keeps readiness informed.
struct Watch {
    client: Client,
    health: Arc<Health>,
    check: Check,
    cache: SharedCache,
    listed: CancellationToken,
}

impl Watch {
    async fn follow<T: Decode>(self, resource: &'static str)
    where
        Cache: Index<T>,
    {
        let mut feed = Feed::default();
        let mut updates = pin!(watcher(
            self.client,
            Collection::all(path::core(None, resource))
        ));
        while let Some(update) = updates.next().await {
            Permission::core("list", resource).report(&update, &self.health, self.check);
            if let Update::Event(event) = update {
                if matches!(event, Event::InitDone) {
                    self.listed.cancel();
                }
                feed.take(&mut *self.cache.lock(), event);
            }
        }
    }

    async fn poll_node(self, name: String, period: Duration) {
        let path = path::node(&name);
        let mut retry = Retry::default();
        loop {
            let permit = self.client.permit(Priority::Urgent).await;
            let sent = Instant::now();
            let wait = match self.client.get(permit, path.clone()).await {
                Ok(node) => {
                    self.cache.lock().set_node(node);
                    self.listed.cancel();
                    self.health.clear(self.check);
                    retry.reset();
                    period
                }
                Err(error) => {
                    let wait = retry.failed(&error, sent);
                    if retry.should_report(&error) {
                        self.health
                            .report(self.check, Permission::core("get", "nodes").explain(&error));
                    }
                    wait
                }
            };
            sleep(wait).await;
        }
    }
}
