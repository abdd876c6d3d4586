//! Core `v1` events, with counts. kube's recorder writes `events.k8s.io`, which no deployment grants.

use super::{
    Client, Permission, Retries, WriteError,
    client::{Call, escape, namespaced},
    writer::{now, send},
};
use crate::{
    decide::Backoff,
    election::Term,
    model::{Claim, Notice, Uid},
    telemetry::Metrics,
};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};
use tokio::sync::Notify;
use tracing::warn;

/// Events that may wait for the rate limit. Past this, new ones are dropped, counted and logged.
pub const MAX_QUEUED_EVENTS: usize = 10_000;
/// Events remembered so that a repeat raises a count. Twice as many are kept at most.
const MAX_REMEMBERED: usize = 2_048;

/// The object that an event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    api_version: &'static str,
    kind: &'static str,
    namespace: String,
    name: String,
    uid: Uid,
}

impl Subject {
    pub fn claim(claim: &Claim) -> Self {
        let (namespace, name) = (claim.key.namespace().into(), claim.key.name().into());
        Self { api_version: "v1", kind: "PersistentVolumeClaim", namespace, name, uid: claim.uid.clone() }
    }

    pub fn lease(namespace: &str, name: &str, uid: Uid) -> Self {
        Self {
            api_version: "coordination.k8s.io/v1",
            kind: "Lease",
            namespace: namespace.into(),
            name: name.into(),
            uid,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

#[derive(Clone)]
struct Queued {
    component: Arc<str>,
    subject: Subject,
    notice: Notice,
    time: String,
    /// Completes the event's name. It is fixed here, so that a repeated request cannot create a second event.
    serial: i128,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Queued>,
    last_serial: i128,
    overflowing: bool,
}

/// One Term's events, sent in order.
pub struct Events {
    queue: Mutex<Queue>,
    changed: Notify,
    metrics: Arc<Metrics>,
}

impl Events {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { queue: Mutex::default(), changed: Notify::new(), metrics }
    }

    pub fn publish(&self, component: &Arc<str>, subject: Subject, notice: Notice) {
        let mut queue = self.queue.lock();
        if queue.waiting.len() >= MAX_QUEUED_EVENTS {
            self.metrics.events_dropped("queue_full", 1);
            if !std::mem::replace(&mut queue.overflowing, true) {
                warn!(
                    "Dropping events: {MAX_QUEUED_EVENTS} are waiting for the API server; consider raising --kube-api-qps"
                );
            }
            return;
        }
        let serial = Timestamp::now().as_nanosecond().max(queue.last_serial + 1);
        queue.last_serial = serial;
        queue.waiting.push_back(Queued { component: component.clone(), subject, notice, time: now(), serial });
        self.changed.notify_waiters();
    }

    pub async fn flushed(&self) {
        self.until(|queue| queue.waiting.is_empty().then_some(())).await;
    }

    /// Sends events until the Term ends.
    pub async fn deliver(&self, client: &Client, term: &Term) {
        let mut sender = Sender { client, term, history: History::default() };
        let (mut retries, mut complained) = (Retries::default(), false);
        loop {
            let event = self.until(|queue| queue.waiting.front().cloned()).await;
            match sender.send(&event).await {
                Ok(()) => complained = false,
                Err(WriteError::Api(error)) if error.is_transient() && retries.failures() < 12 => {
                    retries.wait(Backoff::API).await;
                    continue;
                }
                Err(WriteError::Api(error)) => {
                    self.metrics.events_dropped("refused", 1);
                    if !std::mem::replace(&mut complained, true) {
                        warn!("Dropping events: {}", Permission::core("create", "events").explain(&error));
                    }
                }
                Err(WriteError::Deposed(_) | WriteError::NotKept) => return,
            }
            retries = Retries::default();
            let mut queue = self.queue.lock();
            queue.waiting.pop_front();
            queue.overflowing &= !queue.waiting.is_empty();
            self.changed.notify_waiters();
        }
    }

    async fn until<T>(&self, ready: impl Fn(&Queue) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = ready(&self.queue.lock()) {
                return value;
            }
            changed.await;
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        let unsent = self.queue.get_mut().waiting.len();
        if unsent > 0 {
            self.metrics.events_dropped("not_leader", unsent as u64);
            warn!(unsent, "Dropping events that were still waiting when this replica stopped leading");
        }
    }
}

/// The serial and count of recent events, by fingerprint. When one map fills, the older one is forgotten.
#[derive(Default)]
struct History {
    hasher: RandomState,
    recent: HashMap<u64, (i128, u32)>,
    older: HashMap<u64, (i128, u32)>,
}

impl History {
    fn get(&self, event: &Queued) -> Option<(i128, u32)> {
        let key = self.hasher.hash_one((&event.subject, &event.notice));
        self.recent.get(&key).or(self.older.get(&key)).copied()
    }

    fn put(&mut self, event: &Queued, serial: i128, count: u32) {
        if self.recent.len() >= MAX_REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(self.hasher.hash_one((&event.subject, &event.notice)), (serial, count));
    }
}

struct Sender<'a> {
    client: &'a Client,
    term: &'a Term,
    history: History,
}

impl Sender<'_> {
    async fn send(&mut self, event: &Queued) -> Result<(), WriteError> {
        let path = namespaced(&event.subject.namespace, "events");
        if let Some((serial, count)) = self.history.get(event) {
            let count = count.saturating_add(1);
            let patch = json!({"count": count, "lastTimestamp": event.time});
            match self.write(Call::patch(format!("{path}/{}", escape(&name(event, serial))), &patch)).await {
                // Events expire.
                Err(WriteError::Api(error)) if error.is_not_found() => {}
                patched => return patched.map(|()| self.history.put(event, serial, count)),
            }
        }
        match self.write(Call::post(path, &object(event))).await {
            // An earlier try landed after all.
            Err(WriteError::Api(error)) if error.is_conflict() => {}
            created => created?,
        }
        self.history.put(event, event.serial, 1);
        Ok(())
    }

    async fn write(&self, call: Call) -> Result<(), WriteError> {
        self.client.throttle().take_spare().await;
        send(self.client, self.term, call).await.map(drop)
    }
}

/// Within the 253 characters that a name may have.
fn name(event: &Queued, serial: i128) -> String {
    let subject = &event.subject.name;
    format!("{}.{serial:x}", subject[..subject.floor_char_boundary(230)].trim_end_matches(['.', '-']))
}

fn object(event: &Queued) -> Value {
    let Subject { api_version, kind, namespace, name: subject, uid } = &event.subject;
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name(event, event.serial), "namespace": namespace},
        "involvedObject": {
            "apiVersion": api_version, "kind": kind, "namespace": namespace, "name": subject, "uid": uid.as_str(),
        },
        "type": if event.notice.reason.is_warning() { "Warning" } else { "Normal" },
        "reason": event.notice.reason.to_string(),
        "message": event.notice.message,
        "source": {"component": *event.component},
        "reportingComponent": *event.component,
        "firstTimestamp": event.time,
        "lastTimestamp": event.time,
        "count": 1,
    })
}
