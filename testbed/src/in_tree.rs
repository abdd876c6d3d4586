//! In-tree volumes, with the handles that csi-translation-lib gives them. The comparison with
//! upstream checks these.

use crate::{objects::merge, pvc::Pvc, scene::Scene};
use serde_json::{Value, json};

pub const DRIVERS: [&str; 7] = [
    "ebs.csi.aws.com",
    "pd.csi.storage.gke.io",
    "disk.csi.azure.com",
    "file.csi.azure.com",
    "cinder.csi.openstack.org",
    "csi.vsphere.vmware.com",
    "pxd.portworx.com",
];

pub struct Case {
    pub driver: &'static str,
    /// `{volume}` stands for the volume's name. `None` has no translation.
    pub handle: Option<String>,
    pub fs_type: &'static str,
    spec: Value,
    metadata: Value,
}

impl Case {
    pub async fn claim(&self, scene: &Scene, name: &str) -> Pvc {
        let mut volume = json!({"metadata": self.metadata, "spec": {"csi": null}});
        merge(&mut volume["spec"], &self.spec);
        scene.claim_with(name, "1Gi", json!({}), volume).await
    }
}

/// The patch by which kube-controller-manager gives a migrated claim to its driver's resizer.
pub fn handed_to(driver: &str) -> Value {
    json!({"metadata": {"annotations": {"volume.kubernetes.io/storage-resizer": driver}}})
}

/// `namespace` is the claims', and has a Secret `px`.
pub fn cases(namespace: &str) -> Vec<Case> {
    let [aws, gce, azure_disk, azure_file, cinder, vsphere, portworx] = DRIVERS;
    let case = |driver, handle: Option<&str>, fs_type, spec, metadata| Case {
        driver,
        handle: handle.map(String::from),
        fs_type,
        spec,
        metadata,
    };
    let ebs = |id, handle| {
        case(
            aws,
            handle,
            "xfs",
            json!({"awsElasticBlockStore": {"volumeID": id, "fsType": "xfs"}}),
            json!({}),
        )
    };
    let pd = |labels, modes: &[&str], handle| {
        case(
            gce,
            handle,
            "",
            json!({"gcePersistentDisk": {"pdName": "d"}, "accessModes": modes}),
            json!({"labels": labels}),
        )
    };
    let disk = |uri, kind, handle| {
        case(
            azure_disk,
            handle,
            "ext4",
            json!({"azureDisk": {"diskName": "d", "diskURI": uri, "kind": kind}}),
            json!({}),
        )
    };
    let file = |source, metadata, handle: &str| {
        case(
            azure_file,
            Some(handle),
            "",
            json!({"azureFile": source}),
            metadata,
        )
    };
    let (zone, old_zone, once) = (
        "topology.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/zone",
        ["ReadWriteOnce"],
    );
    let managed = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/d";
    let px_secret = json!({"openstorage.io/auth-secret-name": "px", "openstorage.io/auth-secret-namespace": namespace});
    vec![
        ebs("vol-1", Some("vol-1")),
        ebs("aws://us-east-1a/vol-2", Some("vol-2")),
        ebs("aws:///vol-3/", Some("vol-3")),
        ebs("aws://vol-4", None),
        ebs("aws://us-east-1a/disk-5", None),
        pd(
            json!({}),
            &["ReadWriteMany"],
            Some("projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d"),
        ),
        pd(
            json!({zone: "us-east1-b"}),
            &["ReadWriteOnce", "ReadOnlyMany"],
            Some("projects/UNSPECIFIED/zones/us-east1-b/disks/d"),
        ),
        pd(
            json!({zone: "us-east1-b", old_zone: "us-east1-c"}),
            &once,
            Some("projects/UNSPECIFIED/zones/us-east1-c/disks/d"),
        ),
        pd(
            json!({zone: "us-east1-b__us-east1-c"}),
            &once,
            Some("projects/UNSPECIFIED/regions/us-east1/disks/d"),
        ),
        pd(json!({zone: "us-east1-b__us-west1-c"}), &once, None),
        disk(managed, "Managed", Some(managed)),
        disk(
            "https://account.blob.example.com/vhds/d.vhd",
            "Dedicated",
            None,
        ),
        file(
            json!({"secretName": "plain", "shareName": "s"}),
            json!({}),
            &format!("#plain#s#{{volume}}#{namespace}"),
        ),
        file(
            json!({"secretName": "azure-storage-account-acme-secret", "shareName": "s", "secretNamespace": "keys"}),
            json!({"annotations": {"kubernetes.io/azure-file-resource-group": "group"}}),
            "group#acme#s#{volume}#keys",
        ),
        case(
            cinder,
            Some("c-1"),
            "ext3",
            json!({"cinder": {"volumeID": "c-1", "fsType": "ext3"}}),
            json!({}),
        ),
        case(
            vsphere,
            Some("[ds] a.vmdk"),
            "ext4",
            json!({"vsphereVolume": {"volumePath": "[ds] a.vmdk", "fsType": "ext4"}}),
            json!({}),
        ),
        case(
            portworx,
            Some("p-1"),
            "xfs",
            json!({"portworxVolume": {"volumeID": "p-1", "fsType": "xfs"}}),
            json!({"annotations": px_secret}),
        ),
    ]
}
