//! The checker of locks, lists and sorted sets that may expire.
//!
//! Their requests must be linearizable, with every part of each answer. The model knows the bounds
//! of the key's expiry, and of the clock that judged each request. A request must find the key if
//! that clock surely was before the expiry, and must not if it surely was past it. So a lock has one
//! holder while its lease surely runs, and can be taken once that is surely over.

use ringkv::Type;

use super::clocks::{any_clock, are_clocks_wrong};
use super::logs::{by_key, count_refusals};
use super::quorum::QuorumRules;
use super::search::{self, Call, Model, Role};
use super::timed_model::{self, Transition};
use crate::features::{
    FeatureRequest, Item, ListOp, LockOp, Query, SortedOp, TimedAnswer, TimedRequest, Way,
};
use crate::history::Logged;
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict};

type Entry = Logged<TimedRequest>;

const KINDS: &str = "mutex acquire, mutex renew, mutex release, mutex read, mutex optimistic read, \
    mutex after expiry, queue push, queue pop, queue trim, queue range, queue optimistic range, \
    queue delete, queue expire, queue describe, queue after expiry, ranking set, \
    ranking increment, ranking remove, ranking pop, ranking range, ranking optimistic range, \
    ranking rank, ranking optimistic rank, ranking score, ranking optimistic score, \
    ranking delete, ranking expire, ranking describe, ranking after expiry";

/// A request that is part of the search.
struct Step<'a> {
    number: usize,
    entry: &'a Entry,
    /// `None` if its outcome is unknown, or a lost disk excuses it.
    answer: Option<&'a TimedAnswer>,
    /// The earliest and the latest time by which it can have been judged.
    clock: [i64; 2],
}

struct TimedKey<'a>(Vec<Step<'a>>);

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct State {
    contents: Vec<Item>,
    /// The earliest and the latest that the key's expiry can be, if it has one.
    expiry: Option<[i64; 2]>,
    /// The highest revision that an answer has shown.
    revision: u64,
    /// Whether that is the revision of the last change.
    is_revision_current: bool,
}

pub fn judge(rules: QuorumRules, tally: &mut Tally) -> Verdict {
    tally.expect(KINDS.split(", "));
    for (key, entries) in by_key(&rules.history.timed)? {
        let first = entries[0].1.op.began;
        let excuse = |entry: &Entry| rules.lost_disk_excuse(key, first, entry.op.ended);

        let mut steps = Vec::new();
        for &(number, entry) in &entries {
            let answer = entry.answer.as_ref().filter(|_| excuse(entry).is_none());
            if answer.is_some() || (entry.request.is_write() && entry.op.may_have_happened()) {
                let clock = any_clock(rules.history, &entry.op);
                steps.push(Step {
                    number,
                    entry,
                    answer,
                    clock,
                });
            }
        }
        let calls: Vec<_> = steps.iter().map(Step::call).collect();
        let model = TimedKey(steps);
        if let Some(at) = search::unexplained(&model, &calls) {
            let number = model.0[at].number;
            let detail = format!("no order of the requests explains the answer to @{number}");
            return Err(Promise::Linearizable.broken_at(key, detail));
        }

        let family = family(entries[0].1.request.holds());
        count_refusals(tally, family, &entries, excuse);
        for &(_, entry) in entries.iter().filter(|(_, entry)| entry.answer.is_some()) {
            if follows_expiry(entry, &entries) {
                let by_clocks =
                    are_clocks_wrong(rules.history, &entry.op).then_some(Excuse::WrongClocks);
                tally.count(
                    &format!("{family} after expiry"),
                    excuse(entry).or(by_clocks),
                );
            } else {
                tally.count(&format!("{family} {}", verb(&entry.request)), excuse(entry));
            }
        }
    }
    Ok(())
}

impl Step<'_> {
    fn call(&self) -> Call {
        let Logged { op, request, .. } = self.entry;
        Call {
            role: match request {
                TimedRequest::Read(_, Way::Paxos) => Role::Read,
                _ if request.is_write() => Role::Write,
                _ => Role::OptimisticRead,
            },
            began: op.began.tick,
            ended: self.answer.map(|_| op.ended.tick),
        }
    }

    /// The state after this request, if it finds the key as `found` and its answer fits that.
    fn after(&self, found: &State, clock: [i64; 2]) -> Option<State> {
        let request = &self.entry.request;
        let current = found.is_revision_current.then_some(found.revision);
        let model = timed_model::apply(request, &found.contents, current);
        if self
            .answer
            .is_some_and(|answer| !self.fits(answer, found, &model))
        {
            return None;
        }

        let exists = !model.contents.is_empty();
        let ttl = request.ttl().filter(|_| model.met && exists);
        let is_changed = ttl.is_some() || model.contents != found.contents;
        // A write that leaves the same items may or may not count as a change.
        let may_be_changed = is_changed || (request.is_write() && model.met && exists);
        let mut next = State {
            contents: model.contents,
            expiry: match ttl {
                Some(ttl) => Some(clock.map(|now| now + ttl.as_micros() as i64)),
                None => found.expiry.filter(|_| exists),
            },
            ..*found
        };

        let Some(revision) = self.answer.and_then(|answer| answer.revision) else {
            next.is_revision_current &= !may_be_changed;
            return Some(next);
        };
        let is_right = if is_changed {
            revision > found.revision
        } else if !exists {
            // The revision of an absent key goes with its tombstone.
            return Some(next);
        } else if may_be_changed || !found.is_revision_current {
            revision >= found.revision
        } else {
            revision == found.revision
        };
        is_right.then_some(State {
            revision,
            is_revision_current: true,
            ..next
        })
    }

    fn fits(&self, answer: &TimedAnswer, found: &State, model: &Transition) -> bool {
        let request = &self.entry.request;
        let tells_expiry =
            request.holds() == Type::Value || matches!(request, TimedRequest::Describe(_));
        let is_expiry_right = match (answer.expires, found.expiry.filter(|_| tells_expiry)) {
            (Some(shown), Some([earliest, latest])) => {
                (earliest..=latest).contains(&shown) && shown > self.clock[0]
            }
            (shown, expected) => shown.is_none() && expected.is_none(),
        };
        is_expiry_right
            && answer.existed != found.contents.is_empty()
            && (answer.met, answer.number, &answer.items) == (model.met, model.number, &model.items)
    }
}

impl Model for TimedKey<'_> {
    type State = State;

    fn step(&self, state: &State, call: usize, before: usize) -> Vec<State> {
        let step = &self.0[call];
        let [earliest_now, own_latest] = step.clock;
        let latest_now = match step.answer {
            Some(_) => own_latest,
            None => self.0[before].clock[1],
        };
        let clock = [earliest_now, latest_now];

        let mut states = Vec::new();
        if state.expiry.is_none_or(|[_, latest]| earliest_now < latest) {
            states.extend(step.after(state, clock));
        }
        if state
            .expiry
            .is_some_and(|[earliest, _]| earliest <= latest_now)
        {
            let expired = State {
                revision: state.revision,
                ..State::default()
            };
            // Unless it is written anew, a node whose clock is behind may still find the key.
            let after = step.after(&expired, clock);
            states.extend(after.map(|after| {
                if after == expired {
                    state.clone()
                } else {
                    after
                }
            }));
        }
        states
    }
}

/// Whether the request found nothing, although the last write before it had set a time to live.
fn follows_expiry(entry: &Entry, entries: &[(usize, &Entry)]) -> bool {
    let is_change = |other: &&Entry| {
        other.request.is_write()
            && other.op.ended.tick < entry.op.began.tick
            && other.answer.as_ref().is_some_and(|answer| answer.met)
    };
    let earlier = entries.iter().map(|&(_, other)| other).filter(is_change);
    let last = earlier.max_by_key(|other| other.op.ended.tick);
    entry.answer.as_ref().is_some_and(|answer| !answer.existed)
        && last.is_some_and(|last| last.request.ttl().is_some())
}

/// What the tally calls a key of this type.
fn family(of: Type) -> &'static str {
    match of {
        Type::List => "queue",
        Type::SortedSet => "ranking",
        _ => "mutex",
    }
}

fn verb(request: &TimedRequest) -> String {
    let verb = match request {
        TimedRequest::Lock(LockOp::Acquire { .. }) => "acquire",
        TimedRequest::Lock(LockOp::Renew { .. }) => "renew",
        TimedRequest::Lock(LockOp::Release { .. }) => "release",
        TimedRequest::List(ListOp::Push(..)) => "push",
        TimedRequest::List(ListOp::Trim(..)) => "trim",
        TimedRequest::List(ListOp::Pop(..)) | TimedRequest::Sorted(SortedOp::Pop(..)) => "pop",
        TimedRequest::Sorted(SortedOp::Set(_)) => "set",
        TimedRequest::Sorted(SortedOp::Increment { .. }) => "increment",
        TimedRequest::Sorted(SortedOp::Remove(_)) => "remove",
        TimedRequest::Read(Query::Holder, _) => "read",
        TimedRequest::Read(Query::RankOf(..), _) => "rank",
        TimedRequest::Read(Query::ScoreOf(_), _) => "score",
        TimedRequest::Read(..) => "range",
        TimedRequest::Delete(_) => "delete",
        TimedRequest::Expire(..) => "expire",
        TimedRequest::Describe(_) => "describe",
    };
    match request {
        TimedRequest::Read(_, Way::Optimistic) => format!("optimistic {verb}"),
        _ => verb.into(),
    }
}
