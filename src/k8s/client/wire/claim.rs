//! A PersistentVolumeClaim, from protobuf.

use super::{Decode, Identity, lookup, lossy, non_empty, proto, storage, version};
use crate::{
    k8s::client::ApiError,
    model::{
        Claim, Condition, Conditions, Modification, ModifyState, ModifyStatus, ObjectKey,
        ResizeState, ResizeStatus, Uid, annotation,
    },
};
use bytes::Bytes;
use prost::Message;
use std::mem::take;

impl Decode for Claim {
    fn identity(&self) -> Option<Identity> {
        Some(Identity {
            namespace: self.key.namespace().into(),
            name: self.key.name().into(),
            uid: self.uid.clone(),
            version: self.version,
        })
    }

    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        // In place, since these messages are large, and a list has thousands.
        let mut claim = proto::Claim::default();
        claim.merge(raw)?;
        let meta = claim.metadata.get_or_insert_default();
        let spec = claim.spec.get_or_insert_default();
        let status = claim.status.get_or_insert_default();
        let (about_size, about_class) = status
            .conditions
            .iter()
            .filter_map(condition)
            .partition(|condition| condition.kind.is_about_size());
        let state = lookup(&status.allocated_resource_statuses, "storage").and_then(non_empty);
        let underway = status
            .modify_volume_status
            .take()
            .filter(|underway| !underway.status.is_empty());
        Ok(Self {
            key: ObjectKey::new(&meta.namespace, &meta.name),
            uid: Uid::new(&meta.uid),
            version: version(&meta.resource_version)?,
            changed: meta
                .managed_fields
                .iter()
                .filter_map(|manager| seconds(manager.time))
                .max(),
            deleted: false,
            bound: status.phase == "Bound",
            is_block: spec.volume_mode == "Block",
            is_read_only: spec.access_modes == ["ReadOnlyMany"],
            volume: take(&mut spec.volume_name),
            storage_class: lookup(&meta.annotations, annotation::STORAGE_CLASS)
                .or(non_empty(take(&mut spec.storage_class_name))),
            resizer: lookup(&meta.annotations, annotation::STORAGE_RESIZER),
            request: storage(&spec.resources.get_or_insert_default().requests)?.unwrap_or_default(),
            attributes_class: non_empty(take(&mut spec.volume_attributes_class_name)),
            resize: ResizeStatus {
                capacity: storage(&status.capacity)?.unwrap_or_default(),
                allocated: storage(&status.allocated_resources)?,
                state: state.as_deref().map(ResizeState::from),
                conditions: Conditions(about_size),
                node_expansion_not_required: lookup(
                    &meta.annotations,
                    annotation::NODE_EXPANSION_NOT_REQUIRED,
                )
                .is_some(),
            },
            modify: ModifyStatus {
                current: non_empty(take(&mut status.current_volume_attributes_class_name)),
                underway: underway.map(|it| Modification {
                    state: ModifyState::from(it.status.as_str()),
                    target: it.target,
                }),
                conditions: Conditions(about_class),
            },
            condition_order: status
                .conditions
                .iter()
                .map(|condition| lossy(&condition.r#type))
                .collect(),
        })
    }
}

fn condition(condition: &proto::claim::Condition) -> Option<Condition> {
    Some(Condition {
        kind: std::str::from_utf8(&condition.r#type).ok()?.parse().ok()?,
        is_true: condition.status == "True",
        reason: lossy(&condition.reason),
        message: lossy(&condition.message),
        since: seconds(condition.last_transition_time),
    })
}

fn seconds(time: Option<proto::Time>) -> Option<i64> {
    time.map(|time| time.seconds).filter(|seconds| *seconds > 0)
}
