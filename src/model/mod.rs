//! What the resizer knows of the cluster, as small plain values. No I/O and no clock.

mod affinity;
mod backoff;
mod cause;
mod claim;
mod class;
mod condition;
mod disk;
mod failure;
#[cfg(test)]
pub mod fixtures;
pub mod go;
mod identity;
pub mod in_tree;
pub mod json;
mod notice;
mod operation;
mod pod;
mod priority;
mod quantity;
mod scope;
pub mod text;
mod volume;
pub mod wording;

pub use affinity::{Affinity, Node, Requirement, SelectorTerm};
pub use backoff::{Backoff, Delay, Fingerprint, LASTING, Pace};
pub use cause::{Cause, FailureKind, is_refusal};
pub use claim::{
    Claim, ClaimEdit, Modification, ModifyState, ModifyStatus, ResizeState, ResizeStatus,
};
pub use class::{AttributesClass, AttributesClasses};
pub use condition::{Condition, ConditionKind, Conditions};
pub use disk::{Access, AccessModes, Disk, MountOptions, SecretRef, Secrets, Sharing};
pub use failure::{Code, Failure};
pub use identity::{ObjectKey, Uid, Version, parse_name};
pub use notice::{InvolvedObject, Notice, Reason};
pub use operation::{Operation, PerOperation};
pub use pod::{Pod, PodIndex, Usage};
pub use priority::Priority;
pub use quantity::{Quantity, QuantityError};
pub use scope::Scope;
pub use volume::{ClaimRef, Volume, VolumeEdit};

/// Annotations that kubelet and other controllers read or write.
pub mod annotation {
    pub const STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
    pub const STORAGE_RESIZER: &str = "volume.kubernetes.io/storage-resizer";
    pub const NODE_EXPANSION_NOT_REQUIRED: &str =
        "volume.kubernetes.io/node-expansion-not-required";
    pub const PRE_RESIZE_CAPACITY: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
    pub const MODIFY_SECRET_NAME: &str = "volume.kubernetes.io/controller-modify-secret-name";
    pub const MODIFY_SECRET_NAMESPACE: &str =
        "volume.kubernetes.io/controller-modify-secret-namespace";
}
