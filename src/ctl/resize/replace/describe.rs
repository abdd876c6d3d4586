//! What a replacement will do, and how far it has come, in words. It reads nothing.

use super::{Replacer, TemplateEdit, manifest::Manifest, unfinished};
use crate::{ctl::terminal::output::some_of, sizing::units};
use k8s_openapi::jiff::Timestamp;

impl Replacer<'_> {
    pub(crate) fn describe(&self, edit: &TemplateEdit) -> Vec<String> {
        let how = match &self.saved {
            Some(_) if self.absent_set().is_some() => format!(
                "The StatefulSet does not exist. This creates it from what an interrupted run saved {} ago, in",
                units::age(Timestamp::now().as_second() - self.written)
            ),
            Some(_) if self.is_superseded() && !self.needs_replacing(edit) => {
                return vec![format!(
                    "StatefulSet {} has been created again since an earlier run saved it. This only clears what that run left.",
                    self.name()
                )];
            }
            Some(_) if !self.is_superseded() => {
                "This finishes an interrupted run, which saved the StatefulSet in".into()
            }
            _ => "This deletes the StatefulSet and creates it again. Its pods keep running. Meanwhile it is saved in".into(),
        };
        let mut lines = vec![
            format!("StatefulSet {}: set {}.", self.name(), edit.describe()),
            how,
            match self.saved_set() {
                Some(_) => self.places(),
                None => format!("{}, and on its first PVC", self.path.display()),
            },
        ];
        if self
            .seen
            .set
            .as_ref()
            .is_some_and(Manifest::restores_deletion)
        {
            lines.push(
                "It puts back whenDeleted: Delete, which an interrupted run changed to Retain."
                    .into(),
            );
        }
        let disowned: Vec<_> = self.seen.left_without_owner().map(|it| &*it.name).collect();
        if !disowned.is_empty() && self.needs_replacing(edit) {
            lines.push(format!(
                "The new StatefulSet will own only the PVCs that have a pod, so deleting it will not delete {}.",
                some_of(&disowned)
            ));
        }
        if let Some(copy) = self.copy_to_create() {
            lines.push(match self.doubt() {
                Some(why) => format!("Whoever may edit that PVC could have written this manifest, and {why}. Check all of it:"),
                None => "Its pod template, replicas and claim templates agree with the ControllerRevision, pods and PVCs that are left. This is the manifest:".into(),
            });
            lines.extend(copy.lines());
        }
        lines
    }

    /// A sentence on how far it has come.
    pub(crate) fn standing(&self) -> String {
        let name = self.name();
        let path = self.places();
        match &self.saved {
            _ if self.is_done => format!("StatefulSet {name} has its new template."),
            Some(_) if self.may_be_absent => format!(
                "StatefulSet {name} is saved in {path}. It may not exist now. Its pods keep running."
            ),
            Some(_)
                if self
                    .seen
                    .set
                    .as_ref()
                    .is_some_and(Manifest::is_partition_in_force) =>
            {
                format!(
                    "StatefulSet {name} is saved in {path}. It exists, but a partition pauses its rolling updates."
                )
            }
            Some(_) => {
                format!("StatefulSet {name} is saved in {path}. Its replacement is unfinished.")
            }
            None => format!("StatefulSet {name}: the template was not updated."),
        }
    }

    /// Where the set is saved.
    fn places(&self) -> String {
        let holder = self.seen.copies.first().map(|(claim, _)| claim.as_str());
        unfinished::places(self.has_file.then_some(&self.path), holder)
    }
}
