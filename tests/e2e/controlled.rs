//! A cluster with the real StatefulSet controller and garbage collector, and with more admission
//! than usual. Those would disturb other tests' objects, so the tests that need them share this one.

use super::{program, user::run};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};
use testbed::{
    api::collection,
    audit::Audit,
    binaries::Sources,
    control_plane::{ControlPlane, MUTATING_POLICIES},
    objects::{annotation, items, merge, request},
    process,
    pvc::Pvc,
    relay::{Fault, Passing, Relay},
    scene::Scene,
    wait,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub const GROW: &str = "resize sts/db --size 2Gi --skip-leader-check --update-template";

pub struct Controlled {
    plane: Arc<ControlPlane>,
    /// While it is true, the controllers hear nothing of ControllerRevisions.
    pub revisions_lag: watch::Sender<bool>,
    /// By namespace, until when the garbage collector cannot orphan a pod.
    pub slow_orphaning: Arc<Mutex<HashMap<String, CancellationToken>>>,
}

pub fn cluster() -> &'static Controlled {
    static CLUSTER: OnceLock<Controlled> = OnceLock::new();
    CLUSTER.get_or_init(|| {
        let (started, cluster) = std::sync::mpsc::channel();
        // The controllers' relay must outlive each test's runtime.
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            runtime.block_on(serve(started));
        });
        cluster.recv().expect("the controlled cluster")
    })
}

async fn serve(started: std::sync::mpsc::Sender<Controlled>) {
    let mut flags = vec!["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"];
    if Sources::from_env().unwrap().control_plane().unwrap().minor >= 34 {
        flags.extend(MUTATING_POLICIES);
    }
    let plane = ControlPlane::start(Audit::Requests, &flags).await.unwrap();
    let relay = Relay::start(plane.admin()).await;
    let _controllers = plane.spawn_controller_manager(&relay.url).unwrap();
    let cluster = Controlled {
        plane,
        revisions_lag: watch::Sender::new(false),
        slow_orphaning: Arc::default(),
    };
    let (lag, slow) = (
        cluster.revisions_lag.subscribe(),
        cluster.slow_orphaning.clone(),
    );
    relay.set_rule(move |it: &Passing| {
        if it.is_watch_of("controllerrevisions") {
            return Some(Fault::GateBody(lag.clone()));
        }
        let namespace = it
            .uri
            .strip_prefix("/api/v1/namespaces/")?
            .split_once("/pods/")?
            .0;
        slow.lock()
            .get(namespace)
            .filter(|_| it.method == "PATCH")
            .cloned()
            .map(Fault::Delay)
    });
    started.send(cluster).ok();
    std::future::pending().await
}

pub async fn scene() -> Scene {
    Scene::new(cluster().plane.clone(), program()).await
}

/// Makes admission apply these JSON patches, written in CEL, to one resource in the scene's
/// namespace. It returns once a dry run of `probe` has the `effect`.
pub async fn mutate(
    scene: &Scene,
    operations: &[&str],
    patches: &str,
    probe: &Value,
    effect: impl Fn(&Value) -> bool,
) {
    let path = collection(probe);
    let resource = path.rsplit('/').next();
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["v1"], "operations": operations, "resources": [resource]});
    let namespaces = json!({"matchLabels": {"kubernetes.io/metadata.name": scene.name}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": namespaces},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patches}}],
    });
    for (resource, spec) in [
        ("policies", policy),
        ("policybindings", json!({"policyName": scene.name})),
    ] {
        let path =
            format!("/apis/admissionregistration.k8s.io/v1beta1/mutatingadmission{resource}");
        let object = json!({"metadata": {"name": scene.name}, "spec": spec});
        scene
            .api
            .request("POST", &path, Some(&object))
            .await
            .unwrap();
    }
    let (method, path) = match operations {
        ["UPDATE"] => (
            "PATCH",
            format!(
                "{path}/{}?dryRun=All",
                probe["metadata"]["name"].as_str().unwrap()
            ),
        ),
        _ => ("POST", path + "?dryRun=All"),
    };
    let body = if method == "PATCH" { &json!({}) } else { probe };
    wait::until("the policy to take effect", async || {
        let tried = scene
            .api
            .request(method, &path, Some(body))
            .await
            .map_err(|it| it.message)?;
        effect(&tried).then_some(()).ok_or(tried.to_string())
    })
    .await;
}

/// The set `db`, scaled down from three pods to two. Its claims are deleted with it.
pub struct Database {
    pub scene: Scene,
    pub claims: Vec<Pvc>,
    pub manifest: Value,
}

impl Database {
    /// `apply` are flags for `kubectl apply`.
    pub async fn new(patch: Value, apply: &[&str]) -> Self {
        Self::in_scene(scene().await, patch, apply).await
    }

    pub async fn in_scene(scene: Scene, patch: Value, apply: &[&str]) -> Self {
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

    pub fn path(&self) -> String {
        format!(
            "/apis/apps/v1/namespaces/{}/statefulsets/db",
            self.scene.name
        )
    }

    pub async fn apply(&self, flags: &[&str]) {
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
    pub async fn until_settled(&self, count: usize) -> Value {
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
    pub async fn essentials(&self) -> Value {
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
            for object in alive {
                assert!(annotation(object, "csi-resizer/saved-statefulset").is_none());
                uids.push(object["metadata"]["uid"].clone());
            }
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

    pub async fn template_request(&self) -> String {
        request(&self.scene.api.get(&self.path()).await["spec"]["volumeClaimTemplates"][0]).into()
    }
}
