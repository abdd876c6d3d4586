//! `csi-resizer autoscaler`: raises claims' requests before their volumes fill.
//!
//! During a Term, [`watches`] and [`poll`] keep an [`inventory`] current. A claim that the policy
//! has work for is scheduled, and [`reconcile`] carries that out.

mod context;
mod inventory;
mod kubelets;
mod metrics;
mod poll;
mod reconcile;
mod record;
mod settings;
mod wake;
mod watches;

pub use context::Autoscaler;
pub use kubelets::dial;
pub(crate) use settings::AutoscalerSettings;

use crate::{
    k8s::{
        client::ConfigError,
        election::{Elected, Election, Host, Term},
        service::{self, Fatal},
    },
    telemetry::Check,
};
use context::Context;
use futures::channel::mpsc;
use openssl::x509::X509;
use std::{path::Path, time::Duration};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

/// For a write in flight at SIGTERM, and then again for its event.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// Fails only for bad configuration.
pub async fn run(settings: AutoscalerSettings) -> Result<(), Fatal> {
    let (shutdown, telemetry) = service::start("csi-resizer autoscaler", &settings.service)?;
    let trust = kubelet_trust(&settings)?;
    if settings.lease().is_some() && !settings.dry_run {
        telemetry.health.pending(Check::Lease, "reading the Lease");
    } else {
        telemetry.health.pending(Check::Claims, "listing PVCs");
    }
    service::serve_http(&settings.service, &telemetry).await?;
    let source = settings.service.api_source();
    let connected = source
        .client(settings.service.rate, &telemetry.metrics)
        .await?;
    if settings.kubelet_service_account.is_none() {
        info!(
            "Asking kubelets through the API server, since there is no --kubelet-service-account"
        );
    }
    let kubelets = dial::over_tls(connected.configuration, trust);
    let autoscaler = Autoscaler::new(
        settings,
        Host::current(),
        connected.client,
        kubelets,
        telemetry,
    )?;
    autoscaler.run(&shutdown).await;
    info!("Exiting");
    Ok(())
}

fn kubelet_trust(settings: &AutoscalerSettings) -> Result<dial::Trust, ConfigError> {
    if settings.kubelet_insecure_tls && settings.kubelet_service_account.is_some() {
        warn!(
            "Kubelets' certificates are not verified, so whoever answers at a node's address gets the token, and is believed"
        );
        return Ok(dial::Trust::Anyone);
    }
    match &settings.kubelet_ca {
        None => Ok(dial::Trust::ClusterCa),
        Some(path) => certificates(path).map(dial::Trust::Ca).map_err(|error| {
            ConfigError(format!(
                "--kubelet-certificate-authority {}: {error}",
                path.display()
            ))
        }),
    }
}

/// In DER.
fn certificates(path: &Path) -> std::io::Result<Vec<Vec<u8>>> {
    let all = X509::stack_from_pem(&std::fs::read(path)?)?;
    if all.is_empty() {
        return Err(std::io::Error::other("it holds no certificate in PEM"));
    }
    all.iter().map(|it| Ok(it.to_der()?)).collect()
}

impl Autoscaler {
    /// Everything but the process's signals, ports and files. The simulation runs this too.
    pub async fn run(&self, shutdown: &CancellationToken) {
        if self.settings.dry_run {
            info!("This is a dry run: it takes no Lease, and writes nothing");
            return self.work(None, shutdown).await;
        }
        let lease = self.settings.lease();
        let elected = watch::Sender::new(None);
        let _sampler = service::sample_leader(&self.telemetry.metrics, lease.as_ref(), &elected);
        let mut election = Election::new(lease, &self.host, &self.client, &self.telemetry);
        let work = |Elected { term, .. }| self.work(Some(term), shutdown);
        service::lead_each_term(&mut election, &elected, shutdown.cancelled(), work).await;
        election.resign().await;
    }

    /// One Term's work, or a dry run's, which has none. Nothing outlives this future.
    async fn work(&self, term: Option<Term>, shutdown: &CancellationToken) {
        let (queue, due) = mpsc::unbounded();
        let (crashes, crashed) = mpsc::unbounded();
        let (steps, waiting) = mpsc::unbounded();
        let context = Context::new(self, term, queue);
        let _sampler = self
            .metrics
            .sample(&self.telemetry.metrics, &context.inventory);
        let until_stopped = async {
            tokio::select! {
                biased;
                () = reconcile::each(due, &context, shutdown) => {}
                () = async { shutdown.cancelled().await; sleep(SHUTDOWN_GRACE).await } => {}
            }
            timeout(SHUTDOWN_GRACE, context.events.flushed()).await.ok();
        };
        tokio::select! {
            biased;
            () = until_stopped => {}
            () = watches::follow_all(&context, crashes, steps) => {}
            () = poll::poll(&context, crashed) => {}
            () = wake::wake_each(&context, waiting) => {}
            () = context.follow_guards() => {}
            () = context.review_on_change() => {}
            () = context.deliver_events() => {}
        }
    }
}
