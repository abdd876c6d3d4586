//! Who else applies the size of a claim or a StatefulSet, and what they will do once it has grown.
//!
//! The API server refuses a request below a claim's capacity, and any change to a set's claim
//! templates. So a tool's old manifest is Invalid from then on, and some answer that by deleting the
//! object. [`Provenance`] finds every manager. [`Hold::of`] says whether the autoscaler may grow the
//! object, and [`Risk::of`] weighs each manager for `resize`, which also reads their settings.

mod argo;
mod flux;
mod handover;
mod helm;
mod hold;
pub(crate) mod ownership;
mod provenance;
#[cfg(test)]
mod tests;

pub(crate) use flux::{FLUX, Parent};
pub(crate) use handover::Handover;
pub(crate) use hold::Hold;
pub(crate) use provenance::Provenance;

use super::Metadata;
use crate::model::ObjectKey;
use serde_json::Value;
use std::{cmp::Reverse, collections::BTreeMap, fmt};

/// A name is `None` where a field manager shows the tool, and no label says which of its objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Manager {
    Kustomization(Option<ObjectKey>),
    HelmRelease(Option<ObjectKey>),
    /// Argo CD's, by its instance name: `NAME`, or `NAMESPACE_NAME`.
    Application(Option<String>),
    /// By its release.
    Helm(Option<ObjectKey>),
    /// `kubectl apply`, or a tool that runs it.
    Kubectl,
    /// Or OpenTofu.
    Terraform,
    /// Another tool that may replace an object, and whose settings are not in the cluster.
    Tool(&'static str),
    /// The kind and the name of an operator's resource, such as `Kafka` and `orders`.
    Resource(String, String),
    /// One that only a label names.
    Operator(String),
    /// A field manager that we do not know.
    Writer(String),
    /// The StatefulSet that the claim was made for, which does not exist.
    AbsentSet,
    /// `managedFields` does not say who made it.
    Unrecorded,
}

/// How surely an object shows that a manager applies it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// Only a label that others set too.
    Hint,
    /// A label that a set's template, or an operator, may have copied.
    Label,
    Proof,
}

/// One manager of one object.
#[derive(Clone, Debug, PartialEq)]
pub struct ManagedBy {
    pub manager: Manager,
    pub evidence: Evidence,
    /// The names that it has written under.
    pub field_managers: Vec<String>,
    /// An operator's name in the label `managed-by`.
    label: Option<String>,
    options: Options,
}

/// What the object's own metadata tells its manager to do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Options {
    applies_on_server: bool,
    forces: bool,
    replaces: bool,
    is_paused: bool,
    is_left_alone: bool,
    /// An uninstall of its release leaves it.
    is_kept: bool,
    /// It has an annotation that protects it only if its source has that too.
    may_be_left_alone: bool,
}

/// What the manager does about the larger size, from the mildest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DriftReaction {
    Leaves,
    Fails,
    /// It applies the object again and again, and we do not know it.
    Unknown,
    /// It is suspended, or waits to be synced by hand.
    DeletesOnResume(Deletion),
    MayDelete(Deletion, Doubt),
    Deletes(Deletion),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deletion {
    /// Of the object, in order to create the old one again.
    Replace,
    /// Of a set's claims, which count as strays while the set is absent.
    Prune,
    /// Of the whole release, after a failed upgrade.
    Uninstall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Doubt {
    /// The manager's own object could not be read.
    Unread,
    /// What would settle it is in Git, or in a tool's configuration.
    OutsideCluster,
    /// It is suspended, and whatever applies the manager's own object can resume it.
    Parent,
    /// It is suspended, and a sync that began before that has not ended.
    StillSyncing,
}

/// A manager's own object: a Kustomization, a HelmRelease, an Application or k3s's HelmChart.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ToolObject {
    Read(Value),
    /// It may be in another cluster.
    NotFound,
    /// The API server's words.
    Unreadable(String),
}

pub(crate) type ToolObjects = BTreeMap<Manager, ToolObject>;

/// The object that is to grow.
#[derive(Clone, Copy)]
pub(crate) struct GrowingObject<'a> {
    pub key: &'a ObjectKey,
    /// For a set that is to be replaced, its own metadata and its claims'.
    pub set: Option<(&'a Metadata, &'a [&'a Metadata])>,
}

/// A manager that will not simply leave the object alone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Risk {
    pub by: ManagedBy,
    pub reaction: DriftReaction,
    /// The user has said that it may grow all the same, and no evidence outweighs that.
    pub is_handed_over: bool,
}

impl Risk {
    /// With no guard in force. The worst first.
    pub(crate) fn of(
        managers: Vec<ManagedBy>,
        target: GrowingObject,
        objects: &ToolObjects,
        handover: &Handover,
    ) -> Vec<Self> {
        let weigh = |by: ManagedBy| {
            let reaction = by.reaction(target, objects.get(&by.manager));
            (reaction != DriftReaction::Leaves).then(|| Self {
                is_handed_over: handover.frees(&by, reaction),
                by,
                reaction,
            })
        };
        let mut risks: Vec<_> = managers.into_iter().filter_map(weigh).collect();
        risks.sort_by_key(|risk| Reverse(risk.reaction));
        risks
    }

    /// Whether `resize` refuses because of it.
    pub(crate) fn is_refused(&self) -> bool {
        use DriftReaction::*;
        matches!(self.reaction, Unknown | MayDelete(..) | Deletes(_)) && !self.is_handed_over
    }
}

impl ManagedBy {
    /// `object` is `None` until someone has tried to read it.
    fn reaction(&self, target: GrowingObject, object: Option<&ToolObject>) -> DriftReaction {
        let read = object.and_then(ToolObject::get);
        match &self.manager {
            Manager::Kustomization(_) => flux::kustomization(self.options, read),
            Manager::HelmRelease(_) => flux::helm_release(self.options, read),
            Manager::Application(name) => argo::application(self, name.as_deref(), target, object),
            Manager::Helm(_) => helm::release(self.options, object),
            Manager::Terraform | Manager::Tool(_) => {
                DriftReaction::MayDelete(Deletion::Replace, Doubt::OutsideCluster)
            }
            Manager::Writer(_) if self.options.applies_on_server => DriftReaction::Unknown,
            Manager::Kubectl
            | Manager::Resource(..)
            | Manager::Operator(_)
            | Manager::Writer(_)
            | Manager::AbsentSet
            | Manager::Unrecorded => DriftReaction::Fails,
        }
    }
}

impl ToolObject {
    pub(crate) fn get(&self) -> Option<&Value> {
        match self {
            Self::Read(object) => Some(object),
            Self::NotFound | Self::Unreadable(_) => None,
        }
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kustomization(Some(key)) => write!(f, "the Flux Kustomization {key}"),
            Self::Kustomization(None) => f.write_str("Flux (kustomize-controller)"),
            Self::HelmRelease(Some(key)) => write!(f, "the Flux HelmRelease {key}"),
            Self::HelmRelease(None) => f.write_str("Flux (helm-controller)"),
            Self::Application(Some(name)) => write!(f, "the Argo CD application {name}"),
            Self::Application(None) => f.write_str("Argo CD"),
            Self::Helm(Some(key)) => write!(f, "the Helm release {}", key.name()),
            Self::Kubectl => f.write_str("kubectl apply"),
            Self::Helm(None) => f.write_str("Helm"),
            Self::Terraform => f.write_str("Terraform or OpenTofu"),
            Self::Tool(name) => f.write_str(name),
            Self::Resource(kind, name) => write!(f, "the {kind} {name}"),
            Self::Operator(name) => write!(f, "the operator {name}"),
            Self::Writer(name) => write!(f, "the field manager {name}"),
            Self::AbsentSet => f.write_str("a StatefulSet that does not exist"),
            Self::Unrecorded => f.write_str("an unknown writer"),
        }
    }
}
