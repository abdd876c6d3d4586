//! The objects that only the commands and the autoscaler read, from protobuf.

use crate::{
    k8s::client::{
        ApiError,
        wire::{Decode, Identity, lossy, non_empty, pair, storage},
    },
    model::Uid,
    sizing::{
        FieldManager, Kubelet, Metadata, Owner, StatefulSet, Template, WithMetadata, read::proto,
    },
};
use bytes::Bytes;
use prost::Message;
use std::net::{IpAddr, SocketAddr};

/// In order of preference, as in metrics-server's manifests.
const ADDRESS_TYPES: [&str; 3] = ["InternalIP", "ExternalIP", "Hostname"];
const KUBELET_PORT: u16 = 10250;

impl Decode for Metadata {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let meta = proto::Described::decode(raw)?.metadata.unwrap_or_default();
        // It holds a whole copy of the object.
        let annotations = meta
            .annotations
            .iter()
            .filter(|it| it.key != crate::sizing::annotation::LAST_APPLIED);
        let manager = |entry: proto::described::Manager| FieldManager {
            name: lossy(&entry.manager),
            time: entry.time.map(|time| time.seconds),
            is_of_status: entry.subresource == "status",
            is_apply: entry.operation == "Apply",
            fields: lossy(&entry.fields.unwrap_or_default().raw),
        };
        Ok(Self {
            labels: meta.labels.iter().map(pair).collect(),
            annotations: annotations.map(pair).collect(),
            owners: meta.owner_references.iter().map(owner).collect(),
            field_managers: meta.managed_fields.into_iter().map(manager).collect(),
            created: meta.creation_timestamp.map(|it| it.seconds),
            is_being_deleted: meta.deletion_timestamp.is_some(),
        })
    }
}

pub(super) fn owner(owner: &proto::described::Owner) -> Owner {
    Owner {
        kind: lossy(&owner.kind),
        name: lossy(&owner.name),
        uid: Uid::new(lossy(&owner.uid)),
    }
}

impl<T: Decode> Decode for WithMetadata<T> {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        Ok(Self {
            object: T::decode(raw.clone())?,
            metadata: Metadata::decode(raw)?,
        })
    }
}

impl Decode for StatefulSet {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let identity = Identity::decode(raw.clone())?;
        let spec = proto::StatefulSet::decode(raw.clone())?
            .spec
            .unwrap_or_default();
        let count = |number: i32| u64::try_from(number).unwrap_or(0);
        let first = count(spec.ordinals.unwrap_or_default().start);
        let template = |claim: proto::Claim| {
            let spec = claim.spec.unwrap_or_default();
            let request = storage(&spec.resources.unwrap_or_default().requests);
            let meta = claim.metadata.unwrap_or_default();
            Template {
                annotations: meta.annotations.iter().map(pair).collect(),
                name: meta.name,
                request: request.ok().flatten().unwrap_or_default(),
                class: non_empty(spec.volume_attributes_class_name),
            }
        };
        let policy = spec
            .persistent_volume_claim_retention_policy
            .unwrap_or_default();
        Ok(Self {
            key: identity.key(),
            uid: identity.uid,
            metadata: Metadata::decode(raw)?,
            ordinals: first..first + count(spec.replicas.unwrap_or(1)),
            selector: spec
                .selector
                .unwrap_or_default()
                .match_labels
                .iter()
                .map(pair)
                .collect(),
            templates: spec
                .volume_claim_templates
                .into_iter()
                .map(template)
                .collect(),
            deletes_scaled_down: policy.when_scaled == "Delete",
        })
    }
}

impl Decode for Kubelet {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let status = proto::Kubelet::decode(raw)?.status.unwrap_or_default();
        let endpoint = status.daemon_endpoints.and_then(|it| it.kubelet_endpoint);
        let port = endpoint.and_then(|it| u16::try_from(it.port).ok());
        let port = port.filter(|port| *port > 0).unwrap_or(KUBELET_PORT);
        // A node writes its own address, so that must not be able to add a path or a user.
        let authority = |address: &proto::kubelet::Address| {
            let host = lossy(&address.address);
            match host.parse::<IpAddr>() {
                Ok(ip) => Some(SocketAddr::new(ip, port).to_string()),
                Err(_) => crate::sizing::parse::name(&host)
                    .ok()
                    .map(|host| format!("{host}:{port}")),
            }
        };
        let of_type = |kind: &&str| {
            let mut addresses = status.addresses.iter().filter(|it| it.r#type == *kind);
            addresses.find_map(authority)
        };
        Ok(Self {
            address: ADDRESS_TYPES.iter().find_map(of_type),
            is_ready: (status.conditions.iter())
                .any(|it| it.r#type == "Ready" && it.status == "True"),
        })
    }
}
