//! A StatefulSet's new manifest, and whether the set may be replaced by it. It reads nothing.

use super::{Options, plan::Edit};
use crate::{commands::stateful_set::StatefulSet, model::Quantity};
use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde_json::json;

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
    /// With `--by` the claims can differ, and the template follows the largest.
    pub fn new(set: &StatefulSet, template: &str, edits: &[Edit], options: &Options) -> Self {
        let is_member = |edit: &&Edit| {
            set.slot(edit.claim.key.name())
                .is_some_and(|slot| slot.template == template)
        };
        Self {
            template: template.into(),
            size: options
                .growth
                .and(edits.iter().filter(is_member).map(Edit::new_request).max()),
            class: options.class.clone(),
        }
    }

    pub fn is_made_in(&self, set: &StatefulSet) -> bool {
        let class = set
            .template(&self.template)
            .map(|it| &it["spec"]["volumeAttributesClassName"]);
        self.size
            .is_none_or(|size| set.request(&self.template) == Some(size))
            && self
                .class
                .as_ref()
                .is_none_or(|wanted| class.is_some_and(|class| class == wanted))
    }

    /// The set with this edit, less what the API server fills in. It keeps the UID, which tells a
    /// later run which set it replaces, and which a create ignores.
    pub fn manifest(&self, StatefulSet(set): &StatefulSet) -> StatefulSet {
        let mut spec = set.data["spec"].clone();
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
        } = set.metadata.clone();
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
        } else {
            is_mid_rollout(set).then(|| {
                format!("StatefulSet {name} is in the middle of a rollout, which a new set would not resume; let it finish")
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

/// A pod that is not ready does not count: a full disk is a usual reason for that.
fn is_mid_rollout(set: &StatefulSet) -> bool {
    let status = &set.data["status"];
    let [pods, updated] =
        ["replicas", "updatedReplicas"].map(|count| status[count].as_u64().unwrap_or(0));
    // With OnDelete, the current revision never moves.
    let is_rolling = set.data["spec"]["updateStrategy"]["type"] != "OnDelete"
        && status["currentRevision"] != status["updateRevision"];
    is_rolling || updated < pods || pods > set.replicas()
}

/// Whether Kubernetes deletes the set's claims with it.
pub fn deletes_claims(set: &StatefulSet) -> bool {
    set.data["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
}
