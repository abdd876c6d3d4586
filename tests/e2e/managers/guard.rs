//! The guard on a claim, with the real OpenTofu, Helm 4 and kubectl. The shared server has only
//! validating policies, and the controlled one has both kinds. The real Flux is in `tests/peers`.

use super::project::{Project, until_released};
use crate::e2e::{
    autoscaler::growth::until_counted, controlled, program, quiet_scene, scene, user::recipe,
};
use serde_json::{Value, json};
use testbed::{objects::request, pvc::Pvc, scene::Scene};

const REFUSED: &str = "csi-resizer has grown PVC data";
const KEPT: &str = "PVC data keeps its 150Gi, since it has outgrown the 100Gi";

async fn guarded(scene: &Scene) -> Project<'_> {
    let project = Project::new(scene).await;
    project.user.install_guard(scene).await;
    project
}

/// The autoscaler is to take it from 100Gi to 150Gi.
fn enrolled(scene: &Scene, size: &str) -> Value {
    let mut claim = scene.claim_manifest("data", size);
    claim["metadata"]["annotations"] = json!({"csi-resizer/min-size": "150Gi"});
    claim
}

/// Writes the manifest for both Helm and kubectl, and runs the tool.
async fn run(project: &Project<'_>, claim: Value, line: &str) -> String {
    project.write_manifest(&claim);
    project.write_chart(Some(claim));
    project.run(line).await
}

async fn assert_is(pvc: &Pvc, uid: &str, size: &str) {
    let claim = pvc.get().await;
    assert!(claim["metadata"]["deletionTimestamp"].is_null());
    assert_eq!((pvc.uid().await.as_str(), request(&claim)), (uid, size));
}

#[tokio::test]
async fn with_both_kinds_an_old_manifest_applies_and_a_larger_one_grows_the_claim() {
    let check = async |tool: &str| {
        let scene = controlled::scene().await;
        let project = guarded(&scene).await;
        let apply = async |size| run(&project, enrolled(&scene, size), tool).await;
        apply("100Gi").await;
        let pvc = scene.bind("data").await;
        let uid = pvc.uid().await;
        let _autoscaler = scene.autoscaler().await.lead().await;
        assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
        until_released(&pvc).await;
        // Before the request is met, and after.
        for _ in 0..2 {
            let said = apply("100Gi").await;
            assert!(said.contains(KEPT), "{tool}: {said}");
            assert_is(&pvc, &uid, "150Gi").await;
            pvc.meet_request().await;
        }
        let other = project.run("kubectl label pvc data team=shop").await;
        assert!(!other.contains("Warning"), "{other}");
        let shown = project.user.succeeds("status").await;
        assert!(
            shown.contains("data: it has grown to 150Gi, and its manifest may still say 100Gi"),
            "{shown}"
        );

        assert!(!apply("200Gi").await.contains("keeps its"));
        assert_is(&pvc, &uid, "200Gi").await;
        pvc.meet_request().await;
        let report = project.user.until_state("data", "Done").await;
        assert_eq!(report["sourceSize"], Value::Null);
        match tool.starts_with("helm") {
            true => project.run("helm rollback shop 1").await,
            false => apply("100Gi").await,
        };
        assert_is(&pvc, &uid, "200Gi").await;
        let report = project.user.until_state("data", "Done").await;
        assert_eq!(report["sourceSize"], "100Gi");
        assert_eq!(pvc.warnings().await, [""; 0]);
    };
    let tools = [
        "helm upgrade --install shop .",
        "helm upgrade --install shop . --server-side=false",
        "kubectl apply --force -f object.json",
        "kubectl apply --server-side -f object.json",
    ];
    futures::future::join_all(tools.map(check)).await;
}

#[tokio::test]
async fn with_both_kinds_replacing_a_claim_keeps_its_size_and_its_mark() {
    let scene = controlled::scene().await;
    let project = guarded(&scene).await;
    let pvc = scene.claim("data", "100Gi").await;
    let uid = pvc.uid().await;
    project.user.succeeds("resize data --size 150Gi").await;
    let mut old = scene.claim_manifest("data", "100Gi");
    old["spec"]["volumeName"] = pvc.volume.as_str().into();
    run(&project, old, "kubectl replace -f object.json").await;
    let said = project
        .run("! kubectl replace --force -f object.json")
        .await;
    assert!(said.contains(REFUSED), "{said}");
    assert_is(&pvc, &uid, "150Gi").await;

    pvc.request("160Gi").await;
    let listed = project
        .run(&recipe("docs/guard.md", "1. For each PVC"))
        .await;
    let is_ours = |row: &str| row.split_whitespace().eq([&*scene.name, "data", "160Gi"]);
    assert!(listed.lines().any(is_ours), "{listed}");
}

#[tokio::test]
async fn a_replacement_with_the_present_size_does_not_expose_the_claim_to_a_rollback() {
    for (scene, is_refused) in [(controlled::scene().await, false), (scene().await, true)] {
        let project = guarded(&scene).await;
        let pvc = scene.claim("data", "100Gi").await;
        let uid = pvc.uid().await;
        project.user.succeeds("resize data --size 150Gi").await;
        pvc.meet_request().await;
        let manifest = |size| {
            let mut claim = scene.claim_manifest("data", size);
            claim["spec"]["volumeName"] = pvc.volume.as_str().into();
            claim
        };
        let said = run(
            &project,
            manifest("150Gi"),
            "kubectl replace -f object.json || true",
        )
        .await;
        assert_eq!(
            said.contains("would remove the label"),
            is_refused,
            "{said}"
        );
        run(
            &project,
            manifest("100Gi"),
            "kubectl apply --force -f object.json || true",
        )
        .await;
        assert_is(&pvc, &uid, "150Gi").await;
        if is_refused {
            let command = said.trim_end().rsplit_once("run: ").unwrap().1;
            run(
                &project,
                manifest("150Gi"),
                &format!("{command} && kubectl replace -f object.json"),
            )
            .await;
        }
    }
}

#[tokio::test]
async fn with_both_kinds_kubectl_is_told_what_was_kept_of_a_claim_that_has_an_owner() {
    let scene = controlled::scene().await;
    let project = guarded(&scene).await;
    let tool = "kubectl apply -f object.json";
    run(&project, scene.claim_manifest("data", "100Gi"), tool).await;
    let pvc = scene.bind("data").await;
    project.user.succeeds("resize data --size 150Gi").await;
    let pod = scene
        .app("web", None, json!({"name": "empty", "emptyDir": {}}))
        .await;
    let uid = scene.api.get(&pod).await["metadata"]["uid"].take();
    let owners = json!([{"apiVersion": "v1", "kind": "Pod", "name": "web", "uid": uid}]);
    pvc.edit(json!({"metadata": {"ownerReferences": owners}}))
        .await;
    let said = project.run(tool).await;
    assert!(said.contains(KEPT), "{said}");
}

#[tokio::test]
async fn with_validating_policies_a_tool_fails_and_deletes_nothing_until_a_person_says_so() {
    let check = async |(tool, deleting): (&str, &str)| {
        let scene = scene().await;
        let project = guarded(&scene).await;
        run(&project, enrolled(&scene, "100Gi"), tool).await;
        let pvc = scene.bind("data").await;
        let uid = pvc.uid().await;
        let _autoscaler = scene.autoscaler().await.lead().await;
        pvc.until_warning("would fail on a larger size").await;
        assert_is(&pvc, &uid, "100Gi").await;
        pvc.annotate("handed-over", "true").await;
        assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
        pvc.meet_request().await;
        let said = project.user.succeeds("resize data --size 160Gi").await;
        assert!(
            said.contains("will fail") && said.contains("the guard keeps it from deleting"),
            "{said}"
        );

        project.run(&format!("! {tool}")).await;
        project.run(&format!("{deleting} || true")).await;
        assert_is(&pvc, &uid, "160Gi").await;
        let said = project.run("! kubectl delete pvc --all").await;
        assert!(said.contains(REFUSED), "{said}");
        let command = said.trim_end().rsplit_once("run: ").unwrap().1;
        project
            .run(&format!("{command} && kubectl delete pvc data"))
            .await;
    };
    let tools = [
        ("helm upgrade --install shop .", "helm uninstall shop"),
        (
            "kubectl apply -f object.json",
            "kubectl apply --force -f object.json",
        ),
    ];
    futures::future::join_all(tools.map(check)).await;
}

async fn opentofu_deletes_nothing(scene: &Scene, is_full: bool) {
    let project = guarded(scene).await;
    // An import leaves no mark, so the claim grows as a person's.
    let pvc = scene.claim("data", "100Gi").await;
    let uid = pvc.uid().await;
    project.configure_tofu("100Gi", "", "").await;
    let import = "tofu import kubernetes_persistent_volume_claim_v1.data";
    project.run(&format!("{import} {}/data", scene.name)).await;
    pvc.annotate("min-size", "150Gi").await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    pvc.meet_request().await;
    let said = project.run("! tofu apply -no-color -auto-approve").await;
    assert!(said.contains(REFUSED), "{said}");
    assert_is(&pvc, &uid, "150Gi").await;

    // Its source gets the present size, and is then rolled back. It would drop our label on the way.
    let min_size = r#""csi-resizer/min-size" = "160Gi""#;
    project.configure_tofu("150Gi", "", "").await;
    let said = project
        .run("tofu apply -no-color -auto-approve || true")
        .await;
    assert_eq!(said.contains("Apply complete"), is_full, "{said}");
    project.configure_tofu("100Gi", "", "").await;
    let said = project.run("! tofu apply -no-color -auto-approve").await;
    assert!(said.contains(REFUSED), "{said}");

    // Once it has written the claim, it is known to be a tool that would fail.
    let keep = r#"lifecycle { ignore_changes = [metadata[0].labels["csi-resizer/grown"]] }"#;
    project.tofu("150Gi", min_size, keep).await;
    pvc.until_warning("HashiCorp) manages it, and would fail")
        .await;
    let said = project.user.succeeds("resize data --size 155Gi").await;
    assert!(
        said.contains("It will fail to apply the old size") && said.contains(keep),
        "{said}"
    );
    let said = project.run("! tofu apply -no-color -auto-approve").await;
    assert!(said.contains(REFUSED), "{said}");
    project.tofu("200Gi", "", keep).await;
    assert_is(&pvc, &uid, "200Gi").await;
}

#[tokio::test]
async fn with_both_kinds_opentofu_fails_and_deletes_nothing() {
    opentofu_deletes_nothing(&controlled::scene().await, true).await;
}

#[tokio::test]
async fn with_validating_policies_opentofu_fails_and_deletes_nothing() {
    opentofu_deletes_nothing(&scene().await, false).await;
}

async fn nothing_else_changes(scene: &Scene) {
    let project = guarded(scene).await;
    let request_for = |name: &str, size| {
        let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        format!("kubectl patch pvc {name} -p '{patch}'")
    };
    scene.claim("never", "100Gi").await;
    let said = project
        .run(&format!("! {}", request_for("never", "50Gi")))
        .await;
    assert!(said.contains("can not be less than"), "{said}");
    project.run("kubectl delete pvc never").await;

    let unmet = scene.claim("unmet", "100Gi").await;
    project.user.succeeds("resize unmet --size 190Gi").await;
    if scene.plane.tracks_allocation() {
        let said = project.run(&request_for("unmet", "120Gi")).await;
        assert!(!said.contains("Warning"), "{said}");
        assert_eq!(request(&unmet.get().await), "120Gi");
    }
    // It deletes a claim whose owner has gone.
    let collector = "--as=system:serviceaccount:kube-system:generic-garbage-collector";
    project.run("! kubectl delete pvc unmet").await;
    project
        .run(&format!("kubectl delete pvc unmet {collector}"))
        .await;

    scene
        .api
        .create(&scene.stateful_set("db", 0, &["data"], "1Gi"))
        .await;
    let pod = scene
        .app("web", None, json!({"name": "empty", "emptyDir": {}}))
        .await;
    let uid = scene.api.get(&pod).await["metadata"]["uid"].take();
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "web", "uid": uid}]);
    for (name, owners) in [("data-db-0", Value::Null), ("web-scratch", owner)] {
        let mut claim = scene.claim_manifest(name, "1Gi");
        claim["metadata"]["ownerReferences"] = owners;
        scene.api.create_as("kube-controller-manager", &claim).await;
        scene.bind(name).await;
        project
            .user
            .succeeds(&format!("resize {name} --size 2Gi"))
            .await;
        project.run(&format!("kubectl delete pvc {name}")).await;
    }
}

#[tokio::test]
async fn with_validating_policies_nothing_else_changes() {
    nothing_else_changes(&scene().await).await;
}

#[tokio::test]
async fn with_both_kinds_nothing_else_changes_and_a_namespace_can_be_deleted() {
    let scene = controlled::scene().await;
    nothing_else_changes(&scene).await;
    let project = Project::new(&scene).await;
    scene.claim("data", "1Gi").await;
    project.user.succeeds("resize data --size 2Gi").await;
    let line = format!("kubectl delete namespace {} --timeout=90s", scene.name);
    project.run(&line).await;
}

#[tokio::test]
async fn with_both_kinds_no_step_is_made_once_a_part_of_the_guard_is_lost() {
    let broken = "request.operation == 'DELETE' || int(object.metadata.name) > 0";
    let broken = json!({"spec": {"failurePolicy": "Ignore", "matchConditions": [{"name": "broken", "expression": broken}]}});
    let check = async |(loss, state): (String, &str)| {
        let scene = controlled::scene().await;
        let project = guarded(&scene).await;
        project.release(Some(enrolled(&scene, "100Gi"))).await;
        let pvc = scene.bind("data").await;
        // No periodic check comes in time, so only the one before a step can find the loss.
        let pod = scene.autoscaler().await.serving().args(["--interval=1h"]);
        let autoscaler = pod.lead().await;
        assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
        pvc.meet_request().await;

        project.run(&loss.replace("NAMESPACE", &scene.name)).await;
        project.user.until_said("usage data", state).await;
        pvc.annotate("min-size", "200Gi").await;
        pvc.until_warning(state).await;
        until_counted(&autoscaler, "Managed", 1).await;
        assert_eq!(request(&pvc.get().await), "150Gi");

        drop(autoscaler);
        scene.api.delete(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/csi-resizer-autoscaler-{}", scene.name)).await;
        let autoscaler = scene.autoscaler().await.serving().lead().await;
        until_counted(&autoscaler, "Managed", 1).await;
        // Applying alone would keep a condition that somebody else added to a policy.
        for verb in ["delete --ignore-not-found", "apply"] {
            let line = format!("csi-resizer guard -n {} | kubectl {verb} -f -", scene.name);
            project.run(&line).await;
        }
        assert_eq!(pvc.until_raised_from("150Gi").await, "200Gi");
    };
    let (absent, failing) = ("is not in force", "would fail on a larger size");
    let losses = [
        (
            "csi-resizer guard -n NAMESPACE | kubectl delete -f -".into(),
            absent,
        ),
        (
            "kubectl delete validatingadmissionpolicybinding csi-resizer-keep-grown.NAMESPACE"
                .into(),
            absent,
        ),
        (
            format!(
                "kubectl patch validatingadmissionpolicy csi-resizer-keep-grown.NAMESPACE --type=merge -p {}",
                csi_resizer::sizing::shell::quote(&broken.to_string())
            ),
            absent,
        ),
        (
            "kubectl delete mutatingadmissionpolicybinding csi-resizer-keep-size.NAMESPACE".into(),
            failing,
        ),
    ];
    futures::future::join_all(losses.map(check)).await;
}

#[tokio::test]
async fn the_guard_of_another_namespace_counts_for_nothing_and_the_printed_command_installs_one() {
    // The printed command covers every namespace.
    let other = quiet_scene().await;
    let scene = Scene::new(other.plane.clone(), program()).await;
    guarded(&other).await;
    let project = Project::new(&scene).await;
    project.tofu("100Gi", "", "").await;
    let pvc = scene.bind("data").await;
    let line = "resize data --size 150Gi";
    let said = project
        .user
        .is_refused(line, "The guard is not in force here")
        .await;
    project
        .user
        .run_printed(&scene, &said, "can install it:")
        .await;
    project.user.until_guarded(&scene, false).await;
    project.user.succeeds(line).await;
    assert_eq!(request(&pvc.get().await), "150Gi");

    // A reader cannot check the guard, and so is told of no verdict.
    let reader = crate::e2e::user::User::reader(&scene).await;
    let shown: Value = serde_json::from_str(&reader.run("usage data -o json").await.out).unwrap();
    assert_eq!(shown["items"][0]["autoscaler"], Value::Null);
}
