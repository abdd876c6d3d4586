//! Every claim, and what the policy asks about several of them at once.

use super::ClaimSummary;
use crate::{
    model::{Fingerprint, ObjectKey},
    sizing::Member,
};
use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

#[derive(Debug, Default)]
pub struct ClaimIndex {
    all: BTreeMap<ObjectKey, Box<ClaimSummary>>,
    /// Those that have a saved StatefulSet.
    holders: BTreeSet<ObjectKey>,
    /// The answers of [`Self::largest`], which every claim of a set asks for, until a size changes.
    largest: RefCell<HashMap<Fingerprint, Largest>>,
}

/// The most that any claim of a template has, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Largest {
    pub capacity: u64,
    /// Of the sizes that were both requested and given. A driver's rounding must not raise the others.
    pub reached: u64,
    /// Of the sizes that were reached because the set's source asked for them.
    pub template_size: u64,
}

impl ClaimIndex {
    pub fn all(&self) -> &BTreeMap<ObjectKey, Box<ClaimSummary>> {
        &self.all
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&ClaimSummary> {
        self.all.get(key).map(Box::as_ref)
    }

    /// Whether a claim that could be of this set says that `resize` is replacing it.
    pub(super) fn has_saved(&self, set: &ObjectKey) -> bool {
        let from = self.holders.range(ObjectKey::new(set.namespace(), "")..);
        from.take_while(|it| it.namespace() == set.namespace())
            .any(|holder| Member::possible_sets(holder).any(|it| it == set.name()))
    }

    /// Among the claims of the member's template.
    pub(super) fn largest(
        &self,
        member: Member,
        is_of_set: impl Fn(&ObjectKey, &ClaimSummary) -> bool,
    ) -> Largest {
        let Member { set, template, .. } = member;
        let find = || {
            let prefix = format!("{}-{}-", template.name, set.name());
            let from = self
                .all
                .range(ObjectKey::new(set.key.namespace(), &prefix)..);
            from.take_while(|(key, _)| {
                key.namespace() == set.key.namespace() && key.name().starts_with(&prefix)
            })
            .filter(|(key, claim)| is_of_set(key, claim))
            .fold(Largest::default(), |most, (_, claim)| Largest {
                capacity: most.capacity.max(claim.capacity),
                reached: most.reached.max(claim.reached()),
                template_size: most.template_size.max(claim.reached_template_size()),
            })
        };
        let question = Fingerprint::of((&set.uid, &set.ordinals, &template.name));
        *self
            .largest
            .borrow_mut()
            .entry(question)
            .or_insert_with(find)
    }

    /// `None` removes the claim.
    pub fn set(&mut self, key: ObjectKey, claim: Option<Box<ClaimSummary>>) {
        let essence = |it: &ClaimSummary| {
            (
                it.capacity,
                it.reached(),
                it.reached_template_size(),
                it.lineage.clone(),
            )
        };
        if self.get(&key).map(essence) != claim.as_deref().map(essence) {
            self.largest.get_mut().clear();
        }
        self.all.remove(&key);
        self.holders.remove(&key);
        if let Some(mut claim) = claim {
            // Claims with similar names are usually alike, and then share what they can.
            if let Some((_, before)) = self.all.range(..&key).next_back() {
                share(&mut claim.annotations, &before.annotations);
                share(&mut claim.storage_class, &before.storage_class);
            }
            self.holders
                .extend(claim.has_saved_set.then(|| key.clone()));
            self.all.insert(key, claim);
        }
    }
}

fn share<T: Clone + PartialEq>(own: &mut T, other: &T) {
    if own == other {
        own.clone_from(other);
    }
}

impl FromIterator<(ObjectKey, ClaimSummary)> for ClaimIndex {
    fn from_iter<I: IntoIterator<Item = (ObjectKey, ClaimSummary)>>(all: I) -> Self {
        let mut claims = Self::default();
        for (key, claim) in all {
            claims.set(key, Some(Box::new(claim)));
        }
        claims
    }
}
