//! One operation on one claim: how each thing that happens changes its memory.

use super::{Answer, Backoff, Blocker, Goal, Memory, Operation, Step, View, Wait, expand, memory::Hold, modify};
use crate::model::{Claim, FailureClass, Notice, Uid};
use std::time::Instant;

#[derive(Debug)]
pub struct Lane {
    operation: Operation,
    pub memory: Memory,
    /// The goal and the volume of the call in flight.
    attempt: Option<(Goal, Uid)>,
    /// A back-off from the API server. Unlike one from the driver, it holds back writes too.
    pause: Option<Hold>,
    /// What the claim was last told is blocking it, and when to say so again, since events expire.
    said: Option<(String, Instant)>,
}

impl Lane {
    pub fn new(operation: Operation) -> Self {
        Self { operation, memory: Memory::default(), attempt: None, pause: None, said: None }
    }

    pub fn step(&self, view: &View) -> Step {
        let step = self.operation.next(view, &self.memory);
        match (step, self.pause.and_then(|pause| pause.until(wishes(view.claim), view.now))) {
            (step @ (Step::Done | Step::Wait(_) | Step::Blocked(..)), _) | (step, None) => step,
            (_, Some(until)) => Step::Wait(Wait::Retry(until)),
        }
    }

    /// Takes note of a step that needs no I/O. Returns when to look again.
    pub fn rest(&mut self, view: &View, step: &Step, notices: &mut Vec<Notice>) -> Option<Instant> {
        let said = self.said.take();
        match step {
            Step::Done => *self = Self::new(self.operation),
            Step::Wait(Wait::Retry(until)) => return Some(*until),
            Step::Blocked(blocker, message) => {
                if let Blocker::Pod(_) = blocker {
                    // The pod's leaving ends this wait, whatever back-off led to it.
                    self.memory.hold = None;
                }
                let said = said.filter(|(text, again)| text == message && view.now < *again).unwrap_or_else(|| {
                    notices.push(self.operation.warning(message));
                    (message.clone(), view.now + view.rules.retry.max)
                });
                return Some(self.said.insert(said).1);
            }
            _ => {}
        }
        None
    }

    pub fn calling(&mut self, goal: Goal, volume: Uid) {
        self.memory.calling = true;
        self.attempt = Some((goal, volume));
    }

    /// Keeps the answer until it is recorded. Returns the Warning for a failure.
    pub fn answered(&mut self, view: &View, answer: Answer) -> Option<Notice> {
        let (goal, volume) = self.attempt.take()?;
        match answer.failure_class() {
            Some(class) => self.failed(view, goal, class),
            None => self.memory = Memory { untracked: self.memory.untracked, ..Memory::default() },
        }
        let warning = match &answer {
            Answer::Expand { result: Err(failure), .. } => Some(expand::failure_message(view, failure)),
            Answer::Modify { class, result: Err(failure) } => Some(modify::failure_message(class, failure)),
            Answer::Expand { .. } | Answer::Modify { .. } => None,
        };
        self.memory.calling = false;
        self.memory.answer = Some((volume, answer));
        warning.map(|message| self.operation.warning(message))
    }

    fn failed(&mut self, view: &View, goal: Goal, class: FailureClass) {
        let memory = &mut self.memory;
        if class != FailureClass::Unsent {
            memory.certain = class != FailureClass::Uncertain;
            memory.in_use = class == FailureClass::InUse && view.rules.wait_for_pods;
        }
        let mut backoff = view.rules.retry;
        if class == FailureClass::Infeasible && (view.rules.recover || self.operation == Operation::Modify) {
            backoff.start = backoff.max;
        }
        memory.hold = Some(Hold::after(memory.hold, goal, backoff, view.now));
    }

    /// The step is complete, and `claim` is how the API server has it. Returns what to tell the claim.
    pub fn completed(&mut self, step: Step, claim: &Claim) -> Option<Notice> {
        self.pause = None;
        match step {
            Step::Begin { edit, new_target } => {
                let sent = edit.resize.and_then(|status| status.state);
                self.memory.untracked |= sent.is_some() && claim.resize.state.is_none();
                self.memory.certain |= new_target;
                self.memory.hold = None;
                self.memory.sought = None;
            }
            Step::Record { notice, .. } => {
                self.memory.answer = None;
                return notice;
            }
            Step::FindClass(name) => self.memory.sought = Some(name),
            _ => {}
        }
        None
    }

    /// The API server is away or busy. That is no failure of the claim's.
    pub fn delayed(&mut self, view: &View) {
        self.pause = Some(Hold::after(self.pause, wishes(view.claim), Backoff::API, view.now));
    }

    /// The API server refused. Returns the Warning that says so.
    pub fn refused(&mut self, view: &View, cause: &str) -> Notice {
        self.pause = Some(Hold::after(self.pause, wishes(view.claim), view.rules.retry, view.now));
        // A failure that cannot be recorded must not keep the driver from being asked again. A success must be kept.
        self.memory.answer.take_if(|(_, answer)| answer.failure_class().is_some());
        self.operation.warning(match self.operation {
            Operation::Expand => expand::failure_message(view, &cause),
            Operation::Modify => cause.into(),
        })
    }
}

fn wishes(claim: &Claim) -> Goal {
    Goal::of((claim.request, &claim.class))
}
