//! Finds what bears on a claim among the objects around it, and makes the decision.

use super::{
    ClaimIndex, ClaimSummary, Clock, Invalid, Need, Observations, Obstacle, Room, Trigger, Verdict,
    annotations::{Annotations, Policy},
    bytes,
    case::{Case, Use},
    claims::Largest,
    is_tenfold, provider, quantity,
    write::{Write, write},
};
use crate::{
    model::{AttributesClass, ObjectKey, Quantity},
    sizing::{
        History, Member, Mounts, Quota, StatefulSet, StorageClass,
        annotation::{ALLOWED_SIZE, HISTORY, MAX_SIZE, MIN_SIZE, TEMPLATE_SIZE},
        guard::Guards,
        history::STEPS_KEPT,
        manager::{Handover, Hold, ManagedBy},
        parse::sizes,
    },
};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct ClusterSnapshot<'a> {
    pub claims: &'a ClaimIndex,
    pub sets: &'a BTreeMap<ObjectKey, StatefulSet>,
    pub classes: &'a BTreeMap<ObjectKey, StorageClass>,
    /// As far as they can be read.
    pub attributes_classes: &'a BTreeMap<ObjectKey, AttributesClass>,
    pub quotas: &'a BTreeMap<ObjectKey, Quota>,
    pub pods: &'a Mounts,
    pub guards: &'a Guards,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// Its `max-size`.
    pub ceiling: Option<Quantity>,
    /// When it will need more than that, in Unix seconds, if that is within a week.
    pub reaches_ceiling_at: Option<i64>,
    pub verdict: Verdict,
    pub need: Need,
    /// Its node should be asked more often.
    pub is_near_step: bool,
    pub write: Option<Write>,
}

impl<'a> ClusterSnapshot<'a> {
    /// Whether the claim grows with usage, so that its kubelet must be asked.
    pub(crate) fn needs_samples(&self, key: &ObjectKey, claim: &ClaimSummary) -> bool {
        let policy = self.annotations_of(key, claim).policy();
        // With a bad annotation it cannot grow, and must still page once it is full.
        let may_have_ceiling = policy.map_or(true, |it| it.is_some_and(|it| it.max_size.is_some()));
        claim.is_live && !claim.is_block && may_have_ceiling
    }

    /// Whether its annotations ask anything of the autoscaler, even in a way that it cannot read.
    pub(crate) fn is_enrolled(&self, key: &ObjectKey, claim: &ClaimSummary) -> bool {
        claim.is_live && !matches!(self.annotations_of(key, claim).policy(), Ok(None))
    }

    /// Whether it has settings that do nothing without a `max-size`.
    pub(crate) fn lacks_ceiling(&self, key: &ObjectKey, claim: &ClaimSummary) -> bool {
        self.annotations_of(key, claim).lacks_ceiling()
    }

    /// Whether the claim is enrolled, and its verdict depends on the guard.
    pub(crate) fn depends_on_guard(&self, key: &ObjectKey, claim: &ClaimSummary) -> bool {
        let managers = self.managers(key, claim);
        !managers.is_empty()
            && claim.is_live
            && matches!(self.annotations_of(key, claim).policy(), Ok(Some(_)))
            && Hold::depends_on_guard(&managers, &self.handover(key, claim))
    }

    pub fn managers(&self, key: &ObjectKey, claim: &ClaimSummary) -> Vec<ManagedBy> {
        let pods = self.pods.of(key).map(|(name, pod)| {
            let owner = pod.owning_set(name);
            let set = owner.and_then(|it| self.sets.get(&ObjectKey::new(key.namespace(), it)));
            (name, pod, set)
        });
        let set = self.member(key, claim).map(|it| it.set);
        claim.provenance.managers(key, set, pods)
    }

    /// A bad `handed-over` frees nothing.
    pub fn handover(&self, key: &ObjectKey, claim: &ClaimSummary) -> Handover {
        self.annotations_of(key, claim)
            .handover()
            .unwrap_or_default()
    }

    /// For any claim, enrolled or not. What is unreadable in its annotations counts as absent.
    pub fn room(
        &self,
        key: &ObjectKey,
        claim: &ClaimSummary,
        seen: &Observations,
        now: i64,
    ) -> Room {
        let annotated = self.annotations_of(key, claim);
        let stored = claim.history().unwrap_or_default();
        Room {
            size: claim.size(),
            request: claim.request,
            quota: self
                .quota(key, claim)
                .map(|(name, left)| (name.into(), left)),
            limits: annotated.limits().unwrap_or(annotated.providers_limits()),
            changes: provider::merge(&stored.changes, &seen.changes, now),
        }
    }

    pub fn decide(
        &self,
        key: &ObjectKey,
        claim: &ClaimSummary,
        seen: &Observations,
        clock: Clock,
    ) -> Decision {
        self.decide_within(u64::MAX, key, claim, seen, clock)
    }

    /// With no step above `admitted` bytes.
    pub(crate) fn decide_within(
        &self,
        admitted: u64,
        key: &ObjectKey,
        claim: &ClaimSummary,
        seen: &Observations,
        clock: Clock,
    ) -> Decision {
        let annotated = self.annotations_of(key, claim);
        let (mut policy, stored, invalid) = match self.settings(&annotated) {
            Ok(Some((policy, stored))) => (policy, stored, None),
            Ok(None) => return Verdict::NotEnrolled.into(),
            Err(invalid) => (Policy::FALLBACK, History::default(), Some(invalid)),
        };
        // A least size that is too large must not stop a volume from growing as it fills.
        let min_size = self.check_least(&annotated, &policy, MIN_SIZE, policy.min_size);
        policy.min_size.take_if(|_| min_size.is_err());
        let template_size = self.template_size(&annotated, &policy);
        policy.template_size = template_size.clone().unwrap_or_default();
        let levelled = annotated.member.filter(|_| policy.is_levelled);
        policy.level = levelled.map_or(0, |it| self.largest(it).reached);
        let case = Case {
            key,
            claim,
            seen,
            policy: &policy,
            room: &self.room(key, claim, seen, clock.now),
            pods: self.use_of(key, claim, clock.now),
            barrier: self.barrier(key, &annotated),
            last_step: stored.last_step,
            follows_crash: follows_crash(&stored),
            admitted,
            clock,
        };
        if let Some(invalid) = invalid {
            let need = Some(case.need()).filter(|it| *it >= Need::Suspected);
            return Verdict::Invalid(invalid, need.unwrap_or_default()).into();
        }
        let verdict = match (case.verdict(), min_size.and(template_size)) {
            (step @ Verdict::Grow(_), _) => step,
            (idle, Err(invalid)) if idle.unmet_need() == Need::None => {
                Verdict::Invalid(invalid, Need::None)
            }
            (other, _) => other,
        };
        Decision {
            ceiling: policy.max_size.map(quantity),
            reaches_ceiling_at: case.reaches_ceiling_at(),
            need: case.need(),
            is_near_step: !matches!(verdict, Verdict::Blocked(_)) && case.is_near_step(),
            write: write(&case, &verdict, &stored),
            verdict,
        }
    }

    /// `None` if the claim is not enrolled.
    fn settings(&self, annotated: &Annotations) -> Result<Option<(Policy, History)>, Invalid> {
        let Some(policy) = annotated.policy()?.filter(|_| annotated.claim.is_live) else {
            return Ok(None);
        };
        let history = annotated.claim.history();
        let history =
            history.map_err(|why| annotated.invalid(HISTORY, format!("{why}. Remove it")))?;
        Ok(Some((policy, history)))
    }

    fn use_of(&self, key: &ObjectKey, claim: &ClaimSummary, now: i64) -> Use<'a> {
        let pods = self
            .pods
            .of(key)
            .filter_map(|(name, pod)| Some((name, pod, pod.mount_of(key)?)));
        let (mut without_crash, mut crashing) = (Use::None, None);
        for (name, pod, mount) in pods {
            match pod.crash_loop().or(pod.restarted_after(now)) {
                _ if mount.is_read_only || claim.is_read_only => {
                    if matches!(without_crash, Use::None) {
                        without_crash = Use::ReadOnly;
                    }
                }
                None if pod.running_since.is_some() => return Use::Writable,
                None => without_crash = Use::Writable,
                Some(crash) if mount.lacks_space || crashing.is_none() => {
                    crashing = Some(Use::Crashing(name, crash, mount.lacks_space));
                }
                Some(_) => {}
            }
        }
        crashing.unwrap_or(without_crash)
    }

    fn annotations_of<'b>(&self, key: &ObjectKey, claim: &'b ClaimSummary) -> Annotations<'b>
    where
        'a: 'b,
    {
        let class = claim.storage_class.as_deref();
        Annotations {
            claim,
            member: self.member(key, claim),
            class: class.and_then(|name| self.classes.get_key_value(&ObjectKey::new("", name))),
            attributes_classes: self.attributes_classes,
        }
    }

    /// Whether `resize` seems to have deleted the claim's set, whose annotations nobody can then read.
    fn is_between_sets(&self, key: &ObjectKey) -> bool {
        Member::possible_sets(key).any(|name| {
            let set = ObjectKey::new(key.namespace(), name);
            !self.sets.contains_key(&set) && self.claims.has_saved(&set)
        })
    }

    fn barrier(&self, key: &ObjectKey, annotated: &Annotations) -> Option<Obstacle> {
        if !annotated.class.is_some_and(|(_, it)| it.allows_expansion) {
            return Some(Obstacle::NotExpandable);
        }
        if annotated.member.is_none() && self.is_between_sets(key) {
            return Some(Obstacle::Managed(
                "its StatefulSet does not exist, and a resize seems to be replacing it. If that was interrupted, `csi-resizer status` shows how to finish.".into(),
None,
            ));
        }
        let managers = self.managers(key, annotated.claim);
        managers.first()?;
        let guard = self.guards.get(key.namespace()).copied();
        let hold = Hold::of(&managers, guard, &annotated.handover().unwrap_or_default())?;
        let (way_out, command) = hold.explain(key);
        Some(Obstacle::Managed(way_out, command))
    }

    pub fn member(&self, key: &ObjectKey, claim: &ClaimSummary) -> Option<Member<'a>> {
        let named = Member::by_name(key, |it| self.sets.get(it));
        named.first()?;
        Member::find(&claim.as_claim(), &claim.lineage, &named)
    }

    fn quota(&self, key: &ObjectKey, claim: &ClaimSummary) -> Option<(&'a str, u64)> {
        let from = self.quotas.range(ObjectKey::new(key.namespace(), "")..);
        let quotas = from.take_while(|(quota, _)| quota.namespace() == key.namespace());
        let rooms = quotas.filter_map(|(_, quota)| {
            Some((
                quota.name.as_str(),
                bytes(quota.room_for(&claim.as_claim())?),
            ))
        });
        rooms.min_by_key(|(_, room)| *room)
    }

    /// The record follows the source down, so that a slip can be mended there. A size that a claim has
    /// reached stays, so that a replica which comes after a rollback is as large as the others.
    fn template_size(
        &self,
        annotated: &Annotations,
        policy: &Policy,
    ) -> Result<Option<u64>, Invalid> {
        let Some((member, sizes)) = annotated
            .member
            .and_then(|it| Some((it, it.set.source_sizes()?)))
        else {
            return Ok(None);
        };
        let sizes = sizes.map_err(|why| annotated.invalid(TEMPLATE_SIZE, why))?;
        let asked = sizes.get(&member.template.name).copied().map_or(0, bytes);
        let size = asked.max(self.largest(member).template_size);
        let size = Some(size).filter(|it| *it > bytes(member.template.request));
        self.check_least(annotated, policy, TEMPLATE_SIZE, size)?;
        Ok(size)
    }

    fn largest(&self, member: Member) -> Largest {
        let is_of_set = |key: &_, claim: &_| {
            self.member(key, claim)
                .is_some_and(|it| it.set.uid == member.set.uid)
        };
        self.claims.largest(member, is_of_set)
    }

    /// Refuses what `resize` would take for a typo. `least` is from the annotation `key`.
    fn check_least(
        &self,
        annotated: &Annotations,
        policy: &Policy,
        key: &str,
        least: Option<u64>,
    ) -> Result<(), Invalid> {
        let claim = annotated.claim;
        let Some(least) = least.filter(|it| *it > claim.size()) else {
            return Ok(());
        };
        let typed = quantity(least);
        let too_large = |why| Invalid {
            is_too_large: true,
            ..annotated.invalid(key, why)
        };
        if let Some(ceiling) = policy.max_size.filter(|it| *it < least) {
            let why = format!("{typed} is above the {MAX_SIZE} of {}", quantity(ceiling));
            return Err(too_large(why));
        }
        let is_this_size = |text: &str| sizes::size(text).is_ok_and(|it| bytes(it) == least);
        if !is_tenfold(least, claim.capacity) || annotated.has(ALLOWED_SIZE, is_this_size) {
            return Ok(());
        }
        // A new claim has the old template's size, which the others may have outgrown long ago.
        let largest = annotated.member.map_or(0, |it| self.largest(it).capacity);
        let largest = largest.max(claim.capacity);
        if !is_tenfold(least, largest) {
            return Ok(());
        }
        let has = quantity(largest);
        let guess = sizes::likely(typed, has).map(|it| format!(" Did you mean {it}?"));
        let why = format!(
            "{typed} is more than ten times the present {has}, and a disk cannot shrink again.{} If you mean it, also set {ALLOWED_SIZE}: {typed}",
            guess.unwrap_or_default()
        );
        Err(too_large(why))
    }
}

/// Whether its last step of its own was for a crash loop, or may have been. Otherwise two replicas'
/// crashes could raise each other for ever, through `same-size`.
fn follows_crash(history: &History) -> bool {
    let mut reasons = history.steps.iter().rev().map(|it| &it.reason);
    let own = reasons.find(|it| *it != Trigger::SameSize.as_str());
    own.map_or(history.steps.len() >= STEPS_KEPT, |it| {
        it == Obstacle::CRASH_LOOP
    })
}

impl From<Verdict> for Decision {
    fn from(verdict: Verdict) -> Self {
        Self {
            ceiling: None,
            reaches_ceiling_at: None,
            verdict,
            need: Need::None,
            is_near_step: false,
            write: None,
        }
    }
}
