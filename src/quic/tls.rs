//! The parts of TLS that clients and nodes share: the cryptography, and reading certificates.

use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

/// The name in every node's certificate. Addresses change, so they are not in it.
pub const SERVER_NAME: &str = "ringkv";

/// Why TLS could not be set up. Callers only show it.
pub type SetupError = Box<dyn std::error::Error + Send + Sync>;

/// The cryptography for all of ringkv's TLS.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds quickly with a C compiler alone"
)]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Begins the settings of a TLS 1.3 client that trusts only `roots`.
pub fn client_builder(
    roots: RootCertStore,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    Ok(builder.with_root_certificates(roots))
}

/// The certificates in `pem`, as authorities to trust.
pub fn roots(pem: &[u8]) -> Result<RootCertStore, SetupError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem)? {
        roots.add(certificate)?;
    }
    Ok(roots)
}

/// The certificates in `pem`, of which there must be at least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let all = CertificateDer::pem_slice_iter(&normalize_pem(pem)).collect::<Result<Vec<_>, _>>()?;
    if all.is_empty() {
        Err("it holds no PEM certificate".into())
    } else {
        Ok(all)
    }
}

/// Removes the byte-order mark and the indents that editors and YAML add.
pub fn normalize_pem(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem);
    let lines: Vec<_> = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .collect();
    lines.join("\n").into_bytes()
}
