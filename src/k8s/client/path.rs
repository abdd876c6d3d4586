//! The paths of the API.

use crate::model::ObjectKey;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(crate) const CLAIMS: &str = "persistentvolumeclaims";
pub(crate) const VOLUMES: &str = "persistentvolumes";
pub(crate) const SECRETS: &str = "secrets";
pub(crate) const CLASS_GROUP: &str = "storage.k8s.io";
pub(crate) const CLASSES: &str = "volumeattributesclasses";
/// The versions of the class API, in order of preference.
pub(crate) const CLASS_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Names come from annotations and the command line too, so they must not be able to add to a path.
pub(crate) fn escape(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

/// A collection of the core group, in one namespace or in the whole cluster.
pub(crate) fn core(namespace: Option<&str>, resource: &str) -> String {
    match namespace {
        Some(namespace) => format!("/api/v1/namespaces/{}/{resource}", escape(namespace)),
        None => format!("/api/v1/{resource}"),
    }
}

pub(crate) fn object(collection: &str, name: &str) -> String {
    format!("{collection}/{}", escape(name))
}

pub(crate) fn claim(key: &ObjectKey) -> String {
    object(&core(Some(key.namespace()), CLAIMS), key.name())
}

pub(crate) fn volume(name: &str) -> String {
    object(&core(None, VOLUMES), name)
}

pub(crate) fn secret(namespace: &str, name: &str) -> String {
    object(&core(Some(namespace), SECRETS), name)
}

pub(crate) fn node(name: &str) -> String {
    object(&core(None, "nodes"), name)
}

pub(crate) fn classes(version: &str) -> String {
    format!("/apis/{CLASS_GROUP}/{version}/{CLASSES}")
}
