//! One test's corner of the cluster: a namespace, a driver, and a StorageClass that allows
//! expansion.

use crate::{
    api::Api,
    control_plane::{Account, ControlPlane, SERVICE_ACCOUNT},
    driver::Driver,
    manifests,
    objects::{items, merge, request, text},
    pvc::Pvc,
    replica::Pod,
};
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

pub struct Scene {
    pub plane: Arc<ControlPlane>,
    pub api: Api,
    /// Of the namespace and the StorageClass.
    pub name: String,
    pub driver: Driver,
    pub program: PathBuf,
}

impl Scene {
    pub async fn new(plane: Arc<ControlPlane>, program: &Path) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self::named(
            plane,
            program,
            &format!("scene{}", NEXT.fetch_add(1, Ordering::Relaxed)),
        )
        .await
    }

    pub async fn named(plane: Arc<ControlPlane>, program: &Path, name: &str) -> Self {
        let (api, driver) = (
            plane.admin(),
            Driver::new(&format!("{name}.csi.example.com")),
        );
        api.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await;
        api.create(&json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
            "provisioner": driver.name(), "allowVolumeExpansion": true,
        }))
        .await;
        Self {
            plane,
            api,
            name: name.into(),
            driver,
            program: program.into(),
        }
    }

    /// A pod under the RBAC of `deploy/`.
    pub fn pod(&self) -> Pod {
        self.pod_as(self.plane.service_account())
    }

    pub fn pod_as(&self, account: Account) -> Pod {
        Pod::new(&self.plane, &self.driver, &self.program, account)
    }

    /// A pod under the RBAC of `deploy/`, less these verbs on these resources.
    pub async fn pod_without(&self, denied: &[(&str, &str)]) -> Pod {
        let account = self.plane.stranger();
        for role in manifests::load("base/rbac.yaml")
            .iter()
            .filter(|object| object["rules"].is_array())
        {
            let mut rules = items(&role["rules"]).to_vec();
            for rule in &mut rules {
                let allowed =
                    |verb: &&Value| !denied.contains(&(text(verb), text(&rule["resources"][0])));
                rule["verbs"] = items(&rule["verbs"])
                    .iter()
                    .filter(allowed)
                    .cloned()
                    .collect();
            }
            rules.retain(|rule| !items(&rule["verbs"]).is_empty());
            self.grant(&account.user, role["metadata"]["namespace"].as_str(), rules)
                .await;
        }
        self.pod_as(account)
    }

    /// An autoscaler for this namespace, under the chart's RBAC, that asks kubelets often.
    pub async fn autoscaler(&self) -> Pod {
        self.autoscaler_without("").await
    }

    /// As [`Self::autoscaler`], less the rules on this resource, or under this key of `rules.yaml`.
    pub async fn autoscaler_without(&self, denied: &str) -> Pod {
        let account = self.plane.stranger();
        let all = manifests::load("autoscaler/rules.yaml").remove(0);
        let own = Some(self.name.as_str());
        let reader = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"generateName": "kubelet-", "namespace": "kube-system"}});
        let reader = self.api.create(&reader).await;
        let reader = text(&reader["metadata"]["name"]);
        for (key, namespace) in [
            ("cluster", None),
            ("namespaced", own),
            ("writes", own),
            ("wake", own),
            ("events", own),
            ("events", Some("default")),
            ("lease", Some("kube-system")),
            ("token", Some("kube-system")),
            ("kubelets", None),
        ] {
            let mut rules = items(&all[key]).to_vec();
            rules.retain(|rule| key != denied && rule["resources"][0] != denied);
            let user = match key {
                "kubelets" => &format!("system:serviceaccount:kube-system:{reader}"),
                _ => &account.user,
            };
            self.grant(user, namespace, rules).await;
        }
        let flags = [
            "--interval=200ms",
            "--namespace",
            &self.name,
            "--kubelet-service-account",
            reader,
        ];
        self.pod_as(account).autoscaling().args(flags)
    }

    /// Gives a user these RBAC rules, in one namespace or in all.
    pub async fn grant(&self, user: &str, namespace: Option<&str>, rules: Vec<Value>) {
        let Some(rule) = rules.first().cloned() else {
            return;
        };
        let (group, kind) = (
            "rbac.authorization.k8s.io",
            if namespace.is_some() {
                "Role"
            } else {
                "ClusterRole"
            },
        );
        let (version, metadata) = (
            format!("{group}/v1"),
            json!({"generateName": "granted-", "namespace": namespace}),
        );
        let role = self
            .api
            .create(
                &json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
            )
            .await;
        let binding = json!({
            "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": kind, "name": role["metadata"]["name"]},
            "subjects": [{"apiGroup": group, "kind": "User", "name": user}],
        });
        self.api.create(&binding).await;
        let (verb, group, resource) = (
            &rule["verbs"][0],
            &rule["apiGroups"][0],
            &rule["resources"][0],
        );
        self.api
            .until_allowed(
                user,
                json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace}),
            )
            .await;
    }

    /// A bound claim and its volume, as a provisioner and the volume controller would leave them.
    pub async fn claim(&self, name: &str, size: &str) -> Pvc {
        self.claim_with(name, size, json!({}), json!({})).await
    }

    /// With a merge patch for each before it is created.
    pub async fn claim_with(
        &self,
        name: &str,
        size: &str,
        for_claim: Value,
        for_volume: Value,
    ) -> Pvc {
        let mut claim = self.claim_manifest(name, size);
        claim["spec"]["volumeName"] = self.pvc(name).volume.into();
        merge(&mut claim, &for_claim);
        self.provision(self.api.create(&claim).await, for_volume)
            .await
    }

    pub fn claim_manifest(&self, name: &str, size: &str) -> Value {
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": self.name},
            "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": self.name, "resources": {"requests": {"storage": size}}},
        })
    }

    /// Waits for something else to make this claim, and gives it a volume.
    pub async fn bind(&self, name: &str) -> Pvc {
        let pvc = self.pvc(name);
        pvc.until("to exist", |_| true).await;
        let bound = json!({"spec": {"volumeName": pvc.volume}});
        let claim = self
            .api
            .patch_as("kube-controller-manager", &pvc.path(), bound)
            .await;
        self.provision(claim, json!({})).await
    }

    async fn provision(&self, claim: Value, for_volume: Value) -> Pvc {
        let (name, size) = (text(&claim["metadata"]["name"]), request(&claim));
        let pvc = self.pvc(name);
        let mut volume = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": pvc.volume},
            "spec": {
                "accessModes": ["ReadWriteOnce"], "storageClassName": self.name, "capacity": {"storage": size},
                "claimRef": {"namespace": self.name, "name": name, "uid": claim["metadata"]["uid"]},
                "csi": {"driver": self.driver.name(), "volumeHandle": pvc.handle, "fsType": "ext4"},
            },
        });
        merge(&mut volume, &for_volume);
        self.api.create(&volume).await;
        pvc.set_status(json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}))
            .await;
        pvc
    }

    /// `count` claims of 1Gi, named `prefix` and a number.
    pub async fn claims(&self, prefix: &str, count: usize) -> Vec<Pvc> {
        let create = async |number| self.claim(&format!("{prefix}{number}"), "1Gi").await;
        futures::stream::iter(0..count)
            .map(create)
            .buffered(16)
            .collect()
            .await
    }

    /// The manifest of a StatefulSet whose templates each request `size`.
    pub fn stateful_set(&self, name: &str, replicas: u32, templates: &[&str], size: &str) -> Value {
        let labels = json!({"app": name});
        let template = |name| {
            let spec = json!({
                "accessModes": ["ReadWriteOnce"], "storageClassName": self.name,
                "resources": {"requests": {"storage": size}},
            });
            json!({"metadata": {"name": name}, "spec": spec})
        };
        json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name, "namespace": self.name},
            "spec": {
                "replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel",
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app"}]}},
                "volumeClaimTemplates": templates.iter().map(template).collect::<Vec<_>>(),
            },
        })
    }

    /// The first `count` claims of a StatefulSet's template, bound and labelled.
    pub async fn set_claims(&self, set: &str, template: &str, count: u32, size: &str) -> Vec<Pvc> {
        let create = async |ordinal| {
            let labels = json!({"metadata": {"labels": {"app": set}}});
            self.claim_with(
                &format!("{template}-{set}-{ordinal}"),
                size,
                labels,
                json!({}),
            )
            .await
        };
        futures::future::join_all((0..count).map(create)).await
    }

    pub async fn block_claim(&self, name: &str, size: &str) -> Pvc {
        let block = json!({"spec": {"volumeMode": "Block"}});
        self.claim_with(name, size, block.clone(), block).await
    }

    pub fn pvc(&self, name: &str) -> Pvc {
        Pvc::new(&self.api, &self.name, name)
    }

    /// Resizes a new claim. Whatever a resizer would have done about earlier changes, it has
    /// started by then.
    pub async fn barrier(&self) -> Pvc {
        let pvc = self
            .claim(&format!("barrier-{:x}", fastrand::u32(..)), "1Gi")
            .await;
        pvc.grow("2Gi").await;
        pvc.until_event("FileSystemResizeRequired").await;
        pvc
    }

    /// The full name of this scene's VolumeAttributesClass `label`.
    pub fn class_name(&self, label: &str) -> String {
        format!("{}-{label}", self.name)
    }

    /// Creates a class whose one parameter is `tier: label`, and returns its name.
    pub async fn class(&self, label: &str) -> String {
        let version = if self.plane.binaries.minor >= 34 {
            "v1"
        } else {
            "v1beta1"
        };
        let class = json!({
            "apiVersion": format!("storage.k8s.io/{version}"), "kind": "VolumeAttributesClass",
            "metadata": {"name": self.class_name(label)}, "driverName": self.driver.name(), "parameters": {"tier": label},
        });
        self.api.create(&class).await;
        self.class_name(label)
    }

    /// Creates a Secret with one `password`, lets the resizer read it, and returns a reference to
    /// it.
    pub async fn secret(&self, name: &str, password: &str) -> Value {
        let reference = json!({"name": name, "namespace": self.name});
        let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]});
        self.grant(SERVICE_ACCOUNT, Some(&self.name), vec![rule])
            .await;
        self.api.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": reference, "stringData": {"password": password}})).await;
        reference
    }

    /// Creates a pod object with one volume, and returns its path.
    pub async fn app(&self, name: &str, node: Option<&str>, volume: Value) -> String {
        self.app_with(name, node, &[volume]).await
    }

    /// The same with several volumes. Each is mounted at `/NAME`.
    pub async fn app_with(&self, name: &str, node: Option<&str>, volumes: &[Value]) -> String {
        let mount = |it: &Value| json!({"name": it["name"], "mountPath": format!("/{}", text(&it["name"]))});
        let mounts: Vec<_> = volumes.iter().map(mount).collect();
        let container = json!({"name": "app", "image": "app", "volumeMounts": mounts});
        let spec = json!({"nodeName": node, "containers": [container], "volumes": volumes});
        let metadata = json!({"name": name, "namespace": self.name});
        self.api
            .create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
            .await;
        format!("/api/v1/namespaces/{}/pods/{name}", self.name)
    }

    /// Gives the pod at this path the status of one whose container keeps ending with this message.
    pub async fn crash(&self, pod: &str, message: &str) {
        self.crash_for("Error", pod, message).await;
    }

    pub async fn crash_for(&self, reason: &str, pod: &str, message: &str) {
        let now = format!("{:.0}", Timestamp::now());
        let container = json!({
        "name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 5,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 1, "reason": reason, "message": message, "finishedAt": now}},
        });
        let status = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
        self.api.patch(&format!("{pod}/status"), status).await;
    }

    pub fn lease_name(&self) -> String {
        format!("external-resizer-{}", self.driver.name().replace('.', "-"))
    }

    pub fn lease_path(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{}",
            self.lease_name()
        )
    }
}
