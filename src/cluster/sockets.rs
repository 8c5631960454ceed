//! Where each member that advertises a name was last connected from.
//!
//! A pod that restarts keeps its name and gets a new IP address, and for a while DNS still gives the
//! old one. Its own connection tells its peers the new one. They store that, since the next to restart
//! could otherwise not find it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::view::View;
use crate::ring::NodeId;
use crate::storage::{DiskError, Store};
use crate::transport::Hello;

/// The name of the addresses among the node's metadata.
const SOCKETS: &str = "sockets";

pub struct Sockets {
    store: Arc<Store>,
    by_node: Mutex<BTreeMap<NodeId, SocketAddr>>,
}

impl Sockets {
    pub(super) fn open(store: Arc<Store>) -> Result<Self, DiskError> {
        Ok(Self {
            by_node: Mutex::new(store.metadata(SOCKETS)?.unwrap_or_default()),
            store,
        })
    }

    pub fn of(&self, node: NodeId) -> Option<SocketAddr> {
        self.by_node.lock().get(&node).copied()
    }

    /// Records the other end of a connection with a member.
    pub fn record(&self, view: &View, peer: &Hello, socket: SocketAddr) {
        let has_name = peer.address.parse::<SocketAddr>().is_err();
        let mut by_node = self.by_node.lock();
        let before = if has_name {
            by_node.insert(peer.node, socket)
        } else {
            by_node.remove(&peer.node)
        };
        if before != has_name.then_some(socket) {
            // The peer may have joined in a config that this node has yet to see.
            by_node.retain(|node, _| *node == peer.node || view.members.contains_key(node));
            self.store.set_metadata(SOCKETS, &*by_node);
        }
    }
}
