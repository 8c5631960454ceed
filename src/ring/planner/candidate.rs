//! A ring that is being planned, and its cost, which the search tries to lower.
//!
//! The cost has three parts:
//!
//! - *Imbalance.* Each member adds the square of its distance from its fair load, and a penalty for
//!   each copy outside a tolerance.
//! - *Movement.* Each copy that must be sent to a node that was already a member adds [`MOVE_COST`].
//!   Copies sent to a joiner are free, since it has to get its share in any case.
//! - *Ownership.* A small term for owning too many or too few partitions breaks ties. It also evens out
//!   the namespaces that have another N.
//!
//! Only changes of the cost are ever computed, and only for the partitions that a change affects.

use std::ops::RangeInclusive;

use super::fair_load::{COPY, fair_loads};
use crate::protocol::Partition;
use crate::ring::window::ReplicaWindow;
use crate::ring::{Ring, RingMember, member};

/// The cost of sending one copy to an old member, in [`COST_UNIT`]s.
pub const MOVE_COST: i64 = 64;

/// The cost of being one copy away from the fair load.
const COST_UNIT: i64 = COPY * COPY;

/// Owners, with the replicas and loads that follow from them.
pub struct Candidate<'a> {
    old_ring: &'a Ring,
    members: &'a [RingMember],
    zones: Vec<usize>,
    n: usize,
    owners: Vec<usize>,
    /// The replicas of each partition.
    windows: Vec<ReplicaWindow>,
    /// One for each member.
    loads: Vec<MemberLoad>,
    /// The cost of each copy outside a member's tolerance, in [`COST_UNIT`]s.
    penalty: i64,
    work_done: usize,
}

/// A possible change of one partition's owner. The cheapest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reassignment {
    /// What it adds to the cost. An improvement is negative.
    pub cost: i64,
    pub partition: usize,
    pub new_owner: usize,
}

impl<'a> Candidate<'a> {
    pub fn new(
        old_ring: &'a Ring,
        members: &'a [RingMember],
        owners: Vec<usize>,
        n: usize,
    ) -> Self {
        let copies = n.min(members.len());
        let zones = member::zones(members);
        let windows = ReplicaWindow::all(&owners, &zones, copies);

        let mut loads: Vec<MemberLoad> = fair_loads(members, owners.len(), copies)
            .into_iter()
            .zip(members)
            .map(|(fair_load, member)| MemberLoad {
                held: 0,
                fair_held: fair_load,
                tolerated: tolerated_loads(fair_load),
                owned: 0,
                fair_owned: fair_load / copies as i64,
                is_joiner: !old_ring.contains(member.node),
            })
            .collect();
        for (&owner, window) in owners.iter().zip(&windows) {
            loads[owner].owned += 1;
            for &replica in window.members() {
                loads[replica as usize].held += 1;
            }
        }

        Self {
            old_ring,
            members,
            zones,
            n,
            owners,
            windows,
            loads,
            penalty: 0,
            work_done: 0,
        }
    }

    pub fn owners(&self) -> &[usize] {
        &self.owners
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    /// How many windows have been computed: a measure of time that is the same on every machine.
    pub fn work_done(&self) -> usize {
        self.work_done
    }

    pub fn set_penalty(&mut self, penalty: i64) {
        self.penalty = penalty;
    }

    /// Higher for a member that should give a partition away, and lower for one that should take
    /// one.
    pub fn pressure(&self, member: usize) -> i64 {
        let load = &self.loads[member];
        load.excess_held() + load.excess_owned() / 16
    }

    /// How many copies a member holds beyond the most that is tolerated.
    pub fn overload(&self, member: usize) -> i64 {
        let load = &self.loads[member];
        (load.held - load.tolerated.end()).max(0)
    }

    pub fn total_overload(&self) -> i64 {
        (0..self.members.len())
            .map(|member| self.overload(member))
            .sum()
    }

    /// Whether every member's load is within its tolerance.
    pub fn is_balanced(&self) -> bool {
        self.loads.iter().all(|load| load.outside_tolerance() == 0)
    }

    /// Tries a reassignment and undoes it. `None` if it changes nothing, or takes a member's last
    /// partition.
    pub fn evaluate(&mut self, partition: usize, new_owner: usize) -> Option<Reassignment> {
        let old_owner = self.owners[partition];
        if old_owner == new_owner || self.loads[old_owner].owned == 1 {
            return None;
        }
        let cost = self.reassign(partition, new_owner);
        self.reassign(partition, old_owner);
        Some(Reassignment {
            cost,
            partition,
            new_owner,
        })
    }

    /// Changes one owner, and returns what that adds to the cost.
    ///
    /// The old and the new owner must each own another partition. The walk from the next partition
    /// then meets them before it comes round to this one, so its window stays as it is, and the
    /// change spreads counterclockwise only.
    pub fn reassign(&mut self, partition: usize, new_owner: usize) -> i64 {
        let old_owner = std::mem::replace(&mut self.owners[partition], new_owner);
        let mut cost = self.loads[old_owner].add_owned(-1) + self.loads[new_owner].add_owned(1);

        let partitions = self.owners.len();
        let copies = self.n.min(self.members.len());
        let mut window = self.windows[(partition + 1) % partitions];
        let mut at = partition;
        loop {
            self.work_done += 1;
            window = window.preceded_by(self.owners[at], &self.zones, copies);
            let old_window = std::mem::replace(&mut self.windows[at], window);
            if old_window == window {
                return cost;
            }
            for (&old, &new) in old_window.members().iter().zip(window.members()) {
                if !window.contains(old) {
                    cost += self.add_copies(at, old as usize, -1);
                }
                if !old_window.contains(new) {
                    cost += self.add_copies(at, new as usize, 1);
                }
            }
            at = at.checked_sub(1).unwrap_or(partitions - 1);
        }
    }

    /// Counts a copy that a member gains (1) or loses (-1), and returns what that adds to the cost.
    fn add_copies(&mut self, partition: usize, member: usize, change: i64) -> i64 {
        let load = &mut self.loads[member];
        let imbalance_cost = load.add_held(change, self.penalty);

        let old_replicas = self.old_ring.replicas(Partition(partition as u16), self.n);
        if load.is_joiner || old_replicas.contains(&self.members[member].node) {
            imbalance_cost
        } else {
            imbalance_cost + change * MOVE_COST * COST_UNIT
        }
    }
}

/// What one member holds and owns, beside what would be fair.
struct MemberLoad {
    /// The copies that it holds.
    held: i64,
    /// In fixed point, where [`COPY`] is one copy.
    fair_held: i64,
    /// The values of `held` that are near enough to the fair one.
    tolerated: RangeInclusive<i64>,
    /// The partitions that it owns.
    owned: i64,
    /// In fixed point, where [`COPY`] is one partition.
    fair_owned: i64,
    is_joiner: bool,
}

impl MemberLoad {
    fn excess_held(&self) -> i64 {
        self.held * COPY - self.fair_held
    }

    fn excess_owned(&self) -> i64 {
        self.owned * COPY - self.fair_owned
    }

    /// By how many copies it is above or below what is tolerated.
    fn outside_tolerance(&self) -> i64 {
        let above = self.held - self.tolerated.end();
        let below = self.tolerated.start() - self.held;
        above.max(below).max(0)
    }

    /// Returns what the change adds to the cost.
    fn add_held(&mut self, change: i64, penalty: i64) -> i64 {
        let cost = |load: &Self| {
            load.excess_held().pow(2) + load.outside_tolerance() * penalty * COST_UNIT
        };
        let before = cost(self);
        self.held += change;
        cost(self) - before
    }

    /// Returns what the change adds to the cost.
    fn add_owned(&mut self, change: i64) -> i64 {
        let before = self.excess_owned().abs();
        self.owned += change;
        (self.excess_owned().abs() - before) * COPY / 4
    }
}

/// The numbers of copies that are near enough to a fair load.
fn tolerated_loads(fair_load: i64) -> RangeInclusive<i64> {
    // 1% of a large load and 5% of a small one, but at least the one copy that rounding needs.
    let slack = (fair_load / 20).clamp(COPY, 2 * COPY).max(fair_load / 100);
    // The fullest node limits the cluster, so too much is tolerated less than too little.
    let fewest = (fair_load - 2 * slack) / COPY + 1;
    let most = (fair_load + slack) / COPY;
    fewest..=most
}
