//! What the autoscaler and the commands share, and the sidecar has no use for: volume stats,
//! StatefulSets, quotas, who applies a size, and the growth policy. Only [`read`] does I/O.

pub mod annotation;
pub(crate) mod guard;
mod history;
pub(crate) mod json;
pub(crate) mod manager;
mod metadata;
mod mounts;
pub mod parse;
mod pod_summary;
pub mod policy;
mod quota;
pub(crate) mod read;
mod related;
pub mod shell;
pub(crate) mod space;
mod stateful_set;
pub(crate) mod units;
mod volume_stats;

pub(crate) use history::{FileSystem, History, HistoryError, LastStep, PastStep, ProviderChange};
pub use metadata::Metadata;
pub(crate) use metadata::{FieldManager, Owner, WithMetadata};
pub use mounts::Mounts;
pub(crate) use pod_summary::Crash;
pub use pod_summary::{Mount, PodSummary};
pub(crate) use quota::Quota;
pub use related::StorageClass;
pub(crate) use related::{Kubelet, Warning};
pub(crate) use stateful_set::{Lineage, Member, StatefulSet, Template};
pub use volume_stats::{Amounts, VolumeStats};
pub(crate) use volume_stats::{Needed, StatsError};

/// The autoscalers of two namespaces must not wait for each other.
pub(crate) fn autoscaler_lease(namespace: Option<&str>) -> String {
    match namespace {
        Some(namespace) => format!("csi-resizer-autoscaler-{namespace}"),
        None => "csi-resizer-autoscaler".into(),
    }
}
