//! The built executable against a real kube-apiserver, under the RBAC of `deploy/`.

#[cfg(all(feature = "autoscaler", feature = "ctl"))]
mod autoscaler;
#[cfg(all(feature = "autoscaler", feature = "ctl"))]
mod compatibility;
#[cfg(all(feature = "autoscaler", feature = "ctl"))]
mod controlled;
#[cfg(all(feature = "autoscaler", feature = "ctl"))]
mod ctl;
mod equipment;
mod k8s;
#[cfg(not(all(feature = "autoscaler", feature = "ctl")))]
mod left_out;
#[cfg(all(feature = "autoscaler", feature = "ctl"))]
mod managers;
mod sidecar;
mod user;

use std::path::Path;
use testbed::{audit::Audit, control_plane::ControlPlane, scene::Scene};

pub fn program() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_csi-resizer"))
}

pub async fn scene() -> Scene {
    Scene::new(ControlPlane::shared(), program()).await
}

/// On a control plane of its own, which no other test reads or changes.
pub async fn quiet_scene() -> Scene {
    let plane = ControlPlane::start(Audit::Requests, &[]).await.unwrap();
    Scene::new(plane, program()).await
}
