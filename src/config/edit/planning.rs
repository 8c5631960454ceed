//! The two steps of a ring change: planning `next` from what is wanted, and making it the ring.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::refuse;
use crate::Error;
use crate::config::{ClusterConfig, MemberState, RingId};
use crate::protocol::DEFAULT_NAMESPACE;
use crate::ring::{Layout, Layouts, RegionId, RingMember, Rings};

impl ClusterConfig {
    /// The second step: makes `next` the ring. The new replicas must have their data.
    pub fn finish_change(&mut self) {
        let Some(next) = self.next.take() else { return };
        self.note_unmoved(&next);
        self.install(&next);
        self.ring_id = RingId {
            number: self.ring_id.number + 1,
            planned_in: self.ring_epoch,
        };
        self.ring_epoch = self.epoch;

        self.members.retain(|_, it| it.state != MemberState::Gone);
        // A leaver is out of the ring, but stays a member until it has handed everything over.
        for member in self.members.values_mut() {
            if member.state != MemberState::Leaving {
                member.state = MemberState::Active;
            }
        }

        if self.ring.members().len() >= self.expected_nodes {
            self.expected_nodes = 0;
        }
    }

    /// A region that was cut off during several changes must not rebuild all its copies at once for that.
    fn note_unmoved(&mut self, next: &Rings) {
        let mut unmoved = BTreeMap::<_, BTreeMap<_, _>>::new();
        for namespace in self
            .namespaces
            .values()
            .filter(|_| next.by_region().count() > 1)
        {
            let before = namespace.counts_in(&self.ring);
            for (region, count) in namespace.counts_in(next) {
                let id = RegionId::of(&region);
                if before.get(&region) == Some(&count)
                    && self.ring.of_region(id) == next.of_region(id)
                {
                    let since = self.ancestry.unmoved_since(namespace.id, &region);
                    let since = since.unwrap_or(self.ring_id.number);
                    unmoved
                        .entry(namespace.id)
                        .or_default()
                        .insert(region, since);
                }
            }
        }
        self.ancestry.unmoved_since = unmoved;
    }

    /// Makes these the current rings, and gives each namespace the N of its layout.
    pub(super) fn install(&mut self, rings: &Rings) {
        for namespace in self.namespaces.values_mut() {
            namespace.set_n(namespace.layout_in(rings).total());
        }
        let mut layouts = rings.layouts().clone();
        layouts.retain(|_, layout| matches!(layout, Layout::InRegions(_)));
        self.ring = Arc::new(rings.with_layouts(layouts));
    }

    /// The first step, after a change of the members' states.
    pub(super) fn plan_next_ring(&mut self) -> Result<(), Error> {
        let latest = self.latest_rings();
        self.plan_for(latest.home().to_owned(), latest.layouts().clone())
    }

    /// Sets `next` to the rings that the members' states and these layouts call for, or to `None` if those are
    /// the current ones. If no node is left in `home`, another region takes its place.
    pub(super) fn plan_for(&mut self, mut home: String, mut layouts: Layouts) -> Result<(), Error> {
        let wanted = self.wanted_ring_members();
        let Some(&first_region) = wanted.keys().next() else {
            let is_any_gone = self.present().count() < self.members.len();
            return refuse(if is_any_gone {
                "only leaving nodes would be left; to keep them, use `node remove --force`"
            } else {
                "the last node cannot leave: its data would have nowhere to go"
            });
        };
        for (name, namespace) in &self.namespaces {
            let usual = Layout::AtHome(namespace.n);
            let layout = layouts.get(&namespace.id).unwrap_or(&usual);
            let mut regions = layout.counts(&home).into_keys();
            if let Some(region) = regions.find(|region| !wanted.contains_key(&**region)) {
                return refuse(&format!(
                    "the namespace {name} would have replicas in the region {region}, and no node to hold them there"
                ));
            }
            if *layout == usual {
                layouts.remove(&namespace.id);
            }
        }
        if !wanted.contains_key(&*home) {
            home = first_region.to_owned();
        }

        let is_wanted = |rings: &Rings| {
            let members = rings
                .by_region()
                .map(|(name, it)| (name, it.members().to_vec()));
            rings.home() == home
                && *rings.layouts() == layouts
                && BTreeMap::from_iter(members) == wanted
        };
        if is_wanted(self.latest_rings()) {
            return Ok(());
        }
        let next = if is_wanted(&self.ring) {
            None
        } else {
            let start = self.rings_with_replacements();
            let typical = self.typical_counts(&start.with_layouts(layouts.clone()));
            let default = self.namespaces.get(DEFAULT_NAMESPACE);
            let usual = default.map_or(1, |it| it.layout_in(&start).largest());
            let n_in = |region: &str| typical.get(region).copied().unwrap_or(usual);
            start.plan(&wanted, &home, layouts, n_in)
        };
        self.next = next.map(Arc::new);
        self.ring_epoch = self.epoch;
        Ok(())
    }

    /// For each region, the members that are neither leaving nor gone, sorted by node as in a ring.
    pub(super) fn wanted_ring_members(&self) -> BTreeMap<&str, Vec<RingMember>> {
        let mut wanted = BTreeMap::<_, Vec<_>>::new();
        for (&node, member) in &self.members {
            if !matches!(member.state, MemberState::Leaving | MemberState::Gone) {
                let of_region = wanted.entry(member.region()).or_default();
                of_region.push(member.ring_member(node));
            }
        }
        wanted
    }

    /// The current rings, with each joiner in the place of the member that it replaces. Planning
    /// from here moves only that member's copies.
    fn rings_with_replacements(&self) -> Rings {
        let mut rings = Rings::clone(&self.ring);
        for (&node, member) in &self.members {
            if let MemberState::Joining {
                replaces: Some(old),
            } = member.state
                && self
                    .members
                    .get(&old)
                    .is_some_and(|it| it.region == member.region)
            {
                rings = rings.replace(old, &member.ring_member(node));
            }
        }
        rings
    }
}
