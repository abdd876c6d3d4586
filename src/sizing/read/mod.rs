//! Reads what `sizing` needs from the API server and from kubelets.

pub mod guard;
pub mod kinds;
pub mod kubelet;
mod pod;
mod related;

// The generated code finds the sidecar's messages by this name.
use crate::k8s::client::wire::proto as kubernetes;

pub mod proto {
    pub use super::kubernetes::*;
    include!(concat!(env!("OUT_DIR"), "/sizing.rs"));
}
