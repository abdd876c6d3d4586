//! Asks kubelets for their volume stats. Each node is asked on its own, so none holds up another.

use super::{
    context::{Context, KUBELETS},
    dial::Unreached,
    inventory::Mounted,
    kubelets::{Kubelets, Token},
};
use crate::{
    model::ObjectKey,
    sizing::{
        StatsError,
        read::kubelet::{self, Summary},
    },
};
use arcstr::ArcStr;
use futures::{Stream, StreamExt, stream::FuturesUnordered};
use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    time::Duration,
};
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
/// A node with a claim that is near a step is asked this many times as often.
const HASTE: u32 = 6;

type Node = ArcStr;
/// `None` is through the API server, which shows kubelets no token of ours.
type Route = Option<Result<Kubelets, Unreached>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Occasion {
    Regular,
    /// A container has just started. A request that is in flight is too early for its stats.
    Crash,
    /// Only stats count. A claim that has none gets its Warning no sooner for this.
    Extra,
}

struct Request {
    node: Node,
    claims: Vec<Mounted>,
    occasion: Occasion,
}

/// With only those claims that are near a step, and why the node gave no summary if it did not.
type Answer = (Request, Option<StatsError>);

/// How each node's last request went.
#[derive(Default)]
struct Nodes {
    asked: HashSet<(Node, Occasion)>,
    answering: HashSet<Node>,
    failing: HashSet<Node>,
    /// The claims that were near a step when their node last answered.
    near: HashMap<Node, Vec<Mounted>>,
}

/// The node of each of the `crashed` pods is asked at once. Such a container may run only briefly,
/// and kubelet reports its volumes only meanwhile.
pub(crate) async fn poll(context: &Context<'_>, crashed: impl Stream<Item = ObjectKey>) {
    let autoscaler = context.autoscaler;
    let health = &autoscaler.telemetry.health;
    let mut crashed = pin!(crashed);
    let slots = Semaphore::new(NODES_AT_ONCE);
    let mut token = autoscaler.settings.kubelet_account().map(Token::new);
    let mut nodes = Nodes::default();
    let mut replies = FuturesUnordered::new();
    health.pending(KUBELETS, "asking kubelets");
    context.until_current().await;
    let mut ticks = interval(autoscaler.settings.interval);
    let mut extra_ticks = interval((ticks.period() / HASTE).max(Duration::from_millis(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    extra_ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let (due, occasion) = tokio::select! {
            biased;
            Some(answer) = replies.next() => {
                nodes.answered(context, answer);
                continue;
            }
            _ = ticks.tick() => (nodes.round(context), Occasion::Regular),
            Some(pod) = crashed.next() => (Vec::from_iter(context.inventory.lock().claims_of(&pod)), Occasion::Crash),
            _ = extra_ticks.tick(), if !nodes.near.is_empty() => (nodes.near.drain().collect(), Occasion::Extra),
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
            let request = Request {
                node: node.clone(),
                claims,
                occasion,
            };
            if nodes.asked.insert((node, occasion)) {
                replies.push(measure(context, kubelets.clone(), &slots, request));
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
            context.autoscaler.telemetry.health.clear(KUBELETS);
        }
        self.failing.retain(|node| {
            inventory.nodes.contains_key(&ObjectKey::new("", node)) || due.contains_key(node)
        });
        let mut due = Vec::from_iter(due);
        due.sort_by_key(|(node, _)| self.failing.contains(node));
        due
    }

    fn answered(&mut self, context: &Context, (request, failure): Answer) {
        let health = &context.autoscaler.telemetry.health;
        let Request {
            node,
            claims,
            occasion,
        } = request;
        self.asked.remove(&(node.clone(), occasion));
        if !claims.is_empty() && failure.is_none() {
            let near = self.near.entry(node.clone()).or_default();
            near.retain(|known| claims.iter().all(|it| it.claim != known.claim));
            near.extend(claims);
        }
        let Some(failure) = failure else {
            if self.failing.remove(&node) {
                info!(%node, "Its kubelet answers again");
            }
            self.answering.insert(node);
            return health.clear(KUBELETS);
        };
        self.answering.remove(&node);
        if self.failing.insert(node.clone()) {
            warn!(%node, "No volume stats: {failure}");
        }
        if self.answering.is_empty() && self.asked.iter().all(|(it, _)| self.failing.contains(it)) {
            health.report(
                KUBELETS,
                format!("no kubelet gives volume stats: {failure}"),
            );
        }
    }
}

async fn measure(
    context: &Context<'_>,
    kubelets: Route,
    slots: &Semaphore,
    mut request: Request,
) -> Answer {
    let slot = slots.acquire().await;
    // Boxed, since a request is large, and most nodes are waiting for a slot.
    let mut asking = Box::pin(ask(context, kubelets, &request.node, &request.claims));
    let summary = match tokio::time::timeout(SLOT_TIME, &mut asking).await {
        Ok(summary) => summary,
        Err(_) => {
            drop(slot);
            (&mut asking).await
        }
    };
    drop(asking);
    let now = context.clock().now;
    for mounted in &request.claims {
        let reading = summary.as_ref().map_err(StatsError::clone);
        let reading = reading.and_then(|summary| summary.of(&mounted.claim));
        if request.occasion != Occasion::Extra || reading.as_ref().is_ok_and(|it| it.is_fresh(now))
        {
            context.inventory.lock().measure(mounted, reading, now);
        }
    }
    context.review(request.claims.iter().map(|it| it.claim.clone()));
    let inventory = context.inventory.lock();
    (request.claims).retain(|it| {
        inventory
            .records
            .get(&it.claim)
            .is_some_and(|it| it.is_near_step)
    });
    (request, summary.err())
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
    let kubelets = kubelets.map_err(|why| kubelet::failed(node, &why.to_string()))?;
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
