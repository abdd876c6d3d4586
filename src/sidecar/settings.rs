//! The values of the sidecar's flags.

use crate::{
    k8s::{
        election::{LeaseName, LeaseSettings},
        rbac::{Need, Permission},
        settings::ServiceSettings,
    },
    model::{Backoff, Scope},
    sidecar::{
        controller::ControllerSettings,
        csi::DriverInfo,
        plan::{Expansion, Rules},
    },
};
use std::{path::PathBuf, time::Duration};

#[derive(Clone, Debug)]
pub struct Settings {
    pub socket: PathBuf,
    pub handshake_timeout: Duration,
    pub expand_timeout: Duration,
    pub modify_timeout: Duration,
    pub extra_modify_metadata: bool,
    /// `NODE_NAME`, with `--node-deployment`.
    pub node: Option<String>,
    pub dry_run: bool,
    pub workers: u32,
    pub retry: Backoff,
    pub resync: Option<Duration>,
    pub wait_for_pods: bool,
    pub gates: Gates,
    pub service: ServiceSettings,
}

#[derive(Clone, Copy, Debug)]
pub struct Gates {
    pub recover: bool,
    pub annotate: bool,
    pub classes: bool,
    pub release_on_exit: bool,
}

impl Settings {
    pub fn lease(&self, driver: &str) -> Option<LeaseSettings> {
        self.service
            .lease(LeaseName::for_driver(driver, self.node.as_deref()))
    }

    pub(crate) fn scope(&self, driver: &DriverInfo) -> Scope {
        Scope {
            driver: driver.name.clone(),
            node: self.node.clone(),
            classes: driver.modifies && self.gates.classes,
        }
    }

    pub fn permissions(&self, driver: &DriverInfo) -> Vec<(Permission, Need)> {
        let lease = self.lease(&driver.name).map(|lease| lease.name);
        let lease = lease
            .as_ref()
            .map(|lease| (lease.namespace.as_str(), lease.name.as_str()));
        let pods = self.rules(driver).wait_for_pods && driver.expansion == Expansion::Controller;
        Permission::needed(&self.scope(driver), lease, pods)
    }

    pub fn rules(&self, driver: &DriverInfo) -> Rules {
        Rules {
            expansion: driver.expansion,
            driver_modifies: driver.modifies,
            recover: self.gates.recover,
            annotate: self.gates.annotate,
            classes: self.gates.classes,
            wait_for_pods: self.wait_for_pods && !driver.expands_online,
            retry: self.retry,
        }
    }

    pub fn controller(&self, driver: &DriverInfo) -> ControllerSettings {
        ControllerSettings {
            rules: self.rules(driver),
            workers: self.workers as usize,
            expand_timeout: self.expand_timeout,
            modify_timeout: self.modify_timeout,
            extra_modify_metadata: self.extra_modify_metadata,
            resync: self.resync,
        }
    }
}
