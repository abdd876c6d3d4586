//! All that a Term knows: the objects that bear on growth, and a record of each claim.

use super::record::{REMIND_AFTER, Record};
use crate::{
    model::{AttributesClass, Fingerprint, ObjectKey, Uid, Version},
    sizing::{
        Kubelet, Mounts, PodSummary, Quota, StatefulSet, StorageClass,
        guard::{Guard, Guards},
        policy::{
            AnnotationSource, ClaimIndex, ClaimSummary, Clock, ClusterSnapshot, Decision, Need,
            Reading, Verdict,
        },
        read::{ByName, Objects},
    },
};
use arcstr::ArcStr;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

#[derive(Default)]
pub(crate) struct Inventory {
    /// When its last event came, in Unix seconds.
    pub now: i64,
    pub claims: ClaimIndex,
    pub sets: Objects<StatefulSet>,
    pub classes: Objects<StorageClass>,
    pub attributes_classes: Objects<AttributesClass>,
    pub quotas: Objects<Quota>,
    pub pods: Mounts,
    guards: Guards,
    /// When each namespace was last checked for the guard, whatever came of it.
    guard_checked: HashMap<String, i64>,
    pub nodes: Objects<Kubelet>,
    pub records: HashMap<ObjectKey, Box<Record>>,
    /// One copy of each, for the pods that come before the next poll.
    node_names: HashSet<ArcStr>,
    /// When each bad annotation of a set or a class was last told. Many claims share one.
    told: HashMap<Fingerprint, i64>,
}

/// What there is to do about a claim: a Warning, or else its decision's write.
pub(crate) struct Work {
    pub uid: Uid,
    pub version: Version,
    pub decision: Decision,
    pub must_warn: bool,
}

/// A claim, and the pod whose kubelet is asked about it.
pub(crate) struct Mounted {
    pub claim: ObjectKey,
    pub pod: ObjectKey,
}

impl Inventory {
    /// Decides about a claim, and notes its state for the metrics.
    pub(crate) fn review(&mut self, key: &ObjectKey, clock: Clock) -> Option<Work> {
        let mut decision = self.decide(key, u64::MAX, clock)?;
        let (claim, record) = (self.claims.get(key)?, self.records.get_mut(key)?);
        if record.is_outdated(claim.version) {
            return None;
        }
        let is_told = shared_fault(&decision.verdict).and_then(|it| self.told.get(&it));
        let is_told = is_told.is_some_and(|at| clock.now - at < REMIND_AFTER);
        let must_warn = record.take(&mut decision, claim.version, clock.now) && !is_told;
        (must_warn || decision.write.is_some()).then(|| Work {
            uid: claim.uid.clone(),
            version: claim.version,
            decision,
            must_warn,
        })
    }

    /// With no step above `admitted` bytes.
    pub(crate) fn decide(&self, key: &ObjectKey, admitted: u64, clock: Clock) -> Option<Decision> {
        let (claim, record) = (self.claims.get(key)?, self.records.get(key)?);
        Some((self.snapshot()).decide_within(admitted, key, claim, &record.seen, clock))
    }

    pub(crate) fn warned(&mut self, key: &ObjectKey, verdict: &Verdict, now: i64) {
        self.update(key, |record| record.warned(verdict, now));
        if let Some(fault) = shared_fault(verdict) {
            self.told.retain(|_, at| now - *at < REMIND_AFTER);
            self.told.insert(fault, now);
        }
    }

    /// Does nothing if the claim has gone.
    pub(crate) fn update<T>(
        &mut self,
        key: &ObjectKey,
        change: impl FnOnce(&mut Record) -> T,
    ) -> Option<T> {
        self.records.get_mut(key).map(|record| change(record))
    }

    /// By node, the claims there that grow with usage. It notes which pods mount each of them.
    pub(crate) fn claims_to_measure(&mut self) -> BTreeMap<ArcStr, Vec<Mounted>> {
        self.node_names.clear();
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for key in self.claims.all().keys() {
            if !self.needs_samples(key) {
                continue;
            }
            let mut nodes = BTreeSet::new();
            // Of several pods on one node, the one that has been measured so far goes on being so.
            let is_measured = |pod| self.records.get(key).is_some_and(|it| it.seen.are_of(pod));
            let pods = self
                .pods
                .of(key)
                .filter(|(_, pod)| is_measured(pod))
                .chain(self.pods.of(key));
            for (name, pod) in pods.filter(|(_, pod)| nodes.insert(&pod.node)) {
                let (claim, pod_name) = (key.clone(), name.clone());
                let mounted = Mounted {
                    claim,
                    pod: pod_name,
                };
                by_node.entry(pod.node.clone()).or_default().push(mounted);
            }
            if let Some(record) = self.records.get_mut(key) {
                record
                    .seen
                    .mounted_by(self.pods.of(key).map(|(_, pod)| pod));
            }
        }
        by_node
    }

    /// The pod's node, and its claims that grow with usage.
    pub(crate) fn claims_of(&self, pod: &ObjectKey) -> Option<(ArcStr, Vec<Mounted>)> {
        let summary = self.pods.pods().get(pod)?;
        let claims = summary
            .mounts
            .iter()
            .filter(|it| self.needs_samples(&it.claim));
        let claims: Vec<_> = claims
            .map(|it| Mounted {
                claim: it.claim.clone(),
                pod: pod.clone(),
            })
            .collect();
        (!claims.is_empty()).then(|| (summary.node.clone(), claims))
    }

    pub(crate) fn measure(&mut self, mounted: &Mounted, reading: Reading, now: i64) {
        let pod = self.pods.pods().get(&mounted.pod);
        if let Some((record, pod)) = self.records.get_mut(&mounted.claim).zip(pod) {
            record.seen.measure(pod, reading, now);
        }
    }

    pub(crate) fn depends_on_guard(&self, key: &ObjectKey) -> bool {
        (self.claims.get(key)).is_some_and(|claim| self.snapshot().depends_on_guard(key, claim))
    }

    /// The seconds since its namespace was checked for the guard.
    pub(crate) fn guard_age(&self, key: &ObjectKey, now: i64) -> i64 {
        let checked = self.guard_checked.get(key.namespace());
        checked.map_or(i64::MAX, |it| now - it)
    }

    /// `None` could not be checked. Returns whether that is news.
    pub(crate) fn set_guard(&mut self, namespace: &str, guard: Option<Guard>, now: i64) -> bool {
        self.guard_checked.insert(namespace.into(), now);
        guard
            != match guard {
                Some(guard) => self.guards.insert(namespace.into(), guard),
                None => self.guards.remove(namespace),
            }
    }

    /// One claim of each namespace whose guard is due to be checked again. That is at once where a
    /// claim waits for it, and otherwise after `period` seconds. It forgets the other namespaces.
    pub(crate) fn guards_to_check(&mut self, period: i64, now: i64) -> Vec<ObjectKey> {
        let mut namespaces = HashMap::<&str, Option<&ObjectKey>>::new();
        for (key, record) in &self.records {
            if record.state.is_some() && self.depends_on_guard(key) {
                let is_waiting = record.unmet_need > Need::None
                    && self.guards.get(key.namespace()) != Some(&Guard::Full);
                let due = namespaces.entry(key.namespace()).or_default();
                if is_waiting || self.guard_age(key, now) >= period {
                    *due = Some(key);
                }
            }
        }
        self.guards
            .retain(|it, _| namespaces.contains_key(it.as_str()));
        self.guard_checked
            .retain(|it, _| namespaces.contains_key(it.as_str()));
        namespaces.into_values().flatten().cloned().collect()
    }

    fn needs_samples(&self, key: &ObjectKey) -> bool {
        (self.claims.get(key)).is_some_and(|claim| self.snapshot().needs_samples(key, claim))
    }

    fn snapshot(&self) -> ClusterSnapshot<'_> {
        ClusterSnapshot {
            claims: &self.claims,
            sets: &self.sets,
            classes: &self.classes,
            attributes_classes: &self.attributes_classes,
            quotas: &self.quotas,
            pods: &self.pods,
            guards: &self.guards,
        }
    }
}

fn shared_fault(verdict: &Verdict) -> Option<Fingerprint> {
    match verdict {
        Verdict::Invalid(it, _) if it.source != AnnotationSource::Claim => {
            Some(Fingerprint::of(it))
        }
        _ => None,
    }
}

impl ByName<Box<ClaimSummary>> for Inventory {
    fn names(&self) -> impl Iterator<Item = &ObjectKey> {
        self.claims.all().keys()
    }

    fn put(&mut self, key: ObjectKey, claim: Option<Box<ClaimSummary>>) {
        let mount = self.pods.of(&key).find_map(|(_, pod)| pod.mount_of(&key));
        let known = self.records.get_key_value(&key).map(|(key, _)| key);
        let key = (known.or(mount.map(|it| &it.claim))).map_or(key.clone(), ObjectKey::clone);
        if self.claims.get(&key).map(|it| &it.uid) != claim.as_ref().map(|it| &it.uid) {
            self.records.remove(&key);
        }
        if let Some(claim) = &claim {
            let record = self.records.entry(key.clone()).or_default();
            if self
                .claims
                .get(&key)
                .is_some_and(|it| it.size() != claim.size())
            {
                record.resized();
            }
            record.seen.observe(claim, self.now);
        }
        self.claims.set(key, claim);
    }
}

/// A claim and the pods that mount it share one copy of its name, whichever came first.
impl ByName<PodSummary> for Inventory {
    fn names(&self) -> impl Iterator<Item = &ObjectKey> {
        self.pods.pods().keys()
    }

    fn put(&mut self, key: ObjectKey, mut pod: Option<PodSummary>) {
        for mount in pod.iter_mut().flat_map(|it| &mut it.mounts) {
            if let Some((known, _)) = self.records.get_key_value(&mount.claim) {
                mount.claim = known.clone();
            }
        }
        let before = self.pods.pods().get(&key);
        if let Some(gone) = before.filter(|it| Some(it.id) != pod.as_ref().map(|it| it.id)) {
            for mount in &gone.mounts {
                if let Some(record) = self.records.get_mut(&mount.claim) {
                    record.seen.left_by(gone);
                }
            }
        }
        if let Some(pod) = &mut pod {
            pod.node = self.node_names.get(&pod.node).unwrap_or(&pod.node).clone();
            self.node_names.insert(pod.node.clone());
        }
        self.pods.set(key, pod);
    }
}
