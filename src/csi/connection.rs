//! One connection to the driver. tonic would reconnect in silence, to a driver that may have changed; this does not.

use super::verdict::{self, Witness};
use crate::{
    model::{Code, Failure, text},
    telemetry::Metrics,
};
use hyper_util::rt::TokioIo;
use std::{
    io,
    path::Path,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::{UnixStream, unix::OwnedReadHalf},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::{Channel, Endpoint};

/// A status message travels in a header. One beyond this fails the call as uncertain.
const MAX_HEADER_BYTES: u32 = 1 << 20;

#[derive(Clone)]
pub struct Connection {
    channel: Channel,
    lost: CancellationToken,
    metrics: Arc<Metrics>,
}

/// How a call is counted in the metrics.
#[derive(Clone, Copy)]
pub struct Label<'a> {
    pub driver: &'a str,
    pub method: &'static str,
    pub migrated: bool,
}

impl Connection {
    pub async fn open(socket: &Path, metrics: Arc<Metrics>) -> Result<Self, String> {
        let (read, write) = UnixStream::connect(socket).await.map_err(|error| error.to_string())?.into_split();
        let lost = CancellationToken::new();
        let mut stream = Some(tokio::io::join(Watched { read, _until_dropped: lost.clone().drop_guard() }, write));
        let once = tower::service_fn(move |_| {
            std::future::ready(
                stream.take().map(TokioIo::new).ok_or_else(|| io::Error::other("the connection is closed")),
            )
        });
        let endpoint = Endpoint::from_static("http://localhost").http2_max_header_list_size(MAX_HEADER_BYTES);
        let channel = endpoint.connect_with_connector(once).await.map_err(|error| text::causes(&error))?;
        Ok(Self { channel, lost, metrics })
    }

    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// Makes one call with a deadline. `hidden` is what its failure's message must not repeat.
    pub async fn call<Q, A>(
        &self,
        label: Label<'_>,
        limit: Duration,
        hidden: &[String],
        message: Q,
        send: impl AsyncFnOnce(Witness, tonic::Request<Q>) -> Result<tonic::Response<A>, tonic::Status>,
    ) -> Result<A, Failure> {
        let mut request = tonic::Request::new(message);
        request.set_timeout(limit);
        let (witness, started) = (Witness::new(self.channel.clone()), Instant::now());
        let result = match tokio::time::timeout(limit, send(witness.clone(), request)).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) if witness.driver_failed_it() => {
                Err((verdict::code(status.code()), status.message().into()))
            }
            Ok(Err(status)) if started.elapsed() < limit => Err((Code::Unavailable, verdict::local_cause(&status))),
            Ok(Err(_)) | Err(_) => Err((Code::DeadlineExceeded, String::from("context deadline exceeded"))),
        };
        let code = result.as_ref().err().map(|(code, _)| *code);
        self.metrics.driver_call(label.driver, label.method, label.migrated, code, started.elapsed());
        result.map_err(|(code, message)| {
            let message = text::tidy(&text::redact(&message, hidden.iter().map(String::as_str)));
            Failure::Rpc { code, message }
        })
    }
}

/// The HTTP/2 task drops this when the connection ends, for whatever reason.
struct Watched {
    read: OwnedReadHalf,
    _until_dropped: DropGuard,
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.read).poll_read(cx, buf)
    }
}
