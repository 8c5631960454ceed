//! The real network: QUIC, with mutual TLS from the cluster secret.
//!
//! A node dials each peer that it has something to ask, and answers on the connections that others
//! dialed. Small calls and their replies are frames on one long-lived stream, large ones get a stream
//! each, and SWIM uses datagrams. Native clients use the same frames on the same port.
//!
//! A failed call is "not sent" exactly if none of its bytes was handed to QUIC. Callers rely on that
//! to resend writes, so everything else is "lost", even where the peer cannot have seen it.

mod link;
mod network;
mod peer;
#[cfg(test)]
mod tests;

pub use network::QuicNetwork;
