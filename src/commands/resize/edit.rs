//! Sends the edits of claims.

use super::plan::Edit;
use crate::{
    api::{ApiError, Retry, path},
    commands::{Cluster, Error, terminal},
    model::{Claim, Version, annotation},
};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

/// The name under which the API server records who set a field.
pub const FIELD_MANAGER: &str = "csi-resizer";

/// One by one. A failure says what is left, and how to go on.
pub async fn apply(cluster: &Cluster, edits: &[Edit]) -> Result<(), Error> {
    for (done, edit) in edits.iter().enumerate() {
        let name = edit.claim.key.name();
        send(cluster, edit, false).await.map_err(|error| {
            format!(
                "{name}: {error}. {done} of {} claims were edited. To finish, run this again with --size, and not --by",
                edits.len()
            )
        })?;
        let gap = if done == 0 { "\n" } else { "" };
        terminal::print(&format!("{gap}persistentvolumeclaim/{name} edited"))?;
    }
    Ok(())
}

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("the API server refuses the edit: {0}")]
    Refused(#[from] ApiError),
    #[error("someone else has edited it since the plan was made")]
    Overtaken,
}

/// The edit holds only while the claim asks for what it did when the plan was made. Other changes,
/// such as a resizer's to the status, do not matter.
pub async fn send(cluster: &Cluster, edit: &Edit, dry_run: bool) -> Result<(), EditError> {
    let (mut retry, mut version) = (Retry::default(), edit.claim.version);
    loop {
        let sent = Instant::now();
        match attempt(cluster, edit, version, dry_run).await {
            Ok(None) => return Ok(()),
            Ok(Some(newer)) => version = newer,
            Err(EditError::Refused(error)) if error.is_transient() && !retry.has_lasted() => {
                sleep(retry.failed(&error, sent)).await;
            }
            Err(error) => return Err(error),
        }
    }
}

/// Returns the version to try next, if the claim has changed in a way that does not matter.
async fn attempt(
    cluster: &Cluster,
    edit: &Edit,
    version: Version,
    dry_run: bool,
) -> Result<Option<Version>, EditError> {
    let (planned, patch) = (&edit.claim, Patch::Merge(patch(edit, version)));
    let conflict = match cluster
        .claims()
        .patch(planned.key.name(), &patch_params(dry_run), &patch)
        .await
        .map_err(ApiError::from)
    {
        Err(error) if error.is_conflict() => error,
        reply => return Ok(reply.map(|_| None)?),
    };
    let now: Option<Claim> = cluster.client.read(path::claim(&planned.key)).await?;
    let now = now
        .filter(|now| now.uid == planned.uid)
        .ok_or(EditError::Overtaken)?;
    let wish = |claim: &Claim| (claim.request, claim.class.clone());
    match wish(&now) {
        // An earlier attempt has landed, though its reply was lost.
        it if it == wish(&edit.edited()) => Ok(None),
        it if it != wish(planned) => Err(EditError::Overtaken),
        _ if now.version == version => Err(conflict.into()),
        _ => Ok(Some(now.version)),
    }
}

pub fn patch_params(dry_run: bool) -> PatchParams {
    PatchParams {
        dry_run,
        field_manager: Some(FIELD_MANAGER.into()),
        ..PatchParams::default()
    }
}

/// Size and class go together, so that a driver can make one change of the two.
fn patch(edit: &Edit, version: Version) -> Value {
    let mut patch = json!({"metadata": {"uid": edit.claim.uid.as_str(), "resourceVersion": version.to_string()}});
    if let Some(size) = edit.size {
        patch["spec"]["resources"]["requests"]["storage"] = size.to_string().into();
    }
    if let Some(class) = &edit.class {
        patch["spec"]["volumeAttributesClassName"] = class.as_str().into();
    }
    if edit.is_tenfold() {
        patch["metadata"]["annotations"][annotation::ALLOWED_SIZE] =
            edit.new_request().to_string().into();
    }
    patch
}
