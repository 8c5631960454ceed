//! The cluster config: the one small thing that all nodes must agree on.
//!
//! It lists the members, the ring, the namespaces and the tokens, and is numbered by epoch. A ring change takes
//! two epochs. The first sets `next` beside `ring`: requests then need their quorum in both, while the
//! new replicas pull their data. The second makes `next` the ring. No request can fall between the
//! two, because any quorum of the first epoch meets any quorum of the epochs on either side.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Namespace, TokenHash};
use crate::protocol::DEFAULT_NAMESPACE;
use crate::protocol::{Library, NamespaceId, Partition, Storage, Token};
use crate::ring::{ClusterId, NodeId, ReplicaSet, Ring, RingMember};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterConfig {
    pub cluster: ClusterId,
    pub epoch: u64,
    /// The epoch in which `ring`, `next` or the set of namespaces last changed. Replicas refuse requests
    /// made for an older one.
    pub ring_epoch: u64,
    pub members: BTreeMap<NodeId, Member>,
    pub ring: Arc<Ring>,
    /// Which of the cluster's successive rings `ring` is.
    pub ring_id: RingId,
    /// The ring that a change under way leads to.
    pub next: Option<Arc<Ring>>,
    pub namespaces: BTreeMap<String, Namespace>,
    /// How many namespaces were ever created, and so the id of the next.
    pub created_namespaces: u32,
    pub tokens: BTreeMap<TokenHash, Arc<Token>>,
    pub libraries: BTreeMap<String, Arc<Library>>,
    /// A cluster founded by `--bootstrap-expect` serves nothing until its ring has this many nodes.
    pub expected_nodes: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingId {
    /// How many changes were finished before it.
    pub number: u64,
    /// The ring epoch in which it was `next`.
    pub planned_in: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub zone: Option<String>,
    pub weight: u32,
    /// Its last known QUIC address. Gossip may know a newer one.
    pub address: Arc<str>,
    pub state: MemberState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberState {
    /// In `next` only. It may take over the very partitions of a member that is gone.
    Joining {
        replaces: Option<NodeId>,
    },
    Active,
    /// Stays a member until it has handed everything over.
    Leaving,
    /// Declared dead for good. Nobody talks to it or waits for it.
    Gone,
}

/// One namespace's part of one partition: the unit of placement and of repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard {
    pub namespace: NamespaceId,
    pub partition: Partition,
}

impl Member {
    pub fn ring_member(&self, node: NodeId) -> RingMember {
        RingMember {
            node,
            zone: self.zone.clone(),
            weight: self.weight,
        }
    }
}

impl ClusterConfig {
    /// A cluster of one.
    pub fn bootstrap(
        cluster: ClusterId,
        node: NodeId,
        founder: Member,
        partitions: u32,
        n: u8,
    ) -> Self {
        Self {
            cluster,
            epoch: 1,
            ring_epoch: 1,
            ring: Arc::new(Ring::bootstrap(partitions, founder.ring_member(node))),
            ring_id: RingId {
                number: 0,
                planned_in: 1,
            },
            next: None,
            members: BTreeMap::from([(
                node,
                Member {
                    state: MemberState::Active,
                    ..founder
                },
            )]),
            namespaces: BTreeMap::from([(
                DEFAULT_NAMESPACE.to_owned(),
                Namespace::new(NamespaceId(0), n),
            )]),
            created_namespaces: 1,
            tokens: BTreeMap::new(),
            libraries: BTreeMap::new(),
            expected_nodes: 0,
        }
    }

    pub fn hash(&self) -> u64 {
        xxh3_64(&rmp_serde::to_vec(self).expect("a document encodes into memory"))
    }

    /// Whether no change is under way or waiting.
    pub fn is_settled(&self) -> bool {
        self.next.is_none()
            && self.expected_nodes == 0
            && self
                .members
                .values()
                .all(|member| member.state == MemberState::Active)
    }

    /// Whether the node is a member that has not been declared gone.
    pub fn is_present(&self, node: NodeId) -> bool {
        self.members
            .get(&node)
            .is_some_and(|member| member.state != MemberState::Gone)
    }

    pub fn present(&self) -> impl Iterator<Item = NodeId> {
        self.members
            .keys()
            .copied()
            .filter(|&node| self.is_present(node))
    }

    /// Those who decide the next epoch. A joiner votes only once it is in the ring.
    pub fn voters(&self) -> Vec<NodeId> {
        self.present()
            .filter(|&node| self.ring.contains(node))
            .collect()
    }

    /// While a node replaces a gone one of its name, the name means the new node.
    pub fn node_named(&self, name: &str) -> Option<NodeId> {
        let namesakes = self
            .members
            .iter()
            .filter(|(_, member)| member.name == name);
        namesakes
            .min_by_key(|(_, member)| member.state == MemberState::Gone)
            .map(|(&node, _)| node)
    }

    pub fn name_of(&self, node: NodeId) -> String {
        self.members
            .get(&node)
            .map_or_else(|| node.to_string(), |member| member.name.clone())
    }

    /// The names, as a list for a message.
    pub fn names_of(&self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        let mut names: Vec<_> = nodes.into_iter().map(|node| self.name_of(node)).collect();
        names.sort();
        names.dedup();
        names.join(", ")
    }

    /// N of namespace `default`, for which the planner balances.
    pub fn replication_factor(&self) -> usize {
        self.namespaces
            .get(DEFAULT_NAMESPACE)
            .map_or(1, |namespace| namespace.n.into())
    }

    pub fn namespace(&self, id: NamespaceId) -> Option<&Namespace> {
        self.namespaces
            .values()
            .find(|namespace| namespace.id == id)
    }

    pub fn shard_of(&self, namespace: NamespaceId, key: &[u8]) -> Shard {
        Shard {
            namespace,
            partition: Partition::of(namespace, key, self.ring.partitions()),
        }
    }

    /// Every shard that is kept on disk, with its replicas.
    pub fn shards(&self) -> impl Iterator<Item = (Shard, ReplicaSet<'_>)> {
        self.namespaces
            .values()
            .filter(|namespace| namespace.storage == Storage::Disk)
            .flat_map(move |namespace| {
                (0..self.ring.partitions()).map(move |index| {
                    let partition = Partition(index as u16);
                    (
                        Shard {
                            namespace: namespace.id,
                            partition,
                        },
                        self.replicas_for(partition, namespace.n),
                    )
                })
            })
    }

    /// `None` for a shard that the cluster does not have.
    pub fn replicas(&self, shard: Shard) -> Option<ReplicaSet<'_>> {
        let namespace = self.namespace(shard.namespace)?;
        (u32::from(shard.partition.0) < self.ring.partitions())
            .then(|| self.replicas_for(shard.partition, namespace.n))
    }

    fn replicas_for(&self, partition: Partition, n: u8) -> ReplicaSet<'_> {
        let next = self
            .next
            .as_ref()
            .map(|ring| ring.replicas(partition, n.into()));
        ReplicaSet {
            current: self.ring.replicas(partition, n.into()),
            next,
        }
    }
}
