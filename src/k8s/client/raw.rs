//! An object for `kube::Api` that is kept as it came. k8s-openapi's own type would drop the fields
//! of a newer Kubernetes on a write, and fail a whole list on one odd value, such as a time late in
//! the year 9999.

use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use std::{borrow::Cow, marker::PhantomData};

#[derive(Clone, Debug)]
pub(crate) struct Raw<K> {
    pub json: Value,
    /// Only what tells it from other objects and versions.
    metadata: ObjectMeta,
    kind: PhantomData<K>,
}

impl<K> From<Value> for Raw<K> {
    fn from(json: Value) -> Self {
        let field = |name| json["metadata"][name].as_str().map(String::from);
        let metadata = ObjectMeta {
            namespace: field("namespace"),
            name: field("name"),
            uid: field("uid"),
            resource_version: field("resourceVersion"),
            ..ObjectMeta::default()
        };
        Self {
            json,
            metadata,
            kind: PhantomData,
        }
    }
}

impl<'de, K> Deserialize<'de> for Raw<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Value::Object(Deserialize::deserialize(deserializer)?).into())
    }
}

impl<K> Serialize for Raw<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

impl<K: Resource> Resource for Raw<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(of: &K::DynamicType) -> Cow<'_, str> {
        K::kind(of)
    }

    fn group(of: &K::DynamicType) -> Cow<'_, str> {
        K::group(of)
    }

    fn version(of: &K::DynamicType) -> Cow<'_, str> {
        K::version(of)
    }

    fn plural(of: &K::DynamicType) -> Cow<'_, str> {
        K::plural(of)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
