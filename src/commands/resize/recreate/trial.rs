//! Tries the replacement of a StatefulSet as a dry run.

use super::{PATIENCE, POLL, Recreation};
use crate::{
    api::ApiError,
    commands::{
        Error,
        resize::template::{self, TemplateEdit},
        stateful_set::StatefulSet,
    },
};
use kube::api::DeleteParams;
use serde_json::json;
use tokio::time::{sleep, timeout};

impl Recreation<'_> {
    /// Returns a note on anything that could not be checked.
    pub async fn check(&self, edit: &TemplateEdit) -> Result<Option<String>, Error> {
        let name = &self.name;
        self.file.check()?;
        if self.is_deleted || edit.is_made_in(&self.set) {
            return Ok(None);
        }
        let set = timeout(PATIENCE, self.observed()).await.map_err(|_| {
            format!("the StatefulSet controller has not acted on the last edit of {name}, so a rollout may be due")
        })??;
        edit.refusal(&set).map_or(Ok(()), Err)?;
        let refused = |verb: &str, error: ApiError| {
            format!("you could not {verb} StatefulSet {name}: {error}")
        };
        let deleted = self
            .cluster
            .stateful_sets()
            .delete(name, &DeleteParams::orphan().dry_run())
            .await;
        deleted.map_err(|error| refused("delete", error.into()))?;
        self.patch(json!({}), true)
            .await
            .map_err(|error| refused("patch", error))?;
        // The name is taken, which the API server notices only after everything else has passed.
        let mut manifest = edit.manifest(&set);
        match self.create(&manifest, true).await {
            Err(error) if !error.is_conflict() => return Err(refused("create", error).into()),
            _ => {}
        }
        // Under another name, it shows what admission would make of the set.
        (manifest.0.metadata.name, manifest.0.metadata.generate_name) =
            (None, Some(format!("{name}-")));
        let risk = format!(
            "would change the pod template of a new StatefulSet {name}, which restarts its pods"
        );
        match self.create(&manifest, true).await {
            Ok(twin) if twin.data["spec"]["template"] == set.data["spec"]["template"] => Ok(None),
            Ok(_) => Err(format!("admission {risk}").into()),
            Err(error) if error.is_transient() => Err(refused("create", error).into()),
            Err(error) => Ok(Some(format!(
                "It is not known whether admission {risk}: {error}"
            ))),
        }
    }

    async fn observed(&self) -> Result<StatefulSet, ApiError> {
        let mut set = self.set.clone();
        while !template::is_observed(&set) {
            sleep(POLL).await;
            set = self.cluster.stateful_set(&self.name).await?.unwrap_or(set);
        }
        Ok(set)
    }
}
