//! What one Term remembers about one claim, and how its two operations take turns.
//!
//! Their requests go one at a time, so neither can lose a conflict to the other. Their calls run
//! side by side.

use super::{
    Answer, Call, Demand, Expansion, Grown, Memory, Step, View, operation_state::OperationState,
};
use crate::model::{
    ClaimEdit, Notice, Operation, Pace, PerOperation, Priority, Version, VolumeEdit,
};
use std::time::Instant;

/// What the controller should do now.
#[derive(Debug)]
pub(crate) enum Plan {
    /// Nothing is remembered of a request until it ends, so one that must wait is planned again.
    Request(Box<PlannedRequest>),
    /// Starts these together.
    Calls(Box<PerOperation<Option<Step>>>, Priority),
    /// Plans again at this time, or when something changes.
    Wait(Option<Instant>),
}

/// What each operation needs next.
#[derive(Debug)]
pub(crate) struct Steps {
    steps: PerOperation<Step>,
    /// When the first back-off ends.
    wake: Option<Instant>,
    pub demands: PerOperation<Demand>,
}

/// One request to the API server.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ApiStep {
    ReadClaim,
    ReadVolume,
    FindClass(String),
    WriteVolume(VolumeEdit),
    WriteClaim(ClaimEdit),
}

#[derive(Clone, Debug)]
pub(crate) struct PlannedRequest {
    pub step: ApiStep,
    pub priority: Priority,
    /// The step of each operation that it serves.
    serves: PerOperation<Option<Step>>,
    /// The versions of the claim and the volume that it was decided on.
    versions: (Version, Version),
    planned_at: Instant,
}

/// Why a request did not succeed, with the text of its cause.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RequestError {
    /// The object has changed or gone, or a quota's has.
    Conflict(String, Pace),
    /// The API server is away or busy. A write may have landed all the same.
    Delayed(String, Pace),
    Refused(String),
}

/// How far the cached copy of an object can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Freshness {
    /// Known to be behind.
    Stale,
    /// Good for a conditional write to it, which checks it.
    Cached,
    /// Just read or written, so good for anything.
    Live,
}

#[derive(Debug)]
pub(crate) struct ClaimState {
    operations: PerOperation<OperationState>,
    claim: Freshness,
    volume: Freshness,
    /// A joint write was refused, so the operations write apart to learn which was at fault.
    write_apart: bool,
    /// The versions behind the last write that met a conflict.
    last_conflict: Option<(Version, Version)>,
    notices: Vec<Notice>,
}

impl Default for ClaimState {
    fn default() -> Self {
        Self {
            operations: PerOperation::from_fn(OperationState::new),
            claim: Freshness::Cached,
            volume: Freshness::Cached,
            write_apart: false,
            last_conflict: None,
            notices: Vec::new(),
        }
    }
}

impl ClaimState {
    pub(crate) fn memory(&self, operation: Operation) -> &Memory {
        &self.operations[operation].memory
    }

    pub(crate) fn is_calling(&self) -> bool {
        self.operations
            .values()
            .any(|state| state.memory.calling.is_some())
    }

    /// Whether forgetting it now would lose a driver's answer.
    pub(crate) fn is_mid_attempt(&self) -> bool {
        self.operations
            .values()
            .any(|state| state.memory.is_mid_attempt())
    }

    /// What the claim has yet to be told.
    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Takes note of every step that needs no request and no call, and returns what is left.
    pub(crate) fn catch_up(&mut self, view: &View) -> Steps {
        let steps = PerOperation::from_fn(|operation| self.next_step(operation, view));
        let idle =
            |operation| self.operations[operation].idle(view, &steps[operation], &mut self.notices);
        let wake = Operation::BOTH.into_iter().filter_map(idle).min();
        let demands = PerOperation::from_fn(|it| self.operations[it].demand(view, &steps[it]));
        Steps {
            steps,
            wake,
            demands,
        }
    }

    /// `admitted` has the priority of each operation that may go on.
    pub(crate) fn plan(
        &self,
        view: &View,
        Steps { steps, wake, .. }: Steps,
        admitted: PerOperation<Option<Priority>>,
    ) -> Plan {
        let kinds = PerOperation::from_fn(|it| admitted[it].and(Kind::of(&steps[it])));
        let priority = Operation::BOTH
            .into_iter()
            .filter_map(|it| kinds[it].and(admitted[it]))
            .min();
        let (Some(&kind), Some(priority)) = (kinds.values().flatten().min(), priority) else {
            return Plan::Wait(wake);
        };
        let mut serves =
            PerOperation::from_fn(|it| (kinds[it] == Some(kind)).then(|| steps[it].clone()));
        let joint = kind == Kind::Call || (kind == Kind::Claim && !self.write_apart);
        if serves.expand.is_some() && !joint {
            serves.modify = None;
        }
        let read = Operation::BOTH
            .into_iter()
            .find_map(|it| self.read_before(it, serves[it].as_ref()?));
        if let Some(step) = read.or_else(|| api_step(&serves)) {
            let versions = (view.claim.version, view.volume.version);
            return Plan::Request(Box::new(PlannedRequest {
                step,
                priority,
                serves,
                versions,
                planned_at: view.now,
            }));
        }
        Plan::Calls(Box::new(serves), priority)
    }

    /// `view` holds what the API server replied.
    pub(crate) fn succeeded(&mut self, view: &View, mut request: PlannedRequest) {
        match request.step {
            ApiStep::ReadClaim | ApiStep::WriteClaim(_) => self.claim = Freshness::Live,
            ApiStep::ReadVolume | ApiStep::WriteVolume(_) => self.volume = Freshness::Live,
            ApiStep::FindClass(_) => {}
        }
        // A read only prepares for the steps that it serves.
        if matches!(request.step, ApiStep::ReadClaim | ApiStep::ReadVolume) {
            return;
        }
        for operation in Operation::BOTH {
            if let Some(step) = request.serves[operation].take() {
                self.notices
                    .extend(self.operations[operation].completed(step, view.claim));
            }
        }
    }

    /// Returns whether a delay has lasted long enough to be reported now.
    pub(crate) fn failed(
        &mut self,
        view: &View,
        request: &PlannedRequest,
        request_error: &RequestError,
    ) -> bool {
        match request.step {
            ApiStep::WriteClaim(_) => self.claim = Freshness::Stale,
            ApiStep::WriteVolume(_) => self.volume = Freshness::Stale,
            ApiStep::ReadClaim | ApiStep::ReadVolume | ApiStep::FindClass(_) => {}
        }
        let served = Operation::BOTH
            .into_iter()
            .filter(|it| request.serves[*it].is_some());
        let joint = matches!(request.step, ApiStep::WriteClaim(_)) && served.clone().count() == 2;
        match request_error {
            RequestError::Conflict(..) if self.last_conflict != Some(request.versions) => {
                self.last_conflict = Some(request.versions);
            }
            // A second conflict on the same versions is over something else, such as a
            // ResourceQuota. Reading again does not end it, so it is retried at a pace.
            RequestError::Conflict(cause, pace) | RequestError::Delayed(cause, pace) => {
                return self.delay(view, served, cause, *pace, request.planned_at);
            }
            RequestError::Refused(_) if joint => self.write_apart = true,
            RequestError::Refused(cause) => {
                self.notices
                    .extend(served.map(|it| self.operations[it].refused(view, cause)));
            }
        }
        false
    }

    pub(crate) fn answered(&mut self, view: &View, answer: Answer) {
        self.notices
            .extend(self.operations[answer.operation()].answered(view, answer));
    }

    /// The calls that were planned at `planned_at` were not made, because the API server did not
    /// give their Secrets. Returns as [`Self::failed`] does.
    pub(crate) fn postponed(
        &mut self,
        view: &View,
        calls: &[Call],
        cause: &str,
        pace: Pace,
        planned_at: Instant,
    ) -> bool {
        for call in calls {
            self.operations[call.operation()].memory.calling = None;
        }
        self.delay(
            view,
            calls.iter().map(Call::operation),
            cause,
            pace,
            planned_at,
        )
    }

    fn delay(
        &mut self,
        view: &View,
        operations: impl Iterator<Item = Operation>,
        cause: &str,
        pace: Pace,
        sent: Instant,
    ) -> bool {
        let before = self.notices.len();
        self.notices.extend(
            operations.filter_map(|it| self.operations[it].delayed(view, cause, pace, sent)),
        );
        self.notices.len() > before
    }

    /// The operation's next step, past any that would write what the claim already says.
    fn next_step(&mut self, operation: Operation, view: &View) -> Step {
        loop {
            let step = self.operations[operation].step(view);
            let is_recorded =
                matches!(&step, Step::Record { edit, .. } if !edit.changes(view.claim));
            if !is_recorded || self.read_before(operation, &step).is_some() {
                return step;
            }
            self.notices
                .extend(self.operations[operation].completed(step, view.claim));
        }
    }

    /// The read that must come before `step`, if the cache is not good enough for it.
    fn read_before(&self, operation: Operation, step: &Step) -> Option<ApiStep> {
        use Freshness::*;
        let (claim, volume) = match step {
            Step::Call { .. }
            | Step::WriteVolume {
                needs_live_claim: true,
                ..
            } => (Live, Cached),
            // The cached volume may seem to need no write only because it lacks an earlier
            // leader's.
            Step::Record { .. } if self.memory(operation).holds_success() => (Cached, Live),
            _ => (Cached, Cached),
        };
        if self.volume < volume {
            Some(ApiStep::ReadVolume)
        } else if self.claim < claim {
            Some(ApiStep::ReadClaim)
        } else {
            None
        }
    }

    /// After a wait, a fresh read no longer counts as live.
    pub(crate) fn waits(&mut self) {
        self.claim = self.claim.min(Freshness::Cached);
        self.volume = self.volume.min(Freshness::Cached);
    }

    /// Notes that these steps' calls begin, and returns those that must go to the driver.
    pub(crate) fn calls(
        &mut self,
        view: &View,
        mut steps: PerOperation<Option<Step>>,
    ) -> Vec<Call> {
        self.waits();
        let mut calls = Vec::new();
        for operation in Operation::BOTH {
            let Some(Step::Call {
                call,
                inputs,
                notice,
            }) = steps[operation].take()
            else {
                continue;
            };
            self.operations[operation].memory.calling = Some((inputs, view.volume.uid.clone()));
            self.notices.extend(notice);
            match call {
                // A driver that expands only on the node gets no call, and counts as agreeing.
                Call::Expand(target) if view.rules.expansion == Expansion::NodeOnly => {
                    let grown = Grown {
                        capacity: target,
                        node_must_act: true,
                    };
                    self.answered(view, Answer::expanded(target, Ok(grown)));
                }
                call => calls.push(call),
            }
        }
        calls
    }
}

/// The order in which steps are taken. Calls come last, so that an edit which needs two has done
/// everything else for both.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Volume,
    AttributesClass,
    Claim,
    Call,
}

impl Kind {
    fn of(step: &Step) -> Option<Self> {
        match step {
            Step::Done | Step::Wait(_) | Step::Stopped(..) => None,
            Step::WriteVolume { .. } => Some(Self::Volume),
            Step::FindClass(_) => Some(Self::AttributesClass),
            Step::Begin { .. } | Step::Record { .. } => Some(Self::Claim),
            Step::Call { .. } => Some(Self::Call),
        }
    }
}

/// The one request for steps of one kind. `None` for calls.
fn api_step(steps: &PerOperation<Option<Step>>) -> Option<ApiStep> {
    let claim_edit = |step: &Step| match step {
        Step::Begin { edit, .. } | Step::Record { edit, .. } => Some(edit.clone()),
        _ => None,
    };
    match steps.values().flatten().next()? {
        Step::FindClass(name) => Some(ApiStep::FindClass(name.clone())),
        Step::WriteVolume { edit, .. } => Some(ApiStep::WriteVolume(edit.clone())),
        _ => steps
            .values()
            .flatten()
            .filter_map(claim_edit)
            .reduce(ClaimEdit::and)
            .map(ApiStep::WriteClaim),
    }
}

#[cfg(test)]
mod tests;
