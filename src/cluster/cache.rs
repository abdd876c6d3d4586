//! What the resizer knows of the cluster: its own driver's volumes, and only those claims that have work left.

use super::{Scope, pods::PodIndex, table::Table, watch::Change};
use crate::{
    decide::{Placement, Rules, Usage, View},
    model::{Claim, ClaimKey, Class, Classes, Node, Version, Volume},
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc, time::Instant};
use tokio::sync::mpsc;

pub type SharedCache = Arc<Mutex<Cache>>;

#[derive(Debug, PartialEq)]
pub enum Wake {
    Claim(ClaimKey),
    /// The claim is not cached, and its volume has an annotation to drop or keep.
    Fetch(ClaimKey),
}

#[derive(Debug)]
pub struct Cache {
    scope: Scope,
    claims: Table<ClaimKey, Claim>,
    volumes: Table<Arc<str>, Volume>,
    classes: Classes,
    node: Option<Node>,
    /// By namespace, for the few that are watched.
    pods: HashMap<String, PodIndex>,
    listener: Option<mpsc::UnboundedSender<Wake>>,
}

impl Cache {
    pub fn new(scope: Scope) -> Self {
        let (claims, volumes, classes, pods) = Default::default();
        Self { scope, claims, volumes, classes, node: None, pods, listener: None }
    }

    /// Starts with every claim that may have work, then follows changes. A standby has no listener.
    pub fn listen(&mut self) -> mpsc::UnboundedReceiver<Wake> {
        let (listener, wakes) = mpsc::unbounded_channel();
        self.listener = Some(listener);
        self.wake_all();
        wakes
    }

    pub fn wake_all(&self) {
        self.wake_where(|_| true);
        self.volumes.iter().filter(|volume| volume.pre_resize).for_each(|volume| self.wake_claim_of(volume));
    }

    pub fn claim(&self, key: &ClaimKey) -> Option<&Arc<Claim>> {
        self.claims.get(key)
    }

    pub fn claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.claims.iter()
    }

    /// The claim's volume, if the claim is ours.
    pub fn volume_of(&self, claim: &Claim) -> Option<&Arc<Volume>> {
        self.volumes.get(claim.volume.as_str()).filter(|volume| volume.serves(claim))
    }

    pub fn view<'a>(&'a self, rules: &'a Rules, claim: &'a Claim, volume: &'a Volume) -> View<'a> {
        let usage = self.pods.get(claim.key.namespace()).map_or(Usage::Unknown, |pods| pods.usage(claim.key.name()));
        let placement = Placement::of(volume, self.node.as_ref());
        View { rules, claim, volume, classes: &self.classes, usage, placement, now: Instant::now() }
    }

    pub fn apply_claim(&mut self, change: Change<Claim>) {
        let (name, claim) = match change {
            Change::Listing => return self.claims.begin_list(),
            Change::Listed => return self.claims.end_list().iter().for_each(|gone| self.wake(&gone.key)),
            Change::Put(name, claim) => (name, Some(claim)),
            Change::Gone(name) => (name, None),
        };
        let key = claim.as_ref().map_or_else(|| ClaimKey::new(&name.namespace, &name.name), |claim| claim.key.clone());
        if self.claims.is_past(&key, name.version) {
            return;
        }
        match claim.filter(|claim| self.matters(claim)) {
            Some(claim) => drop(self.claims.put(key.clone(), name.version, Arc::new(claim))),
            None if self.claims.remove(&key).is_some() => {}
            None => return,
        }
        self.wake(&key);
    }

    pub fn apply_volume(&mut self, change: Change<Option<Volume>>) {
        let (name, volume) = match change {
            Change::Listing => return self.volumes.begin_list(),
            Change::Listed => return self.volumes.end_list().iter().for_each(|gone| self.volume_left(gone)),
            Change::Put(name, volume) => (name, volume),
            Change::Gone(name) => (name, None),
        };
        if self.volumes.is_past(name.name.as_str(), name.version) {
            return;
        }
        let new = volume.and_then(|volume| self.slim(volume));
        let old = match &new {
            Some(new) => self.volumes.put(new.name.clone(), name.version, new.clone()),
            None => self.volumes.remove(name.name.as_str()),
        };
        old.inspect(|old| self.volume_left(old));
        new.inspect(|new| self.wake_claim_of(new));
    }

    /// The reply to a read or write of a claim that was cached at `basis`.
    pub fn claim_reply(&mut self, key: &ClaimKey, basis: Version, claim: Option<Arc<Claim>>) {
        self.claims.reply(key, basis, claim.map(|claim| (claim.version, claim)));
    }

    pub fn volume_reply(&mut self, basis: &Volume, volume: Option<Volume>) {
        let volume = volume.and_then(|volume| self.slim(volume));
        self.volumes.reply(&*basis.name, basis.version, volume.map(|volume| (volume.version, volume)));
        self.release_claim_of(basis);
    }

    /// The answer to [`Wake::Fetch`].
    pub fn adopt(&mut self, claim: Claim) {
        if self.claims.get(&claim.key).is_none() && self.matters(&claim) {
            self.wake(&claim.key);
            self.claims.put(claim.key.clone(), claim.version, Arc::new(claim));
        }
    }

    pub fn set_classes(&mut self, classes: Classes) {
        if self.classes != classes {
            self.classes = classes;
            self.wake_where(|claim| claim.class.is_some() || claim.modify.underway.is_some());
        }
    }

    /// Adds, replaces or removes one class.
    pub fn set_class(&mut self, name: &str, class: Option<Class>) {
        if let Classes::Known(known) = &mut self.classes {
            match class {
                Some(class) => known.insert(name.into(), Arc::new(class)),
                None => known.remove(name),
            };
            let target = |claim: &Claim| claim.modify.underway.as_ref().is_some_and(|it| it.target == name);
            self.wake_where(|claim| claim.class.as_deref() == Some(name) || target(claim));
        }
    }

    pub fn set_node(&mut self, node: Node) {
        if self.node.as_ref() != Some(&node) {
            self.node = Some(node);
            self.wake_all();
        }
    }

    /// Replaces a namespace's pods, or forgets them.
    pub fn set_pods(&mut self, namespace: &str, pods: Option<PodIndex>) {
        match pods {
            Some(pods) => self.pods.insert(namespace.into(), pods),
            None => self.pods.remove(namespace),
        };
        self.wake_where(|claim| claim.key.namespace() == namespace);
    }

    /// Records the claims that one pod now uses.
    pub fn set_pod(&mut self, namespace: &str, pod: &str, claims: Vec<String>) {
        let affected = self.pods.get_mut(namespace).map(|pods| pods.set(pod, claims)).unwrap_or_default();
        let keys = affected.iter().map(|claim| ClaimKey::new(namespace, claim));
        keys.filter(|key| self.claims.get(key).is_some()).for_each(|key| self.wake(&key));
    }

    fn matters(&self, claim: &Claim) -> bool {
        !claim.is_settled() || self.volume_of(claim).is_some_and(|volume| volume.pre_resize)
    }

    /// Drops another driver's volume, and what this resizer will never read of its own.
    fn slim(&self, mut volume: Volume) -> Option<Arc<Volume>> {
        (volume.driver == self.scope.driver).then(|| {
            volume.driver = self.scope.driver.clone();
            volume.affinity.take_if(|_| self.scope.node.is_none());
            Arc::new(volume)
        })
    }

    fn volume_left(&mut self, old: &Volume) {
        self.release_claim_of(old);
        if let Some(claim) = old.claim.as_ref().filter(|claim| self.claims.get(&claim.key).is_some()) {
            self.wake(&claim.key);
        }
    }

    /// Lets go of a claim that was cached only for the annotation on `old`.
    fn release_claim_of(&mut self, old: &Volume) {
        if let Some(claim) = old.claim.as_ref().filter(|_| old.pre_resize)
            && self.claims.get(&claim.key).is_some_and(|cached| !self.matters(cached))
        {
            self.claims.remove(&claim.key);
            self.wake(&claim.key);
        }
    }

    fn wake_claim_of(&self, volume: &Volume) {
        match &volume.claim {
            Some(claim) if self.claims.get(&claim.key).is_some() => self.wake(&claim.key),
            Some(claim) if volume.pre_resize && Placement::of(volume, self.node.as_ref()) == Placement::Here => {
                self.send(Wake::Fetch(claim.key.clone()));
            }
            _ => {}
        }
    }

    fn wake_where(&self, affected: impl Fn(&Claim) -> bool) {
        self.claims.iter().filter(|claim| affected(claim)).for_each(|claim| self.wake(&claim.key));
    }

    fn wake(&self, key: &ClaimKey) {
        self.send(Wake::Claim(key.clone()));
    }

    fn send(&self, wake: Wake) {
        if let Some(listener) = &self.listener {
            // It fails only between Terms, and the next one starts with everything.
            listener.send(wake).ok();
        }
    }
}
