//! One request to one kubelet. Nodes are many and seldom asked, so no connection is kept.

use crate::{
    k8s::client::{config::Reload, tls},
    model::text,
    sizing::read::kubelet::ROUTE,
};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Empty, combinators::UnsyncBoxBody};
use hyper::client::conn::http1;
use hyper_openssl::SslStream;
use hyper_util::rt::TokioIo;
use openssl::{
    error::ErrorStack,
    ssl::{self, ConnectConfiguration, SslConnector, SslVerifyMode},
    x509::X509VerifyResult,
};
use std::{pin::Pin, sync::Arc};
use tokio::net::TcpStream;
use tower::BoxError;

/// `X509_V_ERR_HOSTNAME_MISMATCH` and `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const MISMATCHES: [i32; 2] = [62, 64];

pub struct Target {
    pub node: String,
    /// As the host and port of a URL.
    pub address: String,
    pub authorization: HeaderValue,
}

pub type Reply = Result<Response<UnsyncBoxBody<Bytes, BoxError>>, Unreached>;
/// Asks for the summary.
pub type Dial = Arc<dyn Fn(Target) -> BoxFuture<'static, Reply> + Send + Sync>;
/// Makes one for a round of requests, since the cluster's CA can be replaced.
pub type NewDial = Arc<dyn Fn() -> BoxFuture<'static, Result<Dial, Unreached>> + Send + Sync>;

/// What a kubelet's certificate is checked against.
#[derive(Clone)]
pub enum Trust {
    ClusterCa,
    /// Certificates in DER.
    Ca(Vec<Vec<u8>>),
    Anyone,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unreached {
    #[error("kubelet's certificate has neither the node's address nor its name")]
    OtherName,
    #[error(
        "kubelet's certificate is not trusted ({0}); pass its CA in --kubelet-certificate-authority, or in the chart's value kubelet.certificateAuthority.pem"
    )]
    Untrusted(X509VerifyResult),
    #[error("TLS with kubelet failed ({0})")]
    Tls(String),
    #[error("{0}")]
    Other(String),
}

fn other(error: impl Into<BoxError>) -> Unreached {
    Unreached::Other(text::causes(error.into().as_ref()))
}

/// They carry none of the credentials for the API server.
pub(crate) fn over_tls(configuration: Reload, trust: Trust) -> NewDial {
    let build = move || {
        let mut config = configuration.current();
        config.auth_info = Default::default();
        config.accept_invalid_certs = matches!(trust, Trust::Anyone);
        if let Trust::Ca(roots) = &trust {
            config.root_cert = Some(roots.clone());
        }
        let connector = tls::builder(&config).map_err(other)?.build();
        let verifies = !config.accept_invalid_certs;
        Ok(Arc::new(move |target| ask(connector.clone(), verifies, target).boxed()) as Dial)
    };
    Arc::new(move || {
        let built = tokio::task::spawn_blocking(build.clone());
        async { built.await.map_err(other)? }.boxed()
    })
}

async fn ask(connector: SslConnector, verifies: bool, target: Target) -> Reply {
    let Target {
        node,
        address,
        authorization,
    } = target;
    let host = address.rsplit_once(':').map_or("", |(host, _port)| host);
    let socket = TcpStream::connect(&address).await.map_err(other)?;
    socket.set_nodelay(true).map_err(other)?;
    let secure = || {
        let mut ssl = connector.configure()?;
        if verifies {
            accept_name_too(&mut ssl, node);
        }
        tls::expect_name(&mut ssl, host)?;
        SslStream::new(ssl.into_ssl(host)?, TokioIo::new(socket))
    };
    let mut stream = secure().map_err(|error: ErrorStack| other(error))?;
    if let Err(error) = Pin::new(&mut stream).connect().await {
        let verified = Some(stream.ssl().verify_result()).filter(|_| verifies);
        return Err(failed_handshake(error, verified));
    }
    let (mut sender, connection) = http1::handshake(stream).await.map_err(other)?;
    // It ends once the reply has been read or dropped.
    tokio::spawn(connection);
    let request = Request::get(format!("/{ROUTE}"))
        .header(header::HOST, &address)
        .header(
            header::USER_AGENT,
            concat!("csi-resizer/", env!("CARGO_PKG_VERSION")),
        )
        .header(header::AUTHORIZATION, authorization)
        .body(Empty::<Bytes>::new());
    let reply = sender.send_request(request.map_err(other)?).await;
    Ok(reply
        .map_err(other)?
        .map(|body| body.map_err(BoxError::from).boxed_unsync()))
}

fn failed_handshake(error: ssl::Error, verified: Option<X509VerifyResult>) -> Unreached {
    let reason = error
        .ssl_error()
        .and_then(|it| it.errors().first()?.reason());
    match (verified.filter(|it| *it != X509VerifyResult::OK), reason) {
        (Some(result), _) if MISMATCHES.contains(&result.as_raw()) => Unreached::OtherName,
        (Some(result), _) => Unreached::Untrusted(result),
        (None, Some(reason)) => Unreached::Tls(reason.into()),
        (None, None) => other(error),
    }
}

/// kubeadm's kubelets sign their own certificates, with the node's name and no address.
fn accept_name_too(ssl: &mut ConnectConfiguration, name: String) {
    ssl.set_verify_callback(SslVerifyMode::PEER, move |is_good, chain| {
        let names = chain.current_cert().and_then(|it| it.subject_alt_names());
        let has_name = (names.iter().flatten()).any(|it| {
            it.dnsname()
                .is_some_and(|it| it.eq_ignore_ascii_case(&name))
        });
        let is_other_name = MISMATCHES.contains(&chain.error().as_raw()) && has_name;
        if !is_good && is_other_name {
            chain.set_error(X509VerifyResult::OK);
        }
        is_good || is_other_name
    });
}
