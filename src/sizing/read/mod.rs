//! Reads what `sizing` needs from the API server and from kubelets.

mod by_name;
mod claims;
pub(crate) mod guard;
pub(crate) mod kinds;
pub(crate) mod kubelet;
mod pod;
mod related;

pub(crate) use by_name::{ByName, Objects};

// The generated code finds the sidecar's messages by this name.
use super::manager::ownership::FIELD_MANAGER;
use crate::k8s::client::wire::proto as kubernetes;
use kube::api::PatchParams;

#[allow(unreachable_pub)]
pub(crate) mod proto {
    pub(crate) use super::kubernetes::*;
    include!(concat!(env!("OUT_DIR"), "/sizing.rs"));
}

pub(crate) fn patch_params(dry_run: bool) -> PatchParams {
    PatchParams {
        dry_run,
        field_manager: Some(FIELD_MANAGER.into()),
        ..PatchParams::default()
    }
}
