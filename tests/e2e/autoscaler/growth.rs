//! What `csi-resizer autoscaler` grows, and what it says when it cannot.

use crate::e2e::{
    ctl::resize::{quota, requests},
    scene,
};
use serde_json::{Value, json};
use testbed::{
    driver::{Code, Reply},
    kubelet::Kubelet,
    node::{Node, Usage},
    objects::{annotation, request, text},
    pvc::Pvc,
    replica::{NO_RETRY, Replica},
    scene::Scene,
    wait,
};

/// A claim of 100Gi on `node`, that full, which may grow to 1Ti.
pub async fn enrolled(scene: &Scene, node: &Node, name: &str, percent: i64) -> Pvc {
    let pvc = scene.claim(name, "100Gi").await;
    node.mount(scene, &pvc, Usage::of("100Gi", percent)).await;
    pvc.annotate("max-size", "1Ti").await;
    pvc
}

pub async fn until_counted(autoscaler: &Replica, state: &str, count: usize) {
    let line = format!("csi_resizer_autoscaler_claims{{state=\"{state}\"}} {count}\n");
    autoscaler.until_route("/metrics", 200, &line).await;
}

fn annotations(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("csi-resizer/{name}"): value}}})
}

fn class_path(scene: &Scene) -> String {
    format!("/apis/storage.k8s.io/v1/storageclasses/{}", scene.name)
}

pub async fn on_ebs(scene: &Scene) {
    scene.api.delete(&class_path(scene)).await;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": scene.name},
        "provisioner": "ebs.csi.aws.com", "allowVolumeExpansion": true,
    });
    scene.api.create(&class).await;
}

async fn until_warning_on(scene: &Scene, namespace: &str, kind: &str, name: &str) -> String {
    let selector = format!("involvedObject.kind={kind},involvedObject.name={name},type=Warning");
    let path = format!("/api/v1/namespaces/{namespace}/events?fieldSelector={selector}");
    let event = async || scene.api.list(&path).await.pop().ok_or("none".into());
    text(&wait::until("a Warning", event).await["message"]).into()
}

#[tokio::test]
async fn a_claim_grows_each_time_that_it_runs_short_and_nothing_else_is_written() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let unrelated = Node::start(&scene, "unrelated").await;
    let calm = enrolled(&scene, &node, "calm", 50).await;
    let pvc = scene.claim("data", "100Gi").await;
    let full = Usage::of("100Gi", 91);
    node.mount(&scene, &pvc, full).await;
    let other = scene.claim("other", "100Gi").await;
    unrelated.mount(&scene, &other, full).await;
    other.annotate("max-size", "off").await;
    let _resizer = scene.pod().electing().lead().await;
    let autoscaler = scene.autoscaler().await.serving().lead().await;
    until_counted(&autoscaler, "Enough", 1).await;
    node.until_asked_again().await;
    assert!(!autoscaler.requests().iter().any(|it| it.is_work()));

    let ceiling = annotations("max-size", "200Gi");
    scene.api.patch(&class_path(&scene), ceiling).await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "110Gi");
    let event = pvc.until_event("VolumeAutoscaled").await;
    assert!(
        event.message.contains("100Gi to 110Gi: 91% used"),
        "{event:?}"
    );
    pvc.until_node_step().await;
    node.until_asked_again().await;
    until_counted(&autoscaler, "Resizing", 1).await;
    node.report(&pvc, full.grown_to("110Gi"));
    pvc.finish_on_node(Kubelet::Current).await;
    until_counted(&autoscaler, "Enough", 2).await;

    node.report(&pvc, Usage::of("110Gi", 95));
    assert_eq!(pvc.until_raised_from("110Gi").await, "121Gi");
    assert_eq!(requests(&[calm, other]).await, ["100Gi", "100Gi"]);
    assert_eq!(unrelated.asked(), 0);
    let audited = autoscaler.requests();
    assert!(audited.iter().all(|it| it.code != 403));
    // Between the two steps it has stored that the first one helped.
    assert_eq!(autoscaler.storage_writes().len(), 3);
    let steps = r#"csi_resizer_autoscaler_steps_total{reason="Margin"} 2"#;
    autoscaler.until_route("/metrics", 200, steps).await;
}

#[tokio::test]
async fn one_line_on_a_set_grows_its_claims_and_those_made_later() {
    let scene = scene().await;
    let mut set = scene.stateful_set("db", 2, &["data", "wal"], "100Gi");
    set["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "db"});
    scene.api.create(&set).await;
    let data = scene.set_claims("db", "data", 2, "100Gi").await;
    let wal = scene.set_claims("db", "wal", 2, "100Gi").await;
    let stranger = scene.claim("data-db-7", "100Gi").await;
    data[1].request("300Gi").await;
    let autoscaler = scene.autoscaler().await.lead().await;
    let path = format!("/apis/apps/v1/namespaces/{}/statefulsets/db", scene.name);

    scene
        .api
        .patch(&path, annotations("min-size", "data=150Ti"))
        .await;
    let warning = until_warning_on(&scene, &scene.name, "StatefulSet", "db").await;
    assert!(warning.contains("Did you mean 150Gi?"), "{warning}");
    let before = scene
        .api
        .patch(&path, annotations("min-size", "data=150Gi"))
        .await;
    assert_eq!(data[0].until_raised_from("100Gi").await, "150Gi");
    let labels = json!({"metadata": {"labels": {"app": "db"}}});
    let later = scene
        .claim_with("data-db-2", "100Gi", labels, json!({}))
        .await;
    assert_eq!(later.until_raised_from("100Gi").await, "150Gi");
    let others = [data[1].clone(), wal[0].clone(), stranger];
    assert_eq!(requests(&others).await, ["300Gi", "100Gi", "100Gi"]);
    assert_eq!(scene.api.get(&path).await, before);
    assert!(autoscaler.requests().iter().all(|it| it.code != 403));
}

#[tokio::test]
async fn a_bad_value_grows_nothing_and_is_reported_on_its_bearer() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 95).await;
    (scene
        .api
        .patch(&class_path(&scene), annotations("min-free", "15")))
    .await;
    let typo = scene.claim("typo", "100Gi").await;
    typo.annotate("max-size", "1TB").await;
    let _autoscaler = scene.autoscaler().await.lead().await;

    let warning = until_warning_on(&scene, "default", "StorageClass", &scene.name).await;
    assert!(warning.contains("Did you mean 15% or 15Gi?"), "{warning}");
    assert_eq!(typo.until_warning("1TB").await.reason, "InvalidAnnotation");
    assert_eq!(request(&pvc.get().await), "100Gi");
    pvc.annotate("min-free", "15%").await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "112Gi");
}

#[tokio::test]
async fn each_obstacle_gets_one_warning_and_a_metric() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let capped = enrolled(&scene, &node, "capped", 95).await;
    capped.annotate("max-size", "100Gi").await;
    let failing = enrolled(&scene, &node, "failing", 95).await;
    let refusal = Reply::Fail(Code::Internal, "no capacity".into());
    scene.driver.always(&failing.handle, refusal);
    let shared = enrolled(&scene, &node, "shared", 95).await;
    node.report(&shared, Usage::of("1Ti", 95));
    let raw = scene.block_claim("raw", "100Gi").await;
    raw.annotate("max-size", "1Ti").await;
    let stuck = enrolled(&scene, &node, "stuck", 95).await;
    let helms = enrolled(&scene, &node, "helms", 95).await;
    let release = json!({"meta.helm.sh/release-name": "db"});
    helms
        .edit(json!({"metadata": {"annotations": release}}))
        .await;
    let _resizer = scene.pod().electing().args(NO_RETRY).lead().await;
    let autoscaler = scene.autoscaler().await.serving().lead().await;
    stuck.finish_on_node(Kubelet::Current).await;
    // Stats that do not show a resize count only from a minute after it, as a node's clock may be ahead.
    node.report(
        &stuck,
        Usage {
            age: -59,
            ..Usage::of("100Gi", 95)
        },
    );

    let cases = [
        (&capped, "its ceiling of 100Gi", "100Gi"),
        (&failing, "its last resize is failing", "110Gi"),
        (&shared, "shared with others", "100Gi"),
        (&raw, "block volume", "100Gi"),
        (&stuck, "did not help", "110Gi"),
        (&helms, "csi-resizer/handed-over", "100Gi"),
    ];
    for (pvc, cause, _) in cases {
        assert_eq!(pvc.until_warning(cause).await.reason, "VolumeCannotGrow");
    }
    node.until_asked_again().await;
    for (pvc, cause, size) in cases {
        assert_eq!(pvc.until_warning(cause).await.count, 1, "{cause}");
        assert_eq!(request(&pvc.get().await), size, "{cause}");
    }
    let series = format!(
        r#"cannot_grow{{cause="Ceiling",namespace="{}",persistentvolumeclaim="capped"}} 1"#,
        scene.name
    );
    autoscaler.until_route("/metrics", 200, &series).await;
    helms.annotate("handed-over", "helm").await;
    assert_eq!(helms.until_raised_from("100Gi").await, "110Gi");
}

#[tokio::test]
async fn a_step_takes_what_the_quota_has_left() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 95).await;
    let [hard, used] = ["104Gi", "100Gi"].map(|size| json!({"requests.storage": size}));
    quota(&scene, "team", hard, used, Value::Null).await;
    let _resizer = scene.pod().electing().lead().await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "104Gi");
    node.report(&pvc, Usage::of("100Gi", 95).grown_to("104Gi"));
    pvc.finish_on_node(Kubelet::Current).await;
    pvc.until_warning("the ResourceQuota team").await;
}

#[tokio::test]
async fn changes_by_people_use_up_ebss_four_and_a_restart_remembers_them() {
    let scene = scene().await;
    on_ebs(&scene).await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 50).await;
    let _resizer = scene.pod().electing().lead().await;
    let pod = scene.autoscaler().await.serving();
    let mut autoscaler = pod.args(["--leader-election=false"]).lead().await;
    until_counted(&autoscaler, "Enough", 1).await;

    let gold = scene.class("gold").await;
    pvc.set_class(Some(&gold)).await;
    pvc.until_class(&gold).await;
    for size in ["101Gi", "102Gi", "103Gi"] {
        pvc.grow(size).await;
        pvc.finish_on_node(Kubelet::Current).await;
    }
    let has_three = |claim: &Value| {
        let history = annotation(claim, "csi-resizer/history").unwrap_or_default();
        history.matches("\"bytes\"").count() >= 3
    };
    pvc.until("to hold its history", has_three).await;
    autoscaler.process.kill();
    node.report(&pvc, Usage::of("103Gi", 95));
    autoscaler.restart();
    pvc.until_warning("limit is 4 changes in 24 hours").await;
    assert_eq!(request(&pvc.get().await), "103Gi");
}

#[tokio::test]
async fn a_dry_run_says_what_it_would_do_and_writes_nothing() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    enrolled(&scene, &node, "data", 95).await;
    let autoscaler = scene.autoscaler().await.args(["--dry-run"]).start();
    (autoscaler.until_logged("Dry run: Growing from 100Gi to 110Gi")).await;
    node.until_asked_again().await;
    assert_eq!(autoscaler.log().matches("Growing from").count(), 1);
    assert!(!autoscaler.requests().iter().any(|it| it.is_write()));
}

#[tokio::test]
async fn a_ceiling_on_a_claim_template_reaches_an_older_claim_unless_that_is_read_only() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let member = scene.set_claims("db", "data", 1, "100Gi").await.remove(0);
    let modes = json!({"spec": {"accessModes": ["ReadOnlyMany"]}});
    let reference = scene
        .claim_with("reference", "100Gi", modes.clone(), modes)
        .await;
    reference.annotate("max-size", "1Ti").await;
    for pvc in [&member, &reference] {
        node.mount(&scene, pvc, Usage::of("100Gi", 95)).await;
    }
    let mut set = scene.stateful_set("db", 1, &["data"], "100Gi");
    set["spec"]["volumeClaimTemplates"][0]["metadata"]["annotations"] =
        json!({"csi-resizer/max-size": "1Ti"});
    scene.api.create(&set).await;
    let autoscaler = scene.autoscaler().await.serving().lead().await;
    assert_eq!(member.until_raised_from("100Gi").await, "110Gi");
    until_counted(&autoscaler, "ReadOnly", 1).await;
}

#[tokio::test]
async fn only_a_claim_that_is_nearly_full_gets_the_series_that_pages() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let empty = enrolled(&scene, &node, "empty", 0).await;
    // Escapes and great lengths must not reach an event.
    let release = format!("\u{1b}[2J{}", "x".repeat(100_000));
    let annotations =
        json!({"meta.helm.sh/release-name": release, "csi-resizer/min-size": "200Gi"});
    empty
        .edit(json!({"metadata": {"annotations": annotations}}))
        .await;
    let capped = enrolled(&scene, &node, "capped", 95).await;
    capped.annotate("max-size", "100Gi").await;
    let autoscaler = scene.autoscaler().await.serving().lead().await;
    let message = empty.until_warning("Helm").await.message;
    assert!(
        message.len() < 1500 && !message.contains('\u{1b}'),
        "{message}"
    );
    capped.until_warning("ceiling").await;
    let metrics = autoscaler.get("/metrics").await.1;
    let claims_in = |series: &str| {
        let lines = metrics
            .lines()
            .filter(|it| it.starts_with(&format!("csi_resizer_autoscaler_{series}{{")));
        lines
            .map(|it| it.rsplit_once('=').unwrap().1)
            .collect::<Vec<_>>()
    };
    assert_eq!(claims_in("cannot_grow"), [r#""capped"} 1"#]);
    assert_eq!(claims_in("blocked"), [r#""empty"} 1"#]);
    assert_eq!(claims_in("ceiling_seconds"), [r#""capped"} 0"#]);
}

#[tokio::test]
async fn a_second_pod_does_not_hide_the_stats_and_a_read_only_mount_earns_no_step() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 50).await;
    let reference = scene.claim("reference", "100Gi").await;
    reference.annotate("max-size", "1Ti").await;
    node.report(&reference, Usage::of("100Gi", 95));
    let volume = reference.as_pod_volume();
    let mount = json!({"name": volume["name"], "mountPath": "/data", "readOnly": true});
    let spec = json!({"nodeName": node.name, "volumes": [volume], "containers": [{"name": "app", "image": "app", "volumeMounts": [mount]}]});
    let metadata = json!({"name": "reader", "namespace": scene.name});
    scene
        .api
        .create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .await;
    let autoscaler = scene.autoscaler().await.serving().lead().await;
    until_counted(&autoscaler, "ReadOnly", 1).await;
    until_counted(&autoscaler, "Enough", 1).await;

    scene
        .app("backup", Some(&node.name), pvc.as_pod_volume())
        .await;
    node.until_asked_again().await;
    node.report(&pvc, Usage::of("100Gi", 95));
    assert_eq!(pvc.until_raised_from("100Gi").await, "110Gi");
}
