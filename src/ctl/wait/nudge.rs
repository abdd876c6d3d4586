//! Annotates a pod whose file system has yet to grow. Kubelet then looks at once, and not at its
//! next round, which can be two minutes away.

use crate::{
    k8s::client::{ApiError, Client, Raw, found},
    model::ObjectKey,
    sizing::annotation,
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

/// Admission may change a pod on any update, and a new image restarts its container. So the
/// annotation is first tried as a dry run.
pub(crate) async fn nudge(client: &Client, pod: &ObjectKey, now: i64) -> Result<(), ApiError> {
    let api = client.api::<Raw<Pod>>(Some(pod.namespace()));
    let Some(before) = found(api.get(pod.name()).await)? else {
        return Ok(());
    };
    let patch = Patch::Merge(json!({"metadata": {
        "uid": before.uid(),
        "annotations": {annotation::NUDGE: now.to_string()},
    }}));
    let tried = api
        .patch(pod.name(), &PatchParams::default().dry_run(), &patch)
        .await?;
    if tried.json["spec"] == before.json["spec"] {
        api.patch(pod.name(), &PatchParams::default(), &patch)
            .await?;
    }
    Ok(())
}
