//! Drives a [`Candidate`] against the API server and hands out its Terms.

use super::{Candidate, LeaseName, Leases, Move, Office, Term, Timings, WallTime};
use crate::{
    cluster::{ApiError, Client, Permission, Retries, Subject},
    decide::Backoff,
    telemetry::{Concern, Telemetry},
};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use std::{
    collections::BTreeMap,
    convert::Infallible,
    time::{Duration, Instant},
};
use tokio::time::{timeout, timeout_at};
use tracing::{debug, info, warn};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const FORBIDDEN_WATCH_RETRY: Duration = Duration::from_secs(60);

pub struct Campaign {
    candidate: Candidate,
    leases: Leases,
    timings: Timings,
    client: Client,
    telemetry: Telemetry,
    warned_of_watch: bool,
    /// Of the last request, whether or not it was answered.
    latency: Duration,
}

enum Heard {
    Opened,
    Changed(Option<Box<Lease>>),
    Closed(Option<ApiError>),
}

impl Campaign {
    pub fn new(
        client: &Client,
        name: LeaseName,
        labels: BTreeMap<String, String>,
        timings: Timings,
        telemetry: &Telemetry,
    ) -> Self {
        Self {
            candidate: Candidate::new(LeaseName::identity(), timings, fastrand::u32(..)),
            leases: Leases::new(client, name, labels),
            timings,
            client: client.clone(),
            telemetry: telemetry.clone(),
            warned_of_watch: false,
            latency: Duration::ZERO,
        }
    }

    /// Campaigns until dropped, which ends any Term but leaves the Lease as it is.
    pub async fn run(&mut self, mut elected: impl FnMut(Term, Subject)) -> Infallible {
        info!(lease = %self.leases.name, identity = LeaseName::identity(), "Campaigning for the Lease");
        let mut office = Office::default();
        let pulse = self.telemetry.health.election_pulse();
        let (mut watch, mut watch_retries) = (None, Retries::default());
        let mut holder = None;
        self.candidate.set_watching(false);
        loop {
            if let Some(term) = office.follow(&self.candidate, Instant::now()) {
                elected(term, self.leases.subject());
            }
            if self.candidate.holder() != holder.as_deref() {
                holder = self.candidate.holder().map(String::from);
                debug!(holder = holder.as_deref().unwrap_or("nobody"), "The Lease has changed hands");
            }
            match self.candidate.next(Instant::now(), wall_time()) {
                Move::SleepUntil(due) => {
                    pulse.expect_by(due);
                    let events = watch.get_or_insert_with(|| self.watch(Duration::ZERO, false));
                    if let Ok(Some(heard)) = timeout_at(due.into(), events.next()).await
                        && let Some(next) = self.hear(heard, &mut watch_retries)
                    {
                        watch = Some(next);
                    }
                }
                request => {
                    pulse.expect_by(Instant::now() + self.request_timeout());
                    self.perform(request).await;
                }
            }
        }
    }

    /// Gives the Lease up, so that a standby need not wait for it to expire.
    pub async fn resign(&mut self) {
        let release = async {
            let mut held = false;
            while let Some(request) = self.candidate.resign(wall_time()) {
                held |= matches!(request, Move::Write(..));
                if !self.perform(request).await {
                    tokio::time::sleep(Backoff::API.start).await;
                }
            }
            held
        };
        match timeout(RELEASE_TIMEOUT, release).await {
            Ok(true) => info!(lease = %self.leases.name, "Released the Lease"),
            Ok(false) => {}
            Err(_) => warn!(lease = %self.leases.name, "Could not release the Lease; it will expire"),
        }
    }

    /// A leader leaves time for a second try, on new connections, before its deadline.
    /// A server that has proved slow gets longer, since new connections would not help.
    fn request_timeout(&self) -> Duration {
        let Timings { renew_deadline, retry, .. } = self.timings;
        let leading = self.candidate.deadline() > Some(Instant::now());
        let budget = if leading { renew_deadline.saturating_sub(retry) / 2 } else { renew_deadline };
        budget.clamp(Duration::from_secs(1), Duration::from_secs(10)).max((self.latency * 2).min(renew_deadline))
    }

    /// Returns whether the API server gave a usable answer.
    async fn perform(&mut self, request: Move) -> bool {
        let (limit, started) = (self.request_timeout(), Instant::now());
        let (verb, reply) = match &request {
            Move::Write(record, version) => {
                let reply = timeout(limit, self.leases.write(record, *version)).await;
                (if version.is_some() { "update" } else { "create" }, reply.map(|reply| reply.map(Some)))
            }
            Move::Read | Move::SleepUntil(_) => ("get", timeout(limit, self.leases.read()).await),
        };
        self.latency = started.elapsed();
        let reply = reply.unwrap_or_else(|_| {
            self.client.reconnect();
            Err(ApiError::Unreachable(format!("no answer within {limit:?}")))
        });
        match reply {
            Ok(lease) => {
                self.candidate.saw(lease, Instant::now());
                // A good read says nothing about a write that keeps failing, unless there is no need to write.
                if verb != "get" || (self.candidate.holder().is_some() && !self.candidate.is_holder()) {
                    self.telemetry.health.clear(Concern::Lease);
                }
            }
            Err(error) if error.is_conflict() => self.candidate.conflicted(),
            Err(error) => {
                self.candidate.failed(Instant::now());
                let problem = Permission::lease(verb, &self.leases.name.namespace).explain(&error);
                self.telemetry.health.report(Concern::Lease, format!("Lease {}: {problem}", self.leases.name));
                return false;
            }
        }
        true
    }

    /// Returns the next watch, if this one is over.
    fn hear(&mut self, heard: Heard, retries: &mut Retries) -> Option<BoxStream<'static, Heard>> {
        let closed = match heard {
            Heard::Opened => {
                self.candidate.set_watching(true);
                return None;
            }
            Heard::Changed(lease) => match lease.map(|lease| self.leases.heard(*lease)).transpose() {
                Ok(lease) => {
                    self.candidate.heard(lease, Instant::now());
                    return None;
                }
                Err(error) => Some(error),
            },
            Heard::Closed(error) => error,
        };
        let Some(error) = closed else {
            *retries = Retries::default();
            return Some(self.watch(Duration::ZERO, false));
        };
        debug!(%error, "The watch on the Lease failed");
        self.candidate.set_watching(false);

        if !error.is_forbidden() {
            return Some(self.watch(retries.fail(Backoff::API), error.code() == Some(410)));
        }
        if !std::mem::replace(&mut self.warned_of_watch, true) {
            let permission = Permission::lease("watch", &self.leases.name.namespace);
            warn!("Polling the Lease, so a handover can take a retry period; grant {permission}");
        }
        Some(self.watch(FORBIDDEN_WATCH_RETRY, false))
    }

    fn watch(&self, delay: Duration, expired: bool) -> BoxStream<'static, Heard> {
        let open = self.leases.watch(expired);
        let events = async move {
            tokio::time::sleep(delay).await;
            let opened = Instant::now();
            let changes = open.await?.map_ok(|lease| Heard::Changed(lease.map(Box::new)));
            let end = async move {
                let cut_short = !Retries::has_lasted(opened);
                Ok(Heard::Closed(cut_short.then(|| ApiError::Unreachable("the watch ended early".into()))))
            };
            Ok::<_, ApiError>(
                futures::stream::iter([Ok(Heard::Opened)]).chain(changes).chain(futures::stream::once(end)),
            )
        };
        let events = futures::stream::once(events).try_flatten();
        events.map(|heard: Result<_, ApiError>| heard.unwrap_or_else(|error| Heard::Closed(Some(error)))).boxed()
    }
}

fn wall_time() -> WallTime {
    WallTime(Timestamp::now().as_microsecond())
}
