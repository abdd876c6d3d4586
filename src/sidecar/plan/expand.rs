//! Expansion: mark the claim, call the driver, write the volume, record the result on the claim.

use super::{
    Answer, Blocker, Call, Expansion, Grown, Memory, Step, View, Wait,
    target::{self, Target},
};
use crate::model::{
    ConditionKind::*,
    Failure, FailureKind, Fingerprint, Operation, Quantity, Reason, ResizeState, ResizeStatus,
    Usage, Volume, VolumeEdit,
    wording::{CANNOT_EXPAND, OFFLINE_ONLY},
};

const NODE_STEP_MESSAGE: &str =
    "Waiting for user to (re-)start a pod to finish file system resize of volume on node.";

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
    if let Some((about, Answer::Expand { target, result })) = &memory.answer {
        return match result {
            _ if *about != volume.uid => Step::nothing_to_record(),
            Ok(grown) => record_growth(view, memory, *target, *grown),
            Err(failure) => record_failure(view, memory, *target, failure),
        };
    }
    if !volume.serves(claim, Operation::Expand) {
        return Step::Done;
    }
    if let Some(step) = drop_spent_annotation(view) {
        return step;
    }
    if claim.request <= claim.resize.capacity {
        return clear_leftover_marks(view);
    }
    match target::choose(claim, volume, rules.expansion, memory) {
        Target::Size(target) => pursue(view, memory, target),
        Target::WaitForNode => Step::Wait(Wait::Node),
        Target::UnknownState(state) => {
            unsupported(view, &format!("the PVC is in the unknown state {state:?}"))
        }
    }
}

/// The text of a `VolumeResizeFailed` event.
pub(crate) fn failure_message(volume: &Volume, cause: &impl std::fmt::Display) -> String {
    format!(
        "resize volume {:?} by resizer {:?} failed: {cause}",
        volume.name, volume.driver
    )
}

/// Whether the claim carries the allocation and the state, and not only conditions.
/// One that has an allocation must keep getting both, or kubelet refuses it.
fn is_tracked(view: &View, memory: &Memory) -> bool {
    !memory.untracked && (view.rules.recover || view.claim.resize.allocated.is_some())
}

fn unsupported(view: &View, cause: &str) -> Step {
    Step::Stopped(Blocker::Unsupported, failure_message(view.volume, &cause))
}

/// The pre-resize annotation must go once the node has acted. Otherwise the next resize would
/// think that it still owes a node step.
fn drop_spent_annotation(View { claim, volume, .. }: &View) -> Option<Step> {
    let status = &claim.resize;
    let reached_volume = status.capacity >= volume.capacity && !claim.is_placeholder();
    // Kubelet records the allocation, which stays below a volume that was rounded up.
    let reached_allocation = status
        .allocated
        .is_some_and(|allocated| status.capacity >= allocated)
        && target::state(claim, volume).is_none()
        && !status.conditions.has(Resizing)
        && !status.conditions.has(FileSystemResizePending);
    // Capacity only grows, so even a stale claim proves `reached_volume`. A stale allocation
    // could hide a newer resize, and a placeholder proves nothing, so those are read first.
    let step = Step::WriteVolume {
        edit: VolumeEdit::DropPreResize,
        needs_live_claim: !reached_volume,
    };
    (volume.pre_resize && (reached_volume || reached_allocation || claim.is_placeholder()))
        .then_some(step)
}

/// An older kubelet does not clear our state. If it finishes when no leader remembers the call,
/// nothing else would.
fn clear_leftover_marks(View { claim, volume, .. }: &View) -> Step {
    let mut status = claim.resize.clone();
    let is_marked = status
        .state
        .as_ref()
        .is_some_and(ResizeState::is_at_controller);
    if is_marked && target::state(claim, volume).is_none() {
        status.state = None;
        status.conditions.clear();
        return Step::Record {
            edit: status.into(),
            notice: None,
        };
    }
    Step::Done
}

fn pursue(view: &View, memory: &Memory, target: Quantity) -> Step {
    let View {
        claim,
        volume,
        rules,
        ..
    } = view;
    if rules.expansion == Expansion::Unsupported {
        return unsupported(view, CANNOT_EXPAND);
    }
    if target.bytes().is_none() {
        return unsupported(
            view,
            &format!(
                "the request exceeds the {} bytes that CSI can express",
                i64::MAX
            ),
        );
    }
    let node_refused = target::state(claim, volume) == Some(&ResizeState::NodeResizeInfeasible);
    if node_refused && rules.expansion == Expansion::NodeOnly && volume.capacity > claim.request {
        // No disk has this capacity: it was copied from the old request. It is lowered before
        // the state changes, so that the next leader still lowers it after a crash.
        let edit = VolumeEdit::Resize {
            capacity: claim.request,
            pre_resize: None,
        };
        return Step::WriteVolume {
            edit,
            needs_live_claim: true,
        };
    }
    let inputs = inputs(view);
    let round = memory.node_round.filter(|_| node_refused);
    if let Some(until) = round.and_then(|it| it.until(inputs, view.now)) {
        return Step::Wait(Wait::Retry(until));
    }
    let marked = mark(view, memory, target, inputs);
    if marked != claim.resize {
        let new_target = target == claim.request && claim.resize.allocated != Some(target);
        return Step::Begin {
            edit: marked.into(),
            new_target,
        };
    }
    wait_before_call(view, memory, inputs).unwrap_or_else(|| {
        let notice = Reason::Resizing.because(format!(
            "External resizer is resizing volume {}",
            volume.name
        ));
        Step::Call {
            call: Call::Expand(target),
            inputs,
            notice: Some(notice),
        }
    })
}

/// What a call depends on. If that changes, neither a back-off nor a pod holds the next one up.
pub(crate) fn inputs(View { claim, volume, .. }: &View) -> Fingerprint {
    // A new class can lift a refusal, as when the size needs more IOPS.
    Fingerprint::of((
        claim.request,
        &volume.uid,
        &volume.disk,
        &claim.modify.current,
    ))
}

/// The status that must be stored before the driver is asked for `target`.
fn mark(view: &View, memory: &Memory, target: Quantity, inputs: Fingerprint) -> ResizeStatus {
    let mut status = view.claim.resize.clone();
    let is_retry = match status.allocated {
        Some(allocated) => allocated == target,
        None => {
            !status.conditions.has(FileSystemResizePending)
                && memory.delay.is_none_or(|delay| delay.is_for(inputs))
        }
    };
    if !is_retry {
        status.conditions.clear();
    }
    if !status.conditions.has(Resizing) {
        status.conditions.set(Resizing, "", "");
    }
    status.node_expansion_not_required = false;
    let tracked = is_tracked(view, memory);
    if tracked
        && !(is_retry
            && status
                .state
                .as_ref()
                .is_some_and(ResizeState::is_at_controller))
    {
        status.state = Some(ResizeState::ControllerResizeInProgress);
    }
    if tracked || status.allocated.is_some() {
        status.allocated = Some(target);
    }
    status
}

fn wait_before_call(view: &View, memory: &Memory, inputs: Fingerprint) -> Option<Step> {
    match &view.usage {
        Usage::ByPod(pod) if memory.in_use == Some(inputs) => {
            let claim = &view.claim.key;
            let driver = &view.volume.driver;
            let message =
                format!("Unable to expand {claim} because CSI driver {driver} {OFFLINE_ONLY}");
            Some(Step::Stopped(Blocker::Pod(pod.clone()), message))
        }
        Usage::Unknown if memory.in_use == Some(inputs) => Some(Step::Wait(Wait::PodList)),
        _ => memory
            .delay?
            .until(inputs, view.now)
            .map(|until| Step::Wait(Wait::Retry(until))),
    }
}

/// Whether the claim still shows the attempt that asked for `target`.
fn awaits_answer(status: &ResizeStatus, target: Quantity) -> bool {
    let by_conditions =
        status.conditions.has(Resizing) && !status.conditions.has(FileSystemResizePending);
    status.allocated.is_none_or(|allocated| allocated == target)
        && status
            .state
            .as_ref()
            .map_or(by_conditions, ResizeState::is_at_controller)
}

fn record_growth(view: &View, memory: &Memory, target: Quantity, grown: Grown) -> Step {
    let View {
        claim,
        volume,
        rules,
        ..
    } = view;
    let mut status = claim.resize.clone();
    let finished = status.capacity >= target;
    // Some drivers ask for the node only in their first answer, so an earlier request still counts.
    let node_owed = grown.node_must_act
        || view.owes_node_step
        || volume.pre_resize
        || status.conditions.has(FileSystemResizePending);

    let annotate = node_owed && !finished && rules.annotate && !volume.pre_resize;
    if annotate || grown.capacity > volume.capacity {
        let capacity = if grown.capacity > volume.capacity {
            grown.capacity
        } else {
            volume.capacity
        };
        let edit = VolumeEdit::Resize {
            capacity,
            pre_resize: annotate.then_some(status.capacity),
        };
        return Step::WriteVolume {
            edit,
            needs_live_claim: false,
        };
    }
    if status
        .allocated
        .is_some_and(|allocated| allocated != target)
    {
        return Step::nothing_to_record();
    }

    if finished {
        // An older kubelet needed only the volume, or a write that seemed to fail has landed.
        status.conditions.clear();
        status.state = None;
    } else if !awaits_answer(&status, target) {
        // Our write has already landed, or an administrator has cleared the status. In the
        // second case the next attempt sets it again.
    } else if node_owed {
        hand_to_node(&mut status, rules.recover, is_tracked(view, memory));
    } else {
        status.capacity = grown.capacity;
        status.conditions.clear();
        status.state = None;
        status.node_expansion_not_required = rules.recover;
    }
    let notice = if node_owed {
        Reason::FileSystemResizeRequired.because("Require file system resize of volume on node")
    } else {
        Reason::VolumeResizeSuccessful.because("Resize volume succeeded")
    };
    let happened = status.capacity >= target || status.conditions.has(FileSystemResizePending);
    Step::Record {
        edit: status.into(),
        notice: happened.then_some(notice),
    }
}

fn hand_to_node(status: &mut ResizeStatus, recover: bool, tracked: bool) {
    if !recover {
        status.conditions.clear();
    }
    status.conditions.remove(ControllerResizeError);
    status
        .conditions
        .set(FileSystemResizePending, "", NODE_STEP_MESSAGE);
    if tracked {
        status.state = Some(ResizeState::NodeResizePending);
    }
}

fn record_failure(view: &View, memory: &Memory, target: Quantity, failure: &Failure) -> Step {
    let mut status = view.claim.resize.clone();
    if !awaits_answer(&status, target) || status.capacity >= target {
        return Step::nothing_to_record();
    }
    let (state, is_final) = match failure.kind(Operation::Expand) {
        FailureKind::Infeasible => (Some(ResizeState::ControllerResizeInfeasible), true),
        FailureKind::InUse | FailureKind::Final | FailureKind::Busy => (None, true),
        FailureKind::Uncertain => (Some(ResizeState::ControllerResizeInProgress), false),
        FailureKind::Unsent => (None, false),
    };
    if is_tracked(view, memory) {
        status.state = state.or(status.state);
    }
    if is_final && view.rules.recover {
        let message = format!("failed to expand pvc with {failure}");
        status
            .conditions
            .set(ControllerResizeError, &failure.reason(), &message);
    }
    Step::Record {
        edit: status.into(),
        notice: None,
    }
}
