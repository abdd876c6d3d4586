//! What `status` makes of the autoscaler's Warnings. It advises growth only where one shows a need.

use crate::e2e::{
    autoscaler::{crash_loop::crashing, growth::enrolled},
    ctl::resize::relayed,
    scene,
    user::{User, advice},
};
use serde_json::json;
use testbed::{
    kubelet::Kubelet,
    node::{Node, Usage},
    objects::text,
};

#[tokio::test]
async fn without_stats_only_a_warning_about_a_full_volume_brings_advice_to_grow() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let release = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "db"}}});
    let mut claims = Vec::new();
    for (name, percent) in [("calm", 10), ("full", 95)] {
        let pvc = enrolled(&scene, &node, name, percent).await;
        pvc.edit(release.clone()).await;
        claims.push(pvc);
    }
    let _autoscaler = scene.autoscaler().await.lead().await;
    claims[0].until_warning("Helm release db").await;
    let developer = User::developer(&scene).await;
    developer.until_state("full", "CannotGrow").await;
    let report = developer.until_state("calm", "Done").await;
    assert!(
        report["command"].is_null()
            && text(&report["autoscaler"]["lastWarning"]).contains("Helm release db"),
        "{report}"
    );
}

#[tokio::test]
async fn a_crash_loop_that_is_over_brings_no_advice_and_stats_end_its_warning() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let (pvc, pod) = crashing(&scene, &node, "data", "bad setting").await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    pvc.until_warning("keeps crashing").await;
    scene.api.delete(&pod).await;
    let report = User::developer(&scene)
        .await
        .until_state("data", "Done")
        .await;
    assert!(report["command"].is_null(), "{report}");

    node.mount(&scene, &pvc, Usage::of("100Gi", 10)).await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(&[node]);
    user.until_said("status", "No PVC is being").await;
}

#[tokio::test]
async fn a_full_file_system_that_is_shared_brings_no_advice_to_grow() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = scene.claim("data", "1Gi").await;
    node.mount(&scene, &pvc, Usage::of("1Ti", 92)).await;
    pvc.annotate("max-size", "10Gi").await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    pvc.until_warning("").await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(&[node]);
    let report = user.until_state("data", "Done").await;
    assert!(report["command"].is_null(), "{report}");
}

#[tokio::test]
async fn a_forecast_holds_until_space_has_been_freed() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 80).await;
    pvc.annotate("max-size", "100Gi").await;
    // A rate takes the autoscaler minutes to see.
    let marks = json!({"csi-resizer/need": "Urgent", "csi-resizer/forecast": "80"});
    let event = json!({
        "apiVersion": "v1", "kind": "Event",
        "metadata": {"name": "data.1", "namespace": scene.name, "annotations": marks},
        "involvedObject": {"kind": "PersistentVolumeClaim", "namespace": scene.name, "name": "data", "uid": pvc.uid().await},
        "type": "Warning", "reason": "VolumeCannotGrow", "message": "It is full in an hour.",
        "lastTimestamp": k8s_openapi::jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
    });
    scene.api.create(&event).await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(std::slice::from_ref(&node));
    user.until_state("data", "CannotGrow").await;
    node.report(&pvc, Usage::of("100Gi", 20));
    let report = user.until_state("data", "Done").await;
    assert!(report["autoscaler"]["lastWarning"].is_null(), "{report}");
}

#[tokio::test]
async fn a_higher_ceiling_is_not_advised_where_a_tool_is_in_the_way_too() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 99).await;
    let marks = json!({"meta.helm.sh/release-name": "db", "csi-resizer/max-size": "100Gi"});
    pvc.edit(json!({"metadata": {"annotations": marks}})).await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(&[node]);
    let report = user.until_state("data", "CannotGrow").await;
    assert!(!advice(&report).contains("ceiling"), "{report}");
}

#[tokio::test]
async fn a_user_who_cannot_read_classes_is_told_of_a_typo_and_of_no_fault_in_a_class() {
    let scene = scene().await;
    (scene.claim("typo", "1Gi").await)
        .annotate("max-sise", "1Ti")
        .await;
    scene.set_claims("db", "data", 1, "1Gi").await;
    let mut set = scene.stateful_set("db", 1, &["data"], "1Gi");
    set["metadata"]["annotations"] = json!({"csi-resizer/template-size": "data=2Gi"});
    scene.api.create(&set).await;
    let said = User::developer(&scene).await.succeeds("status").await;
    assert!(
        said.contains("Did you mean csi-resizer/max-size")
            && said.contains("says 2Gi")
            && !said.contains("allowVolumeExpansion"),
        "{said}"
    );
}

#[tokio::test]
async fn a_crash_for_lack_of_space_just_after_a_resize_is_not_called_done() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let (pvc, pod) = crashing(&scene, &node, "data", "No space left on device").await;
    let _resizer = scene.pod().lead().await;
    pvc.request("110Gi").await;
    pvc.finish_on_node(Kubelet::Current).await;
    scene.crash(&pod, "No space left on device").await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(&[node]);
    user.until_state("data", "CrashLoop").await;
}

#[tokio::test]
async fn a_warning_that_still_holds_after_a_resize_is_given_again() {
    let scene = scene().await;
    let pvc = scene.claim("data", "1Gi").await;
    let marks = json!({"meta.helm.sh/release-name": "db", "csi-resizer/min-size": "5Gi"});
    pvc.edit(json!({"metadata": {"annotations": marks}})).await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    pvc.until_warning("Helm release db").await;
    pvc.request("2Gi").await;
    pvc.until_event_where("a second Warning", |it| it.count == 2)
        .await;
}

#[tokio::test]
async fn a_crash_with_no_sign_of_a_full_volume_raises_only_the_alert_for_a_crash_loop() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let (pvc, _) = crashing(&scene, &node, "data", "bad setting").await;
    pvc.edit(json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "db"}}}))
        .await;
    let autoscaler = scene.autoscaler().await.serving().lead().await;
    let metrics = autoscaler
        .until_route("/metrics", 200, "crash_looping{")
        .await;
    assert!(!metrics.contains("cannot_grow{"), "{metrics}");
}
