//! What happened to a claim, and what to do next, in words.

use super::{
    leadership::Leadership,
    report::{Advice, Party},
};
use crate::{
    decide::{Assessment, Stage, View},
    model::{Claim, Operation, Usage, Volume, text},
};

pub struct Situation<'a> {
    pub view: &'a View<'a>,
    pub operation: Operation,
    pub assessment: &'a Assessment,
    pub leadership: &'a Leadership,
}

impl Advice {
    fn new(party: Party, explanation: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self {
            waiting_for: Some(party),
            explanation: explanation.into(),
            next_step: Some(next_step.into()),
            ..Self::default()
        }
    }

    fn run(self, command: String) -> Self {
        Self {
            command: Some(command),
            ..self
        }
    }

    /// Safe for a terminal, and with its command beginning with `kubectl`.
    pub fn shown(self, kubectl: &str) -> Self {
        let clean = |text: String| text::printable(&text);
        Self {
            waiting_for: self.waiting_for,
            subject: self.subject.map(clean),
            explanation: clean(self.explanation),
            next_step: self.next_step.map(clean),
            command: self
                .command
                .map(|command| clean(command.replacen("kubectl", kubectl, 1))),
        }
    }
}

pub fn unfinished(situation: &Situation) -> Advice {
    let Situation {
        view,
        assessment,
        leadership,
        ..
    } = situation;
    let (claim, subject) = (view.claim, assessment.subject.clone().unwrap_or_default());
    let advice = match (assessment.stage, leadership) {
        (Stage::Queued | Stage::InProgress | Stage::Retrying, Leadership::Vacant(why)) => no_resizer(view, why),
        (Stage::Queued, Leadership::NoLease) => {
            no_resizer(view, "it has no Lease, and nothing has taken up this claim")
        }
        (Stage::Queued, Leadership::Held(by)) => Advice::new(
            Party::Leader,
            format!("The resizer has not taken this up yet; {by}."),
            "If this lasts, read that replica's log.",
        ),
        (Stage::Queued, Leadership::Unknown) => Advice::new(
            Party::Leader,
            "No resizer has taken this up yet.",
            "If this lasts, check that the driver's resizer is running.",
        ),
        (Stage::InProgress, _) => {
            Advice::new(Party::Driver, "The driver has been asked, and has not answered yet.", "Wait.")
        }
        (Stage::Retrying, _) => Advice::new(
            Party::Driver,
            "The last attempt failed. The resizer tries again, at growing intervals.",
            "Mend the cause that the message names. If it was a timeout, raise the resizer's --timeout.",
        ),
        (Stage::InUse, _) => Advice::new(
            Party::Pod,
            format!("The driver expands this volume only while nothing uses it, and pod {subject} does."),
            "Stop the pod, by scaling its workload down if it has one. The resize then resumes by itself.",
        )
        .run(format!("kubectl delete pod {subject} -n {}", claim.key.namespace())),
        (Stage::ClassMissing, _) => Advice::new(
            Party::Class,
            format!("The VolumeAttributesClass {subject} does not exist."),
            "Create it, and it is applied at once. Or name one that exists:",
        )
        .run("kubectl get volumeattributesclasses".into()),
        (Stage::Infeasible, _) if situation.operation == Operation::Modify => other_class(claim),
        (Stage::Infeasible, _) => smaller_request(claim, "The driver refuses"),
        (Stage::NodeInfeasible, _) => node_refused(claim),
        (Stage::NodePending, _) => node_step(view),
        (Stage::NodeFailing, _) => Advice::new(
            Party::Node,
            "The volume has grown, but kubelet failed to grow the file system. It tries again.",
            "Read the log of the driver's node plugin on the pod's node.",
        ),
        (Stage::Blocked | Stage::Unsupported, _) => {
            Advice::new(Party::User, "The resizer cannot go on.", "Change what the message names.")
        }
    };
    Advice {
        subject: assessment.subject.clone(),
        ..advice
    }
}

fn no_resizer(view: &View, why: &str) -> Advice {
    let explanation = format!(
        "No resizer seems to be running for the driver {}: {why}.",
        view.volume.driver
    );
    Advice::new(
        Party::Leader,
        explanation,
        "Check the driver's controller pods. If one is up, ask its resizer what is wrong:",
    )
    .run("kubectl exec -n NAMESPACE POD -c csi-resizer -- /csi-resizer doctor".into())
}

fn patch(claim: &Claim, spec: &str) -> String {
    format!(
        "kubectl patch pvc {} -n {} -p '{{\"spec\":{spec}}}'",
        claim.key.name(),
        claim.key.namespace()
    )
}

fn smaller_request(claim: &Claim, refusal: &str) -> Advice {
    let explanation = format!(
        "{refusal} {}. The data is untouched, and waiting will not help.",
        claim.request
    );
    if claim.resize.allocated.is_none() {
        let next_step = "Raise the limit that the message names. This cluster does not let a request be lowered.";
        return Advice::new(Party::User, explanation, next_step);
    }
    let next_step = format!(
        "Lower the request to a SIZE that is possible and above {}:",
        claim.resize.capacity
    );
    Advice::new(Party::User, explanation, next_step).run(patch(
        claim,
        r#"{"resources":{"requests":{"storage":"SIZE"}}}"#,
    ))
}

fn node_refused(claim: &Claim) -> Advice {
    let advice = smaller_request(claim, "Kubelet cannot grow the file system to");
    let proviso = "If the driver expands only on the node, a smaller request recovers; otherwise mend the node.";
    Advice {
        next_step: advice.next_step.map(|step| format!("{proviso} {step}")),
        ..advice
    }
}

fn other_class(claim: &Claim) -> Advice {
    let earlier = claim
        .modify
        .current
        .as_ref()
        .map_or("null".into(), |class| {
            serde_json::Value::from(class.as_str()).to_string()
        });
    let explanation = "The driver refuses the parameters of this VolumeAttributesClass.";
    let back = if claim.modify.current.is_some() {
        "the earlier one"
    } else {
        "none, which needs Kubernetes 1.34"
    };
    Advice::new(
        Party::User,
        explanation,
        format!("Name another class, or go back to {back}:"),
    )
    .run(patch(
        claim,
        &format!(
            "{{\"volumeAttributesClassName\":{}}}",
            earlier.replace('\'', "")
        ),
    ))
}

fn node_step(view: &View) -> Advice {
    let explanation = format!(
        "The volume has grown to {}. Kubelet has yet to grow the file system.",
        view.volume.capacity
    );
    match &view.usage {
        Usage::Free => Advice::new(
            Party::Pod,
            explanation,
            "No pod uses the claim. Start one: kubelet acts only on a mounted volume.",
        ),
        Usage::ByPod(pod) => Advice::new(
            Party::Node,
            explanation,
            format!("Wait a minute or two. If nothing happens, restart pod {pod}."),
        ),
        Usage::Unknown => Advice::new(
            Party::Node,
            explanation,
            "Wait a minute or two, or start or restart a pod that uses the claim.",
        ),
    }
}

pub fn done() -> Advice {
    Advice {
        explanation: "The claim has all that it requests.".into(),
        ..Advice::default()
    }
}

pub fn unbound(claim: &Claim) -> Advice {
    Advice::new(
        Party::User,
        "The claim is not bound to a volume, and only a bound claim can grow.",
        "See why:",
    )
    .run(format!(
        "kubectl describe pvc {} -n {}",
        claim.key.name(),
        claim.key.namespace()
    ))
}

pub fn classless() -> Advice {
    let explanation =
        "The claim has no StorageClass, so the API server refuses any larger request.";
    Advice::new(
        Party::User,
        explanation,
        "Bind the volume to a claim whose StorageClass allows expansion.",
    )
}

pub fn storage_class_missing(class: &str) -> Advice {
    let explanation = format!(
        "The StorageClass {class} does not exist, so the API server refuses any larger request."
    );
    Advice::new(
        Party::User,
        explanation,
        "Create it, with allowVolumeExpansion: true.",
    )
}

pub fn expansion_forbidden(class: &str) -> Advice {
    let explanation = format!(
        "The StorageClass {class} forbids expansion, so the API server refuses any larger request."
    );
    Advice::new(
        Party::User,
        explanation,
        "Allow it, then raise the request:",
    )
    .run(format!(
        "kubectl patch storageclass {class} -p '{{\"allowVolumeExpansion\":true}}'"
    ))
}

/// The claim has work, but no resizer may act on it.
pub fn unserved(claim: &Claim, volume: Option<&Volume>) -> Advice {
    let explanation = match volume {
        None => "does not exist, or no CSI driver serves it",
        Some(volume) if volume.is_bound_to(claim) => {
            "is in-tree, and kube-controller-manager has not handed the claim to its CSI driver"
        }
        Some(_) => "is bound to another claim",
    };
    Advice::new(
        Party::User,
        format!("No resizer acts on this claim: its volume {explanation}."),
        "Look at the claim's events:",
    )
    .run(format!(
        "kubectl describe pvc {} -n {}",
        claim.key.name(),
        claim.key.namespace()
    ))
}
