//! Advice for a volume that has grown, while its file system has not.

use super::{Advice, Party, Situation};
use crate::{decide::Cause, model::Usage};
use kube::api::DynamicObject;

const READ_ONLY: &str =
    "Kubelet does not grow a volume that is mounted read-only. Mount it once for writing.";

/// Kubelet has reported nothing. It is silent about a pod that has not started, or that only reads.
pub fn pending(Situation { view, user, .. }: &Situation) -> Advice {
    let is_starting = |pod: &DynamicObject| {
        pod.data["status"]["containerStatuses"].is_array()
            && pod.data["status"]["phase"] == "Pending"
    };
    let (party, next_step) = match &view.usage {
        Usage::Free => (
            Party::Pod,
            "No pod uses the claim. Start one: kubelet acts only on a mounted volume.".into(),
        ),
        Usage::ByPod(_) if user.is_some_and(|pod| only_reads(pod, view.claim.key.name())) => {
            (Party::User, READ_ONLY.into())
        }
        Usage::ByPod(pod) if user.is_some_and(is_starting) => (
            Party::Node,
            format!(
                "Pod {pod} has not started. Kubelet acts as it mounts the volume; see the pod's events."
            ),
        ),
        Usage::ByPod(pod) => (
            Party::Node,
            format!("Wait a minute or two. If nothing happens, restart pod {pod}."),
        ),
        Usage::Unknown => (
            Party::Node,
            "Wait a minute or two, or start or restart a pod that uses the claim.".into(),
        ),
    };
    let size = view.volume.capacity;
    Advice::new(
        party,
        format!("The volume has grown to {size}. Kubelet has yet to grow the file system."),
        next_step,
    )
}

pub fn failing(cause: Option<Cause>) -> Advice {
    let (party, next_step) = match cause {
        Some(Cause::ReadOnly) => (Party::User, READ_ONLY),
        Some(Cause::InUse) => (
            Party::Pod,
            "The driver grows it only as it is mounted. Restart the pod.",
        ),
        Some(Cause::Unsupported) => (
            Party::User,
            "The driver's node plugin cannot do this. See the message.",
        ),
        _ => (
            Party::Node,
            "Kubelet tries again. See the message, and the log of the driver's node plugin.",
        ),
    };
    Advice::new(
        party,
        "The volume has grown, but kubelet failed to grow the file system.",
        next_step,
    )
}

fn only_reads(pod: &DynamicObject, claim: &str) -> bool {
    let mut sources = pod.data["spec"]["volumes"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|volume| &volume["persistentVolumeClaim"]);
    sources.any(|source| source["claimName"] == claim && source["readOnly"] == true)
}
