//! Groups the requests on types other than plain values by key, and picks each answer's checker.

use std::collections::BTreeMap;

use super::key_history::KeyHistory;
use super::quorum::QuorumRules;
use super::{crdts, expiry, linearizable, plain_reads};
use crate::history::{History, Outcome};
use crate::typed::Invocation;
use crate::violation::{Promise, Verdict};
use crate::world::Unanswered;

/// Judges all answers, and returns how many were binding.
pub fn judge(history: &History, n: usize) -> Verdict<usize> {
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
    let mut judged = 0;
    for (name, ops) in by_key {
        let key = KeyHistory { name, ops, rules };
        judged += judge_answers(&key)?;
        linearizable::check(&key)?;
    }
    Ok(judged)
}

/// Judges each answer by itself. A checker returns what is wrong with the answer, if anything.
fn judge_answers(key: &KeyHistory) -> Verdict<usize> {
    let mut judged = 0;
    for &(number, typed) in &key.ops {
        let Some(answer) = key.binding_answer(typed) else {
            continue;
        };
        judged += 1;

        let read = &typed.op;
        let (promise, fault) = match typed.task {
            Invocation::Members => (Promise::Sets, crdts::check_members(key, read, answer)),
            Invocation::Count | Invocation::Increment(_) => {
                (Promise::Counters, crdts::check_count(key, typed, answer))
            }
            Invocation::Look => (Promise::Expiry, expiry::check_read(key, read, answer)),
            Invocation::Recall => (Promise::Caches, plain_reads::check_fresh(key, read, answer)),
            Invocation::Peek => (
                Promise::ReadYourWrites,
                plain_reads::check_fresh(key, read, answer)
                    .or_else(|| plain_reads::check_present(key, read, answer)),
            ),
            Invocation::Glance => (
                Promise::TruthfulAnswers,
                plain_reads::check_items(key, read, answer),
            ),
            _ => continue,
        };
        if let Some(fault) = fault {
            return Err(promise.broken_at(key.name, format!("@{number} {fault}")));
        }
    }
    Ok(judged)
}
