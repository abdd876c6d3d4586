//! A pod, from protobuf, as far as it uses claims.

use super::{Decode, lossy, proto};
use crate::{
    k8s::client::ApiError,
    model::{ObjectKey, Pod},
};
use bytes::Bytes;
use prost::Message;

impl Decode for Pod {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let proto::Pod { metadata, spec } = Message::decode(raw)?;
        let meta = metadata.unwrap_or_default();
        let (namespace, name) = (lossy(&meta.namespace), lossy(&meta.name));
        let volumes = spec.unwrap_or_default().volumes;
        let claims = volumes.iter().filter_map(|it| it.claim(&namespace, &name));
        Ok(Self {
            claims: claims.collect(),
            namespace,
            name,
        })
    }
}

impl proto::pod::Volume {
    /// Kubernetes names the claim of an ephemeral volume `<pod>-<volume>`.
    pub(crate) fn claim(&self, namespace: &str, pod: &str) -> Option<ObjectKey> {
        let source = self.source.as_ref()?;
        let name = match &source.persistent_volume_claim {
            Some(claim) => claim.claim_name.clone(),
            None => source.ephemeral.map(|_| format!("{pod}-{}", self.name))?,
        };
        Some(ObjectKey::new(namespace, &name))
    }
}
