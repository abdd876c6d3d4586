//! The next thing that one operation on one claim needs.

use super::{Goal, Memory, Placement, View, expand, modify};
use crate::model::{ClaimEdit, Class, Notice, Quantity, Reason, VolumeEdit};
use std::{sync::Arc, time::Instant};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Done,
    Wait(Wait),
    /// Stopped until something else changes. The claim is told why.
    Blocked(Blocker, String),
    /// Asks the API server for a class that the cache may not have seen yet.
    FindClass(String),
    /// `needs_live` marks an edit that only the claim justifies: the volume's own precondition does not cover it.
    WriteVolume {
        edit: VolumeEdit,
        needs_live: bool,
    },
    /// Marks the claim before a call. With `new_target`, no earlier call can still be running for it.
    Begin {
        edit: ClaimEdit,
        new_target: bool,
    },
    Call {
        call: Call,
        goal: Goal,
        notice: Option<Notice>,
    },
    /// Ends an attempt. The notice follows the write.
    Record {
        edit: ClaimEdit,
        notice: Option<Notice>,
    },
}

impl Step {
    /// Ends an attempt whose answer no longer applies.
    pub fn nothing_to_record() -> Self {
        Self::Record { edit: ClaimEdit::default(), notice: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Driver,
    Node,
    PodList,
    Retry(Instant),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    Pod(String),
    Class(String),
    /// The request, the volume or the deployment must change.
    Unsupported,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Expand(Quantity),
    Modify(Arc<Class>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Expand,
    Modify,
}

impl Operation {
    pub const BOTH: [Self; 2] = [Self::Expand, Self::Modify];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Expand => "expand",
            Self::Modify => "modify",
        }
    }

    pub fn next(self, view: &View, memory: &Memory) -> Step {
        let step = match self {
            Self::Expand => expand::next(view, memory),
            Self::Modify => modify::next(view, memory),
        };
        match (view.placement, step) {
            (Placement::Here, step) => step,
            (Placement::Unpinned, Step::Begin { .. } | Step::Call { .. } | Step::FindClass(_)) => {
                let volume = &view.volume.name;
                let cause = "so a resizer that runs with --node-deployment leaves it alone";
                Step::Blocked(Blocker::Unsupported, format!("volume {volume:?} has no node affinity, {cause}"))
            }
            (Placement::Unpinned | Placement::Elsewhere, _) => Step::Done,
        }
    }

    pub fn warning(self, message: impl Into<String>) -> Notice {
        match self {
            Self::Expand => Reason::VolumeResizeFailed.because(message),
            Self::Modify => Reason::VolumeModifyFailed.because(message),
        }
    }
}
