//! Many realistic claims, volumes and pods.
//!
//! One of each is made through the API server, by the managers that would make it. Its stored bytes
//! are then copied straight into etcd under other names, which is far faster than creating each.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::sync::Arc;
use testbed::{api::Api, control_plane::ControlPlane, objects::text, pvc::Pvc, scene::Scene, wait};

/// Stands for the number in every name. Copies replace text by text of the same length, so the
/// protobuf stays valid.
const MARK: &str = "zzzzzzz";
/// Likewise for a node's number.
const NODE_MARK: &str = "yyyy";
pub const NODES: usize = 500;
const BATCH: usize = 100;

pub struct Population {
    plane: Arc<ControlPlane>,
    api: Api,
    namespace: String,
    driver: String,
    /// The etcd key and value of the claim, the volume and the pod.
    templates: Vec<(String, Vec<u8>)>,
    uids: Vec<String>,
    count: usize,
    next_unused: usize,
}

impl Population {
    pub async fn new(scene: &Scene) -> Result<Self> {
        Self::annotated(scene, json!({})).await
    }

    /// Each claim has these annotations too.
    pub async fn annotated(scene: &Scene, annotations: Value) -> Result<Self> {
        let (pvc, pod) = originals(scene, annotations).await;
        Self::copies_of(scene, pvc, pod).await
    }

    /// Each claim has a ceiling and a history of four steps, and each pod has an owner.
    pub async fn autoscaled(scene: &Scene) -> Result<Self> {
        let (pvc, pod) = originals(scene, json!({"csi-resizer/max-size": "1Ti"})).await;
        let time = Timestamp::now().as_second() - 7200;
        let step = |(from, to): (u64, u64)| json!({"time": time, "fromBytes": from << 30, "toBytes": to << 30, "reason": "Margin"});
        let steps = [(60, 70), (70, 80), (80, 90), (90, 100)].map(step);
        let before = json!({
            "capacityBytes": 94_704_028_876_u64, "usedBytes": 81_000_123_456_u64, "availableBytes": 8_968_704_012_u64,
            "inodes": 5_898_240, "inodesFree": 5_896_117,
        });
        let last = json!({"time": time, "fromBytes": 90_u64 << 30, "toBytes": 100_u64 << 30, "before": before, "freedBytes": true, "freedInodes": true});
        let changes = [json!({"time": time, "bytes": 100_u64 << 30})];
        let history = json!({"version": 1, "uid": pvc.uid().await, "changes": changes, "lastStep": last, "steps": steps});
        pvc.annotate("history", &history.to_string()).await;
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": format!("db-{MARK}"), "uid": pvc.uid().await});
        scene
            .api
            .patch(&pod, json!({"metadata": {"ownerReferences": [owner]}}))
            .await;
        Self::copies_of(scene, pvc, pod).await
    }

    async fn copies_of(scene: &Scene, pvc: Pvc, pod: String) -> Result<Self> {
        let mut population = Self {
            plane: scene.plane.clone(),
            api: scene.api.clone(),
            namespace: scene.name.clone(),
            driver: scene.driver.name(),
            templates: Vec::new(),
            uids: Vec::new(),
            count: 0,
            next_unused: 0,
        };
        let keys = [
            format!("persistentvolumeclaims/{}/{}", scene.name, pvc.name),
            format!("persistentvolumes/{}", pvc.volume),
            format!("pods/{}/app-{MARK}", scene.name),
        ];
        for (key, path) in keys.into_iter().map(|key| format!("/registry/{key}")).zip([
            pvc.path(),
            pvc.volume_path(),
            pod,
        ]) {
            let stored = scene
                .plane
                .etcd("range", &json!({"key": BASE64_STANDARD.encode(&key)}))
                .await?;
            let value = BASE64_STANDARD.decode(
                stored["kvs"][0]["value"]
                    .as_str()
                    .context("the stored object")?,
            )?;
            population.templates.push((key, value));
            population
                .uids
                .push(text(&scene.api.get(&path).await["metadata"]["uid"]).into());
            scene.api.delete(&path).await;
        }
        Ok(population)
    }

    pub async fn grow_to(&mut self, count: usize, with_pods: bool) -> Result<()> {
        let (from, templates) = (
            std::mem::replace(&mut self.count, count),
            if with_pods { 3 } else { 2 },
        );
        self.store(from..count, 0..templates, &self.driver).await
    }

    /// Puts every claim, volume and pod back as it was.
    pub async fn start_over(&mut self, count: usize) -> Result<()> {
        self.count = 0;
        self.grow_to(count, true).await
    }

    /// Adds claims whose numbers have no leading zero, as those of a StatefulSet do.
    pub async fn add_members(&self, count: usize) -> Result<()> {
        self.store(1_000_000..1_000_000 + count, 0..1, &self.driver)
            .await
    }

    /// Gives the volumes from this number on to another driver.
    pub async fn disown(&self, from: usize) -> Result<()> {
        self.store(from..self.count, 1..2, &self.driver.replace("csi", "xyz"))
            .await
    }

    /// A claim that has not been resized yet.
    pub fn fresh(&mut self) -> Pvc {
        self.next_unused += 1;
        self.claim(self.next_unused)
    }

    pub fn claim(&self, number: usize) -> Pvc {
        let name = format!("data-postgres-primary-{number:07}");
        Pvc::new(&self.api, &self.namespace, &name)
    }

    pub fn pod_path(&self, number: usize) -> String {
        format!("/api/v1/namespaces/{}/pods/app-{number:07}", self.namespace)
    }

    async fn store(
        &self,
        numbers: std::ops::Range<usize>,
        templates: std::ops::Range<usize>,
        driver: &str,
    ) -> Result<()> {
        eprintln!("Storing {} objects", numbers.len() * templates.len());
        let all: Vec<_> = numbers.collect();
        for template in &self.templates[templates] {
            let mut revision = Value::Null;
            for batch in all.chunks(BATCH) {
                let puts: Vec<_> = batch
                    .iter()
                    .map(|number| self.copy(template, *number, driver))
                    .collect();
                let reply = self.plane.etcd("txn", &json!({"success": puts})).await?;
                ensure!(reply["succeeded"] == true, "etcd refused a batch: {reply}");
                revision = reply["header"]["revision"].clone();
            }
            // The API server's cache must have caught up before anything is timed.
            let resource = template.0.split('/').nth(2).unwrap_or_default();
            let path = format!(
                "/api/v1/{resource}?resourceVersion={}&fieldSelector=metadata.name=none",
                text(&revision)
            );
            wait::until("the watch cache", async || {
                self.api
                    .request("GET", &path, None)
                    .await
                    .map_err(|it| it.message)
            })
            .await;
        }
        Ok(())
    }

    fn copy(&self, (key, template): &(String, Vec<u8>), number: usize, driver: &str) -> Value {
        let (digits, mut value) = (format!("{number:07}"), template.clone());
        let uids = self.uids.iter().map(|uid| {
            (
                uid.as_str(),
                format!("{}{digits}", &uid[..uid.len() - digits.len()]),
            )
        });
        let node = format!("{:04}", number % NODES);
        for (old, new) in uids.chain([
            (MARK, digits.clone()),
            (NODE_MARK, node),
            (&self.driver, driver.into()),
        ]) {
            for start in memchr::memmem::find_iter(template, old) {
                value[start..start + old.len()].copy_from_slice(new.as_bytes());
            }
        }
        json!({"requestPut": {"key": BASE64_STANDARD.encode(key.replace(MARK, &digits)), "value": BASE64_STANDARD.encode(value)}})
    }
}

/// A StatefulSet's claim, its dynamically provisioned volume, and its running pod of two
/// containers.
async fn originals(scene: &Scene, annotations: Value) -> (Pvc, String) {
    let (driver, api) = (scene.driver.name(), &scene.api);
    let labels = json!({"app.kubernetes.io/name": "postgres", "app.kubernetes.io/instance": format!("db-{MARK}")});
    let claim =
        json!({"metadata": {"labels": labels, "annotations": annotations, "finalizers": []}});
    let zone =
        json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["us-east-1a"]});
    let volume = json!({
        "metadata": {"annotations": {
            "pv.kubernetes.io/provisioned-by": driver,
            "volume.kubernetes.io/provisioner-deletion-secret-name": "",
            "volume.kubernetes.io/provisioner-deletion-secret-namespace": "",
        }},
        "spec": {
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": {"volumeAttributes": {"storage.kubernetes.io/csiProvisionerIdentity": format!("1700000000000-8081-{driver}")}},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
        },
    });
    let pvc = scene
        .claim_with(
            &format!("data-postgres-primary-{MARK}"),
            "100Gi",
            claim,
            volume,
        )
        .await;
    let by = |path: String, manager: &str| format!("{path}?fieldManager={manager}");
    let selected = json!({"volume.kubernetes.io/selected-node": "ip-10-0-1-17.ec2.internal"});
    api.patch(
        &by(pvc.path(), "kube-scheduler"),
        json!({"metadata": {"annotations": selected}}),
    )
    .await;
    let bound = json!({
        "pv.kubernetes.io/bind-completed": "yes", "pv.kubernetes.io/bound-by-controller": "yes",
        "volume.beta.kubernetes.io/storage-provisioner": driver, "volume.kubernetes.io/storage-provisioner": driver,
    });
    api.patch(
        &by(pvc.path(), "kube-controller-manager"),
        json!({"metadata": {"annotations": bound}}),
    )
    .await;
    api.patch(
        &by(pvc.volume_path() + "/status", "kube-controller-manager"),
        json!({"status": {"phase": "Bound"}}),
    )
    .await;

    let container = |name: &str| {
        json!({
            "name": name, "image": format!("example/{name}:16.4"), "ports": [{"name": name, "containerPort": 5400 + name.len()}],
            "env": [{"name": "PGDATA", "value": "/data/pg"}, {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        })
    };
    let spec = json!({"nodeName": format!("{}-{NODE_MARK}", scene.name), "containers": [container("db"), container("exporter")], "volumes": [pvc.as_pod_volume()]});
    let metadata =
        json!({"name": format!("app-{MARK}"), "namespace": scene.name, "labels": labels});
    api.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .await;
    let pod = format!("/api/v1/namespaces/{}/pods/app-{MARK}", scene.name);
    let time = "2026-01-01T00:00:00Z";
    let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|it| json!({"type": it, "status": "True", "lastTransitionTime": time}));
    let running = ["db", "exporter"].map(|name| {
        json!({"name": name, "ready": true, "restartCount": 0, "image": format!("example/{name}:16.4"), "imageID": "", "state": {"running": {"startedAt": time}}})
    });
    let status = json!({"phase": "Running", "startTime": time, "conditions": conditions, "containerStatuses": running});
    api.patch(
        &by(format!("{pod}/status"), "kubelet"),
        json!({"status": status}),
    )
    .await;
    (pvc, pod)
}
