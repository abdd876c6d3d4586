//! Replaces a StatefulSet by one with a new claim template, and leaves its pods and claims alone.
//!
//! Each step follows from the live set and the saved manifest, so a second run goes on from
//! wherever the first was killed.

mod step;
mod trial;

use super::{
    edit::{FIELD_MANAGER, patch_params},
    saved::SavedManifest,
    template::{self, TemplateEdit},
};
use crate::{
    api::{ApiError, Retry},
    commands::{Cluster, Error, stateful_set::StatefulSet, terminal},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, Patch, PostParams, Preconditions},
};
use serde_json::{Value, json};
use std::time::Duration;
use step::Step;
use tokio::time::{Instant, sleep, timeout};

const POLL: Duration = Duration::from_millis(200);
/// The least time that the StatefulSet controller and the garbage collector get.
const PATIENCE: Duration = Duration::from_secs(10);
/// A wait that lasts this long is told.
const QUIET: Duration = Duration::from_secs(3);

pub struct Recreation<'a> {
    cluster: &'a Cluster,
    name: String,
    file: SavedManifest,
    /// The set as it was found. While that is deleted, it is the saved one.
    set: StatefulSet,
    is_deleted: bool,
    /// The file's content, while a run is unfinished.
    saved: Option<StatefulSet>,
    /// True until the API server says otherwise. The `admin` and `edit` roles may not.
    may_reset_status: bool,
}

impl<'a> Recreation<'a> {
    pub async fn open(
        cluster: &'a Cluster,
        name: &str,
        file: SavedManifest,
    ) -> Result<Self, Error> {
        let (mut saved, mut live) = (file.read()?, cluster.stateful_set(name).await?);
        match (&live, &saved) {
            (Some(set), Some(old)) if set.uid() == old.uid() => {
                drop(live.take_if(|set| set.metadata.deletion_timestamp.is_some()))
            }
            // Someone has restored the set by other means, so the file must not bring it back later.
            (Some(set), Some(_)) if !set.managed_fields().iter().any(template::is_ours) => {
                file.finish()?;
                saved = None;
            }
            _ => {}
        }
        let is_deleted = live.is_none();
        let Some(set) = live.or(saved.clone()) else {
            return Err(cluster.missing(&format!("StatefulSet {name}")).await);
        };
        Ok(Self {
            cluster,
            name: name.into(),
            file,
            set,
            is_deleted,
            saved,
            may_reset_status: true,
        })
    }

    pub fn set(&self) -> &StatefulSet {
        &self.set
    }

    pub fn is_interrupted(&self) -> bool {
        self.saved.is_some()
    }

    pub fn has_work(&self, edit: &TemplateEdit) -> bool {
        self.is_interrupted() || !edit.is_made_in(&self.set)
    }

    pub fn describe(&self, edit: &TemplateEdit) -> String {
        let (name, change, path) = (&self.name, edit.describe(), self.file.path());
        let how = match self.saved {
            Some(_) if self.is_deleted => {
                format!("The set does not exist. This creates it from what an interrupted run saved {} ago, in", self.file.age())
            }
            Some(_) => "This finishes an interrupted run, which saved the set in".into(),
            None => "This deletes the set and creates it again. Its pods keep running. Meanwhile it is saved in".into(),
        };
        let policy = match template::restores_deletion(&self.set) {
            true => {
                "\nIt puts back whenDeleted: Delete, which an interrupted run changed to Retain."
            }
            false => "",
        };
        format!(
            "StatefulSet {name}: set {change}.\n{how}\n{}{policy}",
            path.display()
        )
    }

    pub async fn finish(mut self, edit: &TemplateEdit, limit: Duration) -> Result<(), Error> {
        let mut awaited = String::from("the API server");
        let result = timeout(limit.max(PATIENCE), self.run(edit, &mut awaited)).await;
        let result =
            result.unwrap_or_else(|_| Err(format!("timed out waiting for {awaited}").into()));
        let Self {
            cluster,
            name,
            file,
            saved,
            ..
        } = &self;
        let again = cluster.suggest(&format!(
            "csi-resizer resize sts/{name} -n {} {}",
            cluster.namespace,
            edit.flags()
        ));
        result.map_err(|error| match saved {
            None => error,
            Some(_) => format!(
                "{error}. StatefulSet {name} is saved in {}. To finish, run: {again}",
                file.path().display()
            )
            .into(),
        })
    }

    async fn run(&mut self, edit: &TemplateEdit, awaited: &mut String) -> Result<(), Error> {
        let (mut retry, mut since, mut told) = (Retry::default(), Instant::now(), String::new());
        loop {
            let (sent, mut pause) = (Instant::now(), POLL);
            let taken = async {
                let live = self.cluster.stateful_set(&self.name).await?;
                let step = Step::next(live, self.saved.as_ref(), edit, self.may_reset_status)?;
                self.take(&step, edit).await.map(|()| step)
            };
            match taken.await {
                Ok(Step::Done) => return Ok(()),
                Ok(Step::Wait(what)) => *awaited = what.into(),
                Ok(_) => (since, pause) = (Instant::now(), Duration::ZERO),
                Err(error) => match error.downcast_ref::<ApiError>() {
                    Some(error) if error.is_transient() || error.is_conflict() => {
                        (*awaited, pause) = (
                            format!("the API server ({error})"),
                            retry.failed(error, sent),
                        );
                    }
                    _ => return Err(error),
                },
            }
            if since.elapsed() >= QUIET && told != *awaited {
                told.clone_from(awaited);
                terminal::note(&format!("Waiting for {awaited}"));
            }
            sleep(pause).await;
        }
    }

    async fn take(&mut self, step: &Step, edit: &TemplateEdit) -> Result<(), Error> {
        match step {
            Step::Done | Step::Wait(_) => {}
            Step::Save(manifest) => {
                self.file.write(manifest)?;
                self.saved = Some(manifest.clone());
            }
            Step::HoldClaims(old) => self.patch(template::hold_claims(old), false).await?,
            Step::Delete(old) => self.delete(old).await?,
            Step::Create(manifest) => drop(self.create(manifest, false).await?),
            Step::ResetStatus(new) => self.reset_status(new).await?,
            Step::RestoreManagers(patch) => self.patch(patch.clone(), false).await?,
            Step::Finish(new) => {
                let (name, kept) = (&self.name, self.file.finish()?);
                let templates =
                    |set: &StatefulSet| set.data["spec"]["volumeClaimTemplates"].clone();
                if self
                    .saved
                    .take()
                    .is_some_and(|saved| templates(&saved) != templates(new))
                    && !edit.is_made_in(new)
                {
                    let advice = "change the template in its source first, and then run this again";
                    return Err(format!("something else created StatefulSet {name} again, with another template; {advice}").into());
                }
                terminal::print(&format!(
                    "statefulset.apps/{name} created; its manifest is kept in {}",
                    kept.display()
                ))?;
            }
        }
        Ok(())
    }

    /// Orphaning alone relies on the garbage collector's cache. If that lacks a claim's owner, the
    /// claim is deleted after the set. So no claim may name the set by then.
    async fn delete(&self, set: &StatefulSet) -> Result<(), Error> {
        let (claims, uid) = (self.cluster.claims(), set.uid().unwrap_or_default());
        let free = Patch::Strategic(
            json!({"metadata": {"ownerReferences": [{"$patch": "delete", "uid": uid}]}}),
        );
        for claim in claims
            .list_metadata(&ListParams::default())
            .await
            .map_err(ApiError::from)?
        {
            if claim
                .owner_references()
                .iter()
                .any(|owner| owner.uid == uid)
            {
                let name = claim.name_any();
                claims
                    .patch(&name, &patch_params(false), &free)
                    .await
                    .map_err(ApiError::from)?;
                if set.member(&name).is_none_or(|member| member.is_scaled_down) {
                    terminal::note(&format!(
                        "Note: {name} has no pod, so deleting the new set will not delete it."
                    ));
                }
            }
        }
        let unchanged = Preconditions {
            uid: set.uid(),
            resource_version: set.resource_version(),
        };
        let orphan = DeleteParams::orphan().preconditions(unchanged);
        self.cluster
            .stateful_sets()
            .delete(&self.name, &orphan)
            .await
            .map_err(ApiError::from)?;
        Ok(terminal::print(&format!(
            "statefulset.apps/{} deleted, leaving its pods and claims",
            self.name
        ))?)
    }

    async fn create(
        &self,
        StatefulSet(manifest): &StatefulSet,
        dry_run: bool,
    ) -> Result<StatefulSet, ApiError> {
        let params = PostParams {
            dry_run,
            field_manager: Some(FIELD_MANAGER.into()),
        };
        Ok(StatefulSet(
            self.cluster
                .stateful_sets()
                .create(&params, manifest)
                .await?,
        ))
    }

    async fn reset_status(&mut self, set: &StatefulSet) -> Result<(), ApiError> {
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": set.resource_version()},
            "status": {"observedGeneration": null},
        }));
        let (sets, params) = (self.cluster.stateful_sets(), patch_params(false));
        let patched = sets.patch_status(&self.name, &params, &patch).await;
        match patched.map_err(ApiError::from) {
            Err(error) if error.is_forbidden() => {
                self.may_reset_status = false;
                let problem = template::describe_status_ahead(set);
                terminal::note(&format!("Note: {problem}. You could not: {error}"));
                Ok(())
            }
            other => other.map(drop),
        }
    }

    async fn patch(&self, patch: Value, dry_run: bool) -> Result<(), ApiError> {
        self.cluster
            .stateful_sets()
            .patch(&self.name, &patch_params(dry_run), &Patch::Merge(patch))
            .await?;
        Ok(())
    }
}
