//! One checker for each promise, over the clients' history and what is on the disks.
//!
//! The checkers know nothing of dots, clocks or rings. Every value is unique, and the history says
//! whose context each write carried, so [`model`] can tell which write had seen which. Where it cannot
//! know, as with a request that got no answer, it allows both outcomes.

mod deeds;
mod disks;
mod linear;
mod model;
mod promises;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use disks::{Holdings, agreed_values, litter, name_of};
use model::Key;

use crate::history::History;
use crate::violation::Violation;
use crate::world::Tag;

/// The live values of each key, once all of its homes agree.
pub type Agreed = BTreeMap<String, Vec<Tag>>;

/// How much a history proves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// Acknowledged writes that had to survive.
    pub writes: usize,
    /// Acknowledged writes that need not, as too many disks were destroyed.
    pub excused_writes: usize,
    /// Reads that had to show an earlier write.
    pub reads: usize,
    /// Answers about the other types.
    pub deeds: usize,
}

/// Judges every answer that a client got.
pub fn answers(history: &History, n: usize) -> Result<Evidence, Violation> {
    let mut evidence = Evidence::default();
    for key in Key::all(history, n) {
        promises::truthful(&key)?;
        promises::stored(&key)?;
        evidence.reads += promises::read_your_writes(&key)?;
        for (_, write) in key.acknowledged() {
            *if key.may_be_lost(write) {
                &mut evidence.excused_writes
            } else {
                &mut evidence.writes
            } += 1;
        }
    }
    Ok(Evidence {
        deeds: deeds::judge(history, n)?,
        ..evidence
    })
}

/// Judges what the replicas have converged on.
pub fn outcome(history: &History, n: usize, agreed: &Agreed) -> Result<(), Violation> {
    Key::all(history, n).try_for_each(|key| {
        let values = agreed.get(key.name).map_or(&[][..], Vec::as_slice);
        promises::possible(&key, values, u64::MAX, "the disks hold")?;
        promises::no_loss(&key, values)?;
        promises::stays_deleted(&key, values)
    })
}

/// The reads that missed a write acknowledged before they began, whether or not a promise forbade it.
pub fn stale_reads(history: &History, n: usize) -> usize {
    let stale = |key: Key| {
        key.reads()
            .filter(|&(_, read, values)| key.missed(read, values, |_| true).is_some())
            .count()
    };
    Key::all(history, n).map(stale).sum()
}
