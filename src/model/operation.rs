//! The two things that a resizer does to a volume.

use super::{Notice, Reason};
use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    Expand,
    Modify,
}

impl Operation {
    pub(crate) const BOTH: [Self; 2] = [Self::Expand, Self::Modify];

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The reason of the Warning events about it.
    pub(crate) fn failure_reason(self) -> Reason {
        match self {
            Self::Expand => Reason::VolumeResizeFailed,
            Self::Modify => Reason::VolumeModifyFailed,
        }
    }

    pub fn warning(self, message: impl Into<String>) -> Notice {
        self.failure_reason().because(message)
    }
}

/// One value for expansion, and one for modification.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PerOperation<T> {
    pub expand: T,
    pub modify: T,
}

impl<T> PerOperation<T> {
    pub(crate) fn from_fn(mut value: impl FnMut(Operation) -> T) -> Self {
        Self {
            expand: value(Operation::Expand),
            modify: value(Operation::Modify),
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        [&self.expand, &self.modify].into_iter()
    }
}

impl<T> Index<Operation> for PerOperation<T> {
    type Output = T;

    fn index(&self, operation: Operation) -> &T {
        match operation {
            Operation::Expand => &self.expand,
            Operation::Modify => &self.modify,
        }
    }
}

impl<T> IndexMut<Operation> for PerOperation<T> {
    fn index_mut(&mut self, operation: Operation) -> &mut T {
        match operation {
            Operation::Expand => &mut self.expand,
            Operation::Modify => &mut self.modify,
        }
    }
}
