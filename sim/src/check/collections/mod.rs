//! The checkers of maps, sets and counters as whole keys.
//!
//! | File | Job |
//! |---|---|
//! | `event` | A request as the checkers see it: when it took place, and what it may have done |
//! | `lives` | Which writes a request must find, and which it may |
//! | `reads` | Holds each answer to that: elements, counts, types and times to live |
//! | `elements` | Whether the conditional requests on one element are linearizable |

mod elements;
mod event;
mod lives;
mod reads;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use event::Event;
use lives::Lives;
use ringkv::Type;

use super::quorum::QuorumRules;
use crate::collections::{CollectionRequest, ElementOp};
use crate::history::{CollectionOp, History, Moment, Outcome};
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict};
use crate::world::Unanswered;

const KINDS: [&str; 12] = [
    "collection read",
    "collection described",
    "collection in a scan",
    "collection delete",
    "collection expiry",
    "collection length",
    "flush",
    "element write",
    "element conditional",
    "value beside collections",
    "count after deletes",
    "increment beside deletes",
];

/// Judges all answers, and counts them.
pub fn judge(history: &History, n: usize, tally: &mut Tally) -> Verdict {
    tally.expect(KINDS);
    let mut by_key = BTreeMap::<&str, Vec<_>>::new();
    for (number, sent) in history.collections.iter().enumerate() {
        if matches!(sent.op.outcome, Outcome::Unanswered(Unanswered::Hung)) {
            let detail = format!("%{number} outlived its deadline");
            return Err(Promise::KeepsRunning.broken_at(&sent.op.key, detail));
        }
        if sent.op.may_have_happened() {
            let ops = by_key.entry(&sent.op.key).or_default();
            ops.push((number, sent));
        }
    }

    let all = history.collections.iter().enumerate();
    let flushes = Vec::from_iter(
        all.filter(|(_, it)| it.request == CollectionRequest::Flush && it.op.may_have_happened()),
    );
    for (key, mut ops) in by_key {
        // A flush is a delete of each key in its namespace.
        let namespace_of = |key| str::split_once(key, '/').map(|(namespace, _)| namespace);
        ops.extend(
            flushes.iter().filter(|(_, it)| {
                it.op.key != key && namespace_of(&it.op.key) == namespace_of(key)
            }),
        );
        ops.sort_by_key(|&(number, _)| number);
        let excuse_of = |sent: &CollectionOp| {
            excuse_among(
                history,
                n,
                key,
                ops.iter().map(|&(_, sent)| sent),
                sent.op.ended,
            )
        };
        let events: Vec<_> = ops
            .iter()
            .map(|&(number, sent)| Event::new(number, sent, excuse_of(sent)))
            .collect();
        judge_key(&events, tally).map_err(|violation| violation.at_key(key))?;
    }
    Ok(())
}

/// Why the key may be in any state at this moment, if it may.
pub fn excuse(history: &History, n: usize, key: &str, now: Moment) -> Option<Excuse> {
    let ops = history.collections.iter();
    excuse_among(history, n, key, ops.filter(|sent| sent.op.key == key), now)
}

fn excuse_among<'a>(
    history: &History,
    n: usize,
    key: &str,
    ops: impl Iterator<Item = &'a CollectionOp> + Clone,
    now: Moment,
) -> Option<Excuse> {
    let mut ops = ops.filter(|sent| sent.op.began.tick < now.tick);
    let first = ops.clone().next()?;
    let rules = QuorumRules { history, n };
    if let Some(excuse) = rules.lost_disk_excuse(key, first.op.began, now) {
        return Some(excuse);
    }

    let is_a_clock_wrong = history.skews.iter().any(|&(time, ..)| time <= now.time);
    if is_a_clock_wrong && ops.clone().any(CollectionOp::involves_expiry) {
        return Some(Excuse::WrongClocks);
    }
    ops.any(|sent| sent.is_before_upgrade && sent.request.is_write())
        .then_some(Excuse::BeforeUpgrade)
}

fn judge_key(events: &[Event], tally: &mut Tally) -> Verdict {
    let lives = Lives::new(events);
    for event in events {
        reads::check(&lives, event)?;
    }
    let ordered = elements::check(events)?;

    for event in events.iter().filter(|event| event.sent.reply.is_some()) {
        // An answer that says only that a write took effect must be borne out by a read.
        let is_read = |read: &Event| !read.request().is_write() && read.sees(event);
        let is_checked = reads::is_checked(event)
            || ordered.contains(&event.number)
            || events.iter().any(is_read);
        let excuse = event.excuse.or((!is_checked).then_some(Excuse::NeverRead));
        tally.count(kind_of(event.request()), excuse);
    }
    Ok(())
}

/// What the tally calls a request: one of [`KINDS`].
fn kind_of(request: &CollectionRequest) -> &'static str {
    use CollectionRequest::*;
    match request {
        PutValue(_) | Contents(Type::Value) => "value beside collections",
        Contents(Type::Counter) => "count after deletes",
        Increment(..) => "increment beside deletes",
        Contents(_) | Element(_, _, ElementOp::Get) => "collection read",
        Describe | DescribeEnd => "collection described",
        Scan => "collection in a scan",
        Length(_) => "collection length",
        Flush => "flush",
        Clear(_) | Delete => "collection delete",
        Lifetime(..) | Expire(_) => "collection expiry",
        Element(_, _, op) if op.is_conditional() => "element conditional",
        Element(..) => "element write",
    }
}
