//! Kubernetes' protobuf encoding, read into the model. It costs both ends far less than JSON.

mod claim;
mod stream;
mod volume;

pub use stream::{ListPage, Reader};

use super::ApiError;
use crate::model::{Node, Quantity, Version};
use bytes::Bytes;
use prost::Message;
use std::collections::HashMap;

#[allow(clippy::large_enum_variant)]
pub(super) mod proto {
    include!(concat!(env!("OUT_DIR"), "/kubernetes.rs"));
}

const MAGIC: &[u8] = b"k8s\0";
/// etcd stores no object above 1.5 MiB unless it is told to.
const MAX_OBJECT_BYTES: u64 = 16 << 20;

/// A resource that is listed and watched in protobuf.
pub trait Object: Sized {
    const RESOURCE: &'static str;

    fn decode(raw: Bytes) -> Result<Self, ApiError>;
}

/// What can be told about an object without understanding it.
#[derive(Debug)]
pub struct Name {
    pub namespace: String,
    pub name: String,
    pub version: Version,
}

impl Name {
    pub fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let meta = proto::Named::decode(raw)?.metadata.unwrap_or_default();
        Ok(Self {
            namespace: lossy(&meta.namespace),
            name: lossy(&meta.name),
            version: version(&meta.resource_version)?,
        })
    }
}

pub(super) fn check_size(bytes: u64) -> Result<usize, ApiError> {
    match usize::try_from(bytes) {
        Ok(size) if bytes <= MAX_OBJECT_BYTES => Ok(size),
        _ => Err(ApiError::Malformed(format!("an object exceeds {MAX_OBJECT_BYTES} bytes"))),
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

/// A failed request's body. Proxies, and the API server's outer layers, answer in JSON or plain text.
pub(super) fn error(code: u16, body: Bytes) -> ApiError {
    if let Ok(Ok(status)) = unwrap(body.clone()).map(proto::Status::decode) {
        return ApiError::status(code, &lossy(&status.message));
    }
    let json = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
    ApiError::status(code, json["message"].as_str().unwrap_or(&lossy(&body)))
}

pub(super) fn node(raw: Bytes) -> Result<Node, ApiError> {
    let meta = proto::Node::decode(raw)?.metadata.unwrap_or_default();
    let labels = meta.labels.iter().map(|label| (lossy(&label.key), lossy(&label.value))).collect();
    Ok(Node { name: meta.name, labels })
}

pub(super) fn secret(raw: Bytes) -> Result<HashMap<String, String>, String> {
    let text = |entry: proto::Entry| match std::str::from_utf8(&entry.value) {
        Ok(value) => Ok((lossy(&entry.key), value.to_owned())),
        Err(_) => Err(format!("the value of {:?} is not UTF-8, which CSI requires", lossy(&entry.key))),
    };
    proto::Secret::decode(raw).map_err(|error| error.to_string())?.data.into_iter().map(text).collect()
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn lookup(entries: &[proto::Entry], key: &str) -> Option<String> {
    entries.iter().find(|entry| entry.key == key).map(|entry| lossy(&entry.value))
}

fn non_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

fn version(text: &str) -> Result<Version, ApiError> {
    text.parse().map_err(|_| ApiError::Malformed(format!("the resourceVersion {text:?} is not a number")))
}

fn storage(amounts: &[proto::Amount]) -> Result<Option<Quantity>, ApiError> {
    let amount = amounts.iter().find(|amount| amount.resource == "storage").and_then(|it| it.quantity.as_ref());
    amount.map(|amount| amount.text.parse::<Quantity>()).transpose().map_err(|it| ApiError::Malformed(it.to_string()))
}
