//! TLS on the TCP listeners, with the operator's certificate.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::read_ahead::ReadAhead;
use crate::quic::node_endpoint::PublicCertificate;
use crate::quic::tls::provider;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub type Stream = Either<ReadAhead, Box<TlsStream<ReadAhead>>>;

/// How a TCP listener wraps its connections: in TLS, or not at all.
#[derive(Clone)]
pub struct Tls(Option<TlsAcceptor>);

impl Tls {
    /// Without a certificate, connections stay in plain text. `protocols` are offered by ALPN.
    pub fn new(certificate: Option<&Arc<PublicCertificate>>, protocols: &[&[u8]]) -> Self {
        Self(certificate.map(|certificate| {
            let mut config = rustls::ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .expect("ring has both versions")
                .with_no_client_auth()
                .with_cert_resolver(certificate.clone());
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            Arc::new(config).into()
        }))
    }

    pub async fn wrap(&self, stream: ReadAhead) -> io::Result<Stream> {
        let Some(acceptor) = &self.0 else {
            return Ok(Either::Left(stream));
        };
        let handshake = Box::pin(acceptor.accept(stream));
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        Ok(Either::Right(Box::new(stream)))
    }
}
