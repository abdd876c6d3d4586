//! The annotation `csi-resizer/handed-over`, and the names by which it knows a manager.

use super::{Doubt, DriftReaction, ManagedBy, Manager};
use crate::model::go;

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

    /// For `resize`. A name says that the user has looked where we cannot, and nothing outweighs what
    /// we can see.
    pub(super) fn frees(&self, by: &ManagedBy, reaction: DriftReaction) -> bool {
        match reaction {
            DriftReaction::MayDelete(_, doubt) => doubt <= Doubt::OutsideCluster && self.names(by),
            _ => reaction <= DriftReaction::Unknown && self.covers(by),
        }
    }

    pub(super) fn covers(&self, by: &ManagedBy) -> bool {
        *self == Self::Anyone || self.names(by)
    }

    pub(super) fn names(&self, by: &ManagedBy) -> bool {
        let Self::FieldManagers(given) = self else {
            return false;
        };
        let mut known = by
            .field_managers
            .iter()
            .map(String::as_str)
            .chain(by.other_names());
        known.any(|it| given.iter().any(|name| name.eq_ignore_ascii_case(it)))
    }
}

impl ManagedBy {
    /// The name to hand it over by.
    pub(super) fn name(&self) -> Option<&str> {
        let first = self.field_managers.first().map(String::as_str);
        first.or(self.other_names().next())
    }

    /// Beside its field managers: the one that it usually writes under, and an operator's kind and label.
    fn other_names(&self) -> impl Iterator<Item = &str> {
        let usual = match &self.manager {
            Manager::Application(_) => Some("argocd-controller"),
            Manager::Kustomization(_) => Some("kustomize-controller"),
            Manager::HelmRelease(_) => Some("helm-controller"),
            Manager::Helm(_) => Some("helm"),
            Manager::Kubectl => Some("kubectl"),
            Manager::Tool(name) => Some(*name),
            Manager::Resource(name, _) | Manager::Operator(name) => Some(name.as_str()),
            Manager::Terraform | Manager::Writer(_) | Manager::AbsentSet | Manager::Unrecorded => {
                None
            }
        };
        usual.into_iter().chain(self.label.as_deref())
    }
}
