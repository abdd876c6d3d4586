//! The command line and the autoscaler, with 10,000 claims on 500 nodes.

use super::{
    Bench,
    population::{NODES, Population},
    pvc_autoresizer,
};
use anyhow::{Result, ensure};
use futures::StreamExt;
use serde_json::json;
use std::{
    io::Read,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};
use testbed::{
    node::{Answer, Node, Usage},
    process,
    relay::Relay,
    replica::Replica,
};

const CLAIMS: usize = 10_000;
const MOST_CLAIMS: usize = 100_000;
const SELECTOR: &str = "app.kubernetes.io/name=postgres";
const NODE_LATENCY: Duration = Duration::from_millis(100);
/// Each autoscaler polls this often, for this long.
pub const INTERVAL: &str = "--interval=10s";
pub const IDLE: Duration = Duration::from_secs(60);

pub async fn run(bench: &mut Bench, peer: Option<&Path>, runs: usize) -> Result<()> {
    let ceilings = json!({"csi-resizer/max-size": "1Ti", "resize.topolvm.io/storage_limit": "1Ti"});
    let mut population = Population::annotated(&bench.scene, ceilings).await?;
    population.grow_to(2000, false).await?;
    let relay = Relay::start(bench.scene.plane.admin()).await;
    let relayed = process::scratch("user").join("config");
    let plane = &bench.scene.plane;
    plane.write_kubeconfig(&relayed, &relay.url, "", &bench.scene.name);
    resize(bench, runs).await?;
    let mut wait = command(bench, &format!("wait -l {SELECTOR} --timeout=40s"));
    wait.env("KUBECONFIG", &relayed);
    process::output(wait).await;
    let measure = (
        "Requests for `wait` on 2,000 idle claims, in 40 s",
        "",
        None,
    );
    bench.results.add(measure, 0, relay.seen().len() as f64);

    population.start_over(CLAIMS).await?;
    let nodes = nodes(bench, &population, CLAIMS).await;
    relay.proxy_to(&nodes);
    for _ in 0..runs {
        usage(bench, relayed.clone()).await?;
    }
    commands(bench, &relayed, &population.claim(7).name).await?;
    for _ in 0..runs {
        let measure = (
            "The autoscaler's peak RSS (at most 30 MiB), against pvc-autoresizer's",
            "MiB",
            Some(0.15),
        );
        let ours = autoscaler(bench, CLAIMS).await;
        bench.results.add(measure, 0, ours);
        if let Some(peer) = peer {
            let theirs =
                pvc_autoresizer::peak_rss(&bench.scene, peer, &mut population, CLAIMS).await?;
            bench.results.add(measure, 1, theirs);
        }
    }
    Ok(())
}

fn command(bench: &Bench, line: &str) -> Command {
    let mut command = Command::new(&bench.programs[0]);
    command
        .args(line.split(' '))
        .args(["-n", &bench.scene.name]);
    command.env("KUBECONFIG", bench.scene.plane.admin_kubeconfig());
    command
}

async fn resize(bench: &mut Bench, runs: usize) -> Result<()> {
    for run in 0..runs {
        let size = 101 + run;
        let resize = command(bench, &format!("resize -l {SELECTOR} --size {size}Gi"));
        let started = Instant::now();
        let output = process::output(resize).await;
        let seconds = started.elapsed().as_secs_f64();
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        (bench.results).add(("`resize -l` on 2,000 claims", "s", None), 0, seconds);
    }
    Ok(())
}

/// Times each of the other commands once.
async fn commands(bench: &mut Bench, kubeconfig: &Path, claim: &str) -> Result<()> {
    for (measure, line) in [
        ("`usage -o json` on 10,000 claims", "usage -o json"),
        ("`status` on them", "status"),
        ("`status -l` on them", "status -l SELECTOR"),
        ("`wait -l` on them", "wait -l SELECTOR"),
        ("`status` on one of them", "status CLAIM"),
        ("`usage` on one", "usage CLAIM"),
        ("`wait` on one", "wait CLAIM"),
        (
            "`resize --dry-run` on one",
            "resize CLAIM --by 10% --dry-run",
        ),
    ] {
        let mut command = command(
            bench,
            &line.replace("SELECTOR", SELECTOR).replace("CLAIM", claim),
        );
        command.env("KUBECONFIG", kubeconfig);
        let started = Instant::now();
        let output = process::output(command).await;
        ensure!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        (bench.results).add((measure, "s", None), 0, started.elapsed().as_secs_f64());
    }
    Ok(())
}

async fn usage(bench: &mut Bench, kubeconfig: PathBuf) -> Result<()> {
    let mut usage = command(bench, "usage");
    usage.env("KUBECONFIG", kubeconfig).stdout(Stdio::piped());
    let measure = move || {
        let started = Instant::now();
        let mut child = usage.spawn()?;
        let mut out = child.stdout.take().expect("a pipe");
        // The table is larger than a pipe, so the process is still there once it begins.
        out.read_exact(&mut [0])?;
        let peak = process::memory(child.id(), "VmHWM");
        let table = std::io::read_to_string(out)?;
        child.wait()?;
        ensure!(
            table.matches(" 50% ").count() == CLAIMS,
            "stats are missing"
        );
        Ok((started.elapsed().as_secs_f64(), peak))
    };
    let (seconds, peak) = tokio::task::spawn_blocking(measure).await??;
    let results = &mut bench.results;
    results.add(
        ("`usage` on 500 nodes (at most 2.5 s)", "s", None),
        0,
        seconds,
    );
    results.add(("Its peak RSS (at most 64 MiB)", "MiB", None), 0, peak);
    Ok(())
}

/// Returns its peak RSS.
async fn autoscaler(bench: &mut Bench, claims: usize) -> f64 {
    let mut replica = autoscaler_with(bench, "Enough", claims).await;
    let before = replica.process.cpu();
    tokio::time::sleep(IDLE).await;
    let cpu = (replica.process.cpu() - before).as_secs_f64();
    let peak = replica.process.memory("VmHWM");
    replica.terminate().await;
    if claims == CLAIMS {
        let writes = replica.requests().iter().filter(|it| it.is_work()).count();
        let results = &mut bench.results;
        results.add(("The autoscaler's CPU for six polls", "s", None), 0, cpu);
        results.add(
            ("Its writes but the Lease's (at most 0)", "", None),
            0,
            writes as f64,
        );
    }
    peak
}

/// One that has this many claims in this state.
async fn autoscaler_with(bench: &Bench, state: &str, claims: usize) -> Replica {
    let pod = bench.scene.autoscaler().await.serving();
    let replica = pod.args([INTERVAL, "--v=0"]).lead().await;
    let all = format!("{{state=\"{state}\"}} {claims}\n");
    replica.until_route("/metrics", 200, &all).await;
    replica
}

async fn nodes(bench: &Bench, population: &Population, claims: usize) -> Vec<Node> {
    let start = async |number| Node::start(&bench.scene, &format!("{number:04}")).await;
    let nodes: Vec<_> = futures::stream::iter(0..NODES)
        .map(start)
        .buffered(16)
        .collect()
        .await;
    for number in 0..claims {
        let node = &nodes[number % NODES];
        node.report(&population.claim(number), Usage::of("100Gi", 50));
        node.answer(Answer::After(NODE_LATENCY));
    }
    nodes
}

/// The autoscaler with a typo on a large set, with kubelets that send the most items, and with
/// 100,000 claims.
pub async fn extremes(bench: &mut Bench) -> Result<()> {
    let mut population =
        Population::annotated(&bench.scene, json!({"csi-resizer/max-size": "1Pi"})).await?;
    let mut set = bench
        .scene
        .stateful_set("postgres-primary", 0, &["data"], "100Gi");
    let labels = json!({"app.kubernetes.io/name": "postgres"});
    set["spec"]["selector"]["matchLabels"] = labels.clone();
    set["spec"]["template"]["metadata"]["labels"] = labels;
    set["metadata"]["annotations"] = json!({"csi-resizer/min-size": "150Ti"});
    bench.scene.api.create(&set).await;
    for (members, measure) in [
        (
            1000,
            "CPU to list 1,000 claims and find a typo on their set",
        ),
        (4000, "The same with 4,000"),
    ] {
        population.add_members(members).await?;
        let mut replica = autoscaler_with(bench, "InvalidAnnotation", members).await;
        (bench.results).add((measure, "s", None), 0, replica.process.cpu().as_secs_f64());
        replica.terminate().await;
    }

    bench.scene = super::new_scene(&bench.programs[0]).await?;
    population = Population::autoscaled(&bench.scene).await?;
    population.grow_to(16, true).await?;
    let nodes = nodes(bench, &population, MOST_CLAIMS).await;
    nodes
        .iter()
        .for_each(|it| it.answer(Answer::Tiny((2 << 20) / 3)));
    let mut replica = autoscaler_with(bench, "NoFigures", 16).await;
    let measure = (
        "The autoscaler's peak RSS while 16 kubelets each send 2 MiB of empty volumes",
        "MiB",
        None,
    );
    (bench.results).add(measure, 0, replica.process.memory("VmHWM"));
    replica.terminate().await;

    nodes.iter().for_each(|it| it.answer(Answer::Summary));
    population.grow_to(MOST_CLAIMS, true).await?;
    let peak = autoscaler(bench, MOST_CLAIMS).await;
    (bench.results).add(
        (
            "Its peak RSS with 100,000 claims (at most 96 MiB)",
            "MiB",
            None,
        ),
        0,
        peak,
    );
    Ok(())
}
