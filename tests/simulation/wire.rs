//! Claims and volumes as the API server encodes them, and the patches that it applies to them.

use bytes::Bytes;
use csi_resizer::model::{
    Claim, Condition, ConditionKind, Modification, ModifyState, Quantity, ResizeState, Uid,
    Version, Volume, annotation,
};
use prost::Message;
use serde_json::Value;
use testbed::objects::{items, text};

#[allow(dead_code, clippy::large_enum_variant)]
mod kubernetes {
    include!(concat!(env!("OUT_DIR"), "/kubernetes.rs"));
}

#[allow(dead_code)]
pub mod proto {
    pub(crate) use super::kubernetes::*;
    include!(concat!(env!("OUT_DIR"), "/sizing.rs"));
}

/// One object, as the body of a reply.
pub fn envelope(raw: Bytes) -> Bytes {
    [b"k8s\0", &proto::Envelope { raw }.encode_to_vec()[..]]
        .concat()
        .into()
}

pub fn list(version: u64, objects: impl Iterator<Item = Bytes>) -> Bytes {
    let mut raw = Vec::new();
    let meta = proto::ListMeta {
        resource_version: version.to_string(),
        ..Default::default()
    };
    prost::encoding::message::encode(1, &meta, &mut raw);
    objects.for_each(|object| prost::encoding::bytes::encode(2, &object, &mut raw));
    envelope(raw.into())
}

pub fn modified(raw: Bytes) -> Bytes {
    event("MODIFIED", raw)
}

pub fn event(kind: &str, raw: Bytes) -> Bytes {
    let object = Some(proto::watch_event::Object { raw: envelope(raw) });
    let event = proto::WatchEvent {
        r#type: kind.into(),
        object,
    }
    .encode_to_vec();
    [&(event.len() as u32).to_be_bytes(), &event[..]]
        .concat()
        .into()
}

/// A class with no parameters. It does for any object of which only the name is read.
pub fn named(name: &str) -> Bytes {
    let meta = proto::named::Meta {
        name: bytes(name),
        resource_version: "1".into(),
        ..Default::default()
    };
    proto::Class {
        metadata: Some(meta),
        driver_name: crate::fixtures::DRIVER.into(),
        parameters: vec![entry("name", name)],
    }
    .encode_to_vec()
    .into()
}

pub fn claim(claim: &Claim) -> Bytes {
    let (resize, modify) = (&claim.resize, &claim.modify);
    let condition = |it: &Condition| proto::claim::Condition {
        r#type: bytes(it.kind.as_str()),
        status: bytes("True"),
        last_transition_time: Some(proto::Time { seconds: 1 }),
        reason: bytes(&it.reason),
        message: bytes(&it.message),
    };
    let underway = |it: &Modification| proto::claim::Modification {
        target: it.target.clone(),
        status: it.state.as_ref().into(),
    };
    let mark = resize
        .node_expansion_not_required
        .then_some(annotation::NODE_EXPANSION_NOT_REQUIRED);
    let claim = proto::Claim {
        metadata: meta(
            claim.key.namespace(),
            claim.key.name(),
            &claim.uid,
            claim.version,
            mark,
        ),
        spec: Some(proto::claim::Spec {
            resources: Some(proto::claim::Resources {
                requests: storage(Some(claim.request)),
            }),
            volume_name: claim.volume.clone(),
            storage_class_name: claim.storage_class.clone().unwrap_or_default(),
            volume_attributes_class_name: claim.attributes_class.clone().unwrap_or_default(),
            ..Default::default()
        }),
        status: Some(proto::claim::Status {
            phase: "Bound".into(),
            capacity: storage(Some(resize.capacity)),
            conditions: resize
                .conditions
                .0
                .iter()
                .chain(&modify.conditions.0)
                .map(condition)
                .collect(),
            allocated_resources: storage(resize.allocated),
            allocated_resource_statuses: resize
                .state
                .iter()
                .map(|it| entry("storage", it.as_ref()))
                .collect(),
            current_volume_attributes_class_name: modify.current.clone().unwrap_or_default(),
            modify_volume_status: modify.underway.as_ref().map(underway),
        }),
    };
    claim.encode_to_vec().into()
}

pub fn volume(volume: &Volume) -> Bytes {
    let to = volume.claim.as_ref().unwrap();
    let csi = proto::source::Csi {
        driver: volume.driver.to_string(),
        volume_handle: volume.name.to_string(),
        ..Default::default()
    };
    let spec = proto::volume::Spec {
        capacity: storage(Some(volume.capacity)),
        source: Some(proto::Source {
            kind: Some(proto::source::Kind::Csi(csi)),
        }),
        access_modes: vec!["ReadWriteOnce".into()],
        claim_ref: Some(proto::volume::ClaimRef {
            namespace: to.key.namespace().into(),
            name: to.key.name().into(),
            uid: to.uid.as_str().into(),
        }),
        volume_attributes_class_name: volume.class.as_deref().unwrap_or_default().into(),
        ..Default::default()
    };
    let mark = volume.pre_resize.then_some(annotation::PRE_RESIZE_CAPACITY);
    let metadata = meta("", &volume.name, &volume.uid, volume.version, mark);
    proto::Volume {
        metadata,
        spec: Some(spec),
    }
    .encode_to_vec()
    .into()
}

pub fn patch_claim(Claim { resize, modify, .. }: &mut Claim, patch: &Value) {
    let status = &patch["status"];
    set(
        &mut resize.capacity,
        status["capacity"].get("storage"),
        |it| quantity(it).unwrap(),
    );
    set(
        &mut resize.allocated,
        status["allocatedResources"].get("storage"),
        quantity,
    );
    set(
        &mut resize.state,
        status["allocatedResourceStatuses"].get("storage"),
        |it| it.as_str().map(ResizeState::from),
    );
    let mark = patch["metadata"]["annotations"].get(annotation::NODE_EXPANSION_NOT_REQUIRED);
    set(
        &mut resize.node_expansion_not_required,
        mark,
        Value::is_string,
    );
    set(
        &mut modify.current,
        status.get("currentVolumeAttributesClassName"),
        |it| it.as_str().map(String::from),
    );
    set(
        &mut modify.underway,
        status.get("modifyVolumeStatus"),
        |it| {
            let state = ModifyState::from(it["status"].as_str()?);
            Some(Modification {
                target: text(&it["targetVolumeAttributesClassName"]).into(),
                state,
            })
        },
    );
    for item in items(&status["conditions"]) {
        let kind: ConditionKind = text(&item["type"]).parse().ok().unwrap();
        let conditions = if kind.is_about_size() {
            &mut resize.conditions
        } else {
            &mut modify.conditions
        };
        match item["$patch"].as_str() {
            Some(_) => conditions.remove(kind),
            None => conditions.set(kind, text(&item["reason"]), text(&item["message"])),
        }
    }
}

pub fn patch_volume(volume: &mut Volume, patch: &Value) {
    let mark = patch["metadata"]["annotations"].get(annotation::PRE_RESIZE_CAPACITY);
    set(&mut volume.pre_resize, mark, Value::is_string);
    set(
        &mut volume.capacity,
        patch["spec"]["capacity"].get("storage"),
        |it| quantity(it).unwrap(),
    );
    set(
        &mut volume.class,
        patch["spec"].get("volumeAttributesClassName"),
        |it| it.as_str().map(Into::into),
    );
}

fn set<T>(field: &mut T, value: Option<&Value>, parse: impl FnOnce(&Value) -> T) {
    if let Some(value) = value {
        *field = parse(value);
    }
}

fn quantity(value: &Value) -> Option<Quantity> {
    value.as_str().map(|text| text.parse().unwrap())
}

fn meta(
    namespace: &str,
    name: &str,
    uid: &Uid,
    version: Version,
    annotation: Option<&str>,
) -> Option<proto::ObjectMeta> {
    Some(proto::ObjectMeta {
        name: name.into(),
        namespace: namespace.into(),
        uid: uid.as_str().into(),
        resource_version: version.to_string(),
        annotations: annotation
            .map(|key| entry(key, "true"))
            .into_iter()
            .collect(),
        ..Default::default()
    })
}

fn storage(size: Option<Quantity>) -> Vec<proto::Amount> {
    let amount = |size: Quantity| proto::Amount {
        resource: bytes("storage"),
        quantity: Some(proto::amount::Quantity {
            text: size.to_string(),
        }),
    };
    size.map(amount).into_iter().collect()
}

pub fn entry(key: &str, value: &str) -> proto::Entry {
    proto::Entry {
        key: bytes(key),
        value: bytes(value),
    }
}

pub fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}
