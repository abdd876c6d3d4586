//! Tests against programs that we did not write. Each fails, and does not skip, when its program is
//! missing.

mod argo;
mod autoscaler_chart;
mod chart;
mod cloud;
mod dry_run;
mod ebs;
mod flux;
mod gce;
mod helm_release;
mod monitoring;
mod other_charts;
mod prometheus;
mod release;
mod rollout;
mod upstream;
#[path = "../e2e/user.rs"]
#[allow(dead_code)]
mod user;

use serde_json::Value;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use testbed::{
    audit::Audit,
    control_plane::{ControlPlane, MUTATING_POLICIES},
    objects::condition,
    scene::Scene,
};

async fn scene() -> Scene {
    scene_on(ControlPlane::shared()).await
}

fn program() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_csi-resizer"))
}

async fn scene_on(plane: Arc<ControlPlane>) -> Scene {
    Scene::new(plane, program()).await
}

/// The namespace `demo` on a server of its own, which has mutating policies if `is_full`.
async fn demo(is_full: bool) -> Scene {
    let flags: &[&str] = if is_full { &MUTATING_POLICIES } else { &[] };
    let plane = ControlPlane::start(Audit::Requests, flags).await.unwrap();
    Scene::named(plane, program(), "demo").await
}

fn path_from(variable: &str, what: &str) -> PathBuf {
    std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.exists())
        .unwrap_or_else(|| panic!("set {variable} to {what}"))
}

fn upstream_program() -> PathBuf {
    path_from(
        "UPSTREAM_RESIZER",
        "the path of an external-resizer executable",
    )
}

/// For programs that could reach a cloud, or that listen on every address.
fn assert_only_loopback() {
    let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
    let mut names = devices.lines().filter_map(|line| line.split_once(':'));
    assert!(
        names.all(|(name, _)| name.trim() == "lo"),
        "this test runs only in a network namespace with nothing but loopback: see docs/testing.md"
    );
}

/// `kubectl wait` fails on a definition that has no conditions yet.
async fn until_crds_are_served(scene: &Scene) {
    let is_served =
        |it: &Value| condition(it, "Established").is_some_and(|it| it["status"] == "True");
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let are_served = |list: &Value| list["items"].as_array().unwrap().iter().all(is_served);
    scene.api.until(path, "to be served", are_served).await;
}
