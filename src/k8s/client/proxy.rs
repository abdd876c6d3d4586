//! Which proxy to use, by Go's rules, and how to dial through it.

use super::tls;
use http::Uri;
use hyper_openssl::client::legacy::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use proxyvars::NoProxy;
use std::net::Ipv6Addr;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

/// Opens a byte stream to the server.
pub(crate) type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// The proxy that the environment names for `server`. `variable` reads the environment.
pub(crate) fn from_env(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let either_case = |name: &str| {
        [name, &name.to_lowercase()]
            .into_iter()
            .filter_map(&variable)
            .find(|it| !it.is_empty())
    };
    let proxy = either_case(if server.scheme_str() == Some("http") {
        "HTTP_PROXY"
    } else {
        "HTTPS_PROXY"
    })?;
    let exempt =
        format!("localhost,{}", either_case("NO_PROXY").unwrap_or_default()).to_lowercase();
    let bracketed = |entry: &str| {
        entry
            .trim()
            .parse::<Ipv6Addr>()
            .map_or(entry.into(), |address| format!("[{address}]"))
    };
    let exempt = NoProxy::from(
        exempt
            .split(',')
            .map(bracketed)
            .collect::<Vec<_>>()
            .join(","),
    );
    (!exempt.matches(&server.to_string().to_lowercase())).then(|| proxy.trim().into())
}

pub(crate) fn dialer(config: &kube::Config) -> Result<Dialer, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Nagle's algorithm would hold each new connection's first request for 40 ms.
    tcp.set_nodelay(true);
    let Some(url) = &config.proxy_url else {
        return Ok(Dialer::new(
            tcp.map_response(MaybeHttpsStream::Http)
                .map_err(BoxError::from),
        ));
    };
    // The URL may hold a password, so the message leaves it out.
    let proxy = Matcher::builder()
        .all(url.to_string())
        .build()
        .intercept(&config.cluster_url);
    let proxy = proxy.ok_or("the proxy's URL must begin with http://, https:// or socks5://")?;
    if proxy
        .uri()
        .scheme_str()
        .is_some_and(|scheme| scheme.starts_with("socks"))
    {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(Dialer::new(
            socks
                .map_response(MaybeHttpsStream::Http)
                .map_err(BoxError::from),
        ));
    }
    let mut tunnel = Tunnel::new(
        proxy.uri().clone(),
        HttpsConnector::with_connector(tcp, tls::builder(config)?)?,
    );
    if let Some(auth) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(auth.clone());
    }
    Ok(Dialer::new(tunnel.map_err(BoxError::from)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(server: &str, no_proxy: &str) -> bool {
        let variable = |name: &str| match name {
            "https_proxy" => Some("proxy:3128".into()),
            "NO_PROXY" => Some(no_proxy.into()),
            _ => None,
        };
        from_env(&server.parse().unwrap(), variable).is_some()
    }

    #[test]
    fn no_proxy_reads_as_in_go() {
        let direct = [
            ("https://127.0.0.1:6443", ""),
            ("https://localhost:6443", ""),
            ("https://[::1]:6443", ""),
            ("http://api.example.com", ""),
            ("https://api.example.com", "*"),
            ("https://api.example.com", " other.test , example.com,"),
            ("https://api.example.com", ".example.com"),
            ("https://api.example.com", "*.example.com"),
            ("https://API.example.com", "api.EXAMPLE.com:443"),
            ("https://10.96.0.1", "not a host,,10.96.0.0/12"),
            ("https://10.96.0.1:6443", "10.96.0.1:6443"),
            ("https://[fd00::1]", "fd00::1"),
            ("https://[fd00::1]", "fd00::/8"),
        ];
        let proxied = [
            ("https://api.example.com", ""),
            ("https://api.example.com", ","),
            ("https://api.example.com", "ample.com"),
            ("https://example.com", ".example.com"),
            ("https://api.example.com:6443", "api.example.com:443"),
            ("https://10.96.0.1", "10.97.0.0/16,10.96.0.10"),
        ];
        for (cases, expected) in [(&direct[..], false), (&proxied, true)] {
            for (server, no_proxy) in cases {
                assert_eq!(
                    is_proxied(server, no_proxy),
                    expected,
                    "{server} with {no_proxy:?}"
                );
            }
        }
    }
}
