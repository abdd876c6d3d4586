//! HTTP to the API server, with the timeouts that kube leaves out.
//!
//! When one connection goes silent, the others in its pool usually have too, so any timeout retires the whole pool.

use super::{ApiError, config::ConfigError, connector, token::TokenFile};
use crate::{model::text, telemetry::Metrics};
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::client::{AuthError, Body};
use parking_lot::Mutex;
use std::{error::Error, sync::Arc, time::Duration};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

/// The server ends each watch after this long. One that outlives it is dead.
pub const WATCH_SECONDS: u32 = 25;
const WATCH_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
const REQUEST_LIMIT: Duration = Duration::from_secs(30);
/// The API server itself gives up on a list after a minute.
const LIST_LIMIT: Duration = Duration::from_secs(65);

/// Long enough for someone to log in through a browser.
const PLUGIN_LIMIT: Duration = Duration::from_secs(120);

pub type Chunks = BoxStream<'static, Result<Bytes, ApiError>>;

pub struct Transport {
    config: kube::Config,
    token: Option<Mutex<TokenFile>>,
    pool: Mutex<Pool>,
    rebuilding: tokio::sync::Mutex<()>,
    metrics: Arc<Metrics>,
}

#[derive(Clone)]
struct Pool {
    client: kube::Client,
    retired: CancellationToken,
}

impl Pool {
    async fn open(config: kube::Config) -> Result<Self, String> {
        // This may run a credential plugin.
        let client = timeout(PLUGIN_LIMIT, tokio::task::spawn_blocking(|| connector::client(config))).await;
        let client = client.map_err(|_| "the credential plugin does not finish")?;
        let client = client.map_err(|error| error.to_string())?.map_err(|error| describe(&error))?;
        Ok(Self { client, retired: CancellationToken::new() })
    }
}

/// kube's own text for a failed plugin quotes the plugin's output, which may be credentials.
fn describe(error: &kube::Error) -> String {
    let own: &(dyn Error + 'static) = error;
    let auth = std::iter::successors(Some(own), |error| (*error).source()).find_map(|error| error.downcast_ref());
    match auth {
        Some(AuthError::AuthExecRun { cmd, out }) => {
            text::tidy(&format!("the credential plugin {cmd} failed ({})", out.status))
        }
        Some(AuthError::AuthExecParse(_)) => "the credential plugin did not print an ExecCredential".into(),
        _ => text::causes(error),
    }
}

impl Transport {
    pub async fn new(mut config: kube::Config, metrics: Arc<Metrics>) -> Result<Self, ConfigError> {
        // Retries beneath this layer would escape the Term's fence and the rate limit.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        let agent = HeaderValue::from_static(concat!("csi-resizer/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        let token = config.auth_info.token_file.take().map(|path| TokenFile::open(path.into())).transpose()?;
        if token.is_some() {
            config.auth_info.token = None;
        }
        let pool = Pool::open(config.clone()).await;
        let pool = pool.map_err(|cause| ConfigError(format!("cannot set up the API client: {cause}")))?;
        Ok(Self { config, token: token.map(Mutex::new), pool: Mutex::new(pool), rebuilding: ().into(), metrics })
    }

    pub fn server(&self) -> &http::Uri {
        &self.config.cluster_url
    }

    /// Later requests open new connections, and so do the watches that are open now.
    pub fn reconnect(&self) {
        self.pool.lock().retired.cancel();
    }

    /// `ready` runs after every wait that comes before the request, and may veto it.
    pub async fn send<E: From<ApiError>>(
        &self,
        mut request: Request<Body>,
        ready: impl FnOnce() -> Result<(), E>,
    ) -> Result<Response<Chunks>, E> {
        let pool = self.pool().await?;
        ready()?;
        if let Some(token) = &self.token {
            request.headers_mut().insert(header::AUTHORIZATION, token.lock().header());
        }
        let (method, started, watch) = (request.method().clone(), Instant::now(), is_watch(&request));
        let limit = match request.uri().query() {
            _ if watch => WATCH_LIMIT,
            Some(query) if query.contains("limit=") => LIST_LIMIT,
            _ => REQUEST_LIMIT,
        };
        let response = pool.guard(watch, started + limit, pool.client.send(request)).await;
        let response = response.and_then(|response| response.map_err(|error| ApiError::Unreachable(describe(&error))));
        let status = response.as_ref().ok().map(Response::status);
        let host = self.server().authority().map_or("", |authority| authority.as_str());
        self.metrics.api_request(host, &method, status, started.elapsed());
        if status == Some(StatusCode::UNAUTHORIZED) {
            match &self.token {
                Some(token) => token.lock().rejected(),
                // A new pool asks the credential plugin again.
                None => pool.retired.cancel(),
            }
        }
        Ok(response?.map(|body| pool.chunks(body, watch.then_some(started + limit))))
    }

    async fn pool(&self) -> Result<Pool, ApiError> {
        let _one_at_a_time = self.rebuilding.lock().await;
        if self.pool.lock().retired.is_cancelled() {
            let pool = Pool::open(self.config.clone()).await;
            *self.pool.lock() = pool.map_err(ApiError::Unreachable)?;
        }
        Ok(self.pool.lock().clone())
    }
}

impl Pool {
    async fn guard<T>(&self, watch: bool, deadline: Instant, reply: impl Future<Output = T>) -> Result<T, ApiError> {
        tokio::select! {
            biased;
            reply = timeout_at(deadline, reply) => reply.map_err(|_| {
                self.retired.cancel();
                ApiError::Unreachable("the connection went silent".into())
            }),
            () = self.retired.cancelled(), if watch => Err(ApiError::Unreachable("reconnecting".into())),
        }
    }

    fn chunks(self, body: Body, watch_deadline: Option<Instant>) -> Chunks {
        let next = move |(pool, mut body): (Self, http_body_util::BodyDataStream<Body>)| async move {
            let deadline = watch_deadline.unwrap_or_else(|| Instant::now() + REQUEST_LIMIT);
            let chunk = pool.guard(watch_deadline.is_some(), deadline, body.next()).await?.transpose()?;
            Ok(chunk.map(|chunk| (chunk, (pool, body))))
        };
        futures::stream::try_unfold((self, body.into_data_stream()), next).boxed()
    }
}

pub fn is_watch<B>(request: &Request<B>) -> bool {
    request.uri().query().is_some_and(|query| query.contains("watch=true"))
}
