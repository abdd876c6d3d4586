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
pub mod guard;
mod history;
mod identity;
pub mod in_tree;
pub mod json;
pub mod manager;
mod metadata;
mod mounts;
mod notice;
mod operation;
pub mod parse;
mod pod;
mod pod_summary;
mod priority;
mod quantity;
mod quota;
mod related;
mod scope;
pub mod shell;
mod stateful_set;
pub mod text;
pub mod units;
mod volume;
mod volume_stats;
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
pub use history::{FileSystem, History, LastStep, PastStep, ProviderChange};
pub use identity::{ObjectKey, Uid, Version};
pub use metadata::{FieldManager, Metadata, Owner, WithMetadata};
pub use mounts::Mounts;
pub use notice::{InvolvedObject, Notice, Reason};
pub use operation::{Operation, PerOperation};
pub use pod::{Pod, PodIndex, Usage};
pub use pod_summary::{Crash, Mount, PodSummary};
pub use priority::Priority;
pub use quantity::{Quantity, QuantityError};
pub use quota::Quota;
pub use related::{Kubelet, LeaseHolder, StorageClass, Warning};
pub use scope::Scope;
pub use stateful_set::{Lineage, Member, StatefulSet, Template};
pub use volume::{ClaimRef, Volume, VolumeEdit};
pub use volume_stats::{Amounts, Needed, StatsError, VolumeStats};

/// Annotations that kubelet and other controllers read or write.
pub mod annotation {
    /// On a claim, a size that the policy in `deploy/policy` allows although it is over tenfold.
    pub const ALLOWED_SIZE: &str = "csi-resizer/allowed-size";
    /// On a pod. Any change to a pod makes kubelet look at its pending resizes at once.
    pub const NUDGE: &str = "csi-resizer/nudged-at";
    pub const PREFIX: &str = "csi-resizer/";
    pub const MAX_SIZE: &str = "csi-resizer/max-size";
    pub const MIN_SIZE: &str = "csi-resizer/min-size";
    /// On a StatefulSet, the sizes that its source gives its claim templates, as the guard records
    /// them. On one of its claims, the size that it was grown to for that.
    pub const TEMPLATE_SIZE: &str = "csi-resizer/template-size";
    /// The guard's own note of the last write that it changed.
    pub const KEPT_AT: &str = "csi-resizer/kept-at";
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    pub const MIN_FREE: &str = "csi-resizer/min-free";
    pub const MIN_STEP: &str = "csi-resizer/min-step";
    pub const SAME_SIZE: &str = "csi-resizer/same-size";
    pub const HANDED_OVER: &str = "csi-resizer/handed-over";
    pub const CHANGES_PER_DAY: &str = "csi-resizer/changes-per-day";
    pub const BUSY_PER_TIB: &str = "csi-resizer/busy-per-tib";
    pub const HISTORY: &str = "csi-resizer/history";
    /// On one claim of a StatefulSet that is being replaced, the new set.
    pub const SAVED_SET: &str = "csi-resizer/saved-statefulset";
    /// On the autoscaler's Warning, if it rests on a rate, which one look at the stats cannot show.
    pub const FORECAST: &str = "csi-resizer/forecast";
    /// On the autoscaler's Warning, if a person's larger request would be refused too.
    pub const REFUSES_ANYONE: &str = "csi-resizer/refuses-anyone";
    pub const STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
    pub const STORAGE_RESIZER: &str = "volume.kubernetes.io/storage-resizer";
    pub const NODE_EXPANSION_NOT_REQUIRED: &str =
        "volume.kubernetes.io/node-expansion-not-required";
    pub const PRE_RESIZE_CAPACITY: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
    pub const MODIFY_SECRET_NAME: &str = "volume.kubernetes.io/controller-modify-secret-name";
    pub const MODIFY_SECRET_NAMESPACE: &str =
        "volume.kubernetes.io/controller-modify-secret-namespace";
}
