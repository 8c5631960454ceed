//! What the operator knows of how many replicas the namespaces have, and where. All on disk are given the same.

use std::collections::BTreeMap;

/// Replicas in each region.
pub type Counts = BTreeMap<String, u8>;

pub struct Layouts {
    /// What a namespace may have at present. The last is what the operator wants.
    possible: Vec<Counts>,
    /// The highest N so far.
    most: usize,
    has_changed: bool,
}

impl Layouts {
    pub fn new(home: &str, n: u8) -> Self {
        Self {
            possible: vec![Counts::from([(home.to_owned(), n)])],
            most: n.into(),
            has_changed: false,
        }
    }

    pub fn wanted(&self) -> &Counts {
        self.possible.last().expect("there is always one")
    }

    pub fn want(&mut self, counts: Counts) {
        self.most = self
            .most
            .max(counts.values().copied().map(usize::from).sum());
        self.has_changed = true;
        self.possible.push(counts);
    }

    /// Records that every namespace has what is wanted.
    pub fn settle(&mut self) {
        self.possible.drain(..self.possible.len() - 1);
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    pub fn most(&self) -> usize {
        self.most
    }

    /// The fewest replicas that a key may have, given how many nodes each region surely has.
    pub fn fewest(&self, nodes_in: impl Fn(&str) -> usize) -> usize {
        let totals = self
            .possible
            .iter()
            .map(|counts| attained(counts, &nodes_in));
        totals.min().unwrap_or(1).max(1)
    }

    /// The fewest of which a local quorum in this region may be a majority.
    pub fn fewest_in(&self, region: &str, nodes_in: impl Fn(&str) -> usize) -> usize {
        let local = |counts: &Counts| {
            let (region, &count) = counts.get_key_value(region).or(counts.first_key_value())?;
            Some(nodes_in(region).min(count.into()))
        };
        self.possible
            .iter()
            .filter_map(local)
            .min()
            .unwrap_or(1)
            .max(1)
    }
}

/// How many replicas a key has, where a region may have too few nodes for its count.
pub fn attained(counts: &Counts, nodes_in: impl Fn(&str) -> usize) -> usize {
    let in_each = counts
        .iter()
        .map(|(region, &count)| nodes_in(region).min(count.into()));
    in_each.sum()
}
