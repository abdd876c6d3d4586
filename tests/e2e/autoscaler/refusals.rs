//! Steps that admission or the provider refuses.

use crate::e2e::{
    autoscaler::growth::enrolled,
    quiet_scene, scene,
    user::{User, follow_advice},
};
use serde_json::json;
use testbed::{
    driver::{Code, Reply},
    node::Node,
    objects::request,
    relay::Fault,
    replica::NO_RETRY,
    wait,
};

#[tokio::test]
async fn a_step_takes_the_most_that_a_limit_range_allows() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 95).await;
    pvc.annotate("min-free", "50%").await;
    let limit = json!({"type": "PersistentVolumeClaim", "max": {"storage": "150Gi"}});
    let metadata = json!({"name": "limit", "namespace": scene.name});
    let range = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": [limit]}});
    scene.api.create(&range).await;
    let (path, larger) = (
        pvc.path() + "?dryRun=All",
        json!({"spec": {"resources": {"requests": {"storage": "151Gi"}}}}),
    );
    let refusal = async || {
        scene
            .api
            .request("PATCH", &path, Some(&larger))
            .await
            .err()
            .ok_or("allowed".into())
    };
    wait::until("the limit to take effect", refusal).await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    assert_eq!(pvc.warnings().await, [""; 0]);
}

#[tokio::test]
async fn a_step_that_the_provider_finds_too_large_is_lowered() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 95).await;
    let refusal = Reply::Fail(Code::OutOfRange, "Volume of 110GiB is too large".into());
    scene.driver.once(&pvc.handle, refusal);
    let _resizer = scene.pod().electing().args(NO_RETRY).lead().await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    assert_eq!(request(&pvc.until_node_step().await), "105Gi");
}

#[tokio::test]
async fn a_conflict_that_leaves_the_claim_as_it_is_gets_a_retry() {
    let scene = quiet_scene().await;
    let pvc = scene.claim("data", "100Gi").await;
    let pod = scene.autoscaler().await.relayed().await;
    let mut conflicts = 0..2;
    (pod.relay()).set_rule(move |it| {
        (it.is_storage_write() && conflicts.next().is_some()).then_some(Fault::Refuse(409))
    });
    pvc.annotate("min-size", "150Gi").await;
    // No poll can be what brings the claim up again.
    let _autoscaler = pod.args(["--interval=1h"]).lead().await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    assert_eq!(pvc.warnings().await, [""; 0]);
}

#[tokio::test]
async fn a_write_that_keeps_failing_gets_a_warning_and_a_series_and_is_made_in_the_end() {
    let scene = quiet_scene().await;
    let pvc = scene.claim("data", "100Gi").await;
    let pod = scene.autoscaler().await.relayed().await.serving();
    (pod.relay()).set_rule(|it| it.is_storage_write().then_some(Fault::Refuse(500)));
    pvc.annotate("min-size", "150Gi").await;
    let autoscaler = pod.args(["--interval=1h"]).lead().await;
    pvc.until_warning("the API server refused the step").await;
    autoscaler
        .until_route("/metrics", 200, r#"autoscaler_blocked{cause="Refused""#)
        .await;
    autoscaler.relay().heal();
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
}

#[tokio::test]
async fn status_keeps_its_command_when_only_the_autoscaler_is_forbidden() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 95).await;
    let _autoscaler = scene.autoscaler_without("writes").await.lead().await;
    pvc.until_warning("the API server refused the step").await;
    let user = User::admin(&scene).await;
    let relay = user.through_relay(&scene).await;
    relay.proxy_to(std::slice::from_ref(&node));
    follow_advice(&scene, &user.until_state("data", "CannotGrow").await).await;
    assert_eq!(request(&pvc.get().await), "150Gi");
}

#[tokio::test]
async fn a_disk_whose_attributes_class_changed_its_type_has_that_types_limit() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    super::growth::on_ebs(&scene).await;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttributesClass", "metadata": {"name": scene.name},
        "driverName": "ebs.csi.aws.com", "parameters": {"type": "io1"},
    });
    scene.api.create(&class).await;
    let pvc = scene.claim("data", "16Ti").await;
    pvc.set_status(json!({"currentVolumeAttributesClassName": scene.name}))
        .await;
    node.mount(&scene, &pvc, testbed::node::Usage::of("16Ti", 99))
        .await;
    pvc.annotate("max-size", "60Ti").await;
    let pod = scene.autoscaler().await.relayed().await;
    let late = Fault::Slow(std::time::Duration::from_secs(2));
    (pod.relay()).set_rule(move |it| {
        it.is_list_of("volumeattributesclasses")
            .then(|| late.clone())
    });
    let _autoscaler = pod.lead().await;
    pvc.until_warning("beyond 16Ti").await;
}
