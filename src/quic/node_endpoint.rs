//! A node's endpoint, which both listens and dials, with mutual TLS between peers.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{AsyncUdpSocket, ClientConfig, Endpoint, EndpointConfig, ServerConfig, TokioRuntime};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use rustls::RootCertStore;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;

use super::endpoint::{self, HTTP3_ALPN, NATIVE_ALPN, PEER_ALPN};
use super::secret::{Secret, Secrets};
use super::tls::{self, SERVER_NAME, SetupError, provider};

pub struct NodeEndpoint {
    pub endpoint: Endpoint,
    /// Has no strong references once the port is free again.
    pub socket: Weak<dyn AsyncUdpSocket>,
}

/// What follows from a node's secrets.
pub struct NodeTls {
    /// For those who dial this node.
    pub server: ServerConfig,
    /// For dialing its peers.
    pub client: ClientConfig,
    pub peer_verifier: Arc<dyn ClientCertVerifier>,
}

/// The operator's certificate, which can be replaced while the node serves.
#[derive(Debug)]
pub struct PublicCertificate(ArcSwap<CertifiedKey>);

impl PublicCertificate {
    pub fn new(certificate: CertifiedKey) -> Self {
        Self(ArcSwap::from_pointee(certificate))
    }

    /// Open connections keep the one that they began with.
    pub fn replace(&self, certificate: CertifiedKey) {
        self.0.store(certificate.into());
    }
}

impl ResolvesServerCert for PublicCertificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

impl NodeEndpoint {
    /// `public` is the operator's certificate, for HTTP/3 clients that ask for the node's real
    /// name.
    pub fn bind(
        address: SocketAddr,
        secrets: &Secrets,
        public: Option<Arc<PublicCertificate>>,
    ) -> io::Result<Self> {
        let socket = endpoint::bind_socket(address)?;
        let NodeTls { server, client, .. } =
            NodeTls::new(secrets, public).map_err(io::Error::other)?;
        let config = endpoint_config(&secrets.own, socket.local_addr()?);

        let weak_socket = Arc::downgrade(&socket);
        let mut endpoint = Endpoint::new_with_abstract_socket(
            config,
            Some(server),
            socket,
            Arc::new(TokioRuntime),
        )?;
        endpoint.set_default_client_config(client);
        Ok(Self {
            endpoint,
            socket: weak_socket,
        })
    }
}

/// Derives the keys for connection ids and stateless resets from the secret, so that they survive a
/// restart. The node can then answer a packet of a connection that it has forgotten with a reset,
/// and the sender need not wait for a timeout.
fn endpoint_config(secret: &Secret, address: SocketAddr) -> EndpointConfig {
    let reset_key = secret.derive(&format!("reset {address}"));
    let id_key = xxhash_rust::xxh3::xxh3_64(secret.derive("connection ids").as_ref());

    let mut config = endpoint::endpoint_config();
    config.reset_key(Arc::new(hmac::Key::new(
        hmac::HMAC_SHA256,
        reset_key.as_ref(),
    )));
    config.min_reset_interval(Duration::from_micros(100));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));
    config
}

impl NodeTls {
    pub fn new(
        secrets: &Secrets,
        public: Option<Arc<PublicCertificate>>,
    ) -> Result<Self, SetupError> {
        // Between nodes, only the cluster's own authorities are trusted.
        let mut roots = RootCertStore::empty();
        for secret in &secrets.trusted {
            roots.add(secret.ca())?;
        }
        // Clients have no certificate, so the handshake allows that. Whoever claims to be a peer is
        // checked for one afterwards.
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider());
        let peer_verifier = verifier.allow_unauthenticated().build()?;

        let certificates = Certificates {
            for_peers: certified_key(&secrets.own)?,
            for_clients: certified_key(&secrets.for_clients)?,
            public,
        };
        let own = secrets.own.credentials()?;
        let client =
            tls::client_builder(roots)?.with_client_auth_cert(vec![own.certificate], own.key)?;
        Ok(Self {
            server: server_config(certificates, peer_verifier.clone())?,
            client: endpoint::dial_config(client, PEER_ALPN)?,
            peer_verifier,
        })
    }
}

fn certified_key(secret: &Secret) -> Result<Arc<CertifiedKey>, SetupError> {
    let own = secret.credentials()?;
    Ok(CertifiedKey::from_der(vec![own.certificate], own.key, &provider())?.into())
}

fn server_config(
    certificates: Certificates,
    peer_verifier: Arc<dyn ClientCertVerifier>,
) -> Result<ServerConfig, SetupError> {
    let mut tls = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(peer_verifier)
        .with_cert_resolver(Arc::new(certificates));
    tls.alpn_protocols = vec![PEER_ALPN.into(), NATIVE_ALPN.into(), HTTP3_ALPN.into()];
    tls.send_tls13_tickets = 0;

    let mut config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    config.transport_config(Arc::new(endpoint::transport_config()));
    Ok(config)
}

/// Peers and native clients ask for the cluster's name. Anyone else is shown the operator's
/// certificate.
#[derive(Debug)]
struct Certificates {
    for_peers: Arc<CertifiedKey>,
    for_clients: Arc<CertifiedKey>,
    public: Option<Arc<PublicCertificate>>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let is_peer = hello
            .alpn()
            .is_some_and(|mut offered| offered.any(|it| it == PEER_ALPN));
        match &self.public {
            Some(public) if hello.server_name() != Some(SERVER_NAME) => public.resolve(hello),
            _ if is_peer => Some(self.for_peers.clone()),
            _ => Some(self.for_clients.clone()),
        }
    }
}
