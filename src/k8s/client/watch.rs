//! Lists and watches in protobuf, an object at a time. kube-runtime's watcher reads only JSON, a
//! page at a time, which costs both ends far more.

use super::{
    ApiError, Client, Request, Retry,
    path::escape,
    wire::{Decode, Identity, ListReader, Reader},
};
use crate::model::{Priority, Version};
use async_stream::{stream, try_stream};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use kube_runtime::watcher::Event;
use std::{pin::pin, time::Duration};
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

const PAGE_SIZE: u32 = 500;
/// A watch that ends sooner has failed, or it would be repeated without a pause.
pub(crate) const SHORTEST_WATCH: Duration = Duration::from_secs(1);

/// The objects at a path.
#[derive(Clone, Debug)]
pub(crate) struct Collection {
    pub path: String,
    /// A field selector, or nothing.
    pub fields: String,
    /// A label selector, or nothing.
    pub labels: String,
}

/// An object, with its content if that could be decoded. One bad object must not stop the others.
#[derive(Clone, Debug)]
pub struct Item<T> {
    pub identity: Identity,
    pub content: Option<T>,
}

#[derive(Debug)]
pub enum Update<T> {
    Event(Event<Item<T>>),
    /// A watch is open, so all is well.
    Watching,
    /// A failure that is more than a blip. It will be tried again.
    Failing {
        verb: &'static str,
        error: ApiError,
    },
}

impl Collection {
    pub(crate) fn all(path: String) -> Self {
        Self {
            path,
            fields: String::new(),
            labels: String::new(),
        }
    }

    fn request(&self, query: &str) -> Request {
        let selectors: String = [("field", &self.fields), ("label", &self.labels)]
            .into_iter()
            .filter(|(_, selector)| !selector.is_empty())
            .map(|(kind, selector)| format!("&{kind}Selector={}", escape(selector)))
            .collect();
        Request::get(format!("{}?{query}{selectors}", self.path))
    }
}

impl<T: Decode> Decode for Item<T> {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let content = T::decode(raw.clone());
        let known = content.as_ref().ok().and_then(T::identity);
        let identity = known.map_or_else(|| Identity::decode(raw), Ok)?;
        let content = content.inspect_err(|error| {
            let Identity {
                namespace, name, ..
            } = &identity;
            warn!(namespace, name, %error, "Skipping an unreadable object");
        });
        Ok(Self {
            content: content.ok(),
            identity,
        })
    }
}

/// Lists a collection and then follows it, for good. The first list may come from the server's cache.
pub(crate) fn watcher<T: Decode>(
    client: Client,
    collection: Collection,
) -> impl Stream<Item = Update<T>> {
    follow(client, collection, Position::default())
}

/// As [`watcher`], for a caller that must see an edit that was just made.
pub(crate) fn live_watcher<T: Decode>(
    client: Client,
    collection: Collection,
) -> impl Stream<Item = Update<T>> {
    follow(client, collection, Position::live())
}

fn follow<T: Decode>(
    client: Client,
    collection: Collection,
    mut position: Position,
) -> impl Stream<Item = Update<T>> {
    stream! {
        let mut retry = Retry::default();
        loop {
            let mut failed_since = Instant::now();
            let verb = if position.version.is_some() { "watch" } else { "list" };
            let mut failure = None;
            let mut opened = None;
            let updates = advance(&client, &collection, &mut position);
            for await update in updates {
                match update {
                    Ok(update) => {
                        if matches!(update, Update::Watching) {
                            opened = Some(Instant::now());
                        }
                        yield update;
                    }
                    Err(error) => failure = Some(error),
                }
            }
            match opened {
                Some(opened) if opened.elapsed() >= SHORTEST_WATCH => {
                    retry.reset();
                    failed_since = Instant::now();
                }
                Some(_) => failure = failure.or(Some(ended_early())),
                None => {}
            }
            let Some(error) = failure else { continue };
            debug!(path = collection.path, verb, %error, "A list or watch failed");
            let wait = retry.failed(&error, failed_since);
            position.after_failure(&error, retry);
            if error.code() != Some(410) && retry.should_report(&error) {
                yield Update::Failing { verb, error };
            }
            sleep(wait).await;
        }
    }
}

pub(crate) fn ended_early() -> ApiError {
    ApiError::Unreachable("the watch ended early".into())
}

/// Passes on every object of a collection, once.
pub(crate) async fn list<T: Decode>(
    client: &Client,
    collection: &Collection,
    mut each: impl FnMut(T),
) -> Result<(), ApiError> {
    let mut position = Position::live();
    let mut updates = pin!(relist(client, collection, &mut position));
    while let Some(update) = updates.next().await {
        if let Update::Event(Event::InitApply(Item {
            content: Some(object),
            ..
        })) = update?
        {
            each(object);
        }
    }
    Ok(())
}

/// How far a collection has been followed.
#[derive(Default)]
struct Position {
    /// Where a watch goes on from. Without it, a list comes next.
    version: Option<Version>,
    has_listed: bool,
    /// A watch has been open since the list, so the server may have changed in between.
    has_watched: bool,
}

impl Position {
    fn live() -> Self {
        Self {
            has_listed: true,
            ..Self::default()
        }
    }

    fn after_failure(&mut self, error: &ApiError, retry: Retry) {
        // A server that was away may have been restored from a backup, and have passed our version
        // again since. One that answers 429 or 403 is there, and a list is the last thing it needs.
        let was_away = retry.failures() > 1 && !matches!(error.code(), Some(429 | 403));
        if was_away || matches!(error.code(), Some(410 | 404)) {
            self.version = None;
        }
    }
}

/// One list, or one watch.
fn advance<'a, T: Decode + 'a>(
    client: &'a Client,
    collection: &'a Collection,
    position: &'a mut Position,
) -> impl Stream<Item = Result<Update<T>, ApiError>> + 'a {
    match position.version {
        None => relist(client, collection, position).left_stream(),
        Some(version) => watch(client, collection, position, version).right_stream(),
    }
}

fn relist<'a, T: Decode + 'a>(
    client: &'a Client,
    collection: &'a Collection,
    position: &'a mut Position,
) -> impl Stream<Item = Result<Update<T>, ApiError>> + 'a {
    try_stream! {
        yield Update::Event(Event::Init);
        // The first list may come from the server's cache. A later one must not go back in time.
        let mut from = if position.has_listed { "" } else { "&resourceVersion=0" }.to_owned();
        let version = loop {
            let mut page = page(client, collection, &format!("limit={PAGE_SIZE}{from}")).await?;
            while let Some(raw) = page.next().await? {
                match Item::decode(raw) {
                    Ok(item) => yield Update::Event(Event::InitApply(item)),
                    Err(error) => warn!(%error, "Skipping an object that has no readable name"),
                }
            }
            match page.continue_token() {
                "" => break page.version()?,
                token => from = format!("&continue={}", escape(token)),
            }
        };
        *position = Position { version: Some(version), has_listed: true, has_watched: false };
        yield Update::Event(Event::InitDone);
    }
}

fn watch<'a, T: Decode + 'a>(
    client: &'a Client,
    collection: &'a Collection,
    position: &'a mut Position,
    version: Version,
) -> impl Stream<Item = Result<Update<T>, ApiError>> + 'a {
    try_stream! {
        let seconds = client.watch_seconds();
        let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}");
        let request = collection.request(&format!("{query}&resourceVersion={version}"));
        let mut events = Reader::new(client.open(request, || Ok(())).await?);
        if std::mem::replace(&mut position.has_watched, true) {
            check_not_restored(client, collection, version).await?;
        }
        yield Update::Watching;
        while let Some((kind, raw)) = events.event().await? {
            position.version = Some(Identity::decode(raw.clone())?.version);
            match kind.as_str() {
                "ADDED" | "MODIFIED" => yield Update::Event(Event::Apply(Item::decode(raw)?)),
                "DELETED" => yield Update::Event(Event::Delete(Item::decode(raw)?)),
                _ => {}
            }
        }
    }
}

/// A server that was restored from a backup accepts a watch from a version that it has not reached,
/// and then says nothing. So it is asked for its own, with a list of one object.
async fn check_not_restored(
    client: &Client,
    collection: &Collection,
    ours: Version,
) -> Result<(), ApiError> {
    let mut page = page(client, &Collection::all(collection.path.clone()), "limit=1").await?;
    while page.next().await?.is_some() {}
    let theirs = page.version()?;
    if theirs < ours {
        warn!(path = collection.path, %ours, %theirs, "The API server's versions went back; listing again");
        return Err(ApiError::status(410, "the API server's versions went back"));
    }
    Ok(())
}

async fn page(
    client: &Client,
    collection: &Collection,
    query: &str,
) -> Result<ListReader, ApiError> {
    let _permit = client.permit(Priority::Urgent).await;
    Reader::new(client.open(collection.request(query), || Ok(())).await?)
        .list()
        .await
}
