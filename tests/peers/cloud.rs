//! What the tests of real cloud drivers share.

use super::upstream_program;
use serde_json::{Value, json};
use std::process::{Command, Output};
use testbed::{
    audit::Audit, control_plane::ControlPlane, process, pvc::Pvc, replica::Pod, scene::Scene,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Ours,
    Upstream,
}

impl Program {
    pub fn run_in(self, pod: Pod) -> Pod {
        match self {
            Self::Ours => pod,
            Self::Upstream => pod.running(&upstream_program()),
        }
    }
}

/// On a control plane of its own, since a real driver has one name and so one Lease.
pub async fn scene(driver: &str) -> Scene {
    super::assert_only_loopback();
    let plane = ControlPlane::start(Audit::Bodies, &[]).await.unwrap();
    let scene = super::scene_on(plane).await;
    scene.driver.profile().name = driver.into();
    scene
}

pub async fn class(scene: &Scene, name: &str, parameters: Value) -> String {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttributesClass",
        "metadata": {"name": name}, "driverName": scene.driver.name(), "parameters": parameters,
    });
    scene.api.create(&class).await;
    name.into()
}

/// Runs one of our subcommands on a claim.
pub async fn run(scene: &Scene, pvc: &Pvc, args: &[&str]) -> Output {
    let mut command = Command::new(&scene.program);
    command.args(args).args([&pvc.name, "-n", &pvc.namespace]);
    command.env("KUBECONFIG", scene.plane.admin_kubeconfig());
    process::output(command).await
}

pub async fn status(scene: &Scene, pvc: &Pvc) -> Value {
    let output = run(scene, pvc, &["status", "-o", "json"]).await;
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["items"][0].take()
}
