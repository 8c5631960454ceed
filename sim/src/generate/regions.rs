//! Regions, the cuts between them, and changes of how many replicas they have.

use std::collections::BTreeMap;

use ringkv::internal::{DEFAULT_REGION, RegionCounts};

use super::generator::{ERA_MILLIS, Generator};
use crate::rng::Rng;
use crate::world::{Counts, attained};

/// What a seed has drawn for regions and replicas, from a stream of its own.
pub struct Regions {
    rng: Rng,
    /// The founder's comes first.
    names: Vec<&'static str>,
    /// The first nodes are dealt into so many of them. On release 1 they can have only one.
    founded_in: usize,
    /// The time that a packet needs from one region to the next, in milliseconds.
    far: usize,
    changes_replicas: bool,
    of_node: BTreeMap<String, &'static str>,
    /// What the namespaces may have in this era. The last is what they will have after it.
    layouts: Vec<Counts>,
    /// Whether the cluster is at level 2.
    is_upgraded: bool,
}

impl Regions {
    /// One seed in five has several regions, and one in ten changes N within one.
    pub fn draw(seed: u64, nodes: usize, n: usize, upgrades: bool) -> Self {
        let rng = Rng::new(seed, "regions");
        let count = rng.one_of([1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3]);
        let mut names = rng.shuffled(vec!["asia", "eu", "us"]);
        names.truncate(count);
        if upgrades || count == 1 {
            names[0] = DEFAULT_REGION;
        }
        let founded_in = if upgrades { 1 } else { count.min(nodes) };
        let deal = |index| (format!("n{}", index + 1), names[index % founded_in]);
        Self {
            far: rng.one_of([2, 20, 75]) / (count - 1).max(1),
            changes_replicas: count > 1 || rng.chance(12),
            of_node: (0..nodes).map(deal).collect(),
            layouts: vec![Counts::from([(names[0].to_owned(), n as u8)])],
            is_upgraded: !upgrades,
            founded_in,
            names,
            rng,
        }
    }

    pub fn are_several(&self) -> bool {
        self.names.len() > 1
    }

    /// Their part of the `cluster` line.
    pub fn settings(&self) -> String {
        if !self.are_several() {
            return String::new();
        }
        let names = self.names[..self.founded_in].join(",");
        format!(" regions={names} far={}ms", self.far)
    }

    /// Their part of a `clients` line.
    pub fn quorums(&self) -> String {
        if !self.are_several() {
            return String::new();
        }
        format!(" regional={}%", self.rng.one_of([30, 70, 100]))
    }

    /// How many milliseconds the distance adds to a client's timeout.
    pub fn extra_time(&self) -> usize {
        10 * self.far * (self.names.len() - 1)
    }

    pub fn note_upgrade(&mut self) {
        self.is_upgraded = true;
    }

    /// The region of a new node, as the `join` line has it. A replacement is in the region of what it replaces.
    pub fn place(&mut self, name: &str, replaced: Option<&str>) -> String {
        let open = if self.is_upgraded {
            &self.names[..]
        } else {
            &self.names[..1]
        };
        let drawn = || self.rng.pick(open).unwrap_or(DEFAULT_REGION);
        let region = replaced.map_or_else(drawn, |old| self.of_node[old]);
        self.of_node.insert(name.to_owned(), region);
        if self.are_several() {
            format!(" region={region}")
        } else {
            String::new()
        }
    }

    /// The fewest replicas that a key may have on these members.
    pub fn fewest_replicas(&self, members: &[String]) -> usize {
        let totals = self.layouts.iter().map(|it| self.attained(it, members));
        totals.min().unwrap_or(0)
    }

    pub fn has_all_replicas(&self, members: &[String]) -> bool {
        let is_full =
            |counts: &Counts| self.attained(counts, members) == attained(counts, |_| usize::MAX);
        self.layouts.iter().all(is_full)
    }

    /// Whether every region that has members could hold a key in three replicas, and does if it holds any.
    pub fn has_three_in_each(&self, members: &[String]) -> bool {
        let mut sizes = self.names.iter().map(|it| self.nodes_in(it, members).len());
        let mut counts = self.layouts.iter().flat_map(Counts::values);
        sizes.all(|size| size == 0 || size >= 3) && counts.all(|&count| count >= 3)
    }

    /// Whether its region has another of the members.
    pub fn has_neighbour(&self, node: &str, members: &[String]) -> bool {
        self.nodes_in(self.of_node[node], members)
            .iter()
            .any(|it| *it != node)
    }

    pub fn end_era(&mut self) {
        self.layouts.drain(..self.layouts.len() - 1);
    }

    fn attained(&self, counts: &Counts, members: &[String]) -> usize {
        attained(counts, |region| self.nodes_in(region, members).len())
    }

    fn nodes_in<'a>(&self, region: &str, members: &'a [String]) -> Vec<&'a str> {
        let is_there = |name: &&String| self.of_node[*name] == region;
        members
            .iter()
            .filter(is_there)
            .map(String::as_str)
            .collect()
    }

    /// A layout over regions that have members. With `in_all`, over all of those.
    fn draw_layout(&self, members: &[String], in_all: bool) -> Counts {
        let mut names = self.rng.shuffled(self.names.clone());
        names.retain(|name| !self.nodes_in(name, members).is_empty());
        if !in_all && self.rng.chance(40) {
            names.truncate(self.rng.between(1..=names.len()));
        }
        let counts = if self.are_several() {
            [1, 2, 3, 3, 3, 3]
        } else {
            [1, 2, 3, 3, 4, 5]
        };
        names
            .into_iter()
            .map(|name| (name.to_owned(), self.rng.one_of(counts)))
            .collect()
    }
}

impl Generator {
    /// The lines by which most seeds with regions use them all from the start.
    pub fn spread_over_regions(&mut self) -> String {
        let regions = &mut self.regions;
        if regions.founded_in == 1 || regions.rng.chance(20) {
            return String::new();
        }
        regions.layouts = vec![regions.draw_layout(&self.members, true)];
        format!(
            "replicas {}\nconverge\n",
            RegionCounts(regions.layouts[0].clone())
        )
    }

    /// Cuts regions off, and changes the replicas. It must come after the era's faults, which may forbid a change.
    pub fn schedule_regions(&mut self) {
        let draw_time = |generator: &Self| generator.regions.rng.between(0..=ERA_MILLIS - 500);
        if self.regions.are_several() && self.regions.rng.chance(60) {
            let Regions { rng, of_node, .. } = &self.regions;
            let region = of_node[&rng
                .pick(&self.members)
                .expect("the last member never leaves")];
            let side = self.regions.nodes_in(region, &self.members).join(" ");
            let (time, length) = (draw_time(self), rng.one_of([300, 2000, 5000]));
            self.at(time, format!("partition {side}"));
            self.at(time + length, "heal".into());
        }

        if !self.regions.changes_replicas || self.era.ring_frozen {
            return;
        }
        let count = self.regions.rng.one_of([0, 1, 1, 2]);
        let mut times = Vec::from_iter((0..count).map(|_| draw_time(self)));
        times.sort_unstable();
        for time in times {
            let layout = self.regions.draw_layout(&self.members, false);
            if self.era.destroys && self.regions.attained(&layout, &self.members) < 3 {
                continue;
            }
            self.era.ring_changes = true;
            // A disk from before would acknowledge too few copies.
            self.snapshot = None;
            self.at(time, format!("replicas {} &", RegionCounts(layout.clone())));
            self.regions.layouts.push(layout);
            if !self.era.destroys && self.regions.rng.chance(15) {
                self.era.aborts = true;
                self.at(time + self.regions.rng.between(5..=400), "abort &".into());
            }
        }
    }
}
