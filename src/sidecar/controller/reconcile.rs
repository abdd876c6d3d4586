//! What happens each time that a claim is triggered.

use super::{calls, context::Context, writer};
use crate::{
    k8s::client::ApiError,
    sidecar::{
        cache::CachedClaim,
        plan::{Plan, PlannedRequest, RequestError},
    },
};
use kube_runtime::controller::Action;
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;
use tracing::{debug, instrument};

#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub(crate) struct RequestFailed {
    request: Box<PlannedRequest>,
    error: ApiError,
}

/// Takes every step that can be taken now. A worker, a permit and a driver's answer each trigger the
/// claim when they come. It stays for an answer, since the scheduler's timer adds a millisecond or two.
#[instrument(skip_all, fields(claim = %triggered.key))]
pub(crate) async fn reconcile(
    triggered: Arc<CachedClaim>,
    context: Arc<Context>,
) -> Result<Action, RequestFailed> {
    while let Some(claim) = context.cached_claim(&triggered.uid) {
        let Some(volume) = context.cached_volume(&claim) else {
            context.forget_unless_calling(&claim);
            break;
        };
        let steps = context.update(&claim, &volume, |state, view| state.catch_up(view));
        let admitted = context.take_or_return_workers(&claim, steps.demands);
        context.watch_pods_while_in_use(&claim);
        context.publish_notices(&claim, &volume);

        match context.plan(&claim, &volume, steps, admitted) {
            Plan::Wait(until) => {
                context.leave_permit_queue(&claim);
                context.update(&claim, &volume, |state, _| state.waits());
                context.forget_if_finished(&claim);
                if let Some(until) = until {
                    return Ok(Action::requeue(Instant::from_std(until) - Instant::now()));
                } else if !context.await_trigger(&claim.uid).await {
                    break;
                }
            }
            Plan::Calls(steps, priority) => {
                context.leave_permit_queue(&claim);
                let calls =
                    context.update(&claim, &volume, |state, view| state.calls(view, *steps));
                calls::start(&context, claim, volume, calls, priority);
            }
            Plan::Request(request) => {
                let Some(permit) = context.take_permit(&claim, request.priority) else {
                    context.queue_for_permit(&claim, request.priority);
                    break;
                };
                let sent = writer::send(&context, permit, &claim, &volume, &request.step);
                if let Err(error) = Box::pin(sent).await {
                    return Err(RequestFailed { request, error });
                }
                context.report(&claim.uid, &volume, |state, view| {
                    state.succeeded(view, *request)
                });
            }
        }
    }
    Ok(Action::await_change())
}

/// Notes the failure, and reconciles again at once. Any back-off is kept in the claim's state,
/// because a trigger would cut a delay short, and the other operation may have work to do.
pub(crate) fn error_policy(
    claim: Arc<CachedClaim>,
    failed: &RequestFailed,
    context: Arc<Context>,
) -> Action {
    let RequestFailed { request, error } = failed;
    debug!(claim = %claim.key, %error, "A request failed");
    let cause = format!(
        "{} PVC {}: {error}",
        writer::describe(&request.step),
        claim.key
    );
    let request_error = match error {
        _ if error.is_conflict() || error.is_gone() => RequestError::Conflict(cause, error.pace()),
        _ if error.is_transient() => RequestError::Delayed(cause, error.pace()),
        _ => RequestError::Refused(cause),
    };
    context.metrics.request_error(&request_error);
    if let Some(volume) = context.cached_volume(&claim) {
        context.report(&claim.uid, &volume, |state, view| {
            let has_lasted = state.failed(view, request, &request_error);
            context.metrics.stalled(has_lasted);
        });
    }
    Action::requeue(Duration::ZERO)
}
