//! Carries out one claim's decision: a Warning, or the one write and its event.

use super::{context::Context, inventory::Work, record::Record};
use crate::{
    k8s::{
        client::{ApiError, Request, path, wire::Identity},
        rbac::Permission,
    },
    model::{InvolvedObject, ObjectKey, Priority, Quantity, Reason},
    sizing::{
        annotation,
        guard::GROWN,
        manager::ownership,
        policy::{AnnotationSource, Invalid, Refusal, Room, Verdict, Write},
    },
};
use futures::{Stream, StreamExt};
use kube_runtime::scheduler::{ScheduleRequest, scheduler};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{collections::HashSet, pin::pin, time::Duration};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

const COMPONENT: &str = "csi-resizer-autoscaler";
const WRITES_AT_ONCE: usize = 10;

/// Reconciles each claim as it comes due, until `shutdown`. A kube-runtime `Controller` would need a
/// `Store` of whole objects, and the inventory holds every claim in a fraction of that memory.
pub(crate) async fn each(
    due: impl Stream<Item = ScheduleRequest<ObjectKey>>,
    context: &Context<'_>,
    shutdown: &CancellationToken,
) {
    let running = Mutex::new(HashSet::new());
    let scheduler = pin!(scheduler(due));
    let keys = scheduler.hold_unless(|key| !running.lock().contains(key));
    keys.inspect(|key| _ = running.lock().insert(key.clone()))
        .take_until(shutdown.cancelled())
        .for_each_concurrent(WRITES_AT_ONCE, |key| {
            let running = &running;
            async move {
                let again = reconcile(&key, context).await;
                // Any earlier trigger takes a retry's place in the scheduler, so it is put back.
                if let Some(delay) = again.or_else(|| retry_in(&key, context)) {
                    context.schedule(key.clone(), delay);
                }
                running.lock().remove(&key);
            }
        })
        .await;
}

/// Returns when to come back, if the claim's next change would not be soon enough.
async fn reconcile(key: &ObjectKey, context: &Context<'_>) -> Option<Duration> {
    let inventory = &context.inventory;
    let review = || {
        let work = inventory.lock().review(key, context.clock());
        work.filter(|_| context.is_current())
    };
    let (clock, mut work) = (context.clock(), review()?);
    let mut checked = Ok(());
    // A step relies on no earlier check of the guard.
    let is_step = matches!(work.decision.verdict, Verdict::Grow(_));
    let is_due = is_step || inventory.lock().guard_age(key, clock.now) >= clock.interval;
    if is_due && inventory.lock().depends_on_guard(key) {
        checked = context.check_guard(key).await;
        work = review()?;
    }
    if work.must_warn {
        announce(context, key, &work);
        inventory
            .lock()
            .warned(key, &work.decision.verdict, clock.now);
        return Some(Duration::ZERO);
    }
    let mut sent = match checked {
        Ok(()) => send(context, key, &work, false).await,
        Err(error) => Err(error),
    };
    if sent.as_ref().is_err_and(is_refusal)
        && let Some(smaller) = largest_admitted(context, key, &work).await
    {
        work = smaller;
        sent = send(context, key, &work, false).await;
    }
    let Err(error) = sent else {
        inventory
            .lock()
            .update(key, |it| it.wrote_over(work.version));
        if matches!(work.decision.verdict, Verdict::Grow(_)) {
            announce(context, key, &work);
        }
        return None;
    };
    // A conflict may be over a ResourceQuota, and then no newer version of the claim follows.
    let is_moved =
        matches!(work.decision.write, Some(Write::Release(_))) && error.code() == Some(422);
    if error.is_conflict() || error.is_gone() || is_moved {
        debug!(claim = %key, %error, "A write has lost a race");
    } else {
        warn!(claim = %key, "{}", Permission::core("patch", path::CLAIMS).explain(&error));
    }
    let pause = (is_refusal(&error) && !is_moved).then_some(clock.interval.saturating_add(2));
    let (at_least, now) = (error.pace().at_least.as_secs() as i64, context.clock().now);
    let why = Refusal {
        why: error.to_string(),
        is_of_admission: is_refusal(&error) && !error.is_of_authorization(),
    };
    let failed = |it: &mut Record| it.failed(why, work.version, pause, at_least, now);
    inventory.lock().update(key, failed)?;
    // The failure may have become the verdict.
    Some(Duration::ZERO)
}

/// `None` unless the claim's last write has failed.
fn retry_in(key: &ObjectKey, context: &Context<'_>) -> Option<Duration> {
    let due = context.inventory.lock().records.get(key)?.retry_at()?;
    let seconds = due.saturating_sub(context.clock().now).max(1);
    Duration::try_from_secs_f64(seconds as f64 + fastrand::f64()).ok()
}

/// Whether the same write would be refused again.
fn is_refusal(error: &ApiError) -> bool {
    !error.is_transient() && !error.is_conflict() && !error.is_gone()
}

/// A LimitRange, a policy or a webhook may allow a smaller step than the one that it refused. They
/// say so only in their own words, so dry runs find the size.
async fn largest_admitted(context: &Context<'_>, key: &ObjectKey, refused: &Work) -> Option<Work> {
    let Verdict::Grow(growth) = &refused.decision.verdict else {
        return None;
    };
    let unit = Room::unit_of(growth.from);
    let (mut allowed, mut too_large) = (growth.from / unit, growth.to.div_ceil(unit));
    let mut best = None;
    while allowed + 1 < too_large {
        // The smallest goes first, since its refusal shows that the size is not the cause.
        let units = if best.is_none() {
            allowed + 1
        } else {
            allowed.midpoint(too_large)
        };
        let inventory = &context.inventory;
        let is_same = inventory.lock().claims.get(key)?.version == refused.version;
        let decision = inventory.lock().decide(key, units * unit, context.clock());
        let decision = decision.filter(|it| is_same && matches!(it.verdict, Verdict::Grow(_)))?;
        let smaller = Work {
            uid: refused.uid.clone(),
            decision,
            ..*refused
        };
        match send(context, key, &smaller, true).await {
            Ok(()) => (allowed, best) = (units, Some(smaller)),
            Err(error) if is_refusal(&error) && best.is_some() => too_large = units,
            Err(_) => return None,
        }
    }
    best
}

async fn send(
    context: &Context<'_>,
    key: &ObjectKey,
    work: &Work,
    dry_run: bool,
) -> Result<(), ApiError> {
    let Some((term, write)) = context.term.as_ref().zip(work.decision.write.as_ref()) else {
        return Ok(());
    };
    let client = &context.autoscaler.client;
    let permit = client.permit(Priority::FirstAttempt).await;
    let path = path::claim(key) + if dry_run { "?dryRun=All" } else { "" };
    let request = match write {
        Write::Edit {
            request,
            annotations,
            mark,
        } => Request::patch(path, &patch(work, *request, annotations, mark.as_deref())),
        Write::Release(entry) => {
            Request::json_patch(path, &ownership::release(&work.uid, work.version, *entry))
        }
    };
    let written: Identity = client.write(permit, term, request).await?;
    match written.version == work.version && !dry_run {
        true => Err(ApiError::NotKept),
        false => Ok(()),
    }
}

/// It is conditional, so a decision that was made from an outdated claim has no effect.
fn patch(
    work: &Work,
    request: Option<Quantity>,
    annotations: &[(&str, String)],
    mark: Option<&str>,
) -> Value {
    let metadata = json!({"uid": work.uid.as_str(), "resourceVersion": work.version.to_string()});
    let mut patch = json!({"metadata": metadata});
    for (key, value) in annotations {
        patch["metadata"]["annotations"][key] = value.as_str().into();
    }
    if let Some(mark) = mark {
        patch["metadata"]["labels"][GROWN] = mark.into();
    }
    if let Some(request) = request {
        patch["spec"]["resources"]["requests"]["storage"] = request.to_string().into();
    }
    patch
}

/// Tells of the verdict in the log and in an event, and counts a step.
fn announce(context: &Context<'_>, key: &ObjectKey, work: &Work) {
    let message = work
        .decision
        .verdict
        .message(context.clock().now)
        .unwrap_or_default();
    if context.term.is_none() {
        return info!(claim = %key, "Dry run: {message}");
    }
    let reason = match &work.decision.verdict {
        Verdict::Grow(step) => {
            info!(claim = %key, "{message}");
            let class = context
                .inventory
                .lock()
                .claims
                .get(key)
                .and_then(|it| it.storage_class.clone());
            (context.autoscaler.metrics).count_step(
                step,
                key.namespace(),
                &class.unwrap_or_default(),
            );
            Reason::VolumeAutoscaled
        }
        Verdict::Invalid(..) => Reason::InvalidAnnotation,
        _ => Reason::VolumeCannotGrow,
    };
    if reason.is_warning() {
        warn!(claim = %key, "{message}");
    }
    let mut notice = reason.because(message);
    if let Verdict::Blocked(blocked) = &work.decision.verdict {
        let foreseen = blocked.foreseen(context.clock().now).and(blocked.forecast);
        let percent = foreseen.map(|it| it.sample.bytes.percent().to_string());
        let refuses_anyone = blocked.obstacle.refuses_anyone().then(|| "true".into());
        let all = &mut notice.annotations;
        all.push((annotation::NEED, blocked.need.to_string()));
        all.extend(percent.map(|it| (annotation::FORECAST, it)));
        all.extend(refuses_anyone.map(|it| (annotation::REFUSES_ANYONE, it)));
    }
    context.events.publish(subject(key, work), notice);
}

/// A bad annotation is reported on the object that bears it.
fn subject(claim: &ObjectKey, work: &Work) -> InvolvedObject {
    let source = match &work.decision.verdict {
        Verdict::Invalid(Invalid { source, .. }, _) => source,
        _ => &AnnotationSource::Claim,
    };
    let (api_version, kind, key, uid) = match source {
        AnnotationSource::Claim => ("v1", "PersistentVolumeClaim", claim, &work.uid),
        AnnotationSource::StatefulSet(key, uid) => ("apps/v1", "StatefulSet", key, uid),
        AnnotationSource::StorageClass(key, uid) => ("storage.k8s.io/v1", "StorageClass", key, uid),
    };
    InvolvedObject {
        api_version,
        kind,
        key: key.clone(),
        uid: uid.clone(),
        component: COMPONENT.into(),
    }
}

impl ApiError {
    /// Admission answers 403 too, and only the API server's words tell the two apart.
    fn is_of_authorization(&self) -> bool {
        let names_user =
            |it: &str| it.contains(" is forbidden: User \"") && it.contains("\" cannot ");
        matches!(self, Self::Status { code: 403, message, .. } if names_user(message))
    }
}
