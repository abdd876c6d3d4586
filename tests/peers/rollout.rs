//! A rolling update that swaps the image, in each direction, in the middle of a resize.

use super::{scene, upstream_program};
use serde_json::json;
use testbed::{
    driver::Reply,
    objects::*,
    process::Signal,
    replica::{Pod, SHORT_LEASE},
    scene::Scene,
    wait,
};

async fn swap(scene: &Scene, old: Pod, new: Pod) {
    let mut old = old
        .electing()
        .args(SHORT_LEASE)
        .args(["--timeout=1h"])
        .start();
    let (pvc, gold) = (scene.barrier().await, scene.class("gold").await);
    pvc.finish_on_node(testbed::kubelet::Kubelet::Current).await;
    let new = new.electing().args(SHORT_LEASE).start();
    let _gates = [(); 2].map(|()| scene.driver.hold(&pvc.handle, Reply::Normal));
    pvc.edit(json!({"spec": {"volumeAttributesClassName": gold, "resources": {"requests": {"storage": "9Gi"}}}})).await;
    scene.driver.until_calls(&pvc.handle, 3).await;
    // Lowered while the call is uncertain, so the successor must read the allocation that its
    // predecessor wrote.
    pvc.request("5Gi").await;

    // The newcomer respects the Lease for longer than it lasts.
    let renewals = || {
        old.requests()
            .iter()
            .filter(|it| it.resource == "leases" && it.verb == "update")
            .count()
    };
    wait::until_true("the newcomer to see the Lease", || {
        new.requests().iter().any(|it| it.resource == "leases")
    })
    .await;
    let before = renewals();
    wait::until_true("seven renewals", || renewals() >= before + 7).await;
    assert!(!new.requests().iter().any(|request| request.is_write()));

    old.process.signal(Signal::TERM);
    old.process.exit().await;
    pvc.until_class(&gold).await;
    assert_eq!(allocated(&pvc.until_node_step().await), "9Gi");
    assert_eq!(volume_capacity(&pvc.get_volume().await), "9Gi");
    assert!(
        scene.driver.calls(&pvc.handle)[3..]
            .iter()
            .all(|call| call.replica == new.id())
    );
}

#[tokio::test]
async fn ours_finishes_what_upstream_began() {
    let scene = scene().await;
    swap(
        &scene,
        scene.pod().running(&upstream_program()),
        scene.pod(),
    )
    .await;
}

#[tokio::test]
async fn upstream_finishes_what_ours_began() {
    let scene = scene().await;
    swap(
        &scene,
        scene.pod(),
        scene.pod().running(&upstream_program()),
    )
    .await;
}
