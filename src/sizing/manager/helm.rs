//! What follows a Helm upgrade that has failed on a size.

use super::{Deletion, Doubt, DriftReaction, Options, ToolObject};
use crate::sizing::Metadata;

const KEEP: &str = "helm.sh/resource-policy";

pub(super) fn options(metadata: &Metadata) -> Options {
    // An uninstall heeds it only in the release's own manifest.
    let is_from_chart = (metadata.writers()).any(|it| it.name.starts_with("helm") && it.owns(KEEP));
    Options {
        is_kept: metadata.annotation(KEEP) == Some("keep") && is_from_chart,
        ..Options::default()
    }
}

/// `chart` is the release's HelmChart, by which k3s and RKE2 uninstall it after a failed upgrade. Its
/// `failurePolicy` proves nothing, since a HelmChartConfig can override that.
pub(super) fn release(own: Options, chart: Option<&ToolObject>) -> DriftReaction {
    match chart {
        _ if own.is_kept => DriftReaction::Fails,
        None | Some(ToolObject::NotFound) => DriftReaction::Fails,
        Some(ToolObject::Read(_)) => DriftReaction::Deletes(Deletion::Uninstall),
        Some(ToolObject::Unreadable(_)) => {
            DriftReaction::MayDelete(Deletion::Uninstall, Doubt::Unread)
        }
    }
}
