//! The one writer of claims and volumes. Each write needs the Term, is conditional, and feeds its reply to the cache.

use super::{
    ApiError, Client, SharedCache,
    client::{Call, claim_path, volume_path},
    patch,
    wire::Object,
};
use crate::{
    election::{Deposed, Term},
    model::{Claim, ClaimEdit, Volume, VolumeEdit},
};
use bytes::Bytes;
use k8s_openapi::jiff::Timestamp;
use std::{sync::Arc, time::Instant};

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Deposed(#[from] Deposed),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the API server accepted the write but did not keep it; an admission webhook may be undoing it")]
    NotKept,
}

#[derive(Clone)]
pub struct Writer {
    pub client: Client,
    pub cache: SharedCache,
    pub term: Term,
}

impl Writer {
    pub async fn claim(&self, claim: &Arc<Claim>, edit: &ClaimEdit) -> Result<Arc<Claim>, WriteError> {
        self.client.throttle().take().await;
        // A claim that is edited more often than the throttle lets us through would otherwise conflict for ever.
        let newer = self.cache.lock().claim(&claim.key).cloned();
        let newer = newer.filter(|newer| newer.version > claim.version && newer.differs_only_in_version(claim));
        let claim = newer.as_ref().unwrap_or(claim);

        let call = Call::patch(claim_path(&claim.key) + "/status", &patch::claim(claim, edit, &now()));
        let written = Arc::new(Claim::decode(send(&self.client, &self.term, call).await?)?);
        self.cache.lock().claim_reply(&claim.key, claim.version, Some(written.clone()));
        if edit.is_kept_in(&written) { Ok(written) } else { Err(WriteError::NotKept) }
    }

    pub async fn volume(&self, volume: &Volume, edit: &VolumeEdit) -> Result<(), WriteError> {
        self.client.throttle().take().await;
        let call = Call::patch(volume_path(&volume.name), &patch::volume(volume, edit));
        let written = <Option<Volume>>::decode(send(&self.client, &self.term, call).await?)?;
        let kept = written.as_ref().is_some_and(|written| edit.is_kept_in(written));
        self.cache.lock().volume_reply(volume, written);
        if kept { Ok(()) } else { Err(WriteError::NotKept) }
    }

    /// Reads the volume and then the claim, so that the claim is never the older of the two.
    pub async fn reread(&self, claim: &Claim, volume: &Volume) -> Result<Option<Arc<Claim>>, ApiError> {
        let current = self.client.volume(&volume.name).await?;
        self.cache.lock().volume_reply(volume, current);
        let current = self.client.claim(&claim.key).await?.map(Arc::new);
        self.cache.lock().claim_reply(&claim.key, claim.version, current.clone());
        Ok(current)
    }
}

/// The fence for everything that changes the cluster, but the Lease.
pub(super) async fn send(client: &Client, term: &Term, call: Call) -> Result<Bytes, WriteError> {
    client.exchange(call, || Ok(term.check(Instant::now())?)).await
}

/// The time as Kubernetes writes it.
pub(super) fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
