//! Performs one [`Task`], and sorts its result into an [`Outcome`].

use super::Controller;
use crate::{
    cluster::{ApiError, WriteError, Writer, classes},
    csi::Secrets,
    decide::{Answer, Backoff, Call, Outcome, Task},
    model::{Claim, ClaimKey, Class, Failure, SecretRef, Volume},
};
use futures::{FutureExt, future::LocalBoxFuture};
use std::{collections::HashMap, rc::Rc, sync::Arc};
use tracing::{debug, trace};

pub struct Finished {
    pub key: ClaimKey,
    pub outcome: Outcome,
    pub reply: Reply,
}

/// What the task learnt about the claim.
pub enum Reply {
    Claim(Arc<Claim>),
    NoClaim,
    Nothing,
}

/// A claim and its volume, as they were when the task was decided.
pub struct Job<'a> {
    pub controller: &'a Controller,
    pub writer: &'a Writer,
    pub claim: Arc<Claim>,
    pub volume: Arc<Volume>,
}

impl<'a> Job<'a> {
    pub fn start(self, task: Task) -> Vec<LocalBoxFuture<'a, Finished>> {
        trace!(claim = %self.claim.key, ?task, "Starting a task");
        let request = match task {
            Task::Call(calls) => return self.start_calls(calls),
            Task::Read => async move {
                let claim = self.writer.reread(&self.claim, &self.volume).await;
                self.finish(
                    "reading",
                    claim.map(|claim| claim.map_or(Reply::NoClaim, Reply::Claim)).map_err(Into::into),
                )
            }
            .boxed_local(),
            Task::FindClass(name) => async move { self.finish("reading", self.find_class(&name).await) }.boxed_local(),
            Task::WriteVolume(edit) => async move {
                let written = self.writer.volume(&self.volume, &edit).await;
                self.finish("updating the volume of", written.map(|()| Reply::Nothing))
            }
            .boxed_local(),
            Task::WriteClaim(edit) => async move {
                let written = self.writer.claim(&self.claim, &edit).await;
                self.finish("updating", written.map(Reply::Claim))
            }
            .boxed_local(),
        };
        vec![request]
    }

    fn finish(&self, doing: &str, result: Result<Reply, WriteError>) -> Finished {
        let key = self.claim.key.clone();
        let error = match result {
            Ok(reply) => return Finished { key, outcome: Outcome::Done, reply },
            Err(error) => error,
        };
        let outcome = match &error {
            WriteError::Api(error) if error.is_conflict() || error.is_not_found() => {
                self.controller.metrics.conflict(&self.volume.driver);
                Outcome::Conflict(format!("{doing} claim {key}: {error}"))
            }
            // Whatever a webhook fails with arrives as a 500, and can last for good, so the claim should know.
            WriteError::Api(error) if error.is_transient() && !error.to_string().contains("webhook") => {
                Outcome::Delayed
            }
            WriteError::Deposed(_) => Outcome::Delayed,
            WriteError::Api(_) | WriteError::NotKept => Outcome::Refused(format!("{doing} claim {key}: {error}")),
        };
        debug!(claim = %key, %error, "A request failed; the claim will be read again");
        Finished { key, outcome, reply: Reply::Nothing }
    }

    async fn find_class(&self, name: &str) -> Result<Reply, WriteError> {
        match classes::find(&self.controller.client, name).await {
            Ok(Some(class)) => self.controller.cache.lock().set_class(name, Some(class)),
            Err(error) if error.is_transient() => return Err(error.into()),
            // Without `get`, the cache is the best that there is.
            Ok(None) | Err(_) => {}
        }
        Ok(Reply::Nothing)
    }

    /// Every secret is fetched before any call starts, so that the throttle cannot pull the calls apart.
    fn start_calls(self, calls: Vec<Call>) -> Vec<LocalBoxFuture<'a, Finished>> {
        let job = Rc::new(self);
        let secrets = job.clone().secrets(calls.clone()).shared();
        let start = |(index, call): (usize, Call)| {
            let (job, secrets) = (job.clone(), secrets.clone());
            async move {
                let answer = job.call(call, secrets.await.swap_remove(index)).await;
                Finished { key: job.claim.key.clone(), outcome: Outcome::Answered(answer), reply: Reply::Nothing }
            }
            .boxed_local()
        };
        calls.into_iter().enumerate().map(start).collect()
    }

    async fn secrets(self: Rc<Self>, calls: Vec<Call>) -> Vec<Result<Secrets, Failure>> {
        let expand = self.volume.disk.as_ref().ok().and_then(|disk| disk.expand_secret.as_deref());
        let fetches = calls.iter().map(|call| match call {
            Call::Expand(_) => self.secret(expand),
            Call::Modify(_) => self.secret(self.volume.modify_secret.as_deref().or(expand)),
        });
        futures::future::join_all(fetches).await
    }

    async fn secret(&self, secret: Option<&SecretRef>) -> Result<Secrets, Failure> {
        match secret {
            Some(secret) => self.controller.client.secret(secret).await.map(Secrets).map_err(Failure::Unsent),
            None => Ok(Secrets::default()),
        }
    }

    async fn call(&self, call: Call, secrets: Result<Secrets, Failure>) -> Answer {
        let (Controller { driver, settings, .. }, term) = (self.controller, &self.writer.term);
        match call {
            Call::Expand(target) => {
                debug!(claim = %self.claim.key, volume = %self.volume.name, %target, "Calling ControllerExpandVolume");
                let result =
                    async { driver.expand(term, &self.volume, target, secrets?, settings.expand_timeout).await };
                Answer::expanded(target, result.await)
            }
            Call::Modify(class) => {
                debug!(claim = %self.claim.key, volume = %self.volume.name, class.name, "Calling ControllerModifyVolume");
                let parameters = self.parameters(&class);
                let result =
                    async { driver.modify(term, &self.volume, parameters, secrets?, settings.modify_timeout).await };
                Answer::Modify { result: result.await, class: class.name.clone() }
            }
        }
    }

    fn parameters(&self, class: &Class) -> HashMap<String, String> {
        let mut parameters: HashMap<_, _> = class.parameters.clone().into_iter().collect();
        if self.controller.settings.extra_modify_metadata {
            let key = &self.claim.key;
            let metadata =
                [("pvc/name", key.name()), ("pvc/namespace", key.namespace()), ("pv/name", &self.volume.name)];
            parameters.extend(metadata.map(|(name, value)| (format!("csi.storage.k8s.io/{name}"), value.into())));
        }
        parameters
    }
}

/// Reads a claim that the cache let go of too early. If it cannot be had, the next resync asks again.
pub async fn fetch(controller: &Controller, key: ClaimKey) {
    for failures in 0.. {
        match controller.client.claim(&key).await {
            Ok(Some(claim)) => return controller.cache.lock().adopt(claim),
            Err(error) if ApiError::is_transient(&error) => tokio::time::sleep(Backoff::API.after(failures)).await,
            Ok(None) | Err(_) => return,
        }
    }
}
