//! Who goes first under load. These assert the order of events; the benchmark has the times.

use crate::e2e::scene;
use futures::future::join_all;
use serde_json::json;
use testbed::{
    driver::{Code, Reply},
    objects::conditions,
    pvc::Pvc,
    replica::{FAST_RETRY, Replica},
    scene::Scene,
    wait,
};

/// Every claim has a worker, so all of them compete for requests.
const THROTTLED: [&str; 4] = [
    "--kube-api-qps=10",
    "--kube-api-burst=1",
    "--workers=200",
    "--timeout=1h",
];

async fn until_taken_up(scene: &Scene, replica: &Replica, claims: usize) {
    let series = format!(
        "workqueue_adds_total{{name=\"{}-pvc\"}} {claims}\n",
        scene.driver.name()
    );
    replica.until_route("/metrics", 200, &series).await;
}

async fn request_all(claims: &[Pvc]) {
    join_all(claims.iter().map(|pvc| pvc.request("2Gi"))).await;
}

async fn untouched(claims: &[Pvc]) -> usize {
    join_all(claims.iter().map(Pvc::get))
        .await
        .iter()
        .filter(|claim| conditions(claim).is_empty())
        .count()
}

#[tokio::test]
async fn waiting_pairs_hold_up_no_expansion_and_are_not_overtaken() {
    let scene = scene().await;
    let replica = scene
        .pod()
        .serving()
        .args(["--workers=2", "--timeout=1h"])
        .lead()
        .await;
    let (gold, earlier) = (scene.class("gold").await, scene.claims("earlier", 4).await);
    let (pairs, later) = (
        scene.claims("pair", 2).await,
        scene.claims("later", 2).await,
    );
    let gates: Vec<_> = earlier
        .iter()
        .map(|pvc| scene.driver.hold(&pvc.handle, Reply::Normal))
        .collect();
    // If one of these went ahead of a pair, it would keep its worker for good.
    let _stuck: Vec<_> = later
        .iter()
        .map(|pvc| scene.driver.hold(&pvc.handle, Reply::Normal))
        .collect();
    join_all(earlier.iter().map(|pvc| pvc.set_class(Some(&gold)))).await;
    until_taken_up(&scene, &replica, 4).await;
    join_all(pairs.iter().map(|pvc| pvc.request_both("2Gi", &gold))).await;
    until_taken_up(&scene, &replica, 6).await;
    join_all(later.iter().map(|pvc| pvc.set_class(Some(&gold)))).await;

    scene.barrier().await;
    assert_eq!(untouched(&pairs).await, 2);
    drop(gates);
    for pvc in &pairs {
        pvc.until_class(&gold).await;
        pvc.until_node_step().await;
    }
}

#[tokio::test]
async fn retries_that_hang_leave_a_worker_for_a_new_request() {
    let scene = scene().await;
    let _replica = scene
        .pod()
        .args(FAST_RETRY)
        .args(["--workers=3", "--timeout=1h"])
        .lead()
        .await;
    let (failing, mut gates) = (scene.claims("failing", 6).await, Vec::new());
    for pvc in &failing {
        scene
            .driver
            .once(&pvc.handle, Reply::Fail(Code::Unavailable, "later".into()));
        gates.push(scene.driver.hold(&pvc.handle, Reply::Normal));
    }
    request_all(&failing).await;
    wait::until_true("six failures and two retries", || {
        scene.driver.all_calls().len() >= 8
    })
    .await;
    scene.barrier().await;
    assert_eq!(scene.driver.all_calls().len(), 9);
}

#[tokio::test]
async fn each_first_warning_and_then_a_new_request_go_ahead_of_retries() {
    let scene = scene().await;
    let (failing, healthy) = (
        scene.claims("failing", 30).await,
        scene.claim("healthy", "1Gi").await,
    );
    for pvc in &failing {
        scene.driver.always(
            &pvc.handle,
            Reply::Fail(Code::ResourceExhausted, "slow down".into()),
        );
    }
    let replica = scene.pod().args(FAST_RETRY).args(THROTTLED).lead().await;
    request_all(&failing).await;
    for pvc in &failing {
        pvc.until_warning("slow down").await;
    }

    healthy.grow("2Gi").await;
    let requests = replica.requests();
    let is_its = |request: &testbed::audit::Request| {
        request.is_storage_write() && request.name.ends_with("healthy")
    };
    let [first, last] = [
        requests.iter().position(is_its),
        requests.iter().rposition(is_its),
    ]
    .map(Option::unwrap);
    assert!(
        last - first < failing.len(),
        "it waited for a round of retries: {}",
        last - first
    );
}

#[tokio::test]
async fn a_new_request_goes_ahead_of_node_steps_that_kubelet_refused() {
    // The second leader has no memory of the earlier rounds.
    let check = async |is_new_leader: bool| {
        let scene = scene().await;
        let refused = scene.claims("refused", 40).await;
        let healthy = scene.claim("healthy", "1Gi").await;
        let pod = || {
            scene
                .pod()
                .serving()
                .args(FAST_RETRY)
                .args(["--workers=2", "--timeout=1h"])
        };
        let mut replica = pod().lead().await;
        request_all(&refused).await;
        join_all(refused.iter().map(Pvc::until_node_step)).await;
        let _gates: Vec<_> = refused
            .iter()
            .map(|pvc| scene.driver.hold(&pvc.handle, Reply::Normal))
            .collect();
        if is_new_leader {
            replica.terminate().await;
        }
        let infeasible = json!({"allocatedResourceStatuses": {"storage": "NodeResizeInfeasible"}});
        join_all(refused.iter().map(|it| it.set_status(infeasible.clone()))).await;
        if is_new_leader {
            replica = pod().lead().await;
        }
        // One round has the worker that retries may use, and never gives it back.
        let name = scene.driver.name();
        let queued = format!("workqueue_depth{{name=\"{name}-pvc\"}} 39\n");
        replica.until_route("/metrics", 200, &queued).await;
        healthy.grow("2Gi").await;
    };
    tokio::join!(check(false), check(true));
}

#[tokio::test]
async fn an_answer_is_recorded_before_a_backlog_begins_though_its_volume_keeps_changing() {
    let scene = scene().await;
    let (pvc, backlog) = (
        scene.claim("data", "1Gi").await,
        scene.claims("backlog", 150).await,
    );
    let replica = scene.pod().serving().args(THROTTLED).lead().await;
    let gate = scene.driver.hold(&pvc.handle, Reply::Normal);
    pvc.request("2Gi").await;
    scene.driver.until_calls(&pvc.handle, 1).await;
    request_all(&backlog).await;
    until_taken_up(&scene, &replica, 151).await;

    drop(gate);
    wait::until("its record", async || {
        scene
            .api
            .patch(
                &pvc.volume_path(),
                json!({"metadata": {"labels": {"edit": fastrand::u32(..).to_string()}}}),
            )
            .await;
        conditions(&pvc.get().await)
            .contains(&"FileSystemResizePending")
            .then_some(())
            .ok_or("none".into())
    })
    .await;
    assert!(untouched(&backlog).await > 0);
}
