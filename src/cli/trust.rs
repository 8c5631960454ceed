//! Which certificates of a node the command trusts.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use crate::quic::tls::{SetupError, certificates, provider, roots};

/// Trusts the certificates in `ca_pem`, or else those of the system if `needs_roots`.
pub(super) fn client_config(
    ca_pem: Option<&[u8]>,
    needs_roots: bool,
) -> Result<ClientConfig, SetupError> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let Some(pem) = ca_pem else {
        let mut roots = RootCertStore::empty();
        if needs_roots {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        return Ok(builder.with_root_certificates(roots).with_no_client_auth());
    };
    let verifier = CaFile {
        certificates: certificates(pem)?,
        as_authorities: WebPkiServerVerifier::builder_with_provider(roots(pem)?.into(), provider())
            .build()?,
    };
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(builder.with_no_client_auth())
}

/// Also lets a node show one of the file's certificates as its own.
///
/// `openssl req -x509` marks its self-signed certificate as an authority, which webpki refuses to take
/// for a server's.
#[derive(Debug)]
struct CaFile {
    certificates: Vec<CertificateDer<'static>>,
    as_authorities: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for CaFile {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let authorities = &self.as_authorities;
        match authorities.verify_server_cert(shown, intermediates, name, ocsp_response, now) {
            // webpki has checked the dates before it finds this.
            Err(error) if is_authority_as_server(&error) && self.certificates.contains(shown) => {}
            verdict => return verdict,
        }
        match verify_server_name(&ParsedCertificate::try_from(shown)?, name) {
            // Without `-addext`, it names no host at all.
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if presented.is_empty() => {}
            verdict => verdict?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.as_authorities
            .verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.as_authorities
            .verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.as_authorities.supported_verify_schemes()
    }
}

fn is_authority_as_server(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else {
        return false;
    };
    other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
}
