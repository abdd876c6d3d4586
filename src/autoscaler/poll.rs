//! Asks kubelets for their volume stats. Each node is asked on its own, so none holds up another.

use super::{context::Context, inventory::Mounted};
use crate::{
    k8s::kubelet::{self, Kubelets, Summary, Token},
    model::{ObjectKey, StatsError},
    telemetry::Check,
};
use arcstr::ArcStr;
use futures::{Stream, StreamExt, stream::FuturesUnordered};
use std::{collections::HashSet, pin::pin, time::Duration};
use tokio::{
    sync::Semaphore,
    time::{MissedTickBehavior, interval},
};
use tracing::{info, warn};

/// Each reply is held whole for a moment, so this sets the peak memory.
const NODES_AT_ONCE: usize = 8;
/// A node that takes longer gives its place to the next.
const SLOT_TIME: Duration = Duration::from_secs(1);
/// While no kubelet answers, this many are asked that have no enrolled claim.
const PROBES: usize = 3;

type Node = ArcStr;
/// `None` is through the API server, which shows kubelets no token of ours.
type Route = Option<Result<Kubelets, String>>;

/// How each node's last request went.
#[derive(Default)]
struct Nodes {
    asked: HashSet<Node>,
    answering: HashSet<Node>,
    failing: HashSet<Node>,
}

/// `restarted` are pods whose container has just started after a crash. It may run only briefly, and
/// kubelet reports its volumes only meanwhile.
pub async fn poll(context: &Context<'_>, restarted: impl Stream<Item = ObjectKey>) {
    let autoscaler = context.autoscaler;
    let health = &autoscaler.telemetry.health;
    let mut restarted = pin!(restarted);
    let slots = Semaphore::new(NODES_AT_ONCE);
    let mut token = autoscaler.settings.kubelet_account().map(Token::new);
    let mut nodes = Nodes::default();
    let mut replies = FuturesUnordered::new();
    health.pending(Check::Kubelets, "asking kubelets");
    context.until_current().await;
    let mut ticks = interval(autoscaler.settings.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let due = tokio::select! {
            biased;
            Some((node, failure)) = replies.next() => {
                nodes.answered(context, node, failure);
                continue;
            }
            _ = ticks.tick() => nodes.round(context),
            Some(pod) = restarted.next() => context.inventory.lock().claims_of(&pod).into_iter().collect(),
        };
        if due.is_empty() {
            continue;
        }
        // The credentials and the cluster's CA may have been replaced.
        let kubelets = match &mut token {
            Some(token) => {
                Some(Kubelets::connect(&autoscaler.kubelets, token, &autoscaler.client).await)
            }
            None => None,
        };
        for (node, claims) in due {
            if nodes.asked.insert(node.clone()) {
                replies.push(measure(context, kubelets.clone(), &slots, node, claims));
            }
        }
    }
}

impl Nodes {
    /// Every node with an enrolled claim, those that fail last. A new installation has no such claim,
    /// and must still show whether it would be blind.
    fn round(&mut self, context: &Context) -> Vec<(Node, Vec<Mounted>)> {
        let mut inventory = context.inventory.lock();
        let mut due = inventory.claims_to_measure();
        context.changed.notify_one();
        self.answering
            .retain(|node| due.is_empty() || due.contains_key(node));
        if self.answering.is_empty() && due.keys().all(|it| self.failing.contains(it)) {
            let ready = inventory.nodes.iter().filter(|(_, node)| node.is_ready);
            for (node, _) in fastrand::choose_multiple(ready, PROBES) {
                due.entry(node.name().into()).or_default();
            }
        }
        if due.is_empty() {
            context.autoscaler.telemetry.health.clear(Check::Kubelets);
        }
        self.failing.retain(|node| {
            inventory.nodes.contains_key(&ObjectKey::new("", node)) || due.contains_key(node)
        });
        let mut due = Vec::from_iter(due);
        due.sort_by_key(|(node, _)| self.failing.contains(node));
        due
    }

    fn answered(&mut self, context: &Context, node: Node, failure: Option<StatsError>) {
        let health = &context.autoscaler.telemetry.health;
        self.asked.remove(&node);
        let Some(failure) = failure else {
            if self.failing.remove(&node) {
                info!(%node, "Its kubelet answers again");
            }
            self.answering.insert(node);
            return health.clear(Check::Kubelets);
        };
        self.answering.remove(&node);
        if self.failing.insert(node.clone()) {
            warn!(%node, "No volume stats: {failure}");
        }
        if self.answering.is_empty() && self.asked.iter().all(|it| self.failing.contains(it)) {
            health.report(
                Check::Kubelets,
                format!("no kubelet gives volume stats: {failure}"),
            );
        }
    }
}

/// Returns the node, and why it gave no summary if it did not.
async fn measure(
    context: &Context<'_>,
    kubelets: Route,
    slots: &Semaphore,
    node: Node,
    claims: Vec<Mounted>,
) -> (Node, Option<StatsError>) {
    let slot = slots.acquire().await;
    // Boxed, since a request is large, and most nodes are waiting for a slot.
    let mut asking = Box::pin(ask(context, kubelets, &node, &claims));
    let summary = match tokio::time::timeout(SLOT_TIME, &mut asking).await {
        Ok(summary) => summary,
        Err(_) => {
            drop(slot);
            (&mut asking).await
        }
    };
    drop(asking);
    let now = context.clock().now;
    for mounted in &claims {
        let reading = summary.as_ref().map_err(StatsError::clone);
        let reading = reading.and_then(|summary| summary.of(&mounted.claim));
        context.inventory.lock().measure(mounted, reading, now);
    }
    context.review(claims.into_iter().map(|it| it.claim));
    (node, summary.err())
}

async fn ask(
    context: &Context<'_>,
    kubelets: Route,
    node: &str,
    claims: &[Mounted],
) -> Result<Summary, StatsError> {
    let claims = claims.iter().map(|it| &it.claim);
    let Some(kubelets) = kubelets else {
        let client = &context.autoscaler.client;
        return match kubelet::through_proxy(client, node, claims, kubelet::TIME_LIMIT).await {
            Err(forbidden @ StatsError::Forbidden(_)) => {
                let why =
                    format!("{forbidden}; do not grant that, but pass --kubelet-service-account");
                Err(kubelet::failed(node, &why))
            }
            summary => summary,
        };
    };
    let kubelets = kubelets.map_err(|why| kubelet::failed(node, &why))?;
    let known = context
        .inventory
        .lock()
        .nodes
        .get(&ObjectKey::new("", node))
        .cloned();
    match known.and_then(|it| it.address) {
        Some(address) => kubelets.ask(node, &address, claims).await,
        None => Err(kubelet::failed(node, "it is gone, or has no address")),
    }
}
