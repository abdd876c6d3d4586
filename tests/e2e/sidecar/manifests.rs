//! `deploy/`, applied to the real API server by the real kubectl.

use crate::e2e::scene;
use std::process::Command;
use testbed::{
    manifests,
    objects::{items, text},
    process,
    scene::Scene,
};

/// Applies a kustomization. Then runs the resizer with its workload's arguments, and tries its
/// probes.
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
    assert_eq!(budget["spec"]["unhealthyPodEvictionPolicy"], "AlwaysAllow");

    // Upstream has no `/readyz`, so the way back must take that probe away.
    let line = documented("sh")
        .into_iter()
        .find(|it| it.contains("OLD_IMAGE"))
        .unwrap();
    let script = format!(r#"kubectl() {{ command "$0" "$@"; }}; {line}"#);
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script])
        .arg(&scene.plane.binaries.kubectl);
    shell.env("KUBECONFIG", scene.plane.admin_kubeconfig());
    let output = process::output(shell).await;
    assert!(output.status.success(), "{line}: {output:?}");
    let path = "/apis/apps/v1/namespaces/kube-system/deployments/csi-controller";
    let resizer = &scene.api.get(path).await["spec"]["template"]["spec"]["containers"][1];
    assert_eq!(resizer["image"], "OLD_IMAGE");
    assert!(resizer["readinessProbe"].is_null() && resizer["livenessProbe"].is_object());
}

/// The code blocks of docs/switching.md in one language.
fn documented(language: &str) -> Vec<String> {
    let page = std::fs::read_to_string(manifests::repository().join("docs/switching.md")).unwrap();
    let blocks = page
        .split("```")
        .filter_map(|block| block.strip_prefix(&format!("{language}\n")));
    blocks.map(String::from).collect()
}

#[tokio::test]
async fn the_documented_overlay_sets_both_images() {
    let (scene, folder) = (scene().await, process::scratch("overlay"));
    let overlay = folder.join("deploy/mine");
    std::fs::create_dir_all(&overlay).unwrap();
    std::os::unix::fs::symlink(manifests::path("base"), folder.join("deploy/base")).unwrap();
    std::fs::write(overlay.join("kustomization.yaml"), &documented("yaml")[0]).unwrap();
    let mut kustomize = scene.plane.kubectl();
    kustomize.arg("kustomize").arg(overlay);
    let output = String::from_utf8(process::output(kustomize).await.stdout).unwrap();
    let images = output.lines().filter_map(|line| line.split_once("image: "));
    assert_eq!(
        images.map(|(_, image)| image).collect::<Vec<_>>(),
        [
            "REGISTRY/aws-ebs-csi-driver:v1.64.0",
            concat!(
                "REGISTRY/csi-resizer:",
                env!("CARGO_PKG_VERSION"),
                "-sidecar"
            )
        ]
    );
}

#[test]
fn the_operators_objects_match_the_alerts_and_the_pods() {
    assert_eq!(
        manifests::load("monitoring/prometheus-rule.yaml")[0]["spec"],
        manifests::load("monitoring/alerts.yaml")[0]
    );
    let monitor = &manifests::load("monitoring/pod-monitor.yaml")[0]["spec"];
    let pod = &manifests::load("base/controller.yaml")[0]["spec"]["template"];
    assert_eq!(
        monitor["selector"]["matchLabels"],
        pod["metadata"]["labels"]
    );
    assert_eq!(
        monitor["podMetricsEndpoints"][0]["port"],
        pod["spec"]["containers"][1]["ports"][0]["name"]
    );
}

#[tokio::test]
async fn the_daemon_set_applies_and_its_arguments_and_probes_work() {
    apply_and_run(&scene().await, "node", "daemonsets/csi-node-resizer").await;
}

#[test]
fn the_roles_grant_exactly_what_the_resizer_uses() {
    use csi_resizer::{k8s::rbac::Permission, model::Scope};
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
