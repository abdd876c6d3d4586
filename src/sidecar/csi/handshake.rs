//! Learns a driver's name and what it can do.

use super::{
    connection::{CallOptions, Connection},
    proto::{
        Capabilities, ControllerRpc, Empty, NodeRpc, PluginInfo, PluginService, Readiness,
        VolumeExpansion,
    },
};
use crate::{
    model::{Code, Failure, text},
    sidecar::plan::Expansion,
};
use parking_lot::Mutex;
use prost::Message;
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq)]
pub struct DriverInfo {
    pub name: Arc<str>,
    pub version: String,
    pub expansion: Expansion,
    /// It says that it can expand a volume that is in use.
    pub expands_online: bool,
    pub modifies: bool,
    pub single_node_multi_writer: bool,
}

impl DriverInfo {
    /// Stands for a driver that cannot be asked. It is taken to do everything.
    pub(crate) fn assumed() -> Self {
        Self {
            name: "unknown-driver".into(),
            version: String::new(),
            expansion: Expansion::Controller,
            expands_online: false,
            modifies: true,
            single_node_multi_writer: false,
        }
    }

    /// Why a resizer is of no use to this driver, if it is not.
    pub(crate) fn useless(&self) -> Option<String> {
        let lack = "it reports no EXPAND_VOLUME or MODIFY_VOLUME capability";
        let why = format!(
            "CSI driver {} can neither expand nor modify volumes: {lack}",
            self.name
        );
        (self.expansion == Expansion::Unsupported && !self.modifies).then_some(why)
    }
}

#[derive(Clone)]
pub(crate) struct Driver {
    pub info: DriverInfo,
    pub(super) connection: Connection,
    /// How long its first Probe took.
    pub(super) probe_time: Duration,
    /// When it last answered an expand or a modify.
    pub(super) answered_at: Arc<Mutex<Option<Instant>>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum HandshakeError {
    #[error("{0}: {1}")]
    Call(&'static str, Failure),
    #[error("it says that it is not ready")]
    NotReady,
    #[error("its name {0:?} is not valid")]
    BadName(String),
}

impl Driver {
    /// `limit` is the deadline of each call.
    pub(crate) async fn handshake(
        connection: Connection,
        limit: Duration,
    ) -> Result<Self, HandshakeError> {
        let mut driver = Self {
            info: DriverInfo::assumed(),
            connection,
            probe_time: Duration::ZERO,
            answered_at: Arc::default(),
        };
        let started = Instant::now();
        driver.probe(limit).await?;
        driver.probe_time = started.elapsed();
        let plugin: PluginInfo = driver.ask("/csi.v1.Identity/GetPluginInfo", limit).await?;
        if plugin.name.is_empty()
            || plugin.name.len() > 253
            || plugin.name != text::printable(&plugin.name)
        {
            return Err(HandshakeError::BadName(text::tidy(&plugin.name)));
        }
        driver.info.name = plugin.name.into();

        let services: Capabilities = driver
            .ask("/csi.v1.Identity/GetPluginCapabilities", limit)
            .await?;
        let mut controller = Capabilities::default();
        if has(&services, PluginService::Controller) {
            controller = driver
                .ask("/csi.v1.Controller/ControllerGetCapabilities", limit)
                .await?;
        }
        driver.info = DriverInfo {
            expansion: driver.expansion(&controller, limit).await?,
            expands_online: services
                .entries
                .iter()
                .filter_map(|entry| entry.volume_expansion)
                .any(|kind| kind.r#type == i32::from(VolumeExpansion::Online)),
            modifies: has(&controller, ControllerRpc::ModifyVolume),
            single_node_multi_writer: has(&controller, ControllerRpc::SingleNodeMultiWriter),
            version: text::tidy(&plugin.vendor_version),
            name: driver.info.name,
        };
        Ok(driver)
    }

    pub(super) async fn probe(&self, limit: Duration) -> Result<(), HandshakeError> {
        let Readiness { ready } = self.ask("/csi.v1.Identity/Probe", limit).await?;
        ready
            .is_none_or(|ready| ready.value)
            .then_some(())
            .ok_or(HandshakeError::NotReady)
    }

    async fn expansion(
        &self,
        controller: &Capabilities,
        limit: Duration,
    ) -> Result<Expansion, HandshakeError> {
        if has(controller, ControllerRpc::ExpandVolume) {
            return Ok(Expansion::Controller);
        }
        match self.ask("/csi.v1.Node/NodeGetCapabilities", limit).await {
            Ok(node) if has(&node, NodeRpc::ExpandVolume) => Ok(Expansion::NodeOnly),
            Ok(_)
            | Err(HandshakeError::Call(
                _,
                Failure::Rpc {
                    code: Code::Unimplemented,
                    ..
                },
            )) => Ok(Expansion::Unsupported),
            Err(error) => Err(error),
        }
    }

    async fn ask<A: Message + Default + 'static>(
        &self,
        method: &'static str,
        limit: Duration,
    ) -> Result<A, HandshakeError> {
        let options = CallOptions {
            method,
            limit,
            hidden: &[],
            driver: &self.info.name,
            migrated: false,
        };
        self.connection
            .call(options, Empty {})
            .await
            .map_err(|failure| HandshakeError::Call(method, failure))
    }
}

fn has(capabilities: &Capabilities, wanted: impl Into<i32>) -> bool {
    let wanted = wanted.into();
    capabilities
        .entries
        .iter()
        .any(|entry| entry.kind.is_some_and(|kind| kind.r#type == wanted))
}
