//! Counting answers toward a quorum, in one ring or jointly in two.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{NodeId, RegionId};
use crate::protocol::Quorum;

/// Which replicas must answer one request. The first three have the bytes of a [`Quorum`], and the others need level 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuorumRule {
    Majority,
    All,
    Count(u8),
    /// A majority of those in this region, or if it has none, in the first that has.
    Local(RegionId),
    /// A majority in every region.
    Each,
}

impl QuorumRule {
    /// `None` if it goes by regions.
    #[inline]
    pub fn overall(self) -> Option<Quorum> {
        match self {
            Self::Majority => Some(Quorum::Majority),
            Self::All => Some(Quorum::All),
            Self::Count(count) => Some(Quorum::Count(count)),
            Self::Local(_) | Self::Each => None,
        }
    }
}

impl From<Quorum> for QuorumRule {
    fn from(quorum: Quorum) -> Self {
        match quorum {
            Quorum::Majority => Self::Majority,
            Quorum::All => Self::All,
            Quorum::Count(count) => Self::Count(count),
        }
    }
}

/// The replicas of one shard. No node occurs twice in one list.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaSet<'a> {
    pub current: &'a [NodeId],
    /// Its replicas in the next ring, while a ring change is under way.
    pub next: Option<&'a [NodeId]>,
}

impl<'a> ReplicaSet<'a> {
    /// With no ring change under way.
    pub fn of(current: &'a [NodeId]) -> Self {
        Self {
            current,
            next: None,
        }
    }

    /// Every replica once, the current ones first.
    pub fn all(self) -> impl Iterator<Item = NodeId> + 'a {
        let next = self.next.unwrap_or_default();
        let only_in_next = next.iter().filter(move |node| !self.current.contains(node));
        self.current.iter().chain(only_in_next).copied()
    }

    pub fn contains(self, node: NodeId) -> bool {
        self.current.contains(&node) || self.next.is_some_and(|next| next.contains(&node))
    }

    /// The next replicas, unless they are the current ones in some order.
    pub fn moving_to(self) -> Option<&'a [NodeId]> {
        let next = self.next?;
        let is_same =
            next.len() == self.current.len() && next.iter().all(|node| self.current.contains(node));
        (!is_same).then_some(next)
    }

    /// Whether the replicas for which `counts` holds are a quorum of the current replicas, and also
    /// of the next ones.
    pub fn have_quorum(self, quorum: Quorum, counts: impl Fn(NodeId) -> bool) -> bool {
        let is_met_in = |replicas: &[NodeId]| {
            debug_assert!(
                are_distinct(replicas),
                "a node would count twice in {replicas:?}"
            );
            let counted = replicas.iter().filter(|&&node| counts(node)).count();
            counted >= quorum.of(replicas.len())
        };
        is_met_in(self.current) && self.next.is_none_or(is_met_in)
    }
}

/// The replicas that have answered one request.
#[derive(Debug, Default)]
pub struct Tally(SmallVec<[NodeId; 4]>);

impl Tally {
    /// A second answer by the same replica changes nothing.
    pub fn count(&mut self, replica: NodeId) {
        if !self.has(replica) {
            self.0.push(replica);
        }
    }

    pub fn has(&self, replica: NodeId) -> bool {
        self.0.contains(&replica)
    }
}

fn are_distinct(nodes: &[NodeId]) -> bool {
    (0..nodes.len()).all(|index| !nodes[..index].contains(&nodes[index]))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::ring::MAX_REPLICAS;

    const NODES: u64 = 9;

    fn nodes(mask: u32) -> Vec<NodeId> {
        (0..5)
            .filter(|bit| mask >> bit & 1 == 1)
            .map(NodeId)
            .collect()
    }

    /// Over every pair of lists from five nodes: a joint majority meets each list's own majorities.
    #[test]
    fn a_joint_quorum_meets_the_quorums_of_both_rings() {
        for (old, new) in (1..32).flat_map(|old| (1..32).map(move |new| (old, new))) {
            let replicas = ReplicaSet {
                current: &nodes(old),
                next: Some(&nodes(new)),
            };
            for joint in 0..32 {
                let met =
                    replicas.have_quorum(Quorum::Majority, |node| nodes(joint).contains(&node));
                let outvoted = |list: u32| 2 * (list & !joint).count_ones() >= list.count_ones();
                assert_eq!(met, !outvoted(old) && !outvoted(new));
            }
            assert_eq!(replicas.moving_to().is_some(), old != new);
            assert_eq!(replicas.all().count(), (old | new).count_ones() as usize);
        }
    }

    /// Every subset of the replicas that is a quorum, by the definition and without [`Quorum::of`].
    fn all_quorums(replicas: &[NodeId], quorum: Quorum) -> Vec<BTreeSet<NodeId>> {
        let mut subsets = vec![BTreeSet::new()];
        for &node in replicas {
            for mut subset in subsets.clone() {
                subset.insert(node);
                subsets.push(subset);
            }
        }
        subsets.retain(|subset| {
            let left_out = replicas.len() - subset.len();
            match quorum {
                Quorum::Majority => subset.len() > left_out,
                Quorum::All => left_out == 0,
                Quorum::Count(count) => subset.len() >= count.into(),
            }
        });
        subsets
    }

    fn replica_lists() -> impl Strategy<Value = Vec<NodeId>> {
        let nodes = Vec::from_iter((0..NODES).map(NodeId));
        prop::sample::subsequence(nodes, 1..=MAX_REPLICAS).prop_shuffle()
    }

    fn quorums() -> impl Strategy<Value = Quorum> {
        let counts = (1..=MAX_REPLICAS as u8).prop_map(Quorum::Count);
        prop_oneof![Just(Quorum::Majority), Just(Quorum::All), counts]
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        /// Answers come in any order, some twice, and some from nodes that are no replicas.
        #[test]
        fn a_tally_agrees_with_a_list_of_all_quorums(
            current in replica_lists(),
            next in prop::option::of(replica_lists()),
            quorum in quorums(),
            answers in prop::collection::vec((0..NODES).prop_map(NodeId), 0..30),
        ) {
            let replicas = ReplicaSet { current: &current, next: next.as_deref() };
            let lists = [&current].into_iter().chain(&next);
            let quorums_by_ring: Vec<_> = lists.map(|list| all_quorums(list, quorum)).collect();

            let mut tally = Tally::default();
            let mut answered = BTreeSet::new();
            for node in answers {
                tally.count(node);
                answered.insert(node);
                let expected = quorums_by_ring
                    .iter()
                    .all(|quorums| quorums.iter().any(|nodes| nodes.is_subset(&answered)));
                prop_assert_eq!(replicas.have_quorum(quorum, |node| tally.has(node)), expected);
            }
        }
    }
}
