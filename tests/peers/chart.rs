//! The real aws-ebs-csi-driver chart, rendered by the real helm.

use super::{path_from, scene};
use serde_json::{Value, json};
use std::process::Command;
use testbed::{
    manifests,
    objects::{items, text},
    process,
};

async fn render(values: Option<&str>) -> Vec<Value> {
    let mut helm = Command::new("helm");
    helm.args([
        "template",
        "ebs",
        "--namespace=kube-system",
        "--no-hooks",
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

fn resizer(objects: &mut [Value]) -> &mut Value {
    let deployment = objects
        .iter_mut()
        .find(|object| object["kind"] == "Deployment")
        .unwrap();
    let containers = deployment["spec"]["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap();
    containers
        .iter_mut()
        .find(|container| container["name"] == "csi-resizer")
        .unwrap()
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

    let scene = scene().await;
    let account = scene.plane.stranger();
    for name in ["ebs-external-resizer-role", "ebs-csi-leases-role"] {
        let role = ours
            .iter()
            .find(|object| object["metadata"]["name"] == name)
            .expect(name);
        scene
            .grant(
                &account.user,
                role["metadata"]["namespace"].as_str(),
                items(&role["rules"]).to_vec(),
            )
            .await;
    }
    let pod = scene.pod_as(account);
    let socket = pod.socket().display().to_string();
    let args: Vec<_> = items(&resizer(&mut ours)["args"])
        .iter()
        .map(|arg| text(arg).replace("$(ADDRESS)", &socket))
        .collect();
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
