//! Sets of dots, kept as a vector plus loose dots.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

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

/// A pass of the whole cluster's repair.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct GcEpoch(pub u64);

impl GcEpoch {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Dead clock entries stamped before this round may be forgotten while `self` runs.
    ///
    /// A change made in round G reaches every replica in G+1. Copies read before that can still be in
    /// flight, and are refused only once every node has moved on, which the end of G+2 proves.
    pub fn horizon(self) -> Self {
        Self(self.0.saturating_sub(2))
    }
}

/// The dots of one actor that a clock covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub actor: Actor,
    /// Every counter up to this one.
    pub upto: u64,
    /// Single counters above `upto`, ascending. A writer that has seen its own write but not an
    /// earlier sibling by the same actor cannot say so with `upto` alone.
    pub loose: Vec<u64>,
    /// When the entry was last raised or lost a version.
    pub gc_epoch: GcEpoch,
}

impl Entry {
    pub fn empty(actor: Actor) -> Self {
        Self {
            actor,
            upto: 0,
            loose: Vec::new(),
            gc_epoch: GcEpoch::default(),
        }
    }

    pub fn covers(&self, dot: Dot) -> bool {
        dot.actor == self.actor && (dot.counter <= self.upto || self.loose.contains(&dot.counter))
    }

    pub fn highest(&self) -> u64 {
        self.loose.last().copied().unwrap_or(self.upto)
    }

    /// Adds the dots of `other`, and tells whether any was new.
    pub fn raise(&mut self, other: &Entry) -> bool {
        let upto = self.upto.max(other.upto);
        let mut loose: Vec<u64> = self
            .loose
            .iter()
            .chain(&other.loose)
            .copied()
            .filter(|&c| c > upto)
            .collect();
        loose.sort_unstable();
        loose.dedup();
        let raised = upto != self.upto || loose != self.loose;
        (self.upto, self.loose) = (upto, loose);
        raised
    }
}

/// A set of dots, in order of actor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Clock(pub SmallVec<[Entry; 1]>);

impl Clock {
    pub fn get(&self, actor: Actor) -> Option<&Entry> {
        self.0
            .binary_search_by_key(&actor, |entry| entry.actor)
            .ok()
            .map(|at| &self.0[at])
    }

    pub fn entry(&mut self, actor: Actor) -> &mut Entry {
        let at = self
            .0
            .binary_search_by_key(&actor, |entry| entry.actor)
            .unwrap_or_else(|at| {
                self.0.insert(at, Entry::empty(actor));
                at
            });
        &mut self.0[at]
    }

    pub fn covers(&self, dot: Dot) -> bool {
        self.get(dot.actor).is_some_and(|entry| entry.covers(dot))
    }

    pub fn merge(&mut self, other: &Clock) {
        for theirs in &other.0 {
            let ours = self.entry(theirs.actor);
            ours.raise(theirs);
            ours.gc_epoch = ours.gc_epoch.max(theirs.gc_epoch);
        }
    }
}
