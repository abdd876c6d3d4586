//! `resize --update-template`, with the real StatefulSet controller and garbage collector.

use super::{
    program,
    resize::{relayed, requests},
    user::{User, run},
};
use serde_json::{Value, json};
use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicUsize, Ordering},
};
use testbed::{
    api::collection,
    audit::Audit,
    control_plane::ControlPlane,
    objects::{items, merge, request, text},
    process::{self, Process},
    pvc::Pvc,
    relay::{Fault, Passing, Relay},
    scene::Scene,
    wait,
};
use tokio_util::sync::CancellationToken;

const GROW: &str = "resize sts/db --size 2Gi --skip-leader-check --update-template";

/// The controllers would disturb other tests' objects, so these tests share a cluster of their own.
async fn scene() -> Scene {
    static CLUSTER: OnceLock<(Arc<ControlPlane>, Process)> = OnceLock::new();
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let plane = runtime
            .block_on(ControlPlane::start(Audit::Requests, &[]))
            .unwrap();
        let controllers = plane.spawn_controller_manager().unwrap();
        (plane, controllers)
    };
    let (plane, _) = CLUSTER.get_or_init(|| std::thread::spawn(start).join().unwrap());
    Scene::new(plane.clone(), program()).await
}

/// The set `db`, scaled down from three pods to two. Its claims are deleted with it.
struct Database {
    scene: Scene,
    claims: Vec<Pvc>,
    manifest: Value,
}

impl Database {
    /// `apply` are flags for `kubectl apply`.
    async fn new(patch: Value, apply: &[&str]) -> Self {
        let scene = scene().await;
        let claims = scene.set_claims("db", "data", 3, "1Gi").await;
        let mut manifest = scene.stateful_set("db", 3, &["data"], "1Gi");
        merge(
            &mut manifest,
            &json!({
                "metadata": {"labels": {"team": "storage"}, "annotations": {"note": "kept"}},
                "spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}},
            }),
        );
        merge(&mut manifest, &patch);
        let mut db = Self {
            scene,
            claims,
            manifest,
        };
        db.apply(apply).await;
        db.until_settled(3).await;
        db.manifest["spec"]["replicas"] = 2.into();
        db.apply(apply).await;
        db.until_settled(2).await;
        db
    }

    fn path(&self) -> String {
        format!(
            "/apis/apps/v1/namespaces/{}/statefulsets/db",
            self.scene.name
        )
    }

    async fn apply(&self, flags: &[&str]) {
        let (file, mut kubectl) = (
            process::scratch("manifest").join("db.json"),
            self.scene.plane.kubectl(),
        );
        std::fs::write(&file, self.manifest.to_string()).unwrap();
        kubectl.args(["apply", "-f"]).arg(file).args(flags);
        let seen = run(kubectl).await;
        assert_eq!(seen.status, Some(0), "{}", seen.err);
    }

    /// Returns the set once it owns this many pods and their claims.
    async fn until_settled(&self, count: usize) -> Value {
        let is_settled = |set: &Value| {
            set["status"]["observedGeneration"] == set["metadata"]["generation"]
                && set["status"]["replicas"] == count
        };
        let set = self
            .scene
            .api
            .until(&self.path(), "to settle", is_settled)
            .await;
        for pvc in &self.claims[..count] {
            wait::until(&format!("{} to be owned", pvc.path()), async || {
                let owners = pvc.get().await["metadata"]["ownerReferences"].take();
                if owners[0]["uid"] == set["metadata"]["uid"] {
                    return Ok(());
                }
                self.resync().await;
                Err(format!("the owners {owners}"))
            })
            .await;
        }
        set
    }

    /// The controller does not watch claims, so it does not come back to one that its cache showed
    /// with the old owner. It does watch pods.
    async fn resync(&self) {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let count = COUNT.fetch_add(1, Ordering::Relaxed).to_string();
        let pod = format!("/api/v1/namespaces/{}/pods/db-0", self.scene.name);
        let patch = json!({"metadata": {"annotations": {"resync": count}}});
        self.scene.api.patch(&pod, patch).await;
    }

    /// All that replacing the set must leave as it is.
    async fn essentials(&self) -> Value {
        let mut set = self.until_settled(2).await;
        let mut uids = Vec::new();
        for resource in ["pods", "persistentvolumeclaims"] {
            let objects = self
                .scene
                .api
                .list(&format!(
                    "/api/v1/namespaces/{}/{resource}",
                    self.scene.name
                ))
                .await;
            let alive = objects
                .iter()
                .filter(|it| it["metadata"]["deletionTimestamp"].is_null());
            uids.extend(alive.map(|it| it["metadata"]["uid"].clone()));
        }
        assert_eq!(uids.len(), 5);
        set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"].take();
        let managers = items(&set["metadata"]["managedFields"])
            .iter()
            .filter(|it| it["subresource"].is_null());
        json!({
            "uids": uids, "spec": set["spec"], "revision": set["status"]["updateRevision"],
            "labels": set["metadata"]["labels"], "annotations": set["metadata"]["annotations"],
            "managers": managers.collect::<Vec<_>>(),
        })
    }

    async fn template_request(&self) -> String {
        request(&self.scene.api.get(&self.path()).await["spec"]["volumeClaimTemplates"][0]).into()
    }
}

#[tokio::test]
async fn the_template_changes_and_nothing_else_does_and_the_new_manifest_applies() {
    for apply in [&[][..], &["--server-side", "--field-manager=helm"]] {
        let mut db = Database::new(
            json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "shop"}}}),
            apply,
        )
        .await;
        let (user, before) = (User::admin(&db.scene).await, db.essentials().await);
        user.succeeds(&format!("{GROW} --dry-run")).await;
        user.is_refused(GROW, "pass --yes").await;
        assert_eq!(user.run_on_terminal(GROW, "n").await.status, Some(1));
        assert_eq!(requests(&db.claims).await, ["1Gi"; 3]);

        let seen = user.run_on_terminal(GROW, "y").await;
        assert_eq!(seen.status, Some(0), "{}", seen.out);
        assert!(
            seen.out.contains("Helm release shop") && seen.out.contains("requests.storage to 2Gi"),
            "{}",
            seen.out
        );
        assert_eq!(
            (db.template_request().await, db.essentials().await),
            ("2Gi".into(), before)
        );
        assert_eq!(requests(&db.claims).await, ["2Gi"; 3]);
        let kept = seen.out.split_once("is kept in ").unwrap().1.trim();
        let kept: Value = serde_json::from_slice(&std::fs::read(kept).unwrap()).unwrap();
        assert_eq!(request(&kept["spec"]["volumeClaimTemplates"][0]), "2Gi");
        assert!(user.succeeds(GROW).await.contains("nothing to change"));

        db.manifest["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] =
            "2Gi".into();
        db.manifest["spec"]["minReadySeconds"] = 5.into();
        db.manifest["metadata"]["labels"]["team"] = "data".into();
        db.apply(apply).await;
    }
}

#[tokio::test]
async fn killed_before_or_after_any_write_a_second_run_completes_it() {
    let is_write = |it: &Passing| it.method != "GET" && !it.uri.contains("dryRun");
    let try_killing = async |at: usize, has_landed: bool| {
        let db = Database::new(json!({}), &[]).await;
        let ((user, relay), before) = (relayed(&db.scene).await, db.essentials().await);
        let (reached, mut writes) = (CancellationToken::new(), 0);
        let signal = reached.clone();
        relay.set_rule(move |request| {
            writes += usize::from(is_write(request));
            match has_landed {
                _ if !is_write(request) || writes != at => None,
                true => Some(Fault::SwallowReply(signal.clone())),
                false => {
                    signal.cancel();
                    Some(Fault::Delay(CancellationToken::new()))
                }
            }
        });
        let line = format!("{GROW} --yes");
        let mut first = user.spawn(&line);
        wait::until_true("the write or the end", || {
            reached.is_cancelled() || first.status().is_some()
        })
        .await;
        first.kill();
        relay.heal();
        user.succeeds(&line).await;
        assert_eq!(
            (db.template_request().await, db.essentials().await),
            ("2Gi".into(), before),
            "write {at}"
        );
        assert_eq!(requests(&db.claims).await, ["2Gi"; 3]);
        assert!(user.succeeds(&line).await.contains("nothing to change"));
        reached.is_cancelled()
    };
    let mut at = 1;
    while tokio::join!(try_killing(at, false), try_killing(at, true)) != (false, false) {
        at += 1;
    }
    assert!(
        at > 8,
        "three claims, then the policy, a claim's owner, the delete, the create and the managers"
    );
}

#[tokio::test]
async fn a_set_that_was_left_deleted_is_named_and_then_restored() {
    let db = Database::new(json!({}), &[]).await;
    let ((user, relay), before) = (relayed(&db.scene).await, db.essentials().await);
    relay.set_rule(|it| {
        (it.method == "POST" && !it.uri.contains("dryRun")).then_some(Fault::Refuse(403))
    });
    user.is_refused(&format!("{GROW} --yes"), "StatefulSet db is saved in")
        .await;
    relay.heal();
    for line in [
        "resize sts/db --size 2Gi",
        "resize sts/db --by 1Gi --update-template --yes",
    ] {
        user.is_refused(line, "with --update-template and without --by")
            .await;
    }
    let out = user.succeeds("resize sts/db --update-template --yes").await;
    assert!(out.contains("The set does not exist"), "{out}");
    assert_eq!(
        (db.template_request().await, db.essentials().await),
        ("2Gi".into(), before)
    );
}

/// Stops a run after its create, and leaves the status that the controller's late write would.
async fn with_the_old_status() -> (Database, User, Relay) {
    let db = Database::new(json!({}), &[]).await;
    let ((user, relay), mut is_created) = (relayed(&db.scene).await, false);
    relay.set_rule(move |it| {
        is_created |= it.method == "POST" && !it.uri.contains("dryRun");
        (is_created && it.method == "GET").then_some(Fault::Refuse(403))
    });
    user.is_refused(&format!("{GROW} --yes"), "StatefulSet db is saved in")
        .await;
    relay.heal();
    let (api, is_counted) = (&db.scene.api, |set: &Value| {
        set["status"]["updatedReplicas"] == 2
    });
    api.until(&db.path(), "to count its pods", is_counted).await;
    let late = json!({"status": {"observedGeneration": 40}});
    api.patch(&format!("{}/status", db.path()), late).await;
    (db, user, relay)
}

#[tokio::test]
async fn the_old_sets_status_on_the_new_set_is_reset() {
    let (db, user, _relay) = with_the_old_status().await;
    user.succeeds(&format!("{GROW} --yes")).await;
    let set = db.scene.api.get(&db.path()).await;
    assert_eq!(set["status"]["observedGeneration"], 1);
    assert!(
        !set["metadata"].to_string().contains("csi-resizer"),
        "{set}"
    );
}

#[tokio::test]
async fn an_old_status_that_may_not_be_reset_is_named_and_bars_another_replacement() {
    let (db, finished, next) = wait::until("the old status to last", async || {
        let (db, user, relay) = with_the_old_status().await;
        relay.set_rule(|it| it.uri.contains("/status").then_some(Fault::Refuse(403)));
        let line = format!("{GROW} --yes");
        let finished = user.run(&line).await;
        let next = user.run(&line.replace("2Gi", "3Gi")).await;
        // A write that the controller still had under way undoes the setup.
        match db.scene.api.get(&db.path()).await["status"].take() {
            status if status["observedGeneration"] == 40 => Ok((db, finished, next)),
            status => Err(status.to_string()),
        }
    })
    .await;
    for (seen, status) in [(finished, 0), (next, 1)] {
        assert!(
            seen.status == Some(status) && seen.err.contains("of the set that it replaced"),
            "{:?} {}",
            seen.status,
            seen.err
        );
    }
    assert_eq!(requests(&db.claims).await, ["2Gi"; 3]);
}

#[tokio::test]
async fn the_retention_policy_comes_back_without_the_file_unless_its_owner_has_chosen_retain_since()
{
    for policy in ["Delete", "Retain"] {
        let mut db = Database::new(json!({}), &["--server-side"]).await;
        let (user, relay) = relayed(&db.scene).await;
        let mut deletes = 0;
        // The first is the dry run.
        relay.set_rule(move |it| {
            deletes += usize::from(it.method == "DELETE");
            (it.method == "DELETE" && deletes > 1).then_some(Fault::Refuse(403))
        });
        user.is_refused(&format!("{GROW} --yes"), "StatefulSet db is saved in")
            .await;
        if policy == "Retain" {
            db.manifest["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] =
                policy.into();
            db.apply(&["--server-side"]).await;
        }
        let out = User::admin(&db.scene)
            .await
            .succeeds(&format!("{GROW} --yes"))
            .await;
        assert_eq!(
            out.contains("puts back whenDeleted: Delete"),
            policy == "Delete",
            "{out}"
        );
        let set = db.scene.api.get(&db.path()).await;
        assert_eq!(
            set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"],
            policy
        );
        assert_eq!(set["metadata"]["annotations"], json!({"note": "kept"}));
    }
}

#[tokio::test]
async fn a_set_that_may_not_be_replaced_is_refused_before_any_claim_is_edited() {
    let db = Database::new(
        json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}),
        &[],
    )
    .await;
    let (scene, line) = (&db.scene, format!("{GROW} --yes"));
    let user = User::admin(scene).await;
    let metadata = json!({"name": "shop", "namespace": scene.name});
    let owner = scene
        .api
        .create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
        .await;
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "shop", "uid": text(&owner["metadata"]["uid"])}]);
    for (field, value, cause) in [
        ("ownerReferences", owners, "belongs to the ConfigMap shop"),
        (
            "finalizers",
            json!(["example.com/cleanup"]),
            "example.com/cleanup",
        ),
    ] {
        scene
            .api
            .patch(&db.path(), json!({"metadata": {field: value}}))
            .await;
        user.is_refused(&line, cause).await;
        scene
            .api
            .patch(&db.path(), json!({"metadata": {field: null}}))
            .await;
    }
    let rule = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "patch", "delete"]});
    User::with(scene, None, rule)
        .await
        .is_refused(&line, "could not create StatefulSet db")
        .await;
    let (unlucky, relay) = relayed(scene).await;
    let mut creates = 0;
    relay.set_rule(move |it| {
        creates += usize::from(it.method == "POST");
        (it.method == "POST" && creates > 1).then_some(Fault::Refuse(503))
    });
    unlucky.is_refused(&line, "injected fault").await;
    user.is_refused(
        &format!("{line} --manifest-dir /dev/null/x"),
        "the saved manifest /dev/null/x",
    )
    .await;

    let edit = json!({"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}});
    scene.api.patch(&db.path(), edit).await;
    user.is_refused(&line, "middle of a rollout").await;
    assert_eq!(
        (requests(&db.claims).await, db.template_request().await),
        (vec!["1Gi".into(); 3], "1Gi".into())
    );
}

#[tokio::test]
async fn with_wait_an_impossible_size_never_reaches_the_template() {
    let db = Database::new(json!({}), &[]).await;
    let (_replica, user) = (
        db.scene.pod().electing().lead().await,
        User::admin(&db.scene).await,
    );
    user.is_refused(
        "resize sts/db --size 100Ti --force --wait --update-template --yes",
        "template was not updated",
    )
    .await;
    assert_eq!(db.template_request().await, "1Gi");
}

#[tokio::test]
async fn admission_that_would_restart_the_pods_is_found_before_any_claim_is_edited() {
    let flags = [
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];
    let plane = ControlPlane::start(Audit::Requests, &flags).await.unwrap();
    let _controllers = plane.spawn_controller_manager().unwrap();
    let scene = Scene::new(plane, program()).await;
    let claims = scene.set_claims("db", "data", 1, "1Gi").await;
    let set = scene.stateful_set("db", 1, &["data"], "1Gi");
    scene.api.create(&set).await;

    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["statefulsets"]});
    let inject = "[JSONPatch{op: 'add', path: '/spec/template/metadata/labels/mesh', value: 'on'}]";
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": inject}}],
    });
    let binding = json!({"policyName": "mesh"});
    for (resource, spec) in [("policies", policy), ("policybindings", binding)] {
        let path =
            format!("/apis/admissionregistration.k8s.io/v1beta1/mutatingadmission{resource}");
        let object = json!({"metadata": {"name": "mesh"}, "spec": spec});
        let created = scene.api.request("POST", &path, Some(&object)).await;
        created.map_err(|it| it.message).unwrap();
    }
    let twin = scene.stateful_set("twin", 1, &["data"], "1Gi");
    let path = collection(&twin) + "?dryRun=All";
    wait::until("the policy to take effect", async || {
        let tried = scene.api.request("POST", &path, Some(&twin)).await;
        let labels =
            tried.map_err(|it| it.message)?["spec"]["template"]["metadata"]["labels"].take();
        (labels["mesh"] == "on")
            .then_some(())
            .ok_or(labels.to_string())
    })
    .await;

    User::admin(&scene)
        .await
        .is_refused(
            &format!("{GROW} --yes"),
            "admission would change the pod template",
        )
        .await;
    assert_eq!(requests(&claims).await, ["1Gi"]);
}
