//! The little that the growth policy needs of a claim. Every claim of the cluster is kept so.

use super::{annotations::keep, bytes, packed::PackedHistory, quantity};
use crate::{
    model::{
        Cause, Claim, Condition, ConditionKind, ModifyState, ModifyStatus, Quantity, ResizeState,
        Uid, Version, text,
    },
    sizing::{
        History, HistoryError, LastStep, Lineage, Metadata, annotation, guard,
        manager::{Provenance, ownership},
    },
};
use arcstr::ArcStr;
use std::{
    num::{NonZeroI64, NonZeroU64},
    sync::Arc,
};

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimSummary {
    pub uid: Uid,
    pub version: Version,
    /// It is bound, and not being deleted.
    pub is_live: bool,
    pub is_block: bool,
    /// Its only access mode is ReadOnlyMany.
    pub is_read_only: bool,
    /// In bytes.
    pub request: u64,
    pub capacity: u64,
    /// What its manifest last said, if we have grown it beyond that.
    pub source_size: Option<NonZeroU64>,
    pub progress: Progress,
    /// It asks for something, or bears a mark of unfinished work. That may keep no provider busy.
    pub has_work: bool,
    pub storage_class: Option<ArcStr>,
    /// The VolumeAttributesClass that it has.
    pub class: Option<ArcStr>,
    /// Its status shows that it has been resized or modified at some time.
    pub was_changed: bool,
    /// When a resizer or kubelet last wrote its status, in Unix seconds.
    pub status_written: Option<i64>,
    pub created: u32,
    /// When anyone last wrote to it.
    pub changed: Option<NonZeroI64>,
    pub lineage: Lineage,
    pub provenance: Provenance,
    /// Where in `managedFields` our last edit stands in an applier's way.
    pub entry_to_release: Option<u8>,
    /// It has the annotation in which `resize` saves a StatefulSet while it replaces that.
    pub has_saved_set: bool,
    pub history: PackedHistory,
    /// Only those that the policy reads. The history is among them only if it cannot be read.
    pub annotations: Arc<[(Box<str>, Box<str>)]>,
}

/// Of a change to its size or its class.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Settled,
    AtController,
    AtNode,
    Failing {
        /// The driver's or kubelet's words.
        why: ArcStr,
        /// The provider has refused the present request for its size.
        is_too_large: bool,
    },
}

impl ClaimSummary {
    pub fn of(claim: &Claim, metadata: &Metadata) -> Self {
        // Kubernetes binds claims, and so gives each its first capacity and class.
        let managers = metadata.field_managers.iter();
        let writers = managers.filter(|it| it.is_of_status && !it.is_kubernetes());
        let mut class_writers = writers.clone();
        let was_modified = class_writers.any(|it| it.owns("currentVolumeAttributesClassName"));
        let mut annotations: Vec<_> = keep(&metadata.annotations).collect();
        let text = annotations
            .iter()
            .find(|(key, _)| *key == annotation::HISTORY);
        let history = text.and_then(|(_, it)| History::parse(it, &claim.uid).ok());
        annotations.retain(|(key, _)| *key != annotation::HISTORY || history.is_none());
        Self {
            history: history.as_ref().map(PackedHistory::of).unwrap_or_default(),
            uid: claim.uid.clone(),
            version: claim.version,
            is_live: claim.bound && !metadata.is_being_deleted,
            is_block: claim.is_block,
            is_read_only: claim.is_read_only,
            created: metadata
                .created
                .and_then(|it| it.try_into().ok())
                .unwrap_or(0),
            changed: claim.changed.and_then(NonZeroI64::new),
            request: bytes(claim.request),
            capacity: bytes(claim.resize.capacity),
            source_size: guard::source_size(metadata, claim.request)
                .and_then(|it| NonZeroU64::new(bytes(it))),
            progress: progress(claim),
            has_work: !claim.is_settled(),
            storage_class: claim.storage_class.as_deref().map(ArcStr::from),
            class: claim.modify.current.as_deref().map(ArcStr::from),
            was_changed: claim.resize.allocated.is_some() || was_modified,
            status_written: writers.filter_map(|it| it.time).max(),
            lineage: Lineage::of(metadata),
            provenance: Provenance::of(&claim.key, metadata),
            entry_to_release: ownership::entry_to_release(metadata)
                .and_then(|it| it.try_into().ok()),
            has_saved_set: metadata.annotation(annotation::SAVED_SET).is_some(),
            annotations: annotations
                .into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        }
    }

    /// What a step must exceed. A driver may have given more than was requested.
    pub fn size(&self) -> u64 {
        self.request.max(self.capacity)
    }

    pub fn history(&self) -> Result<History, HistoryError> {
        match self.annotation(annotation::HISTORY) {
            Some(text) => History::parse(text, &self.uid),
            None => Ok(self.history.unpack()),
        }
    }

    /// The autoscaler's last step, if the request is still from that.
    pub(crate) fn own_step(&self) -> Option<LastStep> {
        let step = self.history().ok()?.last_step;
        step.filter(|it| it.to_bytes == self.request)
    }

    /// When its last resize or modification ended, if it has had one and none is under way.
    pub(crate) fn last_resized(&self) -> Option<i64> {
        (self.status_written).filter(|_| self.was_changed && self.progress == Progress::Settled)
    }

    pub(super) fn reached(&self) -> u64 {
        self.request.min(self.capacity)
    }

    /// The label for the guard, which goes in the write that requests `size`.
    pub fn mark(&self, size: Quantity) -> Option<String> {
        let from = self.source_size.map_or(self.request, NonZeroU64::get);
        guard::mark(quantity(from), size).filter(|_| self.provenance.may_have_manifest())
    }

    /// The size that it has reached because its set's source asked for it, or else zero.
    pub(super) fn reached_template_size(&self) -> u64 {
        let recorded = self.annotation(annotation::TEMPLATE_SIZE);
        let size = recorded.and_then(|it| it.parse().ok()).map(bytes);
        size.filter(|it| *it <= self.capacity).unwrap_or(0)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        let found = self.annotations.iter().find(|(name, _)| **name == *key);
        found.map(|(_, value)| &**value)
    }

    /// As much of the claim as a quota or a StatefulSet looks at.
    pub(super) fn as_claim(&self) -> Claim {
        Claim {
            bound: self.is_live,
            request: quantity(self.request),
            storage_class: self.storage_class.as_deref().map(String::from),
            modify: ModifyStatus {
                current: self.class.as_deref().map(String::from),
                ..ModifyStatus::default()
            },
            ..Claim::default()
        }
    }
}

fn progress(claim: &Claim) -> Progress {
    let resize = &claim.resize;
    let errors = [
        ConditionKind::ControllerResizeError,
        ConditionKind::NodeResizeError,
    ];
    let error = errors.iter().find_map(|kind| resize.conditions.get(*kind));
    // An older kubelet leaves the state behind when it finishes, so that alone shows nothing.
    let is_resizing = claim.request.max(resize.allocated.unwrap_or_default()) > resize.capacity
        || resize.conditions.has(ConditionKind::Resizing)
        || resize
            .conditions
            .has(ConditionKind::FileSystemResizePending);
    // A class that is missing or impossible keeps no provider busy.
    let is_modifying = match &claim.modify.underway {
        Some(underway) => underway.state == ModifyState::InProgress,
        None => false,
    };
    let infeasible = resize.state.as_ref().filter(|state| {
        matches!(
            state,
            ResizeState::ControllerResizeInfeasible | ResizeState::NodeResizeInfeasible
        )
    });
    let is_too_large = |error: &Condition| {
        let cause = Cause::of(error.reason.parse().ok(), &error.message);
        error.kind == ConditionKind::ControllerResizeError
            && resize.allocated == Some(claim.request)
            && matches!(cause, Cause::SizeLimit | Cause::CachingMode | Cause::Quota)
    };
    let failing = |why: &str| Progress::Failing {
        why: text::tidy(why).into(),
        is_too_large: error.is_some_and(is_too_large),
    };
    match (error, infeasible) {
        _ if !is_resizing && !is_modifying => Progress::Settled,
        (Some(error), _) => failing(&error.message),
        (None, Some(state)) => failing(state.as_ref()),
        (None, None) if claim.awaits_node() => Progress::AtNode,
        (None, None) => Progress::AtController,
    }
}
