//! Advice for each cause of a failure.

use super::{Advice, Party, Situation, doctor, other_class, resize, smaller_request};
use crate::{
    model::{Cause, ConditionKind, Operation, SecretRef, wording},
    sidecar::plan::Stage,
};

pub(crate) fn advise(situation: &Situation) -> Advice {
    let Situation {
        view,
        operation,
        assessment,
        ..
    } = situation;
    let cause = assessment.certain_cause().unwrap_or(Cause::Unknown);
    let message = assessment.message.as_deref().unwrap_or_default();
    let status = &view.claim.resize;
    // After an uncertain answer, the resizer keeps asking for the allocation.
    let may_lower = *operation == Operation::Expand
        && status.allocated.is_some()
        && status.conditions.has(ConditionKind::ControllerResizeError);
    let or_lower = |explanation: &str, remedy: &str| {
        let advice = Advice::new(
            Party::User,
            explanation,
            format!("{remedy}. The resizer tries again."),
        );
        if !may_lower {
            return advice;
        }
        let next_step = format!(
            "{remedy}, and the resizer tries again. Or lower the request to a SIZE above {}:",
            status.capacity
        );
        Advice::new(Party::User, explanation, next_step).run(resize(view.claim, "--size SIZE"))
    };
    let secret = view
        .volume
        .disk
        .as_ref()
        .ok()
        .and_then(|it| it.expand_secret.as_deref());
    let (party, explanation, next_step) = match (cause, assessment.stage) {
        (Cause::SizeLimit, Stage::Infeasible)
            if view.claim.request > view.claim.resize.capacity =>
        {
            return smaller_request(view.claim, "The provider's size limit does not allow");
        }
        (Cause::Secret, _) => {
            let explanation = "The resizer cannot read the Secret that the volume names.";
            let next_step = "Create the Secret, or grant the resizer get on it. To check:";
            return Advice::new(Party::User, explanation, next_step).run(doctor(situation));
        }
        (Cause::ApiServer, _) => (
            Party::Leader,
            "The API server keeps failing the resizer's requests. The resizer keeps trying.",
            "Fix the API server, or the webhook that the message names.",
        ),
        (Cause::FeatureGate, _) => (
            Party::User,
            "The resizer was started with VolumeAttributesClasses turned off.",
            "Remove VolumeAttributesClass=false from its --feature-gates. The EBS chart adds that \
             under `helm template`, unless it gets --api-versions \
             storage.k8s.io/v1/VolumeAttributesClass.",
        ),
        (_, Stage::Blocked | Stage::Unsupported) => (
            Party::User,
            "The resizer cannot go on.",
            "Change what the message names.",
        ),
        (Cause::RateLimit, _) => (
            Party::Driver,
            "The provider limits how often a volume may be changed.",
            "Wait; nothing needs fixing. The resizer tries again until it is allowed.",
        ),
        (Cause::Busy, _) => (
            Party::Driver,
            "An earlier change to the volume has not finished.",
            "Wait; nothing needs fixing. The resizer tries again.",
        ),
        (Cause::Timeout, _) => (
            Party::Driver,
            "The call timed out, and the provider may still be working on it.",
            "Wait; the resizer asks again. If this lasts, read the driver's log, since some drivers report \
             a failure as a timeout. If the message names no limit of the driver's own, raising the \
             resizer's --timeout may help.",
        ),
        (Cause::Quota, _) => {
            let explanation = "At the provider, the storage pool is full or a quota is used up.";
            return or_lower(explanation, "Free some space there or raise the quota");
        }
        (Cause::CachingMode, _) => {
            let explanation = "Azure allows a disk of this size only with the caching mode None.";
            return or_lower(explanation, "Set the disk's host caching to None");
        }
        (Cause::AlreadyLarger, _) => (
            Party::User,
            "The driver refuses, because the disk already has this size or more.",
            "Look up the disk's size at the provider, and request more than that.",
        ),
        (Cause::Credentials, _) if let Some(SecretRef { namespace, name }) = secret => {
            let explanation = format!(
                "The driver lacks credentials, or the provider refuses them. The volume's Secret is {namespace}/{name}."
            );
            return Advice::new(
                Party::User,
                explanation,
                "Fix that Secret, or the driver's role. The resizer tries again.",
            );
        }
        (Cause::Credentials, _) if lacks_secret(message) => (
            Party::User,
            "The driver needs a Secret for this, and the volume names none.",
            "Set spec.csi.controllerExpandSecretRef on the PersistentVolume. For new volumes, set \
             csi.storage.k8s.io/controller-expand-secret-name and -namespace in the StorageClass.",
        ),
        (Cause::Snapshots, _) => (
            Party::User,
            "The driver does not change a volume that has snapshots.",
            "Delete its snapshots. The resizer tries again.",
        ),
        (Cause::InUse, _) => (
            Party::Driver,
            "The driver does this only while the volume is not attached.",
            "Stop whatever uses the volume, and let it detach. The resizer tries again.",
        ),
        (Cause::Credentials, _) => (
            Party::User,
            "The provider refuses the driver's credentials.",
            "Fix the driver's role or Secret. The resizer tries again.",
        ),
        (Cause::NotFound, _) => (
            Party::User,
            "The driver cannot find the disk behind this volume. No other request would help.",
            "Check that the disk exists, and that the driver uses its account and region.",
        ),
        (_, Stage::Infeasible) if *operation == Operation::Modify => {
            return other_class(view.claim);
        }
        (Cause::Unsupported, _) => (
            Party::User,
            "The driver does not support this for this volume.",
            "See the message, and the driver's documentation.",
        ),
        (Cause::InvalidParameter, _) => (
            Party::User,
            "The driver refuses a setting of the volume, such as its IOPS. The size itself may be possible.",
            "See the message for which. If a VolumeAttributesClass can change it, apply one: the resizer then tries again at once.",
        ),
        (_, stage) => {
            let hint = hint(assessment.cause);
            if stage == Stage::Infeasible {
                let explanation =
                    format!("The driver refuses the request, and only its message says why.{hint}");
                return match assessment.cause {
                    Some(Cause::SizeLimit) => or_lower(&explanation, "Fix what the message names"),
                    _ => Advice::new(
                        Party::User,
                        explanation,
                        "Fix what the message names. The resizer tries again.",
                    ),
                };
            }
            let explanation = format!(
                "The last attempt failed, for a cause that is not known here.{hint} The resizer tries again."
            );
            return Advice::new(
                Party::Driver,
                explanation,
                "See the message, and the driver's log.",
            );
        }
    };
    Advice::new(party, explanation, next_step)
}

/// What a gRPC code suggests, with a space before it.
fn hint(likeliest: Option<Cause>) -> String {
    let meaning = match likeliest {
        Some(Cause::SizeLimit) => "the size is not possible",
        Some(Cause::InvalidParameter) => "a setting of the volume is wrong, and not the size",
        Some(Cause::NotFound) => "the driver cannot find the disk",
        Some(Cause::Credentials) => "the provider refuses the driver's credentials",
        Some(Cause::Busy) => "an earlier change has not finished",
        Some(Cause::Unsupported) => "the driver does not support this",
        _ => return String::new(),
    };
    format!(" Its gRPC code often means that {meaning}.")
}

fn lacks_secret(message: &str) -> bool {
    let lower = message.to_lowercase();
    wording::EMPTY_SECRET
        .iter()
        .any(|part| lower.contains(part))
}
