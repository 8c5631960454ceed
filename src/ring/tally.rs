//! Counting answers toward a quorum, in one ring or in two.

use smallvec::SmallVec;

use super::NodeId;
use crate::protocol::Quorum;

/// The replicas of one shard.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaSet<'a> {
    pub current: &'a [NodeId],
    /// Its replicas in the ring that a change under way leads to.
    pub next: Option<&'a [NodeId]>,
}

impl<'a> ReplicaSet<'a> {
    /// Every replica once, the current ones first.
    pub fn all(self) -> impl Iterator<Item = NodeId> + 'a {
        let newcomers = self
            .next
            .unwrap_or_default()
            .iter()
            .filter(move |node| !self.current.contains(node));
        self.current.iter().chain(newcomers).copied()
    }

    pub fn contains(self, node: NodeId) -> bool {
        self.current.contains(&node) || self.next.is_some_and(|next| next.contains(&node))
    }

    /// The next replicas, if they are not the very same nodes.
    pub fn moving_to(self) -> Option<&'a [NodeId]> {
        self.next.filter(|next| {
            next.len() != self.current.len() || next.iter().any(|n| !self.current.contains(n))
        })
    }

    /// Whether the replicas for which `counts` holds are a quorum in each list.
    pub fn have_quorum(self, quorum: Quorum, counts: impl Fn(NodeId) -> bool) -> bool {
        let enough = |list: &[NodeId]| {
            list.iter().filter(|&&node| counts(node)).count() >= quorum.of(list.len())
        };
        enough(self.current) && self.next.is_none_or(enough)
    }
}

/// Which replicas have answered one request.
#[derive(Debug, Default)]
pub struct Tally(SmallVec<[NodeId; 4]>);

impl Tally {
    pub fn count(&mut self, replica: NodeId) {
        if !self.has(replica) {
            self.0.push(replica);
        }
    }

    pub fn has(&self, replica: NodeId) -> bool {
        self.0.contains(&replica)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(mask: u32) -> Vec<NodeId> {
        (0..5)
            .filter(|bit| mask >> bit & 1 == 1)
            .map(NodeId)
            .collect()
    }

    /// Over every pair of lists from five nodes: a joint majority meets each list's own majorities.
    #[test]
    fn a_joint_quorum_meets_the_quorums_of_both_rings() {
        for (old, new, joint) in
            (1..32).flat_map(|a| (1..32).flat_map(move |b| (0..32).map(move |c| (a, b, c))))
        {
            let (current, next) = (nodes(old), nodes(new));
            let replicas = ReplicaSet {
                current: &current,
                next: Some(&next),
            };
            let met = replicas.have_quorum(Quorum::Majority, |node| nodes(joint).contains(&node));
            let outvoted = |list: u32| 2 * (list & !joint).count_ones() >= list.count_ones();
            assert_eq!(met, !outvoted(old) && !outvoted(new));
            assert_eq!(replicas.moving_to().is_some(), old != new);
            assert_eq!(replicas.all().count(), (old | new).count_ones() as usize);
        }
    }
}
