//! VolumeAttributesClasses.

use std::{collections::BTreeMap, sync::Arc};

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Class {
    pub name: String,
    pub driver: String,
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Classes {
    /// The first list has not finished.
    Listing,
    Known(BTreeMap<String, Arc<Class>>),
    /// They cannot be read, for this reason.
    Unavailable(String),
}

impl Default for Classes {
    fn default() -> Self {
        Self::Known(BTreeMap::new())
    }
}

impl FromIterator<Class> for Classes {
    fn from_iter<I: IntoIterator<Item = Class>>(classes: I) -> Self {
        Self::Known(
            classes
                .into_iter()
                .map(|class| (class.name.clone(), Arc::new(class)))
                .collect(),
        )
    }
}
