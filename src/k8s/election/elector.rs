//! Drives a [`Candidate`] against the API server, and hands out its Terms.

use super::{
    Host, LeaseClient, LeaseName, Timings,
    candidate::{Candidate, LeaseStep},
    term::{Term, TermIssuer},
};
use crate::{
    k8s::{
        client::{
            ApiError, Client, Retry,
            watch::{SHORTEST_WATCH, ended_early},
        },
        rbac::Permission,
    },
    model::{Backoff, InvolvedObject},
    telemetry::{Check, Telemetry},
};
use async_stream::try_stream;
use futures::{StreamExt, stream::BoxStream};
use serde_json::Value;
use std::{collections::BTreeMap, convert::Infallible, time::Duration};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::{debug, info, warn};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const FORBIDDEN_WATCH_RETRY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct LeaseSettings {
    pub name: LeaseName,
    pub labels: BTreeMap<String, String>,
    pub timings: Timings,
}

/// A Term that has begun.
#[derive(Clone)]
pub struct Elected {
    pub term: Term,
    /// The Lease that it rests on, if there is one.
    pub lease: Option<InvolvedObject>,
}

/// The source of a replica's Terms. Without a Lease, it always leads.
pub(crate) struct Election(Option<Elector>);

impl Election {
    pub(crate) fn new(
        lease: Option<LeaseSettings>,
        host: &Host,
        client: &Client,
        telemetry: &Telemetry,
    ) -> Self {
        let elector = |settings: LeaseSettings| Elector {
            candidate: Candidate::new(
                host.identity.clone(),
                host.lock.clone().ok(),
                settings.timings,
                fastrand::u32(..),
            ),
            lease: LeaseClient::new(client, settings.name, settings.labels),
            timings: settings.timings,
            host: host.clone(),
            client: client.clone(),
            telemetry: telemetry.clone(),
            warned_of_watch: false,
            latency: Duration::ZERO,
        };
        Self(lease.map(elector))
    }

    /// Sends each Term to `elected`. Dropping it ends the current one, but does not release the
    /// Lease.
    pub(crate) async fn run(&mut self, elected: &watch::Sender<Option<Elected>>) -> Infallible {
        let mut issuer = TermIssuer::default();
        match &mut self.0 {
            Some(elector) => elector.campaign(issuer, elected).await,
            None => {
                elected.send_replace(Some(Elected {
                    term: issuer.unlimited(),
                    lease: None,
                }));
                std::future::pending().await
            }
        }
    }

    /// Opens the Lease's connection and reads it, while the replica is not yet ready to campaign.
    /// What it read may be outdated by then, which the first write's precondition finds.
    pub(crate) async fn prepare(&mut self) {
        if let Some(elector) = &mut self.0 {
            elector.perform(LeaseStep::Read).await;
        }
    }

    /// Gives the Lease up, so that a standby need not wait for it to expire.
    pub(crate) async fn resign(&mut self) {
        if let Some(elector) = &mut self.0 {
            elector.resign().await;
        }
    }
}

struct Elector {
    candidate: Candidate,
    lease: LeaseClient,
    timings: Timings,
    host: Host,
    client: Client,
    telemetry: Telemetry,
    warned_of_watch: bool,
    /// Of the last request, whether or not it was answered.
    latency: Duration,
}

/// What one watch of the Lease reports, unless it fails.
enum WatchUpdate {
    Opened,
    /// `None` is a deletion.
    Changed(Option<Value>),
    Ended,
}

type Watch = BoxStream<'static, Result<WatchUpdate, ApiError>>;

impl Elector {
    async fn campaign(
        &mut self,
        mut issuer: TermIssuer,
        elected: &watch::Sender<Option<Elected>>,
    ) -> Infallible {
        info!(lease = %self.lease.name, identity = self.host.identity, "Campaigning for the Lease");
        let heartbeat = self.telemetry.health.election_heartbeat();
        let mut watch = None;
        let mut watch_retry = Retry::default();
        let mut holder = None;
        self.candidate.set_watching(false);
        loop {
            if let Some(term) = issuer.follow(self.candidate.deadline().map(Instant::from_std)) {
                elected.send_replace(Some(Elected {
                    term,
                    lease: Some(self.lease.subject(&self.host.identity)),
                }));
            }
            if self.candidate.holder() != holder.as_deref() {
                holder = self.candidate.holder().map(String::from);
                self.log_holder();
            }
            match self.candidate.next(now(), (self.host.wall_clock)()) {
                LeaseStep::SleepUntil(due) => {
                    heartbeat.expect_by(due.into());
                    let updates = watch.get_or_insert_with(|| self.watch(Duration::ZERO, false));
                    if let Ok(Some(update)) = timeout_at(due.into(), updates.next()).await {
                        match update.and_then(|update| self.watched(update, &mut watch_retry)) {
                            Ok(true) => {}
                            Ok(false) => watch = None,
                            Err(error) => watch = Some(self.watch_again(&error, &mut watch_retry)),
                        }
                    }
                }
                request => {
                    heartbeat.expect_by(Instant::now() + self.request_timeout());
                    let before = self.candidate.version();
                    self.perform(request).await;
                    // The server was restored, and a watch from the higher version would be silent.
                    let after = self.candidate.version();
                    if after.is_some() && after < before {
                        watch = None;
                    }
                }
            }
        }
    }

    fn log_holder(&self) {
        let holder = self.candidate.holder().unwrap_or("nobody");
        debug!(holder, "The Lease has changed hands");
        if self.candidate.waits_for_namesake((self.host.wall_clock)()) {
            let why = match &self.host.lock {
                Ok(_) => "it did not hold our lock, or its record may not be the newest",
                Err(why) => why,
            };
            info!(
                why,
                "Standing by for a holder with our own host name, since nothing proves it dead"
            );
        }
    }

    async fn resign(&mut self) {
        let release = async {
            let mut held = false;
            while let Some(request) = self.candidate.resign((self.host.wall_clock)()) {
                held |= matches!(request, LeaseStep::Write(..));
                if !self.perform(request).await {
                    sleep(Backoff::API.start).await;
                }
            }
            held
        };
        match timeout(RELEASE_TIMEOUT, release).await {
            Ok(true) => info!(lease = %self.lease.name, "Released the Lease"),
            Ok(false) => {}
            Err(_) => {
                warn!(lease = %self.lease.name, "Could not release the Lease; it will expire")
            }
        }
    }

    fn request_timeout(&self) -> Duration {
        let is_leading = self.candidate.deadline() > Some(now());
        self.timings.request_timeout(is_leading, self.latency)
    }

    /// Returns whether the API server gave a usable answer.
    async fn perform(&mut self, request: LeaseStep) -> bool {
        let limit = self.request_timeout();
        let started = Instant::now();
        let verb = match &request {
            LeaseStep::Write(_, Some(_)) => "update",
            LeaseStep::Write(_, None) => "create",
            LeaseStep::Read | LeaseStep::SleepUntil(_) => "get",
        };
        let exchange = async {
            match &request {
                LeaseStep::Write(record, version) => {
                    self.lease.write(record, *version).await.map(Some)
                }
                LeaseStep::Read | LeaseStep::SleepUntil(_) => self.lease.read().await,
            }
        };
        let reply = timeout(limit, exchange).await;
        self.latency = started.elapsed();
        let reply = reply.unwrap_or_else(|_| {
            self.client.reconnect();
            Err(ApiError::Unreachable(format!("no answer within {limit:?}")))
        });
        match reply {
            Ok(lease) => {
                self.candidate.saw(lease, now());
                self.telemetry.health.settle(Check::Lease);
                // A good read does not show that writes work. It is enough only for a standby.
                let is_standby = self.candidate.holder().is_some() && !self.candidate.is_holder();
                if verb != "get" || (is_standby && !self.lease.is_rewritten()) {
                    self.telemetry.health.clear(Check::Lease);
                }
            }
            Err(error) if error.is_conflict() => self.candidate.conflicted(),
            Err(error) => {
                self.candidate.failed(now(), error.pace());
                let problem = Permission::lease(verb, &self.lease.name.namespace).explain(&error);
                self.telemetry.health.report(
                    Check::Lease,
                    format!("Lease {}: {problem}", self.lease.name),
                );
                return false;
            }
        }
        true
    }

    /// Returns whether the watch goes on.
    fn watched(&mut self, update: WatchUpdate, retry: &mut Retry) -> Result<bool, ApiError> {
        match update {
            WatchUpdate::Opened => self.candidate.set_watching(true),
            WatchUpdate::Changed(lease) => {
                let lease = lease.map(|lease| self.lease.watched(lease)).transpose()?;
                self.candidate.watched(lease, now());
                retry.reset();
            }
            WatchUpdate::Ended => {
                self.candidate.watch_ended();
                retry.reset();
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn watch_again(&mut self, error: &ApiError, retry: &mut Retry) -> Watch {
        debug!(%error, "The watch on the Lease failed");
        self.candidate.set_watching(false);
        if !error.is_forbidden() {
            self.candidate.watch_ended();
            return self.watch(
                retry.failed(error, Instant::now()),
                error.code() == Some(410),
            );
        }
        if !std::mem::replace(&mut self.warned_of_watch, true) {
            let permission = Permission::lease("watch", &self.lease.name.namespace);
            warn!("Polling the Lease, so a handover can take a retry period; grant {permission}");
        }
        self.watch(FORBIDDEN_WATCH_RETRY, false)
    }

    fn watch(&self, delay: Duration, expired: bool) -> Watch {
        let open = self.lease.watch(expired);
        Box::pin(try_stream! {
            sleep(delay).await;
            let changes = open.await?;
            let opened = Instant::now();
            yield WatchUpdate::Opened;
            for await lease in changes {
                yield WatchUpdate::Changed(lease?);
            }
            if opened.elapsed() < SHORTEST_WATCH {
                Err(ended_early())?;
            }
            yield WatchUpdate::Ended;
        })
    }
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}
