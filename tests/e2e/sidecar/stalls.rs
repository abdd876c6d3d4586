//! A blip stays quiet, and nothing that lasts does.

use crate::e2e::{program, scene};
use serde_json::json;
use std::{process::Command, time::Duration};
use testbed::{
    api::plain_http,
    audit::Audit,
    balancer::{Balancer, Protocol},
    control_plane::ControlPlane,
    driver::{Code, Reply},
    objects::text,
    process::{self, Process, Signal},
    relay::{Fault, Passing},
    replica::{FAST_RETRY, LONG_LEASE, NO_RETRY, Replica},
    scene::Scene,
    wait,
};
use tokio_util::sync::CancellationToken;

/// Sees the stall of the claim `data` told in every place, with its `cause`.
async fn assert_reported(scene: &Scene, replica: &Replica, cause: &str) {
    let pvc = scene.pvc("data");
    assert!(
        pvc.until_warning(cause)
            .await
            .message
            .ends_with("; still trying")
    );
    replica.until_logged(cause).await;
    let counted = format!(
        "csi_resizer_api_stalls_total{{driver_name=\"{}\"}} 1",
        scene.driver.name()
    );
    replica.until_route("/metrics", 200, &counted).await;
    if cfg!(not(feature = "ctl")) {
        return;
    }
    let mut status = Command::new(program());
    status
        .args(["status", "data", "-n", &scene.name])
        .env("KUBECONFIG", scene.plane.admin_kubeconfig());
    let said = String::from_utf8(process::output(status).await.stdout).unwrap();
    assert!(
        said.contains(cause) && !said.contains("has not answered yet"),
        "{said}"
    );
}

#[tokio::test]
async fn writes_that_keep_failing_are_logged_told_and_counted() {
    let check = async |fault: Fault| {
        let scene = scene().await;
        let replica = scene
            .pod()
            .serving()
            .args(NO_RETRY)
            .relayed()
            .await
            .lead()
            .await;
        let pvc = scene.claim("data", "1Gi").await;
        replica.relay().set_rule(move |it| {
            (it.method == "PATCH" && it.uri.contains("/persistentvolumes/")).then(|| fault.clone())
        });
        pvc.request("2Gi").await;
        assert_reported(&scene, &replica, "injected fault").await;
        replica.relay().heal();
        pvc.until_node_step().await;
        assert_eq!(scene.driver.asked_gib(&pvc.handle), [2]);
    };
    tokio::join!(
        check(Fault::Refuse(429)),
        check(Fault::Refuse(500)),
        check(Fault::Refuse(503))
    );
}

#[tokio::test]
async fn a_webhook_that_hangs_is_named() {
    let scene = scene().await;
    let (pvc, hook) = (
        scene.claim("data", "1Gi").await,
        Balancer::start(Protocol::Tcp, &[0]).await,
    );
    // The server bounds a TLS handshake by 10 s, so this takes three of them.
    hook.hang();
    let webhook = json!({
        "name": "slow.example.com",
        "clientConfig": {"url": hook.url()},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["persistentvolumeclaims/status"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": scene.name}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": scene.name},
        "webhooks": [webhook],
    });
    scene.api.create(&configuration).await;
    let (path, edit) = (
        pvc.path() + "/status?dryRun=All&timeout=1s",
        json!({"status": {"accessModes": ["ReadWriteMany"]}}),
    );
    let in_effect = async || {
        scene
            .api
            .request("PATCH", &path, Some(&edit))
            .await
            .err()
            .ok_or("allowed".into())
    };
    wait::until("the webhook to take effect", in_effect).await;
    let replica = scene.pod().serving().args(NO_RETRY).lead().await;
    pvc.request("2Gi").await;
    assert_reported(&scene, &replica, "slow.example.com").await;
}

#[tokio::test]
async fn a_blip_on_reading_a_secret_is_no_failure() {
    let scene = scene().await;
    let volume =
        json!({"spec": {"csi": {"controllerExpandSecretRef": scene.secret("creds", "x").await}}});
    let replica = scene.pod().args(NO_RETRY).relayed().await.lead().await;
    let mut faults = vec![Fault::Refuse(429), Fault::Refuse(500)];
    replica
        .relay()
        .set_rule(move |it| it.uri.contains("/secrets/").then(|| faults.pop()).flatten());
    let pvc = scene.claim_with("data", "1Gi", json!({}), volume).await;
    pvc.request("2Gi").await;
    pvc.until_event("FileSystemResizeRequired").await;
    assert_eq!(
        (pvc.warnings().await, scene.driver.calls(&pvc.handle).len()),
        (vec![], 1)
    );
}

#[tokio::test]
async fn retry_after_is_kept_to_and_a_watch_that_is_told_to_wait_causes_no_list() {
    let scene = scene().await;
    let replica = scene
        .pod()
        .electing()
        .args(LONG_LEASE)
        .args(NO_RETRY)
        .relayed()
        .await
        .lead()
        .await;
    let (relay, pvc) = (replica.relay(), scene.claim("data", "1Gi").await);
    let kinds: [fn(&Passing) -> bool; 4] = [
        Passing::is_storage_write,
        |it| it.uri.contains("/events"),
        |it| it.is_watch_of("persistentvolumes"),
        |it| it.is_watch_of("leases"),
    ];
    scene.barrier().await;
    let before = relay.seen().len();
    relay.set_rule(move |it| kinds.iter().any(|is| is(it)).then_some(Fault::Busy(2)));
    relay.close_connections();
    pvc.request("2Gi").await;
    let times = |is: fn(&Passing) -> bool| {
        relay.seen()[before..]
            .iter()
            .filter(|it| is(it))
            .map(|it| it.at)
            .collect::<Vec<_>>()
    };
    let enough = |is: &fn(&Passing) -> bool| times(*is).len() >= 3;
    wait::until_true("three writes", || enough(&kinds[0])).await;
    // Now the write passes, which gives an event to send.
    relay.set_rule(move |it| kinds[1..].iter().any(|is| is(it)).then_some(Fault::Busy(2)));
    wait::until_true("three of each", || kinds.iter().all(enough)).await;

    for times in kinds.map(times) {
        // Lower bounds, which load cannot break.
        assert!(times[2] - times[1] >= Duration::from_secs(2), "{times:?}");
    }
    assert_eq!(times(|it| it.is_list_of("persistentvolumes")), []);
    relay.heal();
    scene.barrier().await;
}

#[tokio::test]
async fn behind_a_balancer_that_hangs_it_is_not_ready_and_then_resumes() {
    let scene = scene().await;
    let balancer = Balancer::start(Protocol::Tcp, &[scene.plane.port]).await;
    let over_http2 = scene.pod().via(&balancer.url()).serving().lead().await;
    let other = crate::e2e::scene().await;
    let over_http1 = other.pod().serving().relayed().await.lead().await;
    for replica in [&over_http2, &over_http1] {
        replica.until_route("/readyz", 200, "ok").await;
    }
    balancer.hang();
    let healed = CancellationToken::new();
    let hang = Fault::Delay(healed.clone());
    over_http1.relay().set_rule(move |_| Some(hang.clone()));
    over_http1.relay().silence();
    for replica in [&over_http2, &over_http1] {
        replica
            .until_route("/readyz", 503, "the API server is unreachable")
            .await;
    }
    balancer.heal();
    healed.cancel();
    tokio::join!(scene.barrier(), other.barrier());
}

/// A second cluster stands for the first as it was at an earlier backup. The switch looks like
/// nothing more than a closed connection.
#[tokio::test]
async fn after_the_servers_versions_go_back_it_lists_again() {
    let scene = scene().await;
    let plane = ControlPlane::start(Audit::Requests, &[]).await.unwrap();
    let restored = Scene {
        driver: scene.driver.clone(),
        ..Scene::new(plane, program()).await
    };
    let version = |object: &serde_json::Value| {
        text(&object["metadata"]["resourceVersion"])
            .parse::<u64>()
            .unwrap()
    };
    let (waiting, pvc) = (
        restored.claim("waiting", "1Gi").await,
        scene.claim("data", "1Gi").await,
    );
    let theirs = version(&waiting.request("2Gi").await);
    while version(&pvc.get().await) < theirs + 300 {
        pvc.relabel().await;
    }
    let replica = scene
        .pod()
        .electing()
        .args(NO_RETRY)
        .relayed()
        .await
        .lead()
        .await;
    scene.barrier().await;
    let renewals = || {
        replica
            .requests()
            .iter()
            .filter(|it| it.resource == "leases" && it.verb == "update")
            .count()
    };
    wait::until_true("watches that have lasted", || renewals() > 0).await;

    replica.relay().switch_to(restored.plane.admin());
    waiting.until_node_step().await;
    restored.barrier().await;
    assert!(replica.log().contains("versions went back"));
}

#[tokio::test]
async fn a_class_api_that_does_not_answer_holds_up_no_expansion() {
    let scene = scene().await;
    let (pvc, gold, answers) = (
        scene.claim("data", "1Gi").await,
        scene.class("gold").await,
        CancellationToken::new(),
    );
    let (pod, slow) = (
        scene.pod().args(NO_RETRY).relayed().await,
        Fault::Delay(answers.clone()),
    );
    pod.relay()
        .set_rule(move |it| it.uri.contains("storage.k8s.io").then(|| slow.clone()));
    pvc.request_both("2Gi", &gold).await;
    let replica = pod.start();
    pvc.until_node_step().await;
    assert_eq!(
        replica
            .relay()
            .seen()
            .iter()
            .filter(|it| it.uri.contains("storage.k8s.io"))
            .count(),
        1
    );
    answers.cancel();
    pvc.until_class(&gold).await;
    assert_eq!(pvc.warnings().await, [""; 0]);
}

#[tokio::test]
async fn a_leader_whose_driver_hangs_gives_way_and_one_whose_driver_is_slow_or_unwell_does_not() {
    let [hung, slow, unwell] = futures::future::join_all([(); 3].map(|()| scene()))
        .await
        .try_into()
        .ok()
        .unwrap();
    let pod = |scene: &Scene| {
        scene
            .pod()
            .electing()
            .args(LONG_LEASE)
            .args(["--timeout=1h"])
    };
    // These two start first, so they have had longer than the hung one by the time it gives way.
    let steady = [pod(&slow).lead().await, pod(&unwell).lead().await];
    unwell.driver.profile().probe_fails = true;
    let pvc = slow.claim("data", "1Gi").await;
    let gate = slow.driver.hold(&pvc.handle, Reply::Normal);
    pvc.request("2Gi").await;

    let (first, second) = (
        pod(&hung).serving().lead().await,
        pod(&hung).stand_by().await,
    );
    first.pod.plugin().set_hanging(true);
    second.until_leading().await;
    first
        .until_route("/readyz", 503, "has answered nothing")
        .await;
    assert_eq!(
        hung.driver.calls(&hung.barrier().await.handle)[0].replica,
        second.id()
    );
    first.pod.plugin().set_hanging(false);
    first.until_route("/readyz", 200, "ok").await;

    drop(gate);
    pvc.until_node_step().await;
    assert!(
        steady
            .iter()
            .all(|replica| !replica.log().contains("Stopped leading"))
    );
}

#[tokio::test]
async fn a_probe_that_keeps_failing_is_logged_once() {
    let scene = scene().await;
    scene.driver.profile().probe_fails = true;
    let replica = scene.pod().serving().start();
    let eight = r#"grpc_status_code="FailedPrecondition",method_name="/csi.v1.Identity/Probe"} "#;
    wait::until("eight probes", async || {
        let metrics = replica.get("/metrics").await.1;
        let count = metrics
            .lines()
            .filter(|line| line.contains("_count"))
            .find_map(|line| line.split_once(eight)?.1.parse::<u32>().ok());
        count.filter(|count| *count >= 8).ok_or(metrics)
    })
    .await;
    assert_eq!(replica.log().matches("no credentials").count(), 1);
}

#[tokio::test]
async fn a_log_that_nobody_reads_stops_nothing_and_its_lost_lines_are_counted() {
    let scene = scene().await;
    let address = format!("127.0.0.1:{}", process::free_port());
    let flags = [
        "--v=5",
        "--retry-interval-max=10ms",
        "--kube-api-qps=-1",
        "--http-endpoint",
        &address,
    ];
    let pod = scene.pod().args(FAST_RETRY).args(flags);
    let pipe = pod.folder.join("pipe");
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let _unread = std::fs::File::options()
        .read(true)
        .write(true)
        .open(&pipe)
        .unwrap();
    let mut process = Process::spawn(&mut pod.command(None), &pipe).unwrap();
    for pvc in scene.claims("failing", 3).await {
        scene
            .driver
            .always(&pvc.handle, Reply::Fail(Code::Internal, "no".into()));
        pvc.request("2Gi").await;
    }
    wait::until("lost lines", async || {
        let (_, metrics) = plain_http("GET", &format!("http://{address}/metrics"), String::new())
            .await
            .map_err(|it| it.to_string())?;
        let lost = metrics
            .lines()
            .find_map(|line| line.strip_prefix("csi_resizer_log_lines_dropped_total "));
        lost.filter(|count| *count != "0")
            .map(drop)
            .ok_or("none".into())
    })
    .await;
    scene.barrier().await;
    process.signal(Signal::TERM);
    // Not `exit`, which reads the log while it waits.
    let status = wait::until("its exit", async || process.status().ok_or("none".into())).await;
    assert_eq!(status.code(), Some(0));
}

#[tokio::test]
async fn an_event_in_a_terminating_namespace_is_not_taken_for_a_missing_permission() {
    let scene = scene().await;
    let pvc = scene.claim("data", "1Gi").await;
    scene
        .api
        .delete(&format!("/api/v1/namespaces/{}", scene.name))
        .await;
    let probe =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "probe-"}});
    let path = format!("/api/v1/namespaces/{}/configmaps", scene.name);
    wait::until("the namespace to refuse", async || {
        scene
            .api
            .request("POST", &path, Some(&probe))
            .await
            .err()
            .ok_or("allowed".into())
    })
    .await;
    let replica = scene.pod().serving().lead().await;
    pvc.grow("2Gi").await;
    replica
        .until_route(
            "/metrics",
            200,
            "csi_resizer_events_dropped_total{reason=\"refused\"} 2",
        )
        .await;
    replica.until_logged("its namespace is being deleted").await;
    assert!(!replica.log().contains("grant"));
}
