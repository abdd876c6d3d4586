//! What a verdict writes to its claim: the request, the history, and the marks for the policies.

use super::{Growth, Trigger, Verdict, case::Case, is_tenfold, quantity};
use crate::{
    model::Quantity,
    sizing::{
        FileSystem, History, LastStep, ProviderChange,
        annotation::{ALLOWED_SIZE, HISTORY, TEMPLATE_SIZE},
    },
};

const MOST_CHANGES_KEPT: usize = 24;

/// One patch of the claim.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// A step and its record are stored together or not at all.
    Edit {
        request: Option<Quantity>,
        annotations: Vec<(&'static str, String)>,
        /// The label for the guard.
        mark: Option<String>,
    },
    /// Lets go of the size, which our entry at this place in `managedFields` owns.
    Release(usize),
}

/// A step with its record, or else whatever must outlast this process.
pub(super) fn write(case: &Case, verdict: &Verdict, stored: &History) -> Option<Write> {
    let claim = case.claim;
    let mut history = History {
        changes: case.room.changes.clone(),
        last_step: case.judged_step(),
        steps: stored.steps.clone(),
    };
    let mut request = None;
    if let Verdict::Grow(growth) = verdict {
        add_step(&mut history, growth, case);
        request = Some(growth.to);
    } else if case.barrier.is_some() {
        return None;
    } else if history.last_step == stored.last_step
        && !(case.room.limits.frequency.is_some() && has_unstored_change(&history, stored))
    {
        return claim.entry_to_release.map(|it| Write::Release(it.into()));
    }
    let mut annotations = vec![(HISTORY, history.to_annotation(&claim.uid))];
    let tenfold = request.filter(|it| is_tenfold(*it, claim.capacity));
    annotations.extend(tenfold.map(|it| (ALLOWED_SIZE, quantity(it).to_string())));
    let template_size = case
        .policy
        .template_size
        .filter(|it| *it > claim.size() && Some(*it) <= request);
    annotations.extend(template_size.map(|it| (TEMPLATE_SIZE, quantity(it).to_string())));
    let request = request.map(quantity);
    Some(Write::Edit {
        request,
        mark: request.and_then(|it| claim.mark(it)),
        annotations,
    })
}

/// The claim's own fields tell the time of its latest change, so only those before it need storing.
fn has_unstored_change(known: &History, stored: &History) -> bool {
    let earlier = known.changes.split_last().map_or(&[][..], |(_, rest)| rest);
    let count =
        |changes: &[ProviderChange], of| changes.iter().filter(|it| it.has_same_result(of)).count();
    (earlier.iter()).any(|change| count(earlier, change) > count(&stored.changes, change))
}

fn add_step(history: &mut History, growth: &Growth, case: &Case) {
    let now = case.clock.now;
    if let (Trigger::SizeRefused(refused), Some(step)) = (&growth.trigger, &mut history.last_step) {
        // The provider has made no change, so this is still the same step.
        history.changes.retain(|it| it.bytes != *refused);
        (step.time, step.to_bytes) = (now, growth.to);
        history
            .steps
            .last_mut()
            .into_iter()
            .for_each(|it| it.to_bytes = growth.to);
    } else {
        let before = growth.forecast.map(|it| FileSystem::of(&it.sample));
        history.push(
            LastStep::new(now, growth.from, growth.to, before),
            growth.trigger.as_str(),
        );
    }
    history.changes.push(ProviderChange {
        time: now,
        bytes: growth.to,
        class: case.claim.class.as_deref().map(Box::from),
    });
    // No more than the count can matter, and the annotation stays small.
    let kept = (case.room.limits.frequency).map_or(1, |it| it.changes.min(MOST_CHANGES_KEPT));
    (history.changes).drain(..history.changes.len().saturating_sub(kept));
}
