//! An API server whose serving certificate is its own authority, as `openssl req -x509` makes one.
//! Go accepts that if the very certificate is among the trusted ones. rustls refuses any authority as a server.

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use std::sync::Arc;

/// Changes nothing unless one of `roots` is itself issued for `name`.
pub fn admit_self_signed(tls: &mut ClientConfig, roots: &[Vec<u8>], name: &ServerName) {
    let roots: Vec<CertificateDer> = roots.iter().cloned().map(Into::into).collect();
    if !roots.iter().any(|root| is_for(root, name).is_ok()) {
        return;
    }
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.clone());
    if let Ok(usual) =
        WebPkiServerVerifier::builder_with_provider(store.into(), tls.crypto_provider().clone())
            .build()
    {
        tls.dangerous()
            .set_certificate_verifier(Arc::new(SelfSigned { usual, roots }));
    }
}

fn is_for(certificate: &CertificateDer, name: &ServerName) -> Result<(), Error> {
    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
}

#[derive(Debug)]
struct SelfSigned {
    usual: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for SelfSigned {
    fn verify_server_cert(
        &self,
        served: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self
            .usual
            .verify_server_cert(served, intermediates, name, ocsp, now)
        {
            // This error comes only after the dates have been checked.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(
                    cause.0.downcast_ref(),
                    Some(webpki::Error::CaUsedAsEndEntity)
                ) && self.roots.contains(served) =>
            {
                is_for(served, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual
            .verify_tls12_signature(message, signer, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual
            .verify_tls13_signature(message, signer, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
