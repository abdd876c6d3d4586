//! Measures our release build and upstream in turn, against the same real API server. Linux only.

mod bursts;
mod chart;
mod fairness;
mod fleet;
mod growth;
mod guard;
mod large;
mod node;
mod population;
mod pvc_autoresizer;
mod recovery;
mod results;

use anyhow::{Result, ensure};
use futures::StreamExt;
use results::Results;
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};
use testbed::{
    audit::Audit,
    control_plane::ControlPlane,
    objects::{awaits_node, text},
    pvc::Pvc,
    replica::{Pod, Replica},
    scene::Scene,
};

/// The arguments of the aws-ebs-csi-driver chart.
const CHART_FLAGS: [&str; 9] = [
    "--timeout=60s",
    "--extra-modify-metadata",
    "--v=2",
    "--handle-volume-inuse-error=false",
    "--leader-election=true",
    "--kube-api-qps=20",
    "--kube-api-burst=100",
    "--workers=100",
    "--retry-interval-max=30m",
];
const UNTHROTTLED: [&str; 2] = ["--kube-api-qps=10000", "--kube-api-burst=10000"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// An empty cluster, single resizes, and an unthrottled burst
    Small,
    /// Bursts at the rate limits
    Throttled,
    /// One new request behind slow and failing ones
    Fairness,
    /// Ours alone: how soon it reacts to edits and faults
    Recovery,
    /// Start-up, memory and CPU at 10,000 claims
    Large,
    /// A leader's and a standby's requests at 10,000 claims
    Pair,
    /// Handovers at 10,000 claims
    Handover,
    /// Ours alone, from 10,000 to 100,000 claims
    Scale,
    /// Ours alone, with 5,000 of 10,000 claims waiting for their nodes
    Unfinished,
    /// `resize`, `usage` and the autoscaler, with 10,000 claims on 500 nodes
    Fleet,
    /// The autoscaler alone: a typo on a large set, huge replies, and 100,000 claims
    Extremes,
    /// What the guard's policies add to a write of a PVC and of a StatefulSet
    Guard,
    /// On a real node, which needs root: the time from need to space, and a node step that fails
    Node,
    /// The growth policy beside its peers' rules, on synthetic traces and on --traces. It needs no cluster
    Growth,
}

#[derive(clap::Args)]
pub struct Args {
    /// The executable to measure, as .ci/executable builds it. Without this, one is built for this
    /// machine's C library
    #[arg(long)]
    pub ours: Option<PathBuf>,
    /// An external-resizer executable to compare with
    #[arg(long)]
    upstream: Option<PathBuf>,
    /// A topolvm/pvc-autoresizer executable to compare the autoscaler with
    #[arg(long)]
    pvc_autoresizer: Option<PathBuf>,
    /// A folder of real traces: files named SHAPE-SIZE.csv, with the columns seconds and wanted_bytes
    #[arg(long)]
    traces: Option<PathBuf>,
    /// Where to draw the trace that is hardest for pvc-autoresizer's rule, as SVG
    #[arg(long)]
    trace_chart: Option<PathBuf>,
    /// Runs of each measure by each program
    #[arg(long, default_value = "3")]
    runs: usize,
    /// Runs of the measures that take over a minute
    #[arg(long, default_value = "2")]
    slow_runs: usize,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "small,throttled,fairness,recovery,large,pair,handover"
    )]
    parts: Vec<Part>,
    /// Where to draw the ratios, as SVG
    #[arg(long, requires = "upstream")]
    chart: Option<PathBuf>,
}

/// Ours is the first.
struct Bench {
    scene: Scene,
    programs: Vec<PathBuf>,
    results: Results,
}

/// `ours` builds the executable, if a part needs it.
pub async fn run(ours: impl FnOnce() -> Result<PathBuf>, args: &Args) -> Result<()> {
    if testbed::real_node::sandbox::is_inside() {
        return node::run().await;
    }
    ensure!(
        args.runs > 0 && args.slow_runs > 0,
        "there must be at least one run"
    );
    for path in [&args.upstream, &args.pvc_autoresizer]
        .into_iter()
        .flatten()
    {
        ensure!(path.is_file(), "{} is no file", path.display());
    }
    let has = |part| args.parts.contains(&part);
    if has(Part::Growth) {
        growth::run(args.traces.as_deref(), args.trace_chart.as_deref())?;
    }
    if has(Part::Node) {
        let ours = args
            .ours
            .clone()
            .map_or_else(crate::node::build_static, Ok)?;
        node::enter(&ours, args.upstream.as_deref())?;
    }
    if args
        .parts
        .iter()
        .all(|part| matches!(part, Part::Growth | Part::Node))
    {
        return Ok(());
    }
    let ours = ours()?;
    let scene = new_scene(&ours).await?;
    let programs = [ours].into_iter().chain(args.upstream.clone()).collect();
    let mut bench = Bench {
        scene,
        programs,
        results: Results::default(),
    };
    if has(Part::Throttled) {
        bursts::throttled(&mut bench, args.slow_runs).await;
    }
    if has(Part::Small) {
        bursts::small(&mut bench, args.runs).await;
    }
    if has(Part::Fairness) {
        fairness::run(&mut bench, args.slow_runs).await;
    }
    if has(Part::Recovery) {
        recovery::run(&mut bench, args.runs).await;
    }
    let with_pods = has(Part::Large) || has(Part::Pair) || has(Part::Handover);
    if with_pods || has(Part::Scale) {
        let mut population = population::Population::new(&bench.scene).await?;
        population.grow_to(10_000, with_pods).await?;
        if has(Part::Large) {
            large::start_up(&mut bench, &mut population, args.runs).await;
        }
        if has(Part::Pair) {
            large::pairs(&mut bench, args.slow_runs).await;
        }
        if has(Part::Handover) {
            large::handovers(&mut bench, &mut population, args.runs).await;
        }
        if has(Part::Scale) {
            large::scale(&mut bench, &mut population, args.runs).await?;
        }
    }
    if has(Part::Unfinished) {
        bench.scene = new_scene(&bench.programs[0]).await?;
        let mut population = population::Population::new(&bench.scene).await?;
        population.grow_to(10_000, true).await?;
        large::unfinished(&mut bench, &mut population, args.runs).await;
    }
    if has(Part::Fleet) {
        bench.scene = new_scene(&bench.programs[0]).await?;
        fleet::run(&mut bench, args.pvc_autoresizer.as_deref(), args.slow_runs).await?;
    }
    if has(Part::Extremes) {
        bench.scene = new_scene(&bench.programs[0]).await?;
        fleet::extremes(&mut bench).await?;
    }
    if has(Part::Guard) {
        guard::run(&mut bench, args.runs).await?;
    }
    println!("\n{}", bench.results.table());
    match &args.ours {
        Some(path) => println!("\nOurs is {}.", path.display()),
        None => println!(
            "\nOurs was built for this machine's C library, and uses more memory than a release. The \
             targets are for what .ci/executable builds; pass that as --ours."
        ),
    }
    args.chart
        .iter()
        .try_for_each(|path| std::fs::write(path, chart::draw(&bench.results)))?;
    Ok(())
}

async fn new_scene(ours: &Path) -> Result<Scene> {
    let plane = ControlPlane::start(Audit::Requests, &[]).await?;
    Ok(Scene::named(plane, ours, "benchmark").await)
}

impl Bench {
    /// Run by run, each program in turn, with the order reversed every other time.
    fn turns(&self, runs: usize) -> Vec<(usize, usize)> {
        let count = self.programs.len();
        (0..runs)
            .flat_map(|run| (0..count).map(move |turn| (run, (run + turn) % count)))
            .collect()
    }

    fn pod(&self, program: usize, flags: &[&str]) -> Pod {
        self.scene
            .pod()
            .running(&self.programs[program])
            .args(["--v=0"])
            .args(flags)
    }

    /// Kills replicas, and removes their Lease so that the next do not wait for it.
    async fn retire(&self, replicas: impl IntoIterator<Item = Replica>) {
        replicas.into_iter().for_each(drop);
        self.scene
            .api
            .request("DELETE", &self.scene.lease_path(), None)
            .await
            .ok();
    }

    fn api_server_cpu(&self) -> Duration {
        self.scene
            .plane
            .api_server()
            .as_ref()
            .expect("the API server")
            .cpu()
    }

    /// Seconds from the start of `action` until every one of `claims` awaits the node, by a watch.
    async fn time<T>(&self, claims: &[Pvc], action: impl Future<Output = T>) -> (f64, T) {
        let mut versions = self
            .scene
            .api
            .watch(&format!(
                "/api/v1/namespaces/{}/persistentvolumeclaims",
                self.scene.name
            ))
            .await;
        // The watch has taken our connection, and the first request on a new one can wait 40 ms for
        // Nagle's algorithm.
        self.scene.api.get("/version").await;
        let mut waiting: HashSet<_> = claims.iter().map(|pvc| pvc.name.as_str()).collect();
        let started = Instant::now();
        let finished = async {
            while !waiting.is_empty() {
                let next = tokio::time::timeout(Duration::from_secs(300), versions.next()).await;
                let claim = next.ok().flatten().expect("a claim to change");
                if awaits_node(&claim) {
                    waiting.remove(text(&claim["metadata"]["name"]));
                }
            }
            started.elapsed().as_secs_f64()
        };
        tokio::join!(finished, action)
    }

    /// Requests them all at once.
    async fn resize(&self, claims: &[Pvc]) -> f64 {
        let requests = futures::stream::iter(claims)
            .for_each_concurrent(32, async |pvc| drop(pvc.request("150Gi").await));
        self.time(claims, requests).await.0
    }
}
