//! Sends the edits of claims.

use super::plan::Edit;
use crate::{
    ctl::{cluster::AT_ONCE, terminal},
    k8s::client::{ApiError, Client, Raw, Retry, path},
    model::{Claim, Version},
    sizing::{WithMetadata, annotation, guard::GROWN, manager::ownership, read::patch_params},
};
use futures::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

const RACES: u32 = 5;

#[derive(Debug, thiserror::Error)]
pub(crate) enum EditError {
    #[error("the API server refuses the edit: {0}")]
    Refused(#[from] ApiError),
    #[error("someone else has edited it since the plan was made")]
    Overtaken,
}

/// Returns each one's refusal, if it has one.
pub(crate) async fn try_all(client: &Client, edits: &[&Edit]) -> Vec<Option<String>> {
    let mut replies = stream::iter(edits)
        .map(|edit| send(client, edit, true))
        .buffered(AT_ONCE);
    let mut refusals = Vec::new();
    while let Some(reply) = replies.next().await {
        refusals.push(reply.err().map(|error| error.to_string()));
        terminal::count("Checked", refusals.len(), edits.len());
    }
    refusals
}

/// The first few go one by one, and each success lets more go at once. So an early failure reaches
/// few claims. After a failure no further edit begins.
pub(crate) async fn apply<'a>(
    client: &Client,
    edits: &[&'a Edit],
    mut edited: impl FnMut(&'a Edit),
) -> Result<(), (&'a Edit, EditError)> {
    let mut waiting = edits.iter().copied();
    let mut under_way = FuturesUnordered::new();
    let mut successes = 0;
    let mut outcome = Ok(());
    loop {
        while outcome.is_ok()
            && under_way.len() < AT_ONCE.min(1 + successes / 4)
            && let Some(edit) = waiting.next()
        {
            under_way.push(async move { (edit, send(client, edit, false).await) });
        }
        match under_way.next().await {
            None => return outcome,
            Some((edit, Ok(()))) => {
                successes += 1;
                edited(edit);
            }
            Some((edit, Err(error))) => outcome = outcome.and(Err((edit, error))),
        }
    }
}

/// The edit holds only while the claim asks for what it did when the plan was made. Other changes,
/// such as a resizer's to the status, do not matter.
async fn send(client: &Client, edit: &Edit, dry_run: bool) -> Result<(), EditError> {
    let mut retry = Retry::default();
    let mut version = edit.claim.version;
    loop {
        let sent = Instant::now();
        let error = match attempt(client, edit, version, dry_run).await {
            Ok(None) => return Ok(()),
            Ok(Some(newer)) => {
                version = newer;
                continue;
            }
            Err(EditError::Refused(error)) => error,
            Err(overtaken) => return Err(overtaken),
        };
        // A conflict with no change to the claim is one over a quota's status.
        if !may_pass(&error, retry, 409) {
            return Err(error.into());
        }
        sleep(retry.failed(&error, sent)).await;
    }
}

/// Returns the version to try next, if the claim has changed in a way that does not matter.
async fn attempt(
    client: &Client,
    edit: &Edit,
    version: Version,
    dry_run: bool,
) -> Result<Option<Version>, EditError> {
    let planned = &edit.claim;
    let claims = client.api::<Raw<PersistentVolumeClaim>>(Some(planned.key.namespace()));
    let patch = Patch::Merge(patch(edit, version));
    let sent = claims
        .patch(planned.key.name(), &patch_params(dry_run), &patch)
        .await;
    let conflict = match sent.map_err(ApiError::from) {
        Ok(_) => return Ok(None),
        Err(error) if error.is_conflict() => error,
        Err(error) => return Err(error.into()),
    };
    let now: Option<Claim> = client.read(path::claim(&planned.key)).await?;
    let now = now
        .filter(|now| now.uid == planned.uid)
        .ok_or(EditError::Overtaken)?;
    let wish = |claim: &Claim| (claim.request, claim.attributes_class.clone());
    match wish(&now) {
        // An earlier attempt has landed, though its reply was lost.
        it if it == wish(&edit.edited()) => Ok(None),
        it if it != wish(planned) => Err(EditError::Overtaken),
        _ if now.version == version => Err(conflict.into()),
        _ => Ok(Some(now.version)),
    }
}

/// Lets go of what this run's edit has taken from the claim's applier, or an earlier run's.
pub(crate) async fn release(client: &Client, claim: &Claim) -> Result<(), ApiError> {
    let claims = client.api::<Raw<PersistentVolumeClaim>>(Some(claim.key.namespace()));
    let attempt = async || {
        let now: Option<WithMetadata<Claim>> = client.read(path::claim(&claim.key)).await?;
        let entry =
            now.and_then(|it| Some((it.version, ownership::entry_to_release(&it.metadata)?)));
        let Some((version, entry)) = entry else {
            return Ok(());
        };
        let operations = serde_json::from_value(ownership::release(&claim.uid, version, entry));
        let patch =
            Patch::<()>::Json(operations.map_err(|it| ApiError::Malformed(it.to_string()))?);
        claims
            .patch(claim.key.name(), &patch_params(false), &patch)
            .await?;
        Ok(())
    };
    let mut retry = Retry::default();
    loop {
        let sent = Instant::now();
        match attempt().await {
            Err(error) if may_pass(&error, retry, 422) => sleep(retry.failed(&error, sent)).await,
            result => return result,
        }
    }
}

/// A refusal with the code `race` is tried a few times more.
fn may_pass(error: &ApiError, retry: Retry, race: u16) -> bool {
    let is_race = error.code() == Some(race) && retry.failures() < RACES;
    (error.is_transient() || is_race) && !retry.has_lasted()
}

/// Size and class go together, so that a driver can make one change of the two.
fn patch(edit: &Edit, version: Version) -> Value {
    let mut patch = json!({"metadata": {"uid": edit.claim.uid.as_str(), "resourceVersion": version.to_string()}});
    if let Some(size) = edit.size() {
        patch["spec"]["resources"]["requests"]["storage"] = size.to_string().into();
        if let Some(mark) = &edit.mark {
            patch["metadata"]["labels"][GROWN] = mark.as_str().into();
        }
    }
    if let Some(class) = &edit.class {
        patch["spec"]["volumeAttributesClassName"] = json!(class);
    }
    if edit.is_tenfold() {
        patch["metadata"]["annotations"][annotation::ALLOWED_SIZE] =
            edit.new_request().to_string().into();
    }
    patch
}
