//! Measures in a small cluster: idle memory, one resize, and many at once.

use super::{Bench, CHART_FLAGS, UNTHROTTLED, results::median};
use futures::StreamExt;
use std::time::Duration;
use testbed::{pvc::Pvc, replica::Replica, wait};

pub async fn small(bench: &mut Bench, runs: usize) {
    for (_, program) in bench.turns(runs) {
        let replica = bench.pod(program, &[]).start();
        let watching = || {
            replica
                .requests()
                .iter()
                .any(|it| it.verb == "watch" && it.resource == "persistentvolumeclaims")
        };
        wait::until_true("its watches", watching).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        bench.results.add(
            ("RSS in an empty cluster", "MiB", Some(0.2)),
            program,
            replica.process.memory("VmRSS"),
        );
    }
    for (_, program) in bench.turns(runs) {
        let (replica, claims) = prepare(bench, program, &UNTHROTTLED, 41).await;
        let mut times = Vec::new();
        for pvc in claims.chunks(1) {
            // Otherwise the program whose last event comes sooner would meet a warmer machine.
            tokio::time::sleep(Duration::from_millis(100)).await;
            times.push(bench.resize(pvc).await * 1000.0);
            pvc[0].until_event("FileSystemResizeRequired").await;
        }
        times.sort_by(f64::total_cmp);
        bench.results.add(
            ("One resize, instant driver", "ms", Some(1.0)),
            program,
            median(&times).expect("times"),
        );
        clear(bench, replica).await;
    }
    for (_, program) in bench.turns(runs) {
        let (replica, claims) = prepare(bench, program, &UNTHROTTLED, 500).await;
        let before = (
            replica.process.cpu(),
            bench.api_server_cpu(),
            replica.requests().len(),
        );
        bench.results.add(
            ("500 resizes at once, unthrottled", "s", Some(1.0)),
            program,
            bench.resize(&claims).await,
        );
        // The cost includes the events, which trail behind.
        let events = settled_events(bench).await;
        let each = |cpu: Duration| cpu.as_secs_f64() * 1000.0 / 500.0;
        let (own, server) = (
            each(replica.process.cpu() - before.0),
            each(bench.api_server_cpu() - before.1),
        );
        bench
            .results
            .add(("CPU per resize", "ms", Some(0.45)), program, own);
        bench.results.add(
            (
                "API server CPU per resize, the user's edit included",
                "ms",
                Some(1.0),
            ),
            program,
            server,
        );
        bench.results.add(
            ("Requests per resize", "", None),
            program,
            (replica.requests().len() - before.2) as f64 / 500.0,
        );
        bench.results.add(
            ("Events stored for 501 resizes", "", None),
            program,
            events as f64,
        );
        clear(bench, replica).await;
    }
}

pub async fn throttled(bench: &mut Bench, runs: usize) {
    let bursts = [
        (
            ("100 resizes at once, default flags", "s", Some(0.12)),
            &[][..],
            100,
        ),
        (
            ("500 resizes at once, the chart's 20 QPS", "s", Some(1.02)),
            &CHART_FLAGS,
            500,
        ),
    ];
    for (measure, flags, count) in bursts {
        for (_, program) in bench.turns(runs) {
            let (replica, claims) = prepare(bench, program, flags, count).await;
            // Lets either program's burst allowance fill again.
            tokio::time::sleep(Duration::from_secs(3)).await;
            bench
                .results
                .add(measure, program, bench.resize(&claims).await);
            clear(bench, replica).await;
        }
    }
}

/// New claims, and a replica that has shown that it is at work.
pub async fn prepare(
    bench: &Bench,
    program: usize,
    flags: &[&str],
    count: usize,
) -> (Replica, Vec<Pvc>) {
    let batch = fastrand::u32(..);
    let create = async |index| {
        bench
            .scene
            .claim(&format!("burst-{batch:x}-{index}"), "100Gi")
            .await
    };
    let claims = futures::stream::iter(0..count)
        .map(create)
        .buffered(16)
        .collect()
        .await;
    let replica = bench.pod(program, flags).start();
    bench.scene.barrier().await;
    (replica, claims)
}

pub async fn clear(bench: &Bench, replica: Replica) {
    bench.retire([replica]).await;
    let namespaced = ["persistentvolumeclaims", "events"]
        .map(|it| format!("namespaces/{}/{it}", bench.scene.name));
    for collection in namespaced
        .iter()
        .map(String::as_str)
        .chain(["persistentvolumes"])
    {
        // One request may not be long enough for thousands.
        let path = format!("/api/v1/{collection}");
        wait::until("an empty collection", async || {
            bench
                .scene
                .api
                .request("DELETE", &path, None)
                .await
                .map_err(|it| it.message)
        })
        .await;
    }
}

/// How many events there are, once no more arrive.
async fn settled_events(bench: &Bench) -> u64 {
    let path = format!("/api/v1/namespaces/{}/events?limit=1", bench.scene.name);
    let mut last = None;
    loop {
        let count = bench.scene.api.get(&path).await["metadata"]["remainingItemCount"]
            .as_u64()
            .unwrap_or(0)
            + 1;
        if last.replace(count) == Some(count) {
            return count;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
