//! Sends a reconcile's requests, and feeds their replies to the cache.
//! Each write needs the Term, and is conditional.

use super::{Resizer, context::Context, patch};
use crate::{
    k8s::client::{ApiError, Permit, Request, path, timestamp},
    model::{Claim, Volume},
    sidecar::plan::ApiStep,
};
use k8s_openapi::jiff::Timestamp;
use std::time::Duration;
use tracing::trace;

/// The claim's expansion waits while its class is looked for, so the search is cut short.
const FIND_CLASS_LIMIT: Duration = Duration::from_secs(5);

pub(crate) async fn send(
    context: &Context,
    permit: Permit,
    claim: &Claim,
    volume: &Volume,
    step: &ApiStep,
) -> Result<(), ApiError> {
    trace!(?step, "Sending a request");
    let Resizer { client, cache, .. } = &context.resizer;
    let term = &context.term;
    let mut is_kept = true;
    match step {
        ApiStep::ReadClaim => {
            let read = client.find(permit, path::claim(&claim.key)).await?;
            cache.lock().claim_reply(claim, read);
        }
        ApiStep::ReadVolume => {
            let read = client.find(permit, path::volume(&volume.name)).await?;
            cache.lock().volume_reply(volume, read.flatten());
        }
        ApiStep::WriteClaim(edit) => {
            let patch = patch::claim(claim, edit, &timestamp(Timestamp::now()));
            let written = client
                .write(
                    permit,
                    term,
                    Request::patch(path::claim(&claim.key) + "/status", &patch),
                )
                .await?;
            is_kept = edit.is_kept_in(&written);
            cache.lock().claim_reply(claim, Some(written));
        }
        ApiStep::WriteVolume(edit) => {
            let request = Request::patch(path::volume(&volume.name), &patch::volume(volume, edit));
            let written: Option<Volume> = client.write(permit, term, request).await?;
            is_kept = written
                .as_ref()
                .is_some_and(|written| edit.is_kept_in(written));
            cache.lock().volume_reply(volume, written);
        }
        ApiStep::FindClass(name) => {
            let path = path::object(&path::classes(cache.lock().class_version()), name);
            let found = tokio::time::timeout(FIND_CLASS_LIMIT, client.find(permit, path)).await;
            match found
                .map_err(|_| ApiError::Unreachable("the class API does not answer".into()))?
            {
                Ok(Some(class)) => cache.lock().set_class(name, Some(class)),
                Err(error) if error.is_transient() => return Err(error),
                // Without `get`, the cache is the best that there is.
                Ok(None) | Err(_) => {}
            }
        }
    }
    if is_kept {
        Ok(())
    } else {
        Err(ApiError::NotKept)
    }
}

/// What the step does to a claim, for the message of its failure.
pub(crate) fn describe(step: &ApiStep) -> &'static str {
    match step {
        ApiStep::ReadClaim => "reading",
        ApiStep::ReadVolume => "reading the volume of",
        ApiStep::FindClass(_) => "reading the class of",
        ApiStep::WriteClaim(_) => "updating",
        ApiStep::WriteVolume(_) => "updating the volume of",
    }
}
