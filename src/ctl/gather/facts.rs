//! What there is to know about some claims.
//!
//! Only the claims must be readable. Whatever else this user may not read makes the answer less
//! exact.

use super::{Needs, measured::Measured};
use crate::{
    ctl::cluster::follow::{Indexed, Known},
    k8s::{
        client::{ApiError, path},
        election::LeaseHolder,
    },
    model::{AttributesClass, AttributesClasses, Claim, ObjectKey, Volume},
    sidecar::cache::classes::ABSENT,
    sizing::{
        Mounts, Quota, StatefulSet, StorageClass, Warning, guard::Guards, policy::ClaimIndex,
    },
};
use serde_json::Value;
use std::collections::HashMap;

#[derive(Default)]
pub(crate) struct Facts {
    /// In Unix seconds.
    pub now: i64,
    pub claims: Known<Claim>,
    /// `None` is a volume that no CSI driver serves.
    pub volumes: Known<Option<Volume>>,
    pub storage_classes: Known<StorageClass>,
    pub attributes_classes: Known<AttributesClass>,
    pub leases: Known<LeaseHolder>,
    pub pods: Indexed<Mounts>,
    pub sets: Known<StatefulSet>,
    pub warnings: Known<Warning>,
    pub quotas: Known<Quota>,
    /// The pods in the namespaces of the driver's Leases, if only one claim was named.
    pub controller_pods: Vec<Value>,
    /// All that has been needed to say where the claims stand.
    pub needed: Needs,
    /// The claims as the growth policy sees them. A command that shows usage holds no more of them.
    pub summaries: Indexed<ClaimIndex>,
    /// For each of those whose usage is to be shown.
    pub measured: HashMap<ObjectKey, Measured>,
    /// Only where a verdict depends on it, and this user may check.
    pub guards: Guards,
}

/// A resource that was needed, and could not be read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unread {
    pub resource: &'static str,
    pub error: ApiError,
}

impl Facts {
    /// `None` if volumes cannot be read, and `Some(None)` if no CSI driver serves this claim's.
    pub(crate) fn volume_of(&self, claim: &Claim) -> Option<Option<&Volume>> {
        let volume = self.volumes.get()?.get(&ObjectKey::new("", &claim.volume));
        Some(volume.and_then(Option::as_ref))
    }

    /// `None` if storage classes cannot be read, and `Some(None)` if this one does not exist.
    pub(crate) fn storage_class(&self, name: &str) -> Option<Option<&StorageClass>> {
        Some(self.storage_classes.get()?.get(&ObjectKey::new("", name)))
    }

    pub(crate) fn attribute_classes(&self) -> Option<AttributesClasses> {
        if self
            .attributes_classes
            .failure()
            .is_some_and(ApiError::is_unserved)
        {
            return Some(AttributesClasses::Unavailable(ABSENT.into()));
        }
        Some(self.attributes_classes.get()?.values().cloned().collect())
    }

    pub(crate) fn unread(&self) -> Vec<Unread> {
        let failures = [
            (
                "events",
                self.warnings.failure().filter(|_| self.needed.warnings),
            ),
            (
                "leases",
                self.leases.failure().filter(|_| self.needed.leases),
            ),
            (path::VOLUMES, self.volumes.failure()),
            ("pods", self.pods.failure().filter(|_| self.needed.pods)),
            (
                path::CLASSES,
                self.attributes_classes
                    .failure()
                    .filter(|it| self.needed.classes && !it.is_unserved()),
            ),
        ];
        let unread = |(resource, error): (_, Option<&ApiError>)| {
            Some(Unread {
                resource,
                error: error?.clone(),
            })
        };
        failures.into_iter().filter_map(unread).collect()
    }
}
