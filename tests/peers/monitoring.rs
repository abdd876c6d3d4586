//! `deploy/monitoring`, against the real promtool and Prometheus from PATH.

use super::scene;
use serde_json::{Value, json};
use std::process::Command;
use testbed::{
    api::plain_http,
    driver::{Code, Reply},
    manifests,
    objects::{items, text},
    process::{self, Process},
    replica::FAST_RETRY,
    wait,
};

fn alerts() -> Vec<Value> {
    items(&manifests::load("monitoring/alerts.yaml")[0]["groups"][0]["rules"]).to_vec()
}

#[tokio::test]
async fn every_alert_passes_promtool_and_links_to_its_entry() {
    let cases = manifests::repository().join("tests/data/alert-cases.yaml");
    for (args, file) in [
        (
            ["check", "rules"],
            manifests::path("monitoring/alerts.yaml"),
        ),
        (["test", "rules"], cases.clone()),
    ] {
        let mut promtool = Command::new("promtool");
        promtool.args(args).arg(file);
        let output = process::output(promtool).await;
        assert!(
            output.status.success(),
            "{}{}",
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
    }
    for alert in alerts() {
        let name = text(&alert["alert"]);
        let (page, anchor) = text(&alert["annotations"]["runbook_url"])
            .split_once('#')
            .unwrap();
        assert_eq!(anchor, name.to_lowercase());
        assert!(
            std::fs::read_to_string(manifests::repository().join(page))
                .unwrap()
                .contains(&format!("### {name}\n"))
        );
        assert!(
            std::fs::read_to_string(&cases)
                .unwrap()
                .contains(&format!("- alertname: {name}\n")),
            "{name} has no case"
        );
    }
}

#[tokio::test]
async fn every_dashboard_query_and_alert_selector_finds_what_prometheus_scrapes_from_us() {
    let scene = scene().await;
    let replica = scene
        .pod()
        .electing()
        .serving()
        .args(FAST_RETRY)
        .lead()
        .await;
    let (folder, address) = (
        process::scratch("prometheus"),
        format!("127.0.0.1:{}", process::free_port()),
    );
    let job =
        json!({"job_name": "resizer", "static_configs": [{"targets": [replica.address().await]}]});
    std::fs::write(
        folder.join("config.yaml"),
        json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}).to_string(),
    )
    .unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.current_dir(&folder).args([
        "--config.file=config.yaml",
        "--storage.tsdb.path=data",
        "--web.listen-address",
        &address,
    ]);
    let _prometheus = Process::spawn(&mut prometheus, &folder.join("log")).unwrap();
    let finds = async |query: &str| {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        wait::until(query, async || {
            let reply = plain_http(
                "POST",
                &format!("http://{address}/api/v1/query"),
                format!("query={encoded}"),
            )
            .await;
            let reply: Value =
                serde_json::from_str(&reply.map_err(|it| it.to_string())?.1).unwrap_or_default();
            let value = reply["data"]["result"][0]["value"][1]
                .as_str()
                .filter(|value| *value != "NaN");
            value.map(drop).ok_or(reply.to_string())
        })
        .await;
    };
    finds("up == 1").await;
    scene
        .driver
        .always("vol-failing", Reply::Fail(Code::Internal, "no".into()));
    scene.claim("failing", "1Gi").await.request("2Gi").await;
    scene.barrier().await;

    let dashboard: Value = serde_json::from_slice(
        &std::fs::read(manifests::path("monitoring/dashboard.json")).unwrap(),
    )
    .unwrap();
    let queries: Vec<_> = items(&dashboard["panels"])
        .iter()
        .flat_map(|panel| items(&panel["targets"]))
        .collect();
    assert!(queries.len() >= 10);
    for query in queries {
        finds(
            &text(&query["expr"])
                .replace("$job", "resizer")
                .replace("$__rate_interval", "5m"),
        )
        .await;
    }
    finds(
        text(&dashboard["templating"]["list"][1]["query"])
            .split(['(', ','])
            .nth(1)
            .unwrap(),
    )
    .await;
    for alert in alerts() {
        for selector in text(&alert["expr"])
            .split_inclusive('}')
            .filter(|part| part.ends_with('}'))
        {
            let (before, matchers) = selector.split_once('{').unwrap();
            let metric = before.rsplit([' ', '(']).next().unwrap();
            // Prometheus makes that series itself, while an alert fires.
            if metric != "ALERTS" {
                finds(&format!("{metric}{{{matchers}")).await;
            }
        }
    }
    finds("csi_resizer_ready == 1").await;
}
