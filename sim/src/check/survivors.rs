//! After a rescue, the cluster serves every value that a surviving disk held and that nothing
//! replaced.
//!
//! The other checkers excuse a write once enough of its disks are lost, so a cluster that came back
//! empty would pass them. This one starts from the disks that are left, and does not ask whether a
//! value was ever acknowledged.

use std::collections::{BTreeMap, BTreeSet};

use super::quorum::QuorumRules;
use super::value_history::ValueHistory;
use crate::history::{History, Kind, Moment, Op};
use crate::tally::Tally;
use crate::violation::{Promise, Verdict};
use crate::world::Tag;

/// What the tally calls a value that had to be served.
pub const HELD_VALUE: &str = "value that a survivor held";

/// Judges the read of each key, given the values that the survivors held.
pub fn serves_held_values(
    history: &History,
    n: usize,
    held: &BTreeSet<Tag>,
    reads: &BTreeMap<String, Tag>,
    tally: &mut Tally,
) -> Verdict {
    for key in ValueHistory::all(history, n) {
        let Some(&read) = reads.get(key.name) else {
            continue;
        };
        let served = key.op(read).values().unwrap_or_default();
        let may_be_gone = accounted_for(&key, key.op(read), &[]);
        let accounted = accounted_for(&key, key.op(read), served);

        for (value, _) in key.ops().filter(|(tag, _)| held.contains(tag)) {
            if !accounted.contains(&value) {
                let detail = format!(
                    "a surviving disk held {value}, but read {read} shows: {}",
                    history.labels(served)
                );
                return Err(Promise::Recovers.broken_at(key.name, detail));
            }
            if !may_be_gone.contains(&value) {
                tally.count(HELD_VALUE, None);
            }
        }
    }
    Ok(())
}

/// The writes that are served, are deletes or may have expired, and the puts that any of them may
/// have replaced, directly or by way of others.
fn accounted_for(key: &ValueHistory, read: &Op, served: &[Tag]) -> BTreeSet<Tag> {
    // A quarantine keeps the news that a value was replaced, and may drop what replaced it.
    let was_restored = key.history.eras[read.began.era].rolled_back;
    let is_accounted_for = |(tag, write): &(Tag, &Op)| {
        served.contains(tag) || write.kind == Kind::Delete || write.settings.ttl.is_some()
    };
    let (mut to_follow, others): (Vec<_>, Vec<_>) = key
        .writes_before(read.ended.tick)
        .partition(is_accounted_for);
    let mut accounted: BTreeSet<Tag> = to_follow.iter().map(|&(tag, _)| tag).collect();
    to_follow.extend(
        others
            .iter()
            .filter(|(_, write)| was_restored && key.rules.may_be_lost(write)),
    );

    accounted.extend(replaced_among(key, to_follow, others));
    accounted
}

/// The values that any of the `successors` may have replaced.
pub fn may_be_replaced(history: &History, n: usize, successors: &BTreeSet<Tag>) -> BTreeSet<Tag> {
    let mut replaced = BTreeSet::new();
    for key in ValueHistory::all(history, n) {
        let writes = key.writes_before(u64::MAX);
        let (to_follow, others) = writes.partition(|(tag, _)| successors.contains(tag));
        replaced.extend(replaced_among(&key, to_follow, others));
    }
    replaced
}

/// Those of the `others` that a write `to_follow` may have replaced, directly or by way of others.
fn replaced_among<'a>(
    key: &ValueHistory,
    mut to_follow: Vec<(Tag, &'a Op)>,
    mut others: Vec<(Tag, &'a Op)>,
) -> BTreeSet<Tag> {
    let mut replaced = BTreeSet::new();
    while let Some((successor, write)) = to_follow.pop() {
        let is_replaced =
            |&mut (value, _): &mut (Tag, &Op)| value != successor && key.may_replace(write, value);
        for (value, put) in others.extract_if(.., is_replaced) {
            replaced.insert(value);
            to_follow.push((value, put));
        }
    }
    replaced
}

/// Whether a majority of the copies of this typed key were lost, or one was restored.
pub fn has_lost_majority(history: &History, n: usize, key: &str) -> bool {
    let Some(first) = history.requests().find(|op| op.key == key) else {
        return false;
    };
    let now = Moment {
        tick: u64::MAX,
        era: history.eras.len() - 1,
        ..first.began
    };
    let rules = QuorumRules { history, n };
    rules.lost_disk_excuse(key, first.began, now).is_some()
}
