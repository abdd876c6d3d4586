//! `usage --prometheus`, against the real Prometheus from PATH.

use super::{scene, user::User};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::{collections::BTreeMap, process::Command};
use testbed::{
    api::plain_http,
    objects::{items, text},
    process::{self, Process},
    relay::{Fault, Relay},
    scene::Scene,
    wait,
};

const GIB: i64 = 1 << 30;

pub struct Prometheus {
    url: String,
    _process: Process,
}

impl Prometheus {
    /// `history` is samples in OpenMetrics' format.
    pub async fn start(jobs: &[Value], history: &str) -> Self {
        Self::start_with(jobs, history, "5m").await
    }

    /// A series is current for `lookback` after its last sample.
    async fn start_with(jobs: &[Value], history: &str, lookback: &str) -> Self {
        let folder = process::scratch("prometheus");
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs});
        std::fs::write(folder.join("config.yaml"), config.to_string()).unwrap();
        std::fs::write(folder.join("history"), format!("{history}# EOF\n")).unwrap();
        let mut load = Command::new("promtool");
        load.current_dir(&folder).args([
            "tsdb",
            "create-blocks-from",
            "openmetrics",
            "history",
            "data",
        ]);
        let loaded = process::output(load).await;
        assert!(loaded.status.success(), "{loaded:?}");
        let address = format!("127.0.0.1:{}", process::free_port());
        let mut command = Command::new("prometheus");
        command.current_dir(&folder).args([
            "--config.file=config.yaml",
            "--storage.tsdb.path=data",
            "--query.lookback-delta",
            lookback,
            "--web.listen-address",
            &address,
        ]);
        let prometheus = Self {
            url: format!("http://{address}"),
            _process: Process::spawn(&mut command, &folder.join("log")).unwrap(),
        };
        prometheus.until_found("vector(1)").await;
        prometheus
    }

    pub async fn until_found(&self, query: &str) {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        wait::until(query, async || {
            let reply = plain_http(
                "POST",
                &format!("{}/api/v1/query", self.url),
                format!("query={encoded}"),
            )
            .await;
            let reply: Value =
                serde_json::from_str(&reply.map_err(|it| it.to_string())?.1).unwrap_or_default();
            let value = reply["data"]["result"][0]["value"][1].as_str();
            value
                .filter(|value| *value != "NaN")
                .map(drop)
                .ok_or(reply.to_string())
        })
        .await;
    }
}

/// Half an hour of a volume of 100Gi, up to `end`, when it has `used` after filling by `hourly`.
fn history(labels: &str, end: i64, used: i64, hourly: i64) -> String {
    let mut lines = String::new();
    for ago in (0..30).rev() {
        let used = used * GIB - hourly * GIB * ago / 60;
        for (name, value) in [
            ("capacity", 100 * GIB),
            ("used", used),
            ("available", 100 * GIB - used),
        ] {
            lines += &format!(
                "kubelet_volume_stats_{name}_bytes{{{labels}}} {value} {}\n",
                end - 60 * ago
            );
        }
    }
    lines
}

async fn usage(user: &User, url: &str) -> BTreeMap<String, Value> {
    let seen = user
        .run(&format!("usage --prometheus {url}/ -o json"))
        .await;
    let document: Value = serde_json::from_str(&seen.out).expect(&seen.err);
    let named = |it: &Value| (text(&it["name"]).into(), it.clone());
    items(&document["items"]).iter().map(named).collect()
}

/// Claims that pods mount on the node `ours`, and the time once they exist.
async fn mounted(scene: &Scene, names: &[&str]) -> i64 {
    for name in names {
        let pvc = scene.claim(name, "100Gi").await;
        let pod = scene.app(name, Some("ours"), pvc.as_pod_volume()).await;
        if name.ends_with("crashed") {
            scene.crash(&pod, "").await;
        }
    }
    Timestamp::now().as_second()
}

fn labels(scene: &Scene, claim: &str, more: &str) -> String {
    format!(
        r#"namespace="{}",persistentvolumeclaim="{claim}",{more}"#,
        scene.name
    )
}

#[tokio::test]
async fn a_developer_sees_the_rate_and_the_last_stats_of_a_volume_that_kubelet_no_longer_lists() {
    let scene = scene().await;
    let now = mounted(&scene, &["filling", "db.crashed", "unknown", "recreated"]).await;
    let on = |claim, node| labels(&scene, claim, &format!(r#"instance="{node}""#));
    let exported = format!(
        r#"namespace="kube-system",exported_{}"#,
        on("db.crashed", "a")
    );
    let samples = [
        history(&on("filling", "old"), now - 3600, 10, 0),
        history(&on("filling", "new"), now, 70, 10),
        history(&exported, now, 99, 10),
        history(&on("recreated", "a"), now - 600, 99, 0),
        history(
            r#"namespace="other",persistentvolumeclaim="unknown""#,
            now,
            50,
            0,
        ),
    ]
    .concat();
    let prometheus = Prometheus::start(&[], &samples).await;
    let rule = json!({"apiGroups": [""], "resources": ["persistentvolumeclaims", "pods"], "verbs": ["get", "list"]});
    let user = User::with(&scene, Some(&scene.name), rule).await;

    let found = usage(&user, &prometheus.url).await;
    let (crashed, filling) = (&found["db.crashed"], &found["filling"]);
    assert_eq!([&crashed["usedPercent"], &filling["usedPercent"]], [99, 70]);
    assert_eq!(crashed["crashLoop"]["pod"], "db.crashed");
    assert_eq!(
        [&found["unknown"]["reason"], &found["recreated"]["reason"]],
        ["NoStatistics"; 2]
    );
    assert!((filling["bytesPerHour"].as_i64().unwrap() - 10 * GIB).abs() < 1000);
    assert!((10_000..=10_800).contains(&filling["fullInSeconds"].as_i64().unwrap()));
    let line = format!("usage --prometheus {} --over 80%", prometheus.url);
    assert_eq!(user.run(&line).await.status, Some(3));

    let later = Prometheus::start_with(&[], &samples, "30s").await;
    later
        .until_found("absent(kubelet_volume_stats_used_bytes)")
        .await;
    let crashed = &usage(&user, &later.url).await["db.crashed"];
    assert!(
        crashed["usedPercent"] == 99 && crashed["bytesPerHour"].is_null(),
        "{crashed}"
    );
}

#[tokio::test]
async fn among_several_clusters_a_series_counts_only_if_it_names_the_pods_node() {
    let scene = scene().await;
    let now = mounted(&scene, &["placed", "twice", "once", "elsewhere"]).await;
    scene.claim("unmounted", "100Gi").await;
    let samples = [
        ("placed", r#"env="a",node="ours""#, 10),
        ("placed", r#"env="b",node="theirs""#, 99),
        ("twice", r#"env="a""#, 10),
        ("twice", r#"env="b""#, 99),
        ("once", r#"env="b""#, 99),
        ("elsewhere", r#"env="b",node="theirs""#, 99),
        ("unmounted", r#"env="b""#, 99),
    ]
    .map(|(claim, more, used)| history(&labels(&scene, claim, more), now, used, 0));
    let prometheus = Prometheus::start(&[], &samples.concat()).await;
    let user = User::reader(&scene).await;
    let found = usage(&user, &prometheus.url).await;
    assert_eq!(found["placed"]["usedPercent"], 10);
    let reasons = ["twice", "once", "elsewhere", "unmounted"].map(|it| text(&found[it]["reason"]));
    assert_eq!(
        reasons,
        ["Ambiguous", "Ambiguous", "NoStatistics", "NotMounted"]
    );
    let line = format!("usage --prometheus {} --over 80%", prometheus.url);
    user.is_refused(&line, "several clusters").await;
}

#[tokio::test]
async fn the_series_of_100_000_volumes_are_read_with_no_pattern_on_a_metrics_name() {
    let scene = scene().await;
    let now = mounted(&scene, &["data-0", "data-99999"]).await;
    let mut samples = String::new();
    for (name, value) in [
        ("capacity", 100 * GIB),
        ("used", 70 * GIB),
        ("available", 30 * GIB),
    ] {
        for number in 0..100_000 {
            let more = format!(
                r#"job="kubelet",endpoint="https-metrics",metrics_path="/metrics",service="prometheus-kube-prometheus-kubelet",instance="10.0.0.{}:10250""#,
                number % 200
            );
            let labels = labels(&scene, &format!("data-{number}"), &more);
            samples += &format!("kubelet_volume_stats_{name}_bytes{{{labels}}} {value} {now}\n");
        }
    }
    let prometheus = Prometheus::start(&[], &samples).await;
    let found = usage(&User::reader(&scene).await, &prometheus.url).await;
    assert_eq!(
        [
            &found["data-0"]["usedPercent"],
            &found["data-99999"]["usedPercent"]
        ],
        [70; 2]
    );

    let relay = Relay::start(scene.plane.admin()).await;
    relay.set_rule(|_| Some(Fault::Say(r#"{"data": {"result": []}}"#)));
    User::reader(&scene)
        .await
        .is_refused(
            &format!("usage --prometheus {}", relay.url),
            "has no series",
        )
        .await;
    let alerts = [
        include_str!("../../deploy/autoscaler/alerts.yaml"),
        include_str!("../../deploy/monitoring/alerts.yaml"),
    ];
    let sent = relay.seen();
    assert!(
        sent.len() > 10
            && !sent
                .iter()
                .map(|it| &*it.uri)
                .chain(alerts)
                .any(|it| it.contains("__name__"))
    );
}

#[tokio::test]
async fn a_url_that_is_wrong_refuses_or_has_no_such_series_is_an_error() {
    let scene = scene().await;
    scene.claim("data", "1Gi").await;
    let user = User::reader(&scene).await;
    let empty = Prometheus::start(&[], "").await;
    let partial = Relay::start(scene.plane.admin()).await;
    partial.set_rule(|_| {
        Some(Fault::Say(
            r#"{"data": {"result": []}, "warnings": ["a store is down"]}"#,
        ))
    });
    let (refusing, page) = (
        Relay::start(scene.plane.admin()).await,
        Relay::start(scene.plane.admin()).await,
    );
    refusing.set_rule(|_| Some(Fault::Refuse(401)));
    page.set_rule(|_| Some(Fault::Say("<html>")));
    for (url, cause) in [
        (
            empty.url.clone(),
            "has no series kubelet_volume_stats_used_bytes",
        ),
        (
            partial.url.clone(),
            "may have left series out of its answer: a store is down",
        ),
        (
            format!("{}/graph", empty.url),
            "Check the URL's port and path",
        ),
        (page.url.clone(), "Check the URL's port and path"),
        (
            refusing.url.clone(),
            "refuses the request with HTTP status 401",
        ),
        (
            format!("http://127.0.0.1:{}", process::free_port()),
            "is unreachable",
        ),
        (
            empty.url.replace("//", "//me:hunter2@"),
            "takes no password",
        ),
    ] {
        let said = user
            .is_refused(&format!("usage --prometheus {url}"), cause)
            .await;
        assert!(
            !said.contains("hunter2") && !said.contains("API server"),
            "{said}"
        );
    }
    let seen = user.run("usage --prometheus localhost:9090").await;
    assert!(
        seen.status == Some(2) && seen.err.contains("http://localhost:9090"),
        "{}",
        seen.err
    );
}

#[tokio::test]
async fn a_scrape_from_just_after_a_resize_may_hold_older_stats_and_gives_no_verdict() {
    let scene = scene().await;
    let now = mounted(&scene, &["data"]).await;
    let pvc = testbed::pvc::Pvc::new(&scene.api, &scene.name, "data");
    let _resizer = scene.pod().lead().await;
    pvc.request("110Gi").await;
    pvc.finish_on_node(testbed::kubelet::Kubelet::Current).await;
    let mut claim = pvc.get().await;
    let earlier = Timestamp::from_second(now - 90).unwrap().to_string();
    let entries = claim["metadata"]["managedFields"].as_array_mut().unwrap();
    entries
        .iter_mut()
        .for_each(|it| it["time"] = earlier.clone().into());
    pvc.edit(json!({"metadata": {"managedFields": entries}}))
        .await;
    let series = history(&labels(&scene, "data", r#"node="ours""#), now, 99, 0);
    let prometheus = Prometheus::start(&[], &series).await;
    let found = usage(&User::admin(&scene).await, &prometheus.url).await;
    assert_eq!(found["data"]["reason"], "BeforeResize");
}

#[tokio::test]
async fn status_takes_its_stats_from_prometheus_too() {
    let scene = scene().await;
    let now = mounted(&scene, &["data"]).await;
    let prometheus = Prometheus::start(
        &[],
        &history(&labels(&scene, "data", r#"node="ours""#), now, 99, 0),
    )
    .await;
    let user = User::developer(&scene).await;
    let said = user
        .succeeds(&format!("status data --prometheus {}", prometheus.url))
        .await;
    assert!(
        said.contains("99%") && said.contains("--size 150Gi"),
        "{said}"
    );
}
