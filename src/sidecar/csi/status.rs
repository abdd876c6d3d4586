//! Tells a status that the driver sent from one that tonic made up.
//!
//! tonic reports a lost connection as `Unknown` or `Internal`, and an oversized reply as
//! `OutOfRange`. Those read as final, though the disk may have grown. So a failure counts as the
//! driver's only if its status was seen on the wire.

use super::Channel;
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
use strum::VariantArray;
use tonic::body::Body;
use tower::{BoxError, Service};

/// Carries one call, and records whether the driver sent a failing status.
#[derive(Clone)]
pub(crate) struct StatusRecorder {
    channel: Channel,
    failed: Arc<AtomicBool>,
}

impl StatusRecorder {
    pub(crate) fn new(channel: Channel) -> Self {
        Self {
            channel,
            failed: Arc::default(),
        }
    }

    pub(crate) fn driver_failed_it(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }
}

fn note(failed: &AtomicBool, headers: &mut HeaderMap) {
    // Nothing reads the details, and tonic panics if they are not base64.
    headers.remove("grpc-status-details-bin");
    if headers
        .get("grpc-status")
        .is_some_and(|status| status != "0")
    {
        failed.store(true, Ordering::Relaxed);
    }
}

impl Service<Request<Body>> for StatusRecorder {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let response = self.channel.call(request);
        let failed = self.failed.clone();
        async move {
            let mut response = response.await?;
            note(&failed, response.headers_mut());
            Ok(response.map(|body| {
                Body::new(body.map_frame(move |mut frame| {
                    if let Some(trailers) = frame.trailers_mut() {
                        note(&failed, trailers);
                    }
                    frame
                }))
            }))
        }
        .boxed()
    }
}

pub(crate) fn local_cause(status: &tonic::Status) -> String {
    let cause = status
        .source()
        .map_or_else(|| status.message().into(), text::causes);
    format!("no usable answer from the driver: {cause}")
}

pub(crate) fn code(code: tonic::Code) -> Code {
    let position = usize::try_from(i32::from(code) - 1).ok();
    position
        .and_then(|position| Code::VARIANTS.get(position).copied())
        .unwrap_or(Code::Unknown)
}
