//! Takes the steps of a replacement, and tries again what may pass.

use super::{
    PATIENCE, POLL, Replacer, TemplateEdit,
    manifest::Manifest,
    saved,
    step::{ReplaceStep, Replacement},
};
use crate::{
    ctl::{
        Error,
        resize::{Findings, Options, say, signals::Shield},
        terminal::{self, output::some_of},
    },
    k8s::client::{ApiError, Retry},
};
use std::{path::PathBuf, time::Duration};
use tokio::time::{Instant, sleep, timeout};

/// While the set is absent, even a refusal is tried again: a quota may still count the old set, or
/// a role may be in the middle of an update.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(60);
/// A wait that lasts this long is told.
const QUIET: Duration = Duration::from_secs(3);

impl Replacer<'_> {
    /// Finishes what an interrupted run began after its delete, as that run meant it.
    pub(crate) async fn restore(
        &mut self,
        options: &Options,
        shield: &Shield,
    ) -> Result<(), Error> {
        if self.is_superseded() {
            if self.saved.take().is_some() && self.has_file {
                saved::finish(&self.path)?;
            }
            for (claim, _) in std::mem::take(&mut self.seen.copies) {
                self.requests.copy_to(&claim, None, false).await?;
            }
        }
        if self.needs_restoring() {
            self.is_restored = true;
            self.drive(TemplateEdit::default(), options, shield).await?;
        }
        Ok(())
    }

    pub(crate) async fn replace(
        &mut self,
        edit: &TemplateEdit,
        options: &Options,
        shield: &Shield,
    ) -> Result<(), Error> {
        self.seen = self.requests.look(self.saved.as_ref()).await?;
        // Waiting can take long enough for the first trial to be out of date.
        if self.is_restored || options.waits() {
            self.trial(edit, &mut Findings::default()).await?;
        }
        self.drive(edit.clone(), options, shield).await?;
        self.is_done = true;
        shield.set(false);
        Ok(())
    }

    /// Returns where the manifest is kept.
    fn finish_file(&mut self) -> Result<PathBuf, Error> {
        if let Some(manifest) = self.saved.take().filter(|_| !self.has_file) {
            self.folder.write(&self.path, &manifest)?;
        }
        saved::finish(&self.path)
    }

    async fn drive(
        &mut self,
        edit: TemplateEdit,
        options: &Options,
        shield: &Shield,
    ) -> Result<(), Error> {
        let mut replacement = Replacement::new(edit, self.saved.clone(), self.seen.clone());
        let mut awaited = String::from("the API server");
        shield.set(self.needs_restoring());
        let steps = self.take_steps(&mut replacement, &mut awaited, options, shield);
        let result = timeout(options.timeout.max(PATIENCE), steps).await;
        if result.as_ref().is_ok_and(Result::is_ok) {
            shield.set(false);
        }
        result.unwrap_or_else(|_| Err(format!("timed out waiting for {awaited}").into()))
    }

    async fn take_steps(
        &mut self,
        replacement: &mut Replacement,
        awaited: &mut String,
        options: &Options,
        shield: &Shield,
    ) -> Result<(), Error> {
        let mut retry = Retry::default();
        let mut since = Instant::now();
        let mut told = String::new();
        loop {
            let sent = Instant::now();
            let mut pause = POLL;
            match self.take_next(replacement, options, shield).await {
                Ok(ReplaceStep::Done | ReplaceStep::Finish(_)) => return Ok(()),
                Ok(ReplaceStep::Wait(what)) => *awaited = what.into(),
                Ok(ReplaceStep::BumpPartition(_)) => {
                    *awaited = "the StatefulSet controller to keep the pods' revision".into()
                }
                Ok(_) => {
                    since = Instant::now();
                    pause = Duration::ZERO;
                }
                Err(Error::Api(error)) if self.may_pass(&error, since) => {
                    *awaited = format!("the API server ({error})");
                    pause = retry.failed(&error, sent);
                }
                Err(error) => return Err(error),
            }
            if since.elapsed() >= QUIET && told != *awaited {
                told.clone_from(awaited);
                terminal::remark("", &format!("Waiting for {awaited}"));
            }
            sleep(pause).await;
        }
    }

    /// `since` is when the last step succeeded.
    fn may_pass(&self, error: &ApiError, since: Instant) -> bool {
        let is_patient = self.may_be_absent && since.elapsed() < REFUSAL_PATIENCE;
        error.is_transient() || error.is_conflict() || error.is_gone() || is_patient
    }

    /// Between the delete and the create it prints nothing, since a print can block.
    async fn take_next(
        &mut self,
        replacement: &mut Replacement,
        options: &Options,
        shield: &Shield,
    ) -> Result<ReplaceStep, Error> {
        let mut seen = self.requests.look(self.saved.as_ref()).await?;
        if seen.set.is_none() {
            seen.last_state = match self
                .seen
                .set
                .as_ref()
                .filter(|it| self.saved.iter().any(|saved| saved.uid() == it.uid()))
            {
                Some(old) => Some(self.requests.last_state(old).await),
                None => self.seen.last_state.clone(),
            };
        }
        self.may_be_absent = seen.set.as_ref().is_none_or(Manifest::is_being_deleted);
        self.seen = seen;
        let step = replacement.next(&self.seen)?;
        let name = self.requests.name.clone();
        match &step {
            ReplaceStep::Done | ReplaceStep::Wait(_) => {}
            ReplaceStep::Save(manifest) => {
                self.folder.write(&self.path, manifest)?;
                self.saved = Some(manifest.clone());
                self.has_file = true;
            }
            ReplaceStep::Copy(claim, manifest) => {
                self.requests.copy_to(claim, Some(manifest), false).await?
            }
            ReplaceStep::RemoveCopy(claim) => self.requests.copy_to(claim, None, false).await?,
            ReplaceStep::HoldClaims(patch)
            | ReplaceStep::BumpPartition(patch)
            | ReplaceStep::RestoreStrategy(patch)
            | ReplaceStep::RestoreManagers(patch) => {
                self.requests.patch(patch).await?;
            }
            ReplaceStep::FreeClaims(owner, claims) => {
                for claim in claims {
                    self.requests.free_claim(claim, owner, false).await?;
                }
            }
            ReplaceStep::Delete(old) => {
                shield.set(true);
                self.may_be_absent = true;
                self.requests
                    .delete(old, false)
                    .await
                    .inspect_err(|error| self.may_be_absent = error.is_transient())?;
            }
            ReplaceStep::Create(manifest) => {
                self.requests.create(manifest).await?;
                self.may_be_absent = false;
            }
            ReplaceStep::ResetStatus(new) => match self.requests.reset_status(new).await {
                Err(error) if error.is_forbidden() => {
                    replacement.may_reset_status = false;
                    terminal::remark(
                        "Note: ",
                        &format!("{}. You could not: {error}", new.describe_status_ahead()),
                    );
                }
                reset => reset?,
            },
            ReplaceStep::DeleteRevision(revision) => {
                match self.requests.delete_revision(revision).await {
                    Err(error) if error.is_forbidden() => {
                        let command = format!(
                            "kubectl delete controllerrevision {revision} -n {}",
                            self.cluster.namespace
                        );
                        let command = self.cluster.flags.suggest(&command);
                        return Err(format!("Kubernetes made a second revision of the same template, which would restart the pods, and you may not delete it. Ask an administrator to run `{command}`").into());
                    }
                    deleted => deleted?,
                }
            }
            ReplaceStep::Finish(losses) => {
                let kept = self.finish_file()?;
                if let late @ [_, ..] = &replacement.late_changes()[..] {
                    let late = some_of(late);
                    let note = format!(
                        "Someone changed {late} meanwhile, and the new StatefulSet has that change."
                    );
                    terminal::remark("Note: ", &note);
                }
                if !losses.is_empty() {
                    self.is_done = self
                        .seen
                        .set
                        .as_ref()
                        .is_some_and(|set| replacement.edit.is_made_in(&set.set()));
                    return Err(format!(
                        "StatefulSet {name} exists again, but {}",
                        some_of(losses)
                    )
                    .into());
                }
                say(
                    options,
                    &format!(
                        "statefulset.apps/{name} created again, with the same pods and PVCs; its manifest is kept in {}",
                        kept.display()
                    ),
                );
            }
        }
        replacement.took(&step, &self.seen);
        Ok(step)
    }
}
