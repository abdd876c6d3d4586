//! What the resizer tells users, in events.

use std::fmt;

/// An event's `reason`. Operators match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Resizing,
    FileSystemResizeRequired,
    VolumeResizeSuccessful,
    VolumeResizeFailed,
    VolumeModify,
    VolumeModifySuccessful,
    VolumeModifyFailed,
    VolumeModifyCanceled,
    LeaderElection,
}

impl Reason {
    pub fn is_warning(self) -> bool {
        matches!(self, Self::VolumeResizeFailed | Self::VolumeModifyFailed)
    }

    pub fn because(self, message: impl Into<String>) -> Notice {
        Notice {
            reason: self,
            message: message.into(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notice {
    pub reason: Reason,
    pub message: String,
}
