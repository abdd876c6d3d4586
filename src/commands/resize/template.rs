//! A StatefulSet's new manifest, and whether the set may be replaced by it. It reads nothing.

use super::{Options, edit::FIELD_MANAGER, plan::Edit};
use crate::{commands::stateful_set::StatefulSet, model::Quantity};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde_json::{Value, json};

const POLICY: &str = "persistentVolumeClaimRetentionPolicy";
/// On a set that is about to be replaced, the `whenDeleted` policy that its user gave it.
const HELD: &str = "csi-resizer/when-deleted";

/// The label or annotation that a tool leaves on what it manages, and what its value names.
/// A tool that drives another comes before it.
const MANAGERS: [(&str, &str); 5] = [
    ("argocd.argoproj.io/tracking-id", "Argo CD application"),
    ("argocd.argoproj.io/instance", "Argo CD application"),
    ("helm.toolkit.fluxcd.io/name", "Flux HelmRelease"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux Kustomization"),
    ("meta.helm.sh/release-name", "Helm release"),
];

/// What one claim template should say. `None` leaves a field as it is.
pub struct TemplateEdit {
    template: String,
    size: Option<Quantity>,
    class: Option<String>,
}

impl TemplateEdit {
    /// The template follows the largest claim, unless only a class was asked for.
    pub fn new(set: &StatefulSet, template: &str, edits: &[Edit], options: &Options) -> Self {
        let is_member = |edit: &&Edit| {
            set.member(edit.claim.key.name())
                .is_some_and(|it| it.template == template)
        };
        let largest = edits.iter().filter(is_member).map(Edit::new_request).max();
        Self {
            template: template.into(),
            size: largest.filter(|_| options.growth.is_some() || options.class.is_none()),
            class: options.class.clone(),
        }
    }

    pub fn is_made_in(&self, set: &StatefulSet) -> bool {
        let class = set
            .template(&self.template)
            .map(|it| &it["spec"]["volumeAttributesClassName"]);
        !is_held(set)
            && self
                .size
                .is_none_or(|size| set.request(&self.template) == Some(size))
            && self
                .class
                .as_ref()
                .is_none_or(|wanted| class.is_some_and(|class| class == wanted))
    }

    /// The set with this edit, less what the API server fills in. It keeps the UID, which tells a
    /// later run which set it replaces, and which a create ignores.
    pub fn manifest(&self, set: &StatefulSet) -> StatefulSet {
        let (mut spec, mut metadata) = (set.data["spec"].clone(), set.metadata.clone());
        if restores_deletion(set) {
            spec[POLICY]["whenDeleted"] = "Delete".into();
        }
        metadata
            .annotations
            .iter_mut()
            .for_each(|all| drop(all.remove(HELD)));
        metadata
            .managed_fields
            .iter_mut()
            .for_each(|all| all.retain(|it| !is_ours(it)));
        let templates = spec["volumeClaimTemplates"]
            .as_array_mut()
            .into_iter()
            .flatten();
        for template in templates.filter(|template| template["metadata"]["name"] == self.template) {
            if let Some(size) = self.size {
                template["spec"]["resources"]["requests"]["storage"] = size.to_string().into();
            }
            if let Some(class) = &self.class {
                template["spec"]["volumeAttributesClassName"] = class.as_str().into();
            }
        }
        let ObjectMeta {
            name,
            namespace,
            uid,
            labels,
            annotations,
            managed_fields,
            ..
        } = metadata;
        StatefulSet(DynamicObject {
            types: set.types.clone(),
            metadata: ObjectMeta {
                name,
                namespace,
                uid,
                labels,
                annotations,
                managed_fields,
                ..ObjectMeta::default()
            },
            data: json!({"spec": spec}),
        })
    }

    /// The flags that make a later run finish this edit, whatever flags this one had.
    pub fn flags(&self) -> String {
        let class = self.class.as_ref().map(|class| format!(" --class {class}"));
        format!(
            "--template {} --update-template{}",
            self.template,
            class.unwrap_or_default()
        )
    }

    /// Such as `the template data to 20Gi and the class fast`.
    pub fn describe(&self) -> String {
        let wishes = [
            self.size.map(|it| it.to_string()),
            self.class.as_ref().map(|it| format!("the class {it}")),
        ];
        format!(
            "the template {} to {}",
            self.template,
            wishes
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" and ")
        )
    }

    /// What the user has yet to do about the template.
    pub fn advice(&self, set: &StatefulSet, is_updated: bool) -> Option<String> {
        let (name, change) = (set.name_any(), self.describe());
        let manager = MANAGERS.iter().find_map(|(key, kind)| {
            let value = set.annotations().get(*key).or(set.labels().get(*key))?;
            Some(format!("{kind} {}", value.split(':').next()?))
        });
        let fields = [
            self.size
                .map(|size| format!("spec.resources.requests.storage to {size}")),
            self.class
                .as_ref()
                .map(|class| format!("spec.volumeAttributesClassName to {class}")),
        ];
        let fields = fields
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" and ");
        let entry = format!(
            "in the volumeClaimTemplates entry {}, set {fields}",
            self.template
        );
        Some(match manager {
            _ if self.is_made_in(set) => return None,
            _ if !is_updated && !set.owner_references().is_empty() => owned(set, &change)?,
            _ if !is_updated => format!(
                "New claims of StatefulSet {name} follow its template. Pass --update-template to set {change}."
            ),
            Some(manager) => format!(
                "The {manager} manages StatefulSet {name}, and will fail to apply the old template. Change its source \
                 too: {entry}. Many charts call the size persistence.size."
            ),
            None => format!("Change your manifest of StatefulSet {name} too: {entry}."),
        })
    }

    /// Why the set must not be deleted, if so.
    pub fn refusal(&self, set: &StatefulSet) -> Option<String> {
        let name = set.name_any();
        if let Some(owned) = owned(set, &self.describe()) {
            Some(owned)
        } else if set.metadata.deletion_timestamp.is_some() {
            Some(format!("StatefulSet {name} is being deleted"))
        } else if let [finalizer, ..] = set.finalizers() {
            Some(format!(
                "StatefulSet {name} has the finalizer {finalizer}, whose controller would act on its deletion"
            ))
        } else if is_status_ahead(set) {
            // `is_observed` could not tell when the controller has stopped owning the claims.
            Some(describe_status_ahead(set))
        } else {
            is_mid_rollout(set).then(|| {
                format!("StatefulSet {name} is in the middle of a rollout, which a new set would not resume. Let it finish, or leave out --update-template to grow only the claims")
            })
        }
    }
}

fn owned(set: &StatefulSet, change: &str) -> Option<String> {
    let owner = set.owner_references().first()?;
    Some(format!(
        "StatefulSet {} belongs to the {} {}, so only its operator may replace it. Set {change} there.",
        set.name_any(),
        owner.kind,
        owner.name
    ))
}

/// Whether the StatefulSet controller has acted on the set's latest spec.
pub fn is_observed(set: &StatefulSet) -> bool {
    set.data["status"]["observedGeneration"].as_i64() >= set.metadata.generation
}

/// The controller retries a status write by name, so an old set's status can land on its
/// replacement. It never lowers `observedGeneration` unless the rest of the status changes too.
pub fn is_status_ahead(set: &StatefulSet) -> bool {
    set.data["status"]["observedGeneration"].as_i64() > set.metadata.generation
}

pub fn describe_status_ahead(set: &StatefulSet) -> String {
    format!(
        "StatefulSet {} has the status.observedGeneration of the set that it replaced, so Helm and Flux may not count it as ready. That ends when one of its pods next changes, or when an administrator removes the field",
        set.name_any()
    )
}

/// A pod that is not ready does not count: a full disk is a usual reason for that.
fn is_mid_rollout(set: &StatefulSet) -> bool {
    let status = &set.data["status"];
    let [pods, updated] =
        ["replicas", "updatedReplicas"].map(|count| status[count].as_u64().unwrap_or(0));
    let is_replacing_a_pod =
        pods < set.replicas() && status["currentRevision"] != status["updateRevision"];
    updated < pods || pods > set.replicas() || is_replacing_a_pod
}

/// Whether Kubernetes deletes the set's claims with it.
pub fn deletes_claims(set: &StatefulSet) -> bool {
    set.data["spec"][POLICY]["whenDeleted"] == "Delete"
}

/// The patch that stops that. Its annotation lets any later run put the policy back.
pub fn hold_claims(set: &StatefulSet) -> Value {
    json!({
        "metadata": {"resourceVersion": set.resource_version(), "annotations": {HELD: "Delete"}},
        "spec": {POLICY: {"whenDeleted": "Retain"}},
    })
}

pub fn is_held(set: &StatefulSet) -> bool {
    set.annotations().contains_key(HELD)
}

/// Whether the set's Retain is from [`hold_claims`], and nobody else has asked for it since.
pub fn restores_deletion(set: &StatefulSet) -> bool {
    let sets_policy = |manager: &ManagedFieldsEntry| {
        let fields = manager.fields_v1.as_ref();
        fields.is_some_and(|it| it.0["f:spec"][format!("f:{POLICY}")]["f:whenDeleted"].is_object())
    };
    is_held(set)
        && set
            .managed_fields()
            .iter()
            .filter(|it| sets_policy(it))
            .all(is_ours)
}

pub fn is_ours(manager: &ManagedFieldsEntry) -> bool {
    manager.manager.as_deref() == Some(FIELD_MANAGER)
}
