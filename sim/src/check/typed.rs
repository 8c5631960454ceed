//! Groups the requests on types other than plain values by key, and picks each answer's checker.

use std::collections::BTreeMap;

use super::key_history::KeyHistory;
use super::quorum::QuorumRules;
use super::{caches, crdts, expiry, linearizable};
use crate::history::{History, Outcome, TypedOp};
use crate::tally::{Excuse, Tally};
use crate::typed::Invocation;
use crate::violation::{Promise, Verdict};
use crate::world::Unanswered;

const KINDS: &str = "set insert, set discard, set members, counter increment, counter read, \
    expiring put, expiring touch, expiring delete, expiring get, cache put, cache delete, \
    cache get, register create, register swap, register release, register add, register read, \
    register quorum read, any-type delete, any-type expiry, sequence push, sequence pop, \
    sequence read, sequence optimistic read";

/// Judges all answers, and counts them.
pub fn judge(history: &History, n: usize, tally: &mut Tally) -> Verdict {
    tally.expect(KINDS.split(", "));
    let mut by_key = BTreeMap::<&str, Vec<_>>::new();
    for (number, typed) in history.deeds.iter().enumerate() {
        if matches!(typed.op.outcome, Outcome::Unanswered(Unanswered::Hung)) {
            let detail = format!("@{number} outlived its deadline");
            return Err(Promise::KeepsRunning.broken_at(&typed.op.key, detail));
        }
        if typed.op.may_have_happened() {
            by_key
                .entry(&typed.op.key)
                .or_default()
                .push((number, typed));
        }
    }

    let rules = QuorumRules { history, n };
    for (name, ops) in by_key {
        let key = KeyHistory { name, ops, rules };
        judge_answers(&key)?;
        linearizable::check(&key)?;
        for &(_, typed) in key.ops.iter().filter(|(_, typed)| typed.told.is_some()) {
            tally.count(kind_of(&typed.task), excuse(&key, typed));
        }
        count_refusals(&key, tally);
    }
    Ok(())
}

/// Counts the writes whose error said `applied: no`. They are no part of the key's history, so any
/// later answer that shows a trace of one is unexplained.
fn count_refusals(key: &KeyHistory, tally: &mut Tally) {
    let reads = key.ops.iter().map(|&(_, typed)| typed);
    let reads = reads.filter(|read| !read.task.is_write() && key.binding_answer(read).is_some());
    let last_read = reads.map(|read| read.op.began.tick).max();
    for refused in &key.rules.history.deeds {
        if refused.op.is_refused_write() && refused.op.key == key.name {
            let family = kind_of(&refused.task).split(' ').next().unwrap_or_default();
            let is_read = last_read > Some(refused.op.ended.tick);
            tally.count(
                &format!("{family} not applied"),
                (!is_read).then_some(Excuse::NeverRead),
            );
        }
    }
}

/// Why a wrong answer to this request would have passed, if it would.
fn excuse(key: &KeyHistory, typed: &TypedOp) -> Option<Excuse> {
    let answered = || {
        let ops = key.ops.iter().map(|&(_, other)| other);
        ops.filter(|other| other.told.is_some())
    };
    key.excuse(typed).or_else(|| {
        if linearizable::is_conditional(&typed.task)
            || matches!(typed.task, Invocation::Increment(_))
        {
            None
        } else if typed.task == Invocation::Recall
            && typed.told.as_ref().is_some_and(|answer| !answer.met)
        {
            Some(Excuse::CacheMiss)
        } else if typed.task.is_write() {
            // Its answer says only that it took effect, which a read must bear out.
            let is_read = answered().any(|read| {
                !read.task.is_write()
                    && key.rules.must_see(&read.op, &typed.op)
                    && key.excuse(read).is_none()
            });
            (!is_read).then_some(Excuse::NeverRead)
        } else {
            let writes = answered().filter(|write| write.task.is_write());
            key.rules
                .excuse_for_read(&typed.op, writes.map(|write| &write.op))
        }
    })
}

/// What the tally calls a request.
fn kind_of(invocation: &Invocation) -> &'static str {
    use Invocation::*;
    match invocation {
        Insert(_) => "set insert",
        Discard(_) => "set discard",
        Members => "set members",
        Increment(_) => "counter increment",
        Count => "counter read",
        Lease(_) => "expiring put",
        Renew(_) => "expiring touch",
        Revoke => "expiring delete",
        Look => "expiring get",
        Cache(_) => "cache put",
        Uncache => "cache delete",
        Recall => "cache get",
        Create(_) => "register create",
        Swap { .. } => "register swap",
        Release { .. } => "register release",
        Add(_) => "register add",
        Read => "register read",
        Peek => "register quorum read",
        Erase => "any-type delete",
        Prolong => "any-type expiry",
        Push(..) => "sequence push",
        Pop(_) => "sequence pop",
        Items => "sequence read",
        Glance => "sequence optimistic read",
    }
}

/// Judges each answer by itself. A checker returns what is wrong with the answer, if anything.
fn judge_answers(key: &KeyHistory) -> Verdict {
    for &(number, typed) in &key.ops {
        let Some(answer) = key.binding_answer(typed) else {
            continue;
        };
        let read = &typed.op;
        let (promise, fault) = match typed.task {
            Invocation::Members => (Promise::Sets, crdts::check_members(key, read, answer)),
            Invocation::Count | Invocation::Increment(_) => {
                (Promise::Counters, crdts::check_count(key, typed, answer))
            }
            Invocation::Look => (Promise::Expiry, expiry::check_read(key, read, answer)),
            Invocation::Renew(_) => (Promise::Expiry, expiry::check_renewal(key, read, answer)),
            Invocation::Recall => (Promise::Caches, caches::check_fresh(key, read, answer)),
            // No later read would be held to such a write.
            Invocation::Insert(_) | Invocation::Lease(_) | Invocation::Cache(_) => (
                Promise::TruthfulAnswers,
                (!answer.met).then(|| "was told that there is no such key".into()),
            ),
            _ => continue,
        };
        if let Some(fault) = fault {
            return Err(promise.broken_at(key.name, format!("@{number} {fault}")));
        }
    }
    Ok(())
}
