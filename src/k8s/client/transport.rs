//! HTTP to the API server, with the timeouts that kube leaves out. Every refusal is read here,
//! whether the request was for protobuf or for JSON.

use super::{ApiError, connector, wire};
use crate::telemetry::Metrics;
use bytes::{Bytes, BytesMut};
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::{BoxFuture, Shared},
    stream::BoxStream,
};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyDataStream, BodyExt};
use k8s_openapi::jiff::Timestamp;
use kube::client::Body;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

/// The API server gives up after a minute, and its reason says more than our timeout would.
const ANSWER_LIMIT: Duration = Duration::from_secs(65);
/// For each further part of an answer that has begun.
const CHUNK_LIMIT: Duration = Duration::from_secs(30);
/// A watch begins at once, so one that does not has met a dead connection.
const WATCH_START_LIMIT: Duration = Duration::from_secs(15);
/// How long a watch may outlive the time at which the server was asked to end it.
const WATCH_GRACE: Duration = Duration::from_secs(4);
/// Connecting can run a credential plugin, so failures cause it no more often than this.
const SHORTEST_POOL_LIFE: Duration = Duration::from_secs(2);

pub(crate) type Chunks = BoxStream<'static, Result<Bytes, ApiError>>;

/// Makes a new pool of connections, with the credentials and CAs as they are now.
pub type Connect =
    Arc<dyn Fn() -> BoxFuture<'static, Result<kube::Client, ApiError>> + Send + Sync>;

/// Shared, so that a request that gives up does not cancel a slow credential plugin.
type Pool = Shared<BoxFuture<'static, Result<kube::Client, ApiError>>>;

pub(crate) struct Transport {
    connect: Connect,
    host: String,
    pool: Mutex<(Pool, Instant)>,
    /// Cancelled, and replaced, to end the watches that are open.
    watches: Mutex<CancellationToken>,
    metrics: Arc<Metrics>,
    /// Told of each request that lacked a permission.
    forbidden: Arc<Notify>,
}

impl Transport {
    pub(crate) fn new(
        connect: Connect,
        host: String,
        metrics: Arc<Metrics>,
        forbidden: Arc<Notify>,
    ) -> Self {
        Self {
            pool: Mutex::new((connect().shared(), Instant::now())),
            connect,
            host,
            watches: Mutex::default(),
            metrics,
            forbidden,
        }
    }

    pub(crate) async fn pool(&self) -> Result<kube::Client, ApiError> {
        let has_expired = |pool: &Result<kube::Client, ApiError>| {
            let end = pool.as_ref().ok().and_then(|pool| *pool.valid_until());
            end.is_some_and(|end| end <= Timestamp::now())
        };
        if self.pool.lock().0.peek().is_some_and(has_expired) {
            self.replace_pool(SHORTEST_POOL_LIFE);
        }
        let pool = self.pool.lock().0.clone();
        pool.await
            .inspect_err(|_| self.replace_pool(SHORTEST_POOL_LIFE))
    }

    /// When one connection goes silent the others usually have too, so all are replaced.
    pub(crate) fn reconnect(&self) {
        self.replace_pool(Duration::ZERO);
        std::mem::take(&mut *self.watches.lock()).cancel();
    }

    fn replace_pool(&self, min_age: Duration) {
        let mut pool = self.pool.lock();
        if pool.0.peek().is_some() && pool.1.elapsed() >= min_age {
            *pool = ((self.connect)().shared(), Instant::now());
        }
    }

    /// Returns a successful answer as it arrives. `fence` may stop the request. It runs after any
    /// wait for credentials, and before any for a new connection.
    pub(crate) async fn send(
        self: &Arc<Self>,
        request: Request<Body>,
        fence: impl FnOnce() -> Result<(), ApiError>,
    ) -> Result<Response<Chunks>, ApiError> {
        let pool = self.pool().await?;
        fence()?;
        let sent = Instant::now();
        let method = request.method().clone();
        let url = request.uri().clone();
        let watch_length = watch_length(&request);
        let limits = Limits {
            transport: self.clone(),
            watch: watch_length
                .map(|length| (sent + length + WATCH_GRACE, self.watches.lock().clone())),
        };
        let limit = if watch_length.is_some() {
            WATCH_START_LIMIT
        } else {
            ANSWER_LIMIT
        };
        let response = limits.enforce(sent + limit, pool.send(request)).await;
        let response =
            response.and_then(|response| response.map_err(|error| connector::explain(&error)));
        let status = response.as_ref().ok().map(Response::status);
        self.metrics
            .api_request(&self.host, &method, status, sent.elapsed());
        if status.is_none_or(|status| status == StatusCode::UNAUTHORIZED) {
            // A certificate, a key or a token may have been replaced.
            self.replace_pool(SHORTEST_POOL_LIFE);
        }
        let response = response?.map(|body| limits.chunks(body));
        if response.status().is_success() {
            return Ok(response);
        }
        let error = refusal(url.path(), response).await;
        if error.is_forbidden() {
            self.forbidden.notify_one();
        }
        Err(error)
    }
}

async fn refusal(path: &str, response: Response<Chunks>) -> ApiError {
    let (head, chunks) = response.into_parts();
    let retry_after = head
        .headers
        .get(header::RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    let body = collect(chunks).await.unwrap_or_default();
    wire::refusal(head.status.as_u16(), retry_after, path, body)
}

/// A whole answer, of bounded size.
pub(crate) async fn collect(chunks: Chunks) -> Result<Bytes, ApiError> {
    collect_within(wire::MAX_OBJECT_BYTES, chunks).await
}

pub(crate) async fn collect_within(limit: usize, mut chunks: Chunks) -> Result<Bytes, ApiError> {
    let mut all = BytesMut::new();
    while let Some(chunk) = chunks.try_next().await? {
        all.extend_from_slice(&chunk);
        if all.len() > limit {
            return Err(ApiError::Malformed(format!("it exceeds {limit} bytes")));
        }
    }
    Ok(all.freeze())
}

/// The time limits of one request.
struct Limits {
    transport: Arc<Transport>,
    /// For a watch, its deadline and what may end it sooner.
    watch: Option<(Instant, CancellationToken)>,
}

impl Limits {
    async fn enforce<T>(
        &self,
        deadline: Instant,
        reply: impl Future<Output = T>,
    ) -> Result<T, ApiError> {
        let reply = timeout_at(deadline, reply);
        let reply = match &self.watch {
            Some((_, ended)) => ended.run_until_cancelled(reply).await,
            None => Some(reply.await),
        };
        reply
            .ok_or_else(|| ApiError::Unreachable("reconnecting".into()))?
            .map_err(|_| {
                self.transport.reconnect();
                ApiError::Unreachable("the connection went silent".into())
            })
    }

    fn chunks(self, body: Body) -> Chunks {
        let next = |(limits, mut body): (Self, BodyDataStream<Body>)| async move {
            let deadline = limits
                .watch
                .as_ref()
                .map_or_else(|| Instant::now() + CHUNK_LIMIT, |(end, _)| *end);
            let chunk = limits.enforce(deadline, body.next()).await?.transpose()?;
            Ok(chunk.map(|chunk| (chunk, (limits, body))))
        };
        futures::stream::try_unfold((self, body.into_data_stream()), next).boxed()
    }
}

/// How long the server is asked to keep this request open, if it is a watch.
fn watch_length<B>(request: &Request<B>) -> Option<Duration> {
    let mut query = request.uri().query()?.split('&');
    let seconds = query
        .clone()
        .find_map(|pair| pair.strip_prefix("timeoutSeconds="))?
        .parse()
        .ok()?;
    query
        .any(|pair| pair == "watch=true")
        .then_some(Duration::from_secs(seconds))
}
