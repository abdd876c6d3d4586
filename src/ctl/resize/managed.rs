//! What to say of a claim or a set that someone else manages. It reads nothing.

use super::{Findings, Options, Remark};
use crate::{
    ctl::guard::INSTALL,
    model::json,
    sizing::{
        Metadata, annotation,
        guard::{GROWN, Guard},
        manager::{
            Deletion, Doubt, DriftReaction, Evidence, FLUX, ManagedBy, Manager, Parent, Risk,
            ToolObject,
        },
        shell,
    },
};
use serde_json::{Value, json};

const OVERRIDE: &str = "If you have checked that it will not, pass --skip-manager-check.";

/// The object that is to change.
pub(crate) enum Subject {
    /// With the name that it is shown by, and its new size.
    Claim(String, String),
    Set {
        name: String,
        /// What its source must say, such as `in the volumeClaimTemplates entry data, set ...`.
        change: String,
        /// The value of `csi-resizer/min-size` that would grow its claims as far.
        min_size: Option<String>,
    },
}

impl Subject {
    /// `object` is the manager's own. Whatever would or might delete is refused.
    pub(crate) fn review(
        &self,
        risk: &Risk,
        object: Option<&ToolObject>,
        options: &Options,
        findings: &mut Findings,
    ) {
        let manager = &risk.by.manager;
        let change = self.change(manager);
        let own = object.and_then(ToolObject::get);
        let (danger, doubt) = match risk.reaction {
            _ if matches!(manager, Manager::AbsentSet | Manager::Unrecorded) => return,
            DriftReaction::Leaves => return,
            DriftReaction::Fails => {
                let failure = match manager {
                    Manager::Kubectl => &format!(
                        "An apply with the old size will fail, and with --force it {}",
                        self.loss("deletes", Deletion::Replace)
                    ),
                    _ => failure(manager),
                };
                let text = format!("{failure}. Change its source too: {change}.");
                return findings.notes.push(self.remark(&risk.by, &text));
            }
            DriftReaction::DeletesOnResume(deletion) => {
                let loss = self.loss("deletes", deletion);
                let text = format!(
                    "It is not syncing now. With the old size, its next sync {loss}. Before that, change its source: {change}."
                );
                let resume = own.and_then(|own| switch(manager, own, false));
                return findings.notes.push(match resume {
                    Some(command) => self
                        .remark(&risk.by, &format!("{text} Then resume it:"))
                        .run(command),
                    None => self.remark(&risk.by, &text),
                });
            }
            DriftReaction::Unknown => {
                let loss = self.loss("could delete", Deletion::Replace);
                (
                    format!(
                        "It uses server-side apply, and csi-resizer does not know this tool, so it {loss}."
                    ),
                    None,
                )
            }
            DriftReaction::MayDelete(deletion, doubt) => {
                let loss = self.loss("could delete", deletion);
                (
                    format!("It {loss}. {}.", explain(doubt, manager, object)),
                    Some(doubt),
                )
            }
            DriftReaction::Deletes(deletion) => {
                let who = match manager {
                    Manager::Helm(_) => "It has a HelmChart, so k3s or RKE2",
                    _ => "It",
                };
                (
                    format!("{who} {}.", self.loss("would delete", deletion)),
                    None,
                )
            }
        };
        if !risk.is_refused() || options.skip_manager_check {
            let text = format!(
                "{danger} You have said that it will not. Change its source too: {change}."
            );
            return findings.notes.push(self.remark(&risk.by, &text));
        }
        let text = format!("{danger} {}", self.safe_way(manager));
        let may_suspend = matches!(doubt, None | Some(Doubt::Parent));
        let suspend = own
            .filter(|_| may_suspend)
            .and_then(|own| switch(manager, own, true));
        findings.refusals.push(match suspend {
            Some(command) => {
                let text = format!("{text} Or else suspend it with this command, run resize again, and resume it only after you have changed its source:");
                self.remark(&risk.by, &text).run(command)
            }
            None => self.remark(&risk.by, &format!("{text} {OVERRIDE}")),
        });
    }

    /// For a claim that the guard keeps from being deleted.
    pub(crate) fn under(&self, guard: Guard, by: &ManagedBy) -> Option<Remark> {
        let manager = &by.manager;
        let change = self.change(manager);
        let text = match manager {
            Manager::AbsentSet | Manager::Unrecorded => return None,
            Manager::Application(_) if guard == Guard::Full && by.still_applies() => format!(
                "It stays OutOfSync, and the guard keeps the new size. Change its source too: {change}."
            ),
            Manager::Terraform if by.minds_growth(guard) => format!(
                "{}, but the guard keeps it from deleting the PVC. Change its source too: {change}, and have it leave the guard's label alone with: lifecycle {{ ignore_changes = [metadata[0].labels[\"{GROWN}\"]] }}",
                failure(manager)
            ),
            _ if by.minds_growth(guard) => format!(
                "{}, but the guard keeps it from deleting the PVC. Change its source too: {change}.",
                failure(manager)
            ),
            _ if by.still_applies() => format!(
                "The guard keeps the new size when it applies the old one. When you next change its source, {change}."
            ),
            _ => return None,
        };
        Some(self.remark(by, &text))
    }

    fn remark(&self, by: &ManagedBy, text: &str) -> Remark {
        let manager = &by.manager;
        let manages = match by.evidence {
            Evidence::Hint => "seems to manage",
            Evidence::Label | Evidence::Proof => "manages",
        };
        match self {
            Self::Claim(name, _) => Remark::about(name, format!("{manager} {manages} it. {text}")),
            Self::Set { name, .. } => Remark::new(format!(
                "StatefulSet {name}: {manager} {manages} it. {text}"
            )),
        }
    }

    fn change(&self, manager: &Manager) -> String {
        let size = match self {
            Self::Set { change, .. } => return change.clone(),
            Self::Claim(_, size) => size,
        };
        match manager {
            Manager::Resource(kind, _) if kind.starts_with("Kafka") => {
                format!("set storage.size to {size}, in the Kafka or its KafkaNodePool")
            }
            Manager::Resource(..) | Manager::Operator(_) => {
                format!("set the storage size to {size}")
            }
            Manager::Helm(_) | Manager::HelmRelease(_) => {
                format!("set the size to {size}, which many charts call persistence.size")
            }
            _ => format!("set spec.resources.requests.storage to {size}"),
        }
    }

    fn loss(&self, verb: &str, deletion: Deletion) -> String {
        let what = match (deletion, self) {
            (Deletion::Replace, Self::Claim(..)) => {
                "the PVC and its data, to create it again with the old size"
            }
            (Deletion::Replace, Self::Set { .. }) => {
                "the StatefulSet and its pods, to create it again with the old size, and with whenDeleted: Delete its PVCs too"
            }
            (Deletion::Prune, _) => {
                "the StatefulSet's PVCs and pods, by pruning them while the StatefulSet is absent"
            }
            (Deletion::Uninstall, _) => {
                "the whole release, by uninstalling it when an upgrade fails"
            }
        };
        format!("{verb} {what}")
    }

    fn safe_way(&self, manager: &Manager) -> String {
        match self {
            Self::Claim(..) => format!(
                "The safe way is to let it grow the PVC: in its source, {}.",
                self.change(manager)
            ),
            Self::Set { min_size, .. } => without_template(min_size.as_deref()),
        }
    }
}

fn failure(manager: &Manager) -> &'static str {
    match manager {
        Manager::Helm(_) | Manager::HelmRelease(_) => {
            "An upgrade or a rollback with the old size will fail"
        }
        Manager::Kustomization(_)
        | Manager::Application(_)
        | Manager::Kubectl
        | Manager::Terraform => "It will fail to apply the old size",
        _ => "It may fail on a size that is larger than it expects",
    }
}

pub(crate) fn no_guard() -> Remark {
    let text = "The guard is not in force here. Under it no tool can delete a PVC for having grown. An administrator can install it:";
    Remark::new(text).run(INSTALL.into())
}

/// For a claim whose class is to change. The guard keeps only sizes.
pub(crate) fn class_is_applied(
    claim: &str,
    metadata: &Metadata,
    managers: &[ManagedBy],
    class: Option<&str>,
) -> Vec<Remark> {
    let change = match class {
        Some(class) => format!("set spec.volumeAttributesClassName to {class}"),
        None => "remove spec.volumeAttributesClassName".into(),
    };
    let remark = |by: &ManagedBy| {
        let mut own = metadata
            .writers()
            .filter(|it| by.field_managers.contains(&it.name));
        let manager = &by.manager;
        let text = match own.any(|it| it.owns("volumeAttributesClassName")) {
            true => format!(
                "{manager} applies its class, and takes this change back when it next applies the PVC. Change its source too: {change}."
            ),
            false => format!(
                "{manager} manages it, and takes this change back if its source names a class. If so, {change} there too."
            ),
        };
        Remark::about(claim, text)
    };
    managers
        .iter()
        .filter(|it| it.still_applies())
        .map(remark)
        .collect()
}

fn explain(doubt: Doubt, manager: &Manager, object: Option<&ToolObject>) -> String {
    match (doubt, manager, object) {
        (Doubt::Unread, Manager::Helm(_), Some(ToolObject::Unreadable(error))) => {
            format!(
                "k3s and RKE2 do so if the release has a HelmChart, which you may not read ({error})"
            )
        }
        (Doubt::Unread, _, Some(ToolObject::Unreadable(error))) => {
            format!("That depends on its settings, which you may not read ({error})")
        }
        (Doubt::Unread, Manager::Application(None), _) => {
            "That depends on its Application, and csi-resizer cannot tell which one that is".into()
        }
        (Doubt::Unread, ..) => {
            "That depends on its settings, which were not found in this cluster".into()
        }
        (Doubt::OutsideCluster, Manager::Terraform, _) => {
            "Its next apply does so, unless lifecycle.ignore_changes covers the size".into()
        }
        (Doubt::OutsideCluster, ..) => {
            "That depends on its source, which is not in the cluster".into()
        }
        (Doubt::Parent, ..) => {
            "It is not syncing now, but whatever applies its own settings can resume it at any time"
                .into()
        }
        (Doubt::StillSyncing, ..) => {
            "It is suspended, but its last sync has not ended, so try again in a moment".into()
        }
    }
}

/// The ways to grow a set that must not be replaced.
pub(crate) fn without_template(min_size: Option<&str>) -> String {
    let by_hand = "Leave out --update-template to change only the PVCs";
    match min_size {
        Some(size) => format!(
            "{by_hand}, or give the StatefulSet the annotation {}: {size} in its source, for the autoscaler.",
            annotation::MIN_SIZE
        ),
        None => format!("{by_hand}."),
    }
}

/// The command that suspends or resumes a manager, if one is sure to last.
fn switch(manager: &Manager, object: &Value, suspends: bool) -> Option<String> {
    let resource = match manager {
        Manager::Kustomization(_) => "kustomizations.kustomize.toolkit.fluxcd.io",
        Manager::HelmRelease(_) => "helmreleases.helm.toolkit.fluxcd.io",
        Manager::Application(_) => "applications.argoproj.io",
        _ => return None,
    };
    let mut patch = match manager {
        // What `automated` held is lost, so only the user can put it back.
        Manager::Application(_) => {
            suspends.then(|| json!({"spec": {"syncPolicy": {"automated": null}}}))?
        }
        _ if !suspends && object["spec"]["suspend"] != true => return None,
        _ => json!({"spec": {"suspend": suspends.then_some(true)}}),
    };
    match Parent::of(object) {
        Parent::None => {}
        Parent::Kustomization => {
            let skip = suspends.then_some("disabled");
            patch["metadata"] = json!({"annotations": {format!("{FLUX}/reconcile"): skip}});
        }
        Parent::Other => return None,
    }
    let [name, namespace] =
        ["name", "namespace"].map(|it| shell::word(json::text(&object["metadata"][it])));
    Some(format!(
        "kubectl patch {resource} {name} -n {namespace} --type=merge -p '{patch}'"
    ))
}
