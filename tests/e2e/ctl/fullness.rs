//! What `status`, `usage` and `resize` say of a volume that is full, or may be.

use crate::e2e::{
    autoscaler::{
        crash_loop::crashing,
        growth::{enrolled, on_ebs},
    },
    ctl::resize::{quota, relayed},
    scene,
    user::{User, advice, follow_advice},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{
    kubelet::Kubelet,
    node::{Node, Usage},
    objects::{annotation, text},
    relay::Fault,
};

#[tokio::test]
async fn a_crash_loop_is_named_with_what_its_log_shows_and_none_of_its_words() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let (pvc, pod) = crashing(&scene, &node, "data", "").await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(&[node]);
    for (log, clue) in [
        (
            Fault::Say("hunter2: No space left on device\n"),
            "ended for lack of space",
        ),
        (
            Fault::Say("hunter2: bad password\n"),
            "does not end with an error about space",
        ),
        (Fault::Refuse(403), "log could not be read"),
    ] {
        relay.set_rule(move |it| {
            it.uri
                .contains("/log?container=app&previous=true")
                .then(|| log.clone())
        });
        let over = user
            .is_refused(
                "usage --over 80%",
                "No volume stats for data: Pod data keeps crashing",
            )
            .await;
        for said in [
            over,
            user.succeeds("status data").await,
            user.succeeds("status").await,
        ] {
            assert!(said.contains(clue) && !said.contains("hunter2"), "{said}");
        }
    }
    let report = user.until_state("data", "CrashLoop").await;
    assert!(
        report["usedPercent"].is_null() && advice(&report).contains("only if the volume is full")
    );

    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "1"});
    scene
        .api
        .patch(&pod, json!({"metadata": {"ownerReferences": [owner]}}))
        .await;
    let _resizer = scene.pod().electing().lead().await;
    let (printed, _) = tokio::join!(
        user.succeeds("resize pod/data --size 150Gi --wait"),
        pvc.finish_on_node(Kubelet::Current)
    );
    let command = printed.split_once("makes a new one:").unwrap().1.trim();
    // No kubelet runs here to confirm that the pod has stopped.
    User::admin(&scene)
        .await
        .shell(&scene, &format!("{command} --wait=false"))
        .await;
    assert!(scene.api.get(&pod).await["metadata"]["deletionTimestamp"].is_string());
}

#[tokio::test]
async fn over_fails_for_each_mounted_claim_that_should_have_stats_and_has_none() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(std::slice::from_ref(&node));
    let mount = async |pvc: testbed::pvc::Pvc, seconds_ago: i64| {
        let pod = scene
            .app(&pvc.name, Some(&node.name), pvc.as_pod_volume())
            .await;
        let started = Timestamp::from_second(Timestamp::now().as_second() - seconds_ago)
            .unwrap()
            .to_string();
        let status = json!({"status": {"phase": "Running", "startTime": started}});
        scene.api.patch(&format!("{pod}/status"), status).await;
        pvc
    };
    mount(scene.block_claim("raw", "1Gi").await, 3600).await;
    mount(scene.claim("new", "1Gi").await, 0).await;
    user.succeeds("usage --over 80%").await;

    mount(scene.claim("unlisted", "1Gi").await, 3600).await;
    let old = mount(scene.claim("old", "1Gi").await, 3600).await;
    node.report(
        &old,
        Usage {
            age: 1200,
            ..Usage::of("1Gi", 10)
        },
    );
    let said = user
        .is_refused(
            "usage --over 80%",
            "2 of the mounted PVCs could not be measured",
        )
        .await;
    assert!(
        said.contains("for unlisted: kubelet reports none")
            && said.contains("for old: the newest are over five minutes old"),
        "{said}"
    );
    assert!(
        user.succeeds("status old")
            .await
            .contains("measured 20m ago")
    );
    node.report(&old, Usage::of("1Gi", 90));
    let seen = user.run("usage --over 80%").await;
    assert!(
        seen.status == Some(3) && seen.err.contains("unlisted"),
        "{}",
        seen.err
    );
}

#[tokio::test]
async fn a_file_system_that_has_stayed_small_is_not_done() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = scene.claim("data", "2Gi").await;
    node.mount(&scene, &pvc, Usage::of("996Mi", 50)).await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(&[node]);
    user.until_state("data", "FileSystemSmaller").await;
    for line in ["status data", "usage"] {
        let said = user.succeeds(line).await;
        assert!(
            said.contains("The PVC has 2Gi, but its file system has only 976Mi."),
            "{said}"
        );
    }
}

#[tokio::test]
async fn a_pending_pod_is_named_with_its_reason() {
    let scene = scene().await;
    let pvc = scene.claim("data", "1Gi").await;
    let pod = scene.app("app", None, pvc.as_pod_volume()).await;
    let why = json!({"type": "PodScheduled", "status": "False", "message": "0/3 nodes are available: 3 Insufficient cpu."});
    scene
        .api
        .patch(
            &format!("{pod}/status"),
            json!({"status": {"conditions": [why]}}),
        )
        .await;
    let _resizer = scene.pod().electing().lead().await;
    pvc.grow("2Gi").await;
    let report = User::reader(&scene)
        .await
        .until_state("data", "NodePending")
        .await;
    assert!(
        advice(&report)
            .contains("Pod app is Pending: 0/3 nodes are available: 3 Insufficient cpu. Kubelet"),
        "{report}"
    );
    follow_advice(&scene, &report).await;
}

#[tokio::test]
async fn status_shows_the_autoscalers_steps_and_prints_only_a_command_that_can_work() {
    let scene = scene().await;
    on_ebs(&scene).await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 95).await;
    enrolled(&scene, &node, "calm", 10).await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(std::slice::from_ref(&node));
    assert!(
        user.succeeds("usage")
            .await
            .contains("No autoscaler seems to be running")
    );

    let _resizer = scene.pod().electing().lead().await;
    pvc.annotate("max-size", "110Gi").await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    pvc.until_node_step().await;
    node.report(&pvc, Usage::of("110Gi", 95));
    pvc.finish_on_node(Kubelet::Current).await;
    pvc.until_warning("ceiling").await;
    assert!(!user.succeeds("usage").await.contains("No autoscaler"));
    let report = user.until_state("data", "CannotGrow").await;
    let autoscaler = &report["autoscaler"];
    assert_eq!(
        [&autoscaler["state"], &autoscaler["steps"][0]["reason"]],
        ["Ceiling", "Margin"]
    );
    assert!(text(&report["command"]).ends_with("max-size=165Gi"));
    assert!(
        user.succeeds("status data")
            .await
            .contains("UTC: from 100Gi to 110Gi (Margin)")
    );
    // A developer cannot see the stats, and gets the autoscaler's Warning.
    let developer = User::developer(&scene).await;
    for said in [
        user.succeeds("status").await,
        developer.succeeds("status").await,
    ] {
        assert!(
            said.contains("CannotGrow")
                && said.contains("ceiling of 110Gi")
                && !said.contains("calm "),
            "{said}"
        );
    }

    let [hard, used] = ["230Gi", "210Gi"].map(|size| json!({"requests.storage": size}));
    quota(&scene, "team", hard, used, Value::Null).await;
    let report = user.until_state("data", "CannotGrow").await;
    follow_advice(&scene, &report).await;
    assert_eq!(
        annotation(&pvc.get().await, "csi-resizer/max-size"),
        Some("130Gi")
    );
}

#[tokio::test]
async fn once_the_days_changes_are_spent_status_gives_the_date_and_a_dry_run_warns() {
    let scene = scene().await;
    on_ebs(&scene).await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 95).await;
    let first = Timestamp::now().as_second() - 7200;
    let changes = [0, 1, 2, 3].map(|it: i64| json!({"time": first + it, "bytes": (97 + it) << 30}));
    let history = json!({"version": 1, "uid": pvc.uid().await, "changes": changes});
    pvc.annotate("history", &history.to_string()).await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(&[node]);
    let report = user.until_state("data", "CannotGrow").await;
    assert!(
        report["command"].is_null() && report["nextChangeTime"] == first + 86_400,
        "{report}"
    );
    let date = Timestamp::from_second(first + 86_400)
        .unwrap()
        .strftime("%F %R UTC")
        .to_string();
    for line in ["status data", "resize data --by 10% --dry-run"] {
        let said = user.succeeds(line).await;
        assert!(
            said.contains(&date) && !said.contains("Every check passed"),
            "{said}"
        );
    }
}
