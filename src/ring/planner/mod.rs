//! The planner: chooses the owners of the partitions for a new set of members.
//!
//! It has two aims, which pull against each other. Each member's *load*, the number of copies of
//! partitions that it holds, should follow its weight. And few copies should have to move.
//!
//! Giving each member as many partitions as the next does not even out the loads. A node also holds
//! copies of the partitions before its own, and how many depends on its neighbours and their zones.
//! So the planner searches:
//!
//! 1. `fair_load` works out what each member should hold.
//! 2. This file makes a first guess: the old owners, changed only as far as they must be.
//! 3. `candidate` gives such a ring a cost, for unfair loads and for moved copies.
//! 4. `search` reassigns one partition at a time, for as long as that lowers the cost.
//!
//! The search uses integers and a fixed sequence of draws (`rng`), and counts steps of work in
//! place of time, so every machine finds the same ring. It finds a good ring, not the best one.
//!
//! Members, zones and partitions are indices throughout.

mod candidate;
pub(super) mod fair_load;
pub(super) mod rng;
mod search;

use self::candidate::Candidate;
use self::rng::FixedRng;
use self::search::Search;
use super::{MAX_REPLICAS, Ring, RingMember, member};

impl Ring {
    /// The ring for these members, which spreads `n` copies of each partition by weight and moves
    /// few. It is this ring again if the members are unchanged, or if there are none.
    pub fn plan(&self, members: &[RingMember], n: usize) -> Self {
        let members = member::normalized(members.to_vec());
        if members.is_empty() || members == self.members() {
            return self.clone();
        }
        let owners = choose_owners(self, &members, n.clamp(1, MAX_REPLICAS));
        Self::new(members, owners)
    }
}

/// The owner of each partition, as an index into `members`.
fn choose_owners(old_ring: &Ring, members: &[RingMember], n: usize) -> Vec<usize> {
    let index_of = |node| {
        members
            .binary_search_by_key(&node, |member| member.node)
            .ok()
    };
    let old_owners: Vec<Option<usize>> = old_ring
        .each_partition()
        .map(|partition| index_of(old_ring.owner(partition)))
        .collect();

    let mut rng = FixedRng(0);
    let mut owners = fill_vacancies(&old_owners);
    give_each_member_a_partition(&mut owners, &member::zones(members), &mut rng);

    // No member may lose its last partition, so in these cases there is nothing to reassign.
    if owners.len() <= members.len() || members.len() == 1 {
        return owners;
    }
    let candidate = Candidate::new(old_ring, members, owners, n);
    Search::new(candidate, old_owners, rng).run()
}

/// Gives each partition whose owner has left to the next owner clockwise. That moves only the
/// copies that the leaver held.
fn fill_vacancies(old_owners: &[Option<usize>]) -> Vec<usize> {
    let mut next_owner = old_owners.iter().find_map(|&owner| owner).unwrap_or(0);
    let mut owners = vec![0; old_owners.len()];
    for (owner, old_owner) in owners.iter_mut().zip(old_owners).rev() {
        next_owner = old_owner.unwrap_or(next_owner);
        *owner = next_owner;
    }
    owners
}

/// A preference list spreads only over the zones of owners, so every member should own a partition.
/// If there are too few partitions, as many zones as possible get one.
fn give_each_member_a_partition(owners: &mut [usize], zones: &[usize], rng: &mut FixedRng) {
    let mut owned_by_member = vec![0; zones.len()];
    let mut owned_by_zone = vec![0; zones.len()];
    for &owner in owners.iter() {
        owned_by_member[owner] += 1;
        owned_by_zone[zones[owner]] += 1;
    }

    for (member, &zone) in zones.iter().enumerate() {
        if owned_by_member[member] > 0 {
            continue;
        }
        let start = rng.below(owners.len());
        let mut walk = (start..owners.len()).chain(0..start);
        let owner_has_more = |&partition: &usize| owned_by_member[owners[partition]] > 1;
        let zone_has_more = |&partition: &usize| owned_by_zone[zones[owners[partition]]] > 1;

        let mut spare = walk.clone().find(owner_has_more);
        if spare.is_none() && owned_by_zone[zone] == 0 {
            spare = walk.find(zone_has_more);
        }
        let Some(partition) = spare else { continue };

        let old_owner = std::mem::replace(&mut owners[partition], member);
        owned_by_member[old_owner] -= 1;
        owned_by_zone[zones[old_owner]] -= 1;
        owned_by_member[member] += 1;
        owned_by_zone[zone] += 1;
    }
}
