//! Lets go of the fields that our edit of a claim has taken.
//!
//! Whoever changes a field owns it, and a later server-side apply of another value conflicts with
//! that owner. No single request can change a field and leave it unowned, so a second one does.

use crate::{
    model::{Uid, Version},
    sizing::{FieldManager, Metadata},
};
use serde_json::{Value, json};

/// The name under which the API server records our edits.
pub(crate) const FIELD_MANAGER: &str = "csi-resizer";

/// Whether the claim has a writer that applies on the server, or can switch to that. Argo CD forces
/// its way, and can be told to ignore what we own, so we keep the fields there.
pub(crate) fn has_applier(claim: &Metadata) -> bool {
    let applies = |it: &FieldManager| {
        it.is_apply || it.name.starts_with("helm") || it.name == "kubectl-client-side-apply"
    };
    (claim.writers()).any(|it| it.owns_spec() && applies(it) && !it.name.starts_with("argocd"))
}

/// Where in `managedFields` our entry is, if it would stand in an applier's way.
pub(crate) fn entry_to_release(claim: &Metadata) -> Option<usize> {
    let is_in_the_way = |it: &FieldManager| {
        it.name == FIELD_MANAGER
            && !it.is_of_status
            && (it.owns("storage") || it.owns("volumeAttributesClassName"))
    };
    let entry = claim.field_managers.iter().position(is_in_the_way)?;
    has_applier(claim).then_some(entry)
}

/// A JSON patch, which fails as Invalid if the claim has changed: any write can move the entries, and
/// the sidecar's has our name too. Ours keeps a field that has no value, since an empty entry is
/// dropped, and with it the time of the edit.
pub(crate) fn release(claim: &Uid, version: Version, entry: usize) -> Value {
    let entry = format!("/metadata/managedFields/{entry}");
    json!([
        {"op": "test", "path": "/metadata/uid", "value": claim.as_str()},
        {"op": "test", "path": "/metadata/resourceVersion", "value": version.to_string()},
        {"op": "replace", "path": format!("{entry}/fieldsV1/f:spec"), "value": {"f:resources": {}}},
    ])
}
