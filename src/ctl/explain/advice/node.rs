//! Advice for a volume that has grown, while its file system has not.

use super::{Advice, Party, Situation};
use crate::{
    model::{Cause, Usage},
    sidecar::plan::Assessment,
    sizing::{PodSummary, annotation},
};

const HURRY: &str = "Kubelet looks within two minutes, or at once when the pod changes. To hurry it, with no restart:";
const READ_ONLY: &str =
    "Kubelet does not grow a volume that is mounted read-only. Mount it once for writing.";

/// Kubelet has reported nothing. It is silent about a pod that has not started, or that only reads.
pub(crate) fn pending(situation: &Situation) -> Advice {
    let view = situation.view;
    let size = view.volume.capacity;
    let explanation =
        format!("The volume has grown to {size}. Kubelet has yet to grow the file system.");
    let advise = |party, next_step: &str| Advice::new(party, &explanation, next_step);
    let waits_for = |party, name: &str, pod: &PodSummary| {
        let why = pod
            .why_pending
            .as_deref()
            .unwrap_or_default()
            .trim_end_matches('.');
        let next_step = format!(
            "Pod {name} is Pending: {why}. Kubelet grows the file system as it mounts the volume. To see the pod's events:"
        );
        advise(party, &next_step).run(format!(
            "kubectl describe pod {name} -n {}",
            view.claim.key.namespace()
        ))
    };
    match &view.usage {
        Usage::Free if let Some((name, pod)) = situation.unscheduled => {
            waits_for(Party::Pod, name.name(), pod)
        }
        Usage::Free => advise(
            Party::Pod,
            "No pod uses the PVC. Start one: kubelet acts only on a mounted volume.",
        ),
        Usage::ByPod(_) if situation.mount().is_some_and(|it| it.is_read_only) => {
            advise(Party::User, READ_ONLY)
        }
        Usage::ByPod(pod)
            if let Some(user) = situation.user.filter(|it| it.why_pending.is_some()) =>
        {
            waits_for(Party::Node, pod, user)
        }
        Usage::ByPod(pod) => advise(Party::Node, HURRY).run(format!(
            "kubectl annotate pod {pod} -n {} --overwrite {}={}",
            view.claim.key.namespace(),
            annotation::NUDGE,
            situation.now
        )),
        Usage::Unknown => advise(
            Party::Node,
            "Wait two minutes, or annotate a pod that uses the PVC. If there is none, start one.",
        ),
    }
}

pub(crate) fn failing(assessment: &Assessment) -> Advice {
    let cause = assessment.cause.filter(|it| *it == Cause::InUse);
    let (party, next_step) = match cause.or(assessment.certain_cause()) {
        Some(Cause::ReadOnly) => (Party::User, READ_ONLY),
        Some(Cause::InUse) => (
            Party::Pod,
            "This usually means that the driver grows it only while it mounts it. Restart the pod.",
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
