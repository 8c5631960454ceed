//! A ring that is being planned, and what it costs.
//!
//! The cost has three parts. Each seat pays the square of the distance from its fair load, and a fine
//! outside a tolerance. Each copy sent to a node that was already a member has a price, since a join needs
//! no such copy and a leave needs only a fixed number. A small charge for owning too many or too few
//! partitions breaks ties, which also spreads the namespaces that keep another number of copies.

use std::ops::RangeInclusive;

use super::fair::{self, COPY};
use super::window::ReplicaWindow;
use super::{Ring, RingMember, ring_member};
use crate::protocol::Partition;

/// What it costs to send one copy to an old member, in [`UNIT`]s.
pub(super) const MOVE_PRICE: i64 = 64;

/// The cost of being one copy away from the fair load.
const UNIT: i64 = COPY * COPY;

/// Owners, with the replicas and loads that follow from them. Seats and partitions are indices.
pub(super) struct Draft<'a> {
    from: &'a Ring,
    seats: &'a [RingMember],
    zones: Vec<usize>,
    n: usize,
    owners: Vec<usize>,
    windows: Vec<ReplicaWindow>,
    accounts: Vec<Account>,
    /// What each copy outside a seat's tolerance costs, in [`UNIT`]s.
    pub fine: i64,
    /// How many windows have been worked out: a measure of time that is the same on every machine.
    pub work: usize,
}

impl<'a> Draft<'a> {
    /// A draft that keeps `n` copies where `from` kept up to `n`.
    pub fn new(from: &'a Ring, seats: &'a [RingMember], owners: Vec<usize>, n: usize) -> Self {
        let copies = n.min(seats.len());
        let zones = ring_member::zones(seats);
        let windows = ReplicaWindow::all(&owners, &zones, copies);
        let open = |(fair, seat): (i64, &RingMember)| {
            Account::new(fair, copies, !from.contains(seat.node))
        };
        let fair = fair::loads(seats, owners.len(), copies);
        let mut accounts: Vec<Account> = fair.into_iter().zip(seats).map(open).collect();
        for (&owner, window) in owners.iter().zip(&windows) {
            accounts[owner].owned += 1;
            for &seat in window.members() {
                accounts[seat as usize].load += 1;
            }
        }
        Self {
            from,
            seats,
            zones,
            n,
            owners,
            windows,
            accounts,
            fine: 0,
            work: 0,
        }
    }

    pub fn owners(&self) -> &[usize] {
        &self.owners
    }

    /// Higher for a seat that should give something away, and lower for one that should take.
    pub fn pressure(&self, seat: usize) -> i64 {
        let account = &self.accounts[seat];
        account.excess() + account.excess_owned() / 16
    }

    /// How many copies a seat holds beyond the most that is tolerated.
    pub fn overload(&self, seat: usize) -> i64 {
        let account = &self.accounts[seat];
        (account.load - account.tolerated.end()).max(0)
    }

    pub fn is_balanced(&self) -> bool {
        self.accounts
            .iter()
            .all(|account| account.beyond_tolerance() == 0)
    }

    /// What [`Self::hand_over`] would add to the cost, unless it would change nothing or leave a seat
    /// with no partition.
    pub fn quote(&mut self, partition: usize, taker: usize) -> Option<i64> {
        let giver = self.owners[partition];
        if giver == taker || self.accounts[giver].owned == 1 {
            return None;
        }
        let cost = self.hand_over(partition, taker);
        self.hand_over(partition, giver);
        Some(cost)
    }

    /// Changes one owner, and returns what that adds to the cost.
    ///
    /// Both seats must own another partition. The walk from the next partition then meets them before it
    /// comes round to this one, so its window stands, and the change spreads counterclockwise only.
    pub fn hand_over(&mut self, partition: usize, taker: usize) -> i64 {
        let giver = std::mem::replace(&mut self.owners[partition], taker);
        let mut cost = self.accounts[giver].own(-1) + self.accounts[taker].own(1);
        let (count, copies) = (self.owners.len(), self.n.min(self.seats.len()));
        let mut window = self.windows[(partition + 1) % count];
        let mut at = partition;
        loop {
            self.work += 1;
            window = window.preceded_by(self.owners[at], &self.zones, copies);
            let old = std::mem::replace(&mut self.windows[at], window);
            if old == window {
                return cost;
            }
            for (&left, &came) in old.members().iter().zip(window.members()) {
                if !window.holds(left) {
                    cost += self.hold(at, left as usize, -1);
                }
                if !old.holds(came) {
                    cost += self.hold(at, came as usize, 1);
                }
            }
            at = if at == 0 { count } else { at } - 1;
        }
    }

    /// Books a copy that a seat gains or loses, and returns what that adds to the cost.
    fn hold(&mut self, partition: usize, seat: usize, copies: i64) -> i64 {
        let account = &mut self.accounts[seat];
        let is_sent = !account.is_joiner
            && !self
                .from
                .replicas(Partition(partition as u16), self.n)
                .contains(&self.seats[seat].node);
        account.hold(copies, self.fine)
            + if is_sent {
                copies * MOVE_PRICE * UNIT
            } else {
                0
            }
    }
}

/// One seat's standing.
struct Account {
    load: i64,
    /// The loads that are near enough to the fair one.
    tolerated: RangeInclusive<i64>,
    owned: i64,
    /// In units of [`COPY`], as is `fair_owned`.
    fair: i64,
    fair_owned: i64,
    is_joiner: bool,
}

impl Account {
    fn new(fair: i64, copies: usize, is_joiner: bool) -> Self {
        // 1% of a large load and 5% of a small one, but at least the one copy that rounding needs.
        let slack = (fair / 20).clamp(COPY, 2 * COPY).max(fair / 100);
        // The fullest node limits the cluster, so too much is tolerated less than too little.
        let tolerated = (fair - 2 * slack) / COPY + 1..=(fair + slack) / COPY;
        Self {
            load: 0,
            tolerated,
            owned: 0,
            fair,
            fair_owned: fair / copies as i64,
            is_joiner,
        }
    }

    fn excess(&self) -> i64 {
        self.load * COPY - self.fair
    }

    fn excess_owned(&self) -> i64 {
        self.owned * COPY - self.fair_owned
    }

    fn beyond_tolerance(&self) -> i64 {
        (self.load - self.tolerated.end())
            .max(self.tolerated.start() - self.load)
            .max(0)
    }

    /// Books a copy that the seat gains or loses, and returns what that adds to the cost.
    fn hold(&mut self, copies: i64, fine: i64) -> i64 {
        let (excess, beyond) = (self.excess(), self.beyond_tolerance());
        self.load += copies;
        self.excess().pow(2) - excess.pow(2) + (self.beyond_tolerance() - beyond) * fine * UNIT
    }

    /// The same for a partition that it owns.
    fn own(&mut self, partitions: i64) -> i64 {
        let before = self.excess_owned().abs();
        self.owned += partitions;
        (self.excess_owned().abs() - before) * COPY / 4
    }
}
