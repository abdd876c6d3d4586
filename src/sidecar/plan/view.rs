//! Everything that a decision may depend on.

use crate::model::{AttributesClasses, Backoff, Claim, Node, Usage, Volume};
use std::time::Instant;

#[derive(Clone, Debug)]
pub(crate) struct View<'a> {
    pub rules: &'a Rules,
    pub claim: &'a Claim,
    pub volume: &'a Volume,
    pub classes: &'a AttributesClasses,
    pub usage: Usage,
    pub placement: Placement,
    /// An answer to this process, in any Term, asked for a node step that is not done yet.
    pub owes_node_step: bool,
    pub now: Instant,
}

/// What the flags and the driver's capabilities settle for a whole Term.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub expansion: Expansion,
    pub driver_modifies: bool,
    /// The gate `RecoverVolumeExpansionFailure`.
    pub recover: bool,
    /// The gate `AnnotateFsResize`.
    pub annotate: bool,
    /// The gate `VolumeAttributesClass`.
    pub classes: bool,
    pub wait_for_pods: bool,
    pub retry: Backoff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expansion {
    Controller,
    NodeOnly,
    Unsupported,
}

/// Where a volume is, for a resizer that serves one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Here,
    Elsewhere,
    /// It has no node affinity, so no node can tell that it is the one to act.
    Unpinned,
}

impl Placement {
    /// With no `node`, the resizer serves the whole cluster.
    pub(crate) fn of(volume: &Volume, node: Option<&Node>) -> Self {
        match (node, &volume.affinity) {
            (None, _) => Self::Here,
            (Some(_), None) => Self::Unpinned,
            (Some(node), Some(affinity)) if affinity.selects(node) => Self::Here,
            (Some(_), Some(_)) => Self::Elsewhere,
        }
    }
}
