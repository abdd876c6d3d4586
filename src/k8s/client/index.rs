//! Keeps an index in step with a list and a watch. Relists are handled here alone.

use super::{watch::Item, wire::Identity};
use kube_runtime::watcher::Event;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Whatever holds the objects of one collection, or some of them.
pub(crate) trait Index<T> {
    type Key: Hash;

    fn key(identity: &Identity) -> Self::Key;

    fn keys(&self) -> impl Iterator<Item = Self::Key>;

    /// An item with no content has been deleted, or cannot be read.
    fn apply(&mut self, item: Item<T>);

    /// A list did not mention it.
    fn remove(&mut self, key: Self::Key);

    fn begin_list(&mut self) {}

    fn end_list(&mut self) {}
}

/// Passes one watcher's events on to an index. A list takes effect an object at a time, so that it
/// is never held twice.
#[derive(Default)]
pub(crate) struct Feed {
    /// During a list into an index that was not empty, the hash of each key so far.
    listed: Option<Vec<u64>>,
}

impl Feed {
    pub(crate) fn take<T, I: Index<T>>(&mut self, index: &mut I, event: Event<Item<T>>) {
        match event {
            Event::Init => {
                self.listed = index.keys().next().map(|_| Vec::new());
                index.begin_list();
            }
            Event::InitApply(item) => {
                if let Some(listed) = &mut self.listed {
                    listed.push(hash(&I::key(&item.identity)));
                }
                index.apply(item);
            }
            Event::InitDone => {
                if let Some(mut listed) = self.listed.take() {
                    listed.sort_unstable();
                    let is_gone = |key: &I::Key| listed.binary_search(&hash(key)).is_err();
                    for key in index.keys().filter(is_gone).collect::<Vec<_>>() {
                        index.remove(key);
                    }
                }
                index.end_list();
            }
            Event::Apply(item) => index.apply(item),
            Event::Delete(item) => index.apply(Item {
                content: None,
                ..item
            }),
        }
    }
}

fn hash(key: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}
