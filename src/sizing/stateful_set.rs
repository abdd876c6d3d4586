//! A StatefulSet, and which claims belong to it.

use super::json;
use super::{Metadata, annotation::TEMPLATE_SIZE, parse::sizes};
use crate::model::{Claim, ObjectKey, Quantity, QuantityError, Uid};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatefulSet {
    pub key: ObjectKey,
    pub uid: Uid,
    pub metadata: Metadata,
    /// Of the pods that it should have.
    pub ordinals: Range<u64>,
    /// Its `matchLabels`, which Kubernetes copies to each claim that it creates.
    pub selector: BTreeMap<String, String>,
    pub templates: Vec<Template>,
    /// Its `whenScaled` policy is `Delete`.
    pub deletes_scaled_down: bool,
}

/// An entry of `volumeClaimTemplates`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    pub name: String,
    pub request: Quantity,
    pub class: Option<String>,
    pub annotations: BTreeMap<String, String>,
}

/// A claim's place in a set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member<'a> {
    pub set: &'a StatefulSet,
    pub template: &'a Template,
    pub ordinal: u64,
}

/// A claim's labels and owners, as hashes: enough to tell whether a set made it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage(Box<[u64]>);

impl Lineage {
    pub fn of(metadata: &Metadata) -> Self {
        let labels = metadata.labels.iter().map(hash);
        let owners = metadata.owners.iter().map(|owner| hash(&owner.uid));
        Self(labels.chain(owners).collect())
    }

    fn is_labelled_by(&self, set: &StatefulSet) -> bool {
        set.selector
            .iter()
            .all(|label| self.0.contains(&hash(label)))
    }

    fn is_owned_by(&self, set: &StatefulSet) -> bool {
        self.0.contains(&hash(&set.uid))
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl StatefulSet {
    pub(crate) fn from_json(set: &Value) -> Self {
        let metadata = &set["metadata"];
        let spec = &set["spec"];
        let first = spec["ordinals"]["start"].as_u64().unwrap_or(0);
        let replicas = spec["replicas"].as_u64().unwrap_or(1);
        let template = |template: &Value| {
            let spec = &template["spec"];
            let request = json::text(&spec["resources"]["requests"]["storage"]);
            Template {
                name: json::text(&template["metadata"]["name"]).into(),
                request: request.parse().unwrap_or_default(),
                class: spec["volumeAttributesClassName"].as_str().map(String::from),
                annotations: json::strings(&template["metadata"]["annotations"]),
            }
        };
        let templates = json::items(&spec["volumeClaimTemplates"]);
        Self {
            key: ObjectKey::new(
                json::text(&metadata["namespace"]),
                json::text(&metadata["name"]),
            ),
            uid: Uid::new(json::text(&metadata["uid"])),
            metadata: Metadata::from_json(metadata),
            ordinals: first..first.saturating_add(replicas),
            selector: json::strings(&spec["selector"]["matchLabels"]),
            templates: templates.iter().map(template).collect(),
            deletes_scaled_down: spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"]
                == "Delete",
        }
    }

    pub fn name(&self) -> &str {
        self.key.name()
    }

    pub fn template(&self, name: &str) -> Option<&Template> {
        self.templates.iter().find(|template| template.name == name)
    }

    /// What its source says of each template's size, where the guard has recorded that.
    pub(crate) fn source_sizes(&self) -> Option<Result<BTreeMap<String, Quantity>, String>> {
        let recorded = self.metadata.annotation(TEMPLATE_SIZE)?;
        let size = |text: &str| text.parse().map_err(|it: QuantityError| it.to_string());
        Some(sizes::by_template(recorded, size))
    }

    /// Kubernetes names a set's pods `<set>-<ordinal>`.
    pub(crate) fn ordinal_of_pod(&self, pod: &str) -> Option<u64> {
        let (name, ordinal) = split_ordinal(pod)?;
        (name == self.name()).then_some(ordinal)
    }

    /// By its name alone. Kubernetes names a set's claims `<template>-<set>-<ordinal>`.
    pub fn member(&self, claim: &ObjectKey) -> Option<Member<'_>> {
        let (prefix, ordinal) = split_ordinal(claim.name())?;
        let template = prefix.strip_suffix(self.name())?.strip_suffix('-')?;
        let member = Member {
            set: self,
            template: self.template(template)?,
            ordinal,
        };
        (claim.namespace() == self.key.namespace()).then_some(member)
    }
}

fn split_ordinal(name: &str) -> Option<(&str, u64)> {
    let (prefix, digits) = name.rsplit_once('-')?;
    let ordinal = digits.parse::<u32>().ok()?;
    (ordinal.to_string() == digits).then_some((prefix, ordinal.into()))
}

impl<'a> Member<'a> {
    /// The set that the claim belongs to, beyond doubt. `named` has each set that its name fits.
    pub fn find(claim: &Claim, lineage: &Lineage, named: &[Member<'a>]) -> Option<Self> {
        let is_sure = |member: &&Member| member.doubt(claim, lineage, named).is_none();
        named.iter().find(is_sure).copied()
    }

    /// The set has no pod with this ordinal at present.
    pub(crate) fn is_scaled_down(&self) -> bool {
        !self.set.ordinals.contains(&self.ordinal)
    }

    /// A pod mounts its claim by name alone. With no pod, a name proves little: `data-web-db-0`
    /// could be of the set `web-db` or of `db`, and `data-db-2024` a backup.
    pub(crate) fn doubt(
        &self,
        claim: &Claim,
        lineage: &Lineage,
        named: &[Member],
    ) -> Option<&'static str> {
        let is_anothers = |other: &Member| {
            other.set.key != self.set.key
                && (!other.is_scaled_down() || lineage.is_labelled_by(other.set))
        };
        if !self.is_scaled_down() {
            None
        } else if !claim.bound {
            Some("is not bound")
        } else if lineage.is_owned_by(self.set) {
            None
        } else if named.iter().any(is_anothers) {
            Some("is another StatefulSet's")
        } else if !lineage.is_labelled_by(self.set) {
            Some("lacks the labels of the StatefulSet's selector")
        } else {
            None
        }
    }

    /// The names that a claim's set could have.
    pub(crate) fn possible_sets(claim: &ObjectKey) -> impl Iterator<Item = &str> {
        let prefix = split_ordinal(claim.name()).map_or("", |(prefix, _)| prefix);
        prefix.match_indices('-').map(|(at, _)| &prefix[at + 1..])
    }

    /// Each set that the claim's name fits.
    pub(crate) fn by_name(
        claim: &ObjectKey,
        set: impl Fn(&ObjectKey) -> Option<&'a StatefulSet>,
    ) -> Vec<Self> {
        let named = |name| set(&ObjectKey::new(claim.namespace(), name));
        let candidates = Self::possible_sets(claim).filter_map(named);
        candidates.filter_map(|set| set.member(claim)).collect()
    }
}
