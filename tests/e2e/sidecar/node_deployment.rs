//! `--node-deployment`: one resizer on each node, for drivers of local volumes.

use crate::e2e::scene;
use serde_json::{Value, json};
use testbed::{manifests, objects::*, pvc::Pvc, replica::Pod, scene::Scene};

/// Creates a node, and a pod for it under the RBAC of `deploy/node`.
async fn on_node(scene: &Scene, label: &str) -> Pod {
    let (name, account) = (format!("{label}.{}", scene.name), scene.plane.stranger());
    scene
        .api
        .create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"rack": label}}}))
        .await;
    for role in manifests::load("node/rbac.yaml")
        .iter()
        .filter(|object| object["rules"].is_array())
    {
        scene
            .grant(
                &account.user,
                role["metadata"]["namespace"].as_str(),
                items(&role["rules"]).to_vec(),
            )
            .await;
    }
    scene
        .pod_as(account)
        .env("NODE_NAME", &name)
        .args(["--node-deployment", "--resync-period=1s"])
}

async fn pinned(scene: &Scene, name: &str, term: Value) -> Pvc {
    let volume = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}});
    scene.claim_with(name, "1Gi", json!({}), volume).await
}

fn in_rack(rack: &str) -> Value {
    json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]})
}

#[tokio::test]
async fn each_node_leads_its_own_lease_and_grows_only_its_own_volumes() {
    let scene = scene().await;
    let (a, b) = (
        on_node(&scene, "a").await.electing().lead().await,
        on_node(&scene, "b").await.electing().lead().await,
    );
    let by_name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [format!("b.{}", scene.name)]}]});
    for (name, term, replica) in [
        ("on-a", in_rack("a"), &a),
        ("on-b", in_rack("b"), &b),
        ("named", by_name, &b),
    ] {
        let pvc = pinned(&scene, name, term).await;
        pvc.grow("2Gi").await;
        assert_eq!(
            scene
                .driver
                .calls(&pvc.handle)
                .iter()
                .map(|call| &call.replica)
                .collect::<Vec<_>>(),
            [replica.id()]
        );
    }
    assert!(
        a.storage_writes()
            .iter()
            .all(|write| write.name.ends_with("on-a"))
    );
    for node in ["a", "b"] {
        assert_ne!(
            scene
                .api
                .get(&format!("{}-{node}.{}", scene.lease_path(), scene.name))
                .await["spec"]["holderIdentity"],
            ""
        );
    }
}

#[cfg(feature = "ctl")]
#[tokio::test]
async fn a_volume_with_no_affinity_is_left_alone_with_an_event() {
    let scene = scene().await;
    let replica = on_node(&scene, "a").await.lead().await;
    let pvc = scene.claim("data", "1Gi").await;
    pvc.request("2Gi").await;
    pvc.until_warning("has no node affinity").await;
    crate::e2e::user::User::reader(&scene)
        .await
        .is_refused("wait data --timeout=1h", "infeasible")
        .await;
    assert!(replica.storage_writes().is_empty() && scene.driver.all_calls().is_empty());
}

#[tokio::test]
async fn a_node_that_gains_a_label_takes_up_the_volumes_that_it_selects() {
    let scene = scene().await;
    let _replica = on_node(&scene, "a").await.lead().await;
    let pvc = pinned(&scene, "data", in_rack("new")).await;
    pvc.request("2Gi").await;
    pinned(&scene, "barrier", in_rack("a"))
        .await
        .grow("2Gi")
        .await;
    assert_eq!(conditions(&pvc.get().await), [""; 0]);
    scene
        .api
        .patch(
            &format!("/api/v1/nodes/a.{}", scene.name),
            json!({"metadata": {"labels": {"rack": "new"}}}),
        )
        .await;
    pvc.until_node_step().await;
}

#[tokio::test]
async fn without_permission_for_nodes_it_is_not_ready_and_says_why() {
    let scene = scene().await;
    let replica = scene
        .pod()
        .serving()
        .env("NODE_NAME", "a")
        .args(["--node-deployment"])
        .start();
    replica
        .until_route("/readyz", 503, "grant get on nodes cluster-wide")
        .await;
    assert!(!replica.is_leading());
}
