//! Claims that the real OpenTofu, Helm 4 and kubectl apply. No guard is installed. Each test follows
//! what we print or document, and ends with the same claim and a tool that can apply again.

use super::project::{Project, until_released};
use crate::e2e::{autoscaler::growth::until_counted, controlled, scene, user::recipe};
use serde_json::json;
use testbed::{
    kubelet::Kubelet,
    node::{Node, Usage},
    objects::request,
};

#[tokio::test]
async fn resize_refuses_a_claim_of_opentofu_which_would_replace_it() {
    let scene = scene().await;
    let project = Project::new(&scene).await;
    project.tofu("100Gi", "", "").await;
    let pvc = scene.bind("data").await;
    let (user, uid) = (&project.user, pvc.uid().await);
    let line = "resize data --size 150Gi --yes --force";
    user.is_refused(line, "Terraform or OpenTofu manages it")
        .await;
    assert_eq!(user.run_on_terminal(line, "").await.status, Some(1));
    pvc.annotate("handed-over", "true").await;
    user.is_refused(
        line,
        "in its source, set spec.resources.requests.storage to 150Gi",
    )
    .await;

    project.tofu("150Gi", "", "").await;
    assert_eq!(
        (pvc.uid().await, request(&pvc.get().await)),
        (uid.clone(), "150Gi")
    );

    user.succeeds("resize data --size 200Gi --skip-manager-check")
        .await;
    project.tofu("150Gi", "", "").await;
    assert_ne!(pvc.uid().await, uid, "the danger is real");
}

#[tokio::test]
async fn the_autoscaler_grows_a_claim_of_opentofu_only_after_the_recipe() {
    let scene = scene().await;
    let project = Project::new(&scene).await;
    project.tofu("100Gi", "", "").await;
    let (pvc, node) = (scene.bind("data").await, Node::start(&scene, "a").await);
    let uid = pvc.uid().await;
    node.mount(&scene, &pvc, Usage::of("100Gi", 10)).await;
    let autoscaler = scene.autoscaler().await.serving().lead().await;
    let said = pvc
        .until_warning("Terraform or OpenTofu (field manager HashiCorp)")
        .await
        .message;
    let listed = project
        .run(&recipe("CHANGELOG.md", "will be `Managed`"))
        .await;
    assert!(listed.contains(&format!("{} ", scene.name)), "{listed}");

    node.report(&pvc, Usage::of("100Gi", 95));
    project
        .tofu("100Gi", r#""csi-resizer/handed-over" = "true""#, "")
        .await;
    node.until_asked_again().await;
    until_counted(&autoscaler, "Managed", 1).await;
    assert_eq!(request(&pvc.get().await), "100Gi");

    let (annotation, block) = (said.split_once("the annotation ").unwrap().1)
        .split_once(" and this block, and apply: ")
        .unwrap();
    let documented = recipe("docs/autoscaler.md", "### Terraform");
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        [annotation, block]
            .iter()
            .all(|it| words(&documented).contains(it)),
        "{said}"
    );
    project.tofu("100Gi", annotation, block).await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "110Gi");
    project.tofu("100Gi", annotation, block).await;
    let claim = pvc.get().await;
    assert_eq!((pvc.uid().await, request(&claim)), (uid, "110Gi"));
    assert!(claim["metadata"]["annotations"]["csi-resizer/history"].is_string());
}

#[tokio::test]
async fn after_resize_helm_4_and_kubectl_can_apply_a_larger_size() {
    for tool in ["helm", "kubectl --server-side", "kubectl"] {
        let scene = scene().await;
        let project = Project::new(&scene).await;
        let apply = async |tool: &str, size| match tool.strip_prefix("kubectl") {
            Some(flags) => {
                project
                    .kubectl(flags, &scene.claim_manifest("data", size))
                    .await;
            }
            None => project.helm(Some(size)).await,
        };
        apply(tool, "100Gi").await;
        let pvc = scene.bind("data").await;
        let uid = pvc.uid().await;
        let _resizer = scene.pod().electing().lead().await;
        let said = project.user.succeeds("resize data --size 150Gi").await;
        let name = if tool == "helm" {
            "the Helm release shop"
        } else {
            "kubectl apply"
        };
        assert!(said.contains(&format!("{name} manages it")), "{said}");
        assert!(
            said.contains("csi-resizer guard | kubectl apply -f -"),
            "{said}"
        );
        pvc.finish_on_node(Kubelet::Current).await;
        let tool = if tool == "helm" {
            tool
        } else {
            "kubectl --server-side"
        };
        apply(tool, "150Gi").await;
        apply(tool, "200Gi").await;

        // As a run that was killed after its edit leaves it.
        let edit = json!({"spec": {"resources": {"requests": {"storage": "250Gi"}}}});
        scene.api.patch_as("csi-resizer", &pvc.path(), edit).await;
        project.user.succeeds("resize data --size 250Gi").await;
        apply(tool, "300Gi").await;
        assert_eq!((pvc.uid().await, request(&pvc.get().await)), (uid, "300Gi"));
    }
}

#[tokio::test]
async fn the_autoscaler_grows_a_claim_of_helm_once_it_is_handed_over() {
    let scene = scene().await;
    let project = Project::new(&scene).await;
    project.helm(Some("100Gi")).await;
    let pvc = scene.bind("data").await;
    let uid = pvc.uid().await;
    pvc.annotate("min-size", "150Gi").await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    let said = pvc.until_warning("the Helm release shop").await.message;
    assert_eq!(request(&pvc.get().await), "100Gi");

    let documented = recipe("docs/autoscaler.md", "### Helm").replace("demo", &scene.name);
    assert!(said.ends_with(&documented), "{said}");
    project.run(&documented).await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    until_released(&pvc).await;
    project.helm(Some("200Gi")).await;
    project.helm(None).await;
    assert_eq!((pvc.uid().await, request(&pvc.get().await)), (uid, "200Gi"));
}

#[tokio::test]
async fn a_claim_of_kubectl_apply_or_of_an_unknown_tool_waits_to_be_named() {
    let scene = scene().await;
    let project = Project::new(&scene).await;
    let apply = async |name, flags, size| {
        let mut claim = scene.claim_manifest(name, size);
        claim["metadata"]["annotations"] = json!({"csi-resizer/min-size": "150Gi"});
        project.kubectl(flags, &claim).await;
    };
    apply("persons", "--server-side", "100Gi").await;
    apply("applied", "--server-side --field-manager=kro", "100Gi").await;
    apply("made", "--field-manager=backups", "100Gi").await;
    let [persons, applied, made] = [
        scene.bind("persons").await,
        scene.bind("applied").await,
        scene.bind("made").await,
    ];
    let user = &project.user;
    user.is_refused(
        "resize applied --size 120Gi --yes",
        "the field manager kro manages it",
    )
    .await;
    let said = user.succeeds("resize made --size 120Gi --dry-run").await;
    assert!(
        said.contains("Note: made: the field manager backups"),
        "{said}"
    );

    let _autoscaler = scene.autoscaler().await.lead().await;
    persons.annotate("handed-over", "true").await;
    let said = persons.until_warning("kubectl apply").await.message;
    assert_eq!(request(&persons.get().await), "100Gi");
    user.run_printed(&scene, &said, "Then run:").await;
    assert_eq!(persons.until_raised_from("100Gi").await, "150Gi");
    until_released(&persons).await;
    apply("persons", "--server-side", "200Gi").await;

    made.until_warning("the field manager backups").await;
    let said = applied.until_warning("the field manager kro").await.message;
    let by_class = recipe("docs/autoscaler.md", "### Operators").replace("gp3", &scene.name);
    project.run(&by_class).await;
    assert_eq!(made.until_raised_from("100Gi").await, "150Gi");
    assert_eq!(request(&applied.get().await), "100Gi");
    user.run_printed(&scene, &said, "Then run:").await;
    assert_eq!(applied.until_raised_from("100Gi").await, "150Gi");
    until_released(&applied).await;
    apply("applied", "--server-side --field-manager=kro", "200Gi").await;
}

#[tokio::test]
async fn a_set_of_helm_gets_a_new_template_and_helm_goes_on_with_the_new_size() {
    let scene = controlled::scene().await;
    let project = Project::new(&scene).await;
    let set = |size, replicas| Some(scene.stateful_set("db", replicas, &["data"], size));
    project.release(set("1Gi", 1)).await;
    let pvc = scene.bind("data-db-0").await;
    let uid = pvc.uid().await;
    pvc.annotate("min-size", "1500Mi").await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    assert_eq!(pvc.until_raised_from("1Gi").await, "1500Mi");

    let said = project
        .user
        .succeeds(&format!("{} --yes", controlled::GROW))
        .await;
    assert!(
        said.contains("a rollback with the old size will fail"),
        "{said}"
    );
    project.release(set("2Gi", 2)).await;
    project.run("! helm rollback shop 1").await;
    project.release(set("2Gi", 1)).await;
    assert_eq!((pvc.uid().await, request(&pvc.get().await)), (uid, "2Gi"));
}

#[tokio::test]
async fn a_claim_that_was_once_edited_by_hand_or_in_a_browser_is_nobodys() {
    let scene = scene().await;
    let set = scene.stateful_set("db", 2, &["data"], "1Gi");
    scene.api.create(&set).await;
    let mut claims = Vec::new();
    for (name, maker, editor) in [
        ("data-db-0", "kube-controller-manager", "Mozilla"),
        ("data-db-1", "kube-controller-manager", "node-fetch"),
        ("console", "Mozilla", "Mozilla"),
    ] {
        scene
            .api
            .create_as(maker, &scene.claim_manifest(name, "1Gi"))
            .await;
        let pvc = scene.bind(name).await;
        let edit = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
        scene.api.patch_as(editor, &pvc.path(), edit).await;
        pvc.meet_request().await;
        pvc.annotate("min-size", "3Gi").await;
        claims.push(pvc);
    }
    let _autoscaler = scene.autoscaler().await.lead().await;
    for pvc in claims {
        assert_eq!(pvc.until_raised_from("2Gi").await, "3Gi");
    }
}

#[tokio::test]
async fn a_class_hands_an_operator_over_by_any_name_that_its_objects_show() {
    for name in ["PrometheusOperator", "prometheus-operator", "Prometheus"] {
        let scene = scene().await;
        let labels = json!({"app.kubernetes.io/managed-by": "prometheus-operator"});
        let owner = json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "name": "k8s", "uid": "1"});
        let mut set = scene.stateful_set("db", 1, &["data"], "1Gi");
        set["metadata"]["ownerReferences"] = json!([owner]);
        scene.api.create_as("PrometheusOperator", &set).await;
        let mut claim = scene.claim_manifest("data-db-0", "1Gi");
        claim["metadata"]["labels"] = labels;
        scene.api.create_as("kube-controller-manager", &claim).await;
        let pvc = scene.bind("data-db-0").await;
        pvc.annotate("min-size", "2Gi").await;
        let _autoscaler = scene.autoscaler().await.lead().await;
        pvc.until_warning("the Prometheus k8s").await;
        let by_class = recipe("docs/autoscaler.md", "### Operators");
        let by_class = by_class
            .replace("gp3", &scene.name)
            .replace("backups", name);
        Project::new(&scene).await.run(&by_class).await;
        assert_eq!(pvc.until_raised_from("1Gi").await, "2Gi");
    }
}

#[tokio::test]
async fn resize_says_that_helm_takes_a_class_back() {
    let scene = scene().await;
    let project = Project::new(&scene).await;
    let (iron, gold) = (scene.class("iron").await, scene.class("gold").await);
    let in_chart = |class: &str| {
        let mut claim = scene.claim_manifest("data", "1Gi");
        claim["spec"]["volumeAttributesClassName"] = class.into();
        Some(claim)
    };
    project.release(in_chart(&iron)).await;
    let pvc = scene.bind("data").await;
    let class = async || pvc.get().await["spec"]["volumeAttributesClassName"].take();
    let line = format!("resize data --class {gold}");
    let said = project.user.succeeds(&line).await;
    let change = format!("set spec.volumeAttributesClassName to {gold}");
    assert!(
        said.contains("shop applies its class, and takes this change back"),
        "{said}"
    );
    assert!(said.contains(&change), "{said}");
    project.release(in_chart(&iron)).await;
    assert_eq!(class().await, iron, "the danger is real");
    project.user.succeeds(&line).await;
    project.release(in_chart(&gold)).await;
    assert_eq!(class().await, gold);
}

#[tokio::test]
async fn letting_go_of_the_size_holds_while_the_sidecar_writes() {
    let scene = scene().await;
    let project = Project::new(&scene).await;
    let release = |size: &str| {
        let claim = |number| {
            let mut claim = scene.claim_manifest(&format!("data{number}"), size);
            claim["metadata"]["labels"] = json!({"app": "shop"});
            claim
        };
        let items: Vec<_> = (0..30).map(claim).collect();
        Some(json!({"apiVersion": "v1", "kind": "List", "items": items}))
    };
    project.release(release("10Gi")).await;
    let mut claims = Vec::new();
    for number in 0..30 {
        claims.push(scene.bind(&format!("data{number}")).await);
    }
    let _resizer = scene.pod().args(["--kube-api-qps=1000"]).lead().await;
    for size in ["11Gi", "12Gi", "13Gi"] {
        let line = format!("resize -l app=shop --size {size}");
        project.user.succeeds(&line).await;
        for pvc in &claims {
            pvc.finish_on_node(Kubelet::Current).await;
        }
    }
    project.release(release("20Gi")).await;
    assert_eq!(request(&claims[29].get().await), "20Gi");
}

#[tokio::test]
async fn force_passes_a_volume_that_only_stands_in_for_another_clusters() {
    let scene = scene().await;
    let stand_in = json!({"spec": {"csi": null, "flexVolume": {"driver": "fake"}}});
    let pvc = scene.claim_with("data", "1Gi", json!({}), stand_in).await;
    let user = Project::new(&scene).await.user;
    user.is_refused("resize data --size 2Gi", "pass --force")
        .await;
    let mut resize = user.spawn("resize data --size 2Gi --force --wait");
    pvc.until_raised_from("1Gi").await;
    pvc.meet_request().await;
    assert!(resize.exit().await.success(), "{}", resize.log());
}
