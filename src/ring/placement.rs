//! The ring: which nodes hold each partition.
//!
//! Every partition has one owner, and all else follows from the owners. A partition's *preference list*
//! starts with its owner. Each further entry is the nearest owner clockwise that is not yet listed and,
//! while unused zones remain, whose zone is not yet listed either. Nodes that own nothing come last. The
//! first N entries are the partition's *replicas*, and the others stand in for them in that order.
//!
//! So no node holds two copies, no zone holds two while another owner's zone holds none, and raising N
//! only adds replicas. The ring knows nothing of liveness: a dead node keeps its place.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::window::ReplicaWindow;
use super::{MAX_REPLICAS, MAX_WEIGHT, NodeId, RingMember, planner, ring_member};
use crate::protocol::{MAX_PARTITIONS, Partition};

/// The nodes of a cluster, and the owner of each partition.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Ring {
    /// Sorted by node, and never empty.
    seats: Vec<RingMember>,
    /// For each partition, an index into `seats`.
    owners: Vec<usize>,
    /// The start of each partition's preference list, in rows of equal length.
    #[serde(skip)]
    replicas: Arc<[NodeId]>,
}

impl Ring {
    /// The ring of a new cluster's first node. A count or weight out of range becomes the nearest in range.
    pub fn bootstrap(partitions: u32, seat: RingMember) -> Self {
        Self::new(
            ring_member::normalized(vec![seat]),
            vec![0; partitions.clamp(1, MAX_PARTITIONS) as usize],
        )
    }

    pub fn partitions(&self) -> u32 {
        self.owners.len() as u32
    }

    /// The members, sorted by node.
    pub fn members(&self) -> &[RingMember] {
        &self.seats
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.seats
            .binary_search_by_key(&node, |seat| seat.node)
            .is_ok()
    }

    /// The first `n` nodes of the preference list, for `n` up to [`MAX_REPLICAS`], or all if there are
    /// fewer. A partition that this ring does not have has no replicas.
    pub fn replicas(&self, partition: Partition, n: usize) -> &[NodeId] {
        let width = self.seats.len().min(MAX_REPLICAS);
        let row = usize::from(partition.0) * width;
        self.replicas
            .get(row..row + n.min(width))
            .unwrap_or_default()
    }

    /// Every node: the partition's replicas, then their fallbacks.
    pub fn preference_list(&self, partition: Partition) -> Vec<NodeId> {
        let start = usize::from(partition.0);
        if start >= self.owners.len() {
            return Vec::new();
        }
        let (before, after) = self.owners.split_at(start);
        let zones = ring_member::zones(&self.seats);
        let mut list = List::new(&zones);
        list.extend(after.iter().chain(before).copied());
        list.extend(0..self.seats.len());
        list.order
            .iter()
            .map(|&seat| self.seats[seat].node)
            .collect()
    }

    /// The part of all copies that this node holds, from 0 to 1.
    pub fn share(&self, node: NodeId, n: usize) -> f64 {
        let held = self
            .each_partition()
            .filter(|&p| self.replicas(p, n).contains(&node))
            .count();
        let copies = self.owners.len() * self.replicas(Partition(0), n).len();
        held as f64 / copies.max(1) as f64
    }

    /// How many copies of partitions must be sent to a new replica to get from this ring to another.
    pub fn moved_copies(&self, to: &Self, n: usize) -> u64 {
        let arrivals = |p| {
            to.replicas(p, n)
                .iter()
                .filter(|node| !self.replicas(p, n).contains(node))
                .count()
        };
        to.each_partition().map(arrivals).sum::<usize>() as u64
    }

    /// The ring in which a new node owns what an old one did. It is this ring again if `old` is no member,
    /// or if the new node is another member already.
    pub fn replace(&self, old: NodeId, new: RingMember) -> Self {
        if !self.contains(old) || (new.node != old && self.contains(new.node)) {
            return self.clone();
        }
        let renamed: Vec<RingMember> = self
            .seats
            .iter()
            .map(|seat| if seat.node == old { &new } else { seat }.clone())
            .collect();
        let seats = ring_member::normalized(renamed.clone());
        let index = |&owner: &usize| seats.partition_point(|seat| seat.node < renamed[owner].node);
        let owners = self.owners.iter().map(index).collect();
        Self::new(seats, owners)
    }

    /// The ring for these seats, which spreads `n` copies of each partition by weight and moves few.
    ///
    /// The same arguments give the same ring on every machine. Unchanged seats, or none, give this ring.
    pub fn plan(&self, seats: &[RingMember], n: usize) -> Self {
        let seats = ring_member::normalized(seats.to_vec());
        if seats.is_empty() || seats == self.seats {
            return self.clone();
        }
        let owners = planner::plan(self, &seats, n.clamp(1, MAX_REPLICAS));
        Self::new(seats, owners)
    }

    pub(super) fn each_partition(&self) -> impl Iterator<Item = Partition> + use<> {
        (0..self.owners.len() as u16).map(Partition)
    }

    fn new(seats: Vec<RingMember>, owners: Vec<usize>) -> Self {
        let zones = ring_member::zones(&seats);
        let width = seats.len().min(MAX_REPLICAS);
        let mut replicas = Vec::with_capacity(owners.len() * width);
        let mut list = List::new(&zones);
        for window in ReplicaWindow::all(&owners, &zones, width) {
            list.extend(window.members().iter().map(|&seat| seat as usize));
            if list.order.len() < width {
                list.extend(0..seats.len());
            }
            replicas.extend(list.order[..width].iter().map(|&seat| seats[seat].node));
            list.clear();
        }
        Self {
            seats,
            owners,
            replicas: replicas.into(),
        }
    }
}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut ring = f.debug_struct("Ring");
        ring.field("seats", &self.seats)
            .field("owners", &self.owners)
            .finish_non_exhaustive()
    }
}

/// A preference list in the making.
struct List<'a> {
    zones: &'a [usize],
    order: Vec<usize>,
    seat_listed: Vec<bool>,
    zone_listed: Vec<bool>,
}

impl<'a> List<'a> {
    fn new(zones: &'a [usize]) -> Self {
        let none = vec![false; zones.len()];
        Self {
            zones,
            order: Vec::new(),
            seat_listed: none.clone(),
            zone_listed: none,
        }
    }

    /// Lists the seats on a walk: first one from each unused zone, then those that were skipped.
    fn extend(&mut self, walk: impl Iterator<Item = usize> + Clone) {
        for repeat_zones in [false, true] {
            for seat in walk.clone() {
                let zone = self.zones[seat];
                if !self.seat_listed[seat] && (repeat_zones || !self.zone_listed[zone]) {
                    self.seat_listed[seat] = true;
                    self.zone_listed[zone] = true;
                    self.order.push(seat);
                }
            }
        }
    }

    fn clear(&mut self) {
        for seat in self.order.drain(..) {
            self.seat_listed[seat] = false;
            self.zone_listed[self.zones[seat]] = false;
        }
    }
}

/// A ring as it comes from a disk or a peer.
#[derive(Deserialize)]
struct Unchecked {
    seats: Vec<RingMember>,
    owners: Vec<usize>,
}

#[derive(Debug, thiserror::Error)]
enum BadRing {
    #[error("the ring has {0} partitions, but must have 1 to {MAX_PARTITIONS}")]
    Partitions(usize),
    #[error("the ring lists node {0} twice or out of order")]
    Order(NodeId),
    #[error("node {0} has weight {1}, but must have 1 to {MAX_WEIGHT}")]
    Weight(NodeId, u32),
    #[error("the owner of partition {0} has no seat in the ring")]
    Owner(usize),
}

impl TryFrom<Unchecked> for Ring {
    type Error = BadRing;

    fn try_from(Unchecked { seats, owners }: Unchecked) -> Result<Self, BadRing> {
        if !(1..=MAX_PARTITIONS as usize).contains(&owners.len()) {
            return Err(BadRing::Partitions(owners.len()));
        }
        if let Some(pair) = seats.windows(2).find(|pair| pair[0].node >= pair[1].node) {
            return Err(BadRing::Order(pair[1].node));
        }
        if let Some(seat) = seats
            .iter()
            .find(|seat| !(1..=MAX_WEIGHT).contains(&seat.weight))
        {
            return Err(BadRing::Weight(seat.node, seat.weight));
        }
        if let Some(partition) = owners.iter().position(|&owner| owner >= seats.len()) {
            return Err(BadRing::Owner(partition));
        }
        Ok(Self::new(seats, owners))
    }
}

#[cfg(test)]
mod tests;
