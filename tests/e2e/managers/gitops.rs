//! What is read from the objects of Flux, Argo CD and operators. The real Flux is in `tests/peers`.

use crate::e2e::{
    controlled::{self, Database, GROW},
    user::{User, advice},
};
use serde_json::{Value, json};
use testbed::{
    node::{Node, Usage},
    objects::{request, text},
    process,
    scene::Scene,
    wait,
};

/// Defines the kind, unless another test has, and creates an object in the scene's namespace.
async fn create_custom(scene: &Scene, api_version: &str, kind: &str, name: &str, spec: Value) {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    });
    let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    scene
        .api
        .request("POST", definitions, Some(&definition))
        .await
        .ok();
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": scene.name}, "spec": spec});
    let path = testbed::api::collection(&object);
    wait::until("the kind to be served", async || {
        scene
            .api
            .request("GET", &format!("/apis/{api_version}"), None)
            .await
            .map_err(|it| it.message)?;
        scene
            .api
            .request("POST", &path, Some(&object))
            .await
            .map_err(|it| it.message)
    })
    .await;
}

async fn kustomization(scene: &Scene, spec: Value) -> Value {
    create_custom(
        scene,
        "kustomize.toolkit.fluxcd.io/v1",
        "Kustomization",
        "apps",
        spec,
    )
    .await;
    json!({"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": scene.name})
}

#[tokio::test]
async fn a_set_whose_claims_argo_cd_would_prune_is_refused_until_its_sync_is_off() {
    let db = Database::new(json!({}), &[]).await;
    let scene = &db.scene;
    let labelled = json!({"metadata": {"labels": {"app.kubernetes.io/instance": scene.name}}});
    scene.api.patch(&db.path(), labelled.clone()).await;
    db.claims[0].edit(labelled).await;
    let (user, line) = (User::admin(scene).await, format!("{GROW} --dry-run"));
    assert!(
        !user.succeeds(&line).await.contains("Argo CD"),
        "a plain chart sets that label too"
    );

    let policy = json!({"syncPolicy": {"automated": {"prune": true}}});
    create_custom(
        scene,
        "argoproj.io/v1alpha1",
        "Application",
        &scene.name,
        policy,
    )
    .await;
    assert!(
        !user.succeeds(&line).await.contains("Argo CD"),
        "kubectl applies it"
    );
    let adopted = json!({"metadata": {"annotations": {"synced": "once"}}});
    scene
        .api
        .patch_as("argocd-controller", &db.path(), adopted)
        .await;
    let printed = user.is_refused(&line, "by pruning them").await;
    let path = format!(
        "/apis/argoproj.io/v1alpha1/namespaces/{0}/applications/{0}",
        scene.name
    );
    let by_parent =
        |id: Value| json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": id}}});
    scene
        .api
        .patch(&path, by_parent("root:argoproj.io/Application:a/b".into()))
        .await;
    user.run_printed(scene, &printed, "changed its source:")
        .await;
    user.is_refused(&line, "can resume it at any time").await;
    scene.api.patch(&path, by_parent(Value::Null)).await;
    assert!(
        user.succeeds(&line)
            .await
            .contains("It will fail to apply the old size")
    );
}

#[tokio::test]
async fn a_manager_whose_settings_cannot_be_read_is_refused_until_the_user_has_checked() {
    let scene = controlled::scene().await;
    let labels = kustomization(&scene, json!({})).await;
    let marks = json!({"metadata": {"labels": labels}});
    let pvc = scene.claim_with("data", "1Gi", marks, json!({})).await;
    let rule = json!({"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["get", "patch"]});
    let user = User::with(&scene, Some(&scene.name), rule).await;
    let line = "resize data --size 2Gi";
    for flags in ["", " --yes --force"] {
        user.is_refused(&format!("{line}{flags}"), "which you may not read")
            .await;
    }
    assert_eq!(user.run_on_terminal(line, "").await.status, Some(1));
    let said = User::admin(&scene)
        .await
        .succeeds(&format!("{line} --dry-run"))
        .await;
    assert!(
        said.contains("It will fail to apply the old size"),
        "{said}"
    );
    assert_eq!(request(&pvc.get().await), "1Gi");
    user.succeeds(&format!("{line} --skip-manager-check")).await;
    assert_eq!(request(&pvc.get().await), "2Gi");
}

#[tokio::test]
async fn with_no_guard_only_a_name_frees_a_claim_of_flux_and_not_one_that_says_force() {
    let scene = controlled::scene().await;
    let labels = kustomization(&scene, json!({"force": true})).await;
    let force = "kustomize.toolkit.fluxcd.io/force";
    let annotations = json!({"csi-resizer/min-size": "2Gi", "csi-resizer/handed-over": "true", "meta.helm.sh/release-name": "once", force: "enabled"});
    let marks = json!({"metadata": {"labels": labels, "annotations": annotations}});
    let pvc = scene.claim_with("data", "1Gi", marks, json!({})).await;
    let user = User::admin(&scene).await;
    user.is_refused("resize data --size 2Gi", "Flux Kustomization")
        .await;
    let autoscaler = scene.autoscaler().await.lead().await;
    pvc.until_warning("might delete it").await;
    pvc.annotate("handed-over", "helm,kustomize-controller")
        .await;
    assert!(
        user.succeeds("usage data")
            .await
            .contains("cannot: Managed")
    );
    pvc.edit(json!({"metadata": {"annotations": {force: null}}}))
        .await;
    assert_eq!(pvc.until_raised_from("1Gi").await, "2Gi");
    let requests = autoscaler.requests();
    assert!(requests.iter().all(|it| !it.uri.contains("fluxcd")));
}

#[tokio::test]
async fn a_kept_claim_of_a_helm_release_that_is_gone_can_be_handed_over() {
    let scene = crate::e2e::scene().await;
    let user = User::admin(&scene).await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    for (name, keeper) in [
        ("by-chart", "helm-controller"),
        ("by-hand", "kubectl-annotate"),
    ] {
        let mut claim = scene.claim_manifest(name, "1Gi");
        claim["metadata"]["labels"] = json!({"helm.toolkit.fluxcd.io/name": "gone"});
        claim["metadata"]["annotations"] =
            json!({"meta.helm.sh/release-name": "gone", "csi-resizer/min-size": "2Gi"});
        scene.api.create_as("helm-controller", &claim).await;
        let pvc = scene.bind(name).await;
        let keep = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
        scene.api.patch_as(keeper, &pvc.path(), keep).await;
        let said = pvc.until_warning("HelmRelease").await.message;
        user.run_printed(&scene, &said, "Then run:").await;
        assert_eq!(pvc.until_raised_from("1Gi").await, "2Gi");
        user.succeeds(&format!("resize {name} --size 3Gi --yes"))
            .await;
    }
}

#[tokio::test]
async fn a_release_of_a_k3s_helm_chart_is_refused() {
    let scene = controlled::scene().await;
    let elsewhere = controlled::scene().await;
    let release = format!("shop-{}", scene.name);
    let marks = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": release}}});
    let spec = json!({"targetNamespace": scene.name});
    create_custom(&elsewhere, "helm.cattle.io/v1", "HelmChart", &release, spec).await;
    let line = "resize data --size 2Gi";
    for scene in [&scene, &elsewhere] {
        scene
            .claim_with("data", "1Gi", marks.clone(), json!({}))
            .await;
    }
    let user = User::admin(&scene).await;
    user.is_refused(line, "k3s or RKE2 would delete the whole release")
        .await;
    User::admin(&elsewhere).await.succeeds(line).await;
    let rule = json!({"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["get", "patch"]});
    let tenant = User::with(&scene, Some(&scene.name), rule).await;
    tenant
        .is_refused(line, "HelmChart, which you may not read")
        .await;
    user.install_guard(&scene).await;
    tenant.succeeds(line).await;
}

#[tokio::test]
async fn an_application_that_may_not_be_read_stops_only_its_own_claims_and_status_knows_it() {
    let scene = controlled::scene().await;
    create_custom(
        &scene,
        "argoproj.io/v1alpha1",
        "Application",
        "theirs",
        json!({}),
    )
    .await;
    let rule = json!({"apiGroups": ["", "apps", "storage.k8s.io"], "resources": ["*"], "verbs": ["get", "list", "patch"]});
    let user = User::with(&scene, None, rule).await;
    let (node, relay) = (
        Node::start(&scene, "a").await,
        user.through_relay(&scene).await,
    );
    relay.proxy_to(std::slice::from_ref(&node));
    for (name, maker) in [
        ("applied", "kubectl-client-side-apply"),
        ("created", "kubectl-create"),
        ("synced", "argocd-controller"),
    ] {
        let mut claim = scene.claim_manifest(name, "100Gi");
        claim["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "shop"});
        scene.api.create_as(maker, &claim).await;
        let pvc = scene.bind(name).await;
        node.mount(&scene, &pvc, Usage::of("100Gi", 99)).await;
        let said = user
            .until_said(&format!("status {name} -o json"), "nearly full")
            .await;
        let report = serde_json::from_str::<Value>(&said).unwrap()["items"][0].take();
        if name == "synced" {
            assert_eq!(report["command"], Value::Null, "{report}");
            assert!(
                advice(&report).contains("Raise the size to 150Gi in its source"),
                "{report}"
            );
            user.is_refused("resize synced --size 150Gi", "which you may not read")
                .await;
        } else {
            user.shell(&scene, text(&report["command"])).await;
            assert_eq!(request(&pvc.get().await), "150Gi");
        }
    }
}

#[tokio::test]
async fn ctrl_c_in_the_pause_changes_nothing_and_yes_skips_it() {
    let scene = crate::e2e::scene().await;
    let pvc = scene.claim("data", "1Gi").await;
    let user = User::admin(&scene).await;
    let log = process::scratch("terminal").join("log");
    let line = format!(
        r#"(until grep -qs Ctrl-C {0}; do sleep 0.05; done; printf '\003') | script -qefc 'exec csi-resizer resize data --size 3Gi' {0}"#,
        log.display()
    );
    let seen = user.run_in_shell(&scene, &line).await;
    assert!(
        seen.status == Some(130) && seen.out.contains("more than twice"),
        "{}",
        seen.out
    );
    assert_eq!(request(&pvc.get().await), "1Gi");

    let seen = user
        .run_on_terminal("resize data --size 3Gi --yes", "")
        .await;
    assert!(
        seen.status == Some(0) && !seen.out.contains("Ctrl-C"),
        "{}",
        seen.out
    );
    let out = user.succeeds("resize data --size 4Gi").await;
    assert!(
        out.contains("Warning: ") && !out.contains("Ctrl-C"),
        "{out}"
    );
}

#[tokio::test]
async fn more_than_doubling_pauses_a_terminal_and_then_goes_on_unasked() {
    let scene = crate::e2e::scene().await;
    let pvc = scene.claim("data", "100Gi").await;
    let seen = User::admin(&scene)
        .await
        .run_on_terminal("resize data --size 1000Gi", "")
        .await;
    let said = [
        &format!("Context testbed, namespace {}", scene.name),
        "A disk cannot shrink",
        "Ctrl-C",
    ];
    assert!(
        seen.status == Some(0) && said.iter().all(|it| seen.out.contains(it)),
        "{}",
        seen.out
    );
    assert_eq!(request(&pvc.get().await), "1000Gi");
}

#[tokio::test]
async fn a_manager_that_will_only_fail_is_named_with_what_to_change() {
    let scene = crate::e2e::scene().await;
    let owner = json!([{"apiVersion": "kafka.strimzi.io/v1beta2", "kind": "Kafka", "name": "orders", "uid": "1"}]);
    for (name, metadata, said) in [
        (
            "helm",
            json!({"annotations": {"meta.helm.sh/release-name": "shop"}}),
            ["Helm release shop", "persistence.size"],
        ),
        (
            "kafka",
            json!({"ownerReferences": owner}),
            ["Kafka orders", "storage.size to 2Gi"],
        ),
    ] {
        scene
            .claim_with(name, "1Gi", json!({"metadata": metadata}), json!({}))
            .await;
        let out = User::admin(&scene)
            .await
            .succeeds(&format!("resize {name} --size 2Gi"))
            .await;
        assert!(said.iter().all(|it| out.contains(it)), "{out}");
    }
}
