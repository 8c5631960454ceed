//! Which regions the nodes and the namespaces are in, and the quorums that go by regions.

use std::collections::BTreeSet;

use super::{ClusterConfig, Namespace};
use crate::protocol::{DEFAULT_NAMESPACE, Quorum};
use crate::ring::{Layout, NodeId, QuorumRule, RegionId, ReplicaCounts, ReplicaSet, Rings};

/// Layouts.
impl ClusterConfig {
    /// The rings that a change under way leads to, or else the current ones.
    pub fn latest_rings(&self) -> &Rings {
        self.next.as_ref().unwrap_or(&self.ring)
    }

    /// The names of the members' regions.
    pub fn regions(&self) -> BTreeSet<&str> {
        self.members.values().map(|it| it.region()).collect()
    }

    /// Whether the namespace has replicas in several regions, before or after a change under way.
    pub fn spans_regions(&self, namespace: &Namespace) -> bool {
        let spans = |rings: &Rings| {
            let layout = rings.layouts().get(&namespace.id);
            layout.is_some_and(Layout::spans_regions)
        };
        spans(&self.ring) || self.next.as_deref().is_some_and(spans)
    }

    /// The counts that stand for all of the data: in each region those of `default`, or else the highest there.
    pub fn typical_counts(&self, rings: &Rings) -> ReplicaCounts {
        let mut typical = ReplicaCounts::new();
        for (region, count) in self.namespaces.values().flat_map(|it| it.counts_in(rings)) {
            let highest = typical.entry(region).or_default();
            *highest = count.max(*highest);
        }
        let default = self.namespaces.get(DEFAULT_NAMESPACE);
        typical.extend(default.into_iter().flat_map(|it| it.counts_in(rings)));
        typical
    }

    /// Equal for namespaces whose partitions have the same replicas.
    pub fn placement_of(&self, namespace: &Namespace) -> (Layout, Layout) {
        let [current, latest] = [&self.ring, self.latest_rings()];
        (namespace.layout_in(current), namespace.layout_in(latest))
    }
}

/// Quorums.
impl ClusterConfig {
    /// `None` for a node that is in no ring.
    pub fn region_of(&self, node: NodeId) -> Option<RegionId> {
        let in_next = || self.next.as_ref()?.region_of(node);
        self.ring.region_of(node).or_else(in_next)
    }

    /// Whether the replicas for which `counts` holds meet the rule, in both rings.
    #[inline]
    pub fn meets(
        &self,
        replicas: ReplicaSet,
        rule: QuorumRule,
        counts: impl Fn(NodeId) -> bool,
    ) -> bool {
        match rule.overall() {
            Some(quorum) => replicas.have_quorum(quorum, counts),
            None => self.meets_in_regions(self.counted(replicas, rule), &counts),
        }
    }

    /// The replicas whose answers can count toward the rule.
    #[inline]
    pub fn counted<'a>(&self, replicas: ReplicaSet<'a>, rule: QuorumRule) -> ReplicaSet<'a> {
        let QuorumRule::Local(region) = rule else {
            return replicas;
        };
        ReplicaSet {
            current: self.local_part(replicas.current, region),
            next: replicas.next.map(|next| self.local_part(next, region)),
        }
    }

    /// Whether the chosen ones of the current replicas have, between them, every write that a replica in
    /// `region` must have: those of a majority, and those of its own region's. When a region comes or goes,
    /// clients change the region that they count on, so then it is those of every region's majority.
    pub fn have_every_write(
        &self,
        replicas: ReplicaSet,
        region: RegionId,
        is_chosen: impl Fn(NodeId) -> bool,
    ) -> bool {
        let current = ReplicaSet::of(replicas.current);
        let in_regions = if self.changes_regions(replicas) {
            QuorumRule::Each
        } else {
            QuorumRule::Local(region)
        };
        current.have_quorum(Quorum::Majority, &is_chosen)
            && self.meets(current, in_regions, is_chosen)
    }

    /// Whether every quorum of the next replicas has one with the data. A region in which nothing moves needs none.
    pub fn can_take_over(&self, replicas: ReplicaSet, has_data: impl Fn(NodeId) -> bool) -> bool {
        let Some(next) = replicas.moving_to() else {
            return true;
        };
        let has_majority = |part| ReplicaSet::of(part).have_quorum(Quorum::Majority, &has_data);
        let stays = |part: &[NodeId]| {
            let is_same = |current| {
                ReplicaSet {
                    current,
                    next: Some(part),
                }
                .moving_to()
                .is_none()
            };
            !self.changes_regions(replicas) && self.by_region(replicas.current).any(is_same)
        };
        has_majority(next) && self.by_region(next).all(|it| stays(it) || has_majority(it))
    }

    /// Cuts a list of replicas into those of each region.
    pub fn by_region<'a>(&self, replicas: &'a [NodeId]) -> impl Iterator<Item = &'a [NodeId]> {
        replicas.chunk_by(|&a, &b| self.region_of(a) == self.region_of(b))
    }

    /// A region with no replicas counts on the first that has some.
    fn local_part<'a>(&self, replicas: &'a [NodeId], region: RegionId) -> &'a [NodeId] {
        let is_local = |part: &&[NodeId]| self.region_of(part[0]) == Some(region);
        let local = self.by_region(replicas).find(is_local);
        local
            .or_else(|| self.by_region(replicas).next())
            .unwrap_or_default()
    }

    fn meets_in_regions(&self, replicas: ReplicaSet, counts: &dyn Fn(NodeId) -> bool) -> bool {
        let lists = [replicas.current].into_iter().chain(replicas.next);
        let mut parts = lists.flat_map(|list| self.by_region(list));
        !replicas.current.is_empty()
            && parts.all(|part| ReplicaSet::of(part).have_quorum(Quorum::Majority, counts))
    }

    fn changes_regions(&self, replicas: ReplicaSet) -> bool {
        let regions = |list| self.by_region(list).map(|part| self.region_of(part[0]));
        let differ = |next| !regions(replicas.current).eq(regions(next));
        replicas.next.is_some_and(differ)
    }
}
