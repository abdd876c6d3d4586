//! `deploy/`, applied to the real API server by the real kubectl.

use super::scene;
use testbed::{
    manifests,
    objects::{items, text},
    process,
    scene::Scene,
};

/// Applies a kustomization. Then runs the resizer with its workload's arguments, and tries its probes.
async fn apply_and_run(scene: &Scene, folder: &str, workload: &str) {
    let mut apply = scene.plane.kubectl();
    apply
        .args(["apply", "--validate=strict", "--kustomize"])
        .arg(manifests::path(folder));
    let output = process::output(apply).await;
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let workload = scene
        .api
        .get(&format!("/apis/apps/v1/namespaces/kube-system/{workload}"))
        .await;
    let containers = items(&workload["spec"]["template"]["spec"]["containers"]);
    let resizer = containers
        .iter()
        .find(|container| container["name"] == "csi-resizer")
        .unwrap();
    assert_eq!(
        resizer["image"],
        concat!("csi-resizer:", env!("CARGO_PKG_VERSION"))
    );
    assert!(
        containers
            .iter()
            .all(|container| container["volumeMounts"] == resizer["volumeMounts"])
    );

    let account = text(&workload["spec"]["template"]["spec"]["serviceAccountName"]);
    let request = serde_json::json!({"spec": {}});
    let path = format!("/api/v1/namespaces/kube-system/serviceaccounts/{account}/token");
    let token = scene
        .api
        .request("POST", &path, Some(&request))
        .await
        .unwrap()["status"]["token"]
        .take();
    scene.api.create(&serde_json::json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": scene.name}})).await;
    let pod = scene.pod().env("NODE_NAME", &scene.name);
    scene.plane.write_kubeconfig(
        &pod.kubeconfig(),
        &scene.plane.url(),
        text(&token),
        "default",
    );
    let socket = format!("--csi-address={}", pod.socket().display());
    let replica = pod
        .args(items(&resizer["args"]).iter().map(text))
        .args([socket])
        .serving()
        .lead()
        .await;
    for probe in ["livenessProbe", "readinessProbe"] {
        replica
            .until_route(text(&resizer[probe]["httpGet"]["path"]), 200, "ok")
            .await;
    }
}

#[tokio::test]
async fn the_controller_deployment_applies_and_its_arguments_and_probes_work() {
    let scene = scene().await;
    apply_and_run(&scene, "base", "deployments/csi-controller").await;
    let budget = scene
        .api
        .get("/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets/csi-controller")
        .await;
    let deployment = scene
        .api
        .get("/apis/apps/v1/namespaces/kube-system/deployments/csi-controller")
        .await;
    assert_eq!(
        (&budget["spec"]["selector"], &deployment["spec"]["replicas"]),
        (&deployment["spec"]["selector"], &2.into())
    );
}

#[tokio::test]
async fn the_daemon_set_applies_and_its_arguments_and_probes_work() {
    apply_and_run(&scene().await, "node", "daemonsets/csi-node-resizer").await;
}

#[test]
fn the_roles_grant_exactly_what_the_resizer_uses() {
    use csi_resizer::{model::Scope, permissions::Permission};
    use std::collections::BTreeSet;
    for (file, node) in [
        ("base/rbac.yaml", None),
        ("node/rbac.yaml", Some("node".into())),
    ] {
        let needed = Permission::needed(
            &Scope {
                driver: "d".into(),
                node,
                classes: true,
            },
            Some(("kube-system", "lease")),
            true,
        );
        let needed: BTreeSet<_> = needed
            .iter()
            .map(|(it, _)| (it.group, it.resource, it.verb, it.namespace.as_deref()))
            .collect();
        let (objects, mut granted) = (manifests::load(file), BTreeSet::new());
        for (role, rule) in objects
            .iter()
            .flat_map(|role| items(&role["rules"]).iter().map(move |rule| (role, rule)))
        {
            let ([group], [resource]) = (items(&rule["apiGroups"]), items(&rule["resources"]))
            else {
                panic!("{rule}")
            };
            let namespace = role["metadata"]["namespace"].as_str();
            granted.extend(
                items(&rule["verbs"])
                    .iter()
                    .map(|verb| (text(group), text(resource), text(verb), namespace)),
            );
        }
        assert_eq!(granted, needed, "{file}");
    }
}
