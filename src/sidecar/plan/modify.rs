//! Modification: bring a volume to the VolumeAttributesClass that its claim names.

use super::{Answer, Blocker, Call, Expansion, Memory, Step, View, Wait};
use crate::model::{
    AttributesClass, AttributesClasses,
    ConditionKind::*,
    Failure, FailureKind, Fingerprint, Modification, ModifyState, Operation, Reason, VolumeEdit,
    wording::{CANNOT_MODIFY, GATE_IS_OFF},
};
use std::sync::Arc;

pub(crate) fn next(view: &View, memory: &Memory) -> Step {
    let View {
        claim,
        volume,
        rules,
        ..
    } = view;
    if memory.calling.is_some() {
        return Step::Wait(Wait::Driver);
    }
    if let Some((about, Answer::Modify { class, result })) = &memory.answer {
        return match result {
            _ if *about != volume.uid => Step::nothing_to_record(),
            Ok(()) => record_success(view, class),
            Err(failure) => record_failure(view, class, failure),
        };
    }
    if !rules.classes {
        let wanted = claim
            .attributes_class
            .as_ref()
            .filter(|_| claim.attributes_class != claim.modify.current);
        return wanted.map_or(Step::Done, |name| {
            unsupported(format!("VAC {name:?} is not applied: {GATE_IS_OFF}"))
        });
    }
    let underway = claim.modify.underway.as_ref();
    match (
        underway.map(|underway| (&underway.state, underway.target.as_str())),
        claim.attributes_class.as_deref(),
    ) {
        (None, _) if claim.attributes_class == claim.modify.current => Step::Done,
        (Some((ModifyState::Unknown(state), _)), _) => unsupported(format!(
            "the PVC's modification is in the unknown state {state:?}"
        )),
        // The driver may be halfway there, so the recorded target comes before a newer one, and
        // before none.
        (Some((ModifyState::InProgress, target)), wanted)
            if (!memory.certain || wanted.is_none()) && other_driver(view, target).is_none() =>
        {
            pursue(view, memory, target, TargetOrigin::Resumed)
        }
        (_, Some(wanted)) => pursue(view, memory, wanted, TargetOrigin::Chosen),
        (_, None) => cancel(view),
    }
}

/// The text of a `VolumeModifyFailed` event.
pub(crate) fn failure_message(class: &str, failure: &Failure) -> String {
    match failure.kind(Operation::Modify) {
        FailureKind::Uncertain => format!("{failure}. Still modifying to VAC {class}"),
        _ => failure.to_string(),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum TargetOrigin {
    Resumed,
    Chosen,
}

fn unsupported(message: String) -> Step {
    Step::Stopped(Blocker::Unsupported, message)
}

fn cancel(view: &View) -> Step {
    let mut status = view.claim.modify.clone();
    if !status.conditions.has(ModifyingVolume) || view.volume.in_tree {
        return Step::Done;
    }
    status.conditions.remove(ModifyingVolume);
    Step::Record {
        edit: status.into(),
        notice: Some(Reason::VolumeModifyCanceled.because("Cancelled modify.")),
    }
}

fn pursue(view: &View, memory: &Memory, name: &str, origin: TargetOrigin) -> Step {
    let volume = view.volume;
    if volume.in_tree {
        return unsupported(format!(
            "volume {:?} is an in-tree volume, which cannot be modified",
            volume.name
        ));
    }
    if !view.rules.driver_modifies {
        return unsupported(CANNOT_MODIFY.into());
    }
    if let Some(other) = other_driver(view, name) {
        return unsupported(format!(
            "VAC {name:?} is for the driver {other:?}, and the volume's driver is {:?}",
            volume.driver
        ));
    }
    match view.classes {
        AttributesClasses::Listing => Step::Wait(Wait::ClassList),
        AttributesClasses::Unavailable(cause) => {
            unsupported(format!("cannot read VAC {name:?}: {cause}"))
        }
        AttributesClasses::Known(classes) => match classes.get(name) {
            Some(class) => apply(view, memory, class, origin),
            None => await_class(view, memory, name, origin),
        },
    }
}

/// The driver of the class `name`, if that is not the volume's. Its parameters would mean nothing
/// to our driver, or something else.
fn other_driver<'a>(view: &View<'a>, name: &str) -> Option<&'a str> {
    let AttributesClasses::Known(classes) = view.classes else {
        return None;
    };
    Some(classes.get(name)?.driver.as_str()).filter(|driver| **driver != *view.volume.driver)
}

fn await_class(view: &View, memory: &Memory, name: &str, origin: TargetOrigin) -> Step {
    if memory.missing_class.as_deref() != Some(name) {
        return Step::FindClass(name.into());
    }
    let mut status = view.claim.modify.clone();
    if origin == TargetOrigin::Chosen {
        let target = status
            .underway
            .take()
            .map(|underway| underway.target)
            .unwrap_or_default();
        status.underway = Some(Modification {
            target,
            state: ModifyState::Pending,
        });
    }
    if status != view.claim.modify {
        return Step::Record {
            edit: status.into(),
            notice: None,
        };
    }
    Step::Stopped(
        Blocker::AttributesClass(name.into()),
        format!("VAC {name:?} does not exist."),
    )
}

fn apply(view: &View, memory: &Memory, class: &Arc<AttributesClass>, origin: TargetOrigin) -> Step {
    let View { claim, volume, .. } = view;
    let name = &class.name;
    if !awaits_answer(view, name) || !claim.modify.conditions.has(ModifyingVolume) {
        let mut status = claim.modify.clone();
        // Any error there was about another class.
        status.conditions.clear();
        status.underway = Some(Modification {
            target: name.clone(),
            state: ModifyState::InProgress,
        });
        status.conditions.set(
            ModifyingVolume,
            "",
            &format!("Modifying volume to {name:?} is in progress."),
        );
        return Step::Begin {
            edit: status.into(),
            new_target: origin == TargetOrigin::Chosen,
        };
    }
    // A larger disk can lift a refusal, as of too many IOPS for each GiB.
    let size = match view.rules.expansion {
        Expansion::NodeOnly => claim.resize.capacity,
        Expansion::Controller | Expansion::Unsupported => volume.capacity,
    };
    let inputs = Fingerprint::of((
        &claim.attributes_class,
        class,
        size,
        &volume.uid,
        &volume.modify_secret,
    ));
    if let Some(until) = memory.delay.and_then(|delay| delay.until(inputs, view.now)) {
        return Step::Wait(Wait::Retry(until));
    }
    let message = format!(
        "external resizer is modifying volume {} with vac {name}",
        claim.key.name()
    );
    let notice = (origin == TargetOrigin::Chosen).then(|| Reason::VolumeModify.because(message));
    Step::Call {
        call: Call::Modify(class.clone()),
        inputs,
        notice,
    }
}

/// Whether the claim shows an attempt at `class`.
fn awaits_answer(view: &View, class: &str) -> bool {
    view.claim.modify.underway.as_ref().is_some_and(|underway| {
        underway.target == class
            && matches!(
                underway.state,
                ModifyState::InProgress | ModifyState::Infeasible
            )
    })
}

fn record_success(view: &View, class: &str) -> Step {
    let View { claim, volume, .. } = view;
    if volume.class.as_deref() != Some(class) {
        return Step::WriteVolume {
            edit: VolumeEdit::SetClass(class.into()),
            needs_live_claim: false,
        };
    }
    let mut status = claim.modify.clone();
    status.current = Some(class.into());
    if awaits_answer(view, class) {
        status.underway = None;
        status.conditions.clear();
    }
    let message = format!(
        "external resizer modified volume {} with vac {class} successfully",
        claim.key.name()
    );
    Step::Record {
        edit: status.into(),
        notice: Some(Reason::VolumeModifySuccessful.because(message)),
    }
}

fn record_failure(view: &View, class: &str, failure: &Failure) -> Step {
    let Failure::Rpc { message, .. } = failure else {
        return Step::nothing_to_record();
    };
    if !awaits_answer(view, class) {
        return Step::nothing_to_record();
    }
    let (state, outlook) = match failure.kind(Operation::Modify) {
        FailureKind::Infeasible => (ModifyState::Infeasible, "failed. Waiting for retry."),
        FailureKind::Final | FailureKind::InUse | FailureKind::Busy => {
            (ModifyState::InProgress, "failed. Waiting for retry.")
        }
        FailureKind::Uncertain | FailureKind::Unsent => {
            (ModifyState::InProgress, "is still in progress.")
        }
    };
    let mut status = view.claim.modify.clone();
    status.underway = Some(Modification {
        target: class.into(),
        state,
    });
    status.conditions.set(
        ModifyingVolume,
        "",
        &format!("Modifying volume to {class:?} {outlook}"),
    );
    status
        .conditions
        .set(ModifyVolumeError, &failure.reason(), message);
    Step::Record {
        edit: status.into(),
        notice: None,
    }
}

#[cfg(test)]
mod tests;
