//! What the resizer knows of the cluster: its own driver's volumes, and the claims that have work.
//! A standby keeps it warm, so that a handover lists nothing.

mod claims;
pub(crate) mod classes;
mod indexes;
mod owed;
mod pod_watches;
mod pods;
mod volumes;
mod watches;

pub(crate) use claims::CachedClaim;
pub(crate) use pod_watches::PodWatches;
pub(crate) use watches::Watches;

use crate::{
    model::{
        AttributesClass, AttributesClasses, Claim, Node, Operation, PodIndex, Scope, Uid, Usage,
        Volume,
    },
    sidecar::plan::{Placement, Rules, View},
};
use claims::Claims;
use futures::channel::mpsc;
use kube_runtime::reflector::Store;
use owed::OwedNodeSteps;
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};
use tokio::time::Instant;
use volumes::Volumes;

pub(crate) type SharedCache = Arc<Mutex<Cache>>;

pub(crate) struct Cache {
    scope: Scope,
    claims: Claims,
    volumes: Volumes,
    pub owed: OwedNodeSteps,
    classes: AttributesClasses,
    /// The version of the class API that they were listed from.
    class_version: &'static str,
    node: Option<Node>,
    /// By namespace, for the few that are watched. `None` is all of them.
    pods: HashMap<Option<String>, Pods>,
    /// Hears of each claim that should be reconciled. A standby has none.
    subscriber: Option<mpsc::UnboundedSender<Uid>>,
}

#[derive(Default)]
struct Pods {
    index: PodIndex,
    is_listed: bool,
}

impl Cache {
    pub(crate) fn new(scope: Scope) -> Self {
        Self {
            classes: if scope.classes {
                AttributesClasses::Listing
            } else {
                AttributesClasses::default()
            },
            scope,
            claims: Claims::new(),
            volumes: Volumes::default(),
            owed: OwedNodeSteps::default(),
            class_version: crate::k8s::client::path::CLASS_VERSIONS[0],
            node: None,
            pods: HashMap::new(),
            subscriber: None,
        }
    }

    pub(crate) fn store(&self) -> Store<CachedClaim> {
        self.claims.store()
    }

    /// Triggers every claim that may have work, and from then on each that changes.
    ///
    /// While there is a subscriber, a claim leaves the store only by [`Self::release`], even once
    /// it is deleted. So a claim with an unrecorded answer can still be reconciled.
    pub(crate) fn subscribe(&mut self, subscriber: mpsc::UnboundedSender<Uid>) {
        self.subscriber = Some(subscriber);
        self.trigger_all();
    }

    pub(crate) fn unsubscribe(&mut self) {
        self.subscriber = None;
        self.trigger_where(|_| true);
    }

    /// The subscriber has nothing in hand for this claim. Returns whether it has left the store.
    pub(crate) fn release(&mut self, uid: &Uid) -> bool {
        // If it left before the watch caught up, an older event would bring it back with old work.
        let stays = |claim: Arc<CachedClaim>| self.has_work(&claim) || claim.is_ahead_of_watch();
        let leaves = !self.claims.get(uid).is_some_and(stays);
        if leaves {
            self.remove_claim(uid);
        }
        leaves
    }

    pub(crate) fn trigger_all(&mut self) {
        for volume in self.volumes.with_pre_resize() {
            self.volume_changed(&volume);
        }
        self.trigger_where(|_| true);
    }

    pub(crate) fn claim(&self, uid: &Uid) -> Option<Arc<CachedClaim>> {
        self.claims.get(uid)
    }

    /// The claim's volume, if the claim is ours for either operation.
    pub(crate) fn volume_of(&self, claim: &Claim) -> Option<Volume> {
        let serves = |volume: &Volume| Operation::BOTH.iter().any(|it| volume.serves(claim, *it));
        self.volumes.get(&claim.volume).filter(serves)
    }

    pub(crate) fn class_version(&self) -> &'static str {
        self.class_version
    }

    pub(crate) fn view<'a>(
        &'a self,
        rules: &'a Rules,
        claim: &'a Claim,
        volume: &'a Volume,
    ) -> View<'a> {
        let pods = self
            .pods
            .get(&None)
            .or_else(|| self.pods.get(&Some(claim.key.namespace().into())));
        View {
            rules,
            claim,
            volume,
            classes: &self.classes,
            usage: match pods {
                Some(pods) if pods.is_listed => pods.index.usage(&claim.key),
                _ => Usage::Unknown,
            },
            placement: Placement::of(volume, self.node.as_ref()),
            owes_node_step: self.owed.contains(claim, volume),
            now: Instant::now().into_std(),
        }
    }

    /// Takes in the reply to a read or write of `basis`. `None` is "not found".
    pub(crate) fn claim_reply(&mut self, basis: &Claim, reply: Option<Claim>) {
        match reply.filter(|reply| reply.uid == basis.uid) {
            Some(claim) => self.claims.reply(basis.version, claim),
            None => self.claims.mark_deleted(&basis.uid),
        }
    }

    /// Takes in the reply to a read or write of `basis`. It adds no volume, since the watch may
    /// have reported a deletion in the meantime.
    pub(crate) fn volume_reply(&mut self, basis: &Volume, reply: Option<Volume>) {
        let Some(cached) = self.volumes.version(&basis.name) else {
            return;
        };
        if cached == basis.version || reply.as_ref().is_some_and(|reply| reply.version > cached) {
            self.replace_volume(&basis.name, reply);
        }
    }

    pub(crate) fn set_classes(&mut self, classes: AttributesClasses) {
        if self.classes != classes {
            self.classes = classes;
            self.trigger_where(|claim| claim.named_classes().next().is_some());
        }
    }

    /// Adds, replaces or removes one class.
    pub(crate) fn set_class(&mut self, name: &str, class: Option<AttributesClass>) {
        if let AttributesClasses::Known(known) = &mut self.classes {
            match class {
                Some(class) => known.insert(name.into(), Arc::new(class)),
                None => known.remove(name),
            };
            self.trigger_where(|claim| claim.named_classes().any(|named| named == name));
        }
    }

    fn set_node(&mut self, node: Node) {
        if self.node.as_ref() != Some(&node) {
            self.node = Some(node);
            self.trigger_all();
        }
    }

    fn has_work(&self, claim: &Claim) -> bool {
        let expands = |volume: Volume| volume.serves(claim, Operation::Expand);
        let is_annotated = || {
            self.volumes.has_pre_resize(&claim.volume) && self.volume_of(claim).is_some_and(expands)
        };
        !claim.deleted && (!claim.is_settled() || is_annotated())
    }

    fn replace_volume(&mut self, name: &str, volume: Option<Volume>) {
        let mut new = volume.filter(|volume| volume.driver == self.scope.driver);
        if let Some(new) = &mut new
            && self.scope.node.is_none()
        {
            new.affinity = None;
        }
        let old = self.volumes.replace(name, new.clone());
        if let Some(claim) = old.and_then(|old| old.claim) {
            self.changed(&claim.uid);
        }
        if let Some(new) = &new {
            self.volume_changed(new);
        }
    }

    fn volume_changed(&mut self, volume: &Volume) {
        let Some(claim) = &volume.claim else { return };
        // A settled claim is not kept, but it decides whether the volume's annotation may go.
        if volume.pre_resize
            && self.subscriber.is_some()
            && self.claims.get(&claim.uid).is_none()
            && Placement::of(volume, self.node.as_ref()) == Placement::Here
            && let Some(placeholder) = Claim::placeholder(volume)
        {
            self.claims.apply(placeholder);
        }
        self.changed(&claim.uid);
    }

    fn changed(&mut self, uid: &Uid) {
        let Some(claim) = self.claims.get(uid) else {
            return;
        };
        match &self.subscriber {
            Some(subscriber) => subscriber.unbounded_send(uid.clone()).unwrap_or_default(),
            None if self.has_work(&claim) => {}
            None => self.remove_claim(uid),
        }
    }

    fn remove_claim(&mut self, uid: &Uid) {
        if let Some(claim) = self.claims.remove(uid) {
            self.owed.remove(&claim);
        }
    }

    fn trigger_where(&mut self, affected: impl Fn(&Claim) -> bool) {
        let mut claims = self.claims.all();
        claims.retain(|claim| affected(claim));
        claims.sort_by(|a, b| (a.version, &a.uid).cmp(&(b.version, &b.uid)));
        claims.iter().for_each(|claim| self.changed(&claim.uid));
    }
}

#[cfg(test)]
mod tests;
