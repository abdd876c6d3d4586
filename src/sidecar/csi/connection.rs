//! One connection to the driver. tonic would reconnect in silence, to a driver that may have
//! changed; this does not.

use super::status::{self, StatusRecorder};
use crate::{
    model::{Code, Failure, text},
    telemetry::Metrics,
};
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use std::{
    io,
    path::Path,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::{UnixStream, unix::OwnedReadHalf},
    time::Instant,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Status, body::Body, client::Grpc, transport::Endpoint};
use tonic_prost::ProstCodec;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

/// A status message travels in a header. One beyond this fails the call as uncertain.
const MAX_HEADER_BYTES: u32 = 1 << 20;

/// HTTP/2 to the driver.
pub type Channel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, BoxError>;

#[derive(Clone)]
pub struct Connection {
    pub channel: Channel,
    /// Cancelled when the connection ends.
    pub lost: CancellationToken,
    pub metrics: Arc<Metrics>,
}

/// What a call needs beside its message.
#[derive(Clone, Copy)]
pub(crate) struct CallOptions<'a> {
    pub method: &'static str,
    pub limit: Duration,
    /// What the message of a failure must not repeat.
    pub hidden: &'a [String],
    /// These two label the call in the metrics.
    pub driver: &'a str,
    pub migrated: bool,
}

impl Connection {
    pub async fn open(socket: &Path, metrics: Arc<Metrics>) -> io::Result<Self> {
        let (read, write) = UnixStream::connect(socket).await?.into_split();
        let lost = CancellationToken::new();
        let mut stream = Some(tokio::io::join(
            Watched {
                read,
                _until_dropped: lost.clone().drop_guard(),
            },
            write,
        ));
        let once = tower::service_fn(move |_| {
            let closed = || io::Error::other("the connection is closed");
            std::future::ready(stream.take().map(TokioIo::new).ok_or_else(closed))
        });
        let endpoint =
            Endpoint::from_static("http://localhost").http2_max_header_list_size(MAX_HEADER_BYTES);
        let channel = endpoint
            .connect_with_connector(once)
            .await
            .map_err(|error| io::Error::other(text::causes(&error)))?;
        Ok(Self {
            channel: Channel::new(channel.map_err(BoxError::from)),
            lost,
            metrics,
        })
    }

    /// Makes one call with a deadline.
    pub(super) async fn call<Q, A>(
        &self,
        options: CallOptions<'_>,
        message: Q,
    ) -> Result<A, Failure>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let CallOptions {
            method,
            limit,
            hidden,
            driver,
            migrated,
        } = options;
        let mut request = tonic::Request::new(message);
        request.set_timeout(limit);
        let recorder = StatusRecorder::new(self.channel.clone());
        let started = Instant::now();
        let mut grpc = Grpc::new(recorder.clone());
        let send = async {
            grpc.ready().await.map_err(Status::from_error)?;
            grpc.unary(
                request,
                PathAndQuery::from_static(method),
                ProstCodec::default(),
            )
            .await
        };
        let result = match tokio::time::timeout(limit, send).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) if recorder.driver_failed_it() => {
                Err((status::code(status.code()), status.message().into()))
            }
            Ok(Err(status)) if started.elapsed() < limit => {
                Err((Code::Unavailable, status::local_cause(&status)))
            }
            Ok(Err(_)) | Err(_) => Err((
                Code::DeadlineExceeded,
                String::from("context deadline exceeded"),
            )),
        };
        let code = result.as_ref().err().map(|(code, _)| *code);
        self.metrics
            .driver_call(driver, method, migrated, code, started.elapsed());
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
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.read).poll_read(cx, buf)
    }
}
