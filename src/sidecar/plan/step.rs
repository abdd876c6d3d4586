//! The next thing that one operation on one claim needs.

use super::{Memory, Placement, View, expand, modify};
use crate::model::{
    AttributesClass, ClaimEdit, Fingerprint, Notice, Operation, Quantity, VolumeEdit,
    wording::UNPINNED,
};
use std::{sync::Arc, time::Instant};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Done,
    Wait(Wait),
    /// Until something else changes. The claim is told why.
    Stopped(Blocker, String),
    /// Asks the API server for a class that the cache may not have seen yet.
    FindClass(String),
    /// With `needs_live_claim`, the claim is read first: the write's precondition covers only the
    /// volume.
    WriteVolume {
        edit: VolumeEdit,
        needs_live_claim: bool,
    },
    /// Marks the claim before a call. With `new_target`, no earlier call can still be running for
    /// it.
    Begin {
        edit: ClaimEdit,
        new_target: bool,
    },
    Call {
        call: Call,
        inputs: Fingerprint,
        notice: Option<Notice>,
    },
    /// Ends an attempt. The notice follows the write.
    Record {
        edit: ClaimEdit,
        notice: Option<Notice>,
    },
}

impl Step {
    pub(crate) fn next(operation: Operation, view: &View, memory: &Memory) -> Self {
        let step = match operation {
            Operation::Expand => expand::next(view, memory),
            Operation::Modify => modify::next(view, memory),
        };
        if view.claim.deleted {
            // The disk has changed all the same, so its volume must still say so.
            return match step {
                _ if !memory.is_mid_attempt() => Self::Done,
                Self::Record { .. } => Self::nothing_to_record(),
                step => step,
            };
        }
        match (view.placement, step) {
            (Placement::Here, step) => step,
            (Placement::Unpinned, Self::Begin { .. } | Self::Call { .. } | Self::FindClass(_)) => {
                let volume = &view.volume.name;
                Self::Stopped(
                    Blocker::Unsupported,
                    format!("volume {volume:?} {UNPINNED}"),
                )
            }
            (_, step) if memory.is_mid_attempt() => step,
            (Placement::Unpinned | Placement::Elsewhere, _) => Self::Done,
        }
    }

    /// Whether it needs no request and no call.
    pub(crate) fn is_idle(&self) -> bool {
        matches!(self, Self::Done | Self::Wait(_) | Self::Stopped(..))
    }

    /// Ends an attempt whose answer no longer applies.
    pub(crate) fn nothing_to_record() -> Self {
        Self::Record {
            edit: ClaimEdit::default(),
            notice: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wait {
    Driver,
    Node,
    PodList,
    ClassList,
    Retry(Instant),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Blocker {
    Pod(String),
    AttributesClass(String),
    /// The request, the volume or the deployment must change.
    Unsupported,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Expand(Quantity),
    Modify(Arc<AttributesClass>),
}

impl Call {
    pub fn operation(&self) -> Operation {
        match self {
            Self::Expand(_) => Operation::Expand,
            Self::Modify(_) => Operation::Modify,
        }
    }
}
