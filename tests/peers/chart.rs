//! The real aws-ebs-csi-driver chart, rendered by the real helm.

use super::{path_from, scene};
use serde_json::{Value, json};
use std::{path::Path, process::Command};
use testbed::{
    control_plane::Account,
    manifests,
    objects::{items, text},
    process,
    scene::Scene,
};

pub async fn render(values: Option<&str>) -> Vec<Value> {
    let mut helm = Command::new("helm");
    helm.args([
        "template",
        "ebs",
        "--namespace=kube-system",
        "--no-hooks",
        "--set=controller.enableMetrics=true",
        "--api-versions=storage.k8s.io/v1/VolumeAttributesClass",
    ])
    .arg(path_from("EBS_CHART", "the chart's folder"));
    helm.args(values.map(|name| format!("--values={}", manifests::path(name).display())));
    let output = process::output(helm).await;
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    manifests::parse(&String::from_utf8(output.stdout).unwrap())
}

fn container<'a>(objects: &'a mut [Value], name: &str) -> &'a mut Value {
    let deployment = objects
        .iter_mut()
        .find(|object| object["kind"] == "Deployment")
        .unwrap();
    let containers = deployment["spec"]["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap();
    containers
        .iter_mut()
        .find(|container| container["name"] == name)
        .unwrap()
}

fn resizer(objects: &mut [Value]) -> &mut Value {
    container(objects, "csi-resizer")
}

/// A container's arguments, for a pod with this socket.
pub fn arguments(objects: &mut [Value], name: &str, socket: &Path) -> Vec<String> {
    let socket = socket.display().to_string();
    let expand = |arg| {
        text(arg)
            .replace("$(ADDRESS)", &socket)
            .replace("$(CSI_ENDPOINT)", &format!("unix://{socket}"))
    };
    // Nothing may listen on every address.
    let args = items(&container(objects, name)["args"]).iter().map(expand);
    args.filter(|arg| !arg.starts_with("--http-endpoint"))
        .collect()
}

/// A new user with the roles that the chart gives its resizer.
pub async fn grant_roles(scene: &Scene, objects: &[Value]) -> Account {
    let account = scene.plane.stranger();
    for name in ["ebs-external-resizer-role", "ebs-csi-leases-role"] {
        let role = objects
            .iter()
            .find(|object| object["metadata"]["name"] == name)
            .expect(name);
        let (namespace, rules) = (
            role["metadata"]["namespace"].as_str(),
            items(&role["rules"]),
        );
        scene.grant(&account.user, namespace, rules.to_vec()).await;
    }
    account
}

#[tokio::test]
async fn our_values_change_only_the_image_and_the_charts_own_arguments_and_roles_complete_a_resize()
{
    let (mut stock, mut ours) = (
        render(None).await,
        render(Some("ebs-chart-values.yaml")).await,
    );
    assert_eq!(
        resizer(&mut ours)["image"],
        concat!("csi-resizer:", env!("CARGO_PKG_VERSION"))
    );
    resizer(&mut stock)["image"] = resizer(&mut ours)["image"].clone();
    assert_eq!(stock, ours);
    let monitor = &manifests::load("monitoring/pod-monitor.yaml")[1]["spec"];
    let port = &resizer(&mut ours)["ports"][0]["name"];
    assert_eq!(*port, monitor["podMetricsEndpoints"][0]["port"]);
    let deployment = ours.iter().find(|it| it["kind"] == "Deployment").unwrap();
    let labels = &deployment["spec"]["template"]["metadata"]["labels"];
    assert_eq!(labels["app"], monitor["selector"]["matchLabels"]["app"]);

    let scene = scene().await;
    let pod = scene.pod_as(grant_roles(&scene, &ours).await);
    let args = arguments(&mut ours, "csi-resizer", &pod.socket());
    let replica = pod.args(args).lead().await;
    let (pvc, gold) = (
        scene.claim("data", "100Gi").await,
        scene.class("gold").await,
    );
    pvc.edit(json!({"spec": {"volumeAttributesClassName": gold, "resources": {"requests": {"storage": "150Gi"}}}}))
        .await;
    pvc.until_class(&gold).await;
    pvc.until_node_step().await;
    assert!(
        !replica
            .log()
            .lines()
            .any(|line| line.starts_with(['W', 'E'])),
        "{}",
        replica.log()
    );
}
