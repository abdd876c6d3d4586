//! What an object's metadata says of who made it and who manages it.

use super::json;
use crate::model::{Uid, text};
use serde_json::Value;
use std::{collections::BTreeMap, ops::Deref};

const MAX_NAME: usize = 253;

/// As [`text::tidy`], for what should be an object's name.
pub(super) fn tidy_name(name: &str) -> String {
    text::within(name, MAX_NAME)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owners: Vec<Owner>,
    pub field_managers: Vec<FieldManager>,
    /// In Unix seconds.
    pub created: Option<i64>,
    pub is_being_deleted: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: Uid,
}

/// One entry of `managedFields`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldManager {
    pub name: String,
    /// When it last changed a field, in Unix seconds.
    pub time: Option<i64>,
    pub is_of_status: bool,
    /// It applies on the server.
    pub is_apply: bool,
    /// In JSON.
    pub fields: String,
}

/// The sidecar reads no labels or owners, so they are not a part of the object's own type.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct WithMetadata<T> {
    pub object: T,
    pub metadata: Metadata,
}

impl<T> Deref for WithMetadata<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl Metadata {
    pub(crate) fn from_json(metadata: &Value) -> Self {
        let owner = |owner: &Value| Owner {
            kind: json::text(&owner["kind"]).into(),
            name: json::text(&owner["name"]).into(),
            uid: Uid::new(json::text(&owner["uid"])),
        };
        let manager = |entry: &Value| FieldManager {
            name: json::text(&entry["manager"]).into(),
            time: None,
            is_of_status: entry["subresource"] == "status",
            is_apply: entry["operation"] == "Apply",
            fields: entry["fieldsV1"].to_string(),
        };
        let list = |field| json::items(&metadata[field]).iter();
        Self {
            labels: json::strings(&metadata["labels"]),
            annotations: json::strings(&metadata["annotations"]),
            owners: list("ownerReferences").map(owner).collect(),
            field_managers: list("managedFields").map(manager).collect(),
            created: None,
            is_being_deleted: metadata["deletionTimestamp"].is_string(),
        }
    }

    /// The field managers of everything but the status.
    pub(crate) fn writers(&self) -> impl Iterator<Item = &FieldManager> {
        self.field_managers.iter().filter(|it| !it.is_of_status)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

impl FieldManager {
    /// Whether it has set a field of this name, at any depth.
    pub(crate) fn owns(&self, field: &str) -> bool {
        self.fields.contains(&format!("\"f:{field}\""))
    }

    pub(crate) fn owns_spec(&self) -> bool {
        self.fields.contains(r#""f:spec":{""#)
    }
}
