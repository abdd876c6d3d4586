//! Finds out whether the guard is in force for a claim. A policy can lack its binding or fail to
//! evaluate, and tenants may not read either. So this tries it, with dry runs that need only `patch`.

use super::patch_params;
use crate::{
    k8s::client::{ApiError, Client, Raw},
    model::{ObjectKey, Priority},
    sizing::{
        annotation::PROBE,
        guard::{GROWN, Guard},
    },
};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::Patch;
use serde_json::{Value, json};

/// The policy that refuses deletes also refuses a dry run with [`PROBE`], with this token.
const IN_FORCE: &str = "csi-resizer-guard-is-in-force";

/// The claim must be bound.
pub(crate) async fn check(client: &Client, claim: &ObjectKey) -> Result<Guard, ApiError> {
    let marked = json!({"metadata": {"labels": {GROWN: "probe"}, "annotations": {PROBE: ""}}});
    // This is Invalid, and never reaches a validating policy, unless the size is put back.
    let mut shrunk = marked.clone();
    shrunk["spec"]["resources"]["requests"]["storage"] = "1".into();
    match is_answered(client, claim, shrunk).await {
        Ok(true) => return Ok(Guard::Full),
        Err(error) if error.is_transient() => return Err(error),
        Ok(false) | Err(_) => {}
    }
    Ok(match is_answered(client, claim, marked).await? {
        true => Guard::Validating,
        false => Guard::Absent,
    })
}

async fn is_answered(client: &Client, claim: &ObjectKey, patch: Value) -> Result<bool, ApiError> {
    let claims = client.api::<Raw<PersistentVolumeClaim>>(Some(claim.namespace()));
    let _permit = client.permit(Priority::FirstAttempt).await;
    let reply = claims
        .patch(claim.name(), &patch_params(true), &Patch::Merge(patch))
        .await;
    match reply.map_err(ApiError::from) {
        Ok(_) => Ok(false),
        Err(error) if error.is_forbidden() && error.to_string().ends_with(IN_FORCE) => Ok(true),
        Err(error) => Err(error),
    }
}
