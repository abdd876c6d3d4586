//! Finds the driver, and learns its name and what it can do.

use super::{
    connection::{Connection, Label},
    proto::{
        Capabilities, ControllerRpc, Empty, NodeRpc, PluginService, controller_client::ControllerClient,
        identity_client::IdentityClient, node_client::NodeClient,
    },
    verdict::Witness,
};
use crate::{
    cluster::Retries,
    decide::{Backoff, Expansion},
    model::{Code, Failure, text},
    telemetry::{Concern, Metrics, Telemetry},
};
use std::{path::Path, sync::Arc, time::Duration};

const RECONNECT: Backoff = Backoff { start: Duration::from_millis(20), max: Duration::from_millis(500) };

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub name: Arc<str>,
    pub version: String,
    pub expansion: Expansion,
    pub modifies: bool,
    pub single_node_multi_writer: bool,
}

impl Profile {
    /// Why a resizer is of no use to this driver, if it is not.
    pub fn useless(&self) -> Option<String> {
        (self.expansion == Expansion::Unsupported && !self.modifies).then(|| {
            format!("CSI driver {} can neither expand nor modify volumes: it reports no EXPAND_VOLUME or MODIFY_VOLUME capability", self.name)
        })
    }
}

#[derive(Clone)]
pub struct Driver {
    pub profile: Profile,
    pub(super) connection: Connection,
}

impl Driver {
    /// Waits for as long as it takes: in a new pod the driver often starts after its sidecars.
    pub async fn wait_for(socket: &Path, limit: Duration, telemetry: &Telemetry) -> Self {
        let mut retries = Retries::default();
        loop {
            match Self::connect(socket, limit, telemetry.metrics.clone()).await {
                Ok(driver) => {
                    telemetry.health.clear(Concern::Driver);
                    return driver;
                }
                Err(cause) => {
                    let problem = format!("waiting for the CSI driver at {}: {cause}", socket.display());
                    telemetry.health.report(Concern::Driver, problem);
                }
            }
            retries.wait(RECONNECT).await;
        }
    }

    pub async fn connect(socket: &Path, limit: Duration, metrics: Arc<Metrics>) -> Result<Self, String> {
        let connection = Connection::open(socket, metrics).await?;
        let profile = Interview { connection: &connection, limit, driver: "unknown-driver".into() }.conduct().await?;
        Ok(Self { profile, connection })
    }

    pub async fn lost(&self) {
        self.connection.lost().await;
    }
}

struct Interview<'a> {
    connection: &'a Connection,
    limit: Duration,
    driver: Arc<str>,
}

type Reply<A> = Result<tonic::Response<A>, tonic::Status>;

impl Interview<'_> {
    async fn conduct(mut self) -> Result<Profile, String> {
        let probe = self.ask("/csi.v1.Identity/Probe", async |to, it| IdentityClient::new(to).probe(it).await);
        if probe.await?.ready.is_some_and(|ready| !ready.value) {
            return Err("it says that it is not ready".into());
        }
        let info = async |to, it| IdentityClient::new(to).get_plugin_info(it).await;
        let info = self.ask("/csi.v1.Identity/GetPluginInfo", info).await?;
        if info.name.is_empty() || info.name.len() > 253 || info.name != text::printable(&info.name) {
            return Err(format!("its name {:?} is not valid", text::tidy(&info.name)));
        }
        self.driver = info.name.into();

        let services = async |to, it| IdentityClient::new(to).get_plugin_capabilities(it).await;
        let services = self.ask("/csi.v1.Identity/GetPluginCapabilities", services).await?;
        let mut controller = Capabilities::default();
        if has(&services, PluginService::Controller) {
            let ask = async |to, it| ControllerClient::new(to).controller_get_capabilities(it).await;
            controller = self.ask("/csi.v1.Controller/ControllerGetCapabilities", ask).await?;
        }
        Ok(Profile {
            expansion: self.expansion(&controller).await?,
            modifies: has(&controller, ControllerRpc::ModifyVolume),
            single_node_multi_writer: has(&controller, ControllerRpc::SingleNodeMultiWriter),
            version: text::tidy(&info.vendor_version),
            name: self.driver,
        })
    }

    async fn expansion(&self, controller: &Capabilities) -> Result<Expansion, String> {
        if has(controller, ControllerRpc::ExpandVolume) {
            return Ok(Expansion::Controller);
        }
        let method = "/csi.v1.Node/NodeGetCapabilities";
        match self.call(method, async |to, it| NodeClient::new(to).node_get_capabilities(it).await).await {
            Ok(node) if has(&node, NodeRpc::ExpandVolume) => Ok(Expansion::NodeOnly),
            Ok(_) | Err(Failure::Rpc { code: Code::Unimplemented, .. }) => Ok(Expansion::Unsupported),
            Err(failure) => Err(format!("{method}: {failure}")),
        }
    }

    async fn ask<A>(
        &self,
        method: &'static str,
        send: impl AsyncFnOnce(Witness, tonic::Request<Empty>) -> Reply<A>,
    ) -> Result<A, String> {
        self.call(method, send).await.map_err(|failure| format!("{method}: {failure}"))
    }

    async fn call<A>(
        &self,
        method: &'static str,
        send: impl AsyncFnOnce(Witness, tonic::Request<Empty>) -> Reply<A>,
    ) -> Result<A, Failure> {
        let label = Label { driver: &self.driver, method, migrated: false };
        self.connection.call(label, self.limit, &[], Empty {}, send).await
    }
}

fn has(capabilities: &Capabilities, wanted: impl Into<i32>) -> bool {
    let wanted = wanted.into();
    capabilities.entries.iter().any(|entry| entry.kind.is_some_and(|kind| kind.r#type == wanted))
}
