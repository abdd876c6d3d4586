//! Tries the whole replacement of a StatefulSet as a dry run.

use super::{
    PATIENCE, POLL, Replacer, TemplateEdit,
    manifest::{Manifest, SetPatch},
    seen::Seen,
    step::{Halt, ReplaceStep, Replacement},
};
use crate::{
    ctl::{
        Error,
        resize::{Findings, Remark},
    },
    model::Uid,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

impl Replacer<'_> {
    pub(crate) async fn try_out(&self, edit: &TemplateEdit, findings: &mut Findings) {
        for (is_unread, what) in [
            (self.seen.pods.is_none(), "pods"),
            (self.seen.revisions.is_none(), "ControllerRevisions"),
        ] {
            if is_unread {
                findings.skip(format!(
                    "You may not list {what}, so it cannot be checked that they stay as they are."
                ));
            }
        }
        if let Err(why) = self.trial(edit, findings).await {
            findings.refusals.push(Remark::new(why.to_string()));
        }
    }

    pub(super) async fn trial(
        &self,
        edit: &TemplateEdit,
        findings: &mut Findings,
    ) -> Result<(), Error> {
        let name = self.name();
        let refused = |verb: &str, error: Error| match error {
            Error::Api(_) => format!("you could not {verb} StatefulSet {name}: {error}").into(),
            other => other,
        };
        if self.seen.set.is_none() {
            let restoring = Replacement::new(
                TemplateEdit::default(),
                self.saved.clone(),
                self.seen.clone(),
            );
            let step = restoring.next(&self.seen).map_err(|halt| {
 let Halt::Outdated(why) = halt else { return halt.into(); };
                let path = self.path.display();
                let Some(copy) = self.copy_to_create() else {
                    return format!("{path}: {why}").into();
                };
                // A file is trusted, so only a person may turn a copy into one.
                let draft = self.folder.draft_path();
                let written = self.folder.write(&draft, copy);
                let draft = draft.display();
                (written.err()).unwrap_or(format!("{draft}: {why}. Check all of that file, which anyone who may edit a PVC could have written, and then rename it to {path}").into())
            })?;
            if let ReplaceStep::Create(manifest) = step {
                self.requests
                    .try_create(&manifest)
                    .await
                    .map_err(|error| refused("create", error))?;
            }
        }
        if self.needs_restoring() || !self.needs_replacing(edit) {
            return Ok(());
        }
        let (set, seen) = timeout(PATIENCE, self.observed()).await.map_err(|_| {
            format!("the StatefulSet controller has not acted on the last edit of {name}, so a rollout may be due")
        })??;
        if let Some(why) = set.refusal() {
            return Err(why.into());
        }
        let manifest = set.edited(
            edit,
            &seen.claims.iter().map(|it| &it.uid).collect::<Vec<_>>(),
        );
        self.folder.check(&self.path, &manifest)?;
        let holder = seen
            .holder(&set.set())
            .ok_or("it has no PVC that could hold its manifest")?;
        let copied = self.requests.copy_to(holder, Some(&manifest), true).await;
        copied.map_err(|error| {
            format!("you could not save StatefulSet {name} on the PVC {holder}: {error}")
        })?;
        self.requests
            .delete(&set, true)
            .await
            .map_err(|error| refused("delete", error.into()))?;
        let touch = SetPatch {
            patch: json!({"metadata": {"annotations": {"csi-resizer/trial": "true"}}}),
            spec: set.spec().clone(),
        };
        self.requests
            .try_patch(&touch)
            .await
            .map_err(|error| refused("patch", error))?;
        // The controller lets go of the others itself, once the policy is Retain.
        let members = set.set();
        let stays_owned = |it: &&super::seen::Dependent| {
            it.is_owned_by(&set) && !(it.is_within(&members) && set.visits_every_pod())
        };
        for claim in seen.claims.iter().filter(stays_owned) {
            let freed = self
                .requests
                .free_claim(&claim.name, &Uid::new(set.uid()), true)
                .await;
            freed.map_err(|error| {
                format!(
                    "you could not remove StatefulSet {name} from the owners of {}: {error}",
                    claim.name
                )
            })?;
        }
        match self.requests.try_create(&manifest).await {
            Err(Error::Api(error)) if error.is_conflict() => {}
            tried => tried.map_err(|error| refused("create", error))?,
        }
        match self.requests.try_twin(&manifest).await {
            Err(Error::Api(error)) if !error.is_transient() => {
                findings.skipped += 1;
                findings.warnings.push(Remark::new(format!(
                    "It is not known whether admission would change a new StatefulSet {name}: {error}. If it would, resize stops after deleting the StatefulSet, and its pods keep running."
                )));
                Ok(())
            }
            tried => tried.map_err(|error| refused("create", error)),
        }
    }

    async fn observed(&self) -> Result<(Manifest, Seen), Error> {
        let mut seen = self.seen.clone();
        loop {
            match seen.set.clone() {
                Some(set) if set.is_observed() => return Ok((set, seen)),
                Some(_) => sleep(POLL).await,
                None => return Err(Halt::Deleted.into()),
            }
            seen = self.requests.look(None).await?;
        }
    }
}
