//! The real network: QUIC, with mutual TLS from the cluster secret.
//!
//! A node dials each peer that it has something to ask, and answers on the connections that others
//! dialed. So two nodes that talk to each other have two connections. Calls and replies are the
//! frames of [`crate::quic`], and SWIM uses datagrams. Clients dial the same port, and ALPN tells
//! them apart.
//!
//! A connection is opened on demand. For example, the first call to a peer creates a link, and
//! waits in its queue while the link dials and both sides greet. If the greeting shows another
//! cluster or another node than expected, the call fails unsent, and the next call dials again.
//!
//! | File | Job |
//! |---|---|
//! | `network` | The port: finds the link for a call, and accepts peers and clients |
//! | `link` | The connection that this node dials to one peer |
//! | `peer` | The greeting, and answering a peer's calls |
//! | `callers` | The connections that peers have dialed, for when the secret changes |

mod callers;
mod link;
mod network;
mod peer;
#[cfg(test)]
mod tests;

pub use network::QuicNetwork;
