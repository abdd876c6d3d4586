//! Whether every edit can succeed, given what was read and tried. It reads nothing.

use super::{Findings, Options, Remark, plan::Edit};
use crate::{
    ctl::gather::Facts,
    k8s::{client::ApiError, election::Leadership},
    model::{AttributesClasses, Volume},
};

/// `tried` has the API server's refusal, if any, of each edit's dry run.
pub(crate) fn check(
    edits: &[&Edit],
    tried: &[Option<String>],
    facts: &Facts,
    options: &Options,
    findings: &mut Findings,
) {
    if edits.is_empty() {
        return;
    }
    let classes = facts.attribute_classes();
    for (is_unread, what) in [
        (
            facts.volumes.is_forbidden(),
            "volumes, so the driver and its resizer were",
        ),
        (facts.leases.is_forbidden(), "Leases, so the resizer was"),
        (
            facts.attributes_classes.is_forbidden(),
            "VolumeAttributesClasses, so the class was",
        ),
        (
            facts.quotas.is_forbidden(),
            "ResourceQuotas, so the sum of the sizes was",
        ),
    ] {
        if is_unread {
            findings.skip(format!("You may not read {what} not checked."));
        }
    }
    for (edit, tried) in edits.iter().zip(tried) {
        let name = options.targets.name_of(&edit.claim.key);
        let volume = facts.volume_of(&edit.claim);
        let refusal = match volume {
            Some(None) if !options.force => Some(Remark::about(
                &name,
                format!(
                    "no CSI driver serves its volume {}. If something else resizes it, as in a vcluster, pass --force",
                    edit.claim.volume
                ),
            )),
            _ => expansion(edit, &name, facts)
                .or_else(|| class(edit, classes.as_ref(), volume.flatten()))
                .or_else(|| leader(edit, volume.flatten()?, facts, options, &mut findings.notes)),
        };
        findings
            .refusals
            .extend(refusal.or(tried.clone().map(|why| Remark::about(&name, why))));
        findings.warnings.extend(
            edit.more_than_doubles()
                .map(|text| Remark::about(&name, text)),
        );
    }
    for (key, quota) in &facts.quotas.objects {
        let charged = edits
            .iter()
            .filter(|edit| edit.claim.key.namespace() == key.namespace());
        let charged: Vec<_> = charged.map(|edit| (&edit.claim, edit.edited())).collect();
        let excesses = quota.excesses(&charged).into_iter();
        findings.refusals.extend(
            excesses.map(|it| Remark::new(format!("in namespace {}, {it}", key.namespace()))),
        );
    }
}

/// Only a missing permission excuses a check.
pub(crate) fn failed_read(facts: &Facts) -> Option<&ApiError> {
    let failures = [
        facts.volumes.failure(),
        facts.storage_classes.failure(),
        facts.leases.failure(),
        facts
            .attributes_classes
            .failure()
            .filter(|error| !error.is_unserved()),
        facts.quotas.failure(),
    ];
    failures
        .into_iter()
        .flatten()
        .find(|error| !error.is_forbidden())
}

fn expansion(edit: &Edit, claim: &str, facts: &Facts) -> Option<Remark> {
    if edit.new_request() <= edit.claim.request {
        return None;
    }
    let Some(name) = &edit.claim.storage_class else {
        return Some(Remark::about(
            claim,
            "it has no StorageClass, so Kubernetes does not let it grow",
        ));
    };
    match facts.storage_class(name)? {
        None => Some(Remark::new(format!(
            "the StorageClass {name} does not exist"
        ))),
        Some(class) if class.allows_expansion => None,
        Some(_) => Some(Remark::new(format!(
            "the StorageClass {name} does not set allowVolumeExpansion: true"
        ))),
    }
}

fn class(
    edit: &Edit,
    classes: Option<&AttributesClasses>,
    volume: Option<&Volume>,
) -> Option<Remark> {
    let name = edit.class.as_ref()?.as_ref()?;
    let class = match classes {
        Some(AttributesClasses::Unavailable(why)) => return Some(Remark::new(why)),
        Some(AttributesClasses::Known(all)) if !all.contains_key(name) => {
            let hint = if name == "none" {
                ". To take a class back, pass --no-class"
            } else {
                ""
            };
            return Some(Remark::new(format!(
                "the VolumeAttributesClass {name} does not exist{hint}"
            )));
        }
        Some(AttributesClasses::Known(all)) => all.get(name),
        Some(AttributesClasses::Listing) | None => None,
    };
    let volume = volume?;
    if volume.in_tree {
        return Some(Remark::new(format!(
            "the volume {} is an in-tree one, which takes no class",
            volume.name
        )));
    }
    let other = &class
        .filter(|class| *class.driver != *volume.driver)?
        .driver;
    Some(Remark::new(format!(
        "the VolumeAttributesClass {name} is for the driver {other}, and not for {}",
        volume.driver
    )))
}

fn leader(
    edit: &Edit,
    volume: &Volume,
    facts: &Facts,
    options: &Options,
    notes: &mut super::Remarks,
) -> Option<Remark> {
    // Taking back a request is worth doing with no resizer too.
    if options.skip_leader_check || edit.only_takes_back() {
        return None;
    }
    let driver = &volume.driver;
    match Leadership::find(
        facts.leases.get()?,
        driver,
        volume.affinity.is_some(),
        facts.now,
    ) {
        Leadership::Held(_) | Leadership::Unknown => None,
        Leadership::NoLease => {
            notes.push(Remark::new(format!(
                "The driver {driver} has no Lease, so it is not known whether its resizer runs. Some run without --leader-election."
            )));
            None
        }
        Leadership::Vacant(why) => Some(Remark::new(format!(
            "no resizer is leading for the driver {driver}: {why}. To edit the PVCs all the same, pass --skip-leader-check"
        ))),
    }
}
