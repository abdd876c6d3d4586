//! Argo CD's real application controller and repository server, with one automated Application. Each
//! test follows what we print or document, and ends with the same claim and an Argo CD that can sync.

use super::{
    demo, path_from,
    user::{User, recipe},
};
use serde_json::{Value, json};
use std::{fs, path::PathBuf, process::Command};
use testbed::{
    objects::{merge, request},
    process::{self, Process},
    scene::Scene,
    wait,
};

const APPLICATION: &str = "/apis/argoproj.io/v1alpha1/namespaces/demo/applications/shop";

struct Argo {
    scene: Scene,
    user: User,
    git: PathBuf,
    _programs: Vec<Process>,
}

impl Argo {
    /// `settings` is the data of `argocd-cm`.
    async fn start(settings: Value, sync_options: &[&str]) -> Self {
        Self::start_in(demo(false).await, settings, sync_options).await
    }

    async fn start_in(scene: Scene, settings: Value, sync_options: &[&str]) -> Self {
        super::assert_only_loopback();
        let user = User::admin(&scene).await;
        let crds = source().join("manifests/crds");
        let git = process::scratch("git");
        let own = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
        let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": own("argocd-cm"), "data": settings},
            {"apiVersion": "v1", "kind": "Secret", "metadata": own("argocd-secret"), "stringData": {"server.secretkey": "test"}},
            {"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "default"},
             "spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}},
            {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "shop"}, "spec": {
                "project": "default",
                "source": {"repoURL": format!("file://{}", git.display()), "path": ".", "targetRevision": "main"},
                "destination": {"server": "https://kubernetes.default.svc", "namespace": "demo"},
                "syncPolicy": {"automated": automated(), "syncOptions": sync_options},
            }},
        ]});
        let install = format!(
            "git init --initial-branch=main {} && kubectl create -k {}",
            git.display(),
            crds.display()
        );
        user.shell(&scene, &install).await;
        super::until_crds_are_served(&scene).await;
        user.shell(&scene, &format!("echo '{objects}' | kubectl create -f -"))
            .await;
        let mut programs = spawn(&user).await;
        programs.push(
            scene
                .plane
                .spawn_controller_manager(&scene.plane.url())
                .unwrap(),
        );
        Self {
            scene,
            user,
            git,
            _programs: programs,
        }
    }

    /// Commits the workload, and has Argo CD look at Git.
    async fn push(&self, workload: &Value) -> String {
        fs::write(self.git.join("object.json"), workload.to_string()).unwrap();
        let commit = format!(
            "cd {} && git add . && git -c user.name=test -c user.email=test commit --quiet --allow-empty -m test && git rev-parse HEAD",
            self.git.display()
        );
        let revision = self.user.shell(&self.scene, &commit).await;
        let refresh = json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "hard"}}});
        self.scene.api.patch(APPLICATION, refresh).await;
        revision.trim().into()
    }

    async fn until_synced(&self, revision: &str) {
        let is_synced = |it: &Value| {
            let (status, operation) = (&it["status"]["sync"], &it["status"]["operationState"]);
            status["status"] == "Synced"
                && status["revision"] == revision
                && operation["phase"] == "Succeeded"
                && it["operation"].is_null()
        };
        self.scene
            .api
            .until(APPLICATION, "to be synced", is_synced)
            .await;
    }

    async fn apply(&self, workload: &Value) {
        self.until_synced(&self.push(workload).await).await;
    }

    /// Puts the workload in Git, and only then turns automated sync on again.
    async fn resume_with(&self, workload: &Value) {
        let revision = self.push(workload).await;
        let is_seen = |it: &Value| it["status"]["sync"]["revision"] == *revision;
        self.scene
            .api
            .until(APPLICATION, "to see the commit", is_seen)
            .await;
        let policy = json!({"spec": {"syncPolicy": {"automated": automated()}}});
        self.scene.api.patch(APPLICATION, policy).await;
        self.until_synced(&revision).await;
    }
}

fn source() -> PathBuf {
    path_from("ARGOCD_SOURCE", "the folder of Argo CD's source")
}

fn automated() -> Value {
    json!({"prune": true, "selfHeal": true})
}

/// Starts Redis, the repository server and the controller, each once the one before listens.
async fn spawn(user: &User) -> Vec<Process> {
    let folder = process::scratch("argo");
    let [redis, repository] = [(); 2].map(|()| process::free_port());
    let argocd = |name: &str| {
        let mut command = Command::new(path_from("ARGOCD", "the path of the argocd executable"));
        command
            .env("ARGOCD_BINARY_NAME", name)
            .env("KUBECONFIG", &user.kubeconfig);
        command
            .env("ARGOCD_FAKE_IN_CLUSTER", "true")
            .env("ARGOCD_GPG_ENABLED", "false");
        command
            .env("ARGOCD_ASK_PASS_SOCK", folder.join("socket"))
            .env("TMPDIR", &folder)
            .env("HOME", &folder);
        command.arg(format!("--redis=127.0.0.1:{redis}"));
        command.arg(format!("--metrics-port={}", process::free_port()));
        command
    };
    let mut cache = Command::new("redis-server");
    cache.args([
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--port",
        &redis.to_string(),
    ]);
    let mut server = argocd("argocd-repo-server");
    server.args([
        "--disable-tls",
        "--client-ca-path=",
        "--address=127.0.0.1",
        &format!("--port={repository}"),
    ]);
    // It runs the scripts that its image takes from there.
    let path = std::env::var("PATH").unwrap();
    server.env("PATH", format!("{path}:{}/hack", source().display()));
    let mut controller = argocd("argocd-application-controller");
    controller.args([
        "--repo-server-plaintext",
        &format!("--repo-server=127.0.0.1:{repository}"),
    ]);

    let mut programs = Vec::new();
    for (mut command, port) in [
        (cache, Some(redis)),
        (server, Some(repository)),
        (controller, None),
    ] {
        let log = folder.join(format!("{}.log", programs.len()));
        let started = Process::spawn(&mut command, &log).unwrap();
        if let Some(port) = port {
            let connect = async || match std::net::TcpStream::connect(("127.0.0.1", port)) {
                Ok(_) => Ok(()),
                Err(_) => Err(started.log_tail(10)),
            };
            wait::until("a part of Argo CD to listen", connect).await;
        }
        programs.push(started);
    }
    programs
}

#[tokio::test]
async fn resize_goes_on_under_force_only_once_automated_sync_is_off() {
    let argo = Argo::start(json!({}), &[]).await;
    let (scene, user) = (&argo.scene, &argo.user);
    let in_git = |size| {
        let mut claim = scene.claim_manifest("data", size);
        claim["metadata"]["annotations"] = json!({"argocd.argoproj.io/sync-options": "Force=true"});
        claim
    };
    argo.apply(&in_git("100Gi")).await;
    let pvc = scene.bind("data").await;
    let uid = pvc.uid().await;

    let line = "resize data --size 150Gi --yes";
    let said = user.is_refused(line, "would delete the PVC").await;
    user.run_printed(scene, &said, "changed its source:").await;
    user.succeeds(line).await;
    argo.resume_with(&in_git("150Gi")).await;
    let safe_way = "in its source, set spec.resources.requests.storage to 200Gi";
    user.is_refused("resize data --size 200Gi", safe_way).await;
    argo.apply(&in_git("200Gi")).await;
    assert_eq!(
        (pvc.uid().await, request(&pvc.get().await)),
        (uid.clone(), "200Gi")
    );

    pvc.set_status(json!({"capacity": {"storage": "200Gi"}}))
        .await;
    user.succeeds("resize data --size 250Gi --skip-manager-check")
        .await;
    let path = "/api/v1/namespaces/demo/persistentvolumeclaims";
    wait::until("Argo CD to delete the PVC, without Replace", async || {
        let claims = scene.api.list(path).await;
        match claims.iter().find(|it| it["metadata"]["uid"] == *uid) {
            Some(claim) => Err(claim.to_string()),
            None => Ok(()),
        }
    })
    .await;
}

#[tokio::test]
async fn the_autoscaler_grows_a_claim_once_the_application_ignores_its_size() {
    for options in [&[][..], &["ServerSideApply=true"]] {
        let argo = Argo::start(json!({}), options).await;
        let scene = &argo.scene;
        let mut in_git = scene.claim_manifest("data", "100Gi");
        in_git["metadata"]["annotations"] = json!({"csi-resizer/min-size": "150Gi"});
        argo.apply(&in_git).await;
        let pvc = scene.bind("data").await;
        let uid = pvc.uid().await;
        let _autoscaler = scene.autoscaler().await.lead().await;
        let said = pvc
            .until_warning("RespectIgnoreDifferences=true")
            .await
            .message;

        let mut documented: Value =
            serde_saphyr::from_str(&recipe("docs/autoscaler.md", "### Argo CD")).unwrap();
        let all = documented["spec"]["syncPolicy"]["syncOptions"]
            .as_array_mut()
            .unwrap();
        all.extend(options.iter().map(|it| json!(it)));
        scene.api.patch(APPLICATION, documented).await;
        argo.user.run_printed(scene, &said, "Then run:").await;
        assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
        pvc.set_status(json!({"capacity": {"storage": "150Gi"}}))
            .await;

        in_git["metadata"]["labels"] = json!({"release": "2"});
        argo.apply(&in_git).await;
        let claim = pvc.get().await;
        assert_eq!(claim["metadata"]["labels"]["release"], "2", "{options:?}");
        assert_eq!(
            (pvc.uid().await, request(&claim)),
            (uid, "150Gi"),
            "{options:?}"
        );
    }
}

/// Argo CD tracks by this label. As in many charts, the selector has it, so the claims have it too.
async fn tracking_by(label: &str) -> (Argo, Value) {
    let tracking = json!({"application.resourceTrackingMethod": "label", "application.instanceLabelKey": label});
    let argo = Argo::start(tracking, &[]).await;
    let mut set = argo.scene.stateful_set("db", 1, &["data"], "100Gi");
    let labels = json!({label: "shop"});
    merge(
        &mut set,
        &json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}}),
    );
    argo.apply(&set).await;
    (argo, set)
}

#[tokio::test]
async fn under_a_tracking_label_that_we_do_not_know_only_a_sets_claims_change() {
    let (argo, mut in_git) = tracking_by("team/app").await;
    let pvc = argo.scene.bind("data-db-0").await;
    let uid = pvc.uid().await;
    let line = "resize sts/db --size 150Gi --update-template --yes";
    let said = argo.user.is_refused(line, "cannot tell which one").await;
    assert!(said.contains("Leave out --update-template"), "{said}");
    argo.user
        .succeeds(&line.replace(" --update-template", ""))
        .await;
    in_git["metadata"]["labels"] = json!({"release": "2"});
    argo.apply(&in_git).await;
    assert_eq!((pvc.uid().await, request(&pvc.get().await)), (uid, "150Gi"));
}

#[tokio::test]
async fn a_set_whose_claims_would_be_pruned_changes_only_while_sync_is_off() {
    let (argo, mut in_git) = tracking_by("app.kubernetes.io/instance").await;
    let (scene, user) = (&argo.scene, &argo.user);
    let pvc = scene.bind("data-db-0").await;
    let uid = pvc.uid().await;

    let line = "resize sts/db --size 150Gi --update-template --yes";
    let said = user.is_refused(line, "by pruning them").await;
    user.run_printed(scene, &said, "changed its source:").await;
    user.succeeds(line).await;
    let set = "/apis/apps/v1/namespaces/demo/statefulsets/db";
    let new_set = scene.api.get(set).await["metadata"]["uid"].take();
    in_git["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] =
        "150Gi".into();
    argo.resume_with(&in_git).await;
    assert_eq!((pvc.uid().await, request(&pvc.get().await)), (uid, "150Gi"));
    assert_eq!(scene.api.get(set).await["metadata"]["uid"], new_set);
}

#[tokio::test]
async fn under_the_guard_it_deletes_nothing_and_with_the_manuals_diff_it_is_synced() {
    let check = async |(is_full, compares_on_server): (bool, bool)| {
        let argo = Argo::start_in(demo(is_full).await, json!({}), &["Force=true"]).await;
        let (scene, user) = (&argo.scene, &argo.user);
        user.install_guard(scene).await;
        if compares_on_server {
            let line = recipe("docs/guard.md", "compare on the server");
            user.shell(scene, &line.replace("-n argocd", "-n demo"))
                .await;
        }
        let in_git = |size| {
            let set = scene.stateful_set("db", 1, &["data"], size);
            json!({"apiVersion": "v1", "kind": "List", "items": [scene.claim_manifest("data", "100Gi"), set]})
        };
        argo.apply(&in_git("100Gi")).await;
        let pvc = scene.bind("data").await;
        let uids = "kubectl get pvc/data sts/db -o jsonpath='{.items[*].metadata.uid}'";
        let before = user.shell(scene, uids).await;
        user.succeeds("resize data --size 150Gi").await;
        pvc.meet_request().await;

        let revision = argo
            .push(&in_git(if is_full { "150Gi" } else { "100Gi" }))
            .await;
        let has_tried = |it: &Value| {
            let operation = &it["status"]["operationState"];
            let has_failed = operation["retryCount"].is_number() || operation["phase"] == "Failed";
            match is_full {
                true => {
                    operation["phase"] == "Succeeded"
                        && operation["syncResult"]["revision"] == *revision
                }
                false => has_failed,
            }
        };
        let tried = scene.api.until(APPLICATION, "to be tried", has_tried).await;
        if compares_on_server {
            argo.until_synced(&revision).await;
        } else {
            assert_eq!(tried["status"]["sync"]["status"], "OutOfSync");
        }
        let raised = user
            .shell(scene, &recipe("docs/guard.md", "2. For each StatefulSet"))
            .await;
        let row = "demo/db source: data=150Gi stored: 100Gi";
        assert_eq!(raised.trim(), if is_full { row } else { "" });
        assert_eq!(user.shell(scene, uids).await, before);
        assert_eq!(request(&pvc.get().await), "150Gi");
    };
    futures::future::join_all([(true, true), (true, false), (false, false)].map(check)).await;
}
