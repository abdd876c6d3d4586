//! Kubernetes' protobuf encoding, read into the model. It costs both ends far less than JSON.

mod claim;
mod pod;
mod status;
mod stream;
mod volume;

pub(super) use status::refusal;
pub(crate) use stream::{ListReader, Reader};

use super::ApiError;
use crate::model::{
    AttributesClass, Node, ObjectKey, Quantity, Requirement, Secrets, Uid, Version,
};
use bytes::Bytes;
use prost::Message;

#[allow(clippy::large_enum_variant, unreachable_pub)]
pub(crate) mod proto {
    include!(concat!(env!("OUT_DIR"), "/kubernetes.rs"));
}

const MAGIC: &[u8] = b"k8s\0";
/// etcd stores no object above 1.5 MiB unless it is told to.
pub(super) const MAX_OBJECT_BYTES: usize = 16 << 20;

/// What can be read from an object in protobuf.
pub trait Decode: Sized {
    fn decode(raw: Bytes) -> Result<Self, ApiError>;

    /// Spares a long list a second pass over each object.
    fn identity(&self) -> Option<Identity> {
        None
    }
}

/// What can be told about an object without understanding it.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    pub version: Version,
}

impl Identity {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }
}

impl Decode for Identity {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let meta = proto::Named::decode(raw)?.metadata.unwrap_or_default();
        Ok(Self {
            namespace: lossy(&meta.namespace),
            name: lossy(&meta.name),
            uid: Uid::new(String::from_utf8_lossy(&meta.uid)),
            version: version(&meta.resource_version)?,
        })
    }
}

impl Decode for Node {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let meta = proto::Node::decode(raw)?.metadata.unwrap_or_default();
        Ok(Self {
            name: meta.name,
            labels: meta.labels.iter().map(pair).collect(),
        })
    }
}

impl Decode for AttributesClass {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let class = proto::Class::decode(raw)?;
        let name = lossy(&class.metadata.unwrap_or_default().name);
        Ok(Self {
            name,
            driver: class.driver_name,
            parameters: class.parameters.iter().map(pair).collect(),
        })
    }
}

impl From<proto::node_selector::Requirement> for Requirement {
    fn from(it: proto::node_selector::Requirement) -> Self {
        Self {
            key: it.key,
            operator: it.operator,
            values: it.values,
        }
    }
}

impl Decode for Secrets {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let text = |entry: &proto::Entry| match std::str::from_utf8(&entry.value) {
            Ok(_) => Ok(pair(entry)),
            Err(_) => Err(format!(
                "the value of {:?} is not UTF-8, which CSI requires",
                lossy(&entry.key)
            )),
        };
        let data: Result<_, _> = proto::Secret::decode(raw)?.data.iter().map(text).collect();
        data.map(Self)
            .map_err(|cause| ApiError::status(422, &cause))
    }
}

fn check_size(bytes: u64) -> Result<usize, ApiError> {
    match usize::try_from(bytes) {
        Ok(size) if size <= MAX_OBJECT_BYTES => Ok(size),
        _ => Err(ApiError::Malformed(format!(
            "an object exceeds {MAX_OBJECT_BYTES} bytes"
        ))),
    }
}

/// Takes an object out of its envelope.
pub(super) fn unwrap(reply: Bytes) -> Result<Bytes, ApiError> {
    if !reply.starts_with(MAGIC) {
        return Err(not_protobuf());
    }
    Ok(proto::Envelope::decode(reply.slice(MAGIC.len()..))?.raw)
}

fn not_protobuf() -> ApiError {
    ApiError::Malformed("it is not in Kubernetes' protobuf encoding".into())
}

pub(crate) fn pair(entry: &proto::Entry) -> (String, String) {
    (lossy(&entry.key), lossy(&entry.value))
}

pub(crate) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn lookup(entries: &[proto::Entry], key: &str) -> Option<String> {
    entries
        .iter()
        .find(|entry| entry.key == key)
        .map(|entry| lossy(&entry.value))
}

pub(crate) fn non_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

fn version(text: &str) -> Result<Version, ApiError> {
    text.parse()
        .map_err(|_| ApiError::Malformed(format!("the resourceVersion {text:?} is not a number")))
}

pub(crate) fn storage(amounts: &[proto::Amount]) -> Result<Option<Quantity>, ApiError> {
    let amount = amounts
        .iter()
        .find(|amount| amount.resource == "storage")
        .and_then(|it| it.quantity.as_ref());
    amount
        .map(|amount| amount.text.parse::<Quantity>())
        .transpose()
        .map_err(|it| ApiError::Malformed(it.to_string()))
}
