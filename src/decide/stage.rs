//! Where an operation stands, as far as the claim and the volume show.
//! It asks the controller's own decision code, so a report cannot follow other rules than the controller does.

use super::{Blocker, Call, Memory, Step, View, Wait, wording::Topic};
use crate::model::{
    Claim, Code, Condition, ConditionKind::*, ModifyState, Operation, ResizeState, VolumeEdit,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The resizer's last try was refused for a cause that may pass.
    Blocked,
    /// The request, the volume or the deployment must change.
    Unsupported,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assessment {
    pub stage: Stage,
    /// The pod or the class that it waits for.
    pub subject: Option<String>,
    /// The driver's, kubelet's or resizer's own words.
    pub message: Option<String>,
    /// Since when, in Unix seconds.
    pub since: Option<i64>,
}

impl Stage {
    pub const ALL: [Self; 11] = {
        use Stage::*;
        [
            Queued,
            InProgress,
            Retrying,
            InUse,
            Infeasible,
            ClassMissing,
            NodePending,
            NodeFailing,
            NodeInfeasible,
            Blocked,
            Unsupported,
        ]
    };

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "Queued",
            Self::InProgress => "InProgress",
            Self::Retrying => "Retrying",
            Self::InUse => "InUse",
            Self::Infeasible => "Infeasible",
            Self::ClassMissing => "ClassMissing",
            Self::NodePending => "NodePending",
            Self::NodeFailing => "NodeFailing",
            Self::NodeInfeasible => "NodeInfeasible",
            Self::Blocked => "Blocked",
            Self::Unsupported => "Unsupported",
        }
    }
}

impl Assessment {
    /// Takes in the latest Warning since the stage began. An uncertain failure, any failure with recovery turned off,
    /// and what only the running resizer can know are told in events alone.
    pub fn warned(&mut self, operation: Operation, claim: &Claim, warning: String) {
        let topic = Topic::of(&warning);
        let infeasible = matches!(topic, Topic::Driver(code) if Code::INFEASIBLE.contains(&code));
        // Event times are whole seconds, so a driver's failure may be from just before the request
        // was changed. It is ignored where the claim's own status contradicts it.
        self.stage = match self.stage {
            Stage::Queued => match topic {
                Topic::Capability => Stage::Unsupported,
                Topic::Driver(_) => return,
                Topic::Other => Stage::Blocked,
            },
            Stage::InProgress if infeasible && operation == Operation::Expand => {
                match claim.resize.state {
                    Some(_) => return,
                    None => Stage::Infeasible,
                }
            }
            Stage::InProgress => Stage::Retrying,
            _ => return,
        };
        self.message = Some(warning);
    }

    /// `None` if the operation has nothing left to do.
    pub fn of(operation: Operation, view: &View) -> Option<Self> {
        let claim = view.claim;
        let error = match operation {
            Operation::Expand => claim.resize.conditions.get(ControllerResizeError),
            Operation::Modify => claim.modify.conditions.get(ModifyVolumeError),
        };
        let memory = Memory {
            // Only a final answer leaves this condition on an expansion.
            certain: error.is_some() && operation == Operation::Expand,
            in_use: error
                .is_some_and(|error| Code::parse(&error.reason) == Some(Code::FailedPrecondition)),
            // An API server that kept the state would have stored it with this condition.
            untracked: claim.resize.conditions.has(Resizing) && claim.resize.state.is_none(),
            ..Memory::default()
        };
        let at = |stage, condition: Option<&Condition>| Self {
            stage,
            subject: None,
            message: condition
                .map(|condition| condition.message.clone())
                .filter(|message| !message.is_empty()),
            since: condition
                .and_then(|condition| condition.since)
                .or(claim.changed),
        };
        let node_error = claim.resize.conditions.get(NodeResizeError);
        let node_refused = operation == Operation::Expand
            && claim.resize.state == Some(ResizeState::NodeResizeInfeasible);

        Some(match Step::next(operation, view, &memory) {
            Step::Done | Step::Record { .. } => return None,
            Step::WriteVolume {
                edit: VolumeEdit::DropPreResize,
                ..
            } if claim.request <= claim.resize.capacity => {
                return None;
            }
            Step::Blocked(Blocker::Pod(pod), _) => Self {
                subject: Some(pod),
                ..at(Stage::InUse, error)
            },
            Step::Blocked(Blocker::Class(class), _) | Step::FindClass(class) => Self {
                subject: Some(class),
                ..at(Stage::ClassMissing, None)
            },
            Step::Blocked(Blocker::Unsupported, message) => Self {
                message: Some(message),
                ..at(Stage::Unsupported, None)
            },
            Step::Begin {
                new_target: false, ..
            } if node_refused => at(Stage::NodeInfeasible, node_error),
            Step::Begin { .. } | Step::WriteVolume { .. } | Step::Wait(Wait::ClassList) => {
                at(Stage::Queued, None)
            }
            Step::Wait(Wait::Node) if node_error.is_some() => at(Stage::NodeFailing, node_error),
            Step::Wait(Wait::Node) => at(
                Stage::NodePending,
                claim.resize.conditions.get(FileSystemResizePending),
            ),
            Step::Call { call, .. } if is_infeasible(view, &call, error) => {
                at(Stage::Infeasible, error)
            }
            Step::Call { .. } | Step::Wait(_) => match (error, operation) {
                (Some(_), _) => at(Stage::Retrying, error),
                (None, Operation::Expand) => {
                    at(Stage::InProgress, claim.resize.conditions.get(Resizing))
                }
                (None, Operation::Modify) => at(
                    Stage::InProgress,
                    claim.modify.conditions.get(ModifyingVolume),
                ),
            },
        })
    }
}

fn is_infeasible(View { claim, .. }: &View, call: &Call, error: Option<&Condition>) -> bool {
    match (call, &claim.resize.state) {
        (Call::Modify(_), _) => claim
            .modify
            .underway
            .as_ref()
            .is_some_and(|it| it.state == ModifyState::Infeasible),
        (Call::Expand(_), Some(state)) => *state == ResizeState::ControllerResizeInfeasible,
        // Where the API server drops the state, the condition's reason is all there is.
        (Call::Expand(_), None) => error
            .and_then(|error| Code::parse(&error.reason))
            .is_some_and(|code| Code::INFEASIBLE.contains(&code)),
    }
}
