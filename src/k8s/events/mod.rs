//! Core `v1` events, with counts. kube's recorder writes `events.k8s.io`, which no deployment
//! grants.

mod queue;

pub(crate) use queue::MAX_QUEUED_EVENTS;

use crate::{
    k8s::{
        client::{ApiError, Client, Request, Retry, path, timestamp, wire::Identity},
        election::Term,
        rbac::Permission,
    },
    model::{InvolvedObject, Notice, Priority},
    telemetry::{DropReason, Metrics},
};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use queue::{Event, Queue};
use serde_json::{Value, json};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tracing::{debug, warn};

/// An event that still cannot be sent after this many tries, about a minute's worth, is dropped.
const MAX_TRIES: u32 = 12;

/// One Term's events.
pub(crate) struct Events {
    queue: Mutex<Queue>,
    changed: Notify,
    /// A loss has been logged, and no event has been sent since.
    warned: AtomicBool,
    metrics: Arc<Metrics>,
}

impl Events {
    pub(crate) fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            queue: Mutex::default(),
            changed: Notify::new(),
            warned: AtomicBool::new(false),
            metrics,
        }
    }

    pub(crate) fn publish(&self, subject: InvolvedObject, notice: Notice) {
        let mut queue = self.queue.lock();
        if !queue.push(subject, notice, Timestamp::now()) {
            self.metrics.events_dropped(DropReason::QueueFull, 1);
            if !std::mem::replace(&mut queue.has_overflowed, true) {
                warn!(
                    "Dropping events: {MAX_QUEUED_EVENTS} are waiting; consider raising --kube-api-qps"
                );
            }
        }
        self.changed.notify_waiters();
    }

    pub(crate) async fn flushed(&self) {
        self.until(|queue| (queue.len() == 0).then_some(())).await;
    }

    /// Sends events until the Term ends.
    pub(crate) async fn deliver(&self, client: &Client, term: &Term) {
        let deliver = |priority| self.deliver_at(priority, client, term);
        futures::future::join(
            deliver(Priority::FirstWarning),
            deliver(Priority::Background),
        )
        .await;
    }

    async fn deliver_at(&self, priority: Priority, client: &Client, term: &Term) {
        let mut retry = Retry::default();
        loop {
            let event = self.until(|queue| queue.front(priority)).await;
            let sent = Instant::now();
            let result = send(client, term, priority, &event).await;
            match &result {
                Ok(()) => self.warned.store(false, Ordering::Relaxed),
                Err(ApiError::TermEnded(_)) => return,
                Err(error) if error.is_transient() && retry.failures() < MAX_TRIES => {
                    sleep(retry.failed(error, sent)).await;
                    continue;
                }
                Err(error) => self.refused(if event.is_stored { "patch" } else { "create" }, error),
            }
            retry.reset();
            self.queue.lock().pop(priority, &event, result.is_ok());
            self.changed.notify_waiters();
        }
    }

    fn refused(&self, verb: &'static str, error: &ApiError) {
        self.metrics.events_dropped(DropReason::Refused, 1);
        if error.is_namespace_terminating() {
            debug!(%error, "Dropping an event, because its namespace is being deleted");
        } else if !self.warned.swap(true, Ordering::Relaxed) {
            warn!(
                "Dropping events: {}",
                Permission::core(verb, "events").explain(error)
            );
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
        let unsent = self.queue.get_mut().len();
        if unsent > 0 {
            self.metrics.events_dropped(DropReason::NotLeader, unsent);
            warn!(
                unsent,
                "Dropping events that were still waiting when this replica stopped leading"
            );
        }
    }
}

async fn send(
    client: &Client,
    term: &Term,
    priority: Priority,
    event: &Event,
) -> Result<(), ApiError> {
    let write = async |request| {
        client
            .write(client.permit(priority).await, term, request)
            .await
            .map(|_: Identity| ())
    };
    let collection = path::core(Some(namespace(event)), "events");
    if event.is_stored {
        let patch = json!({"count": event.count, "lastTimestamp": timestamp(event.last)});
        match write(Request::patch(
            path::object(&collection, &name(event)),
            &patch,
        ))
        .await
        {
            // Events expire.
            Err(error) if error.is_gone() => {}
            patched => return patched,
        }
    }
    match write(Request::post(collection, &object(event))).await {
        // An earlier try landed after all.
        Err(error) if error.is_conflict() => Ok(()),
        created => created,
    }
}

/// Kubernetes keeps the events of an object that has no namespace in `default`.
fn namespace(event: &Event) -> &str {
    match event.subject.key.namespace() {
        "" => "default",
        namespace => namespace,
    }
}

/// Within the 253 characters that a name may have.
fn name(event: &Event) -> String {
    let subject = event.subject.key.name();
    let subject = subject[..subject.floor_char_boundary(230)].trim_end_matches(['.', '-']);
    format!("{subject}.{:x}", event.first.as_nanosecond())
}

fn object(event: &Event) -> Value {
    let InvolvedObject {
        api_version,
        kind,
        key,
        uid,
        component,
    } = &event.subject;
    let mut metadata = json!({"name": name(event), "namespace": namespace(event)});
    for (key, value) in &event.notice.annotations {
        metadata["annotations"][key] = value.as_str().into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": metadata,
        "involvedObject": {
            "apiVersion": api_version,
            "kind": kind,
            "namespace": key.namespace(),
            "name": key.name(),
            "uid": uid.as_str(),
        },
        "type": if event.notice.reason.is_warning() { "Warning" } else { "Normal" },
        "reason": event.notice.reason.to_string(),
        "message": event.notice.message,
        "source": {"component": **component},
        "reportingComponent": **component,
        "firstTimestamp": timestamp(event.first),
        "lastTimestamp": timestamp(event.last),
        "count": event.count,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Reason, fixtures::pair};

    #[test]
    fn a_full_event_queue_drops_what_is_new_and_every_loss_is_counted() {
        let metrics = Arc::new(Metrics::new().unwrap());
        let events = Events::new(metrics.clone());
        for number in 0..MAX_QUEUED_EVENTS + 3 {
            let subject = InvolvedObject::claim(&pair("data", 1).0, "resizer".into());
            events.publish(subject, Reason::Resizing.because(number.to_string()));
        }
        drop(events);
        let text = metrics.render().unwrap();
        let dropped = |reason, count| {
            format!("csi_resizer_events_dropped_total{{reason=\"{reason}\"}} {count}\n")
        };
        assert!(text.contains(&dropped("queue_full", 3)));
        assert!(text.contains(&dropped("not_leader", MAX_QUEUED_EVENTS)));
    }
}
