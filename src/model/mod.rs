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
pub(crate) mod fixtures;
pub(crate) mod go;
mod identity;
pub mod in_tree;
pub(crate) mod json;
mod notice;
mod operation;
mod pod;
mod priority;
pub(crate) mod quantity;
mod scope;
pub(crate) mod text;
mod volume;
pub(crate) mod wording;

pub(crate) use affinity::{Affinity, Node, Requirement, SelectorTerm};
pub(crate) use backoff::{Backoff, Delay, Fingerprint, LASTING, Pace};
pub(crate) use cause::{Cause, FailureKind, is_refusal};
pub use claim::{Claim, Modification, ModifyState, ResizeState, ResizeStatus};
pub(crate) use claim::{ClaimEdit, ModifyStatus};
pub use class::AttributesClass;
pub(crate) use class::AttributesClasses;
pub(crate) use condition::Conditions;
pub use condition::{Condition, ConditionKind};
pub use disk::Disk;
pub(crate) use disk::{Access, AccessModes, MountOptions, SecretRef, Secrets, Sharing};
pub use failure::{Code, Failure};
pub(crate) use identity::parse_name;
pub use identity::{ObjectKey, Uid, Version};
pub(crate) use notice::{InvolvedObject, Notice, Reason};
pub(crate) use operation::{Operation, PerOperation};
pub(crate) use pod::{Pod, PodIndex, Usage};
pub(crate) use priority::Priority;
pub use quantity::Quantity;
pub(crate) use quantity::QuantityError;
pub use scope::Scope;
pub(crate) use volume::VolumeEdit;
pub use volume::{ClaimRef, Volume};

/// Annotations that kubelet and other controllers read or write.
pub mod annotation {
    pub(crate) const STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
    pub(crate) const STORAGE_RESIZER: &str = "volume.kubernetes.io/storage-resizer";
    pub const NODE_EXPANSION_NOT_REQUIRED: &str =
        "volume.kubernetes.io/node-expansion-not-required";
    pub const PRE_RESIZE_CAPACITY: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
    pub(crate) const MODIFY_SECRET_NAME: &str =
        "volume.kubernetes.io/controller-modify-secret-name";
    pub(crate) const MODIFY_SECRET_NAMESPACE: &str =
        "volume.kubernetes.io/controller-modify-secret-namespace";
}
