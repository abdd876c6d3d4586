//! How the sidecar and the autoscaler both start, lead and stop.

use crate::{
    k8s::{
        client::ConfigError,
        election::{Elected, Election, LeaseSettings},
        settings::ServiceSettings,
    },
    telemetry::{Metrics, Sampler, Telemetry, build, http},
};
use std::{io, pin::pin, sync::Arc};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

/// What no wait can fix. The process exits.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot listen on {address}: {error}")]
    Listen { address: String, error: io::Error },
    #[error("cannot handle signals: {0}")]
    Signals(#[from] io::Error),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
    /// Why the driver has no use for a resizer.
    #[error("{0}")]
    Driver(String),
}

/// The token is cancelled by SIGTERM or SIGINT.
pub(crate) fn start(
    name: &str,
    settings: &ServiceSettings,
) -> Result<(CancellationToken, Telemetry), Fatal> {
    let shutdown = on_signal()?;
    info!(
        version = build::VERSION,
        commit = build::COMMIT,
        "Starting {name}"
    );
    for warning in &settings.warnings {
        warn!("{warning}");
    }
    let telemetry = Telemetry {
        metrics: Arc::new(Metrics::new()?),
        health: Arc::default(),
    };
    Ok((shutdown, telemetry))
}

/// Listens, if the flags name an address, and then serves in the background.
pub(crate) async fn serve_http(
    settings: &ServiceSettings,
    telemetry: &Telemetry,
) -> Result<(), Fatal> {
    let Some(endpoint) = &settings.endpoint else {
        return Ok(());
    };
    let cannot = |error| Fatal::Listen {
        address: format!("{}:{}", endpoint.host, endpoint.port),
        error,
    };
    let listener = endpoint.bind().await.map_err(cannot)?;
    let address = listener.local_addr().map_err(cannot)?;
    info!(%address, "Serving metrics and health");
    let health = telemetry.health.clone();
    let ready = Arc::new(move |metrics: &Metrics| {
        let gauge = metrics.sampled.ready.with_label_values(&[""; 0]);
        gauge.set(health.readiness().is_ok().into());
    });
    telemetry.metrics.add_sampler(&ready);
    let serving = http::serve(
        listener,
        settings.metrics_path.as_str().into(),
        telemetry.clone(),
    );
    tokio::spawn(async move {
        let _ready = ready;
        serving.await
    });
    Ok(())
}

/// Campaigns, and runs `work` for each Term, until `stop`. The end of a Term cancels its work. After
/// `stop`, `work` has to return by itself, and the Lease is renewed until it has.
pub(crate) async fn lead_each_term<W: Future<Output = ()>>(
    election: &mut Election,
    elected: &watch::Sender<Option<Elected>>,
    stop: impl Future,
    work: impl Fn(Elected) -> W,
) {
    let mut terms = elected.subscribe();
    let mut stop = pin!(stop);
    let lead = async {
        loop {
            tokio::select! {
                biased;
                _ = &mut stop => return,
                _ = terms.changed() => {}
            }
            let Some(elected) = terms.borrow_and_update().clone() else {
                continue;
            };
            info!("Leading");
            let term = elected.term.clone();
            tokio::select! {
                biased;
                () = term.ended() => warn!(
                    "Stopped leading: the Lease was not renewed in time, or was taken. Work in flight is cancelled"
                ),
                () = work(elected) => info!("Stopped leading"),
            }
        }
    };
    tokio::select! {
        biased;
        never = election.run(elected) => match never {},
        () = lead => {}
    }
}

/// Reports at each scrape whether this replica leads, until the result is dropped.
pub(crate) fn sample_leader(
    metrics: &Metrics,
    lease: Option<&LeaseSettings>,
    elected: &watch::Sender<Option<Elected>>,
) -> Arc<dyn Sampler> {
    let name = lease.map(|lease| lease.name.name.clone());
    let elected = elected.subscribe();
    let sampler = Arc::new(move |metrics: &Metrics| {
        let is_leading = (elected.borrow().as_ref()).is_some_and(|it| it.term.check().is_ok());
        if let Some(name) = &name {
            let gauge = metrics.sampled.leader.with_label_values(&[name]);
            gauge.set(is_leading.into());
        }
    });
    metrics.add_sampler(&sampler);
    sampler
}

fn on_signal() -> io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signal = signal(kind)?;
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            signal.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}
