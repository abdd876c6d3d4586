//! kube's HTTP stack on sockets of our own, since kube's leave Nagle's algorithm on.
//! That holds each new connection's first request for the 40 ms of a delayed acknowledgement.

use super::{ApiError, token::TokenFile, trust};
use crate::model::text;
use http::{HeaderValue, header};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::AuthError;
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use std::time::Duration;
use tower::{BoxError, ServiceBuilder};

/// Below the minute after which common load balancers drop an idle connection.
const IDLE_LIMIT: Duration = Duration::from_secs(45);

/// kube's own text for a failed plugin quotes the plugin's output, which may be credentials.
pub fn explain(error: kube::Error) -> ApiError {
    let own: &(dyn std::error::Error + 'static) = &error;
    let auth = std::iter::successors(Some(own), |error| (*error).source())
        .find_map(|error| error.downcast_ref());
    ApiError::Unreachable(match auth {
        Some(AuthError::AuthExecRun { cmd, out }) => text::tidy(&format!(
            "the credential plugin {cmd} failed ({})",
            out.status
        )),
        Some(AuthError::AuthExecParse(_)) => {
            "the credential plugin did not print an ExecCredential".into()
        }
        _ => text::causes(&error),
    })
}

pub fn client(mut config: kube::Config) -> kube::Result<kube::Client> {
    // Retries beneath this layer would escape the Term's fence and the rate limit.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    let agent = HeaderValue::from_static(concat!("csi-resizer/", env!("CARGO_PKG_VERSION")));
    config.headers.push((header::USER_AGENT, agent));
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let token = config
        .auth_info
        .token_file
        .take()
        .map(|path| TokenFile::open(path.into()));
    let token = token
        .transpose()
        .map_err(|error| kube::Error::Service(error.into()))?;
    config.auth_info.token.take_if(|_| token.is_some());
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
        .option_layer(token.map(TokenFile::layer))
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}

fn secure(
    config: &kube::Config,
    tcp: HttpConnector,
) -> kube::Result<HttpsConnector<HttpConnector>> {
    let host = config
        .tls_server_name
        .as_deref()
        .or(config.cluster_url.host())
        .unwrap_or_default();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
    let name = name
        .map_err(|_| kube::Error::Service(format!("{host:?} is not a valid server name").into()))?;
    let mut tls = config.rustls_client_config()?;
    if let Some(roots) = config
        .root_cert
        .as_ref()
        .filter(|_| !config.accept_invalid_certs)
    {
        trust::admit_self_signed(&mut tls, roots, &name);
    }
    let builder = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http();
    Ok(builder
        .with_server_name_resolver(FixedServerNameResolver::new(name))
        .enable_http1()
        .wrap_connector(tcp))
}
