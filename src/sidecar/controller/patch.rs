//! Edits as strategic merge patches. They name only what changes, so others' conditions and unknown
//! fields stay.

use crate::model::{
    Claim, ClaimEdit, Condition, Conditions, ModifyStatus, ResizeState, ResizeStatus, Uid, Version,
    Volume, VolumeEdit, annotation,
};
use serde_json::{Value, json};

/// The API server applies such a patch only to this very object, at this version.
fn conditional_on(uid: &Uid, version: Version) -> Value {
    json!({"metadata": {"uid": uid.as_str(), "resourceVersion": version.to_string()}})
}

/// For the claim's status subresource. `now` is in RFC 3339.
pub(crate) fn claim(claim: &Claim, edit: &ClaimEdit, now: &str) -> Value {
    let mut patch = conditional_on(&claim.uid, claim.version);
    let mut conditions = ConditionPatch {
        order: claim.condition_order.clone(),
        items: Vec::new(),
        now,
    };
    if let Some(new) = &edit.resize {
        resize(&mut patch, &claim.resize, new);
        conditions.add(&claim.resize.conditions, &new.conditions);
    }
    if let Some(new) = &edit.modify {
        modify(&mut patch, &claim.modify, new);
        conditions.add(&claim.modify.conditions, &new.conditions);
    }
    conditions.finish(&mut patch);
    patch
}

pub(crate) fn volume(volume: &Volume, edit: &VolumeEdit) -> Value {
    let mut patch = conditional_on(&volume.uid, volume.version);
    match edit {
        VolumeEdit::Resize {
            capacity,
            pre_resize,
        } => {
            patch["spec"]["capacity"]["storage"] = capacity.to_string().into();
            if let Some(before) = pre_resize {
                patch["metadata"]["annotations"][annotation::PRE_RESIZE_CAPACITY] =
                    before.to_string().into();
            }
        }
        VolumeEdit::DropPreResize => {
            patch["metadata"]["annotations"][annotation::PRE_RESIZE_CAPACITY] = Value::Null
        }
        VolumeEdit::SetClass(class) => {
            patch["spec"]["volumeAttributesClassName"] = class.as_str().into()
        }
    }
    patch
}

fn resize(patch: &mut Value, old: &ResizeStatus, new: &ResizeStatus) {
    if new.capacity != old.capacity {
        patch["status"]["capacity"]["storage"] = new.capacity.to_string().into();
    }
    if new.allocated != old.allocated {
        patch["status"]["allocatedResources"]["storage"] =
            json!(new.allocated.map(|size| size.to_string()));
    }
    if new.state != old.state {
        patch["status"]["allocatedResourceStatuses"]["storage"] =
            json!(new.state.as_ref().map(ResizeState::as_ref));
    }
    if new.node_expansion_not_required != old.node_expansion_not_required {
        let value = json!(new.node_expansion_not_required.then_some("true"));
        patch["metadata"]["annotations"][annotation::NODE_EXPANSION_NOT_REQUIRED] = value;
    }
}

fn modify(patch: &mut Value, old: &ModifyStatus, new: &ModifyStatus) {
    if new.current != old.current {
        patch["status"]["currentVolumeAttributesClassName"] = json!(new.current);
    }
    if new.underway != old.underway {
        let underway = new.underway.as_ref();
        let underway = underway.map(
            |it| json!({"status": it.state.as_ref(), "targetVolumeAttributesClassName": it.target}),
        );
        patch["status"]["modifyVolumeStatus"] = json!(underway);
    }
}

struct ConditionPatch<'a> {
    order: Vec<String>,
    items: Vec<Value>,
    now: &'a str,
}

impl ConditionPatch<'_> {
    fn add(&mut self, old: &Conditions, new: &Conditions) {
        for gone in old
            .0
            .iter()
            .filter(|old| new.0.iter().all(|new| new.kind != old.kind))
        {
            self.order.retain(|name| name != gone.kind.as_str());
            self.items
                .push(json!({"type": gone.kind.as_str(), "$patch": "delete"}));
        }
        for changed in new.0.iter().filter(|new| !old.0.contains(new)) {
            if !self.order.iter().any(|name| name == changed.kind.as_str()) {
                self.order.push(changed.kind.as_str().into());
            }
            self.items.push(self.item(changed));
        }
    }

    fn item(&self, condition: &Condition) -> Value {
        let mut item = json!({
            "type": condition.kind.as_str(),
            "status": "True",
            "reason": condition.reason,
            "message": condition.message,
        });
        if condition.since.is_none() {
            item["lastTransitionTime"] = self.now.into();
        }
        if !condition.kind.is_about_size() {
            item["lastProbeTime"] = self.now.into();
        }
        item
    }

    fn finish(mut self, patch: &mut Value) {
        if self.items.is_empty() {
            return;
        }
        // The server refuses a patch whose items disagree with the order that it gives.
        self.items.sort_by_key(|item| {
            self.order
                .iter()
                .position(|name| item["type"] == *name)
                .unwrap_or(usize::MAX)
        });
        if !self.order.is_empty() {
            patch["status"]["$setElementOrder/conditions"] = self
                .order
                .iter()
                .map(|name| json!({"type": name}))
                .collect();
        }
        patch["status"]["conditions"] = self.items.into();
    }
}
