//! The watches that keep the inventory in step with the cluster.

use super::{
    context::{ATTRIBUTES_CLASSES, Context, QUOTAS, STATEFUL_SETS, STORAGE_CLASSES},
    inventory::Inventory,
    wake::WORTHWHILE_FOR,
};
use crate::{
    k8s::{
        client::{index::Feed, watch::Update},
        rbac::Permission,
    },
    model::{AttributesClass, ObjectKey},
    sizing::{
        PodSummary, StatefulSet, annotation,
        policy::{ClaimSummary, Progress, keep},
        read::{
            ByName,
            kinds::{Kind, Selector},
        },
    },
    telemetry::Check,
};
use futures::{StreamExt, channel::mpsc::UnboundedSender};
use k8s_openapi::Resource;
use kube_runtime::watcher::Event;
use tracing::warn;

/// `crashes` gets each pod whose container has just started after a crash, or has ended for lack of
/// space. `steps` gets each claim whose step awaits its node, with the time of that step.
pub(crate) async fn follow_all(
    context: &Context<'_>,
    crashes: UnboundedSender<ObjectKey>,
    steps: UnboundedSender<(ObjectKey, i64)>,
) {
    let take_pod = |key: ObjectKey, pod: PodSummary| {
        let has_restarted = pod.restarted_after(context.clock().now).is_some();
        if pod.mounts.iter().any(|it| has_restarted || it.lacks_space) {
            crashes.unbounded_send(key).ok();
        }
        trim_pod(pod)
    };
    let take_claim = |key: ObjectKey, claim: Box<ClaimSummary>| {
        if claim.progress == Progress::AtNode
            && let Some(step) = claim.own_step()
            && (0..WORTHWHILE_FOR).contains(&(context.clock().now - step.time))
        {
            steps.unbounded_send((key, step.time)).ok();
        }
        Some(claim)
    };
    let own = context.autoscaler.settings.namespace.as_deref();
    tokio::join!(
        follow_attributes_classes(context),
        follow(context, Check::Claims, own, |it| it, take_claim),
        follow(context, Check::Pods, own, |it| it, take_pod),
        follow(
            context,
            STATEFUL_SETS,
            own,
            |it| &mut it.sets,
            |_, it| trim_set(it)
        ),
        follow(context, QUOTAS, own, |it| &mut it.quotas, |_, it| Some(it)),
        follow(
            context,
            STORAGE_CLASSES,
            None,
            |it| &mut it.classes,
            |_, it| Some(it)
        ),
        follow(
            context,
            Check::Node,
            None,
            |it| &mut it.nodes,
            |_, it| Some(it)
        ),
    );
}

/// They only narrow a provider's limits, and a cluster may lack them. So decisions wait only for their
/// first list to succeed or fail.
async fn follow_attributes_classes(context: &Context<'_>) {
    let mut feed = Feed::default();
    let mut updates = AttributesClass::watch(&context.autoscaler.client, &Selector::default());
    while let Some(update) = updates.next().await {
        if matches!(
            update,
            Update::Event(Event::InitDone) | Update::Failing { .. }
        ) {
            (context.behind).send_if_modified(|all| all.remove(&ATTRIBUTES_CLASSES));
        }
        match update {
            Update::Event(event) => {
                feed.take(&mut context.inventory.lock().attributes_classes, event);
                context.changed.notify_one();
            }
            Update::Failing { error, .. } if error.is_unserved() => return,
            Update::Failing { error, .. } if error.is_forbidden() => {
                return warn!(
                    "A disk's type may be unknown, since VolumeAttributesClasses cannot be read: {error}"
                );
            }
            Update::Failing { .. } | Update::Watching => {}
        }
    }
}

/// `trim` drops what the inventory need not hold.
async fn follow<T: Kind, I: ByName<T>>(
    context: &Context<'_>,
    check: Check,
    namespace: Option<&str>,
    index: fn(&mut Inventory) -> &mut I,
    trim: impl Fn(ObjectKey, T) -> Option<T>,
) {
    let health = &context.autoscaler.telemetry.health;
    let permission = Permission {
        group: T::Object::GROUP,
        namespace: namespace.map(String::from),
        ..Permission::core("list", T::Object::URL_PATH_SEGMENT)
    };
    health.pending(check, &format!("listing {}", permission.resource));
    let mut feed = Feed::default();
    let mut updates = T::watch(&context.autoscaler.client, &Selector::within(namespace));
    while let Some(update) = updates.next().await {
        permission.report(&update, health, check);
        match update {
            Update::Event(mut event) => {
                if let Event::InitApply(item) | Event::Apply(item) = &mut event {
                    item.content = item
                        .content
                        .take()
                        .and_then(|it| trim(item.identity.key(), it));
                }
                let mut inventory = context.inventory.lock();
                inventory.now = context.clock().now;
                feed.take(index(&mut inventory), event);
                // Pods and nodes change often, and each poll has the claims reviewed.
                if ![Check::Pods, Check::Node].contains(&check) {
                    context.changed.notify_one();
                }
            }
            Update::Watching => _ = context.behind.send_if_modified(|all| all.remove(&check)),
            Update::Failing { .. } => _ = context.behind.send_if_modified(|all| all.insert(check)),
        }
    }
}

/// A ReplicaSet says nothing of who manages its pod's claims, and a pod's name gives its StatefulSet.
fn trim_pod(mut pod: PodSummary) -> Option<PodSummary> {
    pod.owner = pod
        .owner
        .filter(|it| it.kind != "ReplicaSet" && !pod.is_owned_by_set);
    pod.why_pending = None;
    (!pod.node.is_empty()).then_some(pod)
}

/// The fields that each manager owns are most of a set's metadata.
fn trim_set(mut set: StatefulSet) -> Option<StatefulSet> {
    let annotations = &mut set.metadata.annotations;
    let kept: Vec<_> = keep(annotations)
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    annotations.retain(|key, _| !key.starts_with(annotation::PREFIX));
    annotations.extend(kept);
    for manager in &mut set.metadata.field_managers {
        manager.fields = String::new();
    }
    (!set.templates.is_empty() || !set.metadata.owners.is_empty()).then_some(set)
}
