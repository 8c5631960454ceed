//! The UDP socket, and the settings of QUIC that clients and nodes share.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{
    AsyncUdpSocket, ClientConfig, Endpoint, EndpointConfig, Runtime, TokioRuntime, TransportConfig,
};
use socket2::{Domain, Socket, Type};

use super::tls::{self, SetupError};

// One port serves three protocols, which ALPN tells apart.
pub const PEER_ALPN: &[u8] = b"ringkv-peer";
pub const NATIVE_ALPN: &[u8] = b"ringkv/1";
pub const HTTP3_ALPN: &[u8] = b"h3";

/// quinn hands the kernel ten packets at once, and together they must fit in 64 KiB.
const MAX_PACKET: u16 = 6500;
/// The default drops packets under load. Linux grants at most `net.core.rmem_max` and `wmem_max`.
const SOCKET_BUFFER: usize = 8 << 20;
/// How many bytes one stream may have in flight.
const STREAM_WINDOW: u32 = 2 << 20;
/// How many large frames one connection carries at once in each direction.
const LARGE_STREAMS: u32 = 16;
/// Well within the 30 s after which QUIC closes an idle connection.
const KEEP_ALIVE: Duration = Duration::from_secs(8);

/// An endpoint that only dials.
pub fn for_client(address: SocketAddr) -> io::Result<Endpoint> {
    let socket = bind_socket(address)?;
    Endpoint::new_with_abstract_socket(endpoint_config(), None, socket, Arc::new(TokioRuntime))
}

/// The settings for a client that trusts the certificates in `pem`, and has none of its own.
pub fn client_config(pem: &[u8], alpn: &[u8]) -> Result<ClientConfig, SetupError> {
    let tls = tls::client_builder(tls::roots(pem)?)?.with_no_client_auth();
    dial_config(tls, alpn)
}

/// The settings of the side that dials, which keeps the connection alive and opens its main stream.
pub(super) fn dial_config(
    mut tls: rustls::ClientConfig,
    alpn: &[u8],
) -> Result<ClientConfig, SetupError> {
    tls.alpn_protocols = vec![alpn.into()];
    let mut transport = transport_config();
    transport
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_concurrent_bidi_streams(0u8.into());

    let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    config.transport_config(Arc::new(transport));
    Ok(config)
}

pub(super) fn transport_config() -> TransportConfig {
    let mut discovery = quinn::MtuDiscoveryConfig::default();
    discovery.upper_bound(MAX_PACKET);

    // The initial window is the usual ten packets, but of the largest size. A single MTU probe
    // would fill the default window, and quinn never sends a close while the window is full.
    let mut congestion = quinn::congestion::CubicConfig::default();
    congestion.initial_window(10 * u64::from(MAX_PACKET));

    // Small frames must still flow when every large stream has stalled with a full window.
    let connection_window = (LARGE_STREAMS + 2) * STREAM_WINDOW;

    let mut config = TransportConfig::default();
    config
        .max_concurrent_uni_streams(LARGE_STREAMS.into())
        .max_concurrent_bidi_streams(256u16.into())
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(connection_window.into())
        .send_window(connection_window.into())
        .datagram_receive_buffer_size(Some(256 << 10))
        .datagram_send_buffer_size(64 << 10)
        // The default of 333 ms makes a lost first packet cost a second.
        .initial_rtt(Duration::from_millis(20))
        .congestion_controller_factory(Arc::new(congestion))
        .mtu_discovery_config(Some(discovery));
    config
}

pub(super) fn endpoint_config() -> EndpointConfig {
    let mut config = EndpointConfig::default();
    config
        .max_udp_payload_size(MAX_PACKET)
        .expect("the size is one that QUIC allows");
    config
}

pub(super) fn bind_socket(address: SocketAddr) -> io::Result<Arc<dyn AsyncUdpSocket>> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // Linux grants what it can. Other systems refuse too large a size, and then the default must
    // do.
    let _ = socket.set_recv_buffer_size(SOCKET_BUFFER);
    let _ = socket.set_send_buffer_size(SOCKET_BUFFER);
    socket.bind(&address.into())?;
    TokioRuntime.wrap_udp_socket(socket.into())
}
