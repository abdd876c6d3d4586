//! What only a real kubelet can show.

use super::results::Results;
use anyhow::Result;
use futures::future::join_all;
use serde_json::json;
use std::{
    path::Path,
    time::{Duration, Instant},
};
use testbed::real_node::{RealNode, Workload, sandbox};

const WRITERS: usize = 6;
const WRITES_FOR: Duration = Duration::from_secs(487);
const REFUSED_FOR: Duration = Duration::from_secs(300);

/// Runs this program again, inside the sandbox.
pub fn enter(ours: &Path, upstream: Option<&Path>) -> Result<()> {
    let mut programs = vec![("csi-resizer", ours)];
    programs.extend(upstream.map(|it| ("upstream", it)));
    sandbox::run(&std::env::current_exe()?, &["benchmark"], &programs)
}

pub async fn run() -> Result<()> {
    let (node, mut results) = (RealNode::start().await?, Results::default());
    node.install_autoscaler().await;
    let steady = join_all((0..WRITERS).map(|number| steady(&node, number)));
    let crashing = join_all((0..WRITERS).map(|number| crashing(&node, number)));
    let fast = join_all((0..WRITERS).map(|number| fast(&node, number)));
    let (steady, crashing, fast, calls) =
        tokio::join!(steady, crashing, fast, refused(&node, "ours"));
    for percent in fast {
        results.add(
            (
                "The time that a fast writer is full (at most 25%)",
                "%",
                None,
            ),
            0,
            percent,
        );
    }
    for seconds in steady {
        results.add(
            (
                "From under 10% free to more space in `df` (at most 75 s)",
                "s",
                None,
            ),
            0,
            seconds,
        );
    }
    for seconds in crashing {
        results.add(
            (
                "From a crash for lack of space to a running container with more",
                "s",
                None,
            ),
            0,
            seconds,
        );
    }
    let measure = (
        "Calls to the driver in 5 minutes, while the node refuses",
        "",
        None,
    );
    results.add(measure, 0, calls);
    let upstream = sandbox::program("upstream");
    if upstream.exists() {
        node.switch_to(&upstream).await?;
        results.add(measure, 1, refused(&node, "upstream").await);
    }
    println!("\n{}", results.table());
    Ok(())
}

async fn steady(node: &RealNode, number: usize) -> f64 {
    // Each meets another part of kubelet's and the autoscaler's rounds.
    tokio::time::sleep(Duration::from_secs(10 * number as u64)).await;
    let workload = Workload::start(
        node,
        &format!("steady{number}"),
        Workload::STEADY_WRITER,
        json!({}),
    )
    .await;
    workload.pvc.annotate("max-size", "1Gi").await;
    workload
        .until_space("to run short", |it| it.free < 10.0 || it.total > 100.0)
        .await;
    let short = Instant::now();
    workload.until_space("to grow", |it| it.total > 100.0).await;
    short.elapsed().as_secs_f64()
}

async fn fast(node: &RealNode, number: usize) -> f64 {
    tokio::time::sleep(Duration::from_secs(10 * number as u64)).await;
    let workload = Workload::fast(node, &format!("fast{number}")).await;
    workload.until_total(50.0).await;
    let (started, mut full) = (Instant::now(), Duration::ZERO);
    while started.elapsed() < WRITES_FOR {
        let look = Instant::now();
        tokio::time::sleep(Duration::from_secs(2)).await;
        if workload.until_space("to be measured", |_| true).await.free < 0.3 {
            full += look.elapsed();
        }
    }
    100.0 * full.div_duration_f64(started.elapsed())
}

async fn crashing(node: &RealNode, number: usize) -> f64 {
    tokio::time::sleep(Duration::from_secs(10 * number as u64)).await;
    let container = json!({"terminationMessagePolicy": "FallbackToLogsOnError"});
    let workload = Workload::start(
        node,
        &format!("crashing{number}"),
        Workload::CRASHER,
        container,
    )
    .await;
    workload.pvc.annotate("max-size", "1Gi").await;
    let started = Instant::now();
    workload
        .until_space("to run with more", |it| it.total > 100.0)
        .await;
    started.elapsed().as_secs_f64()
}

async fn refused(node: &RealNode, name: &str) -> f64 {
    let pvc = Workload::idle(node, name).await.pvc;
    node.plugin.refuse("NodeExpandVolume", &pvc.handle, true);
    pvc.request("200Mi").await;
    tokio::time::sleep(REFUSED_FOR).await;
    node.scene.driver.calls(&pvc.handle).len() as f64
}
