//! The sidecar's life: find the driver, fill the cache, campaign, work while leading, and stop cleanly.

use crate::{
    cli::Options,
    cluster::{Client, Mirror, Need, Permission, config},
    controller::Controller,
    csi::{Driver, Profile},
    election::{Campaign, Office},
    telemetry::{Concern, Metrics, Telemetry, http},
};
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

/// For calls in flight at SIGTERM.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// For answers that came just before the driver went. A standby with a healthy driver is waiting.
const DRIVER_LOSS_GRACE: Duration = Duration::from_secs(1);

type Fatal = Box<dyn std::error::Error>;

/// Fails only for what no wait can mend: bad configuration, or a driver with no use for a resizer.
pub async fn run(options: &Options) -> Result<(), Fatal> {
    let shutdown = on_signal()?;
    info!(version = env!("CARGO_PKG_VERSION"), "Starting csi-resizer");
    options.warnings().iter().for_each(|warning| warn!("{warning}"));
    let telemetry = Telemetry { metrics: Arc::new(Metrics::new()?), health: Arc::default() };
    telemetry.health.pending(Concern::Driver, "connecting to the CSI driver");
    if let Some(endpoint) = options.endpoint() {
        let listener = endpoint.bind().await;
        let listener =
            listener.map_err(|error| format!("cannot listen on {}:{}: {error}", endpoint.host, endpoint.port))?;
        info!(address = %listener.local_addr()?, "Serving metrics and health");
        tokio::spawn(http::serve(listener, options.flags.metrics_path.as_str().into(), telemetry.clone()));
    }
    let config = config::for_sidecar(options.kubeconfig(), options.master()).await?;
    let client = Client::new(config, options.rate(), telemetry.metrics.clone()).await?;
    Sidecar { options, client, telemetry, shutdown }.supervise().await?;
    info!("Exiting");
    Ok(())
}

fn on_signal() -> std::io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signal.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}

struct Sidecar<'a> {
    options: &'a Options,
    client: Client,
    telemetry: Telemetry,
    shutdown: CancellationToken,
}

/// What outlasts a restart of the driver, as long as the same driver comes back.
struct Post {
    mirror: Mirror,
    campaign: Option<Campaign>,
    _audit: AbortOnDropHandle<Infallible>,
}

impl Sidecar<'_> {
    async fn supervise(&self) -> Result<(), Fatal> {
        let (socket, limit) = (&self.options.flags.csi_address, self.options.handshake_timeout());
        let mut post: Option<Post> = None;
        while let Some(driver) =
            self.shutdown.run_until_cancelled(Driver::wait_for(socket, limit, &self.telemetry)).await
        {
            let Profile { name, version, expansion, modifies, .. } = &driver.profile;
            info!(driver = %name, version, ?expansion, modifies, "Connected to the CSI driver");
            if let Some(why) = driver.profile.useless() {
                return Err(why.into());
            }
            post.take_if(|post| post.mirror.scope != self.options.scope(&driver.profile));
            self.serve(&driver, post.get_or_insert_with(|| self.take_post(&driver.profile))).await;
        }
        Ok(())
    }

    fn take_post(&self, driver: &Profile) -> Post {
        let Self { options, client, telemetry, .. } = self;
        let lease = options.lease(&driver.name);
        telemetry.metrics.serve(&driver.name, lease.as_ref().map(|lease| lease.name.as_str()));
        let mirror = Mirror::start(client, &telemetry.health, options.scope(driver), options.resync());
        let campaign = lease.zip(options.timings());
        let campaign =
            campaign.map(|(lease, timings)| Campaign::new(client, lease, options.lease_labels(), timings, telemetry));

        let required = options.permissions(driver).into_iter().filter(|(_, need)| *need == Need::Required);
        let required = required.map(|(permission, _)| permission).collect();
        let (client, health) = (client.clone(), telemetry.health.clone());
        health.pending(Concern::Permissions, "checking permissions");
        let audit = tokio::spawn(async move { Permission::audit(required, &client, &health).await });
        Post { mirror, campaign, _audit: AbortOnDropHandle::new(audit) }
    }

    /// Works with one connection to the driver, until that is lost or the process must stop.
    async fn serve(&self, driver: &Driver, post: &mut Post) {
        tokio::select! {
            () = post.mirror.filled() => {}
            _ = self.interrupted(driver) => return,
        }
        let controller = Controller {
            settings: self.options.settings(&driver.profile),
            client: self.client.clone(),
            cache: post.mirror.cache.clone(),
            driver: driver.clone(),
            metrics: self.telemetry.metrics.clone(),
        };
        let Some(campaign) = &mut post.campaign else {
            let mut office = Office::default();
            return controller.serve(&office.unopposed(), None, self.interrupted(driver)).await;
        };
        let (elected, mut terms) = mpsc::unbounded_channel();
        let work = async {
            loop {
                tokio::select! {
                    biased;
                    _ = self.interrupted(driver) => return,
                    Some((term, lease)) = terms.recv() => controller.serve(&term, Some(lease), self.interrupted(driver)).await,
                }
            }
        };
        tokio::select! {
            never = campaign.run(|term, lease| drop(elected.send((term, lease)))) => match never {},
            () = work => {}
        }
        if !self.shutdown.is_cancelled() || self.options.releases_lease_on_exit() {
            campaign.resign().await;
        }
    }

    /// Resolves when work must stop, with the time that what is in flight may still take.
    async fn interrupted(&self, driver: &Driver) -> Duration {
        tokio::select! {
            biased;
            () = self.shutdown.cancelled() => SHUTDOWN_GRACE,
            () = driver.lost() => {
                self.telemetry.health.report(Concern::Driver, "lost the connection to the CSI driver".into());
                DRIVER_LOSS_GRACE
            }
        }
    }
}
