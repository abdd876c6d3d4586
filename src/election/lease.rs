//! The Lease object: its name, and reading, writing and watching its record.

use super::{LeaseRecord, Stored, WallTime};
use crate::{
    api::{ApiError, Client},
    events::Subject,
    model::{Uid, Version},
};
use futures::{Stream, TryStreamExt};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::api::{Api, PostParams, WatchEvent, WatchParams};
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
    /// With `node`, the Lease that the replicas on that node share.
    pub fn new(namespace: Option<&str>, driver: &str, node: Option<&str>) -> Self {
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
            name: Self::for_driver(driver, node),
        }
    }

    pub fn for_driver(driver: &str, node: Option<&str>) -> String {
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

pub struct LeaseClient {
    client: Client,
    api: Api<Lease>,
    pub name: LeaseName,
    labels: BTreeMap<String, String>,
    /// An update replaces the whole object, so it starts from this to keep what others put there.
    latest: Lease,
}

impl LeaseClient {
    pub fn new(client: &Client, name: LeaseName, labels: BTreeMap<String, String>) -> Self {
        let api = Api::namespaced(client.json_for_lease(), &name.namespace);
        Self {
            client: client.clone(),
            api,
            name,
            labels,
            latest: Lease::default(),
        }
    }

    pub async fn read(&mut self) -> Result<Option<Stored>, ApiError> {
        match self.api.get_opt(&self.name.name).await? {
            Some(lease) => self.keep(lease).map(Some),
            None => Ok(None),
        }
    }

    pub async fn write(
        &mut self,
        record: &LeaseRecord,
        version: Option<Version>,
    ) -> Result<Stored, ApiError> {
        // The UID that comes along keeps an update from creating a Lease that was deleted.
        let mut lease = if version.is_some() {
            self.latest.clone()
        } else {
            Lease::default()
        };
        lease.metadata.name = Some(self.name.name.clone());
        lease.metadata.resource_version = version.map(|version| version.to_string());
        lease.metadata.managed_fields = None;
        lease
            .metadata
            .labels
            .get_or_insert_default()
            .extend(self.labels.clone());
        let annotations = lease.metadata.annotations.get_or_insert_default();
        match &record.lock {
            Some(lock) => annotations.insert(
                LOCK_ANNOTATION.into(),
                format!("{lock}@{}", record.renewed.0),
            ),
            None => annotations.remove(LOCK_ANNOTATION),
        };
        let time = |time: WallTime| Timestamp::from_microsecond(time.0).ok().map(MicroTime);
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(record.holder.clone()),
            lease_duration_seconds: record
                .duration
                .map(|it| it.as_secs().try_into().unwrap_or(i32::MAX)),
            acquire_time: time(record.acquired),
            renew_time: time(record.renewed),
            lease_transitions: Some(record.transitions),
            ..lease.spec.unwrap_or_default()
        });
        let written = match version {
            Some(_) => {
                self.api
                    .replace(&self.name.name, &PostParams::default(), &lease)
                    .await?
            }
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.keep(written)
    }

    /// One watch, which needs no `list` permission. `None` is a deletion.
    ///
    /// It goes on from the last version seen, unless that has `expired`. Kubernetes 1.34 on an etcd
    /// before 3.5.13 refuses a watch that starts from the current state.
    pub fn watch(
        &self,
        expired: bool,
    ) -> impl Future<
        Output = Result<impl Stream<Item = Result<Option<Lease>, ApiError>> + use<>, ApiError>,
    > + use<> {
        let api = self.api.clone();
        let from = self
            .latest
            .metadata
            .resource_version
            .clone()
            .filter(|_| !expired)
            .unwrap_or_else(|| "0".into());
        let params = WatchParams::default()
            .fields(&format!("metadata.name={}", self.name.name))
            .timeout(self.client.watch_seconds().min(MAX_WATCH_SECONDS));
        async move {
            Ok(api
                .watch(&params, &from)
                .await?
                .err_into()
                .try_filter_map(|event| async move {
                    match event {
                        WatchEvent::Added(lease) | WatchEvent::Modified(lease) => {
                            Ok(Some(Some(lease)))
                        }
                        WatchEvent::Deleted(_) => Ok(Some(None)),
                        WatchEvent::Bookmark(_) => Ok(None),
                        WatchEvent::Error(status) => Err(kube::Error::Api(status).into()),
                    }
                }))
        }
    }

    /// Takes in a Lease from a watch, which may be older than the last reply.
    pub fn watched(&mut self, lease: Lease) -> Result<Stored, ApiError> {
        let watched = stored(&lease)?;
        if stored(&self.latest).is_ok_and(|latest| latest.version < watched.version) {
            self.latest = lease;
        }
        Ok(watched)
    }

    /// The Lease, as the subject of events from the replica `identity`.
    pub fn subject(&self, identity: &str) -> Subject {
        let LeaseName { namespace, name } = &self.name;
        let uid = Uid::new(self.latest.metadata.uid.clone().unwrap_or_default());
        Subject::lease(namespace, name, uid, format!("{name}/{identity}").into())
    }

    fn keep(&mut self, lease: Lease) -> Result<Stored, ApiError> {
        self.latest = lease;
        stored(&self.latest)
    }
}

pub fn stored(lease: &Lease) -> Result<Stored, ApiError> {
    let version = lease
        .metadata
        .resource_version
        .as_deref()
        .and_then(|version| version.parse().ok());
    let version = version
        .ok_or_else(|| ApiError::Malformed("a Lease has no numeric resourceVersion".into()))?;
    let spec = lease.spec.clone().unwrap_or_default();
    let time = |time: Option<MicroTime>| WallTime(time.map_or(0, |time| time.0.as_microsecond()));
    let seconds = spec
        .lease_duration_seconds
        .and_then(|seconds| u64::try_from(seconds).ok());
    let renewed = time(spec.renew_time);
    let lock = lease.metadata.annotations.as_ref().and_then(|all| {
        all.get(LOCK_ANNOTATION)?
            .strip_suffix(&format!("@{}", renewed.0))
    });
    let record = LeaseRecord {
        lock: lock.map(String::from),
        holder: spec.holder_identity.unwrap_or_default(),
        duration: seconds
            .filter(|seconds| *seconds > 0)
            .map(Duration::from_secs),
        acquired: time(spec.acquire_time),
        renewed,
        transitions: spec.lease_transitions.unwrap_or(0),
    };
    Ok(Stored { record, version })
}
