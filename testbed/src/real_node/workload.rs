//! A StatefulSet of one pod on the real node, with a claim of 100Mi at `/data`.

use super::{RealNode, image};
use crate::{objects::merge, pvc::Pvc, wait};
use serde_json::{Value, json};

pub struct Workload<'a> {
    pub pvc: Pvc,
    pub pod: String,
    name: String,
    node: &'a RealNode,
}

/// As `df` inside the pod shows it, in MiB.
#[derive(Debug)]
pub struct Space {
    pub total: f64,
    pub free: f64,
}

impl<'a> Workload<'a> {
    /// It has 85Mi at once, and adds 2Mi a minute. It ends if a write fails.
    pub const STEADY_WRITER: &'static str = "dd if=/dev/zero of=/data/log bs=1M count=85; while dd if=/dev/zero bs=200k count=1 >>/data/log; do sleep 6; done; exit 1";
    /// It adds 18Mi a minute whenever there is room, and never ends.
    pub const FAST_WRITER: &'static str =
        "while true; do dd if=/dev/zero bs=300k count=1 >>/data/log 2>/dev/null; sleep 1; done";
    /// It fills the volume once, and then can run only while it can write more.
    pub const CRASHER: &'static str = "[ -e /data/blob ] || dd if=/dev/zero of=/data/blob; while dd if=/dev/zero of=/data/wal bs=1M count=1; do sleep 3; done; exit 1";

    pub async fn idle(node: &'a RealNode, name: &str) -> Self {
        let workload = Self::start(node, name, "sleep 1000000", json!({})).await;
        workload.until_total(100.0).await;
        workload
    }

    /// `container` is a merge patch for its only container.
    pub async fn start(node: &'a RealNode, name: &str, script: &str, container: Value) -> Self {
        let set = Self::manifest(node, name, script, container);
        node.scene.api.create(&set).await;
        Self::of(node, name).await
    }

    /// The fast writer, on a claim of 50Mi that may grow to 1Gi.
    pub async fn fast(node: &'a RealNode, name: &str) -> Self {
        let mut set = Self::manifest(node, name, Self::FAST_WRITER, json!({}));
        set["metadata"]["annotations"] = json!({"csi-resizer/max-size": "1Gi"});
        set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] =
            "50Mi".into();
        node.scene.api.create(&set).await;
        Self::of(node, name).await
    }

    pub fn manifest(node: &RealNode, name: &str, script: &str, container: Value) -> Value {
        let mut set = node.scene.stateful_set(name, 1, &["data"], "100Mi");
        let mut app = json!({
            "name": "app", "image": image::SHELL, "command": ["sh", "-c", script],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        });
        merge(&mut app, &container);
        set["spec"]["template"]["spec"] =
            json!({"containers": [app], "terminationGracePeriodSeconds": 1});
        set
    }

    /// For a set that something else has made.
    pub async fn of(node: &'a RealNode, name: &str) -> Self {
        let pvc = node.scene.pvc(&format!("data-{name}-0"));
        pvc.until("to be bound", |it| it["status"]["phase"] == "Bound")
            .await;
        Self {
            pvc,
            pod: format!("{name}-0"),
            name: name.into(),
            node,
        }
    }

    pub async fn scale(&self, replicas: u8) {
        let scaled = self
            .node
            .kubectl(&format!("scale sts/{} --replicas={replicas}", self.name))
            .await;
        scaled.expect("to scale");
        wait::until("the pod to come or go", async || {
            let found = self
                .node
                .kubectl(&format!("get pod {} --ignore-not-found", self.pod))
                .await?;
            (found.is_empty() == (replicas == 0))
                .then_some(())
                .ok_or(found)
        })
        .await;
    }

    pub async fn restarts(&self) -> u64 {
        let pod = self
            .node
            .scene
            .api
            .get(&format!(
                "/api/v1/namespaces/{}/pods/{}",
                self.pvc.namespace, self.pod
            ))
            .await;
        pod["status"]["containerStatuses"][0]["restartCount"]
            .as_u64()
            .unwrap_or(0)
    }

    pub async fn until_space(&self, what: &str, holds: impl Fn(&Space) -> bool) -> Space {
        wait::until(&format!("{} {what}", self.pod), async || {
            let table = self
                .node
                .kubectl(&format!("exec {} -- df -kP /data", self.pod))
                .await?;
            let kib: Vec<f64> = table
                .split_whitespace()
                .filter_map(|it| it.parse().ok())
                .collect();
            let [total, _, free] = kib[..] else {
                return Err(table);
            };
            Some(Space {
                total: total / 1024.0,
                free: free / 1024.0,
            })
            .filter(&holds)
            .ok_or(table)
        })
        .await
    }

    pub async fn until_total(&self, mib: f64) {
        self.until_space(&format!("to have {mib}Mi"), |it| it.total == mib)
            .await;
    }
}
