//! The cluster config, and what can be read from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::{Ancestry, Flush, Level, Member, MemberState, Namespace, Shard, TokenHash};
use crate::document::Index;
use crate::protocol::{DEFAULT_NAMESPACE, Library, NamespaceId, Partition, Quorum, Storage, Token};
use crate::ring::{ClusterId, NodeId, ReplicaSet, Rings};
use crate::{Code, Error};

/// What the members have agreed on for one config epoch.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct ClusterConfig {
    pub cluster: ClusterId,
    /// The config epoch, which every edit raises.
    pub epoch: u64,
    /// The config epoch in which `ring`, `next`, `flushes` or the set of namespaces last changed.
    /// Replicas refuse requests that were begun under an older one.
    pub ring_epoch: u64,
    pub members: BTreeMap<NodeId, Member>,
    pub ring: Arc<Rings>,
    pub ring_id: RingId,
    /// The ring that a change under way leads to.
    pub next: Option<Arc<Rings>>,
    pub namespaces: BTreeMap<String, Namespace>,
    /// How many namespaces were created at level 1, where that is the id of the next.
    pub created_namespaces: u32,
    pub tokens: BTreeMap<TokenHash, Arc<Token>>,
    pub libraries: BTreeMap<String, Arc<Library>>,
    /// A cluster founded by `--bootstrap-expect` serves nothing until its ring has this many nodes.
    /// Zero from then on.
    pub expected_nodes: usize,
    /// At level 1, this and the following fields have their defaults.
    #[serde(default)]
    pub level: Level,
    #[serde(default)]
    pub ancestry: Ancestry,
    #[serde(default)]
    pub flushes: BTreeMap<NamespaceId, Arc<Flush>>,
    /// By namespace, and then by name.
    #[serde(default)]
    pub indexes: BTreeMap<NamespaceId, BTreeMap<String, Arc<Index>>>,
}

/// Fields go by position. The later ones are written only up to the last that is used, so that release 1 reads a config
/// of level 1 and computes the same hash.
impl Serialize for ClusterConfig {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_used = [
            !self.level.is_first(),
            !self.ancestry.is_empty(),
            !self.flushes.is_empty(),
            !self.indexes.is_empty(),
        ];
        let count = 12
            + is_used
                .iter()
                .rposition(|&it| it)
                .map_or(0, |last| last + 1);
        let mut fields = serializer.serialize_struct("ClusterConfig", count)?;
        let mut numbers = 0..;
        macro_rules! write_fields {
            ($($name:ident),*) => { $(if numbers.next() < Some(count) {
                fields.serialize_field(stringify!($name), &self.$name)?;
            })* };
        }
        write_fields!(
            cluster,
            epoch,
            ring_epoch,
            members,
            ring,
            ring_id,
            next,
            namespaces,
            created_namespaces
        );
        write_fields!(
            tokens,
            libraries,
            expected_nodes,
            level,
            ancestry,
            flushes,
            indexes
        );
        fields.end()
    }
}

/// Tells a cluster's successive rings apart. A node that has missed some epochs learns from it
/// whether it has pulled its data for the current ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingId {
    /// How many ring changes led to this ring.
    pub number: u64,
    /// The last ring epoch in which this ring was `next`.
    pub planned_in: u64,
}

impl ClusterConfig {
    /// A forced config leaps this many epochs, so that it beats whatever others decided unheard.
    pub const FORCED_LEAP: u64 = 1000;

    /// The first config of a cluster: one member, and the namespace `default` with `n` replicas.
    pub fn bootstrap(
        cluster: ClusterId,
        node: NodeId,
        mut founder: Member,
        partitions: u32,
        n: u8,
    ) -> Self {
        founder.state = MemberState::Active;
        let ring = Rings::bootstrap(partitions, founder.region(), founder.ring_member(node));
        let default_namespace = Namespace::new(NamespaceId(0), n);
        Self {
            cluster,
            epoch: 1,
            ring_epoch: 1,
            members: BTreeMap::from([(node, founder)]),
            ring: Arc::new(ring),
            ring_id: RingId {
                number: 0,
                planned_in: 1,
            },
            next: None,
            namespaces: BTreeMap::from([(DEFAULT_NAMESPACE.to_owned(), default_namespace)]),
            created_namespaces: 1,
            tokens: BTreeMap::new(),
            libraries: BTreeMap::new(),
            expected_nodes: 0,
            level: Level::FIRST,
            ancestry: Ancestry::default(),
            flushes: BTreeMap::new(),
            indexes: BTreeMap::new(),
        }
    }

    pub fn hash(&self) -> u64 {
        xxh3_64(&rmp_serde::to_vec(self).expect("a config encodes into memory"))
    }

    /// Records the config that this one was made from.
    pub fn set_parent(&mut self, parent: &Self) {
        if !self.level.is_first() {
            self.ancestry.add(parent.epoch, parent.hash());
        }
    }

    /// Whether this is `earlier`, or was made from it in any number of steps. `None` if it cannot tell.
    pub fn descends_from(&self, earlier: &Self) -> Option<bool> {
        if self.epoch <= earlier.epoch {
            return Some(self == earlier);
        }
        self.ancestry.includes(earlier.epoch, earlier.hash())
    }

    /// Whether no ring change is under way, and no member is yet to join or leave.
    pub fn is_settled(&self) -> bool {
        let is_active = |member: &Member| member.state == MemberState::Active;
        self.next.is_none() && self.expected_nodes == 0 && self.members.values().all(is_active)
    }

    /// Whether the node is a member that has not been declared gone. It may be down.
    pub fn is_present(&self, node: NodeId) -> bool {
        self.members
            .get(&node)
            .is_some_and(|member| member.state != MemberState::Gone)
    }

    /// The members that have not been declared gone.
    pub fn present(&self) -> impl Iterator<Item = NodeId> {
        self.members
            .keys()
            .copied()
            .filter(|&node| self.is_present(node))
    }

    /// The members that decide the next config. A joiner or a leaver votes only while it is in the
    /// ring, unless nobody else is left.
    pub fn voters(&self) -> Vec<NodeId> {
        let is_ring_gone = self.is_ring_gone();
        self.present()
            .filter(|&node| is_ring_gone || self.ring.contains(node))
            .collect()
    }

    /// Whether every node of the current ring was removed by force.
    pub fn is_ring_gone(&self) -> bool {
        !self.present().any(|node| self.ring.contains(node))
    }

    /// Whether the founder is alone, and the ring is the one that it founded.
    pub fn is_founder_alone(&self) -> bool {
        self.members.len() == 1 && self.ring_id.number == 0
    }

    /// Whether this is the config of a lone founder, and `other` shows that the ring has changed
    /// since. A founder that still has it was restored from a snapshot, and any epochs that it has
    /// decided alone count for nothing.
    pub fn is_outgrown_by(&self, other: &Self) -> bool {
        self.is_founder_alone() && other.ring_id.number > 0
    }

    /// Whether a node that has `other` must take this config in its place.
    pub fn supersedes(&self, other: &Self) -> bool {
        let is_later = self.epoch > other.epoch && !self.is_outgrown_by(other);
        self.cluster == other.cluster && (is_later || other.is_outgrown_by(self))
    }

    /// While a node replaces a gone one of the same name, the name means the new node.
    pub fn node_named(&self, name: &str) -> Option<NodeId> {
        self.members
            .iter()
            .filter(|(_, member)| member.name == name)
            .min_by_key(|(_, member)| member.state == MemberState::Gone)
            .map(|(&node, _)| node)
    }

    /// The member's name, or the id of a node that is no member.
    pub fn name_of(&self, node: NodeId) -> String {
        match self.members.get(&node) {
            Some(member) => member.name.clone(),
            None => node.to_string(),
        }
    }

    /// The names, as a list for a message.
    pub fn names_of(&self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        let mut names: Vec<_> = nodes.into_iter().map(|node| self.name_of(node)).collect();
        names.sort();
        names.dedup();
        names.join(", ")
    }

    /// The N of namespace `default`.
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

    /// The namespace that a client has named.
    pub fn find_namespace(&self, name: &str) -> Result<&Namespace, Error> {
        self.namespaces.get(name).ok_or_else(|| {
            let shortened: String = name.chars().take(64).collect();
            let detail = format!("there is no namespace {shortened:?}");
            Error::new(Code::UnknownNamespace, detail)
        })
    }

    pub fn index(&self, namespace: NamespaceId, name: &str) -> Option<&Arc<Index>> {
        self.indexes.get(&namespace)?.get(name)
    }

    /// The index that a client has named.
    pub fn find_index(&self, namespace: NamespaceId, name: &str) -> Result<&Arc<Index>, Error> {
        let detail = || format!("the namespace has no index `{name:.64}`");
        self.index(namespace, name)
            .ok_or_else(|| Error::new(Code::UnknownIndex, detail()))
    }

    /// The hash of the token that has this name.
    pub fn find_token(&self, name: &str) -> Result<TokenHash, Error> {
        match self.tokens.iter().find(|(_, token)| token.name == name) {
            Some((&hash, _)) => Ok(hash),
            // The error leaves the name out, since a user may have given the token itself by
            // mistake.
            None => Err(Error::new(Code::UnknownToken, "no token has that name")),
        }
    }

    pub fn shard_of(&self, namespace: NamespaceId, key: &[u8]) -> Shard {
        Shard {
            namespace,
            partition: Partition::of(namespace, key, self.ring.partitions()),
        }
    }

    /// Every shard that is kept on disk, with its replicas.
    pub fn shards(&self) -> impl Iterator<Item = (Shard, ReplicaSet<'_>)> {
        self.disk_namespaces()
            .flat_map(|namespace| self.shards_of(namespace))
    }

    pub fn shards_of(
        &self,
        namespace: &Namespace,
    ) -> impl Iterator<Item = (Shard, ReplicaSet<'_>)> + use<'_> {
        let Namespace { id, n, .. } = *namespace;
        (0..self.ring.partitions()).map(move |index| {
            let shard = Shard {
                namespace: id,
                partition: Partition(index as u16),
            };
            (shard, self.replica_set(shard, n))
        })
    }

    /// Whether the chosen nodes are a majority of the replicas of each of the namespace's shards.
    pub fn has_majorities(
        &self,
        namespace: &Namespace,
        is_chosen: impl Fn(NodeId) -> bool,
    ) -> bool {
        let mut shards = self.shards_of(namespace);
        shards.all(|(_, replicas)| replicas.have_quorum(Quorum::Majority, &is_chosen))
    }

    /// The replicas of every shard on disk. Namespaces with the same layouts have the same, and
    /// those come only once.
    pub fn replica_sets(&self) -> impl Iterator<Item = ReplicaSet<'_>> {
        let distinct = self.disk_namespaces().map(|it| (self.placement_of(it), it));
        let shards = BTreeMap::from_iter(distinct)
            .into_values()
            .flat_map(|namespace| self.shards_of(namespace));
        shards.map(|(_, replicas)| replicas)
    }

    pub fn disk_namespaces(&self) -> impl Iterator<Item = &Namespace> {
        let namespaces = self.namespaces.values();
        namespaces.filter(|namespace| namespace.storage == Storage::Disk)
    }

    /// `None` for a shard that the cluster does not have.
    pub fn replicas(&self, shard: Shard) -> Option<ReplicaSet<'_>> {
        Some(self.replica_set(shard, self.replica_count(shard)?))
    }

    /// The shard's N. It takes a search of the namespaces.
    pub fn replica_count(&self, shard: Shard) -> Option<u8> {
        let namespace = self.namespace(shard.namespace)?;
        let exists = u32::from(shard.partition.0) < self.ring.partitions();
        exists.then_some(namespace.n)
    }

    #[inline]
    pub fn replica_set(&self, shard: Shard, n: u8) -> ReplicaSet<'_> {
        let Shard {
            namespace,
            partition,
        } = shard;
        ReplicaSet {
            current: self.ring.replicas(namespace, partition, n),
            next: self
                .next
                .as_ref()
                .map(|next| next.replicas(namespace, partition, n)),
        }
    }
}
