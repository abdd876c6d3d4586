//! A pool of connections. It is built here because kube's own speaks only HTTP/1.1, which costs a
//! connection for each watch and cannot ping.

use super::{ApiError, plugin::Login, proxy, tls, token::TokenFile};
use crate::model::text;
use http::{HeaderValue, Response, StatusCode, header};
use hyper_openssl::client::legacy::HttpsConnector;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    client::{AuthError, ConfigExt},
    config::AuthInfo,
};
use secrecy::ExposeSecret;
use std::{error::Error, time::Duration};
use tower::{BoxError, ServiceBuilder, ServiceExt, timeout::Timeout};
use tower_http::decompression::DecompressionLayer;

/// For the connection, any proxy's part, and the TLS handshake together.
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Below the minute after which common load balancers drop an idle connection.
const IDLE_LIMIT: Duration = Duration::from_secs(45);
const PING_AFTER: Duration = Duration::from_secs(15);
const PING_LIMIT: Duration = Duration::from_secs(10);
/// How much of one answer may wait in memory to be read.
const STREAM_WINDOW: u32 = 256 << 10;

pub(crate) fn client(mut config: kube::Config, login: Login) -> Result<kube::Client, BoxError> {
    let agent = HeaderValue::from_static(concat!("csi-resizer/", env!("CARGO_PKG_VERSION")));
    config.headers.push((header::USER_AGENT, agent));
    if config.cluster_url.scheme_str() != Some("https") {
        withhold_credentials(&mut config.auth_info);
    }
    let expires = login.resolve(&mut config.auth_info)?;
    // kube would panic on it.
    if config
        .auth_info
        .token
        .iter()
        .any(|it| HeaderValue::try_from(it.expose_secret()).is_err())
    {
        return Err(
            "the token has a character that a header cannot hold, such as a line break".into(),
        );
    }
    let mut token = None;
    if let Some(path) = config.auth_info.token_file.take() {
        token = Some(TokenFile::open(path.into())?);
        config.auth_info.token = None;
    }

    let mut tls = tls::builder(&config)?;
    tls.set_alpn_protos(b"\x02h2\x08http/1.1")?;
    let mut https = HttpsConnector::with_connector(proxy::dialer(&config)?, tls)?;
    let name = config.tls_server_name.clone();
    https.set_callback(move |ssl, url| {
        tls::expect_name(ssl, name.as_deref().or(url.host()).unwrap_or_default())
    });
    let http = Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_LIMIT)
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_LIMIT)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .build(Timeout::new(https, CONNECT_LIMIT).map_future(Box::pin));
    let notice_refusal = move |response: Response<_>| {
        if response.status() == StatusCode::UNAUTHORIZED {
            login.forget();
        }
        response
    };
    // The API server compresses only long lists, which then cost it less to send.
    let gzip = DecompressionLayer::new().gzip(!config.disable_compression);
    let service = ServiceBuilder::new()
        .layer(gzip)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .option_layer(token.map(TokenFile::layer))
        .map_response(notice_refusal)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace).with_valid_until(expires))
}

/// As in client-go, no credential is sent in clear.
fn withhold_credentials(user: &mut AuthInfo) {
    *user = AuthInfo {
        impersonate: user.impersonate.take(),
        impersonate_uid: user.impersonate_uid.take(),
        impersonate_groups: user.impersonate_groups.take(),
        impersonate_user_extra: user.impersonate_user_extra.take(),
        ..AuthInfo::default()
    };
}

/// kube's own text for a provider's failed command quotes its output, which may be credentials.
pub(crate) fn explain(error: &(dyn Error + 'static)) -> ApiError {
    let auth = std::iter::successors(Some(error), |error| (*error).source())
        .find_map(|error| error.downcast_ref());
    ApiError::Unreachable(match auth {
        Some(AuthError::AuthExecRun { cmd, out }) => text::tidy(&format!(
            "the credential plugin {cmd} failed ({})",
            out.status
        )),
        _ => text::causes(error),
    })
}
