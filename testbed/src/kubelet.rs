//! A stand-in for kubelet's last step: it writes what kubelet would, and grows no file system.

use crate::{
    api::{Api, Refusal, collection},
    objects::{allocated, items, text},
};
use serde_json::{Value, json};

const RESIZE_CONDITIONS: [&str; 4] = [
    "Resizing",
    "FileSystemResizePending",
    "ControllerResizeError",
    "NodeResizeError",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kubelet {
    /// Records the allocation as the capacity, and clears the state.
    Current,
    /// Knows neither field: records the volume's capacity, and leaves the state behind.
    Old,
}

impl Kubelet {
    /// Conditional on the version of `claim`.
    pub async fn finish(self, api: &Api, claim: &Value) -> Result<Value, Refusal> {
        let others = |condition: &&Value| !RESIZE_CONDITIONS.contains(&text(&condition["type"]));
        let conditions: Vec<_> = items(&claim["status"]["conditions"])
            .iter()
            .filter(others)
            .collect();
        let mut status =
            json!({"conditions": conditions, "capacity": {"storage": allocated(claim)}});
        if self == Self::Old || allocated(claim).is_empty() {
            let volume = format!(
                "/api/v1/persistentvolumes/{}",
                text(&claim["spec"]["volumeName"])
            );
            status["capacity"] =
                api.request("GET", &volume, None).await?["spec"]["capacity"].take();
        } else {
            status["allocatedResourceStatuses"] = Value::Null;
        }
        let (meta, mut typed) = (&claim["metadata"], claim.clone());
        // Items of a list do not say what they are.
        (typed["apiVersion"], typed["kind"]) = ("v1".into(), "PersistentVolumeClaim".into());
        let path = format!("{}/{}/status", collection(&typed), text(&meta["name"]));
        let patch =
            json!({"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status});
        api.request("PATCH", &path, Some(&patch)).await
    }
}
