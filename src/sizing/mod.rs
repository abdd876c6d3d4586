//! What the autoscaler and the commands share, and the sidecar has no use for: volume stats,
//! StatefulSets, quotas, who applies a size, and the growth policy. Only [`read`] does I/O.

pub mod annotation;
pub mod guard;
mod history;
pub mod manager;
mod metadata;
mod mounts;
pub mod parse;
mod pod_summary;
pub mod policy;
mod quota;
pub mod read;
mod related;
pub mod shell;
pub mod space;
mod stateful_set;
pub mod units;
mod volume_stats;

pub use history::{FileSystem, History, HistoryError, LastStep, PastStep, ProviderChange};
pub use metadata::{FieldManager, Metadata, Owner, WithMetadata};
pub use mounts::Mounts;
pub use pod_summary::{Crash, Mount, PodSummary};
pub use quota::Quota;
pub use related::{Kubelet, StorageClass, Warning};
pub use stateful_set::{Lineage, Member, StatefulSet, Template};
pub use volume_stats::{Amounts, Needed, StatsError, VolumeStats};

/// The autoscalers of two namespaces must not wait for each other.
pub fn autoscaler_lease(namespace: Option<&str>) -> String {
    match namespace {
        Some(namespace) => format!("csi-resizer-autoscaler-{namespace}"),
        None => "csi-resizer-autoscaler".into(),
    }
}
