//! Advice for a volume that grows only once its pod has stopped.

use super::{Advice, Party, Situation};
use crate::model::Cause;

pub(crate) fn in_use(situation: &Situation, pod: &str) -> Advice {
    let claim = &situation.view.claim.key;
    let namespace = claim.namespace();
    let verb = match situation.assessment.certain_cause() {
        Some(Cause::InUse) => "expands",
        _ => "has answered FailedPrecondition, which usually means that it expands",
    };
    let explanation =
        format!("The driver {verb} this volume only while nothing uses it, and pod {pod} does.");
    let advise = |next_step: &str| Advice::new(Party::Pod, &explanation, next_step);
    if situation.mount().is_some_and(|mount| mount.is_ephemeral) {
        return advise(
            "The PVC is deleted with the pod, so it cannot grow. Raise the size in the pod's template.",
        );
    }
    let owner = situation.user.and_then(|pod| pod.owner.as_deref());
    let scale_down = "Scale its workload down, since that would replace a deleted pod at once. The resize then resumes, and you can scale up again.";
    match (owner, situation.set) {
        (None, _) => advise("Stop the pod. The resize then resumes.")
            .run(format!("kubectl delete pod {pod} -n {namespace}")),
        (Some(_), Some(set)) if set.deletes_scaled_down => advise(&format!(
            "Scaling StatefulSet {} down would delete this PVC. First set its persistentVolumeClaimRetentionPolicy.whenScaled to Retain:",
            set.name()
        ))
        .run(format!(
            "kubectl patch statefulset {} -n {namespace} -p '{{\"spec\":{{\"persistentVolumeClaimRetentionPolicy\":{{\"whenScaled\":\"Retain\"}}}}}}'",
            set.name()
        )),
        (Some(_), Some(set)) => {
            // The pods before it can keep running.
            let replicas = set.ordinal_of_pod(pod).unwrap_or(0).saturating_sub(set.ordinals.start);
            advise(scale_down).run(format!("kubectl scale statefulset {} -n {namespace} --replicas={replicas}", set.name()))
        }
        (Some(owner), None) if owner.kind == "StatefulSet" => {
            advise(&format!("{scale_down} First check that the StatefulSet's whenScaled policy is not Delete."))
        }
        (Some(_), None) => advise(scale_down),
    }
}
