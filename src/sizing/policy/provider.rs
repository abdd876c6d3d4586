//! How often, and how far, a provider lets one volume grow. docs/autoscaler.md has the sources.

use super::{DAY, GIB, HOUR, TIB};
use crate::{
    model::{AttributesClass, in_tree},
    sizing::{ProviderChange, StorageClass},
};
use std::collections::BTreeMap;

/// The driver, EKS Auto Mode's, and the in-tree plugin that is migrated to it.
const EBS: [&str; 3] = [
    in_tree::AWS_EBS,
    "ebs.csi.eks.amazonaws.com",
    "kubernetes.io/aws-ebs",
];
const GCE: [&str; 2] = ["pd.csi.storage.gke.io", "kubernetes.io/gce-pd"];
const AZURE_DISK: [&str; 2] = ["disk.csi.azure.com", "kubernetes.io/azure-disk"];
const AZURE_FILES: [&str; 2] = ["file.csi.azure.com", "kubernetes.io/azure-file"];
/// An attached Azure disk of the older kinds cannot grow across it.
pub(crate) const AZURE_BOUNDARY: u64 = 4095 * GIB;

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    pub frequency: Option<Frequency>,
    /// The disk may be of a type that has no such frequency. So steps are sized for it, and none waits.
    pub is_guess: bool,
    /// The longest that it is busy after a change, in seconds for each TiB used.
    pub busy_per_tib: i64,
    /// The size that this disk can reach while it is attached.
    pub largest: Option<u64>,
    /// It may have given a smaller claim a disk of up to this size.
    pub smallest: u64,
}

/// So many changes in any stretch of so many seconds, which is a day at most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frequency {
    pub changes: usize,
    pub seconds: i64,
}

/// The VolumeAttributesClass that a disk has, which may have changed its type.
#[derive(Clone, Copy)]
pub(crate) enum Applied<'a> {
    Nothing,
    Class(&'a AttributesClass),
    /// It has one that cannot be read.
    Unknown,
}

/// In lower case, as drivers read both the name and the value.
fn parameter(all: &BTreeMap<String, String>, names: &[&str]) -> Option<String> {
    let mut named =
        (all.iter()).filter(|(key, _)| names.iter().any(|it| key.eq_ignore_ascii_case(it)));
    named.next().map(|(_, value)| value.to_lowercase())
}

impl Limits {
    /// For a disk that has `size`. Where its type is unknown, the widest limit holds, and the provider
    /// has the last word.
    pub(crate) fn of(class: &StorageClass, applied: Applied, size: u64) -> Self {
        let is = |names: &[&str]| names.contains(&class.provisioner.as_str());
        let every = |changes, hours| {
            Some(Frequency {
                changes,
                seconds: hours * HOUR,
            })
        };
        let type_in = |all| parameter(all, &["type", "skuName", "storageAccountType"]);
        let first_type = type_in(&class.parameters).unwrap_or_default();
        let kind = match applied {
            Applied::Nothing => Some(first_type.clone()),
            Applied::Class(it) => type_in(&it.parameters).or(Some(first_type.clone())),
            Applied::Unknown => None,
        };
        let mut limits = Self::default();
        if is(&EBS) {
            let is_older = matches!(kind.as_deref(), Some("gp2" | "io1" | "st1" | "sc1"));
            limits.frequency = every(4, 24);
            limits.busy_per_tib = 6 * HOUR;
            limits.largest = Some(if is_older { 16 * TIB } else { 64 * TIB });
        } else if is(&GCE) {
            // The driver chooses between a persistent disk and this one. No class changes that later.
            limits.is_guess = first_type == "dynamic";
            let hyperdisk = parameter(&class.parameters, &["hyperdisk-type"]);
            let kind = match limits.is_guess {
                true => hyperdisk.as_deref().unwrap_or("hyperdisk-balanced"),
                false => &first_type,
            };
            limits.frequency = match kind {
                "pd-extreme" | "hyperdisk-throughput" => every(1, 6),
                "hyperdisk-extreme" | "hyperdisk-ml" => every(1, 4),
                "hyperdisk-balanced" | "hyperdisk-balanced-high-availability" => every(2, 4),
                _ => None,
            };
            limits.largest = Some(if first_type == "hyperdisk-throughput" {
                32 * TIB
            } else {
                64 * TIB
            });
        } else if is(&AZURE_DISK) {
            limits.largest = Some(match kind.as_deref() {
                Some("premiumv2_lrs" | "ultrassd_lrs") | None => 64 * TIB,
                _ if size <= AZURE_BOUNDARY => AZURE_BOUNDARY,
                _ => 32 * TIB - GIB,
            });
        } else if is(&AZURE_FILES) {
            limits.smallest = 100 * GIB;
        }
        limits
    }

    /// The changes that count against the limit now, from the oldest on.
    fn counted(self, changes: &[ProviderChange], now: i64) -> &[ProviderChange] {
        let start = now - self.frequency.map_or(0, |it| it.seconds);
        &changes[changes.partition_point(|it| it.time <= start)..]
    }

    /// When the limit allows another change, if it does not now.
    pub(crate) fn spent_until(self, changes: &[ProviderChange], now: i64) -> Option<i64> {
        let limit = self.frequency.filter(|_| !self.is_guess)?;
        let counted = self.counted(changes, now);
        let oldest = counted.get(counted.len().checked_sub(limit.changes)?)?;
        Some(oldest.time.saturating_add(limit.seconds))
    }

    /// Whether a step now would be in the last half of those that the limit allows.
    pub(crate) fn is_scarce(self, changes: &[ProviderChange], now: i64) -> bool {
        (self.frequency).is_some_and(|it| self.counted(changes, now).len() >= it.changes / 2)
    }

    pub(crate) fn busy_for(self, used_bytes: u64) -> i64 {
        (used_bytes as f64 / TIB as f64 * self.busy_per_tib as f64) as i64
    }

    /// How long a step that is made now must last, so that the changes that are left are spread
    /// evenly until one comes back.
    pub(crate) fn pace(self, changes: &[ProviderChange], now: i64) -> i64 {
        let Some(limit) = self.frequency else {
            return 0;
        };
        let counted = self.counted(changes, now);
        let left = limit.changes.saturating_sub(counted.len()).max(1);
        let oldest = counted.first().map_or(now, |it| it.time.min(now));
        (oldest + limit.seconds - now) / i64::try_from(left).unwrap_or(i64::MAX)
    }
}

/// The last day's changes, each once and from the oldest on. One that was both stored and seen has
/// the later of its times, since the provider accepted it after it was asked for.
pub(crate) fn merge(
    stored: &[ProviderChange],
    seen: &[ProviderChange],
    now: i64,
) -> Vec<ProviderChange> {
    let mut changes = [stored, seen].concat();
    changes.sort_by_key(|change| std::cmp::Reverse(change.time));
    changes.dedup_by(|earlier, later| earlier.has_same_result(later));
    changes.retain(|change| change.time > now - DAY);
    changes.reverse();
    changes
}
