//! A set and all that replacing it must leave alone, at one moment. It reads nothing.

use super::{
    copy::SavedSet,
    manifest::{Manifest, differences},
};
use crate::{
    ctl::terminal::output::some_of,
    model::{Uid, json},
    sizing::StatefulSet,
};
use serde_json::Value;

/// A list is `None` if this user may not read it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seen {
    pub set: Option<Manifest>,
    /// The old set as it was when it went, if this run saw it go.
    pub last_state: Option<Manifest>,
    /// Those that have the set's name or that it owns.
    pub claims: Vec<Dependent>,
    pub pods: Option<Vec<Dependent>>,
    pub revisions: Option<Vec<Revision>>,
    /// The claims that may be the set's, and have a copy of some set.
    pub holders: Vec<Holder>,
    /// By the claim that holds it, each copy of the set, the newest first. It is empty until they
    /// have been unpacked.
    pub copies: Vec<(String, SavedSet)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Holder {
    pub name: String,
    pub uid: Uid,
    pub packed: String,
}

/// A pod or a claim. One that is being deleted does not count.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Dependent {
    pub name: String,
    pub uid: Uid,
    pub ordinal: Option<u64>,
    pub owners: Vec<Uid>,
    /// The name of a pod's ControllerRevision.
    pub revision: Option<String>,
    pub spec: Value,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Revision {
    pub name: String,
    pub number: i64,
    pub owner: Option<Uid>,
    pub template: Value,
}

impl Dependent {
    pub(crate) fn is_owned_by(&self, set: &Manifest) -> bool {
        self.owners.iter().any(|owner| owner.as_str() == set.uid())
    }

    pub(crate) fn is_within(&self, set: &StatefulSet) -> bool {
        self.ordinal
            .is_some_and(|ordinal| set.ordinals.contains(&ordinal))
    }
}

impl Revision {
    pub(crate) fn from_json(revision: &Value) -> Self {
        let mut template = revision["data"]["spec"]["template"].clone();
        json::remove(&mut template, "$patch");
        Self {
            name: json::text(&revision["metadata"]["name"]).into(),
            number: revision["revision"].as_i64().unwrap_or(0),
            owner: revision["metadata"]["ownerReferences"][0]["uid"]
                .as_str()
                .map(Uid::new),
            template,
        }
    }
}

impl Seen {
    pub(crate) fn pods(&self) -> &[Dependent] {
        self.pods.as_deref().unwrap_or_default()
    }

    pub(crate) fn revision(&self, name: &str) -> Option<&Revision> {
        self.revisions.iter().flatten().find(|it| it.name == name)
    }

    /// The claim that is to hold the set's manifest. One with a pod is the least likely to go.
    pub(crate) fn holder(&self, set: &StatefulSet) -> Option<&str> {
        let members = self.claims.iter().filter(|it| it.ordinal.is_some());
        let first = members.min_by_key(|it| (!it.is_within(set), it.ordinal, &it.name));
        first.map(|it| it.name.as_str())
    }

    /// Whether the set has been made again, and `saved` has no more to do with it: it was made from
    /// another manifest, or another run has finished this one.
    pub(crate) fn supersedes(&self, saved: &Manifest) -> bool {
        let is_finished = |set: &Manifest| {
            self.holders.is_empty()
                && !set.is_partitioned()
                && set.restore_managers(saved).is_none()
        };
        (self.set.as_ref()).is_some_and(|set| {
            set.uid() != saved.uid() && (!set.has_templates_of(saved) || is_finished(set))
        })
    }

    /// The claims that the set owns now, and that a new one would not.
    pub(crate) fn left_without_owner(&self) -> impl Iterator<Item = &Dependent> {
        let set = self.set.as_ref().map(|it| (it, it.set()));
        self.claims.iter().filter(move |claim| {
            (set.as_ref()).is_some_and(|(old, set)| claim.is_owned_by(old) && !claim.is_within(set))
        })
    }

    /// The revision of all the pods, if they have the same.
    pub(crate) fn revision_of_pods(&self) -> Option<&str> {
        let first = self.pods().first()?.revision.as_deref()?;
        self.pods()
            .iter()
            .all(|pod| pod.revision.as_deref() == Some(first))
            .then_some(first)
    }

    /// Why creating a set from an earlier run's manifest would harm the pods that run now, if it
    /// would. The set may have changed between that run and its deletion.
    pub(crate) fn outdates(&self, saved: &Manifest) -> Option<String> {
        let set = saved.set();
        let replicas = set.ordinals.end - set.ordinals.start;
        let beyond = |all: &[Dependent]| -> Vec<String> {
            all.iter()
                .filter(|it| it.ordinal.is_some() && !it.is_within(&set))
                .map(|it| it.name.clone())
                .collect()
        };
        let at_risk = match &self.pods {
            Some(pods) => beyond(pods),
            None if set.deletes_scaled_down => beyond(&self.claims),
            None => Vec::new(),
        };
        if !at_risk.is_empty() {
            return Some(format!(
                "the saved manifest says {replicas} replicas, so a StatefulSet made from it could delete {}. Correct spec.replicas in that file, or use the manifest of a later run",
                some_of(&at_risk)
            ));
        }
        let newest = self.revisions.iter().flatten().max_by_key(|it| it.number)?;
        let changed = differences("spec.template", &newest.template, &saved.spec()["template"]);
        (!changed.is_empty() && !self.pods().is_empty()).then(|| {
            format!(
                "the StatefulSet has changed since its manifest was saved, in {}, so a StatefulSet made from that would restart its pods. Correct the file, or use the manifest of a later run",
                some_of(&changed)
            )
        })
    }

    /// Each way in which `now`, under the `new` set, is not what this was.
    pub(crate) fn losses(&self, now: &Self, new: &Manifest) -> Vec<String> {
        let set = new.set();
        let is_in = |all: &[Dependent], old: &Dependent| all.iter().any(|it| it.uid == old.uid);
        let pods = self
            .pods()
            .iter()
            .filter(|old| old.is_within(&set) && !is_in(now.pods(), old));
        let claims = self.claims.iter().filter(|old| !is_in(&now.claims, old));
        let pods = pods.map(|pod| format!("pod {} was replaced or deleted", pod.name));
        pods.chain(claims.map(|claim| format!("PVC {} was deleted", claim.name)))
            .collect()
    }
}
