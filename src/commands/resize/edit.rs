//! Sends the edits of claims.

use super::plan::Edit;
use crate::{
    api::{ApiError, path},
    commands::{Cluster, Error, terminal},
    model::{Claim, Version, annotation},
};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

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

/// The edit holds only while the claim asks for what it did when the plan was made. Other changes,
/// such as a resizer's to the status, do not matter.
pub async fn send(cluster: &Cluster, edit: &Edit, dry_run: bool) -> Result<(), ApiError> {
    let (planned, mut version) = (&edit.claim, edit.claim.version);
    let params = PatchParams {
        dry_run,
        field_manager: Some(FIELD_MANAGER.into()),
        ..PatchParams::default()
    };
    loop {
        let patch = Patch::Merge(patch(edit, version));
        let error = match cluster
            .claims()
            .patch(planned.key.name(), &params, &patch)
            .await
            .map_err(ApiError::from)
        {
            Err(error) if error.is_conflict() => error,
            reply => return reply.map(drop),
        };
        let is_as_planned = |now: &Claim| {
            (&now.uid, now.request, &now.class) == (&planned.uid, planned.request, &planned.class)
        };
        version = match cluster
            .client
            .read(path::claim(&planned.key))
            .await?
            .filter(is_as_planned)
        {
            None => {
                return Err(ApiError::status(
                    409,
                    "someone else has edited it since the plan was made",
                ));
            }
            Some(now) if now.version == version => return Err(error),
            Some(now) => now.version,
        };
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
