//! One version of the cluster config, with a link to each other member.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::link::{Link, OVERDUE, OpenForward};
use crate::config::{ClusterConfig, Member, Namespace, Shard};
use crate::protocol::{QuorumSetting, RegionalQuorum};
use crate::ring::{NodeId, QuorumRule, RegionId, ReplicaSet};
use crate::transport::{Call, ConfigVersion, Fence, PeerRequest};
use crate::{Code, Error};

/// A piece of work takes one view and keeps it, so that it sees one ring throughout.
pub struct View {
    pub config: Arc<ClusterConfig>,
    pub config_version: ConfigVersion,
    pub me: NodeId,
    /// This node's.
    pub region: RegionId,
    has_regions: bool,
    links: BTreeMap<NodeId, Arc<Link>>,
    /// The nodes that have called with another config of the same epoch.
    forked: Mutex<BTreeSet<NodeId>>,
}

impl View {
    pub(super) fn new(me: NodeId, config: Arc<ClusterConfig>, previous: Option<&View>) -> Self {
        // Links outlive a view, since what they know of liveness still holds.
        let link = |node: NodeId| {
            let address = &config.members[&node].address;
            let Some((previous, link)) = previous.and_then(|view| Some((view, view.link(node)?)))
            else {
                return Arc::new(Link::new(node, address.clone()));
            };
            if previous.members[&node].address != *address && link.is_down() {
                link.move_to(address);
            }
            link.clone()
        };
        let links = config
            .present()
            .filter(|&node| node != me)
            .map(|node| (node, link(node)))
            .collect();
        Self {
            config_version: ConfigVersion {
                epoch: config.epoch,
                hash: config.hash(),
            },
            region: RegionId::of(config.members.get(&me).map_or("", Member::region)),
            has_regions: config.regions().len() > 1,
            config,
            me,
            links,
            forked: Mutex::default(),
        }
    }

    /// A call from this node, with this view's config version.
    pub fn call(&self, fence: Fence, request: PeerRequest) -> Call {
        Call {
            config_version: self.config_version,
            fence,
            request,
        }
    }

    /// The member that an operator means by this name.
    pub fn find(&self, name: &str) -> Result<NodeId, Error> {
        self.node_named(name).ok_or_else(|| {
            let members = self.names_of(self.members.keys().copied());
            let detail = format!("no member is named {name:?}; the members are {members}");
            Error::new(Code::UnknownNode, detail)
        })
    }

    /// The other members, apart from those that are gone.
    pub fn peers(&self) -> impl Iterator<Item = NodeId> {
        self.links.keys().copied()
    }

    /// The shards of which both this node and the peer are current replicas.
    pub fn shared_with(&self, peer: NodeId) -> impl Iterator<Item = Shard> {
        let shared = self
            .shards()
            .filter(move |(_, replicas)| self.are_both_in(*replicas, peer));
        shared.map(|(shard, _)| shard)
    }

    /// The shards of a namespace of which this node is a replica, in either ring.
    pub fn own_shards(&self, namespace: &Namespace) -> Vec<Shard> {
        let own = self
            .shards_of(namespace)
            .filter(|(_, replicas)| replicas.contains(self.me));
        own.map(|(shard, _)| shard).collect()
    }

    pub fn shares(&self, shard: Shard, peer: NodeId) -> bool {
        self.replicas(shard)
            .is_some_and(|replicas| self.are_both_in(replicas, peer))
    }

    /// Whether this node and the peer are both among the current replicas.
    pub fn are_both_in(&self, replicas: ReplicaSet, peer: NodeId) -> bool {
        replicas.current.contains(&self.me) && replicas.current.contains(&peer)
    }

    /// The peers with which this node shares any shard.
    pub fn partners(&self) -> BTreeSet<NodeId> {
        let own = self
            .replica_sets()
            .filter(|replicas| replicas.current.contains(&self.me));
        own.flat_map(|replicas| replicas.current)
            .copied()
            .filter(|node| self.links.contains_key(node))
            .collect()
    }

    /// Whether the peer has called this node since it started.
    pub fn has_called(&self, peer: NodeId) -> bool {
        self.link(peer).is_some_and(|link| link.has_called())
    }

    /// Why no handshake with the peer can succeed, as when it has another secret.
    pub fn mismatch(&self, peer: NodeId) -> Option<String> {
        self.link(peer)?.mismatch()
    }

    /// Whether it has said that it stops, and has not been found running since.
    pub fn has_stopped(&self, node: NodeId) -> bool {
        self.link(node).is_some_and(|link| link.has_stopped())
    }

    /// Has the node wait for an answer to be heard before it stops. `None` if it is too late for that.
    pub fn open_forward(&self, node: NodeId) -> Option<OpenForward<'_>> {
        self.link(node)?.open_forward()
    }

    /// Whether neither SWIM, nor this node's own calls, nor the node itself say that it is down.
    pub fn is_alive(&self, node: NodeId) -> bool {
        node == self.me || self.link(node).is_some_and(|link| !link.is_down())
    }

    /// Whether a call to it would be tried. A node that SWIM suspects still gets its chance.
    pub fn is_reachable(&self, node: NodeId) -> bool {
        node == self.me || self.link(node).is_some_and(|link| !link.is_unreachable())
    }

    /// Whether it is alive and not overdue, and so likely to answer soon.
    pub fn is_prompt(&self, node: NodeId, now: Instant) -> bool {
        self.is_alive(node) && self.silence(node, now) < OVERDUE
    }

    /// Whether conditional writes get tickets. Two members have no agreed time, and theirs would miss their windows.
    pub fn uses_tickets(&self) -> bool {
        !self.level.is_first() && self.members.len() != 2
    }

    /// For how long the node has owed a reply, beyond the link's round trip.
    pub fn silence(&self, node: NodeId, now: Instant) -> Duration {
        self.link(node)
            .map_or(Duration::ZERO, |link| link.silence(now))
    }

    /// Where the member was last seen.
    pub fn address_of(&self, node: NodeId) -> Option<Arc<str>> {
        let listed = || self.members.get(&node).map(|member| member.address.clone());
        self.link(node).map(|link| link.address()).or_else(listed)
    }

    /// The nodes that are known to have another config of the same epoch.
    pub fn forked_peers(&self) -> BTreeSet<NodeId> {
        self.forked.lock().clone()
    }

    #[cold]
    pub(super) fn note_fork(&self, peer: NodeId) {
        if self.forked.lock().insert(peer) {
            tracing::error!(
                epoch = self.epoch,
                peer = self.name_of(peer),
                "two cluster configs have one epoch; a voter's disk was restored from a copy"
            );
        }
    }

    pub(super) fn link(&self, node: NodeId) -> Option<&Arc<Link>> {
        self.links.get(&node)
    }

    pub(super) fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.links.values()
    }
}

/// Distances.
impl View {
    /// Whether the members are in more than one region.
    pub fn has_regions(&self) -> bool {
        self.has_regions
    }

    /// Whether the node is in another region.
    #[inline]
    pub fn is_far(&self, node: NodeId) -> bool {
        let is_elsewhere = |it: &Member| RegionId::of(it.region()) != self.region;
        self.has_regions && self.members.get(&node).is_some_and(is_elsewhere)
    }

    /// Zero until it has been measured.
    pub fn round_trip(&self, node: NodeId) -> Duration {
        self.link(node)
            .map_or(Duration::ZERO, |link| link.round_trip())
    }

    /// The round trip to the farthest of a shard's replicas.
    pub fn round_trip_to(&self, shard: Shard) -> Duration {
        let replicas = self.replicas(shard).into_iter().flat_map(ReplicaSet::all);
        replicas
            .map(|it| self.round_trip(it))
            .max()
            .unwrap_or_default()
    }

    /// What a quorum asks of a request that this node coordinates.
    #[inline]
    pub fn rule_for(&self, namespace: &Namespace, quorum: QuorumSetting) -> QuorumRule {
        match quorum {
            QuorumSetting::Overall(quorum) => quorum.into(),
            QuorumSetting::Regional(_) if self.level.is_first() => QuorumRule::Majority,
            QuorumSetting::Regional(RegionalQuorum::Local) if self.spans_regions(namespace) => {
                QuorumRule::Local(self.region)
            }
            // In one region this is a majority, and it still includes the local one if another is added meanwhile.
            QuorumSetting::Regional(_) => QuorumRule::Each,
        }
    }
}

impl Deref for View {
    type Target = ClusterConfig;

    fn deref(&self) -> &ClusterConfig {
        &self.config
    }
}
