//! The ring: the owner of each partition, and the replicas that follow from the owners.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::preference_list::PreferenceList;
use super::window::ReplicaWindow;
use super::{MAX_REPLICAS, MAX_WEIGHT, NodeId, RingMember, member};
use crate::protocol::{MAX_PARTITIONS, Partition};

/// The nodes of one region, and the owner of each partition.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "UncheckedRing")]
pub struct Ring {
    /// Sorted by node, and never empty.
    members: Vec<RingMember>,
    /// For each partition, an index into `members`.
    owners: Vec<usize>,
    /// The start of each partition's preference list, in rows of equal length. It is computed once,
    /// so that a request needs only a look-up.
    #[serde(skip)]
    replicas: Arc<[NodeId]>,
}

impl Ring {
    /// The ring of a new cluster's first node. The partition count and the weight are clamped.
    pub fn bootstrap(partitions: u32, founder: RingMember) -> Self {
        let owners = vec![0; partitions.clamp(1, MAX_PARTITIONS) as usize];
        Self::new(member::normalized(vec![founder]), owners)
    }

    pub fn partitions(&self) -> u32 {
        self.owners.len() as u32
    }

    /// The members, sorted by node.
    pub fn members(&self) -> &[RingMember] {
        &self.members
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.members
            .binary_search_by_key(&node, |member| member.node)
            .is_ok()
    }

    /// The first `n` nodes of the preference list, for `n` up to [`MAX_REPLICAS`], or all if there
    /// are fewer. A partition that this ring does not have has no replicas.
    pub fn replicas(&self, partition: Partition, n: usize) -> &[NodeId] {
        let row_length = self.members.len().min(MAX_REPLICAS);
        let start = usize::from(partition.0) * row_length;
        self.replicas
            .get(start..start + n.min(row_length))
            .unwrap_or_default()
    }

    /// Every node: the partition's replicas, then its fallbacks.
    pub fn preference_list(&self, partition: Partition) -> Vec<NodeId> {
        let start = usize::from(partition.0);
        if start >= self.owners.len() {
            return Vec::new();
        }
        let (before, after) = self.owners.split_at(start);
        let clockwise = after.iter().chain(before).copied();

        let zones = member::zones(&self.members);
        let mut list = PreferenceList::new(&zones);
        list.extend(clockwise);
        // This adds the members that own nothing.
        list.extend(0..self.members.len());

        let node = |&index: &usize| self.members[index].node;
        list.members().iter().map(node).collect()
    }

    /// Of how many partitions this node is among the first `n` replicas.
    pub fn held_by(&self, node: NodeId, n: usize) -> usize {
        self.each_partition()
            .filter(|&partition| self.replicas(partition, n).contains(&node))
            .count()
    }

    /// The ring in which a new node owns what an old one did. Nothing changes if `old` is no
    /// member, or if the new node is another member already.
    pub fn replace(&self, old: NodeId, new: RingMember) -> Self {
        if !self.contains(old) || (new.node != old && self.contains(new.node)) {
            return self.clone();
        }
        let mut in_old_order = self.members.clone();
        in_old_order[index_of(old, &self.members)] = new;

        // The new node sorts elsewhere, which shifts the indices in `owners`.
        let members = member::normalized(in_old_order.clone());
        let new_index = |&owner: &usize| index_of(in_old_order[owner].node, &members);
        let owners = self.owners.iter().map(new_index).collect();
        Self::new(members, owners)
    }

    pub(super) fn each_partition(&self) -> impl Iterator<Item = Partition> + use<> {
        (0..self.owners.len() as u16).map(Partition)
    }

    pub(super) fn owner(&self, partition: Partition) -> NodeId {
        self.members[self.owners[usize::from(partition.0)]].node
    }

    /// Computes the replicas of every partition.
    pub(super) fn new(members: Vec<RingMember>, owners: Vec<usize>) -> Self {
        debug_assert!(members.is_sorted_by(|a, b| a.node < b.node));
        let zones = member::zones(&members);
        let row_length = members.len().min(MAX_REPLICAS);

        let mut replicas = Vec::with_capacity(owners.len() * row_length);
        let mut list = PreferenceList::new(&zones);
        for window in ReplicaWindow::all(&owners, &zones, row_length) {
            list.extend(window.members().iter().map(|&index| index as usize));
            if list.members().len() < row_length {
                list.extend(0..members.len());
            }
            let row = &list.members()[..row_length];
            replicas.extend(row.iter().map(|&index| members[index].node));
            list.clear();
        }
        Self {
            members,
            owners,
            replicas: replicas.into(),
        }
    }
}

/// The index of a node that is among the sorted `members`.
fn index_of(node: NodeId, members: &[RingMember]) -> usize {
    members.partition_point(|member| member.node < node)
}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Ring")
            .field("members", &self.members)
            .field("owners", &self.owners)
            .finish_non_exhaustive()
    }
}

/// A ring as it comes from a disk or a peer.
#[derive(Deserialize)]
pub(super) struct UncheckedRing {
    pub members: Vec<RingMember>,
    pub owners: Vec<usize>,
}

impl From<Ring> for UncheckedRing {
    fn from(
        Ring {
            members, owners, ..
        }: Ring,
    ) -> Self {
        Self { members, owners }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum BadRing {
    #[error("the ring has {0} partitions, but must have 1 to {MAX_PARTITIONS}")]
    Partitions(usize),
    #[error("the ring lists node {0} twice or out of order")]
    Order(NodeId),
    #[error("node {0} has weight {1}, but must have 1 to {MAX_WEIGHT}")]
    Weight(NodeId, u32),
    #[error("the owner of partition {0} has no seat in the ring")]
    Owner(usize),
}

impl TryFrom<UncheckedRing> for Ring {
    type Error = BadRing;

    fn try_from(UncheckedRing { members, owners }: UncheckedRing) -> Result<Self, BadRing> {
        if !(1..=MAX_PARTITIONS as usize).contains(&owners.len()) {
            return Err(BadRing::Partitions(owners.len()));
        }
        if let Some(pair) = members.windows(2).find(|pair| pair[0].node >= pair[1].node) {
            return Err(BadRing::Order(pair[1].node));
        }
        let has_bad_weight = |member: &&RingMember| !(1..=MAX_WEIGHT).contains(&member.weight);
        if let Some(member) = members.iter().find(has_bad_weight) {
            return Err(BadRing::Weight(member.node, member.weight));
        }
        if let Some(partition) = owners.iter().position(|&owner| owner >= members.len()) {
            return Err(BadRing::Owner(partition));
        }
        Ok(Self::new(members, owners))
    }
}

#[cfg(test)]
mod tests;
