//! A PersistentVolume, from protobuf.

use super::{
    Decode, Identity, lookup, lossy, non_empty,
    proto::{self, source::Kind},
    storage, version,
};
use crate::{
    k8s::client::ApiError,
    model::{
        Access, AccessModes, Affinity, ClaimRef, Disk, MountOptions, ObjectKey, Requirement,
        SecretRef, SelectorTerm, Uid, Volume, annotation, in_tree,
    },
};
use bytes::Bytes;
use prost::Message;

/// `None` is a volume that no CSI driver serves.
impl Decode for Option<Volume> {
    fn identity(&self) -> Option<Identity> {
        self.as_ref().map(|volume| Identity {
            namespace: String::new(),
            name: volume.name.as_ref().into(),
            uid: volume.uid.clone(),
            version: volume.version,
        })
    }

    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let mut volume = proto::Volume::default();
        volume.merge(raw)?;
        let meta = volume.metadata.get_or_insert_default();
        let spec = volume.spec.get_or_insert_default();
        let Some(kind) = spec.source.take().and_then(|source| source.kind) else {
            return Ok(None);
        };
        let is_in_tree = !matches!(kind, Kind::Csi(_));
        let claim_namespace = spec.claim_ref.as_ref().map_or("", |claim| &claim.namespace);
        let Source {
            driver,
            handle,
            fs_type,
            secret,
        } = source(kind, meta, claim_namespace);

        let mut modes = AccessModes::parse(&spec.access_modes);
        if is_in_tree && driver == in_tree::GCE_PD {
            modes = in_tree::gce_modes(modes);
        }
        let options = MountOptions(
            spec.mount_options
                .iter()
                .map(|option| lossy(option))
                .collect(),
        );
        let access = if spec.volume_mode == "Block" {
            Access::Block
        } else {
            Access::Mount {
                fs_type: fs_type.into(),
                options,
            }
        };
        let disk = handle.map(|handle| Disk {
            handle: handle.into(),
            access,
            modes,
            expand_secret: secret,
        });
        Ok(Some(Volume {
            name: meta.name.as_str().into(),
            version: version(&meta.resource_version)?,
            driver: driver.into(),
            in_tree: is_in_tree,
            capacity: storage(&spec.capacity)?.unwrap_or_default(),
            claim: spec.claim_ref.as_ref().map(|to| ClaimRef {
                key: ObjectKey::new(&to.namespace, &to.name),
                uid: Uid::new(&to.uid),
            }),
            disk: disk
                .map_err(|cause| format!("failed to translate persistent volume: {cause}").into()),
            pre_resize: lookup(&meta.annotations, annotation::PRE_RESIZE_CAPACITY).is_some(),
            class: non_empty(std::mem::take(&mut spec.volume_attributes_class_name))
                .map(Into::into),
            modify_secret: annotated_secret(
                meta,
                annotation::MODIFY_SECRET_NAMESPACE,
                annotation::MODIFY_SECRET_NAME,
            ),
            affinity: spec
                .node_affinity
                .take()
                .and_then(|affinity| affinity.required)
                .map(affinity),
            uid: Uid::new(&meta.uid),
        }))
    }
}

struct Source {
    driver: String,
    handle: Result<String, String>,
    fs_type: String,
    secret: Option<Box<SecretRef>>,
}

fn source(kind: Kind, meta: &proto::ObjectMeta, claim_namespace: &str) -> Source {
    let migrated = |driver: &str, handle, fs_type| Source {
        driver: driver.into(),
        handle,
        fs_type,
        secret: None,
    };
    match kind {
        Kind::Csi(csi) => Source {
            driver: csi.driver,
            handle: Ok(csi.volume_handle),
            fs_type: csi.fs_type,
            secret: (csi.controller_expand_secret_ref).map(|it| {
                Box::new(SecretRef {
                    namespace: it.namespace,
                    name: it.name,
                })
            }),
        },
        Kind::AwsElasticBlockStore(disk) => migrated(
            in_tree::AWS_EBS,
            in_tree::aws_handle(&disk.id),
            disk.fs_type,
        ),
        Kind::GcePersistentDisk(disk) => {
            let zones = in_tree::ZONE_LABELS
                .iter()
                .find_map(|label| lookup(&meta.labels, label).and_then(non_empty));
            migrated(
                in_tree::GCE_PD,
                in_tree::gce_handle(&disk.id, &zones.unwrap_or_default()),
                disk.fs_type,
            )
        }
        Kind::AzureDisk(disk) => migrated(
            in_tree::AZURE_DISK,
            in_tree::azure_disk_handle(&disk.disk_uri, disk.kind.as_deref()),
            disk.fs_type,
        ),
        Kind::AzureFile(file) => {
            let share = in_tree::AzureFile {
                resource_group: &lookup(&meta.annotations, in_tree::AZURE_FILE_RESOURCE_GROUP)
                    .unwrap_or_default(),
                secret_name: &file.secret_name,
                secret_namespace: file.secret_namespace.as_deref().unwrap_or(claim_namespace),
                share: &file.share_name,
                volume: &meta.name,
            };
            migrated(in_tree::AZURE_FILE, share.handle(), String::new())
        }
        Kind::Cinder(disk) => migrated(in_tree::CINDER, Ok(disk.id), disk.fs_type),
        Kind::VsphereVolume(disk) => migrated(in_tree::VSPHERE, Ok(disk.id), disk.fs_type),
        Kind::PortworxVolume(disk) => Source {
            secret: annotated_secret(
                meta,
                in_tree::PORTWORX_SECRET_NAMESPACE,
                in_tree::PORTWORX_SECRET_NAME,
            ),
            ..migrated(in_tree::PORTWORX, Ok(disk.id), disk.fs_type)
        },
    }
}

fn annotated_secret(
    meta: &proto::ObjectMeta,
    namespace: &str,
    name: &str,
) -> Option<Box<SecretRef>> {
    let value = |key| lookup(&meta.annotations, key).and_then(non_empty);
    Some(Box::new(SecretRef {
        namespace: value(namespace)?,
        name: value(name)?,
    }))
}

fn affinity(selector: proto::NodeSelector) -> Box<Affinity> {
    let rules = |rules: Vec<proto::node_selector::Requirement>| {
        rules.into_iter().map(Requirement::from).collect()
    };
    let term = |term: proto::node_selector::Term| SelectorTerm {
        labels: rules(term.match_expressions),
        fields: rules(term.match_fields),
    };
    Box::new(Affinity(selector.terms.into_iter().map(term).collect()))
}
