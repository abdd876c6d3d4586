//! Reads and builds Kubernetes objects as JSON.

use serde_json::Value;

pub const PRE_RESIZE: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
pub const NO_NODE_STEP: &str = "volume.kubernetes.io/node-expansion-not-required";

/// A JSON merge patch, applied here.
pub fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else {
        return *target = patch.clone();
    };
    for (key, value) in fields {
        match (value, target.as_object_mut()) {
            (Value::Null, Some(object)) => drop(object.remove(key)),
            _ => merge(&mut target[key], value),
        }
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn request(claim: &Value) -> &str {
    text(&claim["spec"]["resources"]["requests"]["storage"])
}

pub fn capacity(claim: &Value) -> &str {
    text(&claim["status"]["capacity"]["storage"])
}

pub fn allocated(claim: &Value) -> &str {
    text(&claim["status"]["allocatedResources"]["storage"])
}

pub fn state(claim: &Value) -> &str {
    text(&claim["status"]["allocatedResourceStatuses"]["storage"])
}

pub fn volume_capacity(volume: &Value) -> &str {
    text(&volume["spec"]["capacity"]["storage"])
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn conditions(claim: &Value) -> Vec<&str> {
    items(&claim["status"]["conditions"])
        .iter()
        .map(|condition| text(&condition["type"]))
        .collect()
}

pub fn condition<'a>(claim: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&claim["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind)
}

pub fn awaits_node(claim: &Value) -> bool {
    condition(claim, "FileSystemResizePending").is_some()
}

/// A whole quantity in binary notation, which is all that the soak uses.
pub fn bytes(quantity: &str) -> i64 {
    let units = ["Ki", "Mi", "Gi", "Ti"].into_iter().zip(1..);
    let mut scaled = units.filter_map(|(unit, power)| {
        Some(quantity.strip_suffix(unit)?.parse::<i64>().ok()? << (10 * power))
    });
    scaled
        .next()
        .or(quantity.parse().ok())
        .unwrap_or_else(|| panic!("{quantity:?} is no binary quantity"))
}
