//! The UDP socket, and how TLS and QUIC are set up on it.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    AsyncUdpSocket, ClientConfig, Endpoint, EndpointConfig, Runtime, TokioRuntime, TransportConfig,
};
use ring::hmac;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use socket2::{Domain, Socket, Type};

use super::{SERVER_NAME, Secret};

/// The ALPN names by which one port tells its callers apart.
pub const PEER_ALPN: &[u8] = b"ringkv-peer";
pub const NATIVE_ALPN: &[u8] = b"ringkv/1";
pub const HTTP3_ALPN: &[u8] = b"h3";

/// quinn hands the kernel ten packets at once, and together they must fit in 64 KiB.
const MAX_PACKET: u16 = 6500;
/// The default drops packets under load. Linux grants at most `net.core.rmem_max` and `wmem_max`.
const SOCKET_BUFFER: usize = 8 << 20;
const STREAM_WINDOW: u32 = 2 << 20;
const LARGE_STREAMS: u32 = 16;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A node's endpoint.
pub struct Bound {
    pub endpoint: Endpoint,
    /// Dead once the port is free again.
    pub socket: Weak<dyn AsyncUdpSocket>,
}

pub fn for_node(
    address: SocketAddr,
    secret: &Secret,
    public: Option<Arc<CertifiedKey>>,
) -> io::Result<Bound> {
    let socket = socket(address)?;
    let (server, client) = node_tls(secret, public).map_err(io::Error::other)?;

    // With the same keys after a restart, the node can answer a packet of a connection that it has
    // forgotten with a stateless reset, and the sender need not wait for a timeout.
    let reset = secret.derive(&format!("reset {}", socket.local_addr()?));
    let mut config = endpoint_config();
    config.reset_key(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, reset.as_ref())));
    config.min_reset_interval(Duration::from_micros(100));
    let id_key = xxhash_rust::xxh3::xxh3_64(secret.derive("connection ids").as_ref());
    config.cid_generator(move || {
        Box::new(quinn_proto::HashedConnectionIdGenerator::from_key(id_key))
    });

    let weak = Arc::downgrade(&socket);
    let mut endpoint =
        Endpoint::new_with_abstract_socket(config, Some(server), socket, Arc::new(TokioRuntime))?;
    endpoint.set_default_client_config(client);
    Ok(Bound {
        endpoint,
        socket: weak,
    })
}

/// An endpoint that only dials.
pub fn for_client(address: SocketAddr) -> io::Result<Endpoint> {
    Endpoint::new_with_abstract_socket(
        endpoint_config(),
        None,
        socket(address)?,
        Arc::new(TokioRuntime),
    )
}

/// The settings for a client that trusts the certificates in `pem`.
pub fn client_config(pem: &[u8], alpn: &[u8]) -> Result<ClientConfig, Failure> {
    dialing(client_tls(roots(pem)?)?.with_no_client_auth(), alpn)
}

pub fn roots(pem: &[u8]) -> Result<RootCertStore, Failure> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?
        .into_iter()
        .try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}

pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let all = CertificateDer::pem_slice_iter(&tidy_pem(pem)).collect::<Result<Vec<_>, _>>()?;
    if all.is_empty() {
        Err("it holds no PEM certificate".into())
    } else {
        Ok(all)
    }
}

/// Without the byte-order mark and the indents that editors and YAML add.
pub fn tidy_pem(pem: &[u8]) -> Vec<u8> {
    let pem = String::from_utf8_lossy(pem);
    Vec::from_iter(pem.trim_start_matches('\u{feff}').lines().map(str::trim))
        .join("\n")
        .into_bytes()
}

/// Peers and native clients ask for the cluster's name. Anyone else is shown the operator's certificate.
#[derive(Debug)]
struct Certificates {
    cluster: Arc<CertifiedKey>,
    public: Option<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(
            self.public
                .as_ref()
                .filter(|_| hello.server_name() != Some(SERVER_NAME))
                .unwrap_or(&self.cluster)
                .clone(),
        )
    }
}

fn node_tls(
    secret: &Secret,
    public: Option<Arc<CertifiedKey>>,
) -> Result<(quinn::ServerConfig, ClientConfig), Failure> {
    let own = secret.credentials()?;
    let mut roots = RootCertStore::empty();
    roots.add(own.authority)?;
    let chain = vec![own.certificate];

    let cluster = CertifiedKey::from_der(chain.clone(), own.key.clone_key(), &provider())?.into();

    // Clients have no certificate. Whoever claims to be a peer is asked for one after the handshake.
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider());
    let mut tls = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier.allow_unauthenticated().build()?)
        .with_cert_resolver(Arc::new(Certificates { cluster, public }));
    tls.alpn_protocols = vec![PEER_ALPN.into(), NATIVE_ALPN.into(), HTTP3_ALPN.into()];
    tls.send_tls13_tickets = 0;
    let mut server = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    server.transport_config(Arc::new(transport()));

    Ok((
        server,
        dialing(
            client_tls(roots)?.with_client_auth_cert(chain, own.key)?,
            PEER_ALPN,
        )?,
    ))
}

fn client_tls(
    roots: RootCertStore,
) -> Result<
    rustls::ConfigBuilder<rustls::ClientConfig, rustls::client::WantsClientCert>,
    rustls::Error,
> {
    let builder = rustls::ClientConfig::builder_with_provider(provider());
    Ok(builder
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots))
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds quickly with a C compiler alone"
)]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn dialing(mut tls: rustls::ClientConfig, alpn: &[u8]) -> Result<ClientConfig, Failure> {
    tls.alpn_protocols = vec![alpn.into()];
    let mut transport = transport();
    transport
        .keep_alive_interval(Some(Duration::from_secs(8)))
        .max_concurrent_bidi_streams(0u8.into());
    let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    config.transport_config(Arc::new(transport));
    Ok(config)
}

fn transport() -> TransportConfig {
    let mut discovery = quinn::MtuDiscoveryConfig::default();
    discovery.upper_bound(MAX_PACKET);
    // Ten packets, as usual, but of the largest size. One MTU probe fills the default window, and quinn
    // never sends a close that finds the window full.
    let mut congestion = quinn::congestion::CubicConfig::default();
    congestion.initial_window(10 * u64::from(MAX_PACKET));
    // There is room for every large stream to be stalled and for the small frames still to flow.
    let range = (LARGE_STREAMS + 2) * STREAM_WINDOW;
    let mut config = TransportConfig::default();
    config
        .max_concurrent_uni_streams(LARGE_STREAMS.into())
        .max_concurrent_bidi_streams(256u16.into())
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(range.into())
        .send_window(range.into())
        .datagram_receive_buffer_size(Some(256 << 10))
        .datagram_send_buffer_size(64 << 10)
        // The default of 333 ms makes a lost first packet cost a second.
        .initial_rtt(Duration::from_millis(20))
        .congestion_controller_factory(Arc::new(congestion))
        .mtu_discovery_config(Some(discovery));
    config
}

fn endpoint_config() -> EndpointConfig {
    let mut config = EndpointConfig::default();
    config
        .max_udp_payload_size(MAX_PACKET)
        .expect("the size is one that QUIC allows");
    config
}

fn socket(address: SocketAddr) -> io::Result<Arc<dyn AsyncUdpSocket>> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // Linux grants what it can. Other systems refuse too large a size, and then the default must do.
    let _ = socket.set_recv_buffer_size(SOCKET_BUFFER);
    let _ = socket.set_send_buffer_size(SOCKET_BUFFER);
    socket.bind(&address.into())?;
    TokioRuntime.wrap_udp_socket(socket.into())
}
