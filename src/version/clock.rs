//! Actors, dots and vector clocks.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::GcEpoch;

/// Mints dots. An actor is valid only while one store holds everything that it has minted, which is
/// what lets "all of this actor's dots up to here" be a single number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Actor(pub u64);

/// Names one write. Counters follow the wall clock where they can, so dots sort roughly by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Dot {
    pub counter: u64,
    pub actor: Actor,
}

/// A set of dots, as one entry for each actor, sorted by actor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct VectorClock(SmallVec<[ClockEntry; 1]>);

/// The dots of one actor that a clock covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ClockEntry {
    pub actor: Actor,
    /// Every counter up to and including this one is covered.
    pub up_to: u64,
    /// Single counters above `up_to`, ascending. A writer that knows its own write, but not an
    /// earlier sibling by the same actor, cannot say so with `up_to` alone.
    pub loose: Vec<u64>,
    /// The epoch in which the entry last gained a dot or lost a version.
    pub gc_epoch: GcEpoch,
}

impl VectorClock {
    pub fn entries(&self) -> &[ClockEntry] {
        &self.0
    }

    /// The caller must leave the actors as they are, or the clock is no longer sorted.
    pub fn entries_mut(&mut self) -> &mut [ClockEntry] {
        &mut self.0
    }

    pub fn get(&self, actor: Actor) -> Option<&ClockEntry> {
        let index = self.search(actor).ok()?;
        Some(&self.0[index])
    }

    /// The actor's entry, which is inserted empty if there is none.
    pub fn entry(&mut self, actor: Actor) -> &mut ClockEntry {
        let index = self.search(actor).unwrap_or_else(|index| {
            self.0.insert(index, ClockEntry::empty(actor));
            index
        });
        &mut self.0[index]
    }

    pub fn retain(&mut self, keep: impl Fn(&ClockEntry) -> bool) {
        self.0.retain(|entry| keep(entry));
    }

    pub fn covers(&self, dot: Dot) -> bool {
        self.get(dot.actor).is_some_and(|entry| entry.covers(dot))
    }

    /// Makes this clock the union of both. Each entry takes the later of the two GC epochs.
    pub fn merge(&mut self, other: &Self) {
        for theirs in &other.0 {
            let ours = self.entry(theirs.actor);
            ours.add_dots_of(theirs);
            ours.gc_epoch = ours.gc_epoch.max(theirs.gc_epoch);
        }
    }

    pub fn set_gc_epoch(&mut self, gc_epoch: GcEpoch) {
        for entry in &mut self.0 {
            entry.gc_epoch = gc_epoch;
        }
    }

    /// Whether the actors, and the counters within each entry, ascend strictly.
    pub fn is_well_formed(&self) -> bool {
        self.0.is_sorted_by(|a, b| a.actor < b.actor) && self.0.iter().all(ClockEntry::ascends)
    }

    fn search(&self, actor: Actor) -> Result<usize, usize> {
        self.0.binary_search_by_key(&actor, |entry| entry.actor)
    }
}

impl ClockEntry {
    pub fn empty(actor: Actor) -> Self {
        Self {
            actor,
            up_to: 0,
            loose: Vec::new(),
            gc_epoch: GcEpoch::default(),
        }
    }

    /// Covers `dot` and all earlier dots of its actor.
    pub fn ending_at(dot: Dot) -> Self {
        Self {
            up_to: dot.counter,
            ..Self::empty(dot.actor)
        }
    }

    pub fn covers(&self, dot: Dot) -> bool {
        dot.actor == self.actor && (dot.counter <= self.up_to || self.loose.contains(&dot.counter))
    }

    /// The highest counter that it covers, or zero if it covers none.
    pub fn highest(&self) -> u64 {
        self.loose.last().copied().unwrap_or(self.up_to)
    }

    /// Returns whether any of the dots was new.
    pub fn add_dots_of(&mut self, other: &Self) -> bool {
        debug_assert_eq!(self.actor, other.actor);
        let up_to = self.up_to.max(other.up_to);
        if self.loose.is_empty() && other.loose.is_empty() {
            return std::mem::replace(&mut self.up_to, up_to) != up_to;
        }
        let both = self.loose.iter().chain(&other.loose).copied();
        let mut loose: Vec<u64> = both.filter(|&counter| counter > up_to).collect();
        loose.sort_unstable();
        loose.dedup();

        let has_grown = up_to != self.up_to || loose != self.loose;
        self.up_to = up_to;
        self.loose = loose;
        has_grown
    }

    fn ascends(&self) -> bool {
        let counters = std::iter::once(&self.up_to).chain(&self.loose);
        counters.is_sorted_by(|a, b| a < b)
    }
}
