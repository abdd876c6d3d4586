//! Asks the cluster whether every edit can succeed. It changes nothing.

use super::{Findings, Options, edit, plan::Edit, quota};
use crate::{
    cache::classes,
    commands::{
        Cluster, Error,
        cluster::readable,
        facts,
        leadership::{self, Leadership},
    },
    model::{Classes, Volume},
};
use k8s_openapi::api::{
    coordination::v1::Lease, core::v1::ResourceQuota, storage::v1::StorageClass,
};
use kube::api::{Api, ListParams};
use std::collections::HashMap;

/// Each is `None`, or lacks an entry, where this user may not read it.
struct Surroundings {
    volumes: Option<HashMap<String, Volume>>,
    storage_classes: HashMap<String, Option<StorageClass>>,
    classes: Option<Classes>,
    leases: Option<Vec<Lease>>,
}

pub async fn check(
    cluster: &Cluster,
    edits: &[Edit],
    options: &Options,
    findings: &mut Findings,
) -> Result<(), Error> {
    if edits.is_empty() {
        return Ok(());
    }
    let client = &cluster.client;
    let claims: Vec<_> = edits.iter().map(|edit| edit.claim.clone()).collect();
    let quotas = Api::<ResourceQuota>::namespaced(client.json(), &cluster.namespace);
    let quotas = readable(quotas.list(&ListParams::default()).await)?;
    let surroundings = Surroundings {
        volumes: readable(facts::volumes(client, &claims).await)?,
        storage_classes: facts::storage_classes(client, claims.iter()).await,
        classes: match options.class {
            Some(_) => readable(classes::list(client).await)?,
            None => None,
        },
        leases: readable(leadership::leases(client).await)?,
    };
    let unchecked = [
        (
            surroundings.volumes.is_none(),
            "volumes, so the driver and its resizer were",
        ),
        (surroundings.leases.is_none(), "Leases, so the resizer was"),
        (
            options.class.is_some() && surroundings.classes.is_none(),
            "VolumeAttributesClasses, so the class was",
        ),
        (
            quotas.is_none(),
            "ResourceQuotas, so the sum of the sizes was",
        ),
    ];
    let unchecked = unchecked.into_iter().filter(|(applies, _)| *applies);
    findings
        .notes
        .extend(unchecked.map(|(_, what)| format!("You may not read {what} not checked.")));

    for edit in edits {
        let name = edit.claim.key.name();
        match surroundings.allow(edit, options) {
            Err(why) => findings.refusals.push(why),
            Ok(()) => {
                let refusal = edit::send(cluster, edit, true).await.err();
                findings
                    .refusals
                    .extend(refusal.map(|why| format!("{name}: {why}")));
            }
        }
    }
    findings.refusals.extend(
        quotas
            .iter()
            .flatten()
            .flat_map(|quota| quota::excesses(quota, edits)),
    );
    Ok(())
}

impl Surroundings {
    /// A reason that is not about one claim does not name it, so that it is told once.
    fn allow(&self, edit: &Edit, options: &Options) -> Result<(), String> {
        let claim = &edit.claim;
        let volume = match self
            .volumes
            .as_ref()
            .map(|volumes| volumes.get(&claim.volume))
        {
            Some(None) => {
                return Err(format!(
                    "{}: no CSI driver serves its volume {}",
                    claim.key.name(),
                    claim.volume
                ));
            }
            volume => volume.flatten(),
        };
        if edit.new_request() > claim.request {
            self.allow_expansion(edit)?;
        }
        if let Some(class) = &edit.class {
            self.allow_class(class, volume)?;
        }
        match volume.zip(self.leases.as_deref()) {
            // Taking back a request is worth doing with no resizer too.
            Some((volume, leases)) if !options.skip_leader_check && !edit.only_lowers() => {
                require_leader(volume, leases)
            }
            _ => Ok(()),
        }
    }

    fn allow_expansion(&self, Edit { claim, .. }: &Edit) -> Result<(), String> {
        let Some(name) = &claim.storage_class else {
            return Err(format!(
                "{}: it has no StorageClass, so Kubernetes does not let it grow",
                claim.key.name()
            ));
        };
        match self.storage_classes.get(name) {
            Some(None) => Err(format!("the StorageClass {name} does not exist")),
            Some(Some(class)) if class.allow_volume_expansion != Some(true) => Err(format!(
                "the StorageClass {name} does not set allowVolumeExpansion: true"
            )),
            _ => Ok(()),
        }
    }

    fn allow_class(&self, name: &str, volume: Option<&Volume>) -> Result<(), String> {
        let class = match &self.classes {
            Some(Classes::Unavailable(why)) => return Err(why.clone()),
            Some(Classes::Known(classes)) => Some(
                classes
                    .get(name)
                    .ok_or(format!("the VolumeAttributesClass {name} does not exist"))?,
            ),
            _ => None,
        };
        match (class, volume) {
            (_, Some(volume)) if volume.in_tree => Err(format!(
                "the volume {} is an in-tree one, which takes no class",
                volume.name
            )),
            (Some(class), Some(volume)) if *class.driver != *volume.driver => Err(format!(
                "the VolumeAttributesClass {name} is for the driver {}, and not for {}",
                class.driver, volume.driver
            )),
            _ => Ok(()),
        }
    }
}

fn require_leader(volume: &Volume, leases: &[Lease]) -> Result<(), String> {
    let driver = &volume.driver;
    let why = match Leadership::find(leases, driver, volume.affinity.is_some()) {
        Leadership::Held(_) | Leadership::Unknown => return Ok(()),
        Leadership::Vacant(why) => format!("{why}. To edit the claims all the same"),
        Leadership::NoLease => {
            "it has no Lease. If its resizer runs without --leader-election".into()
        }
    };
    Err(format!(
        "no resizer is leading for the driver {driver}: {why}, pass --skip-leader-check"
    ))
}
