//! The steps that a new leader would take next, in words, for `--dry-run`.

use super::{Call, Expansion, Memory, Step, View};
use crate::model::{Operation, VolumeEdit};

/// More than any operation takes before it needs the driver's answer.
const MOST_STEPS: usize = 8;

/// It follows the real decisions on copies of the claim and the volume, up to the driver's call.
pub(crate) fn preview(operation: Operation, view: &View) -> Vec<String> {
    let mut claim = view.claim.clone();
    let mut volume = view.volume.clone();
    let mut memory = Memory::default();
    let mut steps = Vec::new();
    for _ in 0..MOST_STEPS {
        let step = Step::next(
            operation,
            &View {
                claim: &claim,
                volume: &volume,
                ..view.clone()
            },
            &memory,
        );
        steps.extend(describe(&step, view));
        match step {
            Step::Begin { edit, .. } | Step::Record { edit, .. } if edit.changes(&claim) => {
                edit.apply_to(&mut claim)
            }
            Step::WriteVolume { edit, .. } => edit.apply_to(&mut volume),
            Step::FindClass(name) => memory.missing_class = Some(name),
            _ => break,
        }
    }
    steps
}

fn describe(
    step: &Step,
    View {
        claim,
        volume,
        rules,
        ..
    }: &View,
) -> Option<String> {
    let volume = &volume.name;
    Some(match step {
        Step::Done | Step::Wait(_) | Step::FindClass(_) => return None,
        Step::Stopped(_, message) => format!("Would warn: {message}"),
        Step::Begin { edit, .. } => {
            match edit.modify.as_ref().and_then(|it| it.underway.as_ref()) {
                Some(underway) => format!(
                    "Would mark the PVC as modifying to class {}",
                    underway.target
                ),
                None => format!(
                    "Would mark the PVC as resizing to {}",
                    edit.resize.as_ref()?.allocated.unwrap_or(claim.request)
                ),
            }
        }
        Step::Call {
            call: Call::Expand(size),
            ..
        } if rules.expansion == Expansion::NodeOnly => {
            format!("Would ask kubelet to grow volume {volume} to {size}")
        }
        Step::Call {
            call: Call::Expand(size),
            ..
        } => {
            format!("Would call ControllerExpandVolume to grow volume {volume} to {size}")
        }
        Step::Call {
            call: Call::Modify(class),
            ..
        } => {
            format!(
                "Would call ControllerModifyVolume to give volume {volume} the class {}",
                class.name
            )
        }
        Step::WriteVolume { edit, .. } => match edit {
            VolumeEdit::Resize { capacity, .. } => {
                format!("Would set the capacity of volume {volume} to {capacity}")
            }
            VolumeEdit::DropPreResize => {
                format!("Would remove the pre-resize annotation from volume {volume}")
            }
            VolumeEdit::SetClass(class) => {
                format!("Would set the class of volume {volume} to {class}")
            }
        },
        Step::Record { edit, .. } if !edit.changes(claim) => return None,
        Step::Record {
            notice: Some(notice),
            ..
        } => format!("Would record {} on the PVC", notice.reason),
        Step::Record { edit, .. } if edit.modify.is_some() => {
            format!(
                "Would mark the PVC as waiting for class {}",
                claim.attributes_class.as_deref()?
            )
        }
        Step::Record { .. } => "Would clear what a finished resize left on the PVC".into(),
    })
}
