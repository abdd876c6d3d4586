//! The annotation `csi-resizer/handed-over`: what it can free, and the way to it from each tool.

use super::{Doubt, DriftReaction, FLUX, ManagedBy, Manager, Risk};
use crate::model::{
    ObjectKey,
    annotation::{HANDED_OVER, HISTORY},
    parse::go,
    shell,
};

/// Whose claims the user says may grow.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Handover {
    #[default]
    Nobody,
    Anyone,
    /// The user has checked what these do about a larger claim.
    FieldManagers(Vec<String>),
}

impl Handover {
    pub fn parse(text: &str, is_on_class: bool) -> Result<Self, String> {
        let names: Vec<_> = (text.split(','))
            .map(|it| it.trim().trim_matches(['"', '\'']))
            .filter(|it| !it.is_empty())
            .collect();
        let only = names.concat().to_lowercase();
        match go::boolean(&only) {
            Ok(false) => Ok(Self::Nobody),
            Ok(true) if is_on_class => Err(
                "on a StorageClass it must name field managers, and true belongs on a PVC or a StatefulSet"
                    .into(),
            ),
            Ok(true) => Ok(Self::Anyone),
            Err(_) if ["", "yes", "no", "on", "off", "*"].contains(&only.as_str()) => {
                Err("expected true, false, or the names of field managers".into())
            }
            Err(_) => Ok(Self::FieldManagers(
                names.into_iter().map(String::from).collect(),
            )),
        }
    }

    /// A name says that the user has looked where we cannot. Nothing outweighs what we can see, and
    /// Flux needs no word, since it has an annotation of its own that does protect a claim.
    pub(super) fn frees(&self, by: &ManagedBy, reaction: DriftReaction) -> bool {
        let is_named = |names: &[String]| {
            let is_in = |it: &String| names.iter().any(|name| name.eq_ignore_ascii_case(it));
            by.names().iter().any(is_in)
        };
        match (self, reaction) {
            (Self::Nobody, _) => false,
            (Self::Anyone, _) => reaction <= DriftReaction::Unknown,
            (Self::FieldManagers(names), _) => is_named(names) && can_be_named(by, reaction),
        }
    }
}

fn can_be_named(by: &ManagedBy, reaction: DriftReaction) -> bool {
    match reaction {
        DriftReaction::MayDelete(_, doubt) => {
            doubt <= Doubt::OutsideCluster
                && !matches!(
                    by.manager,
                    Manager::Kustomization(_) | Manager::HelmRelease(_)
                )
        }
        _ => reaction <= DriftReaction::Unknown,
    }
}

impl ManagedBy {
    /// Its field managers, or where only a label shows it, the one that it would write under.
    fn names(&self) -> Vec<String> {
        let usual = match &self.manager {
            _ if !self.field_managers.is_empty() => return self.field_managers.clone(),
            Manager::Application(_) => "argocd-controller",
            Manager::HelmRelease(_) => "helm-controller",
            Manager::Helm(_) => "helm",
            Manager::Tool(name) => name,
            _ => return Vec::new(),
        };
        vec![usual.into()]
    }
}

impl Risk {
    /// Why the autoscaler leaves the claim, and the way out. `all` are its risks, this among them.
    pub fn way_out(&self, claim: &ObjectKey, all: &[Self]) -> String {
        let annotate = |annotations: &str| {
            let (name, namespace) = (claim.name(), claim.namespace());
            format!("kubectl annotate pvc {name} -n {namespace} --overwrite {annotations}")
        };
        let mut names: Vec<_> = all.iter().flat_map(|it| it.by.names()).collect();
        names.sort();
        names.dedup();
        let names = names.join(",");
        let needs_names = all.iter().any(|it| it.reaction > DriftReaction::Unknown);
        let value = if needs_names { &names } else { "true" };
        let handed_over = format!("{HANDED_OVER}={}", shell::word(value));
        let hand_over = annotate(&handed_over);
        let first = |what| match can_be_named(&self.by, self.reaction) {
            true => String::new(),
            false => format!("{what}, and "),
        };
        let how = match &self.by.manager {
            Manager::Kustomization(_) => format!(
                "To make Flux leave the PVC alone from now on, run: {}",
                annotate(&format!("{FLUX}/ssa=Ignore"))
            ),
            Manager::Application(_) => format!(
                "To hand the size over, {}list /spec/resources/requests/storage under the application's ignoreDifferences, with the sync option RespectIgnoreDifferences=true. Then run: {hand_over}",
                first("remove the sync option Force=true")
            ),
            Manager::HelmRelease(_) if !can_be_named(&self.by, self.reaction) => String::from(
                "Have the chart put helm.sh/resource-policy: keep on the PVC, or set the HelmRelease's upgrade.remediation.strategy to rollback. The autoscaler must also be allowed to read the HelmRelease.",
            ),
            Manager::Helm(_) | Manager::HelmRelease(_) => format!(
                "To hand the size over, run this command, and then take the PVC out of the release: {}",
                annotate(&format!("helm.sh/resource-policy=keep {handed_over}"))
            ),
            Manager::Terraform => format!(
                "To hand the size over, give the resource the annotation \"{HANDED_OVER}\" = {names:?} and this block, and apply: lifecycle {{ ignore_changes = [spec[0].resources[0].requests, metadata[0].annotations[\"{HISTORY}\"]] }}"
            ),
            Manager::AbsentSet => format!("If the StatefulSet is gone for good, run: {hand_over}"),
            Manager::Unrecorded => format!("If nothing applies its size, run: {hand_over}"),
            Manager::Tool(_)
            | Manager::Resource(..)
            | Manager::Operator(_)
            | Manager::Writer(_) => {
                format!(
                    "Check that this program accepts a PVC larger than it asked for. Then run: {hand_over}"
                )
            }
        };
        format!("{} {how}", self.describe())
    }

    fn describe(&self) -> String {
        let ManagedBy {
            manager,
            field_managers,
            ..
        } = &self.by;
        let what = match (manager, self.reaction) {
            (Manager::AbsentSet, _) => {
                return "its StatefulSet does not exist, so the autoscaler cannot read the StatefulSet's annotations."
                    .into();
            }
            (Manager::Unrecorded, _) => return "its managedFields do not show who made it.".into(),
            (Manager::Writer(_) | Manager::Resource(..) | Manager::Operator(_), _) => {
                "nothing shows what it would do about a larger size"
            }
            (_, DriftReaction::Deletes(_) | DriftReaction::DeletesOnResume(_)) => {
                "would delete it once it has grown"
            }
            (_, DriftReaction::MayDelete(_, Doubt::Unread)) => {
                "might delete it once it has grown, since its settings cannot be read"
            }
            (_, DriftReaction::MayDelete(..)) => "might delete it once it has grown",
            _ => "would fail on a larger size",
        };
        match manager {
            Manager::Writer(_) => format!("{manager} wrote its spec, and {what}."),
            _ if field_managers.is_empty() => format!("{manager} manages it, and {what}."),
            _ => {
                let names = field_managers.join(", ");
                format!("{manager} (field manager {names}) manages it, and {what}.")
            }
        }
    }
}
