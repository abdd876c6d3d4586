//! A StatefulSet as plain JSON, so that no field is lost on its way into the new set. It reads
//! nothing.

use super::TemplateEdit;
use crate::{
    model::Uid,
    sizing::{Metadata, StatefulSet, json, manager::ownership::FIELD_MANAGER},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const POLICY: &str = "persistentVolumeClaimRetentionPolicy";
/// On a set that is about to be replaced, the `whenDeleted` policy that its user gave it.
const ORIGINAL_POLICY: &str = "csi-resizer/when-deleted";
/// On a new set that must not roll its pods yet, the `updateStrategy` that its user gave it.
const ORIGINAL_STRATEGY: &str = "csi-resizer/update-strategy";
/// A partition above every ordinal, under which no pod is replaced.
const HIGH_PARTITION: u64 = 1_000_000_000;
/// A create by either makes it the manager of every field.
const CREATORS: [&str; 2] = [FIELD_MANAGER, "kubectl-create"];

/// In a manifest's status, which a create ignores, the condition that lists its claims' UIDs.
const CLAIMS: &str = "csi-resizer/claims";
/// With `managedFields`, all of a set's metadata that is saved.
const SAVED_METADATA: [&str; 5] = ["name", "namespace", "uid", "labels", "annotations"];

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Manifest(pub Value);

/// A merge patch of a set, and the spec that it must leave.
#[derive(Clone, Debug)]
pub(crate) struct SetPatch {
    pub patch: Value,
    pub spec: Value,
}

impl Manifest {
    pub(crate) fn set(&self) -> StatefulSet {
        StatefulSet::from_json(&self.0)
    }

    pub(crate) fn name(&self) -> &str {
        json::text(&self.0["metadata"]["name"])
    }

    pub(crate) fn uid(&self) -> &str {
        json::text(&self.0["metadata"]["uid"])
    }

    pub(crate) fn version(&self) -> &str {
        json::text(&self.0["metadata"]["resourceVersion"])
    }

    pub(crate) fn spec(&self) -> &Value {
        &self.0["spec"]
    }

    pub(crate) fn status(&self) -> &Value {
        &self.0["status"]
    }

    pub(crate) fn generation(&self) -> u64 {
        self.0["metadata"]["generation"].as_u64().unwrap_or(0)
    }

    pub(crate) fn is_being_deleted(&self) -> bool {
        !self.0["metadata"]["deletionTimestamp"].is_null()
    }

    /// The UIDs of its claims when it was saved. None are in a manifest that 0.2.0 saved.
    pub(crate) fn claims(&self) -> Vec<&str> {
        let conditions = json::items(&self.status()["conditions"]).iter();
        let ours = conditions.filter(|it| it["type"] == CLAIMS);
        ours.flat_map(|it| json::text(&it["message"]).split_whitespace())
            .collect()
    }

    /// Whether a saved one has what the steps rely on.
    pub(crate) fn is_well_formed(&self) -> bool {
        let is_map =
            |pointer| (self.0.pointer(pointer)).is_none_or(|it| it.is_object() || it.is_null());
        let maps = [
            "/metadata/annotations",
            "/spec/updateStrategy",
            "/spec/updateStrategy/rollingUpdate",
        ];
        self.0["kind"] == "StatefulSet"
            && !self.uid().is_empty()
            && !self.set().templates.is_empty()
            && maps.into_iter().all(is_map)
    }

    /// An owner or a finalizer, for example, is never saved.
    pub(crate) fn has_only_saved_metadata(&self) -> bool {
        let mut fields = self.0["metadata"].as_object().into_iter().flatten();
        fields.all(|(it, _)| it == "managedFields" || SAVED_METADATA.contains(&it.as_str()))
    }

    /// For a person to check.
    pub(crate) fn lines(&self) -> Vec<String> {
        let mut shown = json!({"metadata": self.0["metadata"], "spec": self.spec()});
        json::remove(&mut shown["metadata"], "managedFields");
        format!("{shown:#}").lines().map(String::from).collect()
    }

    /// Why its pods might not outlast a replacement, if so.
    pub(crate) fn unknown_strategy(&self) -> Option<String> {
        let strategy = self.spec()["updateStrategy"]["type"].as_str();
        let unknown = strategy.filter(|it| !["RollingUpdate", "OnDelete"].contains(it))?;
        Some(format!(
            "StatefulSet {} has the update strategy {unknown}, which csi-resizer does not know, so its pods might restart",
            self.name()
        ))
    }

    pub(crate) fn has_templates_of(&self, other: &Self) -> bool {
        self.set().templates == other.set().templates
    }

    /// What is saved, and then created: this set with the edit, less what the API server fills in.
    /// The UID tells a later run which set it replaces, and the status which cluster that is in.
    pub(crate) fn edited(&self, edit: &TemplateEdit, claims: &[&Uid]) -> Self {
        let mut spec = self.spec().clone();
        if self.restores_deletion() {
            spec[POLICY]["whenDeleted"] = "Delete".into();
        }
        edit.apply(&mut spec);
        let mut metadata = json!({});
        for field in SAVED_METADATA {
            if let Some(value) = self.0["metadata"].get(field) {
                metadata[field] = value.clone();
            }
        }
        if let Some(annotations) = metadata.get_mut("annotations") {
            json::remove(annotations, ORIGINAL_POLICY);
        }
        let others = self
            .managers()
            .iter()
            .filter(|it| it["manager"] != FIELD_MANAGER);
        metadata["managedFields"] = others.cloned().collect();
        let claims: Vec<_> = claims.iter().map(|uid| uid.as_str()).collect();
        let status = json!({
            "replicas": 0,
            "updateRevision": self.status()["updateRevision"],
            "collisionCount": self.status()["collisionCount"],
            "conditions": [{"type": CLAIMS, "status": "True", "message": claims.join(" ")}],
        });
        Self(
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec, "status": status}),
        )
    }

    /// This saved manifest, with what someone changed in the old set while that was going.
    pub(crate) fn with_late_changes(&self, last: &Self) -> Self {
        let mut manifest = self.clone();
        let late = last.edited(&TemplateEdit::default(), &[]);
        manifest.0["spec"] = late.spec().clone();
        manifest.0["spec"]["volumeClaimTemplates"] = self.spec()["volumeClaimTemplates"].clone();
        for field in ["labels", "annotations"] {
            if late.0["metadata"][field] != self.0["metadata"][field] {
                manifest.0["metadata"][field] = late.0["metadata"][field].clone();
            }
        }
        manifest
    }

    /// Whether the StatefulSet controller has acted on the set's latest spec.
    pub(crate) fn is_observed(&self) -> bool {
        self.status()["observedGeneration"].as_u64().unwrap_or(0) >= self.generation()
    }

    /// The controller retries a status write by name, so an old set's status can land on its
    /// replacement. It never lowers `observedGeneration` unless the rest of the status changes too.
    pub(crate) fn is_status_ahead(&self) -> bool {
        self.status()["observedGeneration"].as_u64().unwrap_or(0) > self.generation()
    }

    pub(crate) fn describe_status_ahead(&self) -> String {
        format!(
            "StatefulSet {} has the status.observedGeneration of the StatefulSet that it replaced, so Helm and Flux may not count it as ready. That ends when one of its pods next changes, or when an administrator removes the field",
            self.name()
        )
    }

    /// Why the set must not be deleted, if so.
    pub(crate) fn refusal(&self) -> Option<String> {
        let name = self.name();
        if let Some(owner) = self.set().metadata.owners.first() {
            Some(format!(
                "StatefulSet {name} belongs to the {} {}",
                owner.kind, owner.name
            ))
        } else if self.is_being_deleted() {
            Some(format!("StatefulSet {name} is being deleted"))
        } else if let Some(finalizer) = self.0["metadata"]["finalizers"][0].as_str() {
            Some(format!(
                "StatefulSet {name} has the finalizer {finalizer}, whose controller would act on its deletion"
            ))
        } else if let Some(why) = self.unknown_strategy() {
            Some(why)
        } else if self.is_status_ahead() {
            // `is_observed` could not tell when the controller has stopped owning the claims.
            Some(self.describe_status_ahead())
        } else {
            self.rollout().map(|how| {
                format!("StatefulSet {name} is in the middle of a rollout, which a new StatefulSet would not resume. {how}, or leave out --update-template to grow only the PVCs")
            })
        }
    }

    pub(crate) fn rolls_pods(&self) -> bool {
        self.spec()["updateStrategy"]["type"] != "OnDelete"
    }

    fn partition(&self) -> u64 {
        self.spec()["updateStrategy"]["rollingUpdate"]["partition"]
            .as_u64()
            .unwrap_or(0)
    }

    /// How to end the rollout that is under way, if one is. A pod that is not ready does not count,
    /// since a full disk is a usual reason for that. Nor do old pods under OnDelete: any set leaves
    /// those alone, and replaces them from its newest template.
    fn rollout(&self) -> Option<&'static str> {
        let status = self.status();
        let count = |field| status[field].as_u64().unwrap_or(0);
        let pods = count("replicas");
        let wanted = self.spec()["replicas"].as_u64().unwrap_or(1);
        let is_replacing_a_pod =
            pods < wanted && status["currentRevision"] != status["updateRevision"];
        let is_rolling =
            self.rolls_pods() && (count("updatedReplicas") < pods || is_replacing_a_pod);
        if is_rolling && self.partition() > 0 {
            Some("Its partition holds the rollout back, so lower that to 0")
        } else {
            (is_rolling || pods > wanted).then_some("Let it finish")
        }
    }

    /// Whether the controller reaches every pod's claims in one round. It stops at a pod that is not
    /// ready, unless its pods are managed in parallel.
    pub(crate) fn visits_every_pod(&self) -> bool {
        self.spec()["podManagementPolicy"] == "Parallel"
            || self.status()["readyReplicas"] == self.spec()["replicas"]
    }

    /// Whether Kubernetes deletes the set's claims with it.
    pub(crate) fn deletes_claims(&self) -> bool {
        self.spec()[POLICY]["whenDeleted"] == "Delete"
    }

    /// The patch that stops that. Its annotation lets any later run put the policy back.
    pub(crate) fn hold_claims(&self) -> SetPatch {
        let mut spec = self.spec().clone();
        spec[POLICY]["whenDeleted"] = "Retain".into();
        let patch = json!({
            "metadata": {"resourceVersion": self.version(), "annotations": {ORIGINAL_POLICY: "Delete"}},
            "spec": {POLICY: {"whenDeleted": "Retain"}},
        });
        SetPatch { patch, spec }
    }

    pub(crate) fn is_held(&self) -> bool {
        self.annotation(ORIGINAL_POLICY).is_some()
    }

    /// Whether the set's Retain is from [`Self::hold_claims`], and nobody else has asked for it since.
    pub(crate) fn restores_deletion(&self) -> bool {
        let managers = Metadata::from_json(&self.0["metadata"]).field_managers;
        let mut owners = managers.iter().filter(|it| it.owns("whenDeleted"));
        self.is_held() && owners.all(|it| it.name == FIELD_MANAGER)
    }

    /// This manifest, with a strategy under which the controller replaces no pod.
    pub(crate) fn partitioned(&self) -> Self {
        let mut manifest = self.clone();
        let strategy = &mut manifest.0["spec"]["updateStrategy"];
        let original = strategy.to_string();
        strategy["rollingUpdate"]["partition"] = HIGH_PARTITION.into();
        manifest.0["metadata"]["annotations"][ORIGINAL_STRATEGY] = original.into();
        manifest
    }

    pub(crate) fn is_partitioned(&self) -> bool {
        self.annotation(ORIGINAL_STRATEGY).is_some()
    }

    /// Someone who has chosen a strategy since has ended the partition.
    pub(crate) fn is_partition_in_force(&self) -> bool {
        self.is_partitioned() && self.partition() >= HIGH_PARTITION
    }

    /// A change that does nothing but make the controller look again, and say when it has.
    pub(crate) fn bump_partition(&self) -> SetPatch {
        let partition = HIGH_PARTITION + self.generation();
        let mut spec = self.spec().clone();
        spec["updateStrategy"]["rollingUpdate"]["partition"] = partition.into();
        let patch = json!({"metadata": {"resourceVersion": self.version()}, "spec": {"updateStrategy": spec["updateStrategy"]}});
        SetPatch { patch, spec }
    }

    pub(crate) fn restore_strategy(&self) -> SetPatch {
        let mut spec = self.spec().clone();
        let mut patch = json!({"metadata": {"resourceVersion": self.version(), "annotations": {ORIGINAL_STRATEGY: null}}});
        if self.is_partition_in_force() {
            let original: Value = self
                .annotation(ORIGINAL_STRATEGY)
                .and_then(|it| it.parse().ok())
                .unwrap_or_default();
            let mut rolling = original["rollingUpdate"].clone();
            if rolling.is_object() {
                rolling["partition"] = rolling["partition"].as_u64().unwrap_or(0).into();
                spec["updateStrategy"]["rollingUpdate"] = rolling.clone();
            } else {
                json::remove(&mut spec["updateStrategy"], "rollingUpdate");
            }
            patch["spec"]["updateStrategy"]["rollingUpdate"] = rolling;
        }
        SetPatch { patch, spec }
    }

    /// A create makes its author the manager of every field, and a later server-side apply would
    /// conflict with that. This gives the managers in `saved` their fields back, if it is needed.
    pub(crate) fn restore_managers(&self, saved: &Self) -> Option<SetPatch> {
        let is_creator = |entry: &Value| {
            CREATORS.contains(&json::text(&entry["manager"])) && !saved.managers().contains(entry)
        };
        if saved.managers().is_empty() || !self.managers().iter().any(is_creator) {
            return None;
        }
        let is_saved = |entry: &Value| {
            let same = |old: &Value| {
                ["manager", "operation", "subresource"]
                    .iter()
                    .all(|it| old[it] == entry[it])
            };
            saved.managers().iter().any(same)
        };
        let later = self
            .managers()
            .iter()
            .filter(|it| !is_creator(it) && !is_saved(it));
        let managers: Vec<_> = saved.managers().iter().chain(later).collect();
        Some(SetPatch {
            patch: json!({"metadata": {"resourceVersion": self.version(), "managedFields": managers}}),
            spec: self.spec().clone(),
        })
    }

    fn managers(&self) -> &[Value] {
        json::items(&self.0["metadata"]["managedFields"])
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }
}

/// The paths at which two specs differ. A null is the same as an absent field.
pub(crate) fn differences(path: &str, meant: &Value, got: &Value) -> Vec<String> {
    let empty = serde_json::Map::new();
    match (meant, got) {
        (Value::Array(meant), Value::Array(got)) if meant.len() == got.len() => {
            let pairs = meant.iter().zip(got).enumerate();
            pairs
                .flat_map(|(at, (meant, got))| differences(&format!("{path}[{at}]"), meant, got))
                .collect()
        }
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let keys = [meant, got].map(|it| it.as_object().unwrap_or(&empty).keys());
            let keys: std::collections::BTreeSet<_> = keys.into_iter().flatten().collect();
            keys.into_iter()
                .flat_map(|key| differences(&format!("{path}.{key}"), &meant[key], &got[key]))
                .collect()
        }
        _ if meant == got => Vec::new(),
        _ => vec![path.into()],
    }
}
