//! Where an operation stands, as far as the claim and the volume show.
//! It asks the controller's own decision code, so a report cannot follow other rules than the
//! controller does.

use super::{Blocker, Memory, Step, View, Wait, expand};
use crate::model::{
    Cause, Claim, Code, Condition, ConditionKind::*, ModifyState, Operation, ResizeState,
    VolumeEdit, is_refusal, wording,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
pub enum Stage {
    /// No resizer has taken it up yet.
    Queued,
    InProgress,
    /// The driver failed, and is being asked again.
    Retrying,
    InUse,
    Infeasible,
    ClassMissing,
    NodePending,
    /// Kubelet failed, and is trying again.
    NodeFailing,
    NodeInfeasible,
    /// The resizer's last try was refused, or no resizer may act on the claim yet.
    Blocked,
    /// The request, the volume or the deployment must change.
    Unsupported,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Assessment {
    pub stage: Stage,
    /// The pod or the class that it waits for.
    pub subject: Option<String>,
    /// The driver's, kubelet's or resizer's own words.
    pub message: Option<String>,
    /// The likeliest, of the failure that it is stuck on, if there is one.
    pub cause: Option<Cause>,
    /// Since when, in Unix seconds.
    pub since: Option<i64>,
}

impl Stage {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Assessment {
    /// `None` if the operation has nothing left to do.
    pub(crate) fn of(operation: Operation, view: &View) -> Option<Self> {
        let claim = view.claim;
        let (marker, error) = match operation {
            Operation::Expand => (
                claim.resize.conditions.get(Resizing),
                claim.resize.conditions.get(ControllerResizeError),
            ),
            Operation::Modify => (
                claim.modify.conditions.get(ModifyingVolume),
                claim.modify.conditions.get(ModifyVolumeError),
            ),
        };
        let code = error.and_then(|error| error.reason.parse().ok());
        let failure = error.map(|error| after_failure(operation, code, &error.message));
        let is_in_use = match failure {
            Some((_, Cause::Unknown)) => {
                code == Some(Code::FailedPrecondition) && view.rules.wait_for_pods
            }
            other => other.is_some_and(|(_, cause)| cause == Cause::InUse),
        };
        let memory = Memory {
            // Only a final answer leaves this condition on an expansion, or one that says busy.
            certain: error.is_some_and(|it| !wording::is_busy(&it.message))
                && operation == Operation::Expand,
            in_use: is_in_use.then(|| expand::inputs(view)),
            // An API server that kept the state would have stored it with this condition.
            untracked: claim.resize.conditions.has(Resizing) && claim.resize.state.is_none(),
            ..Memory::default()
        };
        let at = |stage, cause, condition: Option<&Condition>| Self {
            stage,
            cause,
            subject: None,
            message: condition
                .map(|condition| condition.message.clone())
                .filter(|message| !message.is_empty()),
            since: condition
                .and_then(|condition| condition.since)
                .or(claim.changed),
        };
        let node_error = claim.resize.conditions.get(NodeResizeError);
        let at_node = |stage| {
            at(
                stage,
                node_error.map(|error| node_cause(&error.message)),
                node_error,
            )
        };
        let node_refused = operation == Operation::Expand
            && claim.resize.state == Some(ResizeState::NodeResizeInfeasible);

        Some(match Step::next(operation, view, &memory) {
            Step::Done | Step::Record { .. } => return None,
            Step::WriteVolume {
                edit: VolumeEdit::DropPreResize,
                ..
            } if claim.request <= claim.resize.capacity => return None,
            Step::Stopped(Blocker::Pod(pod), _) => Self {
                subject: Some(pod),
                ..at(Stage::InUse, Some(Cause::InUse), error)
            },
            Step::Stopped(Blocker::AttributesClass(class), _) | Step::FindClass(class) => Self {
                subject: Some(class),
                ..at(Stage::ClassMissing, None, None)
            },
            Step::Stopped(Blocker::Unsupported, message) => {
                let cause = wording::cause(&message).unwrap_or(Cause::Unsupported);
                Self {
                    message: Some(message),
                    ..at(Stage::Unsupported, Some(cause), None)
                }
            }
            Step::Begin {
                new_target: false, ..
            } if node_refused => at_node(Stage::NodeInfeasible),
            Step::Begin { .. } | Step::WriteVolume { .. } | Step::Wait(Wait::ClassList) => {
                at(Stage::Queued, None, None)
            }
            Step::Wait(Wait::Node) if node_error.is_some() => at_node(Stage::NodeFailing),
            Step::Wait(Wait::Node) => at(
                Stage::NodePending,
                None,
                claim.resize.conditions.get(FileSystemResizePending),
            ),
            Step::Call { .. } | Step::Wait(_) => match failure {
                // Upstream's error condition has no `reason`, and with recovery off none is
                // written. So the claim's infeasible state decides.
                None | Some((Stage::Retrying, Cause::Unknown))
                    if is_marked_infeasible(operation, claim) =>
                {
                    at(Stage::Infeasible, Some(Cause::Unknown), error)
                }
                Some((stage, cause)) => at(stage, Some(cause), error),
                None => at(Stage::InProgress, None, marker),
            },
        })
    }
}

/// Where an operation stands after a call failed with this code and message.
pub(crate) fn after_failure(
    operation: Operation,
    code: Option<Code>,
    message: &str,
) -> (Stage, Cause) {
    let cause = Cause::of(code, message);
    let is_refused = wording::codes(message)
        .chain(code)
        .any(|code| is_refusal(operation, code));
    (
        if cause.is_permanent(is_refused) {
            Stage::Infeasible
        } else {
            Stage::Retrying
        },
        cause,
    )
}

/// On the node, CSI gives FailedPrecondition only one meaning.
pub(crate) fn node_cause(message: &str) -> Cause {
    let is_in_use = wording::codes(message).any(|code| code == Code::FailedPrecondition);
    if is_in_use {
        Cause::InUse
    } else {
        Cause::of(None, message)
    }
}

fn is_marked_infeasible(operation: Operation, claim: &Claim) -> bool {
    match operation {
        Operation::Expand => claim.resize.state == Some(ResizeState::ControllerResizeInfeasible),
        Operation::Modify => claim
            .modify
            .underway
            .as_ref()
            .is_some_and(|it| it.state == ModifyState::Infeasible),
    }
}

#[cfg(test)]
mod tests;
