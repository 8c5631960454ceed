//! How far each actor had counted in a set of records.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Actor, Dot, Record};

/// A vector clock for many records at once. Unlike a record's own, it also covers dots that it has
/// never met: those that an actor minted before one that it has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    /// The highest counter of each actor that mints, sorted by actor.
    counters: SmallVec<[(Actor, u64); 2]>,
    /// The number that a collection's range tombstone needs to hide all the conditional writes, or
    /// zero if there are none. Revisions cannot serve, since those of different records are unrelated.
    pub number_needed: u32,
}

impl Frontier {
    pub fn of(record: &Record) -> Self {
        let mut frontier = Self::default();
        frontier.add(record);
        frontier
    }

    /// Takes in every write that the record has heard of.
    pub fn add(&mut self, record: &Record) {
        for entry in record.clock.entries() {
            if !entry.actor.is_reserved() {
                self.raise(entry.actor, entry.highest());
            }
        }
        for version in record
            .versions()
            .iter()
            .filter(|it| it.dot.actor == Actor::DECIDED)
        {
            let seen = version.payload.attributes.deletes_seen.range_tombstone;
            self.number_needed = self.number_needed.max(seen.saturating_add(1));
        }
    }

    pub fn add_dot(&mut self, dot: Dot) {
        if !dot.actor.is_reserved() {
            self.raise(dot.actor, dot.counter);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for &(actor, counter) in &other.counters {
            self.raise(actor, counter);
        }
        self.number_needed = self.number_needed.max(other.number_needed);
    }

    pub fn counter_of(&self, actor: Actor) -> Option<u64> {
        Some(self.counters[self.search(actor).ok()?].1)
    }

    pub fn covers(&self, dot: Dot) -> bool {
        self.counter_of(dot.actor)
            .is_some_and(|highest| dot.counter <= highest)
    }

    /// Whether it covers every dot that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let mut counters = other.counters.iter();
        counters.all(|&(actor, counter)| self.covers(Dot { counter, actor }))
    }

    fn raise(&mut self, actor: Actor, counter: u64) {
        match self.search(actor) {
            Ok(index) => self.counters[index].1 = self.counters[index].1.max(counter),
            Err(index) => self.counters.insert(index, (actor, counter)),
        }
    }

    fn search(&self, actor: Actor) -> Result<usize, usize> {
        self.counters
            .binary_search_by_key(&actor, |&(actor, _)| actor)
    }
}
