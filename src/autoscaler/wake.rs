//! Annotates the pods of a claim whose step awaits the node. Kubelet then grows the file system at
//! once, and not at its next round.

use super::context::Context;
use crate::{
    k8s::{
        client::{ApiError, Request, path, wire::Identity},
        election::Term,
    },
    model::{ObjectKey, Priority},
    sizing::annotation::{NUDGE, PROBE},
};
use futures::{Stream, StreamExt};
use serde_json::json;
use std::{collections::HashMap, pin::pin};
use tracing::{debug, info};

/// The chart's policy refuses any other change of ours to a pod, with these words.
const LIMITED: &str = "csi-resizer may only set the annotation csi-resizer/nudged-at on a pod";
/// In seconds. By then kubelet has looked by itself.
pub(crate) const WORTHWHILE_FOR: i64 = 15 * 60;
/// A claim that many pods share grows when any of their kubelets looks.
const PODS_OF_A_CLAIM: usize = 8;

/// Each of the `waiting` comes with the time of its step, and its pods are woken once for that.
pub(crate) async fn wake_each(
    context: &Context<'_>,
    waiting: impl Stream<Item = (ObjectKey, i64)>,
) {
    let mut waiting = pin!(waiting);
    let mut woken = HashMap::new();
    let mut told = None;
    while let Some((claim, step)) = waiting.next().await {
        let now = context.clock().now;
        woken.retain(|_, step| now - *step < WORTHWHILE_FOR);
        let is_new = woken.insert(claim.clone(), step) != Some(step);
        let Some(term) = context.term.as_ref().filter(|_| is_new) else {
            continue;
        };
        context.until_current().await;
        let pods: Vec<_> = (context.inventory.lock().pods.of(&claim))
            .map(|(pod, _)| pod.clone())
            .take(PODS_OF_A_CLAIM)
            .collect();
        for pod in pods {
            match wake(context, term, &pod, now).await {
                Ok(()) => debug!(%claim, %pod, "Woke its kubelet"),
                Err(why) if told.replace(why.kind()) != Some(why.kind()) => {
                    info!(%claim, %pod, "Leaving kubelet to find the larger disk by itself: {why}");
                }
                Err(_) => {}
            }
        }
    }
}

#[derive(thiserror::Error, Debug)]
enum Unwoken {
    #[error("no policy limits what this process may change in a pod")]
    Unlimited,
    #[error(transparent)]
    Failed(#[from] ApiError),
}

impl Unwoken {
    fn kind(&self) -> Option<u16> {
        match self {
            Self::Unlimited => Some(200),
            Self::Failed(error) => error.code(),
        }
    }
}

/// Admission may change a pod on any update, and a new image restarts its container. The policy
/// refuses that too, so a dry run must first show that it is in force.
async fn wake(
    context: &Context<'_>,
    term: &Term,
    pod: &ObjectKey,
    now: i64,
) -> Result<(), Unwoken> {
    let client = &context.autoscaler.client;
    let path = path::object(&path::core(Some(pod.namespace()), "pods"), pod.name());
    let annotate = async |key: &str, query: &str| {
        let patch = json!({"metadata": {"annotations": {key: now.to_string()}}});
        let request = Request::patch(format!("{path}{query}"), &patch);
        let permit = client.permit(Priority::FirstAttempt).await;
        client
            .write(permit, term, request)
            .await
            .map(|_: Identity| ())
    };
    match annotate(PROBE, "?dryRun=All").await {
        Ok(()) => Err(Unwoken::Unlimited),
        Err(error) if error.is_forbidden() && error.to_string().ends_with(LIMITED) => {
            Ok(annotate(NUDGE, "").await?)
        }
        Err(error) => Err(error.into()),
    }
}
