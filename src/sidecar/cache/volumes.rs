//! The driver's volumes, packed: there can be 100,000, and nearly all are idle.

use crate::model::{ClaimRef, ObjectKey, Uid, Version, Volume};
use std::{
    borrow::Borrow,
    collections::HashSet,
    hash::{Hash, Hasher},
    sync::Arc,
};

/// No name or UID contains it. A handle might, so that comes last.
const SEPARATOR: char = '\0';

#[derive(Default)]
pub(crate) struct Volumes {
    records: HashSet<Record>,
    /// Volumes with their own names blanked. Most clusters have only a few different ones.
    shapes: HashSet<Arc<Volume>>,
    /// How many lists have begun.
    lists: u32,
}

struct Record {
    /// The volume's name and UID, its claim's namespace, name and UID, and its handle.
    names: Box<str>,
    shape: Arc<Volume>,
    version: Version,
    /// The value of `lists` when this version came.
    list: u32,
}

impl Volumes {
    pub(crate) fn get(&self, name: &str) -> Option<Volume> {
        self.records.get(name).map(Record::unpack)
    }

    pub(crate) fn version(&self, name: &str) -> Option<Version> {
        self.records.get(name).map(|record| record.version)
    }

    pub(crate) fn has_pre_resize(&self, name: &str) -> bool {
        self.records
            .get(name)
            .is_some_and(|record| record.shape.pre_resize)
    }

    pub(crate) fn with_pre_resize(&self) -> Vec<Volume> {
        let mut volumes: Vec<_> = self
            .records
            .iter()
            .filter(|record| record.shape.pre_resize)
            .map(Record::unpack)
            .collect();
        volumes.sort_by_key(|volume| volume.version);
        volumes
    }

    /// Whether a reply has overtaken the watch. An entry from before the latest list is
    /// replaced even by a lower version, since the API server may have been restored from a backup.
    pub(crate) fn is_newer_than(&self, name: &str, version: Version) -> bool {
        self.records
            .get(name)
            .is_some_and(|record| record.list == self.lists && record.version > version)
    }

    /// Adds, replaces or removes a volume. Returns the old one.
    pub(crate) fn replace(&mut self, name: &str, volume: Option<Volume>) -> Option<Volume> {
        let old = self.records.take(name);
        if let Some(volume) = volume {
            let record = self.pack(volume);
            self.records.insert(record);
        }
        let old = old?;
        if Arc::strong_count(&old.shape) == 2 {
            self.shapes.remove(&old.shape);
        }
        Some(old.unpack())
    }

    pub(crate) fn begin_list(&mut self) {
        self.lists = self.lists.wrapping_add(1);
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.records.iter().map(Record::name)
    }

    fn pack(&mut self, mut volume: Volume) -> Record {
        use std::mem::take;
        let name = take(&mut volume.name);
        let uid = take(&mut volume.uid);
        let version = take(&mut volume.version);
        let claim = volume.claim.as_mut().map(take).unwrap_or_default();
        let handle = volume
            .disk
            .as_mut()
            .map(|disk| take(&mut disk.handle))
            .unwrap_or_default();
        let names = [
            &name,
            uid.as_str(),
            claim.key.namespace(),
            claim.key.name(),
            claim.uid.as_str(),
            &handle,
        ];
        let shape = self.shapes.get(&volume).cloned().unwrap_or_else(|| {
            let shape = Arc::new(volume);
            self.shapes.insert(shape.clone());
            shape
        });
        Record {
            names: names.join(SEPARATOR.encode_utf8(&mut [0])).into(),
            shape,
            version,
            list: self.lists,
        }
    }
}

impl Record {
    fn name(&self) -> &str {
        self.names.split_once(SEPARATOR).unwrap_or_default().0
    }

    fn unpack(&self) -> Volume {
        let mut names = self.names.splitn(6, SEPARATOR);
        let [name, uid, namespace, claim, claim_uid, handle] =
            [(); 6].map(|()| names.next().unwrap_or_default());
        let mut volume = Volume {
            name: name.into(),
            uid: Uid::new(uid),
            version: self.version,
            ..(*self.shape).clone()
        };
        if let Some(to) = &mut volume.claim {
            *to = ClaimRef {
                key: ObjectKey::new(namespace, claim),
                uid: Uid::new(claim_uid),
            };
        }
        if let Ok(disk) = &mut volume.disk {
            disk.handle = handle.into();
        }
        volume
    }
}

// A record is found by its name, which spares the table a second copy of it.
impl Borrow<str> for Record {
    fn borrow(&self) -> &str {
        self.name()
    }
}

impl Hash for Record {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Record {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Disk, fixtures::pair};

    #[test]
    fn a_volume_comes_back_as_it_went_in_and_a_shape_goes_with_its_last_volume() {
        let odd_handle = Ok(Disk {
            handle: "a\0b".into(),
            ..Disk::default()
        });
        let all = [
            pair("a", 1).1,
            Volume {
                disk: odd_handle,
                version: Version(7),
                ..pair("b", 1).1
            },
            Volume {
                claim: None,
                disk: Err("untranslatable".into()),
                ..pair("c", 2).1
            },
        ];
        let mut volumes = Volumes::default();
        all.iter().for_each(|volume| {
            assert_eq!(volumes.replace(&volume.name, Some(volume.clone())), None)
        });
        assert_eq!(volumes.shapes.len(), 2);
        all.iter().for_each(|volume| {
            assert_eq!(volumes.replace(&volume.name, None).as_ref(), Some(volume))
        });
        assert_eq!(volumes.shapes.len(), 0);
    }
}
