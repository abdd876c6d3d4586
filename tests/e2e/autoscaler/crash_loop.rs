//! A pod whose only container keeps crashing, so that kubelet leaves it out of its stats.

use crate::e2e::{ctl::resize::requests, scene, user::User};
use serde_json::json;
use testbed::{
    kubelet::Kubelet,
    node::{Answer, Node, Usage},
    pvc::Pvc,
    scene::Scene,
};

/// An enrolled claim of 100Gi, and its pod's path.
pub async fn crashing(scene: &Scene, node: &Node, name: &str, message: &str) -> (Pvc, String) {
    let pvc = scene.claim(name, "100Gi").await;
    pvc.annotate("max-size", "1Ti").await;
    let pod = scene.app(name, Some(&node.name), pvc.as_pod_volume()).await;
    scene.crash(&pod, message).await;
    (pvc, pod)
}

#[tokio::test]
async fn a_termination_message_earns_one_step_and_with_none_the_warnings_command_works() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let (full, _) = crashing(
        &scene,
        &node,
        "full",
        "write: No space left on device. hunter2",
    )
    .await;
    let (mute, _) = crashing(&scene, &node, "mute", "").await;
    let _resizer = scene.pod().electing().lead().await;
    let autoscaler = scene.autoscaler().await.serving().lead().await;
    full.finish_on_node(Kubelet::Current).await;
    let event = full.until_event("VolumeAutoscaled").await.message;
    assert!(
        event.contains("pod full keeps crashing") && !event.contains("hunter2"),
        "{event}"
    );

    let warning = mute.until_warning("pod mute keeps crashing").await.message;
    let series = format!(
        r#"crash_looping{{crashing_pod="mute",namespace="{}",persistentvolumeclaim="mute"}} 1"#,
        scene.name
    );
    autoscaler.until_route("/metrics", 200, &series).await;
    node.until_asked_again().await;
    assert_eq!(requests(&[full, mute.clone()]).await, ["112Gi", "100Gi"]);

    let user = User::admin(&scene).await;
    let (printed, _) = tokio::join!(
        user.run_printed(&scene, &warning, "run: "),
        mute.finish_on_node(Kubelet::Current)
    );
    assert!(
        printed.contains("may wait five minutes") && !printed.contains("kubectl delete"),
        "{printed}"
    );
    mute.until_capacity("150Gi").await;
}

#[tokio::test]
async fn the_node_is_read_when_the_container_starts() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let (pvc, pod) = crashing(&scene, &node, "data", "").await;
    // The first poll is still in flight then.
    node.answer(Answer::Never);
    let _autoscaler = scene
        .autoscaler()
        .await
        .args(["--interval=1h"])
        .lead()
        .await;
    testbed::wait::until_true("the first poll", || node.asked() == 1).await;
    node.answer(Answer::Summary);
    node.report(&pvc, Usage::of("100Gi", 100));
    let mut status = scene.api.get(&pod).await["status"].take();
    let container = &mut status["containerStatuses"][0];
    container["state"] =
        json!({"running": {"startedAt": container["lastState"]["terminated"]["finishedAt"]}});
    scene
        .api
        .patch(&format!("{pod}/status"), json!({"status": status}))
        .await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "112Gi");
}

#[tokio::test]
async fn a_message_counts_only_if_the_application_wrote_it_and_it_can_only_mean_the_claim() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let bare = "OSError: [Errno 28] No space left on device";
    let (scratch, settings) = (
        json!({"name": "tmp", "emptyDir": {}}),
        json!({"name": "etc", "configMap": {"name": "a"}}),
    );
    let key_quota =
        "unable to join session keyring: unable to create session key: disk quota exceeded";
    let cases = [
        ("Error", bare.into(), &settings, true),
        ("Error", format!("{bare}: '/data/wal'"), &scratch, true),
        (
            "Error",
            "/bin/app: write /data/watchers: no space left on device".into(),
            &scratch,
            true,
        ),
        ("Error", bare.into(), &scratch, false),
        (
            "Error",
            format!("{bare}: '/tmp/a' -> '/data/a'"),
            &scratch,
            false,
        ),
        (
            "Error",
            format!("{bare}: '/data/a' -> '/root/a'"),
            &settings,
            false,
        ),
        (
            "Error",
            "ENOSPC: System limit for number of file watchers reached".into(),
            &settings,
            false,
        ),
        ("StartError", key_quota.into(), &settings, false),
        ("StartError", bare.into(), &settings, false),
    ];
    let _autoscaler = scene.autoscaler().await.lead().await;
    let check = async |(at, (reason, message, other, grows)): (
        usize,
        (&str, String, &serde_json::Value, bool),
    )| {
        let pvc = scene.claim(&format!("case-{at}"), "100Gi").await;
        let volumes = [pvc.as_pod_volume(), other.clone()];
        let pod = scene.app_with(&pvc.name, Some(&node.name), &volumes).await;
        scene.crash_for(reason, &pod, &message).await;
        pvc.annotate("max-size", "1Ti").await;
        if grows {
            assert_eq!(pvc.until_raised_from("100Gi").await, "112Gi");
        } else {
            pvc.until_warning("keeps crashing").await;
            assert_eq!(requests(&[pvc]).await, ["100Gi"], "{message}");
        }
    };
    futures::future::join_all(cases.into_iter().enumerate().map(check)).await;
}

#[tokio::test]
async fn a_message_does_not_outweigh_stats_from_after_the_crash() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let (pvc, _) = crashing(&scene, &node, "data", "No space left on device").await;
    node.report(&pvc, Usage::of("100Gi", 5));
    let _autoscaler = scene.autoscaler().await.lead().await;
    node.until_asked_again().await;
    node.leave_out(&pvc);
    pvc.until_warning("keeps crashing").await;
    assert_eq!(requests(&[pvc]).await, ["100Gi"]);
}
