//! The cached objects of one resource. It never goes back to an older version, and a relist updates it in place.

use crate::model::Version;
use std::{borrow::Borrow, collections::HashMap, hash::Hash, sync::Arc};

#[derive(Debug)]
pub struct Table<K, T> {
    rows: HashMap<K, Row<T>>,
    /// Counts lists. A row from an earlier one yields to anything, and goes if the new list lacks it.
    listing: u32,
}

#[derive(Debug)]
struct Row<T> {
    object: Arc<T>,
    version: Version,
    listing: u32,
}

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self { rows: HashMap::new(), listing: 0 }
    }
}

impl<K: Eq + Hash, T> Table<K, T> {
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&Arc<T>>
    where
        K: Borrow<Q>,
    {
        self.rows.get(key).map(|row| &row.object)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.rows.values().map(|row| &row.object)
    }

    /// Whether the row is newer than `version`, as it is when a reply has overtaken the watch.
    pub fn is_past<Q: Eq + Hash + ?Sized>(&self, key: &Q, version: Version) -> bool
    where
        K: Borrow<Q>,
    {
        self.rows.get(key).is_some_and(|row| row.listing == self.listing && row.version > version)
    }

    pub fn put(&mut self, key: K, version: Version, object: Arc<T>) -> Option<Arc<T>> {
        // An insert would keep the old key, and with it a second copy of the name.
        let old = self.remove(&key);
        self.rows.insert(key, Row { object, version, listing: self.listing });
        old
    }

    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<Arc<T>>
    where
        K: Borrow<Q>,
    {
        self.rows.remove(key).map(|row| row.object)
    }

    /// Takes in the reply to a request that was made when the row was at `basis`. `None` is "not found".
    ///
    /// It never adds a row, since the watch may have reported a deletion in the meantime.
    pub fn reply<Q: Eq + Hash + ?Sized>(&mut self, key: &Q, basis: Version, reply: Option<(Version, Arc<T>)>)
    where
        K: Borrow<Q>,
    {
        let Some(row) = self.rows.get_mut(key) else { return };
        match reply {
            Some((version, object)) if version > row.version || row.version == basis => {
                *row = Row { object, version, listing: self.listing };
            }
            None if row.version == basis => drop(self.rows.remove(key)),
            _ => {}
        }
    }

    pub fn begin_list(&mut self) {
        self.listing = self.listing.wrapping_add(1);
    }

    /// Removes what the list did not mention.
    pub fn end_list(&mut self) -> Vec<Arc<T>> {
        self.rows.extract_if(|_, row| row.listing != self.listing).map(|(_, row)| row.object).collect()
    }
}
