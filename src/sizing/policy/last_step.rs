//! Judges a step by the stats after it. `df`'s total need not follow the claim, so what counts is
//! whether the step freed what was short.

use crate::sizing::{FileSystem, LastStep, VolumeStats};

/// `after` must be from after the resize. A verdict that it helped stands, whatever comes later.
pub(crate) fn judge(mut step: LastStep, after: &VolumeStats) -> LastStep {
    let Some(before) = step.before else {
        (step.freed_bytes, step.freed_inodes) = (true, true);
        return step;
    };
    // A provider may have given more than the claim showed.
    let added = (step.to_bytes).saturating_sub(step.from_bytes.max(before.capacity_bytes));
    let gained = match before.usable() {
        Some(usable) => after.bytes.usable().saturating_sub(usable),
        None => after.bytes.total.saturating_sub(before.capacity_bytes),
    };
    // Some file systems' totals drift, so a little more is no proof.
    step.freed_bytes |= gained >= added / 3;
    step.freed_inodes |= after.inodes.is_none_or(|it| {
        it.total > before.inodes && it.available > before.inodes_free.unwrap_or(0)
    });
    step
}

/// Whether the total shows a resize that the free space does not show yet.
pub(crate) fn lags(before: FileSystem, after: &VolumeStats) -> bool {
    let grown = after.bytes.total.saturating_sub(before.capacity_bytes);
    let gained = |usable| after.bytes.usable().saturating_sub(usable);
    grown > before.capacity_bytes / 50 && before.usable().is_some_and(|it| gained(it) < grown / 3)
}
