//! `--workers`: how many claims may be expanding, and how many modifying, at once.
//!
//! Claims are served by priority, and then in order of arrival. One edit of size and class needs a
//! worker of each kind at the same moment, since a driver may merge the two calls. Such a pair
//! holds nothing while it waits, until it is first in line. Then one worker of each kind is kept
//! for it, so that it cannot starve.

use crate::{
    model::{Operation, PerOperation, Priority, Uid},
    sidecar::plan::Demand,
};
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activity {
    Queued,
    Working,
}

/// The workers that a claim waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Wanted {
    One(Operation),
    Pair,
}

type Place = (Priority, u64);

#[derive(Clone, Copy, Debug)]
struct Worker {
    priority: Priority,
    /// Its call has been made, so any further attempt must queue again.
    has_called: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Workers {
    size: usize,
    busy: PerOperation<HashMap<Uid, Worker>>,
    waiting: HashMap<Uid, (Wanted, Place)>,
    singles: PerOperation<BTreeMap<Place, Uid>>,
    pairs: BTreeMap<Place, Uid>,
    arrivals: u64,
    /// Claims that were given workers while they waited, and do not know it yet.
    promoted: Vec<Uid>,
    is_closed: bool,
}

impl Workers {
    pub(crate) fn new(size: usize) -> Self {
        Self {
            size,
            ..Self::default()
        }
    }

    /// Takes, keeps, waits for or gives back the claim's workers. Returns the priority of each
    /// operation that may go on.
    pub(crate) fn admit(
        &mut self,
        claim: &Uid,
        demands: PerOperation<Demand>,
    ) -> PerOperation<Option<Priority>> {
        let starts = PerOperation::from_fn(|operation| match demands[operation] {
            Demand::Start(priority) if !self.is_closed => Some(priority),
            _ => None,
        });
        for operation in Operation::BOTH {
            let keeps = self.busy[operation].get_mut(claim).is_some_and(|worker| {
                match (demands[operation], starts[operation]) {
                    (Demand::Finish(_), _) => {
                        worker.has_called = true;
                        true
                    }
                    (_, Some(priority)) => {
                        worker.priority = worker.priority.min(priority);
                        !worker.has_called
                    }
                    (_, None) => false,
                }
            });
            if !keeps {
                self.busy[operation].remove(claim);
            }
        }
        let lacking = Operation::BOTH
            .into_iter()
            .find(|it| starts[*it].is_some() && !self.busy[*it].contains_key(claim));
        let need = lacking.map(|it| {
            if starts.values().all(Option::is_some) {
                Wanted::Pair
            } else {
                Wanted::One(it)
            }
        });
        if need == Some(Wanted::Pair) {
            self.busy.expand.remove(claim);
            self.busy.modify.remove(claim);
        }
        self.queue(claim, need.zip(starts.values().flatten().min().copied()));
        self.promote();
        self.promoted.retain(|promoted| promoted != claim);
        PerOperation::from_fn(|operation| match demands[operation] {
            Demand::Finish(priority) => Some(priority),
            _ => self.busy[operation]
                .get(claim)
                .map(|worker| worker.priority),
        })
    }

    pub(crate) fn take_promoted(&mut self) -> Vec<Uid> {
        std::mem::take(&mut self.promoted)
    }

    pub(crate) fn activity(&self, claim: &Uid) -> Option<Activity> {
        let is_working = self.busy.values().any(|busy| busy.contains_key(claim));
        self.waiting
            .get(claim)
            .map(|_| Activity::Queued)
            .or(is_working.then_some(Activity::Working))
    }

    /// No attempt starts after this. Returns the claims that have workers to give back.
    pub(crate) fn close(&mut self) -> Vec<Uid> {
        *self = Self {
            busy: std::mem::take(&mut self.busy),
            is_closed: true,
            ..Self::default()
        };
        self.busy
            .values()
            .flat_map(HashMap::keys)
            .cloned()
            .collect()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.busy.values().all(HashMap::is_empty)
    }

    /// Joins, moves in or leaves the queue. A claim that is in it keeps its time of arrival.
    fn queue(&mut self, claim: &Uid, wanted: Option<(Wanted, Priority)>) {
        let old = self.waiting.remove(claim);
        if let Some((need, place)) = &old {
            self.line(*need).remove(place);
        }
        if let Some((need, priority)) = wanted {
            self.arrivals += 1;
            let place = (
                priority,
                old.map_or(self.arrivals, |(_, (_, arrival))| arrival),
            );
            self.line(need).insert(place, claim.clone());
            self.waiting.insert(claim.clone(), (need, place));
        }
    }

    fn line(&mut self, need: Wanted) -> &mut BTreeMap<Place, Uid> {
        match need {
            Wanted::One(operation) => &mut self.singles[operation],
            Wanted::Pair => &mut self.pairs,
        }
    }

    fn promote(&mut self) {
        while let Some((need, (priority, _), claim)) = self.next_to_serve() {
            self.queue(&claim, None);
            for operation in need.operations() {
                self.busy[operation].insert(
                    claim.clone(),
                    Worker {
                        priority,
                        has_called: false,
                    },
                );
            }
            self.promoted.push(claim);
        }
    }

    fn next_to_serve(&self) -> Option<(Wanted, Place, Uid)> {
        let [expand, modify] =
            Operation::BOTH.map(|operation| (Wanted::One(operation), &self.singles[operation]));
        let head = |(need, line): (Wanted, &BTreeMap<Place, Uid>)| {
            line.first_key_value()
                .map(|(place, claim)| (need, *place, claim.clone()))
        };
        let mut heads: Vec<_> = [expand, modify, (Wanted::Pair, &self.pairs)]
            .into_iter()
            .filter_map(head)
            .collect();
        heads.sort_by_key(|(_, place, _)| *place);
        let pair_is_first = heads.first()?.0 == Wanted::Pair;
        heads.into_iter().find(|(need, (priority, _), _)| {
            // A retry never takes the last worker, so failing claims cannot keep a new one waiting.
            let for_new = usize::from(*priority == Priority::Background && self.size > 1);
            let for_pair = usize::from(pair_is_first && *need != Wanted::Pair);
            need.operations()
                .all(|operation| self.busy[operation].len() + for_new + for_pair < self.size)
        })
    }
}

impl Wanted {
    fn operations(self) -> impl Iterator<Item = Operation> {
        Operation::BOTH
            .into_iter()
            .filter(move |operation| self == Self::Pair || self == Self::One(*operation))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Demand = Demand::Start(Priority::FirstAttempt);
    const RETRY: Demand = Demand::Start(Priority::Background);
    const NONE: Demand = Demand::None;

    /// Whether the claim may do all that it asks.
    fn admit(workers: &mut Workers, claim: &str, expand: Demand, modify: Demand) -> bool {
        let admitted = workers.admit(&Uid::new(claim), PerOperation { expand, modify });
        admitted.expand.is_some() == (expand != NONE)
            && admitted.modify.is_some() == (modify != NONE)
    }

    fn finish(workers: &mut Workers, claim: &str) -> Vec<String> {
        admit(workers, claim, NONE, NONE);
        workers
            .take_promoted()
            .iter()
            .map(|claim| claim.as_str().into())
            .collect()
    }

    #[test]
    fn a_waiting_pair_blocks_nobody_until_it_is_first_and_then_cannot_be_overtaken() {
        let workers = &mut Workers::new(1);
        assert!(admit(workers, "class 1", NONE, NEW));
        assert!(!admit(workers, "class 2", NONE, NEW) && !admit(workers, "pair", NEW, NEW));
        assert!(admit(workers, "size 1", NEW, NONE));
        assert!(!admit(workers, "size 2", NEW, NONE) && !admit(workers, "class 3", NONE, NEW));
        assert_eq!(finish(workers, "class 1"), ["class 2"]);
        assert_eq!(finish(workers, "size 1"), [""; 0]);
        assert_eq!(finish(workers, "class 2"), ["pair"]);
        assert_eq!(finish(workers, "pair"), ["size 2", "class 3"]);
    }

    #[test]
    fn retries_leave_a_worker_free_and_go_after_first_attempts() {
        let workers = &mut Workers::new(2);
        assert!(admit(workers, "retry 1", RETRY, NONE) && !admit(workers, "retry 2", RETRY, NONE));
        assert!(admit(workers, "new 1", NEW, NONE) && !admit(workers, "new 2", NEW, NONE));
        assert_eq!(finish(workers, "retry 1"), ["new 2"]);
        assert_eq!(finish(workers, "new 1"), [""; 0]);
        assert_eq!(finish(workers, "new 2"), ["retry 2"]);
    }

    #[test]
    fn a_second_attempt_queues_again_and_an_answer_needs_no_worker() {
        let workers = &mut Workers::new(1);
        let record = Demand::Finish(Priority::Urgent);
        assert!(admit(workers, "a", NEW, NONE) && !admit(workers, "b", NEW, NONE));
        assert!(admit(workers, "a", record, NONE) && !admit(workers, "a", NEW, NONE));
        assert_eq!(workers.take_promoted(), [Uid::new("b")]);
        assert!(admit(workers, "c", record, NONE));
    }
}
