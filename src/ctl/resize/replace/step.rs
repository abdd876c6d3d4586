//! The next step in replacing a StatefulSet. It follows from what is seen and what is saved, so a
//! second run goes on from wherever the first was killed. It reads nothing.

use super::{
    TemplateEdit,
    manifest::{Manifest, SetPatch, differences},
    seen::{Revision, Seen},
};
use crate::model::Uid;

/// In the order in which they come.
#[derive(Clone, Debug)]
pub(crate) enum ReplaceStep {
    /// In the file.
    Save(Manifest),
    /// On this claim, so that any machine can finish.
    Copy(String, Manifest),
    HoldClaims(SetPatch),
    /// Orphaning alone relies on the garbage collector's cache. If that lacks a claim's owner, the
    /// claim is deleted after the set. So no claim may name the set by then.
    FreeClaims(Uid, Vec<String>),
    Delete(Manifest),
    Create(Manifest),
    /// Makes the controller write the new set's status again, if it wrote the old set's there.
    ResetStatus(Manifest),
    BumpPartition(SetPatch),
    DeleteRevision(String),
    RestoreStrategy(SetPatch),
    RestoreManagers(SetPatch),
    /// From this claim.
    RemoveCopy(String),
    /// Marks the saved manifest as finished. It has what was lost on the way, which should be nothing.
    Finish(Vec<String>),
    /// Names what it waits for.
    Wait(&'static str),
    Done,
}

/// Why a replacement must not go on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error("someone else has deleted the StatefulSet")]
    Deleted,
    /// No manifest would make it safe.
    #[error("{0}")]
    Unfit(String),
    /// The saved manifest no longer fits the pods, and a person can correct it.
    #[error("{0}")]
    Outdated(String),
}

impl From<Halt> for crate::ctl::Error {
    fn from(halt: Halt) -> Self {
        Self::Stopped(halt.to_string())
    }
}

/// What one run knows of one replacement.
#[derive(Clone, Debug)]
pub(crate) struct Replacement {
    pub edit: TemplateEdit,
    /// The file's content, while it is unfinished.
    pub saved: Option<Manifest>,
    /// As this run found things.
    pub before: Seen,
    /// True until the API server says otherwise. The `admin` and `edit` roles may not.
    pub may_reset_status: bool,
    /// The set was bumped after the controller had adopted the pods' revision.
    pub is_bumped_since_adoption: bool,
}

impl Replacement {
    pub(crate) fn new(edit: TemplateEdit, saved: Option<Manifest>, before: Seen) -> Self {
        Self {
            edit,
            saved,
            before,
            may_reset_status: true,
            is_bumped_since_adoption: false,
        }
    }

    pub(crate) fn next(&self, seen: &Seen) -> Result<ReplaceStep, Halt> {
        Ok(match (self.next_for_set(seen)?, seen.copies.first()) {
            (ReplaceStep::Finish(_) | ReplaceStep::Done, Some((claim, _))) => {
                ReplaceStep::RemoveCopy(claim.clone())
            }
            (step, _) => step,
        })
    }

    fn next_for_set(&self, seen: &Seen) -> Result<ReplaceStep, Halt> {
        match (&seen.set, &self.saved) {
            (None, None) => Err(Halt::Deleted),
            (None, Some(saved)) => self.create(saved, seen),
            (Some(old), Some(saved)) if old.uid() == saved.uid() && old.is_being_deleted() => {
                Ok(match saved.with_late_changes(old) {
                    late if late != *saved => ReplaceStep::Save(late),
                    _ => copy(saved, seen).unwrap_or(ReplaceStep::Wait(
                        "the garbage collector to orphan the StatefulSet's pods",
                    )),
                })
            }
            (Some(new), Some(saved)) if new.uid() != saved.uid() => self.settle(new, seen),
            (Some(new), _) if new.is_partitioned() => self.settle(new, seen),
            (Some(old), None) if self.edit.is_made_in(&old.set()) && !old.is_held() => {
                Ok(ReplaceStep::Done)
            }
            (Some(old), _) => self.delete(old, seen),
        }
    }

    /// Notes a step that has been taken on what was `seen`.
    pub(crate) fn took(&mut self, step: &ReplaceStep, seen: &Seen) {
        match step {
            ReplaceStep::Save(manifest) => self.saved = Some(manifest.clone()),
            ReplaceStep::Finish(_) => self.saved = None,
            ReplaceStep::BumpPartition(_) => {
                let owner = self
                    .wanted_revision(seen)
                    .and_then(|name| seen.revision(name)?.owner.clone());
                self.is_bumped_since_adoption =
                    owner == seen.set.as_ref().map(|set| Uid::new(set.uid()));
            }
            _ => {}
        }
    }

    /// What someone else has changed in the set since this run began.
    pub(crate) fn late_changes(&self) -> Vec<String> {
        match (&self.before.set, &self.saved) {
            (Some(old), Some(saved)) if old.uid() == saved.uid() && !old.is_being_deleted() => {
                differences("spec", old.edited(&self.edit, &[]).spec(), saved.spec())
            }
            _ => Vec::new(),
        }
    }

    fn delete(&self, old: &Manifest, seen: &Seen) -> Result<ReplaceStep, Halt> {
        if !old.is_observed() {
            return Ok(ReplaceStep::Wait("the StatefulSet controller"));
        }
        if let Some(why) = old.refusal() {
            return Err(Halt::Unfit(why));
        }
        let claims: Vec<_> = seen.claims.iter().map(|claim| &claim.uid).collect();
        let mut manifest = old.edited(&self.edit, &claims);
        if let Some(saved) = self.saved.as_ref().filter(|_| old.restores_deletion()) {
            // Holding the claims took the policy's field from its manager.
            manifest.0["metadata"]["managedFields"] = saved.0["metadata"]["managedFields"].clone();
        }
        let owned = seen.claims.iter().filter(|claim| claim.is_owned_by(old));
        let owned: Vec<_> = owned.map(|claim| claim.name.clone()).collect();
        Ok(if self.saved.as_ref() != Some(&manifest) {
            ReplaceStep::Save(manifest)
        } else if let Some(copy) = copy(&manifest, seen) {
            copy
        } else if old.deletes_claims() {
            ReplaceStep::HoldClaims(old.hold_claims())
        } else if !owned.is_empty() {
            ReplaceStep::FreeClaims(Uid::new(old.uid()), owned)
        } else {
            ReplaceStep::Delete(old.clone())
        })
    }

    fn create(&self, saved: &Manifest, seen: &Seen) -> Result<ReplaceStep, Halt> {
        if let Some(why) = saved.unknown_strategy() {
            return Err(Halt::Unfit(why));
        }
        match &seen.last_state {
            Some(last) if saved.with_late_changes(last) != *saved => {
                return Ok(ReplaceStep::Save(saved.with_late_changes(last)));
            }
            Some(_) => {}
            None => {
                if let Some(why) = seen.outdates(saved) {
                    return Err(Halt::Outdated(why));
                }
            }
        }
        // A controller whose cache lacks the pods' revision makes a new one. That gets the same name
        // only if it has the same bytes, which a revision from before Kubernetes 1.34 does not.
        let revision = self
            .wanted_revision(seen)
            .and_then(|name| seen.revision(name));
        let is_reproducible = revision.is_some_and(|it| it.template == saved.spec()["template"])
            && saved.status()["collisionCount"].as_u64().unwrap_or(0) == 0;
        let has_pods = seen.pods.as_ref().is_none_or(|pods| !pods.is_empty());
        let needs_partition =
            has_pods && saved.rolls_pods() && !is_reproducible && self.keeps_template(saved);
        Ok(ReplaceStep::Create(if needs_partition {
            saved.partitioned()
        } else {
            saved.clone()
        }))
    }

    /// The steps after the create.
    fn settle(&self, new: &Manifest, seen: &Seen) -> Result<ReplaceStep, Halt> {
        let adopts =
            |pod: &super::seen::Dependent| pod.owners.is_empty() && pod.is_within(&new.set());
        // The controller syncs one name at a time, so only the first status can be stale.
        if !new.is_observed() {
            return Ok(ReplaceStep::Wait(
                "the StatefulSet controller to act on the new StatefulSet",
            ));
        }
        if self.may_reset_status && new.is_status_ahead() {
            return Ok(ReplaceStep::ResetStatus(new.clone()));
        }
        if new.is_partitioned() {
            return Ok(self.release(new, seen));
        }
        let Some(saved) = &self.saved else {
            return Ok(ReplaceStep::Done);
        };
        if !new.has_templates_of(saved) {
            let lost = "something else created it again, with another template; change the template in its source first";
            return Ok(ReplaceStep::Finish(vec![lost.into()]));
        }
        if let Some(patch) = new.restore_managers(saved) {
            return Ok(ReplaceStep::RestoreManagers(patch));
        }
        if seen.pods().iter().any(adopts) {
            return Ok(ReplaceStep::Wait("the new StatefulSet to adopt its pods"));
        }
        let mut losses = self.before.losses(seen, new);
        let revision = new.status()["updateRevision"].as_str().unwrap_or_default();
        let wanted = self
            .wanted_revision(&self.before)
            .filter(|_| !self.before.pods().is_empty() || self.before.pods.is_none());
        let is_unmeant = new.rolls_pods() && self.keeps_template(new);
        if let Some(wanted) = wanted.filter(|wanted| *wanted != revision && is_unmeant) {
            losses.push(format!(
                "its revision is {revision} and no longer {wanted}, so its pods restart"
            ));
        }
        Ok(ReplaceStep::Finish(losses))
    }

    /// Ends the partition, once the controller is sure to keep the pods' revision.
    ///
    /// It picks a stray revision for as long as its cache has one. So a stray is deleted only after
    /// it has been picked from the cache, and then the next choice of the pods' revision shows that
    /// the cache has seen the deletion too.
    fn release(&self, new: &Manifest, seen: &Seen) -> ReplaceStep {
        let wanted = self
            .wanted_revision(seen)
            .filter(|_| new.is_partition_in_force() && self.keeps_template(new));
        let Some(wanted) = wanted else {
            return ReplaceStep::RestoreStrategy(new.restore_strategy());
        };
        let old = seen.revision(wanted);
        let is_stray = |it: &&Revision| {
            let loses_to_old =
                old.is_some_and(|old| old.template == it.template && old.number > it.number);
            it.name != wanted && it.template == new.spec()["template"] && !loses_to_old
        };
        let chosen = &new.status()["updateRevision"];
        match seen.revisions.iter().flatten().find(is_stray) {
            None if chosen == wanted => ReplaceStep::RestoreStrategy(new.restore_strategy()),
            Some(stray) if *chosen == stray.name && self.is_bumped_since_adoption => {
                ReplaceStep::DeleteRevision(stray.name.clone())
            }
            _ => ReplaceStep::BumpPartition(new.bump_partition()),
        }
    }

    fn wanted_revision<'a>(&'a self, seen: &'a Seen) -> Option<&'a str> {
        let saved = self
            .saved
            .as_ref()
            .and_then(|saved| saved.status()["updateRevision"].as_str());
        saved.or(seen.revision_of_pods())
    }

    /// Whether nobody has given the pods a new template since this run began, which they would then
    /// be meant to get.
    fn keeps_template(&self, set: &Manifest) -> bool {
        let first = self.before.set.as_ref().or(self.saved.as_ref());
        [first, self.saved.as_ref()]
            .into_iter()
            .flatten()
            .all(|it| it.spec()["template"] == set.spec()["template"])
    }
}

/// The step that puts this manifest in the cluster, unless it is there.
fn copy(manifest: &Manifest, seen: &Seen) -> Option<ReplaceStep> {
    let is_there = (seen.copies.first()).is_some_and(|(_, copy)| copy.manifest == *manifest);
    let holder = seen.copies.first().map(|(claim, _)| claim.as_str());
    let holder = holder
        .or(seen.holder(&manifest.set()))
        .filter(|_| !is_there)?;
    Some(ReplaceStep::Copy(holder.into(), manifest.clone()))
}
