//! The ring of each region, and the replicas that a namespace's layout takes from them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::placement::UncheckedRing;
use super::{
    DEFAULT_REGION, Layout, MAX_REPLICAS, NodeId, RegionId, ReplicaCounts, Ring, RingMember, member,
};
use crate::protocol::{NamespaceId, Partition};

/// The layouts that a namespace's N does not tell: those with regions, and in a ring change a new N.
pub type Layouts = BTreeMap<NamespaceId, Layout>;

/// All that decides where a key's replicas are. Most clusters have one region, and so one ring.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredRings", try_from = "StoredRings")]
pub struct Rings {
    /// The founder's region, unless that has gone. It holds the namespaces that name no regions.
    home: String,
    home_ring: Ring,
    other_rings: BTreeMap<String, Ring>,
    layouts: Layouts,
    /// Those of all regions, sorted by node.
    members: Vec<RingMember>,
    /// The region of each of `members`.
    regions: Vec<RegionId>,
    /// For each of `layouts`, the replicas of every partition, in rows of equal length.
    replicas: BTreeMap<NamespaceId, Arc<[NodeId]>>,
}

impl Rings {
    pub fn bootstrap(partitions: u32, region: &str, founder: RingMember) -> Self {
        let ring = Ring::bootstrap(partitions, founder);
        Self::new(region.into(), ring, BTreeMap::new(), Layouts::new())
    }

    pub fn partitions(&self) -> u32 {
        self.home_ring.partitions()
    }

    /// The members of all regions, sorted by node.
    pub fn members(&self) -> &[RingMember] {
        &self.members
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.region_of(node).is_some()
    }

    pub fn region_of(&self, node: NodeId) -> Option<RegionId> {
        let index = self.members.binary_search_by_key(&node, |it| it.node);
        Some(self.regions[index.ok()?])
    }

    pub fn home(&self) -> &str {
        &self.home
    }

    pub fn home_ring(&self) -> &Ring {
        &self.home_ring
    }

    /// Each region with its ring, the home region first.
    pub fn by_region(&self) -> impl Iterator<Item = (&str, &Ring)> {
        let others = self.other_rings.iter().map(|(name, ring)| (&**name, ring));
        [(self.home(), &self.home_ring)].into_iter().chain(others)
    }

    pub fn of_region(&self, region: RegionId) -> Option<&Ring> {
        let mut all = self.by_region();
        all.find_map(|(name, ring)| (RegionId::of(name) == region).then_some(ring))
    }

    pub fn layouts(&self) -> &Layouts {
        &self.layouts
    }

    /// The replicas of a partition, region by region in order of name. `n` counts for a namespace with no layout here.
    #[inline]
    pub fn replicas(&self, namespace: NamespaceId, partition: Partition, n: u8) -> &[NodeId] {
        let Some(rows) = self.replicas.get(&namespace) else {
            return self.home_ring.replicas(partition, n.into());
        };
        let row_length = rows.len() / self.partitions() as usize;
        let start = usize::from(partition.0) * row_length;
        rows.get(start..start + row_length).unwrap_or_default()
    }

    /// The counts, lowered where a region has too few nodes for them.
    pub fn attainable(&self, counts: &ReplicaCounts) -> ReplicaCounts {
        let attainable = self
            .with_counts(counts)
            .map(|(name, ring, count)| (name.to_owned(), count.min(ring.members().len()) as u8));
        attainable.collect()
    }

    /// How many copies of partitions there are in all.
    pub fn copies(&self, counts: &ReplicaCounts) -> u64 {
        let of_one: u8 = self.attainable(counts).values().sum();
        u64::from(of_one) * u64::from(self.partitions())
    }

    /// The part of all copies that this node holds, from 0 to 1.
    pub fn share(&self, node: NodeId, counts: &ReplicaCounts) -> f64 {
        let regions = self.with_counts(counts);
        let held: usize = regions
            .map(|(_, ring, count)| ring.held_by(node, count))
            .sum();
        held as f64 / self.copies(counts).max(1) as f64
    }

    /// How many copies of partitions must be sent to a new replica to get from these rings and counts to others.
    pub fn moved_copies(&self, counts: &ReplicaCounts, to: &Self, new: &ReplicaCounts) -> u64 {
        let new_replicas = |partition| {
            let old = Vec::from_iter(self.row(counts, partition));
            to.row(new, partition)
                .filter(|it| !old.contains(it))
                .count() as u64
        };
        self.home_ring.each_partition().map(new_replicas).sum()
    }

    pub fn with_layouts(&self, layouts: Layouts) -> Self {
        let (home, ring) = (self.home.clone(), self.home_ring.clone());
        Self::new(home, ring, self.other_rings.clone(), layouts)
    }

    /// The rings in which a new node owns what an old one of its region did.
    pub fn replace(&self, old: NodeId, new: &RingMember) -> Self {
        let replace = |ring: &Ring| ring.replace(old, new.clone());
        let others = self.other_rings.iter();
        let others = others
            .map(|(name, ring)| (name.clone(), replace(ring)))
            .collect();
        let (home, layouts) = (self.home.clone(), self.layouts.clone());
        Self::new(home, replace(&self.home_ring), others, layouts)
    }

    /// The rings for the members of each region, balanced for `n_in` that region. `None` if `home` has no members.
    pub fn plan(
        &self,
        members: &BTreeMap<&str, Vec<RingMember>>,
        home: &str,
        layouts: Layouts,
        n_in: impl Fn(&str) -> u8,
    ) -> Option<Self> {
        let mut rings = BTreeMap::new();
        for (&region, members) in members {
            let start = match self.of_region(RegionId::of(region)) {
                Some(ring) => ring.clone(),
                None => Ring::bootstrap(self.partitions(), members.first()?.clone()),
            };
            rings.insert(region.to_owned(), start.plan(members, n_in(region).into()));
        }
        let home_ring = rings.remove(home)?;
        Some(Self::new(home.into(), home_ring, rings, layouts))
    }

    /// Without what needs level 2.
    pub fn as_in_release_1(&self) -> Self {
        let ring = self.home_ring.clone();
        Self::new(DEFAULT_REGION.into(), ring, BTreeMap::new(), Layouts::new())
    }

    fn new(
        home: String,
        home_ring: Ring,
        other_rings: BTreeMap<String, Ring>,
        layouts: Layouts,
    ) -> Self {
        let mut rings = Self {
            home,
            home_ring,
            other_rings,
            layouts,
            members: Vec::new(),
            regions: Vec::new(),
            replicas: BTreeMap::new(),
        };
        let mut regions = BTreeMap::new();
        let mut members = Vec::new();
        for (name, ring) in rings.by_region() {
            members.extend_from_slice(ring.members());
            regions.extend(
                ring.members()
                    .iter()
                    .map(|it| (it.node, RegionId::of(name))),
            );
        }
        rings.members = member::normalized(members);
        rings.regions = regions.into_values().collect();

        let mut shared = BTreeMap::<_, Arc<[NodeId]>>::new();
        let mut replicas = BTreeMap::new();
        for (&namespace, layout) in &rings.layouts {
            let rows = shared.entry(layout).or_insert_with(|| {
                let counts = layout.counts(&rings.home);
                let partitions = rings.home_ring.each_partition();
                partitions.flat_map(|it| rings.row(&counts, it)).collect()
            });
            replicas.insert(namespace, rows.clone());
        }
        Self { replicas, ..rings }
    }

    fn row<'a>(
        &'a self,
        counts: &'a ReplicaCounts,
        partition: Partition,
    ) -> impl Iterator<Item = NodeId> + 'a {
        let regions = self.with_counts(counts);
        regions.flat_map(move |(_, ring, count)| ring.replicas(partition, count).iter().copied())
    }

    /// The regions of `counts` that have a ring, in order of name.
    fn with_counts<'a>(
        &'a self,
        counts: &'a ReplicaCounts,
    ) -> impl Iterator<Item = (&'a str, &'a Ring, usize)> {
        counts.iter().filter_map(|(name, &count)| {
            let (_, ring) = self.by_region().find(|(region, _)| region == name)?;
            Some((&**name, ring, count.into()))
        })
    }
}

/// The home ring, as release 1 has its only one, and then whatever that lacks.
#[derive(Serialize, Deserialize)]
struct StoredRings {
    members: Vec<RingMember>,
    owners: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    regions: Option<(String, BTreeMap<String, Ring>, Layouts)>,
}

impl From<Rings> for StoredRings {
    fn from(rings: Rings) -> Self {
        let is_plain = rings.home == DEFAULT_REGION
            && rings.other_rings.is_empty()
            && rings.layouts.is_empty();
        let UncheckedRing { members, owners } = rings.home_ring.into();
        Self {
            members,
            owners,
            regions: (!is_plain).then_some((rings.home, rings.other_rings, rings.layouts)),
        }
    }
}

impl TryFrom<StoredRings> for Rings {
    type Error = String;

    fn try_from(stored: StoredRings) -> Result<Self, String> {
        let StoredRings {
            members,
            owners,
            regions,
        } = stored;
        let home_ring = Ring::try_from(UncheckedRing { members, owners });
        let home_ring = home_ring.map_err(|error| error.to_string())?;
        let (home, others, layouts) =
            regions.unwrap_or_else(|| (DEFAULT_REGION.into(), BTreeMap::new(), Layouts::new()));

        let partitions = home_ring.partitions();
        if others.contains_key(&home) || others.values().any(|it| it.partitions() != partitions) {
            return Err("the regions' rings do not go together".into());
        }
        let is_possible = |(region, &count): (&String, &u8)| {
            (*region == home || others.contains_key(region))
                && (1..=MAX_REPLICAS).contains(&count.into())
        };
        let mut counts = layouts.values().map(|layout| layout.counts(&home));
        if counts.any(|it| it.is_empty() || !it.iter().all(is_possible)) {
            return Err("a namespace has replicas that the rings cannot give it".into());
        }

        let rings = Self::new(home, home_ring, others, layouts);
        let seats: usize = rings.by_region().map(|(_, it)| it.members().len()).sum();
        if seats != rings.members.len() {
            return Err("a node is in two regions".into());
        }
        Ok(rings)
    }
}
