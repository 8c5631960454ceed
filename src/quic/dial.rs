//! From `host:port` to a connection, or to an error that names the cause.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::select_ok;
use quinn::{ConnectError, Connecting, Connection, ConnectionError, TransportErrorCode};
use rustls::AlertDescription;

use super::NetError;

/// For the name lookup, the handshake and the greetings together.
pub const DIAL_TIMEOUT: Duration = Duration::from_secs(3);

/// How many of a name's addresses are dialed at once.
const MAX_ATTEMPTS: usize = 4;

/// The distinct addresses of a `host:port`, in order.
pub async fn resolve(address: &str) -> Result<Vec<SocketAddr>, NetError> {
    let mut found: Vec<_> = tokio::net::lookup_host(address)
        .await
        .map_err(|error| NetError::NotSent(format!("cannot resolve {address:?}: {error}")))?
        .collect();
    found.sort();
    found.dedup();
    Ok(found)
}

/// Connects to whichever of the name's first few addresses answers first.
///
/// If the certificate there is from another authority, the error is the address followed by
/// `untrusted`.
pub async fn connect(
    address: &str,
    untrusted: &str,
    start: impl Fn(SocketAddr) -> Result<Connecting, ConnectError>,
) -> Result<Connection, NetError> {
    let found = resolve(address).await?;
    let attempts: Vec<_> = found
        .into_iter()
        .filter_map(|to| start(to).ok())
        .take(MAX_ATTEMPTS)
        .collect();
    if attempts.is_empty() {
        let why =
            "its port is 0, or its host is unspecified or of an IP version that this socket lacks";
        return Err(NetError::NotSent(format!("cannot dial {address}: {why}")));
    }
    select_ok(attempts)
        .await
        .map(|(connection, _)| connection)
        .map_err(|error| explain(address, untrusted, &error))
}

/// Gives up on `dialing` after [`DIAL_TIMEOUT`].
pub async fn with_timeout<T>(
    address: &str,
    dialing: impl Future<Output = Result<T, NetError>>,
) -> Result<T, NetError> {
    let silent = |_| NetError::NotSent(format!("{address} does not answer on UDP"));
    tokio::time::timeout(DIAL_TIMEOUT, dialing)
        .await
        .map_err(silent)?
}

/// Tells a handshake that can never succeed from one that may on another try.
fn explain(address: &str, untrusted: &str, error: &ConnectionError) -> NetError {
    let is_alert = |code, alert: AlertDescription| code == TransportErrorCode::crypto(alert.into());
    match error {
        // Our own TLS raised the alert, over a certificate that the cluster's authority did not
        // sign.
        ConnectionError::TransportError(ours)
            if is_alert(ours.code, AlertDescription::DecryptError)
                || is_alert(ours.code, AlertDescription::UnknownCA) =>
        {
            NetError::HandshakeMismatch(format!("{address} {untrusted}"))
        }
        ConnectionError::ConnectionClosed(theirs)
            if is_alert(theirs.error_code, AlertDescription::NoApplicationProtocol) =>
        {
            NetError::HandshakeMismatch(format!(
                "{address} speaks QUIC, but not this protocol of ringkv"
            ))
        }
        _ => NetError::NotSent(format!("cannot connect to {address}: {error}")),
    }
}
