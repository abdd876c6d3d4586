//! One claim and its volume, from the side of their user.

use crate::{
    api::Api,
    kubelet::Kubelet,
    objects::{self, awaits_node, text},
    wait,
};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Pvc {
    api: Api,
    pub namespace: String,
    pub name: String,
    pub volume: String,
    pub handle: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: String,
    pub reason: String,
    pub message: String,
    pub count: u64,
    pub source: String,
}

impl Pvc {
    pub fn new(api: &Api, namespace: &str, name: &str) -> Self {
        let (volume, handle) = (format!("pv-{namespace}-{name}"), format!("vol-{name}"));
        Self {
            api: api.clone(),
            namespace: namespace.into(),
            name: name.into(),
            volume,
            handle,
        }
    }

    pub fn path(&self) -> String {
        format!(
            "/api/v1/namespaces/{}/persistentvolumeclaims/{}",
            self.namespace, self.name
        )
    }

    pub fn volume_path(&self) -> String {
        format!("/api/v1/persistentvolumes/{}", self.volume)
    }

    /// As an entry of a pod's `volumes`.
    pub fn as_pod_volume(&self) -> Value {
        json!({"name": "data", "persistentVolumeClaim": {"claimName": self.name}})
    }

    pub async fn get(&self) -> Value {
        self.api.get(&self.path()).await
    }

    pub async fn uid(&self) -> String {
        text(&self.get().await["metadata"]["uid"]).into()
    }

    pub async fn get_volume(&self) -> Value {
        self.api.get(&self.volume_path()).await
    }

    pub async fn edit(&self, patch: Value) -> Value {
        self.api.patch(&self.path(), patch).await
    }

    pub async fn request(&self, size: &str) -> Value {
        self.edit(json!({"spec": {"resources": {"requests": {"storage": size}}}}))
            .await
    }

    /// Sets `csi-resizer/NAME`.
    pub async fn annotate(&self, name: &str, value: &str) {
        self.edit(json!({"metadata": {"annotations": {format!("csi-resizer/{name}"): value}}}))
            .await;
    }

    pub async fn set_class(&self, class: Option<&str>) {
        self.edit(json!({"spec": {"volumeAttributesClassName": class}}))
            .await;
    }

    /// Changes the size and the class in one edit.
    pub async fn request_both(&self, size: &str, class: &str) {
        let resources = json!({"requests": {"storage": size}});
        self.edit(json!({"spec": {"volumeAttributesClassName": class, "resources": resources}}))
            .await;
    }

    /// An edit that changes only the version, as far as a resizer cares.
    pub async fn relabel(&self) {
        self.edit(json!({"metadata": {"labels": {"edit": fastrand::u32(..).to_string()}}}))
            .await;
    }

    pub async fn set_status(&self, status: Value) {
        self.api
            .patch(
                &format!("{}/status", self.path()),
                json!({"status": status}),
            )
            .await;
    }

    /// Gives it the capacity that it requests, as a whole resize would.
    pub async fn meet_request(&self) {
        let size = objects::request(&self.get().await).to_owned();
        self.set_status(json!({"capacity": {"storage": size}}))
            .await;
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.api.until(&self.path(), what, holds).await
    }

    pub async fn until_state(&self, state: &str) -> Value {
        self.until(state, |claim| objects::state(claim) == state)
            .await
    }

    pub async fn until_condition(&self, kind: &str) -> Value {
        self.until(kind, |claim| objects::condition(claim, kind).is_some())
            .await
    }

    /// Returns what it requests, once that is no longer `old`.
    pub async fn until_raised_from(&self, old: &str) -> String {
        let claim = self
            .until("to be raised", |claim| objects::request(claim) != old)
            .await;
        objects::request(&claim).into()
    }

    pub async fn until_capacity(&self, size: &str) -> Value {
        self.until(&format!("to have {size}"), |claim| {
            objects::capacity(claim) == size
        })
        .await
    }

    pub async fn until_class(&self, class: &str) -> Value {
        self.until(&format!("to have {class}"), |claim| {
            claim["status"]["currentVolumeAttributesClassName"] == class
        })
        .await
    }

    pub async fn until_node_step(&self) -> Value {
        self.until("to await the node", awaits_node).await
    }

    /// Requests a size, and waits for the resizer to hand over to the node.
    pub async fn grow(&self, size: &str) -> Value {
        self.request(size).await;
        self.until_node_step().await
    }

    pub async fn finish_on_node(&self, kubelet: Kubelet) -> Value {
        let finish = async || {
            kubelet
                .finish(&self.api, &self.until_node_step().await)
                .await
                .map_err(|it| it.message)
        };
        wait::until("kubelet's write", finish).await
    }

    /// In the order in which they first happened, which their names hold.
    pub async fn events(&self) -> Vec<Event> {
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=involvedObject.name={}",
            self.namespace, self.name
        );
        let event = |event: &Value| Event {
            kind: text(&event["type"]).into(),
            reason: text(&event["reason"]).into(),
            message: text(&event["message"]).into(),
            count: event["count"].as_u64().unwrap_or(0),
            source: text(&event["source"]["component"]).into(),
        };
        self.api.list(&path).await.iter().map(event).collect()
    }

    pub async fn reasons(&self) -> Vec<String> {
        self.events()
            .await
            .into_iter()
            .map(|event| event.reason)
            .collect()
    }

    pub async fn warnings(&self) -> Vec<String> {
        self.events()
            .await
            .into_iter()
            .filter(|event| event.kind == "Warning")
            .map(|event| event.message)
            .collect()
    }

    pub async fn until_event(&self, reason: &str) -> Event {
        self.until_event_where(reason, |event| event.reason == reason)
            .await
    }

    pub async fn until_warning(&self, part: &str) -> Event {
        self.until_event_where(part, |event| {
            event.kind == "Warning" && event.message.contains(part)
        })
        .await
    }

    pub async fn until_event_where(&self, what: &str, matches: impl Fn(&Event) -> bool) -> Event {
        wait::until(&format!("an event {what:?} on {}", self.name), async || {
            let events = self.events().await;
            events
                .iter()
                .find(|event| matches(event))
                .cloned()
                .ok_or(format!("{events:?}"))
        })
        .await
    }
}
