//! Whether the conditional requests on one field or member are linearizable: with each other, with
//! `HSET` and its like, with deletes of the whole key, and with expiry.
//!
//! A depth-first search looks for an order in which a sequential model gives every answer. An
//! expiry is no request, but may come before any that had not ended by its earliest time, and must
//! come before any that began after its latest.

use std::collections::BTreeSet;
use std::time::Duration;

use ringkv::Type;

use super::event::{Effect, Event, NEVER, Window};
use crate::collections::{Decided, ElementOp, Reply};
use crate::violation::{Promise, Verdict};

/// The model of one element.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct State {
    value: Option<i64>,
    /// When the element expires by itself.
    expiry: Window,
    /// When its collection does.
    lifetime: Window,
}

struct Search<'a> {
    calls: Vec<&'a Event<'a>>,
    /// Each set of placed calls that has been tried, with the state that it led to.
    tried: BTreeSet<(Vec<bool>, State)>,
    /// The latest request that the search had to place next. If no order exists, it is to blame.
    furthest: usize,
}

/// Checks each element that the model fits. Returns the numbers of the requests that it ordered.
pub fn check(events: &[Event]) -> Verdict<BTreeSet<usize>> {
    let mut ordered = BTreeSet::new();
    let mut names = BTreeSet::new();
    for first in events {
        let is_conditional = first.element_op().is_some_and(ElementOp::is_conditional);
        if !is_conditional || !names.insert(first.name()) {
            continue;
        }
        let calls = calls_on_element_of(first, events);
        let Some(state) = initial_state(&calls, events) else {
            continue;
        };
        ordered.extend(calls.iter().map(|call| call.number));

        let mut placed = vec![false; calls.len()];
        let mut search = Search {
            calls,
            tried: BTreeSet::new(),
            furthest: 0,
        };
        if !search.can_finish(&mut placed, state) {
            return Err(Promise::Linearizable.broken(format!(
                "no order of the requests on {} explains the answer to %{}",
                first.name(),
                search.furthest
            )));
        }
    }
    Ok(ordered)
}

/// The writes that bear on the element, and its linearizable reads that were answered.
fn calls_on_element_of<'a>(first: &Event, events: &'a [Event<'a>]) -> Vec<&'a Event<'a>> {
    let is_decided = |event: &Event| event.name() == first.name() && decision(event).is_some();
    let events = events.iter();
    events
        .filter(|event| event.effect_on(first).is_some() || is_decided(event))
        .collect()
}

/// `None` if the model does not fit: the key has several types, the element had ordinary writes, or
/// it is not certain when the collection expires.
fn initial_state(calls: &[&Event], events: &[Event]) -> Option<State> {
    let mut types = events.iter().filter_map(|event| event.request().of());
    let of = types.next()?;
    let is_ordinary = |call: &&Event| match call.element_op() {
        Some(ElementOp::Put(..) | ElementOp::Remove) => true,
        // One that succeeds keeps its place among additions and reads, but may lose to a write that sets an expiry.
        Some(ElementOp::Touch(_)) => {
            let is_rival = |other: &&Event| {
                !matches!(
                    other.element_op(),
                    Some(ElementOp::Add(_) | ElementOp::Read)
                ) && !other.is(call)
                    && !other.precedes(call)
                    && !call.precedes(other)
            };
            call.reply.is_none() || calls.iter().any(is_rival)
        }
        _ => false,
    };
    let has_default_ttl = events.iter().any(|event| event.sent.default_ttl.is_some());
    if types.any(|other| other != of) || calls.iter().any(is_ordinary) || has_default_ttl {
        return None;
    }

    // An element that is written once keeps the collection, and so its expiry, until it is deleted.
    let is_anchor = |write: &Event, change: &Event| {
        let mut others = events.iter().filter(|other| !other.is(write));
        matches!(write.effect(), Some(Effect::Write(_)))
            && write.request().element_ttl().is_none()
            && (write.is(change) || change.sees(write))
            && others.all(|other| other.name() != write.name() || other.effect().is_none())
    };
    let changes = Vec::from_iter(events.iter().filter(|event| event.lifetime().is_some()));
    let lifetime = match changes[..] {
        [] => Window::NEVER,
        [change]
            if calls.iter().all(|call| change.precedes(call))
                && events.iter().any(|write| is_anchor(write, change)) =>
        {
            change.lifetime()?
        }
        _ => return None,
    };
    Some(State {
        lifetime,
        ..State::ABSENT
    })
}

impl Search<'_> {
    /// Whether the calls that are not yet `placed` can follow in some order, from this state.
    fn can_finish(&mut self, placed: &mut Vec<bool>, state: State) -> bool {
        let remaining = (0..placed.len()).filter(|&at| !placed[at]);
        let answered = remaining.clone().map(|at| self.calls[at]);
        let Some(first_to_end) = answered
            .filter(|call| call.reply.is_some())
            .min_by_key(|call| call.sent.op.ended.tick)
        else {
            return true;
        };
        let mut candidates =
            Vec::from_iter(remaining.filter(|&at| !first_to_end.precedes(self.calls[at])));
        // Those with an answer come first, as they rule out more.
        candidates.sort_by_key(|&at| self.calls[at].ended());
        if !self.tried.insert((placed.clone(), state)) {
            return false;
        }
        self.furthest = self.furthest.max(first_to_end.number);

        for at in candidates {
            let call = self.calls[at];
            for before in state.after_expiries(call, first_to_end.ended()) {
                // To place an unanswered call that changes nothing is the same as to leave it out.
                let after = before.after(call);
                let Some(after) = after.filter(|&after| call.reply.is_some() || after != before)
                else {
                    continue;
                };
                placed[at] = true;
                let can_finish = self.can_finish(placed, after);
                placed[at] = false;
                if can_finish {
                    return true;
                }
            }
        }
        false
    }
}

impl State {
    const ABSENT: Self = Self {
        value: None,
        expiry: Window::NEVER,
        lifetime: Window::NEVER,
    };

    /// The states that the call may find, if it takes effect by `deadline`.
    fn after_expiries(self, call: &Event, deadline: Duration) -> Vec<Self> {
        let mut states = Vec::new();
        if call.began() < self.lifetime.latest {
            if call.began() < self.expiry.latest {
                states.push(self);
            }
            if self.expiry.earliest <= deadline {
                states.push(self.with(None, Window::NEVER));
            }
        }
        if self.lifetime.earliest <= deadline {
            states.push(Self::ABSENT);
        }
        states
    }

    /// The state after the call, or `None` if this one does not explain its answer.
    fn after(self, call: &Event) -> Option<Self> {
        let Some(op) = call.element_op() else {
            return Some(Self::ABSENT);
        };
        let ttl = call.request().element_ttl();
        let expiry = ttl.map_or(Window::NEVER, |ttl| call.window(ttl));
        let exists = self.value.is_some();
        let decided = decision(call);

        let (met, value, expiry) = match *op {
            ElementOp::Assign(_) if call.request().of() == Some(Type::Set) => {
                (true, Some(0), expiry)
            }
            ElementOp::Assign(value) => (true, Some(value), expiry),
            ElementOp::Unassign | ElementOp::Claim => (true, None, expiry),
            ElementOp::Create(value) => (!exists, Some(value), expiry),
            ElementOp::Update(write) => (exists, Some(write.value), expiry),
            ElementOp::Swap { old, new, .. } => {
                // A touch leaves the value, and may change the ETag.
                let may_fail = self.expiry != Window::NEVER;
                let has_failed = may_fail && decided.is_some_and(|decided| !decided.met);
                (self.value == Some(old) && !has_failed, Some(new), expiry)
            }
            ElementOp::Add(by) => (true, Some(self.value.unwrap_or(0) + by), self.expiry),
            ElementOp::Touch(_) | ElementOp::Renew(_) | ElementOp::Expire(_) => {
                (exists, self.value, expiry)
            }
            _ => (true, self.value, self.expiry),
        };

        let fits = decided.is_none_or(|decided| {
            decided.met == met
                && decided.before == self.value
                && decided.sum.is_none_or(|sum| Some(sum) == value)
                && decided.expires.unwrap_or(NEVER) <= self.expiry.latest
        });
        fits.then(|| if met { self.with(value, expiry) } else { self })
    }

    fn with(self, value: Option<i64>, expiry: Window) -> Self {
        Self {
            value,
            expiry,
            ..self
        }
    }
}

fn decision<'a>(event: &Event<'a>) -> Option<&'a Decided> {
    match event.reply? {
        Reply::Decided(decided) => Some(decided),
        _ => None,
    }
}
