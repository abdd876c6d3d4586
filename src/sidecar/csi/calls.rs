//! The two calls that change a disk. Each needs the Term.

use super::{
    Driver,
    connection::CallOptions,
    proto::{
        self, CapacityRange, Empty, ExpandRequest, ExpandResponse, ModifyRequest,
        access_mode::Mode, volume_capability::AccessType,
    },
};
use crate::{
    k8s::election::Term,
    model::{Access, Disk, Failure, Quantity, Secrets, Sharing, Volume},
    sidecar::plan::Grown,
};
use prost::Message;
use std::{collections::HashMap, time::Duration};
use tokio::time::Instant;

const EXPAND: &str = "/csi.v1.Controller/ControllerExpandVolume";
const MODIFY: &str = "/csi.v1.Controller/ControllerModifyVolume";

impl Driver {
    pub(crate) async fn expand(
        &self,
        term: &Term,
        volume: &Volume,
        target: Quantity,
        secrets: Secrets,
        limit: Duration,
    ) -> Result<Grown, Failure> {
        let disk = disk(volume)?;
        let required_bytes = target
            .bytes()
            .ok_or_else(|| unsent("the size exceeds what CSI can express"))?;
        let hidden = hidden(disk, &secrets);
        let request = ExpandRequest {
            volume_id: disk.handle.to_string(),
            capacity_range: Some(CapacityRange {
                required_bytes,
                limit_bytes: 0,
            }),
            secrets: secrets.0,
            volume_capability: Some(self.capability(disk)?),
        };
        let answer: ExpandResponse = self
            .fenced(term, self.options(EXPAND, limit, volume, &hidden), request)
            .await?;
        Ok(Grown {
            capacity: Quantity::from_bytes(answer.capacity_bytes),
            node_must_act: answer.node_expansion_required,
        })
    }

    pub(crate) async fn modify(
        &self,
        term: &Term,
        volume: &Volume,
        mutable_parameters: HashMap<String, String>,
        secrets: Secrets,
        limit: Duration,
    ) -> Result<(), Failure> {
        let disk = disk(volume)?;
        let hidden = hidden(disk, &secrets);
        let request = ModifyRequest {
            volume_id: disk.handle.to_string(),
            secrets: secrets.0,
            mutable_parameters,
        };
        self.fenced(term, self.options(MODIFY, limit, volume, &hidden), request)
            .await
            .map(|Empty {}| ())
    }

    async fn fenced<A: Message + Default + 'static>(
        &self,
        term: &Term,
        options: CallOptions<'_>,
        request: impl Message + 'static,
    ) -> Result<A, Failure> {
        term.check().map_err(unsent)?;
        let sent = Instant::now();
        let limit = options.limit;
        let answer = self.connection.call(options, request).await;
        if sent.elapsed() < limit {
            *self.answered_at.lock() = Some(Instant::now());
        }
        answer
    }

    fn options<'a>(
        &'a self,
        method: &'static str,
        limit: Duration,
        volume: &Volume,
        hidden: &'a [String],
    ) -> CallOptions<'a> {
        CallOptions {
            method,
            limit,
            hidden,
            driver: &self.info.name,
            migrated: volume.in_tree,
        }
    }

    fn capability(&self, disk: &Disk) -> Result<proto::VolumeCapability, Failure> {
        let mode = match (
            disk.modes.sharing().map_err(unsent)?,
            self.info.single_node_multi_writer,
        ) {
            (Sharing::OnePod | Sharing::OneNode, false) => Mode::SingleNodeWriter,
            (Sharing::OnePod, true) => Mode::SingleNodeSingleWriter,
            (Sharing::OneNode, true) => Mode::SingleNodeMultiWriter,
            (Sharing::ManyReaders, _) => Mode::MultiNodeReaderOnly,
            (Sharing::ManyWriters, _) => Mode::MultiNodeMultiWriter,
        };
        let access_type = match &disk.access {
            Access::Block => AccessType::Block(Empty {}),
            Access::Mount { fs_type, options } => AccessType::Mount(proto::Mount {
                fs_type: fs_type.to_string(),
                mount_flags: options.0.to_vec(),
            }),
        };
        let access_mode = Some(proto::AccessMode { mode: mode.into() });
        Ok(proto::VolumeCapability {
            access_type: Some(access_type),
            access_mode,
        })
    }
}

fn unsent(cause: impl ToString) -> Failure {
    Failure::Unsent(cause.to_string())
}

fn disk(volume: &Volume) -> Result<&Disk, Failure> {
    match &volume.disk {
        Ok(disk) if disk.handle.is_empty() => Err(unsent("empty volume handle")),
        disk => disk.as_ref().map_err(unsent),
    }
}

/// Some drivers quote the request in their errors, and those go into events and logs.
fn hidden(disk: &Disk, secrets: &Secrets) -> Vec<String> {
    let mut hidden: Vec<_> = secrets.0.values().cloned().collect();
    // Quoting escapes these characters, so a key or a JSON credential comes back only in the pieces
    // between them.
    let pieces = secrets
        .0
        .values()
        .flat_map(|value| value.split(|c: char| c.is_control() || c == '"' || c == '\\'));
    hidden.extend(pieces.filter(|piece| piece.len() >= 6).map(String::from));
    if let Access::Mount { options, .. } = &disk.access {
        for option in options.0.iter().flat_map(|options| options.split(',')) {
            hidden.push(option.into());
            hidden.extend(
                option
                    .split_once('=')
                    .map(|(_, value)| value.to_owned())
                    .filter(|value| value.len() >= 4),
            );
        }
    }
    hidden
}
