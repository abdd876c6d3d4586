//! Measures in a large cluster: start-up, memory, idle cost, handovers and scale.

use super::{Bench, CHART_FLAGS, UNTHROTTLED, population::Population};
use anyhow::Result;
use futures::StreamExt;
use serde_json::json;
use std::{
    process::Command,
    time::{Duration, Instant},
};
use testbed::{
    process::{self, Signal},
    relay::Fault,
    replica::{Pod, Replica},
    wait,
};

const FIRST_MINUTES: Duration = Duration::from_secs(120);
/// The last part of those, which counts as idle.
const IDLE: Duration = Duration::from_secs(60);

pub async fn start_up(bench: &mut Bench, population: &mut Population, runs: usize) {
    for (run, program) in bench.turns(runs) {
        let (seconds, replica) = cold_start(bench, population, bench.pod(program, &[])).await;
        bench.results.add(
            (
                "Cold start to first resize at 10,000, default flags",
                "s",
                Some(1.0),
            ),
            program,
            seconds,
        );
        let before = replica.process.cpu();
        let touch = async |number| {
            let label = json!({"metadata": {"labels": {"run": format!("{run}-{program}")}}});
            bench
                .scene
                .api
                .patch(&population.pod_path(number), label)
                .await;
        };
        futures::stream::iter(0..2000)
            .for_each_concurrent(8, touch)
            .await;
        let cpu = (replica.process.cpu() - before).as_secs_f64() * 1000.0;
        bench.results.add(
            ("Peak RSS at 10,000, default flags", "MiB", Some(0.035)),
            program,
            replica.process.memory("VmHWM"),
        );
        bench.results.add(
            ("CPU during 2,000 pod updates", "ms", Some(0.1)),
            program,
            cpu,
        );
    }
    for (_, program) in bench.turns(runs) {
        let before = quiet(bench).await;
        let (seconds, replica) =
            cold_start(bench, population, bench.pod(program, &CHART_FLAGS)).await;
        bench.results.add(
            ("Peak RSS at 10,000, the chart's flags", "MiB", Some(0.15)),
            program,
            replica.process.memory("VmHWM"),
        );
        bench.results.add(
            ("Cold start at 10,000, the chart's flags", "s", Some(0.35)),
            program,
            seconds,
        );
        let cpu = (quiet(bench).await - before).as_secs_f64();
        bench.results.add(
            ("API server CPU for that start", "s", Some(1.0)),
            program,
            cpu,
        );
        bench.retire([replica]).await;
    }
    relist(bench, population).await;
}

pub async fn pairs(bench: &mut Bench, runs: usize) {
    for (_, program) in bench.turns(runs) {
        idle_pair(bench, program).await;
    }
}

pub async fn handovers(bench: &mut Bench, population: &mut Population, runs: usize) {
    for (_, program) in bench.turns(runs) {
        let (_, mut replica) = cold_start(
            bench,
            population,
            bench.pod(program, &["--leader-election"]),
        )
        .await;
        let pvc = [population.fresh()];
        replica.process.kill();
        pvc[0].request("150Gi").await;
        quiet(bench).await;
        let (seconds, ()) = bench.time(&pvc, async { replica.restart() }).await;
        bench.results.add(
            (
                "A crash of the only replica to the next resize, at 10,000",
                "s",
                Some(1.0),
            ),
            program,
            seconds,
        );
        bench.retire([replica]).await;
    }
    let release = [
        "--leader-election",
        "--feature-gates=ReleaseLeaderElectionOnExit=true",
    ];
    let ways = [
        (
            (
                "SIGTERM of the leader to the next resize, at 10,000",
                "s",
                Some(0.02),
            ),
            Signal::TERM,
            &release[..1],
        ),
        (
            (
                "SIGKILL of the leader to the next resize, at 10,000",
                "s",
                Some(0.75),
            ),
            Signal::KILL,
            &release[..1],
        ),
        (
            (
                "SIGTERM, with ReleaseLeaderElectionOnExit=true",
                "s",
                Some(0.012),
            ),
            Signal::TERM,
            &release,
        ),
    ];
    for (measure, signal, flags) in ways {
        for (run, program) in bench.turns(runs) {
            let [mut leader, standby] = pair(bench, population, program, flags).await;
            // The signal comes at evenly spread points between two renewals, the same for both
            // programs.
            let renewals = || {
                leader
                    .requests()
                    .iter()
                    .filter(|it| it.resource == "leases" && it.verb == "update")
                    .count()
            };
            let before = renewals();
            wait::until_true("a renewal", || renewals() > before).await;
            tokio::time::sleep(Duration::from_secs(5).mul_f64((run as f64 + 0.5) / runs as f64))
                .await;
            let pvc = [population.fresh()];
            let stop_then_request = async {
                leader.process.signal(signal);
                leader.process.exit().await;
                pvc[0].request("150Gi").await;
            };
            let (seconds, ()) = bench.time(&pvc, stop_then_request).await;
            bench.results.add(measure, program, seconds);
            bench.retire([leader, standby]).await;
        }
    }
}

pub async fn scale(bench: &mut Bench, population: &mut Population, runs: usize) -> Result<()> {
    for (label, count) in [
        ("10,000 claims", 10_000),
        ("100,000 claims", 100_000),
        ("100,000, 90% another driver's", 0),
    ] {
        match count {
            10_000 => {}
            0 => population.disown(10_000).await?,
            _ => population.grow_to(count, false).await?,
        }
        for _ in 0..runs {
            at_scale(bench, population, label).await;
        }
    }
    Ok(())
}

/// What each claim adds to a leader's memory while it waits for its node, and how long `status`
/// takes to list them.
pub async fn unfinished(bench: &mut Bench, population: &mut Population, runs: usize) {
    const COUNT: usize = 4800;
    let (_, replica) = cold_start(bench, population, bench.pod(0, &UNTHROTTLED)).await;
    let mut resize = async |count| {
        let claims: Vec<_> = (0..count).map(|_| population.fresh()).collect();
        bench.resize(&claims).await;
        claims[count - 1]
            .until_event("FileSystemResizeRequired")
            .await;
        replica.process.memory("VmRSS")
    };
    let (before, after) = (resize(199).await, resize(COUNT).await);
    let each = (after - before) * 1024.0 / COUNT as f64;
    bench
        .results
        .add(("RSS for each unfinished claim", "KiB", None), 0, each);
    for _ in 0..runs {
        let mut status = Command::new(&bench.programs[0]);
        status
            .args(["status", "-A"])
            .env("KUBECONFIG", bench.scene.plane.admin_kubeconfig());
        quiet(bench).await;
        let started = Instant::now();
        let listed = String::from_utf8(process::output(status).await.stdout).expect("text");
        let seconds = started.elapsed().as_secs_f64();
        assert_eq!(listed.matches("NodePending").count(), 5000);
        bench.results.add(
            ("`status -A` with 5,000 unfinished claims", "s", None),
            0,
            seconds,
        );
    }
}

async fn at_scale(bench: &mut Bench, population: &mut Population, label: &str) {
    let (seconds, replica) = cold_start(bench, population, bench.pod(0, &UNTHROTTLED)).await;
    let (claims, at_start): (Vec<_>, _) = (
        (0..200).map(|_| population.fresh()).collect(),
        replica.process.cpu(),
    );
    bench.resize(&claims).await;
    claims[claims.len() - 1]
        .until_event("FileSystemResizeRequired")
        .await;
    let figures = [
        ("cold start", "s", seconds),
        ("CPU for that start", "s", at_start.as_secs_f64()),
        ("peak RSS", "MiB", replica.process.memory("VmHWM")),
        (
            "CPU per resize",
            "ms",
            (replica.process.cpu() - at_start).as_secs_f64() * 1000.0 / 200.0,
        ),
    ];
    for (name, unit, value) in figures {
        bench
            .results
            .add((&format!("{label}: {name}"), unit, None), 0, value);
    }
}

/// From the start of the process until a request that was already waiting is handed to the node.
async fn cold_start(bench: &Bench, population: &mut Population, pod: Pod) -> (f64, Replica) {
    let pvc = [population.fresh()];
    pvc[0].request("150Gi").await;
    quiet(bench).await;
    bench.time(&pvc, async { pod.start() }).await
}

/// Waits for the API server to finish collecting garbage, and returns its CPU time.
async fn quiet(bench: &Bench) -> Duration {
    wait::until("a quiet API server", async || {
        let before = bench.api_server_cpu();
        tokio::time::sleep(Duration::from_millis(300)).await;
        let after = bench.api_server_cpu();
        (after - before < Duration::from_millis(30))
            .then_some(after)
            .ok_or("it is busy".into())
    })
    .await
}

/// A leader at work, and a standby that has read the Lease.
async fn pair(
    bench: &Bench,
    population: &mut Population,
    program: usize,
    flags: &[&str],
) -> [Replica; 2] {
    let (_, leader) = cold_start(bench, population, bench.pod(program, flags)).await;
    let standby = bench.pod(program, flags).start();
    // Ours reads the Lease once while it lists, and asks again when it has done.
    let of_lease = || {
        standby
            .requests()
            .iter()
            .filter(|it| it.resource == "leases")
            .count()
    };
    wait::until_true("a standby", || of_lease() > 1).await;
    [leader, standby]
}

async fn idle_pair(bench: &mut Bench, program: usize) {
    let (before, started) = (quiet(bench).await, tokio::time::Instant::now());
    let leader = bench.pod(program, &CHART_FLAGS).start();
    let has_lease =
        || (leader.requests().iter()).any(|it| it.resource == "leases" && it.verb != "get");
    wait::until_true("a leader", has_lease).await;
    let replicas = [leader, bench.pod(program, &CHART_FLAGS).start()];
    let requests = || {
        replicas
            .iter()
            .map(|replica| replica.requests().len())
            .sum::<usize>() as f64
    };
    tokio::time::sleep_until(started + FIRST_MINUTES - IDLE).await;
    let before_idle = requests();
    tokio::time::sleep_until(started + FIRST_MINUTES).await;
    let figures = [
        (
            ("Requests in a pair's first two minutes", "", Some(1.0)),
            requests(),
        ),
        (
            ("Requests a minute from an idle pair", "", Some(0.75)),
            requests() - before_idle,
        ),
        (
            (
                "API server CPU in those two minutes, its own upkeep included",
                "s",
                None,
            ),
            (bench.api_server_cpu() - before).as_secs_f64(),
        ),
        (
            ("Standby RSS at 10,000", "MiB", None),
            replicas[1].process.memory("VmRSS"),
        ),
    ];
    figures
        .into_iter()
        .for_each(|(measure, value)| bench.results.add(measure, program, value));
    bench.retire(replicas).await;
}

/// Ours only: every watch is told once that it is too old.
async fn relist(bench: &mut Bench, population: &mut Population) {
    let (_, replica) = cold_start(
        bench,
        population,
        bench.pod(0, &UNTHROTTLED).relayed().await,
    )
    .await;
    let before = replica.process.memory("VmHWM");
    let mut stale = vec!["persistentvolumes", "persistentvolumeclaims"];
    replica.relay().set_rule(move |it| {
        stale
            .iter()
            .position(|resource| it.is_watch_of(resource))
            .map(|at| stale.remove(at))
            .map(|_| Fault::Refuse(410))
    });
    replica.relay().close_connections();
    let watches = |resource| {
        replica
            .relay()
            .seen()
            .iter()
            .filter(|it| it.is_watch_of(resource))
            .count()
    };
    wait::until_true("both relists", || {
        watches("persistentvolumes") >= 3 && watches("persistentvolumeclaims") >= 3
    })
    .await;
    bench.results.add(
        ("Peak RSS at 10,000: growth from a relist", "MiB", None),
        0,
        replica.process.memory("VmHWM") - before,
    );
}
