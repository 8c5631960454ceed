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
//! | `quorum`, `losses` | When one request must see another, and what a lost disk excuses |
//! | `value_history`, `promises` | Which writes of a plain value replace which, and promises 1 to 4 |
//! | `disks` | Promise 5: whether the replicas agree, and whether garbage is left |
//! | `survivors` | Whether a rescued cluster serves what its disks held |
//! | `key_history`, `typed` | The history of a key of another type, and the choice of its checker |
//! | `crdts`, `expiry`, `plain_reads` | Sets and counters, times to live, and reads that bypass Paxos |
//! | `linearizable` | Conditional requests |

mod crdts;
mod disks;
mod expiry;
mod key_history;
mod linearizable;
mod losses;
mod plain_reads;
mod promises;
mod quorum;
mod survivors;
#[cfg(test)]
mod tests;
mod typed;
mod value_history;

pub use disks::{
    Agreed, DiskContents, agreed_values, is_live_tree_node, leftover_garbage, name_of,
};
pub use survivors::{HELD_VALUE, has_lost_majority, serves_held_values};
use value_history::ValueHistory;

use crate::history::{History, Kind, Op};
use crate::tally::{Excuse, Tally};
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
    /// Answers that a checker read, on the types other than plain values.
    pub deeds: usize,
}

/// Judges every answer that a client got, in a cluster with `n` replicas of each key.
pub fn answers(history: &History, n: usize) -> Result<Evidence, Violation> {
    judge(history, n, &mut Tally::default())
}

/// As [`answers`], and counts each answer as judged or excused.
pub fn judge(history: &History, n: usize, tally: &mut Tally) -> Result<Evidence, Violation> {
    tally.expect(["value get", "value put", "value delete", "value in a scan"]);
    tally.expect([
        "field get",
        "field put",
        "field delete",
        "field in a listing",
    ]);
    let mut evidence = Evidence::default();
    for key in ValueHistory::all(history, n) {
        promises::truthful(&key)?;
        promises::stored(&key)?;
        promises::read_your_writes(&key)?;
        count_values(&key, tally, &mut evidence);
    }

    let judged_on_values = tally.judged();
    typed::judge(history, n, tally)?;
    evidence.deeds = tally.judged() - judged_on_values;
    Ok(evidence)
}

/// Counts the answers on a plain value or field. Its writes are judged by [`outcome`] too, whether
/// or not anybody read them.
fn count_values(key: &ValueHistory, tally: &mut Tally, evidence: &mut Evidence) {
    for (_, read, _) in key.reads() {
        let writes = key.acknowledged().map(|(_, write)| write);
        let excuse = key.rules.excuse_for_read(read, writes);
        tally.count(kind_of(read), excuse);
        evidence.reads += usize::from(excuse.is_none());
    }
    for (_, write) in key.acknowledged() {
        let may_be_lost = key.rules.may_be_lost(write);
        tally.count(
            kind_of(write),
            may_be_lost.then_some(Excuse::DestroyedDisks),
        );
        evidence.excused_writes += usize::from(may_be_lost);
        evidence.writes += usize::from(!may_be_lost);
    }
}

/// What the tally calls a request on a plain value or field.
fn kind_of(op: &Op) -> &'static str {
    match (op.kind, op.key.contains(':')) {
        (Kind::Get, false) if op.is_part => "value in a scan",
        (Kind::Get, false) => "value get",
        (Kind::Put, false) => "value put",
        (Kind::Delete, false) => "value delete",
        (Kind::Get, true) if op.is_part => "field in a listing",
        (Kind::Get, true) => "field get",
        (Kind::Put, true) => "field put",
        (Kind::Delete, true) => "field delete",
    }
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
