//! Adds to a claim's report what the autoscaler has decided, said and done. It reads nothing.

use crate::{
    ctl::{
        cluster::ClusterFlags,
        explain::{Item, Report},
        gather::Facts,
    },
    model::{Quantity, text},
    sizing::{
        PastStep, Warning,
        policy::{ClaimSummary, Need, Obstacle, Room, URGENT_FROM, Verdict},
        units::{age, date, size},
    },
};
use serde_json::json;

/// In seconds. The autoscaler repeats a Warning every half hour while it matters.
const WARNING_HOLDS: i64 = 35 * 60;

pub(crate) fn add(
    report: &mut Report,
    item: &Item,
    room: &Room,
    facts: &Facts,
    flags: &ClusterFlags,
) {
    let spent = room.spent(item.now);
    let verdict = item.verdict.as_deref();
    let (steps, warning) = (
        facts
            .summaries
            .objects
            .get(item.key)
            .map(steps)
            .unwrap_or_default(),
        warning(item, facts),
    );
    let absence = facts
        .why_no_autoscaler(item.key.namespace())
        .filter(|_| item.is_enrolled());
    let message = verdict.map(|it| describe(it, item, flags));
    let report_has_command = report.advice.command.is_some();
    let mut tell = |label, text: String| report.details.push((label, text::printable(&text)));
    // What stops an autoscaler would only distract from the way to grow a full claim without one.
    let is_moot = absence.is_some() && report_has_command && is_at_ceiling(item);
    (absence.iter().chain(message.iter().filter(|_| !is_moot)))
        .for_each(|it| tell("Autoscaler:", it.clone()));
    if let Some(Warning { last, message, .. }) = warning.filter(|_| !is_moot) {
        tell(
            "Last Warning:",
            format!("{} ago: {message}", age(item.now - last)),
        );
    }
    for step in &steps {
        let (from, to) = (size(step.from_bytes), size(step.to_bytes));
        let reason = &step.reason;
        tell(
            "Grown:",
            format!("{}: from {from} to {to} ({reason})", date(step.time)),
        );
    }
    if let Some(spent) = &spent {
        tell(
            "Provider:",
            format!("The PVC cannot change now: {}", spent.explain()),
        );
    }
    if let Some(Obstacle::Spent(_, until)) = spent {
        report.next_change_time = Some(until);
    }
    if item.is_enrolled() || warning.is_some() || !steps.is_empty() {
        report.autoscaler = Some(json!({
            "state": verdict.map(Verdict::as_str),
            "message": message,
            "maxSize": item.ceiling.map(Quantity::typed),
            "running": facts.leases.get().map(|_| absence.is_none()),
            "lastWarning": warning.map(|it| &it.message),
            "steps": steps,
        }));
    }
}

/// Whether its ceiling leaves no room for a step.
pub(crate) fn is_at_ceiling(item: &Item) -> bool {
    let by_verdict = matches!(item.verdict.as_deref(), Some(Verdict::Blocked(it)) if matches!(it.obstacle, Obstacle::Ceiling(_)));
    let ceiling = item.ceiling.and_then(Quantity::bytes);
    by_verdict
        || ceiling
            .is_some_and(|it| (it as u64) < item.size.saturating_add(Room::unit_of(item.size)))
}

/// Whether a higher ceiling is all that an autoscaler lacks to grow it.
pub(crate) fn needs_ceiling(item: &Item) -> bool {
    match item.verdict.as_deref() {
        Some(Verdict::Blocked(it)) => matches!(it.obstacle, Obstacle::Ceiling(_)),
        Some(Verdict::Invalid(..)) => false,
        _ => is_at_ceiling(item),
    }
}

/// Whether the claim is full, or soon will be, and cannot grow.
pub(crate) fn is_blocked(item: &Item, facts: &Facts) -> bool {
    // A Warning alone shows no need: a block volume gets one however empty it is.
    let is_warned = warning(item, facts).is_some_and(|it| it.need == Need::Urgent || is_full(item));
    is_warned || item.verdict.as_deref().map(Verdict::unmet_need) == Some(Need::Urgent)
}

fn is_full(item: &Item) -> bool {
    item.is_over(URGENT_FROM.into()) && !item.is_shared
}

/// Whether later stats show room where the Warning feared none. No event says that its cause has gone.
fn is_refuted(warning: &Warning, item: &Item) -> bool {
    let sample = (item.sample()).filter(|it| it.is_fresh(item.now) && it.time >= warning.last);
    let has_room = sample.is_some_and(|it| {
        (warning.forecast_at_percent).is_none_or(|then| it.bytes.percent() < then)
    });
    warning.need >= Need::Suspected && has_room && !is_full(item)
}

/// The autoscaler's own word, where it may know more than this command does.
pub(crate) fn warning<'a>(item: &Item, facts: &'a Facts) -> Option<&'a Warning> {
    let is_known = |it: &Verdict| *it == Verdict::Resizing || it.unmet_need() == Need::Urgent;
    if item.verdict.as_deref().is_some_and(is_known) {
        return None;
    }
    let claim = facts.summaries.objects.get(item.key)?;
    // A step or an edit since then may have removed the cause. The autoscaler's own record follows at once.
    let edited = claim.changed.map(|it| it.get() - 10);
    let resized = claim.last_resized();
    let changed = edited
        .max(steps(claim).last().map(|it| it.time))
        .max(resized);
    let holds = |it: &&Warning| item.now - it.last < WARNING_HOLDS && Some(it.last) >= changed;
    (facts.warning(item.key, claim).filter(holds)).filter(|it| !is_refuted(it, item))
}

fn steps(claim: &ClaimSummary) -> Vec<PastStep> {
    let history = claim.history().unwrap_or_default();
    match history.last_step.filter(|_| history.steps.is_empty()) {
        Some(only) => vec![PastStep::of(&only, "no reason was recorded")],
        None => history.steps,
    }
}

fn describe(verdict: &Verdict, item: &Item, flags: &ClusterFlags) -> String {
    let plain = match verdict {
        Verdict::NotMounted => "It waits until a pod mounts the PVC.",
        Verdict::ReadOnly => "It leaves the PVC alone, since no pod can write to it.",
        Verdict::Resizing => "It waits for this resize to finish.",
        Verdict::AwaitingSample => "It waits for volume stats, or this command cannot see them.",
        _ => "There is no need to grow.",
    };
    let ceiling = item
        .ceiling
        .map(|it| format!(" The ceiling is {}.", it.typed()));
    flags
        .tell(verdict, item.now)
        .unwrap_or(format!("{plain}{}", ceiling.unwrap_or_default()))
}
