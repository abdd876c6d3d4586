//! Requests to the API server, under the rate limit.

use super::{
    ApiError, Connect, Permit, Rate, TermEnded, found,
    path::escape,
    throttle::Throttle,
    transport::{Chunks, Transport, collect, collect_within},
    wire::{self, Decode},
};
use crate::{model::Priority, telemetry::Metrics};
use bytes::Bytes;
use futures::TryStreamExt;
use http::{Method, Version, header};
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::{NamespaceResourceScope, jiff::Timestamp};
use kube::{Api, Resource, client::Body};
use serde_json::Value;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};
use tokio::sync::Notify;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    server: http::Uri,
    transport: Arc<Transport>,
    /// The Lease has connections of its own, so that no other traffic can hold up a renewal.
    lease_transport: Arc<Transport>,
    throttle: Throttle,
    speaks_http2: AtomicBool,
    forbidden: Arc<Notify>,
}

/// What must still hold at the moment when a write is sent. The election's Term is the only one.
pub trait Fence {
    fn check(&self) -> Result<(), TermEnded>;
}

/// A request that is answered in protobuf.
pub struct Request {
    method: Method,
    path: String,
    /// The content type and the content.
    body: Option<(&'static str, Vec<u8>)>,
}

impl Request {
    pub(super) fn get(path: String) -> Self {
        Self {
            method: Method::GET,
            path,
            body: None,
        }
    }

    pub fn post(path: String, object: &Value) -> Self {
        Self {
            method: Method::POST,
            path,
            body: Some(("application/json", object.to_string().into())),
        }
    }

    pub(crate) fn json_patch(path: String, operations: &Value) -> Self {
        Self {
            method: Method::PATCH,
            path,
            body: Some(("application/json-patch+json", operations.to_string().into())),
        }
    }

    pub fn patch(path: String, patch: &Value) -> Self {
        let body = Some((
            "application/strategic-merge-patch+json",
            patch.to_string().into(),
        ));
        Self {
            method: Method::PATCH,
            path,
            body,
        }
    }
}

impl Client {
    /// Fails if the credentials or CAs cannot be loaded. It sends nothing.
    pub async fn new(
        server: http::Uri,
        connect: Connect,
        rate: Option<Rate>,
        metrics: &Arc<Metrics>,
    ) -> Result<Self, ApiError> {
        let host = server
            .authority()
            .map_or("", |authority| authority.as_str());
        let forbidden = Arc::new(Notify::new());
        let transport = || {
            Arc::new(Transport::new(
                connect.clone(),
                host.into(),
                metrics.clone(),
                forbidden.clone(),
            ))
        };
        let shared = Shared {
            transport: transport(),
            lease_transport: transport(),
            throttle: Throttle::new(rate),
            speaks_http2: AtomicBool::new(false),
            forbidden: forbidden.clone(),
            server: server.clone(),
        };
        shared.transport.pool().await?;
        Ok(Self(Arc::new(shared)))
    }

    pub fn server(&self) -> &http::Uri {
        &self.0.server
    }

    /// Later requests open new connections, and so do the watches that are open now.
    pub(crate) fn reconnect(&self) {
        self.0.transport.reconnect();
        self.0.lease_transport.reconnect();
    }

    pub(crate) async fn permit(&self, priority: Priority) -> Permit {
        self.0.throttle.take(priority).await
    }

    pub(crate) fn try_permit(&self, priority: Priority) -> Option<Permit> {
        self.0.throttle.try_take(priority)
    }

    pub async fn get<T: Decode>(&self, _: Permit, path: String) -> Result<T, ApiError> {
        self.exchange(Request::get(path), || Ok(())).await
    }

    /// As [`Self::get`], for an object that may not exist.
    pub async fn find<T: Decode>(
        &self,
        permit: Permit,
        path: String,
    ) -> Result<Option<T>, ApiError> {
        found(self.get(permit, path).await)
    }

    /// As [`Self::find`], for a caller that has nothing to do while it waits for a permit.
    pub async fn read<T: Decode>(&self, path: String) -> Result<Option<T>, ApiError> {
        self.find(self.permit(Priority::Urgent).await, path).await
    }

    /// Every write of the sidecar's, but to the Lease, passes this fence.
    pub async fn write<T: Decode>(
        &self,
        _: Permit,
        term: &impl Fence,
        request: Request,
    ) -> Result<T, ApiError> {
        self.exchange(request, || Ok(term.check()?)).await
    }

    /// kube's client, for `Api<K>`. It is not rate limited.
    pub fn kube(&self) -> kube::Client {
        kube_client(self.0.transport.clone())
    }

    pub(crate) fn kube_for_lease(&self) -> kube::Client {
        kube_client(self.0.lease_transport.clone())
    }

    /// `None` is every namespace.
    pub fn api<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        match namespace {
            Some(namespace) => Api::namespaced(self.kube(), &escape(namespace)),
            None => Api::all(self.kube()),
        }
    }

    /// A body that is no Kubernetes object, such as a kubelet's. It is not rate limited.
    pub async fn bytes(&self, url: &str, limit: usize) -> Result<Bytes, ApiError> {
        let request = http::Request::get(url).body(Body::empty());
        let request = request.map_err(|error| ApiError::status(400, &error.to_string()))?;
        let response = self.0.transport.send(request, || Ok(())).await?;
        collect_within(limit, response.into_body()).await
    }

    /// How long to ask a watch to last. HTTP/2 pings find a dead connection. Without them, only a
    /// watch that fails to end on time does.
    pub(crate) fn watch_seconds(&self) -> u32 {
        if self.0.speaks_http2.load(Ordering::Relaxed) {
            fastrand::u32(300..600)
        } else {
            25
        }
    }

    /// Resolves once a request has been forbidden, which is a reason to review our permissions.
    pub async fn forbidden(&self) {
        self.0.forbidden.notified().await;
    }

    /// Sends at once, and returns a successful answer as it arrives.
    pub(super) async fn open(
        &self,
        mut request: Request,
        fence: impl FnOnce() -> Result<(), ApiError>,
    ) -> Result<Chunks, ApiError> {
        // The server would otherwise parse each body twice, for warnings that nobody reads.
        if request.body.is_some() {
            let separator = if request.path.contains('?') { '&' } else { '?' };
            request.path += &format!("{separator}fieldValidation=Ignore");
        }
        let mut builder = http::Request::builder()
            .method(request.method)
            .uri(request.path)
            .header(header::ACCEPT, PROTOBUF);
        let mut content = Body::empty();
        if let Some((content_type, bytes)) = request.body {
            builder = builder.header(header::CONTENT_TYPE, content_type);
            content = bytes.into();
        }
        let request = builder
            .body(content)
            .map_err(|error| ApiError::status(400, &error.to_string()))?;
        let response = self.0.transport.send(request, fence).await?;
        self.0
            .speaks_http2
            .store(response.version() == Version::HTTP_2, Ordering::Relaxed);
        Ok(response.into_body())
    }

    async fn exchange<T: Decode>(
        &self,
        request: Request,
        fence: impl FnOnce() -> Result<(), ApiError>,
    ) -> Result<T, ApiError> {
        T::decode(wire::unwrap(
            collect(self.open(request, fence).await?).await?,
        )?)
    }
}

fn kube_client(transport: Arc<Transport>) -> kube::Client {
    let send = move |request: http::Request<Body>| {
        let transport = transport.clone();
        async move {
            let response = transport.send(request, || Ok(())).await?;
            Ok::<_, ApiError>(response.map(|chunks| StreamBody::new(chunks.map_ok(Frame::data))))
        }
    };
    kube::Client::new(tower::service_fn(send), "default")
}

/// A time as Kubernetes writes it.
pub(crate) fn timestamp(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
