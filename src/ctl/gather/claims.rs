//! Gathers what says where some claims stand, and keeps that current.

use super::Facts;
use super::Gatherer;
use crate::{
    ctl::{
        Error,
        cluster::follow::{Known, Mode, Occasion, Reading},
        explain::leadership,
    },
    k8s::client::{ApiError, Raw, found, path, watch::Item},
    model::{Claim, ObjectKey, Volume},
    sizing::read::kinds::Selector,
};
use k8s_openapi::{
    api::{core::v1::Pod, storage},
    jiff::Timestamp,
};
use kube::{Api, api::ListParams};
use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

/// Above this many claims, one list of all volumes is quicker than a read of each.
const READ_ONE_BY_ONE: usize = 20;
/// Changes to many claims share one look for this long.
const GATHER_FOR: Duration = Duration::from_millis(100);

/// Which claims a command is about.
pub(crate) enum WhichClaims {
    /// These, which have just been read.
    Read(Vec<Claim>),
    Named(Vec<ObjectKey>),
    Matching(String),
    /// Those that have work, and these.
    Unfinished(HashSet<ObjectKey>),
}

/// What is read beside the claims and their volumes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    pub storage_classes: bool,
    pub classes: bool,
    pub leases: bool,
    pub pods: bool,
    pub sets: bool,
    pub warnings: bool,
    pub quotas: bool,
}

impl Needs {
    fn add(&mut self, more: Self) {
        self.storage_classes |= more.storage_classes;
        self.classes |= more.classes;
        self.leases |= more.leases;
        self.pods |= more.pods;
        self.warnings |= more.warnings;
    }

    /// To say where each of these claims stands.
    fn of<'a>(claims: impl Iterator<Item = &'a Claim>) -> Self {
        let mut needs = Self::default();
        for claim in claims {
            let has_work = !claim.is_settled();
            let has_begun = !claim.resize.conditions.is_empty();
            needs.storage_classes |= !has_work;
            needs.classes |= has_work && claim.named_classes().next().is_some();
            needs.leases |= has_work;
            needs.warnings |= has_work;
            needs.pods |= has_begun;
            needs.sets |= has_begun || !has_work;
        }
        needs
    }
}

impl Gatherer<'_> {
    /// Reads the claims, and nothing else yet.
    pub(crate) async fn read_claims(&mut self, claims: WhichClaims) -> Result<(), Error> {
        let mut wanted = Selector::within(self.namespace);
        let mut settled_to_keep = None;
        match claims {
            WhichClaims::Read(claims) => {
                self.named = Some(claims.iter().map(|claim| claim.key.clone()).collect());
                let by_key = claims.into_iter().map(|claim| (claim.key.clone(), claim));
                self.facts.claims =
                    Known::from(by_key.collect::<crate::sizing::read::Objects<_>>());
            }
            WhichClaims::Named(keys) => {
                if let [only] = &keys[..] {
                    wanted.fields = format!("metadata.name={}", only.name());
                }
                self.named = Some(keys);
            }
            WhichClaims::Matching(selector) => wanted.labels = selector,
            // With `Follow`, one that has just finished is shown once more.
            WhichClaims::Unfinished(_) if self.mode == Mode::Follow => {}
            WhichClaims::Unfinished(also) => {
                self.read_few_unfinished(&also).await;
                settled_to_keep = Some(also);
            }
        }
        let named: Option<HashSet<_>> = self.named.clone().map(HashSet::from_iter);
        let keeps = move |claim: &Claim| match &named {
            Some(keys) => keys.contains(&claim.key),
            None => {
                !claim.is_settled()
                    || settled_to_keep
                        .as_ref()
                        .is_none_or(|it| it.contains(&claim.key))
            }
        };
        self.follower
            .start_some(&mut self.facts, |it| &mut it.claims, wanted, keeps);
        self.follower.until_listed(&mut self.facts).await;
        if self.facts.claims.is_forbidden() {
            self.read_claims_by_name().await;
        }
        match self.facts.claims.failure() {
            Some(error) => Err(error.clone().into()),
            None => Ok(()),
        }
    }

    /// The summaries show which claims have work, and a few are read sooner than all are listed again.
    async fn read_few_unfinished(&mut self, also: &HashSet<ObjectKey>) {
        let Some(summaries) = self.facts.summaries.get() else {
            return;
        };
        let all = summaries.all().iter();
        let wanted = all.filter(|(key, claim)| claim.has_work || also.contains(key));
        let keys: Vec<_> = wanted.map(|(key, _)| key.clone()).collect();
        if keys.len() <= READ_ONE_BY_ONE {
            let mut claims = Known::default();
            let read = async |key: &ObjectKey| self.cluster.client.read(path::claim(key)).await;
            claims.read_by_name(keys, read).await;
            // A user who may not get them may still list them.
            if claims.failure().is_none() {
                self.facts.claims = claims;
            }
        }
    }

    /// Reads all that is needed to explain the claims, as they are now.
    pub(crate) async fn complete(&mut self) -> Result<(), ApiError> {
        loop {
            let mut needs = Needs::of(self.facts.claims.objects.values());
            needs.storage_classes &= !self.facts.needed.storage_classes;
            self.read(needs).await?;
            // The claims may have moved on while the rest was listed.
            let now = Needs::of(self.facts.claims.objects.values());
            if (needs.pods || !now.pods)
                && (needs.classes || !now.classes)
                && (needs.leases || !now.leases)
            {
                return Ok(());
            }
        }
    }

    /// Reads the claims' volumes and whatever else is asked for, unless that is known already.
    pub(crate) async fn read(&mut self, needs: Needs) -> Result<(), ApiError> {
        self.facts.needed.add(needs);
        self.start_volumes();
        self.start_lists(needs);
        self.follower.until_listed(&mut self.facts).await;
        self.read_volumes_by_name().await;
        if needs.storage_classes && self.facts.storage_classes.is_forbidden() {
            let claims = self.facts.claims.objects.values();
            let names = claims.filter_map(|it| it.storage_class.as_deref());
            let keys: BTreeSet<_> = names.map(|name| ObjectKey::new("", name)).collect();
            let api = Api::<storage::v1::StorageClass>::all(self.cluster.client.kube());
            let read = async |key: &ObjectKey| {
                Ok(found(api.get(&path::escape(key.name())).await)?.map(Into::into))
            };
            self.facts.storage_classes.read_by_name(keys, read).await;
        }
        self.facts.now = Timestamp::now().as_second();
        match self.facts.volumes.failure() {
            Some(error) if error.is_transient() => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Waits for a change. One claim shows every stage, and many share each look.
    pub(crate) async fn next(&mut self) {
        let occasion = self.follower.next(&mut self.facts).await;
        if self.named.as_ref().is_none_or(|keys| keys.len() > 1) {
            self.follower
                .take_changes_for(&mut self.facts, GATHER_FOR)
                .await;
        }
        let is_followed = self.facts.claims.is_listed();
        if occasion == Occasion::Timer && !is_followed {
            self.read_claims_by_name().await;
        }
    }

    /// Why the claims are not current, if they are not.
    pub(crate) fn trouble(&self) -> Option<&ApiError> {
        match &self.facts.claims.reading {
            Reading::Stale(error) | Reading::Failed(error) => Some(error),
            _ => None,
        }
    }

    /// For the name of the resizer's container.
    pub(crate) async fn read_controller_pods(&mut self, claim: &Claim) {
        let Some(Some(volume)) = self.facts.volume_of(claim) else {
            return;
        };
        let mut pods = Vec::new();
        for (lease, _) in leadership::of_driver(&self.facts.leases.objects, &volume.driver) {
            let api = self.cluster.client.api::<Raw<Pod>>(Some(lease.namespace()));
            let all = api.list(&ListParams::default()).await.into_iter().flatten();
            pods.extend(all.map(|pod| pod.json));
        }
        self.facts.controller_pods = pods;
    }

    fn start_lists(&mut self, needs: Needs) {
        let Self {
            follower, facts, ..
        } = self;
        if needs.storage_classes {
            follower.start(facts, |it| &mut it.storage_classes);
        }
        if needs.classes {
            follower.start(facts, |it| &mut it.attributes_classes);
        }
        if needs.leases {
            follower.start(facts, |it| &mut it.leases);
        }
        if needs.pods {
            follower.start(facts, |it| &mut it.pods);
        }
        if needs.sets {
            follower.start(facts, |it| &mut it.sets);
        }
        if needs.quotas {
            follower.start(facts, |it| &mut it.quotas);
        }
        if needs.warnings {
            self.read_warnings();
        }
    }

    fn start_volumes(&mut self) {
        let claims = &self.facts.claims.objects;
        let is_fixed = self.named.is_some() || self.mode == Mode::Once;
        if self.facts.volumes.reading != Reading::Unasked
            || (is_fixed && claims.len() <= READ_ONE_BY_ONE)
        {
            return;
        }
        // A claim that is not bound yet may name its volume later.
        let keys: Option<HashSet<_>> = is_fixed.then(|| claims.keys().cloned().collect());
        let names: HashSet<_> = claims.values().map(|claim| claim.volume.clone()).collect();
        let keeps = move |volume: &Option<Volume>| {
            let (Some(keys), Some(volume)) = (&keys, volume) else {
                return volume.is_some();
            };
            names.contains(&*volume.name)
                || volume
                    .claim
                    .as_ref()
                    .is_some_and(|it| keys.contains(&it.key))
        };
        (self.follower).start_some(
            &mut self.facts,
            |it| &mut it.volumes,
            Selector::default(),
            keeps,
        );
    }

    /// A volume changes before its claim does, so it is read again only when its claim has changed.
    async fn read_volumes_by_name(&mut self) {
        let volumes = &mut self.facts.volumes;
        let has_tried = !self.volume_read_at.is_empty();
        match &volumes.reading {
            Reading::Listed | Reading::Stale(_) => return catch_up_volumes(&mut self.facts),
            Reading::Failed(error) if error.is_forbidden() && has_tried => return,
            Reading::Failed(_) => self.volume_read_at.clear(),
            _ => {}
        }
        let mut keys = Vec::new();
        for claim in self.facts.claims.objects.values().filter(|it| it.bound) {
            if self.volume_read_at.insert(claim.key.clone(), claim.version) != Some(claim.version) {
                keys.push(ObjectKey::new("", &claim.volume));
            }
        }
        let read = async |key: &ObjectKey| {
            let volume = self
                .cluster
                .client
                .read::<Item<_>>(path::volume(key.name()))
                .await?;
            Ok(volume.and_then(|it| it.content))
        };
        if !keys.is_empty() {
            volumes.read_by_name(keys, read).await;
        }
    }

    async fn read_claims_by_name(&mut self) {
        if let Some(keys) = self.named.clone() {
            let read = async |key: &ObjectKey| self.cluster.client.read(path::claim(key)).await;
            self.facts.claims.read_by_name(keys, read).await;
        }
    }
}

/// Two watches keep no order between them. A claim that has just been handed to the node shows that
/// its volume has grown, though that event may still be on its way.
fn catch_up_volumes(facts: &mut Facts) {
    for claim in facts
        .claims
        .objects
        .values()
        .filter(|claim| claim.awaits_node())
    {
        let volume = facts
            .volumes
            .objects
            .get_mut(&ObjectKey::new("", &claim.volume));
        if let Some(Some(volume)) =
            volume.filter(|it| it.as_ref().is_some_and(|it| it.version < claim.version))
        {
            volume.capacity = volume
                .capacity
                .max(claim.resize.allocated.unwrap_or_default());
        }
    }
}
