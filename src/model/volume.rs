//! A PersistentVolume that a CSI driver serves, natively or by migration.

use super::{Affinity, Claim, Disk, ObjectKey, Operation, Quantity, SecretRef, Uid, Version};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Volume {
    pub name: Arc<str>,
    pub uid: Uid,
    pub version: Version,
    pub driver: Arc<str>,
    pub in_tree: bool,
    pub capacity: Quantity,
    pub claim: Option<ClaimRef>,
    /// What the driver is told, or why an in-tree source has no translation.
    pub disk: Result<Disk, Box<str>>,
    /// Whether it bears the pre-resize annotation, which records that a node step is owed.
    pub pre_resize: bool,
    pub class: Option<Box<str>>,
    pub modify_secret: Option<Box<SecretRef>>,
    pub affinity: Option<Box<Affinity>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimRef {
    pub key: ObjectKey,
    pub uid: Uid,
}

impl Volume {
    /// Whether each names the other.
    pub(crate) fn is_bound_to(&self, claim: &Claim) -> bool {
        let names_claim =
            |to: &ClaimRef| to.uid == claim.uid && to.key.namespace() == claim.key.namespace();
        claim.bound && *claim.volume == *self.name && self.claim.as_ref().is_some_and(names_claim)
    }

    /// Whether the resizer of this volume's driver answers for this operation on `claim`.
    pub(crate) fn serves(&self, claim: &Claim, operation: Operation) -> bool {
        let is_handed_over = match &claim.resizer {
            Some(resizer) => **resizer == *self.driver,
            // Kubernetes names a resizer only for an expansion, so nobody else would refuse a class.
            None => operation == Operation::Modify,
        };
        self.is_bound_to(claim) && (!self.in_tree || is_handed_over)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum VolumeEdit {
    /// Sets the capacity and, if given, the pre-resize annotation.
    Resize {
        capacity: Quantity,
        pre_resize: Option<Quantity>,
    },
    DropPreResize,
    SetClass(String),
}

impl VolumeEdit {
    pub(crate) fn apply_to(&self, volume: &mut Volume) {
        match self {
            Self::Resize {
                capacity,
                pre_resize,
            } => {
                volume.capacity = *capacity;
                volume.pre_resize |= pre_resize.is_some();
            }
            Self::DropPreResize => volume.pre_resize = false,
            Self::SetClass(class) => volume.class = Some(class.as_str().into()),
        }
    }

    pub(crate) fn is_kept_in(&self, volume: &Volume) -> bool {
        match self {
            Self::Resize {
                capacity,
                pre_resize,
            } => volume.capacity == *capacity && (volume.pre_resize || pre_resize.is_none()),
            Self::DropPreResize => !volume.pre_resize,
            Self::SetClass(class) => volume.class.as_deref() == Some(class),
        }
    }
}
