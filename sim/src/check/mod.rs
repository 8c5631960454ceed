//! The checkers: one for each promise, over the clients' history and what is on the disks.
//!
//! They know nothing of dots, vector clocks or rings, so they cannot share a bug with the nodes.
//! Every written value is unique, and the history says whose causal context each write carried.
//! That is enough to tell which write had seen which. Where they cannot know, as with a request
//! that got no answer, they allow both outcomes, so a violation is always a real one.
//!
//! For example, two clients read a key as absent, and then put `a` and `b`. Neither context covers
//! the other's value, so a later read must show both. One that shows only `b` breaks promise 3.
//!
//! | File | Job |
//! |---|---|
//! | `quorum` | When one request must see another, and when a write may be lost with its disks |
//! | `value_history`, `promises` | Which writes of a plain value replace which, and promises 1 to 4 |
//! | `disks` | Promise 5: whether the replicas agree, and whether garbage is left |
//! | `key_history`, `typed` | The history of a key of another type, and the choice of its checker |
//! | `crdts`, `expiry`, `plain_reads` | Sets and counters, times to live, and reads that bypass Paxos |
//! | `linearizable` | Conditional requests |

mod crdts;
mod disks;
mod expiry;
mod key_history;
mod linearizable;
mod plain_reads;
mod promises;
mod quorum;
#[cfg(test)]
mod tests;
mod typed;
mod value_history;

pub use disks::{Agreed, DiskContents, agreed_values, leftover_garbage, name_of};
use value_history::ValueHistory;

use crate::history::History;
use crate::violation::Violation;

/// How much a history proves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// Acknowledged writes that had to survive.
    pub writes: usize,
    /// Acknowledged writes that did not have to, since too many disks were destroyed.
    pub excused_writes: usize,
    /// Reads that had to show an earlier write.
    pub reads: usize,
    /// Answers that were judged on the types other than plain values.
    pub deeds: usize,
}

/// Judges every answer that a client got, in a cluster with `n` replicas of each key.
pub fn answers(history: &History, n: usize) -> Result<Evidence, Violation> {
    let mut evidence = Evidence::default();
    for key in ValueHistory::all(history, n) {
        promises::truthful(&key)?;
        promises::stored(&key)?;
        evidence.reads += promises::read_your_writes(&key)?;
        for (_, write) in key.acknowledged() {
            if key.rules.may_be_lost(write) {
                evidence.excused_writes += 1;
            } else {
                evidence.writes += 1;
            }
        }
    }
    Ok(Evidence {
        deeds: typed::judge(history, n)?,
        ..evidence
    })
}

/// Judges the values that the replicas have converged on, against all writes in the history.
pub fn outcome(history: &History, n: usize, agreed: &Agreed) -> Result<(), Violation> {
    ValueHistory::all(history, n).try_for_each(|key| {
        let values = agreed.get(key.name).map_or(&[][..], Vec::as_slice);
        promises::possible(&key, values, u64::MAX, "the disks hold")?;
        promises::no_loss(&key, values)?;
        promises::stays_deleted(&key, values)
    })
}

/// Counts the reads that missed a write which was acknowledged before they began, whether or not a
/// promise forbade that.
pub fn stale_reads(history: &History, n: usize) -> usize {
    let count_stale = |key: ValueHistory| {
        key.reads()
            .filter(|&(_, read, values)| key.missed(read, values, |_| true).is_some())
            .count()
    };
    ValueHistory::all(history, n).map(count_stale).sum()
}
