//! The network as a node sees it: calls that are answered, and datagrams that are not.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Call, Reply};
use crate::config::Level;
use crate::quic::NetError;
use crate::ring::{ClusterId, NodeId};

/// Who is at the other end of a connection. Each side sends one before anything else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// `None` until the node has founded or joined a cluster.
    pub cluster: Option<ClusterId>,
    pub node: NodeId,
    /// Where the sender can be reached now, as `host:port`.
    pub address: Arc<str>,
    /// The highest level that the sender can read.
    #[serde(default, skip_serializing_if = "Level::is_first")]
    pub highest_level: Level,
    /// The level of the sender's cluster, which a node that it calls must be able to read.
    #[serde(default, skip_serializing_if = "Level::is_first")]
    pub level: Level,
}

/// Where a message goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    /// The node that must be found there. `None` takes whoever answers, as for a seed.
    pub node: Option<NodeId>,
    /// `host:port`. A name is resolved anew for each connection.
    pub address: Arc<str>,
}

/// Carries messages to other nodes. Calls may overtake each other, and none is resent.
pub trait Network: Send + Sync + 'static {
    /// Starts passing on what arrives. It is called once, before anything is sent.
    fn listen(&self, inbox: Arc<dyn Inbox>);

    /// Queues the call at once, whether or not the future is polled. The future has no deadline of
    /// its own, and dropping it does not take the call back.
    fn call(&self, to: &Target, call: &Call) -> BoxFuture<'static, Result<Reply, NetError>>;

    /// Sends at most [`MAX_DATAGRAM`] bytes, or loses them.
    fn datagram(&self, to: &Target, bytes: Bytes);

    /// Fails every open call to the node and drops its connections. The next call dials again.
    fn disconnect(&self, node: NodeId);

    /// How long a packet takes there and back. `None` if there is no connection to tell.
    fn round_trip(&self, _to: &Target) -> Option<Duration> {
        None
    }

    /// Every address that a seed's `host:port` stands for now.
    fn resolve(&self, address: &str) -> BoxFuture<'static, Result<Vec<Arc<str>>, NetError>>;
}

/// A QUIC path starts with room for 1,162 bytes in a datagram.
pub const MAX_DATAGRAM: usize = 1100;

/// The node, as the network sees it.
pub trait Inbox: Send + Sync + 'static {
    /// This node's greeting, asked for anew for each connection.
    fn hello(&self) -> Hello;

    /// The future must be run to its end even if the caller goes away.
    fn call(self: Arc<Self>, from: Arc<Hello>, call: Call) -> BoxFuture<'static, Reply>;

    fn datagram(&self, from: &Hello, bytes: Bytes);

    /// A peer has greeted from this address, on a connection that either side dialed.
    fn met(&self, _peer: &Hello, _socket: SocketAddr) {}

    /// Where to dial a peer whose name does not lead to it.
    fn last_met_at(&self, _peer: NodeId) -> Option<SocketAddr> {
        None
    }
}

impl Hello {
    /// Decides whether to talk to `other`. Both ends check; the caller also names whom it expects.
    pub fn admits(&self, other: &Hello, expected: Option<NodeId>) -> Result<(), NetError> {
        let address = &other.address;
        if let (Some(ours), Some(theirs)) = (self.cluster, other.cluster)
            && ours != theirs
        {
            return Err(NetError::HandshakeMismatch(format!(
                "{address} belongs to another cluster ({theirs}, not {ours})"
            )));
        }
        match expected {
            Some(node) if node != other.node => Err(NetError::HandshakeMismatch(format!(
                "{address} leads to another node ({}, not {node})",
                other.node
            ))),
            _ => Ok(()),
        }
    }

    /// Decides whether to call `callee`, which must also be able to read this cluster's level. A caller
    /// that cannot is let in, so that it can be told to stop.
    pub fn may_call(&self, callee: &Hello, expected: Option<NodeId>) -> Result<(), NetError> {
        self.admits(callee, expected)?;
        if callee.highest_level < self.level {
            let theirs = callee.highest_level.0.into();
            return Err(protocol_mismatch(&callee.address, theirs, self.level));
        }
        Ok(())
    }
}

pub(super) fn protocol_mismatch(address: &str, theirs: u64, ours: Level) -> NetError {
    NetError::HandshakeMismatch(format!(
        "{address} speaks version {theirs} of the peer protocol, and this node version {ours}"
    ))
}

/// Checks the form of an address that others must dial. Its name need not resolve yet.
pub fn dialable(address: &str) -> Result<String, String> {
    let address = address.trim();
    let usable = match (address.parse::<SocketAddr>(), address.split_once(':')) {
        (Ok(socket), _) => socket.port() != 0 && !socket.ip().is_unspecified(),
        (Err(_), Some((host, port))) => {
            let is_name = host
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
            is_name && (1..=253).contains(&host.len()) && matches!(port.parse::<u16>(), Ok(1..))
        }
        (Err(_), None) => false,
    };
    usable
        .then(|| address.to_owned())
        .ok_or_else(|| format!("{address:?} is not a HOST:PORT that a peer can dial"))
}
