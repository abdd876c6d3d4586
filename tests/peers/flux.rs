//! Flux's real kustomize-controller, as in a bootstrapped cluster: the Kustomization `root` applies
//! the Kustomization `apps`, which applies the workload with `force`. Each test follows what we
//! print or document, and ends with the same claim and a Flux that can apply again.

use super::{
    demo, path_from,
    user::{User, recipe},
};
use serde_json::{Value, json};
use std::{fs, path::PathBuf, process::Command};
use testbed::{
    objects::{annotation, condition, merge, request},
    process::{self, Process},
    scene::Scene,
    server,
};

const FLUX: &str = "kustomize.toolkit.fluxcd.io";

struct Flux {
    scene: Scene,
    user: User,
    git: PathBuf,
    url: String,
    _controllers: [Process; 2],
}

impl Flux {
    /// `apps` is a merge patch for that Kustomization's spec.
    async fn start(apps: Value) -> Self {
        Self::start_in(demo(false).await, apps).await
    }

    async fn start_in(scene: Scene, apps: Value) -> Self {
        let user = User::admin(&scene).await;
        install_crds(&scene, &user).await;

        let mut controller = Command::new(path_from(
            "KUSTOMIZE_CONTROLLER",
            "the path of Flux's kustomize-controller",
        ));
        controller.args(["--metrics-addr=0", "--health-addr=127.0.0.1:0"]);
        controller
            .env("KUBECONFIG", &user.kubeconfig)
            .env("RUNTIME_NAMESPACE", "demo");
        let git = process::scratch("git");
        let flux = Self {
            url: server::serve_folder(&git).await,
            _controllers: [
                Process::spawn(
                    controller.env("TMPDIR", process::scratch("flux")),
                    &git.join("log"),
                )
                .unwrap(),
                scene
                    .plane
                    .spawn_controller_manager(&scene.plane.url())
                    .unwrap(),
            ],
            scene,
            user,
            git,
        };
        let repository = json!({
            "apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": {"name": "git"},
            "spec": {"interval": "1h", "url": flux.url},
        });
        let mut spec = json!({"force": true});
        merge(&mut spec, &apps);
        flux.write("root", &kustomization("apps", spec));
        let objects = json!({"apiVersion": "v1", "kind": "List", "items": [repository, kustomization("root", json!({}))]});
        flux.run(&format!("echo '{objects}' | kubectl create -f -"))
            .await;
        flux
    }

    async fn run(&self, line: &str) -> String {
        self.user.shell(&self.scene, line).await
    }

    fn write(&self, folder: &str, object: &Value) {
        fs::create_dir_all(self.git.join(folder)).unwrap();
        fs::write(
            self.git.join(folder).join("object.yaml"),
            object.to_string(),
        )
        .unwrap();
    }

    /// Makes a new revision with this workload, as source-controller would, and waits for `root`.
    async fn push(&self, workload: &Value) -> String {
        self.write("apps", workload);
        let revision = format!("{:040x}", fastrand::u128(..));
        let pack = format!(
            "cd {} && tar czf {revision}.tgz root apps && sha256sum {revision}.tgz",
            self.git.display()
        );
        let artifact = json!({
            "url": format!("{}/{revision}.tgz", self.url), "path": revision, "revision": format!("main@sha1:{revision}"),
            "digest": format!("sha256:{}", &self.run(&pack).await[..64]), "lastUpdateTime": "2026-01-01T00:00:00Z",
        });
        let path = "/apis/source.toolkit.fluxcd.io/v1/namespaces/demo/gitrepositories/git/status";
        self.scene
            .api
            .patch(path, json!({"status": {"artifact": artifact}}))
            .await;
        self.until_applied("root", &revision).await;
        revision
    }

    async fn until_applied(&self, name: &str, revision: &str) {
        let is_applied = |it: &Value| {
            it["status"]["lastAppliedRevision"] == format!("main@sha1:{revision}")
                && condition(it, "Reconciling").is_none()
        };
        self.scene
            .api
            .until(&path(name), "to be applied", is_applied)
            .await;
    }

    async fn apply(&self, workload: &Value) {
        self.until_applied("apps", &self.push(workload).await).await;
    }

    async fn is_suspended(&self) -> bool {
        self.scene.api.get(&path("apps")).await["spec"]["suspend"] == true
    }

    fn claim(&self, size: &str, annotations: Value) -> Value {
        let mut claim = self.scene.claim_manifest("data", size);
        claim["metadata"]["annotations"] = annotations;
        claim
    }
}

pub async fn install_crds(scene: &Scene, user: &User) {
    let crds = path_from("FLUX_CRDS", "a folder with the CRDs of Flux's controllers");
    user.shell(scene, &format!("kubectl create -f {}", crds.display()))
        .await;
    super::until_crds_are_served(scene).await;
}

fn kustomization(name: &str, mut spec: Value) -> Value {
    let source = json!({"kind": "GitRepository", "name": "git"});
    merge(
        &mut spec,
        &json!({"interval": "1h", "path": name, "prune": true, "sourceRef": source}),
    );
    json!({"apiVersion": format!("{FLUX}/v1"), "kind": "Kustomization", "metadata": {"name": name, "namespace": "demo"}, "spec": spec})
}

fn path(kustomization: &str) -> String {
    format!("/apis/{FLUX}/v1/namespaces/demo/kustomizations/{kustomization}")
}

#[tokio::test]
async fn resize_goes_on_only_under_a_suspension_that_the_parent_cannot_take_back() {
    let flux = Flux::start(json!({"suspend": false})).await;
    let in_git = |size| flux.claim(size, json!({}));
    flux.apply(&in_git("100Gi")).await;
    let (pvc, user) = (flux.scene.bind("data").await, &flux.user);
    let uid = pvc.uid().await;
    let line = "resize data --size 150Gi --yes";
    user.is_refused(line, "would delete the PVC").await;

    // `flux suspend` writes as the second.
    for manager in ["kubectl-patch", "flux"] {
        let suspend = json!({"spec": {"suspend": true}});
        flux.scene
            .api
            .patch_as(manager, &path("apps"), suspend)
            .await;
        user.is_refused(line, "can resume it at any time").await;
        flux.apply(&in_git("100Gi")).await;
        assert!(!flux.is_suspended().await);
    }

    let said = user.is_refused(line, "would delete the PVC").await;
    user.run_printed(&flux.scene, &said, "changed its source:")
        .await;
    let said = user.succeeds(line).await;
    flux.push(&in_git("100Gi")).await;
    assert!(flux.is_suspended().await);
    let revision = flux.push(&in_git("150Gi")).await;
    user.run_printed(&flux.scene, &said, "Then resume it:")
        .await;
    flux.until_applied("apps", &revision).await;

    user.is_refused(
        "resize data --size 200Gi",
        "in its source, set spec.resources.requests.storage to 200Gi",
    )
    .await;
    flux.apply(&in_git("200Gi")).await;
    assert_eq!(
        (pvc.uid().await, request(&pvc.get().await)),
        (uid.clone(), "200Gi")
    );

    user.succeeds("resize data --size 250Gi --skip-manager-check")
        .await;
    pvc.set_status(json!({"capacity": {"storage": "250Gi"}}))
        .await;
    flux.apply(&in_git("200Gi")).await;
    assert_ne!(pvc.uid().await, uid, "the danger is real");
}

#[tokio::test]
async fn the_autoscaler_grows_a_claim_only_once_flux_leaves_it_alone() {
    let ignore = json!([{"paths": ["/spec/resources/requests/storage"], "target": {"kind": "PersistentVolumeClaim"}}]);
    let flux = Flux::start(json!({"ignore": ignore})).await;
    let mut annotations =
        json!({"csi-resizer/min-size": "150Gi", "csi-resizer/handed-over": "true"});
    flux.apply(&flux.claim("100Gi", annotations.clone())).await;
    let pvc = flux.scene.bind("data").await;
    let uid = pvc.uid().await;
    let _autoscaler = flux.scene.autoscaler().await.lead().await;
    let said = pvc
        .until_warning("the Flux Kustomization demo/apps")
        .await
        .message;

    let original = flux.claim("100Gi", annotations.clone());
    annotations[format!("{FLUX}/ssa")] = "IfNotPresent".into();
    flux.apply(&flux.claim("100Gi", annotations)).await;
    let claim = pvc.get().await;
    assert_eq!(
        (annotation(&claim, &format!("{FLUX}/ssa")), request(&claim)),
        (None, "100Gi")
    );
    flux.apply(&original).await;

    let documented = recipe("docs/autoscaler.md", "### Flux");
    assert!(said.ends_with(&documented), "{said}");
    flux.run(&documented).await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    flux.apply(&original).await;
    assert_eq!((pvc.uid().await, request(&pvc.get().await)), (uid, "150Gi"));
}

#[tokio::test]
async fn a_claim_that_was_made_with_if_not_present_grows() {
    let flux = Flux::start(json!({})).await;
    let in_git = flux.claim(
        "100Gi",
        json!({"csi-resizer/min-size": "150Gi", format!("{FLUX}/ssa"): "IfNotPresent"}),
    );
    flux.apply(&in_git).await;
    let pvc = flux.scene.bind("data").await;
    let uid = pvc.uid().await;
    let _autoscaler = flux.scene.autoscaler().await.lead().await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    flux.apply(&in_git).await;
    assert_eq!((pvc.uid().await, request(&pvc.get().await)), (uid, "150Gi"));
}

#[tokio::test]
async fn a_set_is_enrolled_for_good_and_its_template_changes_only_while_flux_is_suspended() {
    let flux = Flux::start(json!({})).await;
    let (scene, user) = (&flux.scene, &flux.user);
    let mut in_git = scene.stateful_set("db", 1, &["data"], "100Gi");
    flux.apply(&in_git).await;
    let pvc = scene.bind("data-db-0").await;
    let uid = pvc.uid().await;

    let set = "/apis/apps/v1/namespaces/demo/statefulsets/db";
    for (line, lasts) in [
        (
            "kubectl annotate sts db csi-resizer/max-size=1Ti".into(),
            None,
        ),
        (
            recipe("docs/autoscaler.md", "another field manager"),
            Some("1Ti"),
        ),
    ] {
        flux.run(&line).await;
        flux.apply(&in_git).await;
        assert_eq!(
            annotation(&scene.api.get(set).await, "csi-resizer/max-size"),
            lasts
        );
    }

    let line = "resize sts/db --size 150Gi --update-template --yes";
    let said = user
        .is_refused(line, "csi-resizer/min-size: data=150Gi in its source")
        .await;
    in_git["metadata"]["annotations"] = json!({"csi-resizer/min-size": "data=150Gi"});
    flux.apply(&in_git).await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    flux.apply(&in_git).await;

    user.run_printed(scene, &said, "changed its source:").await;
    let said = user.succeeds(line).await;
    let new_set = scene.api.get(set).await["metadata"]["uid"].take();
    in_git["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] =
        "150Gi".into();
    let revision = flux.push(&in_git).await;
    user.run_printed(scene, &said, "Then resume it:").await;
    flux.until_applied("apps", &revision).await;
    assert_eq!(
        (
            pvc.uid().await,
            &scene.api.get(set).await["metadata"]["uid"]
        ),
        (uid, &new_set)
    );
}

#[tokio::test]
async fn with_both_kinds_of_policy_a_forcing_flux_stays_ready_and_sees_no_drift() {
    let flux = Flux::start_in(demo(true).await, json!({})).await;
    let (scene, user) = (&flux.scene, &flux.user);
    user.install_guard(scene).await;
    let in_git = |claim, set| {
        let claim = flux.claim(claim, json!({"csi-resizer/min-size": "150Gi"}));
        let items = [claim, scene.stateful_set("db", 1, &["data"], set)];
        json!({"apiVersion": "v1", "kind": "List", "items": items})
    };
    flux.apply(&in_git("100Gi", "100Gi")).await;
    let (own, member) = (scene.bind("data").await, scene.bind("data-db-0").await);
    let get = async |field| {
        flux.run(&format!(
            "kubectl get pvc/data sts/db -o jsonpath='{{.items[*].metadata.{field}}}'"
        ))
        .await
    };
    let uids = get("uid").await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    assert_eq!(own.until_raised_from("100Gi").await, "150Gi");
    flux.apply(&in_git("100Gi", "150Gi")).await;
    assert_eq!(member.until_raised_from("100Gi").await, "150Gi");
    own.meet_request().await;
    member.meet_request().await;

    flux.apply(&in_git("100Gi", "150Gi")).await;
    let versions = get("resourceVersion").await;
    flux.apply(&in_git("100Gi", "150Gi")).await;
    assert_eq!(get("resourceVersion").await, versions);
    let said = user.succeeds("resize data --size 160Gi").await;
    assert!(said.contains("The guard keeps the new size"), "{said}");
    flux.apply(&in_git("200Gi", "100Gi")).await;
    assert_eq!(request(&own.get().await), "200Gi");
    assert_eq!(
        user.until_state("data-db-0", "Done").await["sourceSize"],
        "100Gi"
    );
    assert_eq!(get("uid").await, uids);
}

#[tokio::test]
async fn with_validating_policies_a_forcing_flux_fails_and_deletes_nothing() {
    let flux = Flux::start(json!({})).await;
    flux.user.install_guard(&flux.scene).await;
    let annotations = json!({"csi-resizer/min-size": "150Gi", "csi-resizer/handed-over": "true"});
    flux.apply(&flux.claim("100Gi", annotations.clone())).await;
    let pvc = flux.scene.bind("data").await;
    let uid = pvc.uid().await;
    let _autoscaler = flux.scene.autoscaler().await.lead().await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    pvc.meet_request().await;
    flux.push(&flux.claim("100Gi", annotations.clone())).await;
    let is_refused = |it: &Value| {
        it["status"]
            .to_string()
            .contains("csi-resizer has grown PVC data")
    };
    flux.scene
        .api
        .until(&path("apps"), "to be refused", is_refused)
        .await;
    flux.apply(&flux.claim("150Gi", annotations)).await;
    assert_eq!((pvc.uid().await, request(&pvc.get().await)), (uid, "150Gi"));
}
