//! What the manual says of Helm on a cluster with no mutating policies.

use super::project::Project;
use crate::e2e::{scene, user::recipe};
use serde_json::json;
use testbed::objects::annotation;

#[tokio::test]
async fn helm_can_take_over_an_annotation_that_kubectl_wrote() {
    let scene = scene().await;
    let project = Project::new(&scene).await;
    let mut set = scene.stateful_set("db", 0, &["data"], "1Gi");
    project.release(Some(set.clone())).await;
    project
        .run("kubectl annotate sts db csi-resizer/max-size=1Ti")
        .await;
    set["metadata"]["annotations"] = json!({"csi-resizer/max-size": "2Ti"});
    project.write_chart(Some(set));
    assert!(
        project
            .run("! helm upgrade shop .")
            .await
            .contains("conflict")
    );

    let lines = recipe("docs/autoscaler.md", "To move it into the values");
    project
        .run(
            &lines
                .replace(" -n demo", "")
                .replace("upgrade db ./chart", "upgrade shop ."),
        )
        .await;
    let path = format!("/apis/apps/v1/namespaces/{}/statefulsets/db", scene.name);
    assert_eq!(
        annotation(&scene.api.get(&path).await, "csi-resizer/max-size"),
        Some("2Ti")
    );
}

#[tokio::test]
async fn a_rollback_over_a_size_change_is_half_applied() {
    let scene = scene().await;
    let project = Project::new(&scene).await;
    for size in ["1Gi", "2Gi"] {
        let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "db"}, "data": {"size": size}});
        project.write_chart(Some(scene.claim_manifest("data", size)));
        std::fs::write(
            project.folder.join("templates/settings.yaml"),
            settings.to_string(),
        )
        .unwrap();
        project.run("helm upgrade --install shop .").await;
        if size == "1Gi" {
            scene.bind("data").await;
        }
    }
    project.run("! helm rollback shop 1").await;
    let sizes = "kubectl get cm/db pvc/data -o jsonpath='{..size} {..requests.storage}'";
    assert_eq!(project.run(sizes).await, "1Gi 2Gi");
}
