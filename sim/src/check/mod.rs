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
//! | `unsynced`, `clocks` | What a crash excuses under `sync=false`, and the time on any node |
//! | `logs`, `timed`, `timed_model` | The logs of `features`; locks, lists and sorted sets that expire |
//! | `versions`, `tokens`, `cached` | A value's history, access tokens, and conditional requests in memory |
//! | `large` | Large values, and their chunks |
//! | `disks` | Promise 5: whether the replicas agree, and whether garbage is left |
//! | `survivors` | Whether a rescued cluster serves what its disks held |
//! | `key_history`, `typed` | The history of a key of another type, and the choice of its checker |
//! | `crdts`, `expiry`, `caches` | Sets and counters, times to live, and caches |
//! | `search`, `linearizable` | The search for a linear order, and the model of registers and lists |
//! | `redis` | Redis commands |
//! | `bank` | Transactions |
//! | `queries` | Queries and aggregates |
//! | `backups` | Backups, and what was restored from them |
//! | `waits` | Waiting reads, blocking pops, reads of streams, and pub/sub |
//! | `collections` | Maps, sets and counters as whole keys: deletes, expiry and conditional elements |

pub mod backups;
pub mod bank;
mod cached;
mod caches;
mod clocks;
mod collections;
mod crdts;
mod disks;
mod expiry;
mod key_history;
pub mod large;
mod linearizable;
mod logs;
mod losses;
mod promises;
pub mod queries;
mod quorum;
pub mod redis;
mod search;
mod survivors;
#[cfg(test)]
mod tests;
mod timed;
mod timed_model;
mod tokens;
mod typed;
mod unsynced;
mod value_history;
mod versions;
pub mod waits;

pub use collections::excuse as collection_excuse;
pub use disks::{
    Agreed, DiskContents, agreed_values, count_differing, is_kept_answer, is_live_tree_node,
    leftover_garbage, name_of,
};
use quorum::QuorumRules;
pub use survivors::{HELD_VALUE, has_lost_majority, may_be_replaced, serves_held_values};
use value_history::ValueHistory;

use crate::history::{History, Kind};
use crate::tally::Tally;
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
    for family in ["value", "field", "unsynced"] {
        for verb in ["get", "put", "delete", "not applied"] {
            tally.expect([format!("{family} {verb}").as_str()]);
        }
    }
    tally.expect(["value in a listing", "field in a listing"]);
    let mut evidence = Evidence::default();
    for key in ValueHistory::all(history, n) {
        promises::truthful(&key)?;
        promises::stored(&key)?;
        promises::read_your_writes(&key)?;
        count_values(&key, tally, &mut evidence);
    }

    let judged_on_values = tally.judged();
    let rules = QuorumRules { history, n };
    timed::judge(rules, tally)?;
    versions::judge(rules, tally)?;
    tokens::judge(rules, tally)?;
    cached::judge(rules, tally)?;
    typed::judge(history, n, tally)?;
    collections::judge(history, n, tally)?;
    evidence.deeds = tally.judged() - judged_on_values;
    Ok(evidence)
}

/// Counts the answers on a plain value or field. Its writes are judged by [`outcome`] too, whether
/// or not anybody read them.
fn count_values(key: &ValueHistory, tally: &mut Tally, evidence: &mut Evidence) {
    let family = if key.rules.is_unsynced(key.name) {
        "unsynced"
    } else if key.name.contains(':') {
        "field"
    } else {
        "value"
    };
    let mut count = |verb, excuse| tally.count(&format!("{family} {verb}"), excuse);

    for (_, read, _) in key.reads() {
        let writes = key.acknowledged().map(|(_, write)| write);
        let excuse = key.rules.excuse_for_read(read, writes);
        count(if read.is_part { "in a listing" } else { "get" }, excuse);
        evidence.reads += usize::from(excuse.is_none());
    }
    for (_, write) in key.acknowledged() {
        let excuse = key.rules.excuse_until_convergence(write);
        count(
            if write.kind == Kind::Put {
                "put"
            } else {
                "delete"
            },
            excuse,
        );
        evidence.excused_writes += usize::from(excuse.is_some());
        evidence.writes += usize::from(excuse.is_none());
    }
    for _ in key.ops().filter(|(_, op)| op.is_refused_write()) {
        count("not applied", None);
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
