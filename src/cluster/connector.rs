//! kube's HTTP stack on sockets of our own, since kube's leave Nagle's algorithm on.
//! That holds each new connection's first request for the 40 ms of a delayed acknowledgement.

use super::trust;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use std::time::Duration;
use tower::{BoxError, ServiceBuilder};

/// Below the minute after which common load balancers drop an idle connection.
const IDLE_LIMIT: Duration = Duration::from_secs(45);

pub fn client(config: kube::Config) -> kube::Result<kube::Client> {
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let http = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_LIMIT)
        .build(secure(&config, tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}

fn secure(config: &kube::Config, tcp: HttpConnector) -> kube::Result<HttpsConnector<HttpConnector>> {
    let host = config.tls_server_name.as_deref().or(config.cluster_url.host()).unwrap_or_default();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
    let name = name.map_err(|_| kube::Error::Service(format!("{host:?} is not a valid server name").into()))?;
    let mut tls = config.rustls_client_config()?;
    if let Some(roots) = config.root_cert.as_ref().filter(|_| !config.accept_invalid_certs) {
        trust::admit_self_signed(&mut tls, roots, &name);
    }
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    Ok(builder.with_server_name_resolver(FixedServerNameResolver::new(name)).enable_http1().wrap_connector(tcp))
}
