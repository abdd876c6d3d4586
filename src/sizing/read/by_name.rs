//! Indexes that know each object by its name.

use crate::{
    k8s::client::{index::Index, watch::Item, wire::Identity},
    model::ObjectKey,
};
use std::collections::BTreeMap;

/// An index that knows each object by its name, and needs no more than that.
pub(crate) trait ByName<T> {
    fn names(&self) -> impl Iterator<Item = &ObjectKey>;

    /// `None` removes it.
    fn put(&mut self, key: ObjectKey, object: Option<T>);
}

impl<T, I: ByName<T>> Index<T> for I {
    type Key = ObjectKey;

    fn key(identity: &Identity) -> ObjectKey {
        identity.key()
    }

    fn keys(&self) -> impl Iterator<Item = ObjectKey> {
        self.names().cloned()
    }

    fn apply(&mut self, item: Item<T>) {
        self.put(item.identity.key(), item.content);
    }

    fn remove(&mut self, key: ObjectKey) {
        self.put(key, None);
    }
}

/// The plain index: every object.
pub(crate) type Objects<T> = BTreeMap<ObjectKey, T>;

impl<T> ByName<T> for Objects<T> {
    fn names(&self) -> impl Iterator<Item = &ObjectKey> {
        self.keys()
    }

    fn put(&mut self, key: ObjectKey, object: Option<T>) {
        match object {
            Some(object) => self.insert(key, object),
            None => BTreeMap::remove(self, &key),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::client::index::Feed;
    use kube_runtime::watcher::Event;

    fn item(name: &str) -> Item<()> {
        let identity = Identity {
            name: name.into(),
            ..Identity::default()
        };
        Item {
            identity,
            content: Some(()),
        }
    }

    #[test]
    fn a_list_removes_what_it_does_not_mention_but_only_once_it_is_whole() {
        let mut feed = Feed::default();
        let mut objects = Objects::new();
        let mut names_after = |events: Vec<Event<Item<()>>>| {
            for event in events {
                feed.take(&mut objects, event);
            }
            let names = objects.iter().map(|(key, ())| key.name());
            names.collect::<String>()
        };
        let list = |names: &[&str]| {
            let items = names.iter().map(|name| Event::InitApply(item(name)));
            [Event::Init].into_iter().chain(items).collect()
        };
        assert_eq!(names_after(list(&["a", "b"])), "ab");
        assert_eq!(names_after(list(&["b", "c"])), "abc");
        assert_eq!(names_after(vec![Event::InitDone]), "bc");
        assert_eq!(names_after(vec![Event::Delete(item("b"))]), "c");
    }
}
