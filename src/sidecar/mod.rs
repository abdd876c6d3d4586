//! The sidecar's life: find the driver, fill the cache, campaign, work while leading, and stop.

pub(crate) mod cache;
pub(crate) mod controller;
pub mod csi;
pub mod doctor;
pub mod plan;
pub mod settings;

use crate::{
    k8s::{
        client::Client,
        election::{Elected, Election, Host},
        rbac::{Need, Permission},
        service::{self, Fatal},
        settings::ServiceSettings,
    },
    model::{Backoff, Pace, Scope},
    sidecar::{
        cache::Watches,
        controller::Resizer,
        csi::{Connection, Driver, DriverInfo},
        settings::Settings,
    },
    telemetry::{Check, Sampler, Telemetry},
};
use futures::{
    FutureExt,
    future::{OptionFuture, join},
};
use std::{convert::Infallible, io, sync::Arc, time::Duration};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

/// For calls in flight at SIGTERM.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// For answers that came just before the driver went. A standby with a healthy driver is waiting.
const DRIVER_LOSS_GRACE: Duration = Duration::from_secs(1);
/// How long a dry run leaves its port to the real resizer, after the driver has answered.
const PORT_HEAD_START: Duration = Duration::from_secs(5);
const RECONNECT: Backoff = Backoff {
    start: Duration::from_millis(20),
    max: Duration::from_millis(500),
};

/// Fails only for what no wait can fix: bad configuration, or a driver with no use for a resizer.
pub async fn run(settings: Settings) -> Result<(), Fatal> {
    let (shutdown, telemetry) = service::start("csi-resizer", &settings.service)?;
    telemetry
        .health
        .pending(Check::Driver, "connecting to the CSI driver");
    if settings.dry_run {
        tokio::spawn(serve_after_the_real_resizer(
            settings.service.clone(),
            telemetry.clone(),
        ));
    } else {
        service::serve_http(&settings.service, &telemetry).await?;
    }
    let source = settings.service.api_source();
    let client = source
        .client(settings.service.rate, &telemetry.metrics)
        .await?
        .client;
    let mut host = Host::current();
    // A dry run would take the lock from the real resizer in its pod.
    if !settings.dry_run {
        host.lock_beside(&settings.socket);
    }
    let sidecar = Sidecar {
        settings,
        host,
        client,
        telemetry,
        shutdown,
        elected: watch::Sender::new(None),
    };
    sidecar
        .run(|| Connection::open(&sidecar.settings.socket, sidecar.telemetry.metrics.clone()))
        .await?;
    info!("Exiting");
    Ok(())
}

/// A dry run may have been given the flags of the real resizer in its pod, port and all. Upstream
/// listens once it has met the driver, and exits if the port is taken. So it gets to go first.
async fn serve_after_the_real_resizer(settings: ServiceSettings, telemetry: Telemetry) {
    while !telemetry.health.is_clear(Check::Driver) {
        tokio::time::sleep(RECONNECT.max).await;
    }
    tokio::time::sleep(PORT_HEAD_START).await;
    if let Err(error) = service::serve_http(&settings, &telemetry).await {
        warn!("Serving no metrics: {error}. Give the dry run an --http-endpoint of its own");
    }
}

/// Everything but the process's signals, ports and files. The simulation runs this too.
pub struct Sidecar {
    pub settings: Settings,
    pub host: Host,
    pub client: Client,
    pub telemetry: Telemetry,
    pub shutdown: CancellationToken,
    /// The latest Term, which may have ended.
    pub elected: watch::Sender<Option<Elected>>,
}

/// What is kept while the driver restarts, as long as the same driver comes back.
struct ClusterState {
    scope: Scope,
    watches: Watches,
    /// A dry run has none, so it never gets a Term.
    election: Option<Election>,
    _permissions: AbortOnDropHandle<Infallible>,
    _samplers: [Arc<dyn Sampler>; 2],
}

impl Sidecar {
    /// Runs until shutdown. `connect` makes one connection to the driver.
    pub async fn run<F: Future<Output = io::Result<Connection>>>(
        &self,
        connect: impl Fn() -> F,
    ) -> Result<(), Fatal> {
        let mut cluster: Option<ClusterState> = None;
        while let Some(driver) = self
            .shutdown
            .run_until_cancelled(self.wait_for_driver(&connect))
            .await
        {
            let DriverInfo {
                name,
                version,
                expansion,
                modifies,
                ..
            } = &driver.info;
            info!(driver = %name, version, ?expansion, modifies, "Connected to the CSI driver");
            if let Some(why) = driver.info.useless() {
                return Err(Fatal::Driver(why));
            }
            let scope = self.settings.scope(&driver.info);
            let outdated = cluster.take_if(|cluster| cluster.scope != scope);
            let owed = outdated.map(|it| std::mem::take(&mut it.watches.cache.lock().owed));
            let cluster = cluster.get_or_insert_with(|| self.join_cluster(&driver.info));
            if let Some(owed) = owed {
                cluster.watches.cache.lock().owed = owed;
            }
            self.serve(&driver, cluster).await;
        }
        Ok(())
    }

    /// Waits for as long as it takes: in a new pod the driver often starts after its sidecars.
    async fn wait_for_driver<F: Future<Output = io::Result<Connection>>>(
        &self,
        connect: &impl Fn() -> F,
    ) -> Driver {
        let mut failures = 0;
        loop {
            let handshake = async {
                let connection = connect().await.map_err(|error| error.to_string())?;
                let driver = Driver::handshake(connection, self.settings.handshake_timeout).await;
                driver.map_err(|error| error.to_string())
            };
            match handshake.await {
                Ok(driver) => {
                    self.telemetry.health.clear(Check::Driver);
                    return driver;
                }
                Err(cause) => {
                    let socket = self.settings.socket.display();
                    self.telemetry.health.report(
                        Check::Driver,
                        format!("waiting for the CSI driver at {socket}: {cause}"),
                    );
                }
            }
            tokio::time::sleep(RECONNECT.wait(failures, Pace::default())).await;
            failures = failures.saturating_add(1);
        }
    }

    fn join_cluster(&self, driver: &DriverInfo) -> ClusterState {
        let Self {
            settings,
            host,
            client,
            telemetry,
            ..
        } = self;
        let scope = settings.scope(driver);
        let lease = settings.lease(&driver.name).filter(|_| !settings.dry_run);
        let leader = service::sample_leader(&telemetry.metrics, lease.as_ref(), &self.elected);

        let watches = Watches::start(client, &telemetry.health, &scope, settings.resync);
        let required = settings
            .permissions(driver)
            .into_iter()
            .filter(|(_, need)| *need == Need::Required);
        let required = required.map(|(permission, _)| permission).collect();
        telemetry
            .health
            .pending(Check::Permissions, "checking permissions");
        let audit = Permission::audit(required, client.clone(), telemetry.health.clone());
        ClusterState {
            scope,
            watches,
            election: (!settings.dry_run).then(|| Election::new(lease, host, client, telemetry)),
            _permissions: AbortOnDropHandle::new(tokio::spawn(audit)),
            _samplers: [
                leader,
                controller::declare_metrics(&telemetry.metrics, &driver.name),
            ],
        }
    }

    /// Works with one connection to the driver, until that is lost or the process must stop.
    async fn serve(&self, driver: &Driver, cluster: &mut ClusterState) {
        let interrupted = self.interrupted(driver).shared();
        let prepare = OptionFuture::from(cluster.election.as_mut().map(Election::prepare));
        tokio::select! {
            biased;
            _ = interrupted.clone() => return,
            _ = join(cluster.watches.synced(), prepare) => {}
        }
        let resizer = Resizer {
            settings: self.settings.controller(&driver.info),
            client: self.client.clone(),
            cache: cluster.watches.cache.clone(),
            driver: driver.clone(),
            metrics: self.telemetry.metrics.clone(),
            identity: self.host.identity.clone(),
        };
        let Some(election) = &mut cluster.election else {
            return resizer.dry_run(interrupted).await;
        };
        let lead = |elected| resizer.lead(elected, interrupted.clone());
        service::lead_each_term(election, &self.elected, interrupted.clone(), lead).await;
        if !self.shutdown.is_cancelled() || self.settings.gates.release_on_exit {
            election.resign().await;
        }
    }

    /// Resolves when work must stop, with the time that what is in flight may still take.
    async fn interrupted(&self, driver: &Driver) -> Duration {
        tokio::select! {
            biased;
            () = self.shutdown.cancelled() => SHUTDOWN_GRACE,
            what = driver.lost() => {
                self.telemetry.health.report(Check::Driver, what);
                DRIVER_LOSS_GRACE
            }
        }
    }
}
