//! Serves the metrics and the health routes.

use super::Telemetry;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};
use tokio::{net::TcpListener, time::Instant};

/// Closes a connection that sends no request. Prometheus reuses one for as long as its scrape
/// interval.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

/// An address as Go's `net.Listen` takes it. An empty host is every interface.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub async fn bind(&self) -> io::Result<TcpListener> {
        match (self.host.as_str(), self.port) {
            ("", port) => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await
                }
                bound => bound,
            },
            // Go prefers IPv4 for a name, and probes and proxies were written against that.
            address => {
                let mut addresses: Vec<_> = tokio::net::lookup_host(address).await?.collect();
                addresses.sort_by_key(|address| address.is_ipv6());
                TcpListener::bind(
                    addresses
                        .first()
                        .map(std::slice::from_ref)
                        .unwrap_or_default(),
                )
                .await
            }
        }
    }
}

pub(crate) async fn serve(
    listener: TcpListener,
    metrics_path: Arc<str>,
    telemetry: Telemetry,
) -> Infallible {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let metrics_path = metrics_path.clone();
        let telemetry = telemetry.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(
                &request,
                &metrics_path,
                &telemetry,
            )))
        });
        let mut server = http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_LIMIT)
            .max_buf_size(64 << 10);
        tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
    }
}

fn respond<B>(
    request: &Request<B>,
    metrics_path: &str,
    telemetry: &Telemetry,
) -> Response<Full<Bytes>> {
    let verdict = |check: Result<(), String>, bad| {
        check.map_or_else(|why| (bad, why + "\n"), |()| (StatusCode::OK, "ok".into()))
    };
    let mut content_type = "text/plain; charset=utf-8";
    let (status, body) = match request.uri().path() {
        path if path == metrics_path => {
            content_type = "text/plain; version=0.0.4; charset=utf-8";
            let rendered = telemetry.metrics.render();
            rendered.map_or_else(
                |error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
                |it| (StatusCode::OK, it),
            )
        }
        "/healthz" | "/healthz/leader-election" => verdict(
            telemetry.health.liveness(Instant::now()),
            StatusCode::INTERNAL_SERVER_ERROR,
        ),
        "/readyz" => verdict(
            telemetry.health.readiness(),
            StatusCode::SERVICE_UNAVAILABLE,
        ),
        _ => (StatusCode::NOT_FOUND, "not found\n".into()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}
