//! One operation on one claim: how each thing that happens changes what is remembered of it.

use super::{Answer, Blocker, Memory, Rules, Step, View, Wait, expand, modify};
use crate::model::{
    Backoff, Claim, Delay, FailureKind, Fingerprint, LASTING, Notice, Operation, Pace, Priority,
    Volume, wording::STILL_TRYING,
};
use std::time::Instant;

/// What one operation on one claim needs of a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Demand {
    #[default]
    None,
    /// It has an attempt to begin.
    Start(Priority),
    /// Its call is in flight, or its answer must be recorded. That never waits for a worker.
    Finish(Priority),
}

#[derive(Debug)]
pub(crate) struct OperationState {
    operation: Operation,
    pub memory: Memory,
    trouble: Option<ApiTrouble>,
    /// What the claim was last told is blocking it, and when to say so again, since events expire.
    told: Option<(String, Instant)>,
}

/// Requests for this operation have failed, and no step has succeeded since.
#[derive(Clone, Copy, Debug)]
struct ApiTrouble {
    /// A back-off from the API server. Unlike one from the driver, it holds back writes too.
    delay: Delay,
    /// When the claim is told, if this goes on.
    report_at: Instant,
    reported: bool,
}

impl OperationState {
    pub(crate) fn new(operation: Operation) -> Self {
        Self {
            operation,
            memory: Memory::default(),
            trouble: None,
            told: None,
        }
    }

    pub(crate) fn step(&self, view: &View) -> Step {
        let step = Step::next(self.operation, view, &self.memory);
        match self
            .trouble
            .and_then(|trouble| trouble.delay.until(spec(view.claim), view.now))
        {
            Some(until) if !step.is_idle() => Step::Wait(Wait::Retry(until)),
            _ => step,
        }
    }

    pub(crate) fn demand(&self, view: &View, step: &Step) -> Demand {
        let trouble = self.trouble.filter(|it| it.delay.is_for(spec(view.claim)));
        match step {
            Step::Wait(Wait::Driver) => Demand::Finish(Priority::Urgent),
            _ if step.is_idle() => Demand::None,
            _ if self.memory.answer.is_some() => Demand::Finish(match trouble {
                Some(trouble) if trouble.reported => Priority::Background,
                _ => Priority::Urgent,
            }),
            _ if trouble.is_some() || self.is_repeat(view, step) || view.claim.is_placeholder() => {
                Demand::Start(Priority::Background)
            }
            _ => Demand::Start(Priority::FirstAttempt),
        }
    }

    /// Whether the step repeats an attempt that was begun before, by us or by an earlier leader. It
    /// counts as new only if something that it depends on has changed since.
    fn is_repeat(&self, view: &View, step: &Step) -> bool {
        let (back_off, inputs) = match step {
            Step::Call { inputs, .. } => (self.memory.delay, *inputs),
            // Such as another round after kubelet has refused the node step.
            Step::Begin {
                new_target: false, ..
            } if self.operation == Operation::Expand => {
                (self.memory.node_round, expand::inputs(view))
            }
            Step::Begin { new_target, .. } => return !new_target,
            _ => return false,
        };
        back_off.is_none_or(|it| it.is_for(inputs))
    }

    /// Takes note of a step that needs no I/O. Returns when to look again.
    pub(crate) fn idle(
        &mut self,
        view: &View,
        step: &Step,
        notices: &mut Vec<Notice>,
    ) -> Option<Instant> {
        let told = self.told.take();
        match step {
            Step::Done => *self = Self::new(self.operation),
            Step::Wait(Wait::Retry(until)) => return Some(*until),
            Step::Wait(Wait::Node) => self.trouble = None,
            Step::Stopped(blocker, message) => {
                self.trouble = None;
                if let Blocker::Pod(_) = blocker {
                    // The pod's leaving ends this wait, whatever back-off led to it.
                    self.memory.delay = None;
                }
                let told = told
                    .filter(|(text, again)| text == message && view.now < *again)
                    .unwrap_or_else(|| {
                        notices.push(self.operation.warning(message));
                        (message.clone(), view.now + view.rules.retry.max)
                    });
                return Some(self.told.insert(told).1);
            }
            _ => {}
        }
        None
    }

    /// Keeps the answer until it is recorded. Returns the Warning for a failure.
    pub(crate) fn answered(&mut self, view: &View, mut answer: Answer) -> Option<Notice> {
        let (inputs, volume) = self.memory.calling.take()?;
        if let Some(earlier) = &self.memory.failure {
            answer.worded_as(earlier);
        }
        self.memory.failure = answer.failure().cloned();
        self.trouble = None;
        match answer.failure_kind() {
            Some(kind) => self.failed(view.rules, inputs, kind, view.now),
            None => {
                let (round, retry) = (self.memory.node_round, view.rules.retry);
                self.memory = Memory {
                    node_round: Some(Delay::after(
                        round,
                        inputs,
                        retry,
                        Pace::default(),
                        view.now,
                    )),
                    untracked: self.memory.untracked,
                    ..Memory::default()
                }
            }
        }
        let warning = match &answer {
            Answer::Expand {
                result: Err(failure),
                ..
            } => Some(expand::failure_message(view.volume, failure)),
            Answer::Modify {
                class,
                result: Err(failure),
            } => Some(modify::failure_message(class, failure)),
            Answer::Expand { .. } | Answer::Modify { .. } => None,
        };
        self.memory.answer = Some((volume, answer));
        warning.map(|message| self.operation.warning(message))
    }

    fn failed(&mut self, rules: &Rules, inputs: Fingerprint, kind: FailureKind, now: Instant) {
        let memory = &mut self.memory;
        match kind {
            FailureKind::Uncertain => memory.certain = false,
            FailureKind::Infeasible | FailureKind::InUse | FailureKind::Final => {
                memory.certain = true
            }
            FailureKind::Busy | FailureKind::Unsent => {}
        }
        if kind != FailureKind::Unsent {
            memory.in_use = (kind == FailureKind::InUse && rules.wait_for_pods).then_some(inputs);
        }
        let mut backoff = rules.retry;
        if kind == FailureKind::Infeasible && (rules.recover || self.operation == Operation::Modify)
        {
            backoff.start = backoff.max;
        }
        memory.delay = Some(Delay::after(
            memory.delay,
            inputs,
            backoff,
            Pace::default(),
            now,
        ));
    }

    /// The step is complete, and `claim` is how the API server has it. Returns what to tell the
    /// claim.
    pub(crate) fn completed(&mut self, step: Step, claim: &Claim) -> Option<Notice> {
        self.trouble = None;
        match step {
            Step::Begin { edit, new_target } => {
                let sent = edit.resize.and_then(|status| status.state);
                self.memory.untracked |= sent.is_some() && claim.resize.state.is_none();
                self.memory.certain |= new_target;
                self.memory.delay = None;
                self.memory.failure = None;
                self.memory.missing_class = None;
            }
            Step::Record { notice, .. } => {
                self.memory.answer = None;
                return notice;
            }
            Step::FindClass(name) => self.memory.missing_class = Some(name),
            _ => {}
        }
        None
    }

    /// The API server was away or busy for a request made at `sent`. That is no failure of the
    /// claim's, so there is a Warning only if it lasts.
    pub(crate) fn delayed(
        &mut self,
        view: &View,
        cause: &str,
        pace: Pace,
        sent: Instant,
    ) -> Option<Notice> {
        // Time in our own queue does not show that the trouble lasts.
        if let Some(trouble) = self.trouble.as_mut().filter(|it| !it.reported) {
            trouble.report_at += trouble.delay.overdue(sent);
        }
        let trouble = self.back_off(view, Backoff::API, pace, sent);
        if view.now < trouble.report_at {
            return None;
        }
        trouble.report_at = view.now + view.rules.retry.max.max(LASTING);
        trouble.reported = true;
        Some(self.warning(view.volume, &format!("{cause}{STILL_TRYING}")))
    }

    /// The API server refused. Returns the Warning that says so.
    pub(crate) fn refused(&mut self, view: &View, cause: &str) -> Notice {
        self.back_off(view, view.rules.retry, Pace::default(), view.now)
            .reported = true;
        // A failure that cannot be recorded is dropped, so that the driver is asked again.
        // A success is kept until it can be recorded.
        if !self.memory.holds_success() {
            self.memory.answer = None;
        }
        self.warning(view.volume, cause)
    }

    fn back_off(
        &mut self,
        view: &View,
        backoff: Backoff,
        pace: Pace,
        sent: Instant,
    ) -> &mut ApiTrouble {
        let delay = Delay::after(
            self.trouble.map(|trouble| trouble.delay),
            spec(view.claim),
            backoff,
            pace,
            view.now,
        );
        let trouble = self.trouble.get_or_insert(ApiTrouble {
            delay,
            report_at: sent + LASTING,
            reported: false,
        });
        trouble.delay = delay;
        trouble
    }

    fn warning(&self, volume: &Volume, cause: &str) -> Notice {
        self.operation.warning(match self.operation {
            Operation::Expand => expand::failure_message(volume, &cause),
            Operation::Modify => cause.into(),
        })
    }
}

/// What the user asks for. Changing it ends a back-off from the API server.
fn spec(claim: &Claim) -> Fingerprint {
    Fingerprint::of((claim.request, &claim.attributes_class))
}
