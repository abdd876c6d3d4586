//! Flux's real helm-controller, with a HelmRelease that uninstalls after a failed upgrade. Each test
//! follows what we print or document, and ends with the same claim and a release that can be upgraded.

use super::{
    demo, path_from,
    user::{User, recipe},
};
use serde_json::{Value, json};
use std::{fs, path::PathBuf, process::Command};
use testbed::{
    objects::{condition, items, request},
    process::{self, Process},
    pvc::Pvc,
    scene::Scene,
    server,
};

const RELEASE: &str = "/apis/helm.toolkit.fluxcd.io/v2/namespaces/demo/helmreleases/shop";
const ARTIFACT: &str = "/apis/source.toolkit.fluxcd.io/v1/namespaces/demo/externalartifacts/chart";

struct Release {
    scene: Scene,
    user: User,
    _controllers: [Process; 2],
}

impl Release {
    /// Installs a chart whose values are its one claim, `data`. With no values it has no claim.
    async fn install(annotations: &Value) -> (Self, Pvc) {
        Self::install_in(demo(false).await, annotations).await
    }

    async fn install_in(scene: Scene, annotations: &Value) -> (Self, Pvc) {
        let user = User::admin(&scene).await;
        super::flux::install_crds(&scene, &user).await;
        let folder = process::scratch("chart");
        let artifact = package(&scene, &user, folder.clone()).await;
        let metadata = |name| json!({"name": name, "namespace": "demo"});
        let source = json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "ExternalArtifact", "metadata": metadata("chart"), "spec": {}});
        scene.api.create(&source).await;
        let status = json!({"status": {"artifact": artifact}});
        scene.api.patch(&format!("{ARTIFACT}/status"), status).await;
        let release = json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": metadata("shop"), "spec": {
            "interval": "1h", "chartRef": {"kind": "ExternalArtifact", "name": "chart"},
            "install": {"disableWait": true},
            "upgrade": {"disableWait": true, "remediation": {"retries": 3, "strategy": "uninstall"}},
            "values": {"claim": claim(&scene, "100Gi", annotations)},
        }});
        scene.api.create_as("kubectl-create", &release).await;

        let path = path_from("HELM_CONTROLLER", "the path of Flux's helm-controller");
        let mut controller = Command::new(path);
        controller.args([
            "--metrics-addr=0",
            "--health-addr=127.0.0.1:0",
            "--feature-gates=ExternalArtifact=true",
        ]);
        controller
            .env("KUBECONFIG", &user.kubeconfig)
            .env("RUNTIME_NAMESPACE", "demo");
        let _controllers = [
            Process::spawn(&mut controller, &folder.join("log")).unwrap(),
            scene
                .plane
                .spawn_controller_manager(&scene.plane.url())
                .unwrap(),
        ];
        let release = Self {
            scene,
            user,
            _controllers,
        };
        release.until_ready().await;
        let pvc = release.scene.bind("data").await;
        (release, pvc)
    }

    async fn edit(&self, spec: Value) {
        let patch = json!({"spec": spec});
        self.scene
            .api
            .patch_as("kubectl-patch", RELEASE, patch)
            .await;
    }

    async fn set_size(&self, size: &str) {
        let claim = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        self.edit(json!({"values": {"claim": claim}})).await;
    }

    async fn until_ready(&self) {
        let is_ready = |it: &Value| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && condition(it, "Ready").is_some_and(|it| it["status"] == "True")
                && condition(it, "Reconciling").is_none()
        };
        self.scene.api.until(RELEASE, "to be ready", is_ready).await;
    }
}

fn claim(scene: &Scene, size: &str, annotations: &Value) -> Value {
    let mut claim = scene.claim_manifest("data", size);
    claim["metadata"]["annotations"] = annotations.clone();
    claim
}

/// Serves the chart as source-controller would, and returns its artifact.
async fn package(scene: &Scene, user: &User, folder: PathBuf) -> Value {
    fs::create_dir_all(folder.join("shop/templates")).unwrap();
    let template = "{{ with .Values.claim }}{{ toYaml . }}{{ end }}";
    fs::write(folder.join("shop/templates/claim.yaml"), template).unwrap();
    let chart = json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0"});
    fs::write(folder.join("shop/Chart.yaml"), chart.to_string()).unwrap();
    let pack = format!(
        "cd {} && tar czf shop.tgz shop && sha256sum shop.tgz",
        folder.display()
    );
    json!({
        "digest": format!("sha256:{}", &user.shell(scene, &pack).await[..64]),
        "url": format!("{}/shop.tgz", server::serve_folder(&folder).await),
        "path": "shop.tgz", "revision": "1.0.0", "lastUpdateTime": "2026-01-01T00:00:00Z",
    })
}

#[tokio::test]
async fn resize_goes_on_only_while_the_release_is_suspended() {
    let (release, pvc) = Release::install(&json!({})).await;
    let (scene, user, uid) = (&release.scene, &release.user, pvc.uid().await);
    let line = "resize data --size 150Gi --yes";
    let said = user.is_refused(line, "by uninstalling it").await;
    user.run_printed(scene, &said, "changed its source:").await;
    let said = user.succeeds(line).await;
    release.set_size("150Gi").await;
    user.run_printed(scene, &said, "Then resume it:").await;
    release.until_ready().await;
    release.set_size("200Gi").await;
    release.until_ready().await;
    assert_eq!(
        (pvc.uid().await, request(&pvc.get().await)),
        (uid.clone(), "200Gi")
    );

    user.succeeds("resize data --size 250Gi --skip-manager-check")
        .await;
    pvc.set_status(json!({"capacity": {"storage": "250Gi"}}))
        .await;
    release.set_size("210Gi").await;
    release.until_ready().await;
    assert_ne!(pvc.uid().await, uid, "the danger is real");
}

#[tokio::test]
async fn with_no_guard_the_autoscaler_grows_a_claim_that_is_kept_and_out_of_the_release() {
    let (release, pvc) = Release::install(&json!({"csi-resizer/min-size": "150Gi"})).await;
    let (scene, uid) = (&release.scene, pvc.uid().await);
    let _autoscaler = scene.autoscaler().await.lead().await;
    let said = pvc
        .until_warning("have the chart put helm.sh/resource-policy: keep")
        .await
        .message;
    let keep = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    for claim in [keep, Value::Null] {
        release.edit(json!({"values": {"claim": claim}})).await;
        release.until_ready().await;
    }
    release.user.run_printed(scene, &said, "Then run:").await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    assert_eq!(pvc.uid().await, uid);
}

#[tokio::test]
async fn with_both_kinds_of_policy_the_release_upgrades_and_corrects_no_drift() {
    let annotations = json!({"csi-resizer/min-size": "150Gi"});
    let (release, pvc) = Release::install_in(demo(true).await, &annotations).await;
    let (scene, uid) = (&release.scene, pvc.uid().await);
    release.user.install_guard(scene).await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
    pvc.meet_request().await;
    release.set_size("110Gi").await;
    release.until_ready().await;
    let version = async || pvc.get().await["metadata"]["resourceVersion"].take();
    let before = version().await;
    release
        .edit(json!({"driftDetection": {"mode": "enabled"}}))
        .await;
    release.until_ready().await;
    assert_eq!(version().await, before);
    assert_eq!(request(&pvc.get().await), "150Gi");
    release.set_size("200Gi").await;
    release.until_ready().await;
    assert_eq!((pvc.uid().await, request(&pvc.get().await)), (uid, "200Gi"));
}

#[tokio::test]
async fn with_validating_policies_its_uninstall_leaves_the_claim() {
    let (release, pvc) = Release::install(&json!({})).await;
    let (scene, uid) = (&release.scene, pvc.uid().await);
    release.user.install_guard(scene).await;
    release.user.succeeds("resize data --size 150Gi").await;
    pvc.meet_request().await;
    release.set_size("110Gi").await;
    let is_uninstall = |it: &Value| {
        it["reason"]
            .as_str()
            .is_some_and(|it| it.starts_with("Uninstall"))
    };
    let tried = |it: &Value| items(&it["status"]["conditions"]).iter().any(is_uninstall);
    scene.api.until(RELEASE, "to be uninstalled", tried).await;
    assert_eq!(pvc.uid().await, uid);
    release.set_size("150Gi").await;
    let is_seen =
        |it: &Value| it["status"]["lastAttemptedGeneration"] == it["metadata"]["generation"];
    scene.api.until(RELEASE, "to see its values", is_seen).await;
    let line = recipe("docs/guard.md", "remove that revision");
    release.user.shell(scene, &line).await;
    release.until_ready().await;
    assert_eq!((pvc.uid().await, request(&pvc.get().await)), (uid, "150Gi"));
}
