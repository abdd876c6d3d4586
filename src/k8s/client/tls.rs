//! TLS, as close to Go's as OpenSSL's settings allow. docs/connecting.md lists what differs.

use kube::client::ConfigExt;
use openssl::{
    error::ErrorStack,
    ssl::{ConnectConfiguration, SslConnectorBuilder, SslVerifyMode, SslVersion},
    x509::verify::{X509CheckFlags, X509VerifyFlags},
};
use tower::BoxError;

/// Go's for TLS 1.2. None exchanges its key by RSA.
const CIPHERS: &str = "ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES+SHA1:!aNULL";

pub(crate) fn builder(config: &kube::Config) -> Result<SslConnectorBuilder, BoxError> {
    let mut config = config.clone();
    if config.root_cert.is_none() && !config.accept_invalid_certs {
        let system = rustls_native_certs::load_native_certs().certs;
        config.root_cert = Some(system.iter().map(|root| root.to_vec()).collect());
    }
    let mut tls = config.openssl_ssl_connector_builder()?;
    tls.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    tls.set_cipher_list(CIPHERS)?;
    // Otherwise each record takes two system calls to read.
    tls.set_read_ahead(true);
    // A configured CA is trusted even if it is not a root.
    tls.verify_param_mut()
        .set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    if config.accept_invalid_certs {
        tls.set_verify(SslVerifyMode::NONE);
    }
    Ok(tls)
}

/// Replaces OpenSSL's check of the URL's host, which would also accept a common name.
pub(crate) fn expect_name(ssl: &mut ConnectConfiguration, name: &str) -> Result<(), ErrorStack> {
    let name = name.trim_matches(['[', ']']).trim_end_matches('.');
    ssl.set_use_server_name_indication(false);
    ssl.set_verify_hostname(false);
    ssl.param_mut()
        .set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS | X509CheckFlags::NEVER_CHECK_SUBJECT);
    if let Ok(address) = name.parse() {
        return ssl.param_mut().set_ip(address);
    }
    ssl.set_hostname(name)?;
    ssl.param_mut().set_host(name)
}
