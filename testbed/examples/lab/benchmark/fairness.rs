//! How long one new request waits behind other work, and how soon failing claims are told why.

use super::{
    Bench, CHART_FLAGS,
    bursts::{clear, prepare},
};
use futures::StreamExt;
use std::{
    collections::HashSet,
    time::{Duration, Instant},
};
use testbed::{
    driver::{Code, Reply},
    objects::text,
    pvc::Pvc,
    wait,
};

/// Our default, given to both, since at its own upstream needs 20 minutes to try 2,000 claims once.
const RATE: [&str; 2] = ["--kube-api-qps=50", "--kube-api-burst=100"];

pub async fn run(bench: &mut Bench, runs: usize) {
    let class = bench.scene.class("fairness").await;
    for (_, program) in bench.turns(runs) {
        let seconds = behind_classes(bench, program, &class).await;
        bench.results.add(
            (
                "One expansion behind 60 slow class edits and 10 pairs",
                "s",
                None,
            ),
            program,
            seconds,
        );
        let seconds = behind_retries(bench, program).await;
        bench.results.add(
            ("One expansion among 2,000 failing claims", "s", None),
            program,
            seconds,
        );
    }
    let seconds = first_warnings(bench).await;
    bench.results.add(
        (
            "400 failing claims, the chart's flags: until each has a Warning",
            "s",
            None,
        ),
        0,
        seconds,
    );
}

async fn behind_classes(bench: &Bench, program: usize, class: &str) -> f64 {
    let (replica, claims) = prepare(bench, program, &RATE, 71).await;
    let (slow, rest) = claims.split_at(60);
    claims[..70].iter().for_each(|pvc| {
        bench
            .scene
            .driver
            .always(&pvc.handle, Reply::SlowModify(Duration::from_secs(8)))
    });
    futures::future::join_all(slow.iter().map(|pvc| pvc.set_class(Some(class)))).await;
    futures::future::join_all(
        rest[..10]
            .iter()
            .map(|pvc| pvc.request_both("150Gi", class)),
    )
    .await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let seconds = bench.resize(&rest[10..]).await;
    clear(bench, replica).await;
    seconds
}

async fn behind_retries(bench: &Bench, program: usize) -> f64 {
    let (replica, claims) = prepare(bench, program, &RATE, 2001).await;
    let (healthy, failing) = claims.split_at(1);
    fail(bench, failing, Code::Unavailable).await;
    for pvc in failing.iter().step_by(100).chain(failing.last()) {
        bench.scene.driver.until_calls(&pvc.handle, 1).await;
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    let seconds = bench.resize(healthy).await;
    clear(bench, replica).await;
    seconds
}

async fn first_warnings(bench: &Bench) -> f64 {
    let (replica, claims) = prepare(bench, 0, &CHART_FLAGS, 400).await;
    let (path, started) = (
        format!(
            "/api/v1/namespaces/{}/events?fieldSelector=type=Warning",
            bench.scene.name
        ),
        Instant::now(),
    );
    fail(bench, &claims, Code::ResourceExhausted).await;
    wait::until("a Warning on each", async || {
        let events = bench.scene.api.list(&path).await;
        let warned: HashSet<_> = events
            .iter()
            .map(|event| text(&event["involvedObject"]["name"]))
            .collect();
        (warned.len() == claims.len())
            .then_some(())
            .ok_or(warned.len().to_string())
    })
    .await;
    let seconds = started.elapsed().as_secs_f64();
    clear(bench, replica).await;
    seconds
}

async fn fail(bench: &Bench, claims: &[Pvc], code: Code) {
    let request = async |pvc: &Pvc| {
        bench
            .scene
            .driver
            .always(&pvc.handle, Reply::Fail(code, "not now".into()));
        pvc.request("150Gi").await;
    };
    futures::stream::iter(claims)
        .for_each_concurrent(32, request)
        .await;
}
