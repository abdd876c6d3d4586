//! How soon ours reacts, where the tests assert only the order of events.

use super::Bench;
use serde_json::json;
use std::time::Instant;
use testbed::{
    balancer::{Balancer, Protocol},
    driver::{Code, Reply},
    replica::{NO_RETRY, Replica},
};

pub async fn run(bench: &mut Bench, runs: usize) {
    let gold = bench.scene.class("gold").await;
    for run in 0..runs {
        let figures = [
            (
                "From expand to modify at the driver, after one edit",
                "ms",
                call_gap(bench, run, &gold).await * 1000.0,
            ),
            (
                "From the last pod leaving to the resize, offline driver",
                "ms",
                pod_leaves(bench, run).await * 1000.0,
            ),
            (
                "From the leader's driver dying to the standby's resize",
                "ms",
                driver_dies(bench, run).await * 1000.0,
            ),
            (
                "From connections going silent to a resize, with election",
                "s",
                silence(bench, &format!("elected-{run}"), &["--leader-election"]).await,
            ),
        ];
        figures
            .into_iter()
            .for_each(|(name, unit, value)| bench.results.add((name, unit, None), 0, value));
    }
    for (name, seconds) in [
        (
            "From a balancer hanging to failing readiness, without election",
            hang(bench).await,
        ),
        (
            "From the leader's driver hanging to the standby's resize",
            driver_hangs(bench).await,
        ),
    ] {
        bench.results.add((name, "s", None), 0, seconds);
    }
    // With connections that have just been used, this is the worst case, and it does not vary.
    let seconds = silence(bench, "unelected", &[]).await;
    bench.results.add(
        (
            "From connections going silent to a resize, without",
            "s",
            None,
        ),
        0,
        seconds,
    );
}

async fn call_gap(bench: &Bench, run: usize, class: &str) -> f64 {
    let (scene, _replica) = (&bench.scene, bench.pod(0, &[]).lead().await);
    let pvc = scene.claim(&format!("both-{run}"), "100Gi").await;
    pvc.edit(json!({"spec": {"volumeAttributesClassName": class, "resources": {"requests": {"storage": "150Gi"}}}}))
        .await;
    let calls = scene.driver.until_calls(&pvc.handle, 2).await;
    pvc.until_class(class).await;
    pvc.until_node_step().await;
    calls[1].at.duration_since(calls[0].at).as_secs_f64().abs()
}

async fn pod_leaves(bench: &Bench, run: usize) -> f64 {
    let (scene, _replica) = (&bench.scene, bench.pod(0, &NO_RETRY).lead().await);
    let pvc = [scene.claim(&format!("offline-{run}"), "100Gi").await];
    let pod = scene
        .app(&pvc[0].name, Some("node"), pvc[0].as_pod_volume())
        .await;
    scene.driver.once(
        &pvc[0].handle,
        Reply::Fail(Code::FailedPrecondition, "attached".into()),
    );
    pvc[0].request("150Gi").await;
    pvc[0].until_warning("currently in-use").await;
    bench.time(&pvc, scene.api.delete(&pod)).await.0
}

async fn driver_dies(bench: &Bench, run: usize) -> f64 {
    let pod = || bench.pod(0, &["--leader-election", "--v=2"]);
    let (mut leader, standby) = (pod().lead().await, pod().stand_by().await);
    let pvc = [bench.scene.claim(&format!("orphan-{run}"), "100Gi").await];
    let _gate = bench.scene.driver.hold(&pvc[0].handle, Reply::Normal);
    pvc[0].request("150Gi").await;
    bench.scene.driver.until_calls(&pvc[0].handle, 1).await;
    let (seconds, ()) = bench.time(&pvc, async { leader.pod.stop_driver() }).await;
    bench.retire([leader, standby]).await;
    seconds
}

async fn driver_hangs(bench: &Bench) -> f64 {
    let pod = || bench.pod(0, &["--leader-election", "--v=2"]);
    let (leader, standby) = (pod().lead().await, pod().stand_by().await);
    let pvc = [bench.scene.claim("hung", "100Gi").await];
    leader.pod.plugin().set_hanging(true);
    let seconds = bench.resize(&pvc).await;
    bench.retire([leader, standby]).await;
    seconds
}

async fn behind_balancer(bench: &Bench, flags: &[&str]) -> (Balancer, Replica) {
    let balancer = Balancer::start(Protocol::Tcp, &[bench.scene.plane.port]).await;
    let replica = bench
        .pod(0, flags)
        .via(&balancer.url())
        .serving()
        .lead()
        .await;
    replica.until_route("/readyz", 200, "ok").await;
    (balancer, replica)
}

async fn hang(bench: &Bench) -> f64 {
    let ((balancer, replica), started) = (behind_balancer(bench, &[]).await, Instant::now());
    balancer.hang();
    replica.until_route("/readyz", 503, "unreachable").await;
    started.elapsed().as_secs_f64()
}

async fn silence(bench: &Bench, name: &str, flags: &[&str]) -> f64 {
    let pvc = [bench.scene.claim(name, "100Gi").await];
    let (balancer, replica) = behind_balancer(bench, flags).await;
    balancer.hang();
    balancer.heal();
    let seconds = bench.resize(&pvc).await;
    bench.retire([replica]).await;
    seconds
}
