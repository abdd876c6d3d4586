//! What Argo CD does about a manifest that has become Invalid.

use super::{
    Deletion, Doubt, DriftReaction, Evidence, GrowingObject, ManagedBy, Manager, Options,
    ToolObject, flux,
};
use crate::{
    model::{ObjectKey, go},
    sizing::{Metadata, json, metadata::tidy_name},
};
use serde_json::Value;

/// Its field manager when it creates or replaces an object, and when it writes its own.
pub(super) const CONTROLLER: &str = "argocd-application-controller";
const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const OWN_LABEL: &str = "argocd.argoproj.io/instance";
/// Argo CD 2 tracks by it, and plain Helm charts and operators set it too.
const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

pub(super) fn labelled(key: &ObjectKey, metadata: &Metadata) -> Option<(Manager, Evidence)> {
    let by_id = metadata.annotation(TRACKING_ID).map(|id| {
        let evidence = match id.ends_with(&format!(":{key}")) {
            true => Evidence::Proof,
            false => Evidence::Label,
        };
        (id.split(':').next().unwrap_or(id), evidence)
    });
    let by_label = |label, evidence| Some((metadata.label(label)?, evidence));
    let (name, evidence) = by_id
        .or(by_label(OWN_LABEL, Evidence::Label))
        .or(by_label(INSTANCE_LABEL, Evidence::Hint))?;
    Some((Manager::Application(Some(tidy_name(name))), evidence))
}

pub(super) fn options(metadata: &Metadata) -> Options {
    Options {
        forces: has_option(metadata, "Force=true"),
        replaces: has_option(metadata, "Replace=true"),
        ..Options::default()
    }
}

pub(super) fn application(
    by: &ManagedBy,
    name: Option<&str>,
    target: GrowingObject,
    object: Option<&ToolObject>,
) -> DriftReaction {
    let read = object.and_then(ToolObject::get);
    // The tracking label's key can be configured, so ours may have named another application.
    let read = read.filter(|it| may_list(it, target));
    let is_unreadable = matches!(object, Some(ToolObject::Unreadable(_)));
    let may_prune = name.is_some_and(|name| may_prune(name, target));
    let Some(application) = read else {
        return match by.evidence {
            Evidence::Hint if !is_unreadable => DriftReaction::Leaves,
            _ if by.options.forces => DriftReaction::Deletes(Deletion::Replace),
            _ if may_prune => DriftReaction::MayDelete(Deletion::Prune, Doubt::Unread),
            _ => DriftReaction::MayDelete(Deletion::Replace, Doubt::Unread),
        };
    };
    let policy = &application["spec"]["syncPolicy"];
    let has = |option: &str| json::items(&policy["syncOptions"]).contains(&option.into());
    let skips = &application["metadata"]["annotations"]["argocd.argoproj.io/skip-reconcile"];
    let is_automated = policy["automated"].is_object()
        && policy["automated"]["enabled"] != false
        && go::boolean(json::text(skips)) != Ok(true);
    // Force deletes without Replace. Ignoring the size is no sure guard against it, since Argo CD
    // takes the live size from a cache.
    let is_forced = by.options.forces || has("Force=true");
    let paused = |deletion| flux::when_suspended(application, deletion);
    if is_automated && may_prune && policy["automated"]["prune"] == true {
        DriftReaction::Deletes(Deletion::Prune)
    } else if is_automated && is_forced {
        DriftReaction::Deletes(Deletion::Replace)
    } else if !is_automated && may_prune && paused(Deletion::Prune).is_in_doubt() {
        paused(Deletion::Prune)
    } else if is_forced {
        paused(Deletion::Replace)
    } else if by.options.replaces || has("Replace=true") {
        // Replace alone only fails. With Force, from Git or a sync by hand, every sync deletes.
        DriftReaction::MayDelete(Deletion::Replace, Doubt::OutsideCluster)
    } else if has("RespectIgnoreDifferences=true") && ignores_size(application, target) {
        DriftReaction::Leaves
    } else {
        DriftReaction::Fails
    }
}

impl DriftReaction {
    fn is_in_doubt(self) -> bool {
        matches!(self, Self::MayDelete(..))
    }
}

/// With tracking by label, a claim that has the set's label is a stray while the set is absent.
fn may_prune(application: &str, target: GrowingObject) -> bool {
    let Some((set, claims)) = target.set else {
        return false;
    };
    let is_prunable = |claim: &&Metadata| {
        let mut tracking = set.labels.iter().filter(|(_, value)| *value == application);
        tracking.any(|(key, _)| claim.label(key) == Some(application))
            && !has_option(claim, "Prune=false")
            && !has_option(claim, "Prune=confirm")
    };
    set.annotation(TRACKING_ID).is_none() && claims.iter().any(is_prunable)
}

/// An application that has been compared with Git lists all of its objects.
fn may_list(application: &Value, target: GrowingObject) -> bool {
    let is_target = |it: &Value| {
        it["kind"] == group_and_kind(target).1
            && it["namespace"] == target.key.namespace()
            && it["name"] == target.key.name()
    };
    let listed = application["status"]["resources"].as_array();
    listed.is_none_or(|all| all.iter().any(is_target))
}

fn ignores_size(application: &Value, target: GrowingObject) -> bool {
    let (group, kind) = group_and_kind(target);
    let field = target.set.map_or("resources", |_| "volumeClaimTemplates");
    let is_of_size = |path: &Value| {
        let path = json::text(path).trim_end_matches(['[', ']', '?']);
        let last = path.rsplit(['/', '.']).next().unwrap_or_default();
        path.contains(field) && [field, "resources", "requests", "storage"].contains(&last)
    };
    let covers = |rule: &Value| {
        let fits = |field: &str, values: [&str; 2]| values.contains(&json::text(&rule[field]));
        let paths = ["jsonPointers", "jqPathExpressions"].map(|it| json::items(&rule[it]));
        fits("group", [group, "*"])
            && fits("kind", [kind, "*"])
            && fits("name", [target.key.name(), ""])
            && fits("namespace", [target.key.namespace(), ""])
            && paths.into_iter().flatten().any(is_of_size)
    };
    (json::items(&application["spec"]["ignoreDifferences"]).iter()).any(covers)
}

fn group_and_kind(target: GrowingObject) -> (&'static str, &'static str) {
    match target.set {
        Some(_) => ("apps", "StatefulSet"),
        None => ("", "PersistentVolumeClaim"),
    }
}

fn has_option(metadata: &Metadata, option: &str) -> bool {
    let all = metadata.annotation(SYNC_OPTIONS).unwrap_or_default();
    all.split(',').any(|it| it.trim() == option)
}
