//! The checkers of the CRDTs: add-wins sets, and counters.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::key_history::KeyHistory;
use crate::history::{Op, TypedOp};
use crate::typed::{Completion, Invocation};

/// A member must be there if some add cannot have been seen by any remove. It must be gone if every
/// add must have been.
pub fn check_members(key: &KeyHistory, read: &Op, answer: &Completion) -> Option<String> {
    let mut candidates = BTreeSet::from_iter(answer.numbers.iter().copied());
    if candidates.len() < answer.numbers.len() {
        return Some("shows a member twice".into());
    }
    for typed in key.visible_to(read) {
        if let Invocation::Insert(member) = typed.task {
            candidates.insert(member);
        }
    }

    let all = |invocation: Invocation| -> Vec<&TypedOp> {
        key.visible_to(read)
            .filter(|typed| typed.task == invocation)
            .collect()
    };
    for member in candidates {
        let adds = all(Invocation::Insert(member));
        let removes = all(Invocation::Discard(member));
        let is_removed = |add: &TypedOp| {
            removes
                .iter()
                .any(|remove| key.must_see(&remove.op, add) && key.must_see(read, remove))
        };
        let survives = |add: &TypedOp| {
            key.must_see(read, add)
                && removes
                    .iter()
                    .all(|remove| remove.op.over_by() < add.op.began.tick)
        };

        let is_shown = answer.numbers.contains(&member);
        if is_shown && adds.iter().copied().all(is_removed) {
            return Some(format!("shows {member}, which was removed or never added"));
        }
        if !is_shown && adds.iter().copied().any(survives) {
            return Some(format!("lacks {member}, whose add no remove can have seen"));
        }
    }
    None
}

/// A count is the sum of all increments that the request must see, and of some of the others, each
/// at most once. The answer to an increment includes that increment.
pub fn check_count(key: &KeyHistory, read: &TypedOp, answer: &Completion) -> Option<String> {
    let mut rest: i64 = answer.numbers.iter().sum();
    let mut optional = Vec::new();
    for typed in key.visible_to(&read.op) {
        let Invocation::Increment(by) = typed.task else {
            continue;
        };
        if std::ptr::eq(typed, read) || key.must_see(&read.op, typed) {
            rest -= by;
        } else {
            optional.push(by);
        }
    }

    optional.sort_by_key(|by| Reverse(by.abs()));
    (!is_subset_sum(rest, &optional))
        .then(|| format!("is off by {rest}, which no choice among {optional:?} explains"))
}

/// Whether some of the numbers add up to `sum`. It is quick if the largest come first.
pub fn is_subset_sum(sum: i64, numbers: &[i64]) -> bool {
    let Some((first, rest)) = numbers.split_first() else {
        return sum == 0;
    };
    let lowest: i64 = numbers.iter().filter(|number| number.is_negative()).sum();
    let highest: i64 = numbers.iter().filter(|number| number.is_positive()).sum();
    (lowest..=highest).contains(&sum)
        && (is_subset_sum(sum - first, rest) || is_subset_sum(sum, rest))
}
