//! The checkers of reads that do not go through Paxos: on caches, registers, lists and sorted sets.
//! They need not be linearizable, but must reflect the writes that were acknowledged before them.

use std::collections::BTreeSet;

use super::key_history::{KeyHistory, may_have_taken_effect};
use crate::history::{Op, TypedOp};
use crate::typed::{Completion, Invocation};

/// A value is shown only if it was written, and only until a later write is acknowledged.
pub fn check_fresh(key: &KeyHistory, read: &Op, answer: &Completion) -> Option<String> {
    let is_replaced = |write: &TypedOp| {
        key.visible_to(read).any(|later| {
            later.task.is_write()
                && later.task != Invocation::Prolong
                && takes_effect_by(write) < later.op.began.tick
                && key.must_see(read, later)
        })
    };
    let may_be_current = |value: i64| {
        key.visible_to(read)
            .any(|write| may_have_stored(write, value) && !is_replaced(write))
    };
    let stale = answer
        .numbers
        .iter()
        .find(|&&value| !may_be_current(value))?;
    Some(format!(
        "shows {stale}, which was replaced or never written"
    ))
}

/// A register is not reported absent after an acknowledged write that no delete can have followed.
pub fn check_present(key: &KeyHistory, read: &Op, answer: &Completion) -> Option<String> {
    let follows_all_deletes = |write: &TypedOp| {
        key.visible_to(read)
            .filter(|typed| matches!(typed.task, Invocation::Release { .. } | Invocation::Erase))
            .all(|delete| delete.told.is_some() && delete.op.ended.tick < write.op.began.tick)
    };
    let must_be_shown = |write: &TypedOp| {
        matches!(
            write.task,
            Invocation::Create(_) | Invocation::Swap { .. } | Invocation::Add(_)
        ) && key.must_see(read, write)
            && follows_all_deletes(write)
    };
    (!answer.met && key.visible_to(read).any(must_be_shown))
        .then(|| "misses an acknowledged conditional write".into())
}

/// An optimistic read of a list or sorted set shows only items that were pushed and not popped, and
/// each of them once.
pub fn check_items(key: &KeyHistory, read: &Op, answer: &Completion) -> Option<String> {
    let is_pushed = |item: i64| {
        key.visible_to(read)
            .any(|typed| matches!(typed.task, Invocation::Push(pushed, _) if pushed == item))
    };
    let is_popped = |item: i64| {
        key.visible_to(read).any(|typed| {
            matches!(typed.task, Invocation::Pop(_))
                && typed
                    .told
                    .as_ref()
                    .is_some_and(|popped| popped.numbers == [item])
                && key.must_see(read, typed)
        })
    };
    let mut shown = BTreeSet::new();
    let wrong = answer
        .numbers
        .iter()
        .find(|&&item| !shown.insert(item) || !is_pushed(item) || is_popped(item))?;
    Some(format!(
        "shows {wrong}, which is there twice, was popped or was never pushed"
    ))
}

fn may_have_stored(write: &TypedOp, value: i64) -> bool {
    match write.task {
        Invocation::Cache(new) | Invocation::Create(new) | Invocation::Swap { new, .. } => {
            new == value && may_have_taken_effect(write)
        }
        Invocation::Add(_) => write.told.as_ref().is_none_or(|sum| sum.numbers == [value]),
        _ => false,
    }
}

/// The tick after which the write can no longer take effect. A conditional write with an unknown
/// outcome has none, since a later proposer may finish it at any time.
fn takes_effect_by(write: &TypedOp) -> u64 {
    if write.told.is_some() || matches!(write.task, Invocation::Cache(_)) {
        write.op.over_by()
    } else {
        u64::MAX
    }
}
