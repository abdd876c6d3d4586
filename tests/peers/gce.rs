//! The real GCE PD driver's controller, over the fake cloud of its own tests.

use super::{
    cloud::{self, Program},
    path_from,
};
use serde_json::json;
use std::process::Command;
use testbed::{in_tree, kubelet::Kubelet, objects::*, process::Process};

const DRIVER: &str = "pd.csi.storage.gke.io";
const DISK: &str = "projects/test-project/zones/country-region-zone/disks/data";

async fn ordinary_changes(program: Program) {
    let scene = cloud::scene(DRIVER).await;
    let mut pod = program.run_in(scene.pod()).electing();
    pod.stop_driver();
    let mut driver = Command::new(path_from("GCE_DRIVER", "the driver with its fake cloud"));
    driver.arg(format!("--endpoint=unix:{}", pod.socket().display()));
    let _driver = Process::spawn(&mut driver, &pod.folder.join("driver.log")).unwrap();
    let _replica = pod.start();

    let volume = json!({"spec": {"csi": {"volumeHandle": DISK}}});
    let pvc = scene.claim_with("data", "100Gi", json!({}), volume).await;
    pvc.grow("150Gi").await;
    assert_eq!(volume_capacity(&pvc.get_volume().await), "150Gi");
    pvc.finish_on_node(Kubelet::Current).await;

    // The driver rounds up to whole GiB.
    let parameters = json!({"iops": "6000", "throughput": "200Mi"});
    let fast = cloud::class(&scene, "fast", parameters).await;
    pvc.request_both("200G", &fast).await;
    pvc.until_class(&fast).await;
    pvc.until_node_step().await;
    assert_eq!(volume_capacity(&pvc.get_volume().await), "187Gi");
    pvc.finish_on_node(Kubelet::Current).await;
    let warnings = pvc.warnings().await;
    println!("{program:?}: Warnings: {warnings:?}");
    assert!(program == Program::Upstream || warnings.is_empty());

    let wrong = cloud::class(&scene, "wrong", json!({"colour": "red"})).await;
    pvc.set_class(Some(&wrong)).await;
    pvc.until_condition("ModifyVolumeError").await;
    let status = cloud::status(&scene, &pvc).await;
    assert_eq!(status["cause"], "InvalidParameter", "{status}");

    let zone = json!({"topology.kubernetes.io/zone": "country-region-zone"});
    let spec = json!({"csi": null, "gcePersistentDisk": {"pdName": "data"}});
    let volume = json!({"metadata": {"labels": zone}, "spec": spec});
    let claim = in_tree::handed_to(DRIVER);
    let migrated = scene.claim_with("migrated", "187Gi", claim, volume).await;
    migrated.grow("250Gi").await;
    assert_eq!(volume_capacity(&migrated.get_volume().await), "250Gi");

    let volume = json!({"spec": {"csi": {"volumeHandle": format!("{DISK}-gone")}}});
    let gone = scene.claim_with("gone", "100Gi", json!({}), volume).await;
    gone.request("150Gi").await;
    gone.until_condition("ControllerResizeError").await;
    let status = cloud::status(&scene, &gone).await;
    assert_eq!(status["cause"], "NotFound", "{status}");
}

#[tokio::test]
async fn ours_makes_the_ordinary_changes() {
    ordinary_changes(Program::Ours).await;
}

#[tokio::test]
async fn upstream_makes_the_ordinary_changes() {
    ordinary_changes(Program::Upstream).await;
}
