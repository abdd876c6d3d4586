//! How a filling volume gets enough, and soon. The chart's tests have the waking of kubelet.

use crate::e2e::{autoscaler::growth::enrolled, scene};
use serde_json::json;
use testbed::{
    kubelet::Kubelet,
    node::{Node, Usage},
    objects::annotation,
    wait,
};

#[tokio::test]
async fn only_a_node_with_a_volume_near_its_threshold_is_asked_between_two_rounds() {
    let scene = scene().await;
    let (near, quiet) = (
        Node::start(&scene, "a").await,
        Node::start(&scene, "b").await,
    );
    let pvc = enrolled(&scene, &near, "near", 88).await;
    enrolled(&scene, &quiet, "quiet", 50).await;
    let _autoscaler = scene
        .autoscaler()
        .await
        .args(["--interval=2m"])
        .lead()
        .await;
    wait::until_true("the first round", || near.asked() > 0 && quiet.asked() > 0).await;
    near.report(&pvc, Usage::of("100Gi", 95));
    pvc.until_raised_from("100Gi").await;
    assert_eq!(quiet.asked(), 1);
}

#[tokio::test]
async fn a_volume_that_is_full_again_gets_half_as_much_again_and_the_bytes_are_counted() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 95).await;
    pvc.annotate("min-step", "20Gi").await;
    let _resizer = scene.pod().electing().lead().await;
    let autoscaler = scene.autoscaler().await.serving().lead().await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "120Gi");
    node.report(&pvc, Usage::of("120Gi", 100));
    pvc.finish_on_node(Kubelet::Current).await;
    assert_eq!(pvc.until_raised_from("120Gi").await, "180Gi");
    let name = &scene.name;
    let series = format!(
        r#"added_bytes_total{{namespace="{name}",storageclass="{name}"}} {}"#,
        80_u64 << 30
    );
    autoscaler.until_route("/metrics", 200, &series).await;
}

#[tokio::test]
async fn with_same_size_the_other_claims_follow_and_so_does_a_later_one() {
    let scene = scene().await;
    let claims = scene.set_claims("db", "data", 2, "100Gi").await;
    let mut set = scene.stateful_set("db", 3, &["data"], "100Gi");
    set["metadata"]["annotations"] = json!({"csi-resizer/same-size": "true"});
    scene.api.create(&set).await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    claims[0].request("150Gi").await;
    claims[0].meet_request().await;
    assert_eq!(claims[1].until_raised_from("100Gi").await, "150Gi");
    let labels = json!({"metadata": {"labels": {"app": "db"}}});
    let later = scene
        .claim_with("data-db-2", "100Gi", labels, json!({}))
        .await;
    assert_eq!(later.until_raised_from("100Gi").await, "150Gi");
    assert!(
        later
            .until_event("VolumeAutoscaled")
            .await
            .message
            .contains("same-size")
    );
}

#[tokio::test]
async fn the_right_to_patch_pods_is_not_used_unless_a_policy_limits_it() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = scene.claim("data", "100Gi").await;
    let pod = node.mount(&scene, &pvc, Usage::of("100Gi", 95)).await;
    pvc.annotate("max-size", "1Ti").await;
    let _resizer = scene.pod().electing().lead().await;
    let autoscaler = scene.autoscaler().await.lead().await;
    autoscaler.until_logged("no policy limits").await;
    assert_eq!(
        annotation(&scene.api.get(&pod).await, "csi-resizer/nudged-at"),
        None
    );
}
