//! Tells a driver's verdict from a status that tonic made up.
//!
//! tonic reports a lost connection as `Unknown` or `Internal`, and an oversized reply as `OutOfRange`. Those read as
//! final, though the disk may have grown. So a failure counts as the driver's only if its status was seen on the wire.

use crate::model::{Code, text};
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};
use tonic::{body::Body, transport::Channel};
use tower::Service;

/// The channel, for the length of one call.
#[derive(Clone)]
pub struct Witness {
    channel: Channel,
    failed: Arc<AtomicBool>,
}

impl Witness {
    pub fn new(channel: Channel) -> Self {
        Self { channel, failed: Arc::default() }
    }

    pub fn driver_failed_it(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }
}

fn note(failed: &AtomicBool, headers: &HeaderMap) {
    if headers.get("grpc-status").is_some_and(|status| status != "0") {
        failed.store(true, Ordering::Relaxed);
    }
}

impl Service<Request<Body>> for Witness {
    type Response = Response<Body>;
    type Error = tonic::transport::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (response, failed) = (self.channel.call(request), self.failed.clone());
        async move {
            let response = response.await?;
            note(&failed, response.headers());
            Ok(response.map(|body| {
                Body::new(body.map_frame(move |frame| {
                    frame.trailers_ref().inspect(|trailers| note(&failed, trailers));
                    frame
                }))
            }))
        }
        .boxed()
    }
}

pub fn local_cause(status: &tonic::Status) -> String {
    let cause = status.source().map_or_else(|| status.message().into(), text::causes);
    format!("no usable answer from the driver: {cause}")
}

pub fn code(code: tonic::Code) -> Code {
    use tonic::Code as Grpc;
    match code {
        Grpc::Cancelled => Code::Canceled,
        Grpc::Ok | Grpc::Unknown => Code::Unknown,
        Grpc::InvalidArgument => Code::InvalidArgument,
        Grpc::DeadlineExceeded => Code::DeadlineExceeded,
        Grpc::NotFound => Code::NotFound,
        Grpc::AlreadyExists => Code::AlreadyExists,
        Grpc::PermissionDenied => Code::PermissionDenied,
        Grpc::ResourceExhausted => Code::ResourceExhausted,
        Grpc::FailedPrecondition => Code::FailedPrecondition,
        Grpc::Aborted => Code::Aborted,
        Grpc::OutOfRange => Code::OutOfRange,
        Grpc::Unimplemented => Code::Unimplemented,
        Grpc::Internal => Code::Internal,
        Grpc::Unavailable => Code::Unavailable,
        Grpc::DataLoss => Code::DataLoss,
        Grpc::Unauthenticated => Code::Unauthenticated,
    }
}
