//! A larger size in a StatefulSet's source, under the guard, with the real Helm 4 and kubectl.

use super::project::Project;
use crate::e2e::{
    controlled, scene,
    user::{User, recipe},
};
use serde_json::{Value, json};
use testbed::{
    kubelet::Kubelet,
    objects::{merge, request},
    scene::Scene,
    wait,
};

const INVALID: &str = "updates to statefulset spec";

fn set(scene: &Scene, replicas: u32, size: &str) -> Value {
    let mut set = scene.stateful_set("db", replicas, &["data", "wal"], "100Gi");
    set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] =
        size.into();
    set
}

async fn apply(project: &Project<'_>, set: Value, tool: &str) -> String {
    project.write_manifest(&set);
    project.write_chart(Some(set));
    project.run(tool).await
}

#[tokio::test]
async fn with_both_kinds_every_claim_follows_the_source_and_a_rollback_works() {
    let check = async |tool: &str| {
        let scene = controlled::scene().await;
        let project = Project::new(&scene).await;
        project.user.install_guard(&scene).await;
        apply(&project, set(&scene, 2, "100Gi"), tool).await;
        let claims = [scene.bind("data-db-0").await, scene.bind("data-db-1").await];
        let log = scene.bind("wal-db-0").await;
        scene.bind("wal-db-1").await;
        project
            .run("kubectl wait --for=create pod/db-0 pod/db-1")
            .await;
        let essentials = "kubectl get sts/db pod/db-0 pod/db-1 pvc/data-db-0 pvc/data-db-1 -o jsonpath='{.items[*].metadata.uid} {..deletionTimestamp} {..controller-revision-hash}'";
        let before = project.run(essentials).await;

        let said = apply(&project, set(&scene, 2, "150Gi"), tool).await;
        assert!(
            said.contains("grows its PVCs to data=150Gi,wal=100Gi"),
            "{said}"
        );
        let command = &said[said.find("csi-resizer status").unwrap()..];
        let shown = project
            .run(command.split(['\n', '"']).next().unwrap())
            .await;
        assert!(
            shown.contains("the source of StatefulSet db says 150Gi"),
            "{shown}"
        );
        let _resizer = scene.pod().lead().await;
        let _autoscaler = scene.autoscaler().await.lead().await;
        let mut waiting = project
            .user
            .spawn("wait sts/db --template=data --size=150Gi");
        for pvc in &claims {
            pvc.finish_on_node(Kubelet::Current).await;
        }
        assert!(waiting.exit().await.success(), "{}", waiting.log());

        // An edit that names no size is no rollback.
        project.run("kubectl annotate sts db team=shop").await;
        assert!(!project.user.succeeds("status").await.contains("source"));
        match tool.starts_with("helm") {
            true => project.run("helm rollback shop 1").await,
            false => apply(&project, set(&scene, 2, "100Gi"), tool).await,
        };
        let shown = project.user.succeeds("status").await;
        assert!(
            shown.contains("it requests 150Gi, and the source of StatefulSet db says 100Gi"),
            "{tool}: {shown}"
        );
        apply(&project, set(&scene, 3, "100Gi"), tool).await;
        let later = scene.bind("data-db-2").await;
        assert_eq!(later.until_raised_from("100Gi").await, "150Gi");
        assert_eq!(request(&log.get().await), "100Gi");
        assert_eq!(project.run(essentials).await, before);
    };
    let tools = [
        "helm upgrade --install shop .",
        "helm upgrade --install shop . --server-side=false",
        "kubectl apply --force -f object.json",
    ];
    futures::future::join_all(tools.map(check)).await;
}

#[tokio::test]
async fn with_both_kinds_a_slip_in_the_source_is_told_and_is_mended_there() {
    let scene = controlled::scene().await;
    let project = Project::new(&scene).await;
    project.user.install_guard(&scene).await;
    let release = async |size| {
        project
            .release(Some(scene.stateful_set("db", 1, &["data"], size)))
            .await
    };
    release("100Gi").await;
    let pvc = scene.bind("data-db-0").await;
    release("120Gi").await;
    let listed = project
        .run(&recipe("docs/guard.md", "2. For each StatefulSet"))
        .await;
    let row = format!("{}/db source: data=120Gi stored: 100Gi\n", scene.name);
    assert!(listed.contains(&row), "{listed}");
    let said = project.user.succeeds("status sts/db").await;
    project
        .user
        .run_printed(&scene, &said, "To grow it by hand:")
        .await;
    assert_eq!(request(&pvc.get().await), "120Gi");
    pvc.meet_request().await;

    let _autoscaler = scene.autoscaler().await.lead().await;
    let on_set = scene.pvc("db");
    release("150Ti").await;
    on_set
        .until_warning("is not acted on: 150Ti is more than ten times")
        .await;
    assert!(
        project
            .user
            .succeeds("status sts/db")
            .await
            .contains("Did you mean 150Gi?")
    );
    pvc.annotate("max-size", "500Gi").await;
    release("600Gi").await;
    on_set
        .until_warning("600Gi is above the csi-resizer/max-size")
        .await;
    release("150Gi").await;
    assert_eq!(pvc.until_raised_from("120Gi").await, "150Gi");
}

#[tokio::test]
async fn with_both_kinds_any_other_change_to_a_template_and_any_to_an_operators_set_is_refused() {
    let scene = controlled::scene().await;
    let project = Project::new(&scene).await;
    project.user.install_guard(&scene).await;
    let kubectl = "kubectl apply -f object.json";
    apply(&project, set(&scene, 0, "100Gi"), kubectl).await;
    let with = |index: usize, patch: Value| {
        let mut set = set(&scene, 0, "150Gi");
        merge(&mut set["spec"]["volumeClaimTemplates"][index], &patch);
        set
    };
    for changed in [
        set(&scene, 0, "50Gi"),
        with(
            1,
            json!({"spec": {"resources": {"requests": {"storage": "50Gi"}}}}),
        ),
        with(0, json!({"spec": {"storageClassName": "other"}})),
        with(1, json!({"metadata": {"name": "log"}})),
    ] {
        let said = apply(&project, changed, &format!("! {kubectl}")).await;
        assert!(said.contains(INVALID), "{said}");
    }
    let owner = scene
        .app("operator", None, json!({"name": "empty", "emptyDir": {}}))
        .await;
    let uid = scene.api.get(&owner).await["metadata"]["uid"].take();
    let owners = json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "operator", "uid": uid}]}});
    project
        .run(&format!("kubectl patch sts db -p '{owners}'"))
        .await;
    let said = apply(&project, set(&scene, 0, "150Gi"), &format!("! {kubectl}")).await;
    assert!(said.contains(INVALID), "{said}");
}

#[tokio::test]
async fn with_both_kinds_each_size_is_recorded_under_two_guards_and_for_a_set_that_repeats_a_variable()
 {
    let scene = controlled::scene().await;
    let project = Project::new(&scene).await;
    let copy = format!(
        "csi-resizer guard -n {0} | sed -E 's/(csi-resizer-[a-z-]+)[.]{0}/\\1.copy.{0}/' | kubectl apply -f -",
        scene.name
    );
    project.run(&copy).await;
    project.user.install_guard(&scene).await;
    let count = format!(
        "kubectl get mutatingadmissionpolicybinding -o name | grep -c 'template-size.*[.]{}$'",
        scene.name
    );
    assert_eq!(project.run(&count).await.trim(), "2");
    let recorded = "kubectl get sts db -o jsonpath='{.metadata.annotations.csi-resizer/template-size} {.status.collisionCount}'";
    for (index, size) in ["100Gi", "150Gi", "150Gi", "200Gi", "100Gi"]
        .into_iter()
        .enumerate()
    {
        let mut set = set(&scene, 0, size);
        let twice = json!([{"name": "MODE", "value": "a"}, {"name": "MODE", "value": "b"}]);
        set["spec"]["template"]["spec"]["containers"][0]["env"] = twice;
        apply(&project, set, "kubectl apply -f object.json").await;
        let said = project.run(recorded).await;
        let is_right = said.starts_with(&format!("data={size},wal=100Gi")) && !said.contains("-1");
        assert!(index == 0 || is_right, "{size}: {said}");
    }
}

#[tokio::test]
async fn with_both_kinds_the_source_is_advised_only_where_a_larger_size_there_would_be_recorded() {
    const SOURCE: &str = "Raise the size in the StatefulSet's source";
    let scene = controlled::scene().await;
    let project = Project::new(&scene).await;
    project.user.install_guard(&scene).await;
    let advice = async |set: &str| {
        project
            .user
            .succeeds(&format!("resize sts/{set} --size 2Gi --dry-run"))
            .await
    };
    for (name, manager) in [("db", "helm"), ("tf", "HashiCorp")] {
        scene.set_claims(name, "data", 1, "1Gi").await;
        let set = scene.stateful_set(name, 1, &["data"], "1Gi");
        scene.api.create_as(manager, &set).await;
    }
    assert!(advice("db").await.contains(SOURCE));
    assert!(advice("tf").await.contains("min-size=data=2Gi"));
    let rule = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]});
    let reader = User::with(&scene, None, rule).await;
    scene.pvc("data-db-0").request("2Gi").await;
    assert!(
        reader
            .succeeds("status sts/db")
            .await
            .contains("min-size=data=2Gi")
    );
    let _autoscaler = scene.autoscaler().await.lead().await;
    let binding = format!("csi-resizer-template-size.{}", scene.name);
    project
        .run(&format!(
            "kubectl delete mutatingadmissionpolicybinding {binding}"
        ))
        .await;
    wait::until("the loss to be seen", async || {
        let said = advice("db").await;
        (said.contains("min-size=data=2Gi") && !said.contains(SOURCE))
            .then_some(())
            .ok_or(said)
    })
    .await;
}

#[tokio::test]
async fn with_validating_policies_a_set_grows_by_min_size() {
    let scene = scene().await;
    let project = Project::new(&scene).await;
    project.user.install_guard(&scene).await;
    let helm = "helm upgrade --install shop .";
    apply(&project, set(&scene, 1, "100Gi"), helm).await;
    let claim = scene.claim_manifest("data-db-0", "100Gi");
    scene.api.create_as("kube-controller-manager", &claim).await;
    let pvc = scene.bind("data-db-0").await;
    let uid = pvc.uid().await;
    let said = apply(&project, set(&scene, 1, "150Gi"), &format!("! {helm}")).await;
    assert!(said.contains(INVALID), "{said}");
    let mut annotated = set(&scene, 1, "100Gi");
    annotated["metadata"]["annotations"] = json!({"csi-resizer/min-size": "data=150Gi"});
    apply(&project, annotated, helm).await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    assert_eq!(pvc.uid().await, uid);
}
