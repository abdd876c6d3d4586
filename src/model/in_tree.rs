//! The CSI handles of in-tree volumes, as Kubernetes' migration derives them.

use super::AccessModes;

pub const AWS_EBS: &str = "ebs.csi.aws.com";
pub(crate) const GCE_PD: &str = "pd.csi.storage.gke.io";
pub(crate) const AZURE_DISK: &str = "disk.csi.azure.com";
pub(crate) const AZURE_FILE: &str = "file.csi.azure.com";
pub(crate) const CINDER: &str = "cinder.csi.openstack.org";
pub(crate) const VSPHERE: &str = "csi.vsphere.vmware.com";
pub(crate) const PORTWORX: &str = "pxd.portworx.com";

pub(crate) const ZONE_LABELS: [&str; 2] = [
    "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/zone",
];
pub(crate) const AZURE_FILE_RESOURCE_GROUP: &str = "kubernetes.io/azure-file-resource-group";
pub(crate) const PORTWORX_SECRET_NAME: &str = "openstorage.io/auth-secret-name";
pub(crate) const PORTWORX_SECRET_NAMESPACE: &str = "openstorage.io/auth-secret-namespace";

pub(crate) fn is_migrated(driver: &str) -> bool {
    [
        AWS_EBS, GCE_PD, AZURE_DISK, AZURE_FILE, CINDER, VSPHERE, PORTWORX,
    ]
    .contains(&driver)
}

/// `aws://<zone>/vol-1` becomes `vol-1`. Any other form is a handle already.
pub(crate) fn aws_handle(id: &str) -> Result<String, String> {
    let Some(url) = id.strip_prefix("aws://") else {
        return Ok(id.into());
    };
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let handle = url.split_once('/').unwrap_or_default().1.trim_matches('/');
    if handle.starts_with("vol-") && !handle.contains('/') {
        Ok(handle.into())
    } else {
        Err(format!("{id:?} is not of the form aws://<zone>/vol-<id>"))
    }
}

/// `zones` is the volume's zone label. A regional disk's joins its zones with `__`.
pub(crate) fn gce_handle(disk: &str, zones: &str) -> Result<String, String> {
    if !zones.contains("__") {
        let zone = if zones.is_empty() {
            "UNSPECIFIED"
        } else {
            zones
        };
        return Ok(format!("projects/UNSPECIFIED/zones/{zone}/disks/{disk}"));
    }
    let mut regions = zones.split("__").map(gce_region);
    match regions.next().flatten() {
        Some(region) if regions.all(|other| other == Some(region)) => Ok(format!(
            "projects/UNSPECIFIED/regions/{region}/disks/{disk}"
        )),
        _ => Err(format!("the zones {zones:?} are not those of one region")),
    }
}

fn gce_region(zone: &str) -> Option<&str> {
    zone.rsplit_once('-')
        .map(|(region, _)| region)
        .filter(|region| region.matches('-').count() == 1)
}

/// The in-tree plugin accepted modes that a persistent disk never had.
pub(crate) fn gce_modes(modes: AccessModes) -> AccessModes {
    let read_only_many = modes.read_only_many && !modes.once && !modes.many;
    AccessModes {
        once: !read_only_many,
        read_only_many,
        ..AccessModes::default()
    }
}

pub(crate) fn azure_disk_handle(uri: &str, kind: Option<&str>) -> Result<String, String> {
    match kind {
        Some(kind) if !kind.eq_ignore_ascii_case("managed") => Err(format!(
            "only managed Azure disks are migrated, and this one is {kind:?}"
        )),
        _ => Ok(uri.into()),
    }
}

pub struct AzureFile<'a> {
    pub resource_group: &'a str,
    pub secret_name: &'a str,
    pub secret_namespace: &'a str,
    pub share: &'a str,
    pub volume: &'a str,
}

impl AzureFile<'_> {
    pub fn handle(&self) -> Result<String, String> {
        let Self {
            resource_group,
            secret_name,
            secret_namespace,
            share,
            volume,
        } = self;
        if secret_namespace.is_empty() {
            return Err("the Azure file share names no namespace for its secret".into());
        }
        let account = secret_name
            .split_once("azure-storage-account-")
            .and_then(|(_, rest)| rest.rsplit_once("-secret"))
            .map(|(account, _)| account)
            .filter(|account| !account.is_empty())
            .unwrap_or(secret_name);
        Ok(format!(
            "{resource_group}#{account}#{share}#{volume}#{secret_namespace}"
        ))
    }
}
