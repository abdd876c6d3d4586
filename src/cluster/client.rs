//! Requests to the API server, under the rate limit.

use super::{
    ApiError, Rate,
    config::ConfigError,
    throttle::Throttle,
    transport::{Chunks, Transport, is_watch},
    wire::{self, Object},
};
use crate::{
    model::{Claim, ClaimKey, Node, SecretRef, Volume, text},
    telemetry::Metrics,
};
use bytes::{Bytes, BytesMut};
use futures::TryStreamExt;
use http::{Method, Request, header};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::{collections::HashMap, fmt::Display, sync::Arc};
use tokio::sync::Notify;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    transport: Transport,
    throttle: Throttle,
    forbidden: Notify,
}

/// A request that is answered in protobuf.
pub(super) struct Call {
    pub method: Method,
    pub path: String,
    /// The content type and the content.
    pub body: Option<(&'static str, Vec<u8>)>,
}

impl Call {
    pub fn get(path: String) -> Self {
        Self { method: Method::GET, path, body: None }
    }

    pub fn post(path: String, object: &serde_json::Value) -> Self {
        Self { method: Method::POST, path, body: Some(("application/json", object.to_string().into())) }
    }

    pub fn patch(path: String, patch: &serde_json::Value) -> Self {
        let body = Some(("application/strategic-merge-patch+json", patch.to_string().into()));
        Self { method: Method::PATCH, path, body }
    }
}

/// Names come from annotations and the command line too, so they must not be able to add to a path.
pub(super) fn escape(name: &str) -> impl Display {
    utf8_percent_encode(name, ESCAPED)
}

pub(super) fn namespaced(namespace: &str, resource: &str) -> String {
    format!("/api/v1/namespaces/{}/{resource}", escape(namespace))
}

pub(super) fn claim_path(key: &ClaimKey) -> String {
    format!("{}/{}", namespaced(key.namespace(), Claim::RESOURCE), escape(key.name()))
}

pub(super) fn volume_path(name: &str) -> String {
    format!("/api/v1/persistentvolumes/{}", escape(name))
}

impl Client {
    pub async fn new(config: kube::Config, rate: Option<Rate>, metrics: Arc<Metrics>) -> Result<Self, ConfigError> {
        let transport = Transport::new(config, metrics).await?;
        Ok(Self(Arc::new(Shared { transport, throttle: Throttle::new(rate), forbidden: Notify::new() })))
    }

    pub fn server(&self) -> &http::Uri {
        self.0.transport.server()
    }

    pub fn reconnect(&self) {
        self.0.transport.reconnect();
    }

    /// kube's client, for the objects that are few enough to read as JSON.
    pub fn throttled(&self) -> kube::Client {
        self.kube(true)
    }

    /// For the Lease, whose renewal no burst may delay.
    pub fn unthrottled(&self) -> kube::Client {
        self.kube(false)
    }

    pub async fn claim(&self, key: &ClaimKey) -> Result<Option<Claim>, ApiError> {
        self.find(claim_path(key)).await?.map(Claim::decode).transpose()
    }

    /// `None` also for a volume that no CSI driver serves.
    pub async fn volume(&self, name: &str) -> Result<Option<Volume>, ApiError> {
        Ok(self.find(volume_path(name)).await?.map(<Option<Volume>>::decode).transpose()?.flatten())
    }

    pub async fn node(&self, name: &str) -> Result<Node, ApiError> {
        wire::node(self.get(format!("/api/v1/nodes/{}", escape(name))).await?)
    }

    pub async fn secret(&self, secret: &SecretRef) -> Result<HashMap<String, String>, String> {
        let SecretRef { namespace, name } = secret;
        let data = self.get(format!("{}/{}", namespaced(namespace, "secrets"), escape(name))).await;
        let data = data.map_err(|error| error.to_string()).and_then(wire::secret);
        data.map_err(|cause| text::tidy(&format!("error getting secret {name} in namespace {namespace}: {cause}")))
    }

    pub(super) fn throttle(&self) -> &Throttle {
        &self.0.throttle
    }

    /// Resolves once a request has been forbidden, which is a reason to review our permissions.
    pub(super) async fn forbidden(&self) {
        self.0.forbidden.notified().await;
    }

    /// Sends at once: the caller has waited for the throttle. `ready` may veto it at the last moment.
    pub(super) async fn open<E: From<ApiError>>(
        &self,
        call: Call,
        ready: impl FnOnce() -> Result<(), E>,
    ) -> Result<Chunks, E> {
        let mut request = Request::builder().method(call.method).uri(call.path).header(header::ACCEPT, PROTOBUF);
        let mut content = Body::empty();
        if let Some((content_type, bytes)) = call.body {
            request = request.header(header::CONTENT_TYPE, content_type);
            content = bytes.into();
        }
        let request = request.body(content).map_err(|error| ApiError::status(400, &error.to_string()))?;
        let (head, chunks) = self.0.transport.send(request, ready).await?.into_parts();
        if head.status.is_success() {
            return Ok(chunks);
        }
        let error = wire::error(head.status.as_u16(), collect(chunks).await?);
        if error.is_forbidden() {
            self.0.forbidden.notify_one();
        }
        Err(error.into())
    }

    /// As [`Self::open`], for a reply of one object.
    pub(super) async fn exchange<E: From<ApiError>>(
        &self,
        call: Call,
        ready: impl FnOnce() -> Result<(), E>,
    ) -> Result<Bytes, E> {
        Ok(wire::unwrap(collect(self.open(call, ready).await?).await?)?)
    }

    async fn get(&self, path: String) -> Result<Bytes, ApiError> {
        self.throttle().take().await;
        self.exchange(Call::get(path), || Ok(())).await
    }

    async fn find(&self, path: String) -> Result<Option<Bytes>, ApiError> {
        match self.get(path).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => reply.map(Some),
        }
    }

    fn kube(&self, throttled: bool) -> kube::Client {
        let shared = self.0.clone();
        let send = move |request: Request<Body>| {
            let shared = shared.clone();
            async move {
                if throttled && !is_watch(&request) {
                    shared.throttle.take().await;
                }
                let response = shared.transport.send(request, || Ok::<_, ApiError>(())).await?;
                Ok::<_, ApiError>(response.map(|chunks| StreamBody::new(chunks.map_ok(Frame::data))))
            }
        };
        kube::Client::new(tower::service_fn(send), "default")
    }
}

async fn collect(mut chunks: Chunks) -> Result<Bytes, ApiError> {
    let mut all = BytesMut::new();
    while let Some(chunk) = chunks.try_next().await? {
        all.extend_from_slice(&chunk);
        wire::check_size(all.len() as u64)?;
    }
    Ok(all.freeze())
}
