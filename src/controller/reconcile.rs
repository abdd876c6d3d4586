//! What happens each time that a claim is triggered.

use super::{calls, context::Context, writer};
use crate::{
    api::ApiError,
    cache::CachedClaim,
    decide::{Plan, PlannedRequest, Setback},
};
use kube_runtime::controller::Action;
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;
use tracing::{debug, instrument, trace};

#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct RequestFailed {
    request: Box<PlannedRequest>,
    error: ApiError,
}

/// Takes every step that can be taken now. It waits only for the API server's replies: a worker,
/// a permit and a driver's answer each trigger the claim again when they come.
#[instrument(skip_all, fields(claim = %triggered.key))]
pub async fn reconcile(
    triggered: Arc<CachedClaim>,
    context: Arc<Context>,
) -> Result<Action, RequestFailed> {
    let uid = &triggered.uid;
    while let Some((plan, claim, volume)) = context.plan(uid) {
        match plan {
            Plan::Wait(None) => break,
            Plan::Wait(Some(until)) => {
                return Ok(Action::requeue(Instant::from_std(until) - Instant::now()));
            }
            Plan::Calls(planned, priority) => {
                calls::start(&context, claim, volume, planned, priority)
            }
            Plan::Request(request) => {
                let Some(permit) = context.permit(uid, request.priority) else {
                    break;
                };
                trace!(step = ?request.step, "Sending a request");
                match Box::pin(writer::send(
                    &context,
                    permit,
                    &claim,
                    &volume,
                    &request.step,
                ))
                .await
                {
                    Ok(()) => {
                        context.update(uid, &volume, |state, view| state.succeeded(view, *request))
                    }
                    Err(error) => return Err(RequestFailed { request, error }),
                }
            }
        }
    }
    Ok(Action::await_change())
}

/// Notes the failure, and reconciles again at once. Any back-off is kept in the claim's state,
/// because a trigger would cut a delay short, and the other operation may have work to do.
pub fn error_policy(
    claim: Arc<CachedClaim>,
    failed: &RequestFailed,
    context: Arc<Context>,
) -> Action {
    let RequestFailed { request, error } = failed;
    debug!(claim = %claim.key, %error, "A request failed");
    let cause = format!(
        "{} claim {}: {error}",
        writer::describe(&request.step),
        claim.key
    );
    let setback = match error {
        _ if error.is_conflict() || error.is_not_found() => Setback::Conflict(cause),
        _ if error.is_transient() => Setback::Delayed(cause, error.pace()),
        _ => Setback::Refused(cause),
    };
    context.metrics.setback(&setback);
    let volume = context.resizer.cache.lock().volume_of(&claim);
    if let Some(volume) = volume {
        context.update(&claim.uid, &volume, |state, view| {
            context
                .metrics
                .stalled(state.failed(view, request, &setback));
        });
    }
    Action::requeue(Duration::ZERO)
}
