//! The next step in replacing a StatefulSet. It reads nothing.

use crate::commands::{
    resize::template::{self, TemplateEdit},
    stateful_set::StatefulSet,
};
use kube::ResourceExt;
use serde_json::{Value, json};

/// In the order in which they come.
pub enum Step {
    Save(StatefulSet),
    HoldClaims(StatefulSet),
    Delete(StatefulSet),
    Create(StatefulSet),
    /// Makes the controller write the new set's status again, if it wrote the old set's there.
    ResetStatus(StatefulSet),
    /// A create makes us the manager of every field, and a later server-side apply would conflict
    /// with that. This patch gives the old managers their fields back.
    RestoreManagers(Value),
    /// Marks the saved manifest as finished, now that this new set exists.
    Finish(StatefulSet),
    /// Names what it waits for.
    Wait(&'static str),
    Done,
}

impl Step {
    pub fn next(
        live: Option<StatefulSet>,
        saved: Option<&StatefulSet>,
        edit: &TemplateEdit,
        may_reset_status: bool,
    ) -> Result<Self, String> {
        Ok(match (live, saved) {
            (None, None) => return Err("someone else has deleted the StatefulSet".into()),
            (None, Some(saved)) => Self::Create(edit.manifest(saved)),
            (Some(new), Some(saved)) if new.uid() != saved.uid() => {
                // The controller syncs one name at a time, so only the first status can be stale.
                if !template::is_observed(&new) {
                    Self::Wait("the StatefulSet controller to act on the new set")
                } else if may_reset_status && template::is_status_ahead(&new) {
                    Self::ResetStatus(new)
                } else if new.managed_fields().iter().any(template::is_ours)
                    && !saved.managed_fields().is_empty()
                {
                    Self::RestoreManagers(
                        json!({"metadata": {"uid": new.uid(), "managedFields": saved.managed_fields()}}),
                    )
                } else {
                    Self::Finish(new)
                }
            }
            (Some(old), Some(_)) if old.metadata.deletion_timestamp.is_some() => {
                Self::Wait("the garbage collector to orphan the set's pods")
            }
            (Some(old), None) if edit.is_made_in(&old) => Self::Done,
            (Some(old), _) if !template::is_observed(&old) => {
                Self::Wait("the StatefulSet controller")
            }
            (Some(old), saved) => {
                edit.refusal(&old).map_or(Ok(()), Err)?;
                let mut manifest = edit.manifest(&old);
                if let Some(saved) = saved.filter(|_| template::restores_deletion(&old)) {
                    // Holding the claims took the policy's field from its manager.
                    manifest.0.metadata.managed_fields = saved.metadata.managed_fields.clone();
                }
                if saved.is_none_or(|saved| saved.0 != manifest.0) {
                    Self::Save(manifest)
                } else if template::deletes_claims(&old) {
                    Self::HoldClaims(old)
                } else {
                    Self::Delete(old)
                }
            }
        })
    }
}
