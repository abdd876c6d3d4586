//! The one loop that reads collections, and keeps them current for a command that goes on.
//! Following costs a list and a watch for each collection, however many objects it has.

use super::AT_ONCE;
use crate::{
    k8s::client::{
        ApiError, Client,
        index::{Feed, Index},
        watch::Update,
    },
    model::ObjectKey,
    sizing::read::{
        ByName, Objects,
        kinds::{Kind, Selector},
    },
};
use async_stream::stream;
use futures::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    stream::{LocalBoxStream, SelectAll},
};
use kube_runtime::watcher::Event;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

/// Leases expire without a change, and a user may lack `watch`.
pub(crate) const LOOK_AGAIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Once,
    Follow,
}

/// What is known of one collection.
pub(crate) type Known<T> = Indexed<Objects<T>>;

#[derive(Default)]
pub(crate) struct Indexed<I> {
    pub objects: I,
    pub reading: Reading,
    feed: Feed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Reading {
    #[default]
    Unasked,
    Listing,
    Listed,
    /// It was listed, and its watch is failing.
    Stale(ApiError),
    Failed(ApiError),
    /// It is not followed. Its objects are read one by one.
    ByName,
}

impl<I> From<I> for Indexed<I> {
    fn from(objects: I) -> Self {
        Self {
            objects,
            reading: Reading::Listed,
            feed: Feed::default(),
        }
    }
}

impl<I> Indexed<I> {
    /// `None` if it was not needed, or could not be read.
    pub(crate) fn get(&self) -> Option<&I> {
        let is_read = matches!(
            self.reading,
            Reading::Listed | Reading::Stale(_) | Reading::ByName
        );
        is_read.then_some(&self.objects)
    }

    /// Whether it has every object, and not only some that were read by name.
    pub(crate) fn is_listed(&self) -> bool {
        matches!(self.reading, Reading::Listed | Reading::Stale(_))
    }

    pub(crate) fn failure(&self) -> Option<&ApiError> {
        match &self.reading {
            Reading::Failed(error) => Some(error),
            _ => None,
        }
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.failure().is_some_and(ApiError::is_forbidden)
    }

    fn take<T>(&mut self, update: Update<T>)
    where
        I: Index<T>,
    {
        match update {
            Update::Event(event) => {
                if matches!(event, Event::InitDone) {
                    self.reading = Reading::Listed;
                }
                self.feed.take(&mut self.objects, event);
            }
            Update::Watching => self.reading = Reading::Listed,
            Update::Failing { error, .. } if self.get().is_some() && !error.is_forbidden() => {
                self.reading = Reading::Stale(error);
            }
            Update::Failing { error, .. } => self.reading = Reading::Failed(error),
        }
    }
}

impl<T> Known<T> {
    /// For a few objects, or a user who may get them and not list them.
    pub(crate) async fn read_by_name(
        &mut self,
        keys: impl IntoIterator<Item = ObjectKey>,
        read: impl AsyncFn(&ObjectKey) -> Result<Option<T>, ApiError>,
    ) {
        let one = async |key| read(&key).await.map(|object| (key, object));
        let reads = futures::stream::iter(keys).map(one).buffered(AT_ONCE);
        match reads.try_collect::<Vec<_>>().await {
            Ok(objects) => {
                for (key, object) in objects {
                    self.objects.put(key, object);
                }
                self.reading = Reading::ByName;
            }
            Err(error) => self.reading = Reading::Failed(error),
        }
    }
}

type Edit<F> = Box<dyn FnOnce(&mut F)>;

/// Fills the [`Known`] fields of some facts `F`.
pub(crate) struct Follower<F> {
    client: Client,
    /// `None` is all of them.
    namespace: Option<String>,
    mode: Mode,
    changes: SelectAll<LocalBoxStream<'static, Edit<F>>>,
    /// For each collection that has been started, whether its first list is still coming.
    is_listing: Vec<IsListing<F>>,
    next_look: Instant,
}

type IsListing<F> = Box<dyn Fn(&mut F) -> bool>;

/// Why it is time to look again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    Change,
    Timer,
}

impl<F: 'static> Follower<F> {
    pub(crate) fn new(client: &Client, namespace: Option<&str>, mode: Mode) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.map(String::from),
            mode,
            changes: SelectAll::new(),
            is_listing: Vec::new(),
            next_look: Instant::now() + LOOK_AGAIN,
        }
    }

    /// Begins to read every object of the field's kind, unless it has been asked for already.
    pub(crate) fn start<T: Kind, I: Index<T> + 'static>(
        &mut self,
        facts: &mut F,
        field: fn(&mut F) -> &mut Indexed<I>,
    ) {
        let all = Selector::within(self.namespace.as_deref());
        self.start_some(facts, field, all, |_: &T| true);
    }

    /// As [`Self::start`]. Only the objects that `keeps` accepts are held.
    pub(crate) fn start_some<T: Kind, I: Index<T> + 'static>(
        &mut self,
        facts: &mut F,
        field: fn(&mut F) -> &mut Indexed<I>,
        selector: Selector,
        keeps: impl Fn(&T) -> bool + 'static,
    ) {
        if field(facts).reading != Reading::Unasked {
            return;
        }
        field(facts).reading = Reading::Listing;
        self.is_listing.push(Box::new(move |facts| {
            field(facts).reading == Reading::Listing
        }));
        let change = move |mut update: Update<T>| -> Edit<F> {
            if let Update::Event(Event::InitApply(item) | Event::Apply(item)) = &mut update {
                item.content = item.content.take().filter(&keeps);
            }
            Box::new(move |facts| field(facts).take(update))
        };
        let updates = updates(self.client.clone(), selector, self.mode);
        self.changes.push(updates.map(change).boxed_local());
    }

    /// Until each collection that was started has been read, or has failed.
    pub(crate) async fn until_listed(&mut self, facts: &mut F) {
        while self.is_listing.iter().any(|is_listing| is_listing(facts)) {
            let Some(change) = self.changes.next().await else {
                return;
            };
            change(facts);
        }
    }

    /// Takes in the next change. It returns without one every [`LOOK_AGAIN`].
    pub(crate) async fn next(&mut self, facts: &mut F) -> Occasion {
        if Instant::now() < self.next_look {
            match timeout_at(self.next_look, self.changes.next()).await {
                Ok(Some(change)) => {
                    change(facts);
                    return Occasion::Change;
                }
                Ok(None) => tokio::time::sleep_until(self.next_look).await,
                Err(_) => {}
            }
        }
        self.next_look = Instant::now() + LOOK_AGAIN;
        Occasion::Timer
    }

    /// Takes in all that comes for this long, so that many changes share one look.
    pub(crate) async fn take_changes_for(&mut self, facts: &mut F, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() < end
            && let Ok(Some(change)) = timeout_at(end, self.changes.next()).await
        {
            change(facts);
        }
        while let Some(Some(change)) = self.changes.next().now_or_never() {
            change(facts);
        }
    }
}

/// It ends once the collection cannot be read. A user who may not watch it lists it again instead.
fn updates<T: Kind>(
    client: Client,
    selector: Selector,
    mode: Mode,
) -> impl Stream<Item = Update<T>> {
    stream! {
        loop {
            for await update in T::watch(&client, &selector) {
                let is_last = match &update {
                    Update::Failing { verb: "watch", error } if error.is_forbidden() => break,
                    Update::Failing { error, .. } => mode == Mode::Once || error.is_forbidden(),
                    Update::Event(Event::InitDone) => mode == Mode::Once,
                    Update::Event(_) | Update::Watching => false,
                };
                yield update;
                if is_last {
                    return;
                }
            }
            sleep(LOOK_AGAIN).await;
        }
    }
}
