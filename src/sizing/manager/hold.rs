//! Whether the autoscaler may grow a claim that someone else manages. It goes by the guard, the
//! claim's own metadata and `handed-over`, and reads no tool's settings.

use super::{Evidence, FLUX, Handover, ManagedBy, Manager};
use crate::{
    model::ObjectKey,
    sizing::{
        annotation::{HANDED_OVER, HISTORY},
        guard::{GROWN, Guard},
        shell,
    },
};

/// What a manager needs of `handed-over`, from the least on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Consent {
    None,
    /// It can only fail.
    Any,
    /// It might delete the claim, so the user must have looked at this very tool.
    ByName,
    /// The claim itself tells it to delete.
    Impossible,
}

/// Why the autoscaler leaves a claim.
pub(crate) struct Hold<'a> {
    /// The worst of those that hold it.
    by: &'a ManagedBy,
    all: &'a [ManagedBy],
    /// `None` could not be checked.
    guard: Option<Guard>,
}

impl Manager {
    /// Whether it may send the claim's own manifest again.
    pub fn applies(&self) -> bool {
        use Manager::*;
        !matches!(self, Resource(..) | Operator(_) | AbsentSet | Unrecorded)
    }
}

impl ManagedBy {
    /// Whether it applies the claim, and has not been told to leave it alone.
    pub(crate) fn still_applies(&self) -> bool {
        self.manager.applies() && self.evidence > Evidence::Hint && !self.options.is_left_alone
    }

    /// Whether a larger size may trouble it, though the guard keeps it from deleting.
    pub(crate) fn minds_growth(&self, guard: Guard) -> bool {
        self.needs(guard) > Consent::None
    }

    fn needs(&self, guard: Guard) -> Consent {
        use Manager::*;
        match (&self.manager, guard) {
            (Unrecorded, Guard::Full) => Consent::None,
            (manager, _) if !manager.applies() => Consent::Any,
            _ if !self.still_applies() => Consent::None,
            (_, Guard::Absent) if self.options.forces => Consent::Impossible,
            (_, Guard::Absent) => Consent::ByName,
            (_, Guard::Validating) => Consent::Any,
            // These compare on the client, and so still see a difference. So may an operator that
            // shows only as a field manager.
            (Terraform | Tool(_) | Application(_), Guard::Full) => Consent::Any,
            (Writer(_), Guard::Full) if !self.options.applies_on_server => Consent::Any,
            (_, Guard::Full) => Consent::None,
        }
    }

    fn holds(&self, guard: Guard, handover: &Handover) -> bool {
        match self.needs(guard) {
            Consent::None => false,
            Consent::Any => !handover.covers(self),
            Consent::ByName => !handover.names(self),
            Consent::Impossible => true,
        }
    }
}

impl<'a> Hold<'a> {
    /// A guard that could not be checked counts as absent.
    pub(crate) fn of(
        all: &'a [ManagedBy],
        guard: Option<Guard>,
        handover: &Handover,
    ) -> Option<Self> {
        let known = guard.unwrap_or(Guard::Absent);
        let holding = all.iter().filter(|it| it.holds(known, handover));
        let by = holding.rev().max_by_key(|it| it.needs(known))?;
        Some(Self { by, all, guard })
    }

    /// Whether the guard could free the claim, or change the way out.
    pub(crate) fn depends_on_guard(all: &[ManagedBy], handover: &Handover) -> bool {
        let depends = |it: &ManagedBy| it.needs(Guard::Absent) != it.needs(Guard::Full);
        all.iter()
            .any(|it| depends(it) && it.holds(Guard::Absent, handover))
    }

    /// Why the claim is left, and the way out, which may lead to a command.
    pub(crate) fn explain(&self, claim: &ObjectKey) -> (String, Option<String>) {
        let (words, command) = self.way_out(claim);
        (format!("{} {words}", self.describe()), command)
    }

    fn describe(&self) -> String {
        let ManagedBy {
            manager,
            field_managers,
            ..
        } = self.by;
        let what = match (manager, self.guard) {
            (Manager::AbsentSet, _) => {
                return "its StatefulSet does not exist, so the autoscaler cannot read the StatefulSet's annotations."
                    .into();
            }
            (Manager::Unrecorded, _) => return "its managedFields do not show who made it.".into(),
            (Manager::Resource(..) | Manager::Operator(_), _)
            | (Manager::Writer(_), Some(Guard::Validating | Guard::Full)) => {
                "nothing shows what it would do about a larger size"
            }
            (Manager::Application(_), Some(Guard::Full)) => {
                "would stay OutOfSync over a larger size"
            }
            (_, Some(Guard::Validating | Guard::Full)) => "would fail on a larger size",
            (_, Some(Guard::Absent)) => {
                "might delete it once it has grown. The guard would prevent that, and is not in force in this namespace; `csi-resizer guard --help` says how to install it"
            }
            (_, None) => {
                "might delete it once it has grown. The guard would prevent that, but could not be checked"
            }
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

    fn way_out(&self, claim: &ObjectKey) -> (String, Option<String>) {
        let guard = self.guard.unwrap_or(Guard::Absent);
        let annotate = |annotations: &str| {
            let (name, namespace) = (claim.name(), claim.namespace());
            format!("kubectl annotate pvc {name} -n {namespace} --overwrite {annotations}")
        };
        let minding = || self.all.iter().filter(|it| it.minds_growth(guard));
        let mut names: Vec<_> = minding().filter_map(ManagedBy::name).collect();
        names.sort_unstable();
        names.dedup();
        let needs_names = minding().any(|it| it.needs(guard) > Consent::Any);
        // A name lasts if the guard is lost, and the manual has one recipe for Terraform.
        let value = match needs_names || self.by.manager == Manager::Terraform {
            true => names.join(","),
            false => "true".into(),
        };
        let handed_over = format!("{HANDED_OVER}={}", shell::word(&value));
        let command = match &self.by.manager {
            Manager::Terraform => None,
            Manager::Kustomization(_) => Some(annotate(&format!("{FLUX}/ssa=Ignore"))),
            Manager::Helm(_) => Some(annotate(&format!(
                "helm.sh/resource-policy=keep {handed_over}"
            ))),
            _ => Some(annotate(&handed_over)),
        };
        let words = match &self.by.manager {
            Manager::Kustomization(_) => "To make Flux leave the PVC alone from now on, run:",
            Manager::Application(_) => &format!(
                "To hand the size over, {}list /spec/resources/requests/storage under the application's ignoreDifferences, with the sync option RespectIgnoreDifferences=true. Then run:",
                if guard == Guard::Absent {
                    "use no sync option Force=true, and "
                } else {
                    ""
                }
            ),
            Manager::HelmRelease(_) => {
                "To hand the size over, have the chart put helm.sh/resource-policy: keep on the PVC, and then take the PVC out of the release. Then run:"
            }
            Manager::Helm(_) => {
                "To hand the size over, run this command, and then take the PVC out of the release:"
            }
            Manager::Kubectl => {
                "To hand the size over, stop applying the PVC's manifest. Then run:"
            }
            Manager::Terraform => &format!(
                "To hand the size over, give the resource the annotation \"{HANDED_OVER}\" = {value:?} and this block, and apply: lifecycle {{ ignore_changes = [spec[0].resources[0].requests, metadata[0].annotations[\"{HISTORY}\"], metadata[0].labels[\"{GROWN}\"]] }}"
            ),
            Manager::AbsentSet => "If the StatefulSet is gone for good, run:",
            Manager::Unrecorded => "If nothing applies its size, run:",
            Manager::Tool(_)
            | Manager::Resource(..)
            | Manager::Operator(_)
            | Manager::Writer(_) => {
                "Check that this program accepts a PVC larger than it asked for. Then run:"
            }
        };
        (words.into(), command)
    }
}
