//! `--workers`: how many claims may be expanding, and how many modifying, at once. First come, first served.

use crate::model::ClaimKey;
use std::collections::{BTreeMap, HashMap, HashSet};

/// What one operation on one claim needs of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    None,
    Start,
    Finish,
}

#[derive(Debug)]
pub struct Workers {
    expand: Pool,
    modify: Pool,
    /// Claims that have come to the front of a queue.
    promoted: Vec<ClaimKey>,
}

impl Workers {
    pub fn new(each: usize) -> Self {
        let pool = || Pool { size: each, ..Pool::default() };
        Self { expand: pool(), modify: pool(), promoted: Vec::new() }
    }

    /// Takes, keeps or gives back the claim's workers. Returns which of its operations may proceed.
    ///
    /// Two that start together wait for each other, since a driver may merge them. They take their workers in
    /// one order, so that two such claims cannot each hold what the other lacks.
    pub fn admit(&mut self, key: &ClaimKey, [expand, modify]: [Demand; 2]) -> [bool; 2] {
        let paired = expand == Demand::Start && modify == Demand::Start;
        let expands = self.expand.hold(key, expand != Demand::None, &mut self.promoted);
        let modifies = self.modify.hold(key, modify != Demand::None && (expands || !paired), &mut self.promoted);
        [expands && (modifies || !paired), modifies]
    }

    pub fn next_promoted(&mut self) -> Option<ClaimKey> {
        self.promoted.pop()
    }

    pub fn is_queued(&self, key: &ClaimKey) -> bool {
        self.expand.tickets.contains_key(key) || self.modify.tickets.contains_key(key)
    }

    pub fn is_working(&self, key: &ClaimKey) -> bool {
        self.expand.working.contains(key) || self.modify.working.contains(key)
    }
}

#[derive(Debug, Default)]
struct Pool {
    size: usize,
    working: HashSet<ClaimKey>,
    queue: BTreeMap<u64, ClaimKey>,
    tickets: HashMap<ClaimKey, u64>,
}

impl Pool {
    fn hold(&mut self, key: &ClaimKey, wanted: bool, promoted: &mut Vec<ClaimKey>) -> bool {
        if !wanted {
            self.leave(key, promoted);
        } else if self.working.len() < self.size {
            self.working.insert(key.clone());
        } else if !self.working.contains(key) && !self.tickets.contains_key(key) {
            let ticket = self.queue.last_key_value().map_or(0, |(last, _)| last + 1);
            self.queue.insert(ticket, key.clone());
            self.tickets.insert(key.clone(), ticket);
        }
        self.working.contains(key)
    }

    fn leave(&mut self, key: &ClaimKey, promoted: &mut Vec<ClaimKey>) {
        if let Some(ticket) = self.tickets.remove(key) {
            self.queue.remove(&ticket);
        }
        if self.working.remove(key)
            && let Some((_, next)) = self.queue.pop_first()
        {
            self.tickets.remove(&next);
            self.working.insert(next.clone());
            promoted.push(next);
        }
    }
}
