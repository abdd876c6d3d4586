//! Replaces a StatefulSet by one with new claim templates, and leaves its pods and claims alone.

mod copy;
mod manifest;
mod requests;
mod saved;
mod seen;
mod step;
mod template;
#[cfg(test)]
mod tests;
mod trial;
mod trust;
mod unfinished;

pub use template::TemplateEdit;
pub use unfinished::{Unfinished, find_unfinished};

use super::{Findings, Options, say, signals::Shield};
use crate::{
    ctl::{
        Error,
        cluster::Cluster,
        terminal::{self, output::some_of},
    },
    k8s::client::{ApiError, Retry},
    sizing::{StatefulSet, units},
};
use k8s_openapi::jiff::Timestamp;
use manifest::Manifest;
use requests::Requests;
use saved::Folder;
use seen::Seen;
use std::{
    path::{Path, PathBuf},
    time::Duration,
};
use step::{ReplaceStep, Replacement};
use tokio::time::{Instant, sleep, timeout};

const POLL: Duration = Duration::from_millis(200);
/// The least time that the StatefulSet controller and the garbage collector get.
const PATIENCE: Duration = Duration::from_secs(10);
/// While the set is absent, even a refusal is tried again: a quota may still count the old set, or
/// a role may be in the middle of an update.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(60);
/// A wait that lasts this long is told.
const QUIET: Duration = Duration::from_secs(3);

pub struct Replacer<'a> {
    cluster: &'a Cluster,
    requests: Requests,
    folder: Folder,
    /// Of the manifest while a run is unfinished, whether or not that exists yet.
    path: PathBuf,
    saved: Option<Manifest>,
    /// The file at `path` holds `saved`. Otherwise only a claim does.
    has_file: bool,
    /// When an earlier run saved it, in Unix seconds.
    written: i64,
    /// At the last look.
    seen: Seen,
    /// Since this run sent the delete, and until it has created the set.
    may_be_absent: bool,
    is_restored: bool,
    is_done: bool,
}

impl<'a> Replacer<'a> {
    /// It changes nothing.
    pub async fn open(
        cluster: &'a Cluster,
        root: Option<&Path>,
        name: &str,
    ) -> Result<Self, Error> {
        if let Some(replacer) = Self::find(cluster, root, name).await? {
            return Ok(replacer);
        }
        let missing = cluster.missing(&format!("StatefulSet {name}")).await;
        let files =
            Folder::new(root, cluster.client.server(), &cluster.namespace, name).unfinished()?;
        let other = files.first().map(|it| {
            format!(
                ". {} is of another cluster, or its PVCs are gone",
                it.path.display()
            )
        });
        Err(format!("{missing}{}", other.unwrap_or_default()).into())
    }

    /// `None` if the set neither exists nor is saved.
    async fn find(
        cluster: &'a Cluster,
        root: Option<&Path>,
        name: &str,
    ) -> Result<Option<Self>, Error> {
        let folder = Folder::new(root, cluster.client.server(), &cluster.namespace, name);
        let requests = Requests::new(cluster, name);
        let (file, mut seen) = requests.look_with_file(&folder).await?;
        seen.copies = requests.unpack(&seen.holders)?;
        let copy = (seen.copies.first()).map(|(_, it)| (it.manifest.clone(), it.time));
        let in_file = file
            .as_ref()
            .map(|it| (it.manifest.clone(), it.written.as_second()));
        // A file that its user has corrected is the newer, and one of an earlier run the older.
        let newest = [copy, in_file.clone()]
            .into_iter()
            .flatten()
            .max_by_key(|(_, time)| *time);
        let (saved, written) = newest.unzip();
        if seen.set.is_none() && saved.is_some() {
            seen = requests.look(saved.as_ref()).await?;
        }
        let Some(set) = seen.set.as_ref().or(saved.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(Self {
            cluster,
            requests,
            path: file.map_or_else(|| folder.free_path(set), |it| it.path),
            folder,
            has_file: in_file.is_some_and(|(it, _)| Some(&it) == saved.as_ref()),
            written: written.unwrap_or_default(),
            saved,
            may_be_absent: seen.set.is_none(),
            seen,
            is_restored: false,
            is_done: false,
        }))
    }

    /// Where the set is saved.
    fn places(&self) -> String {
        let holder = self.seen.copies.first().map(|(claim, _)| claim.as_str());
        unfinished::places(self.has_file.then_some(&self.path), holder)
    }

    /// The manifest that the set is to be made from, if only a claim holds that.
    fn copy_to_create(&self) -> Option<&Manifest> {
        (self.saved.as_ref()).filter(|_| !self.has_file && self.absent_set().is_some())
    }

    /// Why a person must check that manifest, if so.
    pub fn doubt(&self) -> Option<&'static str> {
        trust::doubt(self.copy_to_create()?, &self.seen)
    }

    pub fn name(&self) -> &str {
        &self.requests.name
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// What an interrupted run meant the set to be.
    pub fn saved_set(&self) -> Option<StatefulSet> {
        self.saved
            .as_ref()
            .filter(|_| !self.is_superseded())
            .map(Manifest::set)
    }

    /// The saved set, if there is no other.
    pub fn absent_set(&self) -> Option<StatefulSet> {
        self.saved_set().filter(|_| {
            self.seen
                .set
                .as_ref()
                .is_none_or(Manifest::is_being_deleted)
        })
    }

    fn is_superseded(&self) -> bool {
        self.saved.iter().any(|saved| self.seen.supersedes(saved))
    }

    /// Whether an interrupted run got as far as the delete.
    fn needs_restoring(&self) -> bool {
        match (&self.seen.set, &self.saved) {
            (None, _) => true,
            (Some(set), _) if set.is_partitioned() => true,
            (Some(set), Some(saved)) if set.uid() == saved.uid() => set.is_being_deleted(),
            (Some(_), saved) => saved.is_some() && !self.is_superseded(),
        }
    }

    fn needs_replacing(&self, edit: &TemplateEdit) -> bool {
        let is_unfinished = self.saved.is_some() && !self.is_superseded();
        self.seen
            .set
            .as_ref()
            .is_some_and(|set| is_unfinished || set.is_held() || !edit.is_made_in(&set.set()))
    }

    pub fn has_work(&self, edit: &TemplateEdit) -> bool {
        self.saved.is_some() || self.needs_restoring() || self.needs_replacing(edit)
    }

    pub fn describe(&self, edit: &TemplateEdit) -> Vec<String> {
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
    pub fn standing(&self) -> String {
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

    /// Finishes what an interrupted run began after its delete, as that run meant it.
    pub async fn restore(&mut self, options: &Options, shield: &Shield) -> Result<(), Error> {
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

    pub async fn replace(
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
