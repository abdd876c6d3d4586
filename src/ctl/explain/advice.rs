//! What happened to a claim, and what to do next, in words.

mod failure;
mod node;
mod pod;

use super::report::{Advice, Party};
use crate::{
    ctl::cluster::ClusterFlags,
    k8s::election::Leadership,
    model::{Claim, ObjectKey, Operation, Volume, text},
    sidecar::plan::{Assessment, Stage, View},
    sizing::{Member, Mount, PodSummary, StatefulSet},
};

pub(crate) struct Situation<'a> {
    pub view: &'a View<'a>,
    pub operation: Operation,
    pub assessment: &'a Assessment,
    pub leadership: &'a Leadership,
    /// kubectl's arguments for the resizer's container, if it was found.
    pub resizer: Option<String>,
    /// A pod that uses the claim.
    pub user: Option<&'a PodSummary>,
    /// That pod's.
    pub set: Option<&'a StatefulSet>,
    /// A pod that names the claim and has no node, if no other uses it.
    pub unscheduled: Option<(&'a ObjectKey, &'a PodSummary)>,
    pub sees_events: bool,
    /// In Unix seconds.
    pub now: i64,
}

impl Situation<'_> {
    fn mount(&self) -> Option<&Mount> {
        self.user?
            .mounts
            .iter()
            .find(|it| it.claim == self.view.claim.key)
    }

    fn resizer(&self) -> &str {
        self.resizer
            .as_deref()
            .unwrap_or("-n NAMESPACE POD -c csi-resizer")
    }
}

impl Advice {
    pub(crate) fn new(
        party: Party,
        explanation: impl Into<String>,
        next_step: impl Into<String>,
    ) -> Self {
        Self {
            waiting_for: Some(party),
            explanation: explanation.into(),
            next_step: Some(next_step.into()),
            ..Self::default()
        }
    }

    pub(crate) fn run(self, command: String) -> Self {
        Self {
            command: Some(command),
            ..self
        }
    }

    /// Safe for a terminal, and with a command that acts on the same cluster.
    pub(crate) fn shown(self, flags: &ClusterFlags) -> Self {
        let clean = |text: String| text::printable(&text);
        Self {
            subject: self.subject.map(clean),
            explanation: clean(self.explanation),
            next_step: self.next_step.map(clean),
            command: self.command.map(|command| clean(flags.suggest(&command))),
            ..self
        }
    }
}

pub(crate) fn unfinished(situation: &Situation) -> Advice {
    let Situation {
        view,
        assessment,
        leadership,
        ..
    } = situation;
    let claim = view.claim;
    let subject = assessment.subject.clone().unwrap_or_default();
    let advice = match (assessment.stage, leadership) {
        (Stage::Queued | Stage::InProgress | Stage::Retrying, Leadership::Vacant(why)) => {
            no_resizer(situation, why)
        }
        (Stage::Queued, Leadership::NoLease) => no_resizer(
            situation,
            "it has no Lease, and nothing has taken up this PVC",
        ),
        (Stage::Queued, Leadership::Held(by)) => Advice {
            plainly: Some("its turn"),
            ..Advice::new(
                Party::Leader,
                format!("A resizer is running, and should take this up in a moment: {by}."),
                "If this lasts, read that replica's log:",
            )
            .run(format!("kubectl logs {}", situation.resizer()))
        },
        (Stage::Queued, Leadership::Unknown) => Advice {
            plainly: Some("the resizer"),
            ..Advice::new(
                Party::Leader,
                "No resizer has taken this up yet.",
                "If this lasts, check that the driver's resizer is running.",
            )
        },
        (Stage::InProgress, _) if !situation.sees_events => Advice::new(
            Party::Driver,
            "The resizer has begun. Some of its failures show only in events.",
            "If this lasts, ask someone who may read the PVC's events.",
        ),
        (Stage::InProgress, _) => Advice::new(
            Party::Driver,
            "The driver has been asked, and has not answered yet.",
            "Wait.",
        ),
        (Stage::InUse, _) => pod::in_use(situation, &subject),
        (Stage::ClassMissing, _) => Advice::new(
            Party::Class,
            format!("The VolumeAttributesClass {subject} does not exist."),
            "Create it, and it is applied at once. Or name another, or take it back:",
        )
        .run(take_class_back(claim)),
        (Stage::Unsupported, _)
            if situation.operation == Operation::Modify && view.volume.in_tree =>
        {
            Advice::new(
                Party::User,
                "The volume is an in-tree one, which cannot be modified, even once it is migrated to a CSI driver.",
                "Take the class back:",
            )
            .run(take_class_back(claim))
        }
        (Stage::NodeInfeasible, _) => node_refused(claim),
        (Stage::NodePending, _) => node::pending(situation),
        (Stage::NodeFailing, _) => node::failing(assessment),
        (Stage::Retrying | Stage::Infeasible | Stage::Blocked | Stage::Unsupported, _) => {
            failure::advise(situation)
        }
    };
    Advice {
        subject: assessment.subject.clone(),
        ..advice
    }
}

fn no_resizer(situation: &Situation, why: &str) -> Advice {
    let driver = &situation.view.volume.driver;
    Advice::new(
        Party::Leader,
        format!("No resizer seems to be running for the driver {driver}: {why}."),
        "Check the driver's controller pods. If one is up, ask its resizer what is wrong:",
    )
    .run(doctor(situation))
}

fn doctor(situation: &Situation) -> String {
    format!(
        "kubectl exec {} -- /csi-resizer --doctor",
        situation.resizer()
    )
}

fn resize(claim: &Claim, flags: &str) -> String {
    format!(
        "csi-resizer resize {} -n {} {flags}",
        claim.key.name(),
        claim.key.namespace()
    )
}

fn take_class_back(claim: &Claim) -> String {
    match &claim.modify.current {
        Some(earlier) => resize(claim, &format!("--class {earlier}")),
        None => resize(claim, "--no-class"),
    }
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
    Advice::new(Party::User, explanation, next_step).run(resize(claim, "--size SIZE"))
}

fn node_refused(claim: &Claim) -> Advice {
    let advice = smaller_request(claim, "Kubelet cannot grow the file system to");
    let proviso = "If the driver expands only on the node, a smaller request recovers; otherwise fix the node.";
    Advice {
        next_step: advice.next_step.map(|step| format!("{proviso} {step}")),
        ..advice
    }
}

fn other_class(claim: &Claim) -> Advice {
    let explanation = "The driver refuses to apply this VolumeAttributesClass. Its message says why. If the class needs a larger disk, it is tried again once the disk has grown.";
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
    .run(take_class_back(claim))
}

pub(crate) fn template_is_larger(claim: &Claim, member: Member) -> Advice {
    let set = member.set.name();
    let template = &member.template.name;
    let size = member.template.request.typed();
    let explanation = format!(
        "The template of StatefulSet {set} says {size}, and the PVC requests {}. \
         A template applies only to new PVCs; it resizes none.",
        claim.request
    );
    Advice {
        grows_to: member
            .template
            .request
            .bytes()
            .and_then(|it| it.try_into().ok()),
        ..Advice::new(
            Party::User,
            explanation,
            "Raise the request of each PVC of the StatefulSet:",
        )
        .run(format!(
            "csi-resizer resize sts/{set} -n {} --template {template} --size {size}",
            claim.key.namespace()
        ))
    }
}

/// For `wait`, which was told of an edit that the claim does not show yet.
pub(crate) fn not_requested(claim: &Claim, flag: &str, value: &str) -> Advice {
    Advice::new(
        Party::User,
        format!("The PVC does not request the {flag} {value}."),
        "Check the tool that should have edited the PVC, or request it yourself:",
    )
    .run(resize(claim, &format!("--{flag} {value}")))
}

pub(crate) fn done() -> Advice {
    Advice {
        explanation: "The PVC has all that it requests.".into(),
        ..Advice::default()
    }
}

pub(crate) fn unbound(claim: &Claim) -> Advice {
    Advice::new(
        Party::User,
        "The PVC is not bound to a volume, and only a bound PVC can grow.",
        "See why:",
    )
    .run(format!(
        "kubectl describe pvc {} -n {}",
        claim.key.name(),
        claim.key.namespace()
    ))
}

pub(crate) fn classless() -> Advice {
    let explanation = "The PVC has no StorageClass, so the API server refuses any larger request.";
    Advice::new(
        Party::User,
        explanation,
        "Bind the volume to a PVC whose StorageClass allows expansion.",
    )
}

pub(crate) fn storage_class_missing(class: &str) -> Advice {
    let explanation = format!(
        "The StorageClass {class} does not exist, so the API server refuses any larger request."
    );
    Advice::new(
        Party::User,
        explanation,
        "Create it, with allowVolumeExpansion: true.",
    )
}

pub(crate) fn expansion_forbidden(class: &str) -> Advice {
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
pub(crate) fn unserved(claim: &Claim, volume: Option<&Volume>) -> Advice {
    let explanation = match volume {
        None => "does not exist, or no CSI driver serves it",
        Some(volume) if volume.is_bound_to(claim) => {
            "is in-tree, and kube-controller-manager has not handed the PVC to its CSI driver"
        }
        Some(_) => "is bound to another PVC",
    };
    Advice::new(
        Party::User,
        format!("No resizer acts on this PVC: its volume {explanation}."),
        "Look at the PVC's events:",
    )
    .run(format!(
        "kubectl describe pvc {} -n {}",
        claim.key.name(),
        claim.key.namespace()
    ))
}
