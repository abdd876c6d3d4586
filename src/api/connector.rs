//! A pool of connections to the API server. It is built here because kube's own speaks only
//! HTTP/1.1, which costs a connection for each watch and cannot ping.

use super::{ApiError, proxy, token::TokenFile};
use crate::model::text;
use http::{HeaderValue, header};
use hyper_openssl::client::legacy::HttpsConnector;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{AuthError, ConfigExt};
use openssl::{
    error::ErrorStack,
    ssl::{ConnectConfiguration, SslConnectorBuilder, SslVerifyMode, SslVersion},
    x509::verify::{X509CheckFlags, X509VerifyFlags},
};
use std::{error::Error, time::Duration};
use tower::{BoxError, ServiceBuilder, ServiceExt, timeout::Timeout};

/// For the connection, any proxy's part, and the TLS handshake together.
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Below the minute after which common load balancers drop an idle connection.
const IDLE_LIMIT: Duration = Duration::from_secs(45);
const PING_AFTER: Duration = Duration::from_secs(15);
const PING_LIMIT: Duration = Duration::from_secs(10);
/// How much of one answer may wait in memory to be read.
const STREAM_WINDOW: u32 = 256 << 10;

pub fn client(mut config: kube::Config) -> Result<kube::Client, BoxError> {
    let agent = HeaderValue::from_static(concat!("csi-resizer/", env!("CARGO_PKG_VERSION")));
    config.headers.push((header::USER_AGENT, agent));
    let token = config
        .auth_info
        .token_file
        .take()
        .map(|path| TokenFile::open(path.into()))
        .transpose()?;
    config.auth_info.token.take_if(|_| token.is_some());

    let mut tls = tls(&config)?;
    tls.set_alpn_protos(b"\x02h2\x08http/1.1")?;
    let mut https = HttpsConnector::with_connector(proxy::dialer(&config)?, tls)?;
    let name = config
        .tls_server_name
        .as_deref()
        .or(config.cluster_url.host())
        .unwrap_or_default();
    let name = name.trim_matches(['[', ']']).to_owned();
    https.set_callback(move |ssl, _| expect_name(ssl, &name));
    let http = Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_LIMIT)
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_LIMIT)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .build(Timeout::new(https, CONNECT_LIMIT).map_future(Box::pin));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .option_layer(token.map(TokenFile::layer))
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}

pub(super) fn tls(config: &kube::Config) -> Result<SslConnectorBuilder, BoxError> {
    let mut tls = config.openssl_ssl_connector_builder()?;
    tls.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    // As in Go, a configured authority is trusted even if it is not a root.
    tls.verify_param_mut()
        .set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    if config.accept_invalid_certs {
        tls.set_verify(SslVerifyMode::NONE);
    } else if config.root_cert.is_none()
        && let Some(system_roots) = openssl_probe::probe().cert_file
    {
        tls.set_ca_file(system_roots)?;
    }
    Ok(tls)
}

/// Replaces OpenSSL's check of the URL's host, which would also accept a common name.
fn expect_name(ssl: &mut ConnectConfiguration, name: &str) -> Result<(), ErrorStack> {
    ssl.set_use_server_name_indication(false);
    ssl.set_verify_hostname(false);
    ssl.param_mut()
        .set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS | X509CheckFlags::NEVER_CHECK_SUBJECT);
    match name.parse() {
        Ok(address) => ssl.param_mut().set_ip(address),
        Err(_) => ssl
            .set_hostname(name)
            .and_then(|()| ssl.param_mut().set_host(name)),
    }
}

/// kube's own text for a failed plugin quotes the plugin's output, which may be credentials.
pub fn explain(error: &(dyn Error + 'static)) -> ApiError {
    let auth = std::iter::successors(Some(error), |error| (*error).source())
        .find_map(|error| error.downcast_ref());
    ApiError::Unreachable(match auth {
        Some(AuthError::AuthExecRun { cmd, out }) => text::tidy(&format!(
            "the credential plugin {cmd} failed ({})",
            out.status
        )),
        Some(AuthError::AuthExecParse(_)) => {
            "the credential plugin did not print an ExecCredential".into()
        }
        _ => text::causes(error),
    })
}
