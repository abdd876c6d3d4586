//! VolumeAttributesClasses.

use std::{collections::BTreeMap, sync::Arc};

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct AttributesClass {
    pub name: String,
    pub driver: String,
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AttributesClasses {
    /// The first list has not finished.
    Listing,
    Known(BTreeMap<String, Arc<AttributesClass>>),
    /// They cannot be read, for this reason.
    Unavailable(String),
}

impl Default for AttributesClasses {
    fn default() -> Self {
        Self::Known(BTreeMap::new())
    }
}

impl FromIterator<AttributesClass> for AttributesClasses {
    fn from_iter<I: IntoIterator<Item = AttributesClass>>(classes: I) -> Self {
        Self::Known(
            classes
                .into_iter()
                .map(|class| (class.name.clone(), Arc::new(class)))
                .collect(),
        )
    }
}
