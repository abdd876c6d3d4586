//! Losing the API server or the driver is never fatal.

use crate::e2e::{program, scene};
use serde_json::json;
use testbed::{
    audit::Audit,
    control_plane::ControlPlane,
    driver::Reply,
    objects::{conditions, state, text},
    relay::Fault,
    replica::{NO_RETRY, SHORT_LEASE},
    scene::Scene,
    wait,
};

#[tokio::test]
async fn without_the_api_server_it_stops_work_stays_alive_and_resumes() {
    let scene = scene().await;
    let pod = scene
        .pod()
        .electing()
        .serving()
        .args(SHORT_LEASE)
        .args(NO_RETRY)
        .args(["--timeout=1h"]);
    let mut replica = pod.relayed().await.lead().await;
    let pvc = scene.claim("data", "1Gi").await;
    let _gate = scene.driver.hold(&pvc.handle, Reply::Normal);
    pvc.request("2Gi").await;
    scene.driver.until_calls(&pvc.handle, 1).await;

    replica.relay().partition();
    replica.until_logged("Stopped leading").await;
    replica.until_route("/readyz", 503, "unreachable").await;
    assert_eq!(
        replica.get("/healthz/leader-election").await,
        (200, "ok".into())
    );
    assert!(replica.get("/metrics").await.1.contains(&format!(
        "leader_election_master_status{{name=\"{}\"}} 0",
        scene.lease_name()
    )));

    replica.relay().heal();
    // The first call never returns, so only its cancellation can have freed the claim.
    pvc.until_node_step().await;
    replica.until_route("/readyz", 200, "ok").await;
    assert_eq!(replica.process.status(), None);
}

#[tokio::test]
async fn a_node_step_that_was_asked_for_once_outlives_the_term_and_none_is_invented() {
    // With the gate off, the volume's write records no node step, so the outage begins after it.
    let check = async |gate: &str, first_refused: &'static str| {
        let scene = scene().await;
        scene.driver.profile().asks_for_node_once = true;
        let pod = scene.pod().electing().args(SHORT_LEASE).args(NO_RETRY);
        let pod = pod.args([format!("--feature-gates=AnnotateFsResize={gate}")]);
        let replica = pod.relayed().await.lead().await;
        let block = scene.block_claim("block", "1Gi").await;
        let pvc = scene.claim("data", "1Gi").await;
        let gates = [&block, &pvc].map(|it| scene.driver.hold(&it.handle, Reply::Normal));
        for pvc in [&block, &pvc] {
            pvc.request("2Gi").await;
            scene.driver.until_calls(&pvc.handle, 1).await;
        }
        let mut is_down = false;
        replica.relay().set_rule(move |it| {
            let is_ours = it.uri.contains(first_refused) && it.uri.contains("data");
            is_down |= it.is_storage_write() && is_ours;
            (is_down || it.uri.contains("block")).then_some(Fault::Refuse(503))
        });
        drop(gates);
        replica.until_logged("Stopped leading").await;
        replica.relay().heal();

        let claim = pvc.until("its record", |it| state(it) != "ControllerResizeInProgress");
        assert_eq!(state(&claim.await), "NodeResizePending");
        assert_eq!(scene.driver.asked_gib(&pvc.handle), [2, 2]);
        assert_eq!(conditions(&block.until_capacity("2Gi").await), [""; 0]);
    };
    tokio::join!(
        check("true", "/persistentvolumes/"),
        check("false", "/persistentvolumeclaims/")
    );
}

#[tokio::test]
async fn a_replica_says_so_when_another_finishes_without_the_node_step_that_it_was_asked_for() {
    let scene = scene().await;
    scene.driver.profile().asks_for_node_once = true;
    let pod = || scene.pod().electing().args(SHORT_LEASE);
    let first = pod().relayed().await.lead().await;
    let _second = pod().stand_by().await;
    let mut is_down = false;
    first.relay().set_rule(move |it| {
        is_down |= it.is_storage_write() && it.uri.contains("/persistentvolumes/");
        is_down.then_some(Fault::Refuse(503))
    });
    let pvc = scene.claim("data", "1Gi").await;
    pvc.request("2Gi").await;
    pvc.until_capacity("2Gi").await;
    first.relay().heal();
    first
        .until_logged("The file system may not have grown")
        .await;
    pvc.grow("3Gi").await;
}

#[tokio::test]
async fn connections_that_go_silent_are_replaced() {
    let resumes = async |flags: &[&str]| {
        let scene = scene().await;
        let replica = scene
            .pod()
            .args(flags)
            .args(NO_RETRY)
            .relayed()
            .await
            .lead()
            .await;
        // Fills the pool with idle connections, which go silent too.
        futures::future::join_all([(); 6].map(|()| scene.barrier())).await;
        replica.relay().silence();
        assert_eq!(scene.barrier().await.warnings().await, [""; 0]);
    };
    tokio::join!(resumes(&[]), resumes(&["--leader-election"]));
}

#[tokio::test]
async fn a_watch_that_is_too_old_leads_to_a_list_that_finds_what_was_missed() {
    let scene = scene().await;
    let (missed, deleted) = (
        scene.claim("missed", "1Gi").await,
        scene.claim("deleted", "1Gi").await,
    );
    let replica = scene
        .pod()
        .serving()
        .args(NO_RETRY)
        .relayed()
        .await
        .lead()
        .await;
    deleted.grow("2Gi").await;
    let pending = format!(
        "{{driver_name=\"{}\",operation=\"expand\",state=\"NodePending\"}}",
        scene.driver.name()
    );
    replica
        .until_route("/metrics", 200, &format!("csi_resizer_claims{pending} 1"))
        .await;

    // As a status code, and not inside the stream, which is the only place that kube-runtime looks.
    replica
        .relay()
        .set_rule(|it| it.uri.contains("watch=true").then_some(Fault::Refuse(410)));
    replica.relay().close_connections();
    scene.api.delete(&deleted.path()).await;
    missed.grow("2Gi").await;
    missed.until_event("FileSystemResizeRequired").await;
    replica
        .until_route("/metrics", 200, &format!("csi_resizer_claims{pending} 1"))
        .await;
    assert_eq!(scene.driver.asked_gib(&missed.handle), [2]);
}

#[tokio::test]
async fn a_failing_list_backs_off_and_is_not_repeated_beneath_us() {
    let scene = scene().await;
    let pod = scene.pod().serving().relayed().await;
    let (times, attempts) = std::sync::mpsc::channel();
    pod.relay().set_rule(move |it| {
        it.uri
            .starts_with("/api/v1/persistentvolumes?")
            .then(|| times.send(std::time::Instant::now()))
            .map(|_| Fault::Refuse(503))
    });
    let replica = pod.start();
    let mut seen = Vec::new();
    wait::until_true("five lists", || {
        seen.extend(attempts.try_iter());
        seen.len() >= 5
    })
    .await;
    // Lower bounds, which load cannot break.
    assert!(
        seen[1] - seen[0] >= std::time::Duration::from_millis(250)
            && (seen[4] - seen[3]).as_secs() >= 2
    );
    replica
        .until_route(
            "/readyz",
            503,
            "cannot list persistentvolumes: injected fault",
        )
        .await;
    replica.relay().heal();
    scene.barrier().await;
}

#[tokio::test]
async fn a_list_that_never_answers_is_given_up() {
    let scene = scene().await;
    let pod = scene.pod().relayed().await;
    let mut hang = Some(Fault::DelayBody(tokio_util::sync::CancellationToken::new()));
    pod.relay()
        .set_rule(move |it| hang.take_if(|_| it.uri.starts_with("/api/v1/persistentvolumes?")));
    let _replica = pod.lead().await;
    scene.barrier().await;
}

#[tokio::test]
async fn a_late_or_unready_driver_is_waited_for() {
    let scene = scene().await;
    let mut pod = scene.pod().serving();
    pod.stop_driver();
    std::fs::remove_file(pod.socket()).unwrap();
    let mut replica = pod.start();
    replica.until_logged("waiting for the CSI driver").await;
    assert_eq!(replica.get("/healthz/leader-election").await.0, 200);

    scene.driver.profile().ready = false;
    replica.pod.start_driver();
    replica
        .until_route("/readyz", 503, "it says that it is not ready")
        .await;
    scene.driver.profile().ready = true;
    scene.barrier().await;
}

#[tokio::test]
async fn a_restarted_driver_is_asked_again_who_it_is_and_what_it_can_do() {
    let scene = scene().await;
    let mut replica = scene.pod().electing().args(NO_RETRY).lead().await;
    replica.pod.stop_driver();
    replica.until_logged("lost the connection").await;
    replica.pod.start_driver();
    assert_eq!(scene.driver.calls(&scene.barrier().await.handle).len(), 1);

    replica.pod.stop_driver();
    let old_lease = scene.lease_path();
    scene.driver.profile().name = format!("renamed.{}", scene.name);
    scene.driver.profile().controller_expand = false;
    replica.pod.start_driver();
    assert!(
        scene.driver.calls(&scene.barrier().await.handle).is_empty(),
        "it now expands only on the node"
    );
    assert_eq!(
        scene.api.get(&old_lease).await["spec"]["holderIdentity"],
        ""
    );
    assert_ne!(
        scene.api.get(&scene.lease_path()).await["spec"]["holderIdentity"],
        ""
    );
}

#[tokio::test]
async fn one_unreadable_object_does_not_stop_the_others() {
    let scene = scene().await;
    // A volume whose handle is not UTF-8, which only a protobuf client can store.
    let field = |number: u8, content: &[u8]| {
        let mut key = vec![number << 3 | 2];
        key.extend((number >= 16).then_some(1));
        assert!(content.len() < 128);
        [key, vec![content.len() as u8], content.into()].concat()
    };
    let csi = field(
        22,
        &[
            field(1, scene.driver.name().as_bytes()),
            field(2, b"\xff\xfe"),
        ]
        .concat(),
    );
    let capacity = field(
        1,
        &[field(1, b"storage"), field(2, &field(1, b"1Gi"))].concat(),
    );
    let spec = field(
        2,
        &[capacity, field(2, &csi), field(3, b"ReadWriteOnce")].concat(),
    );
    let name = format!("unreadable-{}", scene.name);
    let volume = field(2, &[field(1, &field(1, name.as_bytes())), spec].concat());
    let body = [
        b"k8s\0".to_vec(),
        field(
            1,
            &[field(1, b"v1"), field(2, b"PersistentVolume")].concat(),
        ),
        volume,
    ]
    .concat();
    let request = http::Request::post("/api/v1/persistentvolumes")
        .header("content-type", "application/vnd.kubernetes.protobuf");

    let mut replica = scene.pod().lead().await;
    scene
        .api
        .client
        .request_text(request.body(body).unwrap())
        .await
        .unwrap();
    for _by_watch_then_by_list in 0..2 {
        replica.until_logged(&name).await;
        scene.barrier().await;
        replica.restart();
    }
    scene
        .api
        .delete(&format!("/api/v1/persistentvolumes/{name}"))
        .await;
}

#[tokio::test]
async fn it_outlives_a_restart_of_the_api_server_and_finds_a_class_api_that_came_with_it() {
    let off = ["v1", "v1beta1"]
        .map(|version| format!("storage.k8s.io/{version}/volumeattributesclasses=false"));
    let plane = ControlPlane::start(
        Audit::Requests,
        &[&format!("--runtime-config={}", off.join(","))],
    )
    .await
    .unwrap();
    let scene = Scene::new(plane.clone(), program()).await;
    let mut replica = scene.pod().electing().args(NO_RETRY).lead().await;
    let pvc = scene.barrier().await;
    pvc.set_class(Some(&scene.class_name("gold"))).await;
    pvc.until_warning("the cluster does not serve the VolumeAttributesClass API")
        .await;

    plane.stop_api_server();
    plane.start_api_server(&[]).await.unwrap();
    let revision = scene
        .api
        .patch(
            &pvc.volume_path(),
            json!({"metadata": {"labels": {"a": "b"}}}),
        )
        .await;
    plane
        .compact(text(&revision["metadata"]["resourceVersion"]))
        .await
        .unwrap();
    pvc.until_class(&scene.class("gold").await).await;
    scene.barrier().await;
    assert_eq!(replica.process.status(), None);
}

#[tokio::test]
async fn a_slow_api_server_is_given_the_time_that_it_needs() {
    let scene = scene().await;
    let timings = [
        "--leader-election-lease-duration=60s",
        "--leader-election-renew-deadline=10s",
        "--leader-election-retry-period=8s",
    ];
    let replica = scene
        .pod()
        .electing()
        .args(timings)
        .relayed()
        .await
        .lead()
        .await;
    // Above the first try's limit of half the time between a renewal and the deadline.
    let latency = std::time::Duration::from_millis(1200);
    replica
        .relay()
        .set_rule(move |it| it.uri.contains("/leases/").then_some(Fault::Slow(latency)));
    replica.until_logged("no answer within").await;
    // The write that timed out may land too, and a second shows that one was waited for.
    let renewals = || {
        let all = replica.requests().into_iter();
        all.filter(|it| it.resource == "leases" && it.verb == "update" && it.code == 200)
            .count()
    };
    let before = renewals();
    wait::until_true("two slow renewals", || renewals() >= before + 2).await;
    scene.barrier().await;
}
