//! Reads the lists and maps of an object that is held as plain JSON. A field of another type counts as absent.

pub(crate) use crate::model::json::{remove, text};
use serde_json::Value;
use std::collections::BTreeMap;

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A map of strings, such as labels.
pub(crate) fn strings(value: &Value) -> BTreeMap<String, String> {
    let entries = value.as_object().into_iter().flatten();
    entries
        .map(|(key, value)| (key.clone(), text(value).into()))
        .collect()
}
