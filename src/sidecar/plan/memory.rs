//! What one Term remembers about one operation on one claim.

use crate::model::{Delay, Failure, FailureKind, Fingerprint, Operation, Quantity, Uid};

/// The default is what a new leader knows: nothing, so work found in progress is uncertain.
#[derive(Clone, Debug, Default)]
pub(crate) struct Memory {
    /// What the call in flight depends on, and the volume that it is about.
    pub calling: Option<(Fingerprint, Uid)>,
    /// An answer that is not on the claim yet, and the volume that it is about.
    pub answer: Option<(Uid, Answer)>,
    /// No earlier call can still be running, so the target may change.
    pub certain: bool,
    /// The last answer, if it was a failure.
    pub failure: Option<Failure>,
    /// The last answer said that the volume is in use, and it was to a call with these inputs.
    pub in_use: Option<Fingerprint>,
    /// This API server was seen to drop `allocatedResourceStatuses`, so only conditions show
    /// progress. It drops `allocatedResources` too, unless the claim has it already.
    pub untracked: bool,
    /// The class that a live read has already failed to find.
    pub missing_class: Option<String>,
    /// The back-off after the driver's last failure.
    pub delay: Option<Delay>,
    /// The back-off after its last success, should kubelet refuse that and send the claim back.
    pub node_round: Option<Delay>,
}

impl Memory {
    /// Whether a call is in flight, or its answer is not recorded yet.
    pub(crate) fn is_mid_attempt(&self) -> bool {
        self.calling.is_some() || self.answer.is_some()
    }

    pub(crate) fn holds_success(&self) -> bool {
        self.answer
            .as_ref()
            .is_some_and(|(_, answer)| answer.failure_kind().is_none())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Expand {
        target: Quantity,
        result: Result<Grown, Failure>,
    },
    Modify {
        class: String,
        result: Result<(), Failure>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grown {
    pub capacity: Quantity,
    pub node_must_act: bool,
}

impl Answer {
    pub fn expanded(target: Quantity, result: Result<Grown, Failure>) -> Self {
        let result = match result {
            Ok(grown) if grown.capacity < target => Err(Failure::TooSmall {
                target,
                answer: grown.capacity,
            }),
            other => other,
        };
        Self::Expand { target, result }
    }

    pub fn operation(&self) -> Operation {
        match self {
            Self::Expand { .. } => Operation::Expand,
            Self::Modify { .. } => Operation::Modify,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Expand { result, .. } => result.as_ref().err(),
            Self::Modify { result, .. } => result.as_ref().err(),
        }
    }

    pub(crate) fn failure_kind(&self) -> Option<FailureKind> {
        self.failure().map(|failure| failure.kind(self.operation()))
    }

    /// Keeps the wording of an `earlier` failure that this one only repeats, so that a new request
    /// id makes no new event and no write.
    pub(crate) fn worded_as(&mut self, earlier: &Failure) {
        let (Self::Expand {
            result: Err(failure),
            ..
        }
        | Self::Modify {
            result: Err(failure),
            ..
        }) = self
        else {
            return;
        };
        if failure.repeats(earlier) {
            failure.clone_from(earlier);
        }
    }
}
