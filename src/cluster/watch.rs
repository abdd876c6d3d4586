//! Lists and watches claims and volumes in protobuf, which kube-runtime's watcher cannot read.

use super::{
    ApiError, Client, Permission, Retries, WATCH_SECONDS,
    client::{Call, escape, namespaced},
    wire::{Name, Object, Reader},
};
use crate::{
    decide::Backoff,
    model::ClaimKey,
    telemetry::{Concern, Health},
};
use bytes::Bytes;
use std::convert::Infallible;
use std::time::Instant;
use tracing::warn;

const PAGE_SIZE: u32 = 500;

#[derive(Debug)]
pub enum Change<T> {
    /// A list begins. Whatever it does not mention before `Listed` is gone.
    Listing,
    Listed,
    Put(Name, T),
    /// Deleted, or beyond understanding.
    Gone(Name),
}

/// Reports every change to a resource, or to `only` one object of it, for good.
pub async fn follow<T: Object>(
    client: &Client,
    health: &Health,
    concern: Concern,
    only: Option<&ClaimKey>,
    mut apply: impl FnMut(Change<T>),
) -> Infallible {
    let path = collection::<T>(only.map(ClaimKey::namespace), only.map(ClaimKey::name));
    let (mut version, mut retries, mut first) = (None, Retries::default(), true);
    loop {
        let started = Instant::now();
        let (verb, result) = match &mut version {
            Some(version) => ("watch", watch(client, &path, version, &mut apply, || health.clear(concern)).await),
            None => {
                apply(Change::Listing);
                let listed = pages(client, &path, first, |raw| report(raw, &mut apply)).await;
                let listed = listed.map(|at| version = Some(at)).inspect(|()| apply(Change::Listed));
                first &= listed.is_err();
                ("list", listed)
            }
        };
        let lasted = verb == "watch" && retries.reset_if_lasted(started);
        match result {
            Ok(()) if lasted || verb == "list" => continue,
            Ok(()) => {}
            Err(error) if error.code() == Some(410) => version = None,
            Err(error) => {
                // A server that was away may have been restored to versions below ours, which a watch cannot tell.
                version.take_if(|_| retries.failures() > 0 && !error.is_forbidden());
                if retries.failures() > 0 || !error.is_transient() {
                    health.report(concern, Permission::core(verb, T::RESOURCE).explain(&error));
                }
            }
        }
        retries.wait(Backoff::API).await;
    }
}

/// Passes on every object in a namespace, or in all of them, once.
pub async fn list<T: Object>(
    client: &Client,
    namespace: Option<&str>,
    mut each: impl FnMut(T),
) -> Result<(), ApiError> {
    let path = collection::<T>(namespace, None);
    let mut put = |change| {
        if let Change::Put(_, object) = change {
            each(object);
        }
    };
    pages(client, &path, false, |raw| report(raw, &mut put)).await.map(drop)
}

/// A path that is ready for more of a query.
fn collection<T: Object>(namespace: Option<&str>, name: Option<&str>) -> String {
    let path = namespace.map_or_else(|| format!("/api/v1/{}", T::RESOURCE), |it| namespaced(it, T::RESOURCE));
    let selector = name.map(|name| format!("fieldSelector=metadata.name%3D{}&", escape(name)));
    format!("{path}?{}", selector.unwrap_or_default())
}

/// With `any_version` the server answers from its cache, unpaged. A later list must not go back in time that way.
async fn pages(
    client: &Client,
    path: &str,
    any_version: bool,
    mut each: impl FnMut(Bytes),
) -> Result<String, ApiError> {
    let mut from = if any_version { "&resourceVersion=0".to_owned() } else { String::new() };
    loop {
        client.throttle().take().await;
        let chunks = client.open(Call::get(format!("{path}limit={PAGE_SIZE}{from}")), || Ok::<_, ApiError>(())).await?;
        let page = Reader::new(chunks).list(&mut each).await?;
        if page.continue_token.is_empty() {
            return Ok(page.version);
        }
        from = format!("&continue={}", escape(&page.continue_token));
    }
}

async fn watch<T: Object>(
    client: &Client,
    path: &str,
    version: &mut String,
    apply: &mut impl FnMut(Change<T>),
    opened: impl FnOnce(),
) -> Result<(), ApiError> {
    let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}");
    let call = Call::get(format!("{path}{query}&resourceVersion={}", escape(version)));
    let mut events = Reader::new(client.open(call, || Ok::<_, ApiError>(())).await?);
    opened();
    while let Some((kind, raw)) = events.event().await? {
        let name = Name::decode(raw.clone())?;
        *version = name.version.to_string();
        match kind.as_str() {
            "ADDED" | "MODIFIED" => apply(decode(name, raw)),
            "DELETED" => apply(Change::Gone(name)),
            _ => {}
        }
    }
    Ok(())
}

fn report<T: Object>(raw: Bytes, apply: &mut impl FnMut(Change<T>)) {
    match Name::decode(raw.clone()) {
        Ok(name) => apply(decode(name, raw)),
        Err(error) => warn!(resource = T::RESOURCE, %error, "Skipping an object that has no readable name"),
    }
}

/// One bad object must not stop the others.
fn decode<T: Object>(name: Name, raw: Bytes) -> Change<T> {
    match T::decode(raw) {
        Ok(object) => Change::Put(name, object),
        Err(error) => {
            warn!(resource = T::RESOURCE, namespace = name.namespace, name = name.name, %error, "Skipping an unreadable object");
            Change::Gone(name)
        }
    }
}
