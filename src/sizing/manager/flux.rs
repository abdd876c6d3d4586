//! What Flux's two controllers do about a manifest that has become Invalid.

use super::{Deletion, Doubt, DriftReaction, ManagedBy, Manager, Options, argo};
use crate::{
    model::ObjectKey,
    sizing::{FieldManager, Metadata, json, metadata::tidy_name},
};
use serde_json::Value;

pub(crate) const FLUX: &str = "kustomize.toolkit.fluxcd.io";
pub(super) const FLUX_HELM: &str = "helm.toolkit.fluxcd.io";

/// Who applies a Kustomization, a HelmRelease or an Application, and so can undo a change to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Parent {
    None,
    /// An annotation on the child makes it leave that alone.
    Kustomization,
    Other,
}

impl Parent {
    pub(crate) fn of(object: &Value) -> Self {
        let mut metadata = Metadata::from_json(&object["metadata"]);
        // Each controller also writes to its own objects.
        (metadata.field_managers).retain(|it| it.owns_spec() && it.name != argo::CONTROLLER);
        let key = ObjectKey::default();
        // Flux's own command line applies once, and neither it nor kubectl comes back by itself.
        let mut parents = ManagedBy::find(&key, &metadata, |it| it.is_apply && it.name != "flux");
        parents.retain(|it| it.manager != Manager::Kubectl);
        match &parents[..] {
            [] => Self::None,
            [only] if matches!(only.manager, Manager::Kustomization(_)) => Self::Kustomization,
            _ => Self::Other,
        }
    }
}

/// What a manager that would delete does, now that it is suspended.
///
/// A parent takes back what kubectl wrote. It takes back `flux suspend` too if Git says
/// `suspend: false`, which the cluster no longer shows. So a suspension holds only if it is from
/// Git, or the parent has been told to leave its child alone.
pub(super) fn when_suspended(object: &Value, deletion: Deletion) -> DriftReaction {
    let metadata = Metadata::from_json(&object["metadata"]);
    let is_from_git = |it: &FieldManager| it.is_apply && !it.is_harmless() && it.owns("suspend");
    let holds = match Parent::of(object) {
        Parent::None => true,
        Parent::Kustomization if is_skipped(&metadata) => true,
        Parent::Kustomization | Parent::Other => metadata.writers().any(is_from_git),
    };
    let is_progress = |it: &Value| it["type"] == "Reconciling" && it["reason"] == "Progressing";
    let is_syncing = json::items(&object["status"]["conditions"])
        .iter()
        .any(is_progress)
        || object["operation"].is_object();
    if !holds {
        DriftReaction::MayDelete(deletion, Doubt::Parent)
    } else if is_syncing {
        DriftReaction::MayDelete(deletion, Doubt::StillSyncing)
    } else {
        DriftReaction::DeletesOnResume(deletion)
    }
}

pub(super) fn labelled(group: &str, key: &ObjectKey, metadata: &Metadata) -> Option<ObjectKey> {
    let namespace = metadata.label(&format!("{group}/namespace"));
    let name = metadata.label(&format!("{group}/name"))?;
    let namespace = tidy_name(namespace.unwrap_or(key.namespace()));
    Some(ObjectKey::new(&namespace, &tidy_name(name)))
}

pub(super) fn options(metadata: &Metadata) -> Options {
    // Flux heeds IfNotPresent only in Git. It came from there if Flux itself wrote it.
    let if_not_present = has(metadata, "ssa", "IfNotPresent");
    let is_from_git = (metadata.writers())
        .any(|it| it.name == "kustomize-controller" && it.owns(&format!("{FLUX}/ssa")));
    Options {
        forces: has(metadata, "force", "enabled"),
        is_paused: has(metadata, "reconcile", "disabled"),
        is_left_alone: has(metadata, "ssa", "Ignore") || (if_not_present && is_from_git),
        may_be_left_alone: if_not_present,
        ..Options::default()
    }
}

/// `spec.ignore` makes no difference, since the dry run that fails has the whole manifest.
pub(super) fn kustomization(own: Options, object: Option<&Value>) -> DriftReaction {
    let spec = object.map_or(&Value::Null, |it| &it["spec"]);
    let common = Metadata::from_json(&spec["commonMetadata"]);
    let is_forced = own.forces || spec["force"] == true || has(&common, "force", "enabled");
    let deletion = Deletion::Replace;
    match object {
        _ if own.is_left_alone || is_skipped(&common) || has(&common, "ssa", "IfNotPresent") => {
            DriftReaction::Leaves
        }
        Some(_) if !is_forced => DriftReaction::Fails,
        _ if own.is_paused => DriftReaction::DeletesOnResume(deletion),
        Some(object) if spec["suspend"] == true => when_suspended(object, deletion),
        _ if !is_forced => DriftReaction::MayDelete(deletion, Doubt::Unread),
        _ if own.may_be_left_alone => DriftReaction::MayDelete(deletion, Doubt::OutsideCluster),
        _ => DriftReaction::Deletes(deletion),
    }
}

pub(super) fn helm_release(own: Options, object: Option<&Value>) -> DriftReaction {
    let deletion = Deletion::Uninstall;
    if own.is_kept {
        return DriftReaction::Fails;
    }
    let Some(object) = object else {
        return DriftReaction::MayDelete(deletion, Doubt::Unread);
    };
    let upgrade = &object["spec"]["upgrade"];
    let remediation = &upgrade["remediation"];
    let remediates = remediation["retries"].as_i64().is_some_and(|it| it != 0)
        || remediation["remediateLastFailure"] == true;
    let uninstalls = remediates
        && remediation["strategy"] == "uninstall"
        && upgrade["strategy"]["name"] != "RetryOnFailure";
    if !uninstalls {
        DriftReaction::Fails
    } else if object["spec"]["suspend"] == true {
        when_suspended(object, deletion)
    } else {
        DriftReaction::Deletes(deletion)
    }
}

fn is_skipped(metadata: &Metadata) -> bool {
    has(metadata, "ssa", "Ignore") || has(metadata, "reconcile", "disabled")
}

fn has(metadata: &Metadata, key: &str, value: &str) -> bool {
    let key = format!("{FLUX}/{key}");
    let found = [metadata.label(&key), metadata.annotation(&key)];
    (found.into_iter().flatten()).any(|it| it.eq_ignore_ascii_case(value))
}
