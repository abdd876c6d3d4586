//! What the resizer tells users, in events.

use super::{Claim, ObjectKey, Uid};
use std::sync::Arc;

/// An event's `reason`. Operators match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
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
    VolumeAutoscaled,
    VolumeCannotGrow,
    InvalidAnnotation,
}

impl Reason {
    pub(crate) fn is_warning(self) -> bool {
        matches!(
            self,
            Self::VolumeResizeFailed
                | Self::VolumeModifyFailed
                | Self::VolumeCannotGrow
                | Self::InvalidAnnotation
        )
    }

    pub fn because(self, message: impl Into<String>) -> Notice {
        Notice {
            reason: self,
            message: message.into(),
            annotations: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notice {
    pub reason: Reason,
    pub message: String,
    /// For its event.
    pub annotations: Vec<(&'static str, String)>,
}

/// The object that an event is about, and who reports it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InvolvedObject {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub key: ObjectKey,
    pub uid: Uid,
    pub component: Arc<str>,
}

impl InvolvedObject {
    pub fn claim(claim: &Claim, component: Arc<str>) -> Self {
        Self {
            api_version: "v1",
            kind: "PersistentVolumeClaim",
            key: claim.key.clone(),
            uid: claim.uid.clone(),
            component,
        }
    }

    pub fn lease(namespace: &str, name: &str, uid: Uid, component: Arc<str>) -> Self {
        Self {
            api_version: "coordination.k8s.io/v1",
            kind: "Lease",
            key: ObjectKey::new(namespace, name),
            uid,
            component,
        }
    }
}
