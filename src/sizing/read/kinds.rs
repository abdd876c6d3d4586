//! How each kind of object is listed and watched for the autoscaler and the commands. Those that a
//! cluster has thousands of come in protobuf, and the rest through kube-runtime's `watcher`.

use crate::{
    k8s::{
        client::{
            ApiError, Client, Raw, Retry, path,
            watch::{Collection, Item, Update, ended_early, live_watcher},
            wire::{Decode, Identity},
        },
        election::LeaseHolder,
    },
    model::{AttributesClass, Claim, LASTING, Quantity, Requirement, Uid, Volume, json, text},
    sizing::{
        Kubelet, Metadata, PodSummary, Quota, StatefulSet, StorageClass, Warning, annotation,
    },
};
use async_stream::stream;
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::{
    api::{apps, coordination, core, storage},
    apimachinery::pkg::api::resource,
};
use kube::{Api, Resource, ResourceExt};
use kube_runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use std::{collections::BTreeMap, fmt::Debug, pin::pin};
use tokio::time::{Instant, sleep};
use tracing::warn;

/// The longest watch that kube will ask for.
const MAX_WATCH_SECONDS: u32 = 290;

/// The default selects everything.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selector {
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
}

pub(crate) type Updates<T> = BoxStream<'static, Update<T>>;

/// What we keep of one kind of Kubernetes object.
pub(crate) trait Kind: Sized + Send + 'static {
    type Object: k8s_openapi::Resource + Resource<DynamicType = ()>;

    /// Lists them as they are now, and then follows them for good.
    fn watch(client: &Client, selector: &Selector) -> Updates<Self>;
}

impl Selector {
    pub(crate) fn within(namespace: Option<&str>) -> Self {
        Self {
            namespace: namespace.map(String::from),
            ..Self::default()
        }
    }

    pub(crate) fn collection<T: Kind>(&self) -> Collection {
        Collection {
            path: T::Object::url_path(&(), self.namespace.as_deref()),
            fields: self.fields.clone(),
            labels: self.labels.clone(),
        }
    }
}

pub(crate) fn in_protobuf<T: Kind + Decode>(client: &Client, selector: &Selector) -> Updates<T> {
    live_watcher(client.clone(), selector.collection::<T>()).boxed()
}

impl Kind for Claim {
    type Object = core::v1::PersistentVolumeClaim;

    fn watch(client: &Client, selector: &Selector) -> Updates<Self> {
        in_protobuf(client, selector)
    }
}

impl Kind for Option<Volume> {
    type Object = core::v1::PersistentVolume;

    fn watch(client: &Client, _: &Selector) -> Updates<Self> {
        in_protobuf(client, &Selector::default())
    }
}

impl Kind for PodSummary {
    type Object = core::v1::Pod;

    fn watch(client: &Client, selector: &Selector) -> Updates<Self> {
        // A watch reports a pod that finishes as deleted.
        let unfinished = Selector {
            fields: "status.phase!=Succeeded,status.phase!=Failed".into(),
            ..selector.clone()
        };
        in_protobuf(client, &unfinished)
    }
}

impl Kind for StatefulSet {
    type Object = apps::v1::StatefulSet;

    fn watch(client: &Client, selector: &Selector) -> Updates<Self> {
        in_protobuf(client, selector)
    }
}

impl Kind for Kubelet {
    type Object = core::v1::Node;

    fn watch(client: &Client, _: &Selector) -> Updates<Self> {
        in_protobuf(client, &Selector::default())
    }
}

impl Kind for AttributesClass {
    type Object = storage::v1::VolumeAttributesClass;

    /// At the first version that the cluster serves.
    fn watch(client: &Client, _: &Selector) -> Updates<Self> {
        let [new, old] = path::CLASS_VERSIONS
            .map(|version| live_watcher(client.clone(), Collection::all(path::classes(version))));
        let is_served = |it: &Update<Self>| {
            std::future::ready(!matches!(it, Update::Failing { error, .. } if error.is_unserved()))
        };
        new.take_while(is_served).chain(old).boxed()
    }
}

impl Kind for StorageClass {
    type Object = storage::v1::StorageClass;

    fn watch(client: &Client, _: &Selector) -> Updates<Self> {
        typed(client, Api::all(client.kube()), "")
    }
}

impl From<storage::v1::StorageClass> for StorageClass {
    fn from(class: storage::v1::StorageClass) -> Self {
        Self {
            parameters: class.parameters.unwrap_or_default(),
            uid: Uid::new(class.metadata.uid.unwrap_or_default()),
            provisioner: class.provisioner,
            allows_expansion: class.allow_volume_expansion == Some(true),
            metadata: Metadata {
                annotations: class.metadata.annotations.unwrap_or_default(),
                ..Metadata::default()
            },
        }
    }
}

impl Kind for Quota {
    type Object = core::v1::ResourceQuota;

    fn watch(client: &Client, selector: &Selector) -> Updates<Self> {
        typed(client, client.api(selector.namespace.as_deref()), "")
    }
}

impl From<core::v1::ResourceQuota> for Quota {
    fn from(quota: core::v1::ResourceQuota) -> Self {
        let spec = quota.spec.unwrap_or_default();
        let status = quota.status.unwrap_or_default();
        let plain = spec.scopes.into_iter().flatten().map(|key| Requirement {
            key,
            operator: "Exists".into(),
            values: Vec::new(),
        });
        let selector = spec.scope_selector.and_then(|it| it.match_expressions);
        let selected = selector.into_iter().flatten().map(|it| Requirement {
            key: it.scope_name,
            operator: it.operator,
            values: it.values.unwrap_or_default(),
        });
        Self {
            name: quota.metadata.name.unwrap_or_default(),
            scopes: plain.chain(selected).collect(),
            hard: amounts(status.hard),
            used: amounts(status.used),
        }
    }
}

fn amounts(all: Option<BTreeMap<String, resource::Quantity>>) -> BTreeMap<String, Quantity> {
    let all = all.into_iter().flatten();
    all.filter_map(|(name, amount)| Some((name, amount.0.parse().ok()?)))
        .collect()
}

impl Kind for LeaseHolder {
    type Object = coordination::v1::Lease;

    /// In every namespace, but for the nodes' heartbeats.
    fn watch(client: &Client, _: &Selector) -> Updates<Self> {
        typed(
            client,
            client.api(None),
            "metadata.namespace!=kube-node-lease",
        )
    }
}

impl Kind for Warning {
    type Object = core::v1::Event;

    fn watch(client: &Client, selector: &Selector) -> Updates<Self> {
        typed(
            client,
            client.api(selector.namespace.as_deref()),
            "type=Warning",
        )
    }
}

impl From<core::v1::Event> for Warning {
    fn from(event: core::v1::Event) -> Self {
        let component = event.source.and_then(|it| it.component);
        let marks = event.metadata.annotations.unwrap_or_default();
        Self {
            need: (marks.get(annotation::NEED).and_then(|it| it.parse().ok())).unwrap_or_default(),
            forecast_at_percent: marks
                .get(annotation::FORECAST)
                .and_then(|it| it.parse().ok()),
            refuses_anyone: marks.contains_key(annotation::REFUSES_ANYONE),
            about: Uid::new(event.involved_object.uid.unwrap_or_default()),
            is_kubelets: component.as_deref() == Some("kubelet"),
            reason: event.reason.unwrap_or_default(),
            message: text::tidy(&event.message.unwrap_or_default()),
            count: event.count.unwrap_or(0).try_into().unwrap_or(0).max(1),
            last: event.last_timestamp.map_or(0, |it| it.0.as_second()),
        }
    }
}

/// After a failure it lists again, since the `watcher` does not say when a watch has recovered.
fn typed<T>(client: &Client, api: Api<Raw<T::Object>>, fields: &str) -> Updates<T>
where
    T: Kind + From<T::Object>,
    T::Object: Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = watcher::Config::default().fields(fields);
    let client = client.clone();
    Box::pin(stream! {
        let mut retry = Retry::default();
        loop {
            let started = Instant::now();
            let seconds = client.watch_seconds().min(MAX_WATCH_SECONDS);
            let mut events = pin!(watcher(api.clone(), config.clone().timeout(seconds)));
            let (verb, error): (_, ApiError) = loop {
                match events.next().await {
                    Some(Ok(Event::Init)) => yield Update::Event(Event::Init),
                    Some(Ok(Event::InitApply(it))) => yield Update::Event(Event::InitApply(item(it))),
                    Some(Ok(Event::InitDone)) => {
                        yield Update::Event(Event::InitDone);
                        yield Update::Watching;
                    }
                    Some(Ok(Event::Apply(it))) => yield Update::Event(Event::Apply(item(it))),
                    Some(Ok(Event::Delete(it))) => yield Update::Event(Event::Delete(item(it))),
                    Some(Err(watcher::Error::InitialListFailed(it))) => break ("list", it.into()),
                    Some(Err(watcher::Error::WatchStartFailed(it) | watcher::Error::WatchFailed(it))) => {
                        break ("watch", it.into());
                    }
                    Some(Err(watcher::Error::WatchError(it))) => break ("watch", kube::Error::Api(it).into()),
                    Some(Err(watcher::Error::NoResourceVersion)) | None => break ("watch", ended_early()),
                }
            };
            if verb == "watch" && started.elapsed() >= LASTING {
                retry.reset();
            }
            let wait = retry.failed(&error, if verb == "list" { started } else { Instant::now() });
            if error.code() != Some(410) && retry.should_report(&error) {
                yield Update::Failing { verb, error };
            }
            sleep(wait).await;
        }
    })
}

/// One bad object must not stop the others.
fn item<K: Resource + DeserializeOwned, T: From<K>>(mut object: Raw<K>) -> Item<T> {
    let identity = Identity {
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        ..Identity::default()
    };
    // Anyone who may edit the object can put an odd time there.
    json::remove(&mut object.json["metadata"], "managedFields");
    let content = serde_json::from_value::<K>(object.json).inspect_err(|error| {
        warn!(object = %identity.key(), %error, "Skipping an unreadable object");
    });
    Item {
        content: content.ok().map(T::from),
        identity,
    }
}
