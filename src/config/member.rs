//! A member of the cluster, and the states between joining and leaving.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ring::{DEFAULT_REGION, NodeId, RingMember};

/// What the config says about one node. Whether it is up is no part of that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub zone: Option<String>,
    pub weight: u32,
    /// Its last known QUIC address. Gossip may know a newer one.
    pub address: Arc<str>,
    pub state: MemberState,
    /// It never changes. `None` stands for the default region, which is the only one at level 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberState {
    /// In the next ring only.
    Joining {
        /// The gone member whose partitions it takes over.
        replaces: Option<NodeId>,
    },
    Active,
    /// Left out of the next ring. It stays a member until it has handed all its data over.
    Leaving,
    /// Declared dead for good. Nobody talks to it or waits for it.
    Gone,
}

impl Member {
    pub fn region(&self) -> &str {
        self.region.as_deref().unwrap_or(DEFAULT_REGION)
    }

    /// What placement needs to know about it.
    pub fn ring_member(&self, node: NodeId) -> RingMember {
        RingMember {
            node,
            zone: self.zone.clone(),
            weight: self.weight,
        }
    }
}
