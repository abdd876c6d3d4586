//! Driver calls in flight. Each answer triggers its claim, which then records it.

use super::{Resizer, context::Context};
use crate::{
    k8s::client::{ApiError, path},
    model::{AttributesClass, Failure, Priority, SecretRef, Secrets, Volume, text, wording},
    sidecar::{
        cache::CachedClaim,
        plan::{Answer, Call},
    },
};
use futures::future::join_all;
use std::{collections::HashMap, sync::Arc};
use tokio::time::Instant;
use tracing::{Instrument, debug};

pub(crate) fn start(
    context: &Arc<Context>,
    claim: Arc<CachedClaim>,
    volume: Box<Volume>,
    calls: Vec<Call>,
    priority: Priority,
) {
    if calls.is_empty() {
        return;
    }
    let attempt = Attempt {
        context: context.clone(),
        claim,
        volume,
        priority,
    };
    context.spawn(attempt.run(calls).in_current_span());
}

/// A claim and its volume, as they were when the calls were decided.
struct Attempt {
    context: Arc<Context>,
    claim: Arc<CachedClaim>,
    volume: Box<Volume>,
    priority: Priority,
}

/// Why a Secret could not be had: the message for the claim, and the error behind it.
type SecretError = (String, ApiError);

impl Attempt {
    /// Every Secret is read before any call starts, so that the rate limit cannot part the calls.
    async fn run(self, calls: Vec<Call>) {
        let Self {
            context,
            claim,
            volume,
            ..
        } = &self;
        let started = Instant::now().into_std();
        let secrets = join_all(calls.iter().map(|call| self.secrets(call))).await;
        if let Some((cause, error)) = secrets
            .iter()
            .filter_map(|it| it.as_ref().err())
            .find(|(_, error)| error.is_transient())
        {
            context.report(&claim.uid, volume, |state, view| {
                let has_lasted = state.postponed(view, &calls, cause, error.pace(), started);
                context.metrics.stalled(has_lasted);
            });
            return context.trigger(&claim.uid);
        }
        join_all(
            calls
                .into_iter()
                .zip(secrets)
                .map(|(call, secrets)| self.call(call, secrets)),
        )
        .await;
    }

    async fn secrets(&self, call: &Call) -> Result<Secrets, SecretError> {
        let for_expand = self
            .volume
            .disk
            .as_ref()
            .ok()
            .and_then(|disk| disk.expand_secret.as_deref());
        let secret = match call {
            Call::Expand(_) => for_expand,
            Call::Modify(_) => self.volume.modify_secret.as_deref().or(for_expand),
        };
        let Some(SecretRef { namespace, name }) = secret else {
            return Ok(Secrets::default());
        };
        let client = &self.context.resizer.client;
        let path = path::secret(namespace, name);
        let read = client.get(client.permit(self.priority).await, path).await;
        read.map_err(|error| {
            (
                text::tidy(&format!(
                    "{} {name} in namespace {namespace}: {error}",
                    wording::NO_SECRET
                )),
                error,
            )
        })
    }

    async fn call(&self, call: Call, secrets: Result<Secrets, SecretError>) {
        let Self {
            context,
            claim,
            volume,
            ..
        } = self;
        let Resizer {
            driver,
            settings,
            cache,
            ..
        } = &context.resizer;
        let term = &context.term;
        let secrets = secrets.map_err(|(cause, _)| Failure::Unsent(cause));
        let answer = match call {
            Call::Expand(target) => {
                debug!(volume = %volume.name, %target, "Calling ControllerExpandVolume");
                let result = async {
                    driver
                        .expand(term, volume, target, secrets?, settings.expand_timeout)
                        .await
                };
                let result = result.await;
                if result.as_ref().is_ok_and(|grown| grown.node_must_act) {
                    cache.lock().owed.insert(claim, volume, target);
                }
                Answer::expanded(target, result)
            }
            Call::Modify(class) => {
                debug!(volume = %volume.name, class.name, "Calling ControllerModifyVolume");
                let parameters = self.parameters(&class);
                let result = async {
                    driver
                        .modify(term, volume, parameters, secrets?, settings.modify_timeout)
                        .await
                };
                Answer::Modify {
                    result: result.await,
                    class: class.name.clone(),
                }
            }
        };
        context.metrics.answered(&answer);
        context.report(&claim.uid, volume, |state, view| {
            state.answered(view, answer)
        });
        context.trigger(&claim.uid);
    }

    fn parameters(&self, class: &AttributesClass) -> HashMap<String, String> {
        let mut parameters: HashMap<_, _> = class.parameters.clone().into_iter().collect();
        if self.context.resizer.settings.extra_modify_metadata {
            let key = &self.claim.key;
            let metadata = [
                ("pvc/name", key.name()),
                ("pvc/namespace", key.namespace()),
                ("pv/name", &self.volume.name),
            ];
            parameters.extend(
                metadata.map(|(name, value)| (format!("csi.storage.k8s.io/{name}"), value.into())),
            );
        }
        parameters
    }
}
