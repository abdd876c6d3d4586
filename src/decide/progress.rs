//! Both operations on one claim. Their writes go one at a time, so neither can lose a conflict to the other,
//! and their calls run side by side.

use super::{Answer, Call, Demand, Expansion, Grown, Memory, Operation, Step, View, Wait, lane::Lane};
use crate::model::{ClaimEdit, Notice, Version, VolumeEdit};
use std::time::Instant;

/// I/O for the shell to perform.
#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    /// Reads the volume, then the claim, from the API server.
    Read,
    FindClass(String),
    WriteVolume(VolumeEdit),
    WriteClaim(ClaimEdit),
    /// Starts these together. Each has an outcome of its own.
    Call(Vec<Call>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// The object has changed or gone, says the API server.
    Conflict(String),
    /// The API server is away or busy. A write may have landed all the same.
    Delayed,
    Refused(String),
    Answered(Answer),
}

#[derive(Debug, Default)]
pub struct Plan {
    pub task: Option<Task>,
    /// When to ask again if nothing happens before.
    pub wake: Option<Instant>,
}

/// How far the view can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Freshness {
    /// Known to be behind.
    Stale,
    /// Good for a conditional write, which checks it.
    Cached,
    /// Just confirmed by the API server, so good for a call too.
    Live,
}

/// The request in flight, and the step that it serves in each lane.
#[derive(Debug)]
struct Request {
    task: Task,
    steps: [Option<Step>; 2],
    /// The versions of the claim and the volume that it was decided on.
    basis: [Version; 2],
}

#[derive(Debug)]
pub struct Progress {
    lanes: [Lane; 2],
    freshness: Freshness,
    /// The API server has confirmed the volume in this Term. A write to the claim does not do that.
    volume_confirmed: bool,
    request: Option<Request>,
    /// A joint write was refused, so the lanes write apart to learn which of them was at fault.
    apart: bool,
    /// The basis of the last write that met a conflict.
    conflicted: Option<[Version; 2]>,
    notices: Vec<Notice>,
}

impl Default for Progress {
    fn default() -> Self {
        let lanes = Operation::BOTH.map(Lane::new);
        Self {
            lanes,
            freshness: Freshness::Cached,
            volume_confirmed: false,
            request: None,
            apart: false,
            conflicted: None,
            notices: Vec::new(),
        }
    }
}

impl Progress {
    pub fn memory(&self, operation: Operation) -> &Memory {
        &self.lanes[operation as usize].memory
    }

    pub fn is_in_flight(&self) -> bool {
        self.request.is_some() || self.lanes.iter().any(|lane| lane.memory.calling)
    }

    /// Whether forgetting it now would lose a driver's answer.
    pub fn is_unfinished(&self) -> bool {
        self.is_in_flight() || self.lanes.iter().any(|lane| lane.memory.answer.is_some())
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Decides what to do now. `admit` hears what each operation needs of a worker, and says which may proceed.
    pub fn advance(&mut self, view: &View, mut admit: impl FnMut([Demand; 2]) -> [bool; 2]) -> Plan {
        if self.request.is_some() {
            return Plan::default();
        }
        let steps = [0, 1].map(|lane| self.settle(view, lane));
        let wake = [0, 1].into_iter().filter_map(|i| self.lanes[i].rest(view, &steps[i], &mut self.notices)).min();
        let admitted = admit(steps.each_ref().map(demand));
        let mut steps = steps.map(Some);
        for (step, admitted) in steps.iter_mut().zip(admitted) {
            step.take_if(|step| !admitted || urgency(step).is_none());
        }
        match self.choose(view, steps) {
            // A driver that expands only on the node has "answered" already.
            Some(Task::Call(calls)) if calls.is_empty() => self.advance(view, admit),
            task => Plan { task, wake },
        }
    }

    /// Learns how a task ended. `view` holds whatever the API server replied.
    pub fn finished(&mut self, view: &View, outcome: Outcome) {
        if let Outcome::Answered(answer) = outcome {
            self.notices.extend(self.lanes[answer.operation() as usize].answered(view, answer));
            return;
        }
        let Some(Request { task, steps, basis }) = self.request.take() else { return };
        let outcome = match outcome {
            // Reading again showed no change, so this is a refusal in disguise, and repeating it would spin.
            Outcome::Conflict(cause) if self.conflicted.replace(basis) == Some(basis) => Outcome::Refused(cause),
            other => other,
        };
        self.volume_confirmed |= outcome == Outcome::Done && matches!(task, Task::Read | Task::WriteVolume(_));
        self.freshness = match (&outcome, &task) {
            (Outcome::Done, Task::Read | Task::WriteClaim(_)) => Freshness::Live,
            (Outcome::Done, _) => self.freshness,
            _ => Freshness::Stale,
        };
        if matches!((&outcome, &task, &steps), (Outcome::Refused(_), Task::WriteClaim(_), [Some(_), Some(_)])) {
            self.apart = true;
            return;
        }
        for (lane, step) in self.lanes.iter_mut().zip(steps) {
            match (&outcome, step) {
                (Outcome::Done, Some(step)) if task != Task::Read => {
                    self.notices.extend(lane.completed(step, view.claim))
                }
                (Outcome::Delayed, Some(_)) => lane.delayed(view),
                (Outcome::Refused(cause), Some(_)) => self.notices.push(lane.refused(view, cause)),
                _ => {}
            }
        }
    }

    /// The lane's next step, past any that would write what the claim already says.
    fn settle(&mut self, view: &View, lane: usize) -> Step {
        let lane = &mut self.lanes[lane];
        loop {
            let step = lane.step(view);
            let succeeded = lane.memory.answer.as_ref().is_some_and(|(_, answer)| answer.failure_class().is_none());
            if succeeded && matches!(step, Step::Record { .. }) && !self.volume_confirmed {
                // The volume seemed to need no write, but only by the cache, which may lack a predecessor's.
                self.freshness = Freshness::Stale;
            }
            match &step {
                Step::Record { edit, .. } if !edit.changes(view.claim) && self.freshness != Freshness::Stale => {
                    self.notices.extend(lane.completed(step, view.claim));
                }
                _ => return step,
            }
        }
    }

    /// Picks the most urgent kind of step, and joins the lanes that are both at it.
    fn choose(&mut self, view: &View, mut steps: [Option<Step>; 2]) -> Option<Task> {
        let Some(first) = steps.iter().flatten().filter_map(urgency).min() else {
            if self.freshness == Freshness::Live {
                self.freshness = Freshness::Cached;
            }
            return None;
        };
        for step in &mut steps {
            step.take_if(|step| urgency(step) != Some(first));
        }
        let joinable = first == Urgency::Call || (first == Urgency::Claim && !self.apart);
        if steps[0].is_some() && !joinable {
            steps[1] = None;
        }
        let mut chosen = steps.iter().flatten();
        let task = match (chosen.clone().next()?, self.freshness) {
            (_, Freshness::Stale) => Task::Read,
            (Step::Call { .. } | Step::WriteVolume { needs_live: true, .. }, Freshness::Cached) => Task::Read,
            (Step::Call { .. }, _) => return Some(self.start_calls(view, steps)),
            (Step::FindClass(name), _) => Task::FindClass(name.clone()),
            (Step::WriteVolume { edit, .. }, _) => Task::WriteVolume(edit.clone()),
            _ => Task::WriteClaim(chosen.by_ref().filter_map(claim_edit).fold(ClaimEdit::default(), ClaimEdit::and)),
        };
        self.request = Some(Request { task: task.clone(), steps, basis: [view.claim.version, view.volume.version] });
        Some(task)
    }

    fn start_calls(&mut self, view: &View, steps: [Option<Step>; 2]) -> Task {
        self.freshness = Freshness::Cached;
        let mut calls = Vec::new();
        for (lane, step) in self.lanes.iter_mut().zip(steps) {
            let Some(Step::Call { call, goal, notice }) = step else { continue };
            lane.calling(goal, view.volume.uid.clone());
            self.notices.extend(notice);
            match call {
                Call::Expand(target) if view.rules.expansion == Expansion::NodeOnly => {
                    lane.answered(view, Answer::expanded(target, Ok(Grown { capacity: target, node_must_act: true })));
                }
                call => calls.push(call),
            }
        }
        Task::Call(calls)
    }
}

/// Calls come last, so that an edit which needs two has done everything else for both.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Volume,
    Class,
    Claim,
    Call,
}

fn urgency(step: &Step) -> Option<Urgency> {
    match step {
        Step::Done | Step::Wait(_) | Step::Blocked(..) => None,
        Step::WriteVolume { .. } => Some(Urgency::Volume),
        Step::FindClass(_) => Some(Urgency::Class),
        Step::Begin { .. } | Step::Record { .. } => Some(Urgency::Claim),
        Step::Call { .. } => Some(Urgency::Call),
    }
}

fn claim_edit(step: &Step) -> Option<ClaimEdit> {
    match step {
        Step::Begin { edit, .. } | Step::Record { edit, .. } => Some(edit.clone()),
        _ => None,
    }
}

fn demand(step: &Step) -> Demand {
    match step {
        Step::Begin { .. } | Step::Call { .. } | Step::FindClass(_) => Demand::Start,
        Step::WriteVolume { edit: VolumeEdit::DropPreResize, .. } => Demand::Start,
        Step::Wait(Wait::Driver) | Step::WriteVolume { .. } | Step::Record { .. } => Demand::Finish,
        Step::Done | Step::Wait(_) | Step::Blocked(..) => Demand::None,
    }
}
