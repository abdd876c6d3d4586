//! Replaces a StatefulSet by one with a new claim template, and leaves its pods and claims alone.
//!
//! Each step follows from the live set and the saved manifest, so a second run goes on from
//! wherever the first was killed.

use super::{
    Growth, Options,
    edit::FIELD_MANAGER,
    saved::SavedManifest,
    template::{self, TemplateEdit},
};
use crate::{
    api::{ApiError, Retry},
    commands::{Cluster, Error, stateful_set::StatefulSet, terminal},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const POLL: Duration = Duration::from_millis(200);
/// How long the StatefulSet controller gets to notice a recent edit, before the checks.
const OBSERVE_LIMIT: Duration = Duration::from_secs(10);
/// A wait that lasts this long is told.
const QUIET: Duration = Duration::from_secs(3);

pub struct Recreation<'a> {
    cluster: &'a Cluster,
    name: String,
    file: SavedManifest,
    /// The live set or, while that is deleted, the saved one.
    set: StatefulSet,
    /// What an unfinished run has saved.
    saved: Option<StatefulSet>,
    is_deleted: bool,
}

enum Progress {
    Made,
    /// For this.
    Waiting(String),
    Finished,
}

impl<'a> Recreation<'a> {
    pub async fn open(cluster: &'a Cluster, name: &str, options: &Options) -> Result<Self, Error> {
        let file = SavedManifest::new(options.manifest_dir.as_deref(), cluster, name)?;
        let (saved, live) = (file.read()?, read(cluster, name).await?);
        let may_resume =
            options.update_template && matches!(options.growth, None | Some(Growth::To(_)));
        if saved.is_some() && !may_resume {
            return Err(format!(
                "an earlier run did not finish replacing StatefulSet {name}, and saved it in {}. \
                 To finish, run this with --update-template and --size",
                file.path().display()
            )
            .into());
        }
        let is_going = |live: &StatefulSet| {
            live.metadata.deletion_timestamp.is_some()
                && saved.as_ref().is_some_and(|it| it.uid() == live.uid())
        };
        let live = live.filter(|live| !is_going(live));
        let is_deleted = live.is_none();
        let Some(set) = live.or(saved.clone()) else {
            return Err(cluster.missing(&format!("StatefulSet {name}")).await);
        };
        Ok(Self {
            cluster,
            name: name.into(),
            file,
            set,
            saved,
            is_deleted,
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
            Some(_) => "finish an earlier run, which saved the set in",
            None => {
                "delete the set and create it again. Its pods keep running. Meanwhile it is saved in"
            }
        };
        format!(
            "StatefulSet {name}: set {change}.\nThis will {how}\n{}",
            path.display()
        )
    }

    /// Tries each request as a dry run.
    pub async fn check(&self, edit: &TemplateEdit) -> Result<(), Error> {
        self.file.check()?;
        if self.is_deleted || edit.is_made_in(&self.set) {
            return Ok(());
        }
        let set = timeout(OBSERVE_LIMIT, self.observed()).await.map_err(|_| {
            format!("the StatefulSet controller has not acted on the last edit of {}, so a rollout may be due", self.name)
        })??;
        edit.refusal(&set).map_or(Ok(()), Err)?;
        let manifest = edit.manifest(&set);
        let refused = |verb: &str, error: ApiError| {
            format!("you could not {verb} StatefulSet {}: {error}", self.name)
        };
        let orphan = DeleteParams::orphan().dry_run();
        let deleted = self
            .cluster
            .stateful_sets()
            .delete(&self.name, &orphan)
            .await;
        deleted.map_err(|error| refused("delete", error.into()))?;
        self.patch(json!({}), true)
            .await
            .map_err(|error| refused("patch", error))?;
        // The name is taken, which the API server notices only after everything else has passed.
        match self.create(&manifest, true).await {
            Err(error) if !error.is_conflict() => return Err(refused("create", error).into()),
            _ => {}
        }
        // Under another name, it shows what admission would make of the set.
        let mut twin = manifest.clone();
        (twin.0.metadata.name, twin.0.metadata.generate_name) = (None, Some("trial-".into()));
        match self.create(&twin, true).await {
            Ok(twin) if twin.data["spec"]["template"] != set.data["spec"]["template"] => Err(format!(
                "an admission webhook would change the pod template of a new StatefulSet {}, which restarts its pods",
                self.name
            )
            .into()),
            _ => Ok(()),
        }
    }

    pub async fn finish(mut self, edit: &TemplateEdit, limit: Duration) -> Result<(), Error> {
        let mut awaited = String::from("the API server");
        let result = timeout(limit.max(OBSERVE_LIMIT), self.run(edit, &mut awaited)).await;
        let result =
            result.unwrap_or_else(|_| Err(format!("timed out waiting for {awaited}").into()));
        result.map_err(|error| match self.saved {
            None => error,
            Some(_) => format!(
                "{error}. StatefulSet {} is saved in {}. To finish, run this again with --size",
                self.name,
                self.file.path().display()
            )
            .into(),
        })
    }

    async fn run(&mut self, edit: &TemplateEdit, awaited: &mut String) -> Result<(), Error> {
        let (mut retry, mut since, mut told) = (Retry::default(), Instant::now(), String::new());
        loop {
            let (sent, mut pause) = (Instant::now(), POLL);
            match self.step(edit).await {
                Ok(Progress::Finished) => return Ok(()),
                Ok(Progress::Made) => (since, pause) = (Instant::now(), Duration::ZERO),
                Ok(Progress::Waiting(what)) => *awaited = what,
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

    async fn step(&mut self, edit: &TemplateEdit) -> Result<Progress, Error> {
        let live = read(self.cluster, &self.name).await?;
        match (live, self.saved.clone()) {
            (None, None) => {
                Err(format!("someone else has deleted StatefulSet {}", self.name).into())
            }
            (None, Some(saved)) => {
                self.create(&edit.manifest(&saved), false).await?;
                Ok(Progress::Made)
            }
            (Some(new), Some(saved)) if new.uid() != saved.uid() => {
                self.settle(&new, &saved, edit).await
            }
            (Some(old), Some(_)) if old.metadata.deletion_timestamp.is_some() => Ok(
                Progress::Waiting("the garbage collector to orphan the set's pods".into()),
            ),
            (Some(old), None) if edit.is_made_in(&old) => Ok(Progress::Finished),
            (Some(old), _) if !template::is_observed(&old) => {
                Ok(Progress::Waiting("the StatefulSet controller".into()))
            }
            (Some(old), _) => self.retire(&old, edit).await,
        }
    }

    /// Saves the set, frees its claims, and deletes it.
    ///
    /// Orphaning alone relies on the garbage collector's cache. If that lacks a claim's owner, the
    /// claim is deleted after the set. So no claim may name the set by then.
    async fn retire(&mut self, old: &StatefulSet, edit: &TemplateEdit) -> Result<Progress, Error> {
        edit.refusal(old).map_or(Ok(()), Err)?;
        let mut manifest = edit.manifest(old);
        if let Some(saved) = self
            .saved
            .as_ref()
            .filter(|saved| template::deletes_claims(saved))
        {
            // The policy that the live set has now is ours, from below.
            manifest.0.data["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] =
                "Delete".into();
            manifest.0.metadata.managed_fields = saved.metadata.managed_fields.clone();
        }
        self.file.write(&manifest)?;
        self.saved = Some(manifest);
        if template::deletes_claims(old) {
            let retain = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}});
            self.patch(
                json!({"metadata": {"resourceVersion": old.resource_version()}, "spec": retain}),
                false,
            )
            .await?;
            return Ok(Progress::Made);
        }
        self.free_claims(old).await?;
        let unchanged = Preconditions {
            uid: old.uid(),
            resource_version: old.resource_version(),
        };
        let orphan = DeleteParams::orphan().preconditions(unchanged);
        self.cluster
            .stateful_sets()
            .delete(&self.name, &orphan)
            .await
            .map_err(ApiError::from)?;
        terminal::print(&format!(
            "statefulset.apps/{} deleted, leaving its pods and claims",
            self.name
        ))?;
        Ok(Progress::Made)
    }

    /// The StatefulSet controller frees only the claims that have a pod.
    async fn free_claims(&self, set: &StatefulSet) -> Result<(), ApiError> {
        let (claims, uid) = (self.cluster.claims(), set.uid().unwrap_or_default());
        let free = json!({"metadata": {"ownerReferences": [{"$patch": "delete", "uid": uid}]}});
        for claim in claims.list_metadata(&ListParams::default()).await? {
            if claim
                .owner_references()
                .iter()
                .any(|owner| owner.uid == uid)
            {
                let name = claim.name_any();
                claims
                    .patch(&name, &PatchParams::default(), &Patch::Strategic(&free))
                    .await?;
                terminal::note(&format!(
                    "Note: {name} has no pod, so deleting the new set will not delete it."
                ));
            }
        }
        Ok(())
    }

    /// A create makes us the manager of every field, and a later server-side apply would conflict
    /// with that. So the old managers get their fields back.
    async fn settle(
        &mut self,
        new: &StatefulSet,
        saved: &StatefulSet,
        edit: &TemplateEdit,
    ) -> Result<Progress, Error> {
        let is_ours = new
            .managed_fields()
            .iter()
            .any(|it| it.manager.as_deref() == Some(FIELD_MANAGER));
        if is_ours && !saved.managed_fields().is_empty() {
            let metadata = json!({"uid": new.uid(), "managedFields": saved.managed_fields()});
            self.patch(json!({"metadata": metadata}), false).await?;
        }
        let kept = self.file.finish()?;
        self.saved = None;
        let is_as_saved =
            new.data["spec"]["volumeClaimTemplates"] == saved.data["spec"]["volumeClaimTemplates"];
        if !edit.is_made_in(new) && !is_as_saved {
            let advice = "change the template in its source first, and then run this again";
            return Err(format!(
                "something else created StatefulSet {} again, with another template; {advice}",
                self.name
            )
            .into());
        }
        terminal::print(&format!(
            "statefulset.apps/{} created; its manifest is kept in {}",
            self.name,
            kept.display()
        ))?;
        Ok(Progress::Made)
    }

    async fn observed(&self) -> Result<StatefulSet, Error> {
        let mut set = self.set.clone();
        while !template::is_observed(&set) {
            sleep(POLL).await;
            set = read(self.cluster, &self.name).await?.unwrap_or(set);
        }
        Ok(set)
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

    async fn patch(&self, patch: Value, dry_run: bool) -> Result<(), ApiError> {
        let params = PatchParams {
            dry_run,
            field_manager: Some(FIELD_MANAGER.into()),
            ..PatchParams::default()
        };
        self.cluster
            .stateful_sets()
            .patch(&self.name, &params, &Patch::Merge(patch))
            .await?;
        Ok(())
    }
}

async fn read(cluster: &Cluster, name: &str) -> Result<Option<StatefulSet>, ApiError> {
    Ok(cluster
        .stateful_sets()
        .get_opt(name)
        .await?
        .map(StatefulSet))
}
