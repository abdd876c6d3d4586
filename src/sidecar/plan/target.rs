//! The state table: which size to ask the driver for.

use super::{Expansion, Memory};
use crate::model::{Claim, ConditionKind, Quantity, ResizeState, Volume};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    Size(Quantity),
    WaitForNode,
    /// Kubernetes asks controllers to leave alone a state that they do not know.
    UnknownState(String),
}

/// The claim's state, unless it is left over from a resize that an older kubelet finished without
/// clearing it.
pub(crate) fn state<'a>(claim: &'a Claim, volume: &Volume) -> Option<&'a ResizeState> {
    let status = &claim.resize;
    let state = status.state.as_ref()?;
    let reached = status
        .allocated
        .is_some_and(|allocated| status.capacity >= allocated);
    let node_is_done = state.is_at_node()
        && !status
            .conditions
            .has(ConditionKind::FileSystemResizePending);
    let leftover = reached && (node_is_done || status.capacity >= volume.capacity);
    (!leftover).then_some(state)
}

/// For a claim whose request exceeds its capacity.
pub(crate) fn choose(
    claim: &Claim,
    volume: &Volume,
    expansion: Expansion,
    memory: &Memory,
) -> Target {
    use ResizeState::*;
    let request = claim.request;
    let allocated = claim.resize.allocated.unwrap_or(request);
    let meets_request = volume.capacity >= request;
    let meets_allocation = volume.capacity >= allocated;
    let awaits_node = claim
        .resize
        .conditions
        .has(ConditionKind::FileSystemResizePending);
    // If the volume has reached the allocation and covers the request, the earlier resize worked
    // and must still be recorded. Otherwise the new request replaces it.
    let after_final_answer = if meets_request && meets_allocation {
        allocated
    } else {
        request
    };

    Target::Size(match state(claim, volume) {
        None if !meets_request => request,
        // Where no state is kept, the condition alone says whose turn it is.
        None if awaits_node && (claim.resize.allocated.is_none() || memory.untracked) => {
            return Target::WaitForNode;
        }
        None => allocated.max(request),

        Some(ControllerResizeInProgress) if memory.certain => after_final_answer,
        // The driver may yet reach the allocation, and quota must keep counting it.
        Some(ControllerResizeInProgress) => allocated,
        Some(ControllerResizeInfeasible) => after_final_answer,

        Some(NodeResizePending | NodeResizeInProgress) if meets_request || meets_allocation => {
            return Target::WaitForNode;
        }
        Some(NodeResizePending | NodeResizeInProgress) => allocated,

        // No disk has grown, so a smaller request can still take the place of the one that failed.
        Some(NodeResizeInfeasible) if meets_request && expansion == Expansion::NodeOnly => request,
        Some(NodeResizeInfeasible) => allocated,

        Some(Unknown(name)) => return Target::UnknownState(name.clone()),
    })
}

#[cfg(test)]
mod tests;
