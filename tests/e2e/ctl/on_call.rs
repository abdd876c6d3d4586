//! What `status` says to someone who has just been paged.

use crate::e2e::{
    autoscaler::{crash_loop::crashing, growth::enrolled},
    controlled,
    ctl::resize::{relayed, requests},
    scene,
    user::{User, advice, follow_advice},
};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use testbed::{
    kubelet::Kubelet,
    node::{Node, Usage},
    objects::{items, text},
    pvc::Pvc,
    scene::Scene,
};

async fn deployment(scene: &Scene, name: &str, pvc: &Pvc, annotations: Value) {
    let labels = json!({"app": name});
    let pod =
        json!({"containers": [{"name": "app", "image": "app"}], "volumes": [pvc.as_pod_volume()]});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": name, "namespace": scene.name, "annotations": annotations},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    });
    scene.api.create(&deployment).await;
}

#[tokio::test]
async fn stats_and_a_crash_from_before_the_last_resize_give_no_advice_and_no_verdict() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let full = enrolled(&scene, &node, "full", 100).await;
    node.report(
        &full,
        Usage {
            age: 30,
            ..Usage::of("100Gi", 100)
        },
    );
    let (crashed, pod) = crashing(&scene, &node, "crashed", "No space left on device").await;
    let mut status = scene.api.get(&pod).await["status"].take();
    status["containerStatuses"][0]["lastState"]["terminated"]["finishedAt"] =
        "2026-01-01T00:00:00Z".into();
    scene
        .api
        .patch(&format!("{pod}/status"), json!({"status": status}))
        .await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(&[node]);
    assert_eq!(user.run("usage --over 90%").await.status, Some(3));
    user.until_state("crashed", "CrashLoop").await;

    let _resizer = scene.pod().electing().lead().await;
    for pvc in [&full, &crashed] {
        pvc.request("150Gi").await;
        pvc.finish_on_node(Kubelet::Current).await;
        let report = user.until_state(&pvc.name, "Done").await;
        assert!(
            report["command"].is_null() && report["usedPercent"].is_null(),
            "{report}"
        );
        assert_eq!(report["autoscaler"]["state"], "AwaitingSample");
    }
    assert!(
        user.succeeds("usage --over 90%")
            .await
            .contains("full: just resized")
    );
}

#[tokio::test]
async fn a_user_who_cannot_ask_kubelet_is_told_that_the_usage_is_unknown() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    enrolled(&scene, &node, "data", 100).await;
    let rule = json!({"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["*"]});
    let editor = User::with(&scene, Some(&scene.name), rule).await;
    for line in ["status data", "status pvc/data -o wide", "status"] {
        let said = editor.succeeds(line).await;
        assert!(
            said.contains("unknown: no permission to get nodes/proxy. With --prometheus"),
            "{said}"
        );
    }
    let report = editor.until_state("data", "Done").await;
    assert!(report["usageReason"] == "Forbidden" && advice(&report).contains("usage is unknown"));
    let closed = format!(
        "status data --prometheus http://127.0.0.1:{}",
        testbed::process::free_port()
    );
    editor.is_refused(&closed, "is unreachable").await;
}

#[tokio::test]
async fn the_list_has_each_claim_that_only_seems_to_be_looked_after_with_the_reason() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    enrolled(&scene, &node, "served", 10).await;
    let typo = scene.claim("typo", "1Gi").await;
    typo.annotate("max-sise", "1Ti").await;
    scene
        .claim("margin", "1Gi")
        .await
        .annotate("min-free", "20%")
        .await;
    let raw = scene.block_claim("raw", "1Gi").await;
    raw.annotate("max-size", "1Ti").await;
    let release = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "db"}}});
    let helms = enrolled(&scene, &node, "helms", 10).await;
    helms.edit(release).await;
    let uploads = scene.claim("uploads", "1Gi").await;
    deployment(
        &scene,
        "web",
        &uploads,
        json!({"csi-resizer/max-size": "1Ti"}),
    )
    .await;
    scene.set_claims("db", "data", 1, "1Gi").await;
    let mut set = scene.stateful_set("db", 1, &["data"], "1Gi");
    set["spec"]["template"]["metadata"]["annotations"] = json!({"csi-resizer/max-size": "1Ti"});
    scene.api.create(&set).await;
    scene.claim("plain", "1Gi").await;
    (enrolled(&scene, &node, "capped", 50).await)
        .annotate("max-size", "10Gi")
        .await;
    let user = User::admin(&scene).await;
    let relay = user.through_relay(&scene).await;
    relay.proxy_to(&[node]);
    let listed = async || {
        let document: Value = serde_json::from_str(&user.run("status -o json").await.out).unwrap();
        let reason = |it: &Value| {
            assert!(
                it["state"] == "NotAutoscaled" && it["command"].is_null(),
                "{it}"
            );
            (text(&it["name"]).to_owned(), advice(it))
        };
        BTreeMap::from_iter(items(&document["items"]).iter().map(reason))
    };
    assert!(listed().await["served"].contains("No autoscaler seems to be running"));

    let _autoscaler = scene.autoscaler().await.lead().await;
    for pvc in [&typo, &raw, &helms] {
        pvc.until_warning("").await;
    }
    let (found, table) = (listed().await, user.succeeds("status").await);
    let reasons = [
        ("capped", "max-size of 10Gi leaves it no room"),
        ("data-db-0", "belong on the StatefulSet itself"),
        ("helms", "Helm release db"),
        ("margin", "no csi-resizer/max-size"),
        ("raw", "block volume"),
        ("typo", "Did you mean csi-resizer/max-size"),
        ("uploads", "They belong on the PVC"),
    ];
    assert_eq!(Vec::from_iter(found.keys()), reasons.map(|(name, _)| name));
    for (name, reason) in reasons {
        assert!(
            found[name].contains(reason) && table.contains(reason),
            "{name}: {table}"
        );
    }
    assert!(
        user.succeeds("status deploy/web")
            .await
            .contains("They belong on the PVC")
    );
    assert!(
        !relay
            .seen()
            .iter()
            .any(|it| it.uri.contains("deployments") && it.uri.contains("watch"))
    );
}

#[tokio::test]
async fn a_deployment_is_a_target_of_every_command() {
    let scene = scene().await;
    let pvc = scene.claim("uploads", "1Gi").await;
    deployment(&scene, "web", &pvc, json!({})).await;
    let user = User::admin(&scene).await;
    for line in [
        "status deploy/web",
        "usage deployment web",
        "wait deployments.apps/web",
        "resize deploy/web --size 2Gi",
    ] {
        assert!(user.succeeds(line).await.contains("uploads"), "{line}");
    }
    assert_eq!(requests(&[pvc]).await, ["2Gi"]);
    user.is_refused("status web", "Did you mean deploy/web?")
        .await;
    user.is_refused("status deploy/other", "no Deployment other")
        .await;
}

#[tokio::test]
async fn at_the_ceiling_there_is_one_next_step_and_it_works() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 99).await;
    pvc.annotate("max-size", "100Gi").await;
    let (user, relay) = relayed(&scene).await;
    relay.proxy_to(&[node]);
    let alone = user.until_said("status data", "99%").await;
    assert!(
        alone.contains("--size 150Gi") && !alone.contains("Raise"),
        "{alone}"
    );

    let _autoscaler = scene.autoscaler().await.lead().await;
    pvc.until_warning("ceiling").await;
    let said = user.until_said("status data", "Used:         99%").await;
    assert!(
        !said.contains("csi-resizer resize") && !said.contains("Free some space"),
        "{said}"
    );
    follow_advice(&scene, &user.until_state("data", "CannotGrow").await).await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "110Gi");
}

#[tokio::test]
async fn a_set_is_advised_min_size_where_an_autoscaler_runs_and_its_source_under_the_guard() {
    let scene = controlled::scene().await;
    let claims = scene.set_claims("db", "data", 2, "1Gi").await;
    scene
        .api
        .create(&scene.stateful_set("db", 2, &["data"], "1Gi"))
        .await;
    let user = User::admin(&scene).await;
    user.succeeds("resize data-db-0 --size 2Gi").await;
    let lines = [
        "status data-db-0",
        "status sts/db",
        "resize sts/db --size 2Gi --dry-run",
    ];
    assert!(user.succeeds(lines[1]).await.contains("--update-template"));
    let all_say = async |words: &str| {
        for line in lines {
            let said = user.succeeds(line).await;
            assert!(
                said.contains(words) && !said.contains("--update-template"),
                "{line}: {said}"
            );
        }
    };

    let _autoscaler = scene.autoscaler().await.lead().await;
    all_say("csi-resizer/min-size=data=2Gi").await;
    user.install_guard(&scene).await;
    all_say("Raise the size in the StatefulSet's source").await;
    user.shell(
        &scene,
        &format!("csi-resizer guard -n {} | kubectl delete -f -", scene.name),
    )
    .await;
    let said = user.until_said(lines[0], "min-size").await;
    user.run_printed(&scene, &said, "there instead:").await;
    assert_eq!(claims[1].until_raised_from("1Gi").await, "2Gi");
    assert!(!user.succeeds(lines[1]).await.contains("A new PVC"));
}

#[tokio::test]
async fn a_replica_above_its_sets_ceiling_brings_advice_that_lets_the_others_go_on_growing() {
    let scene = scene().await;
    let claims = scene.set_claims("db", "data", 2, "1Gi").await;
    let mut set = scene.stateful_set("db", 2, &["data"], "1Gi");
    set["metadata"]["annotations"] = json!({"csi-resizer/max-size": "2Gi"});
    scene.api.create(&set).await;
    let _resizer = scene.pod().lead().await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    claims[0].request("3Gi").await;
    claims[0].finish_on_node(Kubelet::Current).await;
    let user = User::admin(&scene).await;
    let said = user.succeeds("status sts/db").await;
    let command = said.lines().find(|it| it.contains("kubectl annotate"));
    user.shell(&scene, command.expect(&said).trim()).await;
    assert_eq!(claims[1].until_raised_from("1Gi").await, "2Gi");
}

#[tokio::test]
async fn one_named_replica_gets_the_verdict_that_its_siblings_sizes_give_it() {
    for (name, value) in [("min-size", "200Gi"), ("same-size", "true")] {
        let scene = scene().await;
        let claims = scene.set_claims("db", "data", 2, "10Gi").await;
        claims[0].request("200Gi").await;
        claims[0].meet_request().await;
        let mut set = scene.stateful_set("db", 2, &["data"], "10Gi");
        set["metadata"]["annotations"][format!("csi-resizer/{name}")] = value.into();
        scene.api.create(&set).await;
        let said = User::admin(&scene)
            .await
            .run("usage data-db-1 -o json")
            .await
            .out;
        let document: Value = serde_json::from_str(&said).unwrap();
        let [item] = items(&document["items"]) else {
            panic!("{said}")
        };
        assert_eq!(item["autoscaler"]["targetBytes"], 200_i64 << 30, "{said}");
    }
}
