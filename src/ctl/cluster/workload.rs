//! A Deployment or a StatefulSet, as far as its pods name claims.

use crate::{
    k8s::client::{
        ApiError,
        wire::{Decode, Identity},
    },
    model::ObjectKey,
    sizing::{Metadata, policy::is_setting, read::proto},
};
use bytes::Bytes;
use prost::Message;

#[derive(Clone, Debug)]
pub(crate) struct Workload {
    pub key: ObjectKey,
    /// Those in its pod template, which leaves out a StatefulSet's own.
    pub claims: Vec<ObjectKey>,
    /// Whether the autoscaler's annotations are on it, and on its pod template.
    pub has_settings: bool,
    pub pods_have_settings: bool,
}

impl Decode for Workload {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let key = Identity::decode(raw.clone())?.key();
        let template = proto::Workload::decode(raw.clone())?
            .spec
            .unwrap_or_default()
            .template;
        let volumes = proto::Pod::decode(template.clone())?
            .spec
            .unwrap_or_default()
            .volumes;
        let sources = volumes
            .into_iter()
            .filter_map(|it| it.source?.persistent_volume_claim);
        let has_settings =
            |raw| Metadata::decode(raw).map(|it| it.annotations.keys().any(|key| is_setting(key)));
        Ok(Self {
            claims: sources
                .map(|it| ObjectKey::new(key.namespace(), &it.claim_name))
                .collect(),
            has_settings: has_settings(raw)?,
            pods_have_settings: has_settings(template)?,
            key,
        })
    }
}

/// The path of the Deployments or the StatefulSets of a namespace, or of all.
pub(crate) fn collection(resource: &str, namespace: Option<&str>) -> String {
    let within = namespace.map(|it| format!("namespaces/{it}/"));
    format!("/apis/apps/v1/{}{resource}", within.unwrap_or_default())
}
