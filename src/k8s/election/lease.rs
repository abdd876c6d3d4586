//! The Lease object: its name, and reading, writing and watching its record.

use super::{LeaseRecord, Stored, WallTime};
use crate::{
    k8s::client::{ApiError, Client, Raw, found, path::escape},
    model::{InvolvedObject, Uid, Version, json},
};
use futures::{Stream, TryStreamExt};
use k8s_openapi::{
    api::coordination::v1::Lease,
    jiff::{Timestamp, civil::DateTime},
};
use kube::api::{Api, PostParams, WatchEvent, WatchParams};
use serde_json::{Value, json};
use std::{collections::BTreeMap, fmt, time::Duration};

const SERVICE_ACCOUNT_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
/// Its value is `<lock>@<renewTime in microseconds>`. Other programs keep an annotation when they
/// write the Lease, so it counts only while its time equals the Lease's `renewTime`.
const LOCK_ANNOTATION: &str = "csi-resizer/holder-lock";
/// The longest watch that kube will ask for.
const MAX_WATCH_SECONDS: u32 = 290;

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseName {
    pub namespace: String,
    pub name: String,
}

impl LeaseName {
    /// With no `namespace`, it is in the pod's.
    pub fn new(namespace: Option<&str>, name: String) -> Self {
        let given = |text: String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let namespace = (namespace.map(String::from).and_then(given))
            .or_else(|| std::env::var("POD_NAMESPACE").ok().and_then(given))
            .or_else(|| {
                std::fs::read_to_string(SERVICE_ACCOUNT_NAMESPACE)
                    .ok()
                    .and_then(given)
            });
        Self {
            namespace: namespace.unwrap_or_else(|| "default".into()),
            name,
        }
    }

    /// With `node`, the Lease that the replicas on that node share.
    pub(crate) fn for_driver(driver: &str, node: Option<&str>) -> String {
        // The API server refuses capitals in a name, so no upstream replica can be using one that
        // has them.
        let shared = format!("external-resizer-{}", sanitize(driver).to_ascii_lowercase());
        let Some(node) = node else { return shared };
        // A node's name is valid in a Lease's as it stands. Sanitising would give `a.b` and `a-b`
        // one Lease.
        let name = format!("{shared}-{node}");
        if name.len() <= 253 {
            return name;
        }
        let digest = name.bytes().fold(0_u64, |sum, byte| {
            sum.wrapping_mul(257).wrapping_add(byte.into())
        });
        format!(
            "{}-{digest:016x}",
            name[..name.floor_char_boundary(236)].trim_end_matches('.')
        )
    }
}

impl fmt::Display for LeaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub(super) fn sanitize(name: &str) -> String {
    let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    if name.is_empty() || name.ends_with('-') {
        name.push('X');
    }
    name
}

pub(crate) struct LeaseClient {
    client: Client,
    api: Api<Raw<Lease>>,
    pub name: LeaseName,
    labels: BTreeMap<String, String>,
    /// An update replaces the whole object, so it starts from this to keep what others put there.
    latest: Value,
    /// What the API server made of our last write, if that is not what we sent.
    rewritten: Option<Version>,
}

impl LeaseClient {
    pub(crate) fn new(client: &Client, name: LeaseName, labels: BTreeMap<String, String>) -> Self {
        Self {
            client: client.clone(),
            api: Api::namespaced(client.kube_for_lease(), &escape(&name.namespace)),
            name,
            labels,
            latest: Value::Null,
            rewritten: None,
        }
    }

    pub(crate) async fn read(&mut self) -> Result<Option<Stored>, ApiError> {
        match found(self.api.get(&self.name.name).await)? {
            Some(lease) => self.keep(lease.json).map(Some),
            None => Ok(None),
        }
    }

    pub(crate) async fn write(
        &mut self,
        record: &LeaseRecord,
        version: Option<Version>,
    ) -> Result<Stored, ApiError> {
        let lease = self.object(record, version).into();
        let written = match version {
            Some(_) => {
                self.api
                    .replace(&self.name.name, &PostParams::default(), &lease)
                    .await?
            }
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        let written = self.keep(written.json)?;
        if !written.record.is_write_of(record) {
            self.rewritten = Some(written.version);
            return Err(ApiError::NotKept);
        }
        Ok(written)
    }

    /// Whether the Lease holds a write of ours that admission changed, so that it is nobody's.
    pub(crate) fn is_rewritten(&self) -> bool {
        stored(&self.latest).is_ok_and(|latest| Some(latest.version) == self.rewritten)
    }

    fn object(&self, record: &LeaseRecord, version: Option<Version>) -> Value {
        let mut lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"});
        if let Some(version) = version {
            // The UID that comes along keeps an update from creating a Lease that was deleted.
            lease.clone_from(&self.latest);
            lease["metadata"]["resourceVersion"] = version.to_string().into();
        }
        let metadata = &mut lease["metadata"];
        metadata["name"] = self.name.name.as_str().into();
        json::remove(metadata, "managedFields");
        for (key, value) in &self.labels {
            metadata["labels"][key] = value.as_str().into();
        }
        let annotations = &mut metadata["annotations"];
        json::remove(annotations, LOCK_ANNOTATION);
        if let Some(lock) = &record.lock {
            annotations[LOCK_ANNOTATION] = format!("{lock}@{}", record.renewed.0).into();
        }
        let spec = &mut lease["spec"];
        spec["holderIdentity"] = record.holder.as_str().into();
        spec["leaseDurationSeconds"] = json!(record.duration.map(|it| it.as_secs()));
        spec["acquireTime"] = format_time(record.acquired);
        spec["renewTime"] = format_time(record.renewed);
        spec["leaseTransitions"] = record.transitions.into();
        lease
    }

    /// One watch. `None` is a deletion.
    ///
    /// It goes on from the last version seen, unless that has `expired`. Kubernetes 1.34 on an etcd
    /// before 3.5.13 refuses a watch that starts from the current state.
    pub(crate) fn watch(
        &self,
        expired: bool,
    ) -> impl Future<
        Output = Result<impl Stream<Item = Result<Option<Value>, ApiError>> + use<>, ApiError>,
    > + use<> {
        let last = self.latest["metadata"]["resourceVersion"].as_str();
        let from = last.filter(|_| !expired).unwrap_or("0").to_owned();
        let seconds = self.client.watch_seconds().min(MAX_WATCH_SECONDS);
        let named = format!("metadata.name={}", self.name.name);
        let params = WatchParams::default().fields(&named).timeout(seconds);
        let api = self.api.clone();
        let change = async |event: WatchEvent<Raw<Lease>>| match event {
            WatchEvent::Added(it) | WatchEvent::Modified(it) => Ok(Some(Some(it.json))),
            WatchEvent::Deleted(_) => Ok(Some(None)),
            WatchEvent::Bookmark(_) => Ok(None),
            WatchEvent::Error(status) => Err(kube::Error::Api(status)),
        };
        async move {
            Ok(api
                .watch(&params, &from)
                .await?
                .try_filter_map(change)
                .err_into())
        }
    }

    /// Takes in a Lease from a watch, which may be older than the last reply.
    pub(crate) fn watched(&mut self, lease: Value) -> Result<Stored, ApiError> {
        let watched = stored(&lease)?;
        if stored(&self.latest).is_ok_and(|latest| latest.version < watched.version) {
            self.latest = lease;
        }
        Ok(watched)
    }

    /// The Lease, as the subject of events from the replica `identity`.
    pub(crate) fn subject(&self, identity: &str) -> InvolvedObject {
        let LeaseName { namespace, name } = &self.name;
        let uid = Uid::new(json::text(&self.latest["metadata"]["uid"]));
        InvolvedObject::lease(namespace, name, uid, format!("{name}/{identity}").into())
    }

    fn keep(&mut self, lease: Value) -> Result<Stored, ApiError> {
        let stored = stored(&lease)?;
        self.latest = lease;
        Ok(stored)
    }
}

fn stored(lease: &Value) -> Result<Stored, ApiError> {
    let metadata = &lease["metadata"];
    let version = json::text(&metadata["resourceVersion"]).parse();
    let version = version
        .map_err(|_| ApiError::Malformed("a Lease has no numeric resourceVersion".into()))?;
    let maps = [
        &lease["spec"],
        &metadata["labels"],
        &metadata["annotations"],
    ];
    if !maps.iter().all(|map| map.is_object() || map.is_null()) {
        return Err(ApiError::Malformed("it is not a Lease".into()));
    }
    let spec = &lease["spec"];
    let seconds = spec["leaseDurationSeconds"].as_u64().filter(|it| *it > 0);
    let renewed = parse_time(&spec["renewTime"]);
    let lock = json::text(&metadata["annotations"][LOCK_ANNOTATION])
        .strip_suffix(&format!("@{}", renewed.0));
    let transitions = spec["leaseTransitions"].as_i64().unwrap_or(0);
    let record = LeaseRecord {
        lock: lock.map(String::from),
        holder: json::text(&spec["holderIdentity"]).into(),
        duration: seconds.map(|it| Duration::from_secs(it.min(i32::MAX as u64))),
        acquired: parse_time(&spec["acquireTime"]),
        renewed,
        transitions: transitions.try_into().unwrap_or(0),
    };
    Ok(Stored { record, version })
}

/// As a civil time, since a `Timestamp` ends a day before Kubernetes' times do.
fn parse_time(time: &Value) -> WallTime {
    let epoch = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let time = json::text(time).trim_end_matches('Z').parse::<DateTime>();
    WallTime(time.map_or(0, |time| time.duration_since(epoch).as_micros() as i64))
}

fn format_time(time: WallTime) -> Value {
    let time = Timestamp::from_microsecond(time.0).ok();
    json!(time.map(|time| format!("{time:.6}")))
}
