//! What one Term remembers about one operation on one claim.

use super::{Backoff, Operation};
use crate::model::{Failure, FailureClass, Quantity, Uid};
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Instant,
};

/// The default is what a new leader knows: nothing, so work found in progress is uncertain.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub calling: bool,
    /// An answer that is not on the claim yet, and the volume that it is about.
    pub answer: Option<(Uid, Answer)>,
    /// No earlier call can still be running, so the target may change.
    pub certain: bool,
    /// The last answer said that the volume is in use.
    pub in_use: bool,
    /// The API server drops the state, and `allocatedResources` too unless the claim has it already.
    pub untracked: bool,
    /// The class that a live read has already failed to find.
    pub sought: Option<String>,
    pub hold: Option<Hold>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Expand { target: Quantity, result: Result<Grown, Failure> },
    Modify { class: String, result: Result<(), Failure> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grown {
    pub capacity: Quantity,
    pub node_must_act: bool,
}

impl Answer {
    pub fn expanded(target: Quantity, result: Result<Grown, Failure>) -> Self {
        let result = match result {
            Ok(grown) if grown.capacity < target => Err(Failure::TooSmall { target, answer: grown.capacity }),
            other => other,
        };
        Self::Expand { target, result }
    }

    pub fn operation(&self) -> Operation {
        match self {
            Self::Expand { .. } => Operation::Expand,
            Self::Modify { .. } => Operation::Modify,
        }
    }

    pub fn failure_class(&self) -> Option<FailureClass> {
        match self {
            Self::Expand { result, .. } => result.as_ref().err().map(Failure::class_for_expand),
            Self::Modify { result, .. } => result.as_ref().err().map(Failure::class_for_modify),
        }
    }
}

/// A fingerprint of what an attempt depended on. A back-off lasts only while that stays the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Goal(u64);

impl Goal {
    pub fn of(inputs: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        inputs.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// A back-off.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    goal: Goal,
    until: Instant,
    failures: u32,
}

impl Hold {
    pub fn after(earlier: Option<Self>, goal: Goal, backoff: Backoff, now: Instant) -> Self {
        let failures = earlier.filter(|hold| hold.goal == goal).map_or(0, |hold| hold.failures);
        Self { goal, until: now + backoff.after(failures), failures: failures.saturating_add(1) }
    }

    pub fn is_for(self, goal: Goal) -> bool {
        self.goal == goal
    }

    /// When it ends, if it still applies.
    pub fn until(self, goal: Goal, now: Instant) -> Option<Instant> {
        (self.goal == goal && now < self.until).then_some(self.until)
    }
}
