//! The items of memory namespaces are linearizable, except that a request may find nothing where an
//! eviction, a restart, a ring change or an expiry explains that.

use super::logs::{Entries, by_key, count_refusals};
use super::quorum::QuorumRules;
use super::search::{Call, Model, Role, unexplained};
use crate::features::{CacheRequest, CachedItem, FeatureRequest, ROOMY_NAMESPACE};
use crate::history::{Logged, Op};
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict};

const FAMILY: &str = "cached item";
const VERBS: [&str; 10] = [
    "set",
    "add",
    "swap",
    "append",
    "increment",
    "delete",
    "get",
    "read",
    "that had to be kept",
    "not applied",
];

struct ItemModel<'a> {
    /// Each with whether the item may have been forgotten by its end.
    calls: Vec<(&'a Logged<CacheRequest>, bool)>,
}

pub fn judge(rules: QuorumRules, tally: &mut Tally) -> Verdict {
    for verb in VERBS {
        tally.expect([format!("{FAMILY} {verb}").as_str()]);
    }
    for (key, entries) in by_key(&rules.history.cached)? {
        let first = &entries[0].1.op;
        let excuse = |entry: &Logged<_>| rules.lost_disk_excuse(key, first.began, entry.op.ended);
        // A miss of a plain get is also what a round that fails leads to.
        let is_miss = |entry: &Logged<CacheRequest>| {
            matches!(entry.request, CacheRequest::Get)
                && entry.answer.iter().all(|it| it.found.is_none())
        };
        let has_effect = |entry: &Logged<CacheRequest>| {
            entry.answer.is_some() || (entry.request.is_write() && entry.op.may_have_happened())
        };
        let first_excuse = entries.iter().find_map(|(_, entry)| excuse(entry));
        let mut placed = entries.clone();
        placed.retain(|(_, entry)| has_effect(entry) && !is_miss(entry));

        let calls = placed
            .iter()
            .map(|(_, entry)| (*entry, may_forget(rules, &entries, &entry.op)));
        let model = ItemModel {
            calls: calls.collect(),
        };
        let calls = Vec::from_iter(placed.iter().map(|(_, entry)| call_of(entry)));
        if first_excuse.is_none()
            && let Some(call) = unexplained(&model, &calls)
        {
            let detail = format!("no order of the requests explains @{}", placed[call].0);
            return Err(Promise::Caches.broken_at(key, detail));
        }

        for (entry, may_forget) in model.calls.iter().filter(|(it, _)| it.answer.is_some()) {
            tally.count(&format!("{FAMILY} {}", verb(&entry.request)), first_excuse);
            let excuse = first_excuse.or(may_forget.then_some(Excuse::CacheMiss));
            tally.count(&format!("{FAMILY} that had to be kept"), excuse);
        }
        count_refusals(tally, FAMILY, &entries, |_| first_excuse);
    }
    Ok(())
}

/// Whether the cache may have lost the key's item by the end of `op`.
fn may_forget(rules: QuorumRules, entries: &Entries<CacheRequest>, op: &Op) -> bool {
    let history = rules.history;
    let first = &entries[0].1.op;
    // One that has failed may take effect at any later time.
    let ends = entries.iter().map(|(_, it)| it.op.ended);
    let last_end = ends.max_by_key(|it| it.tick).filter(|_| !op.succeeded());
    let until = last_end.unwrap_or(op.ended);
    let crashes = history.crashes.iter().map(|crash| crash.time);
    let mut restarts = crashes.chain(history.starts.iter().copied());
    // A replica tells by the time whether it has restarted since a write in which it had no part.
    let spread = history.clock_spread(first.began.time, until.time);
    let since = first.began.time.saturating_sub(spread);
    // Once a node has said that it stops, its copies count as gone.
    let overlaps = |&[began, ended]: &[_; 2]| began <= until.time && first.began.time <= ended;
    let expires = |(_, it): &(_, &Logged<_>)| matches!(it.request, CacheRequest::Set(_, Some(_)));

    !first.key.starts_with(ROOMY_NAMESPACE)
        || entries.iter().any(expires)
        || first.began.calm.is_none()
        || first.began.calm != until.calm
        || restarts.any(|time| (since..=until.time).contains(&time))
        || history.stops.iter().any(overlaps)
}

fn call_of(entry: &Logged<CacheRequest>) -> Call {
    let changes_nothing = entry.answer.as_ref().is_some_and(|it| !it.met);
    Call {
        role: if entry.request.is_write() && !changes_nothing {
            Role::Write
        } else {
            Role::Read
        },
        began: entry.op.began.tick,
        ended: entry.answer.as_ref().map(|_| entry.op.ended.tick),
    }
}

impl Model for ItemModel<'_> {
    type State = Option<CachedItem>;

    fn step(&self, state: &Self::State, call: usize, _: usize) -> Vec<Self::State> {
        let (entry, may_forget) = self.calls[call];
        let forgotten = (may_forget && state.is_some()).then_some(None);
        let findings = [state.clone()].into_iter().chain(forgotten);
        let outcomes = findings.filter_map(|found| {
            let after = apply(&entry.request, &found);
            let fits = entry.answer.as_ref().is_none_or(|answer| {
                matches!(entry.request, CacheRequest::Set(..))
                    || (answer.found == found && answer.met == after.is_some())
            });
            // An item that one request has missed may still be found by the next.
            let written = after.filter(|_| entry.request.is_write());
            fits.then(|| written.unwrap_or_else(|| state.clone()))
        });
        outcomes.collect()
    }
}

/// The item afterwards, or `None` if the request's condition does not hold.
fn apply(request: &CacheRequest, found: &Option<CachedItem>) -> Option<Option<CachedItem>> {
    let numbers = found.clone().unwrap_or_default();
    Some(match request {
        CacheRequest::Add(_) if found.is_some() => return None,
        CacheRequest::Swap(expected, ..) if found.as_ref() != Some(expected) => return None,
        CacheRequest::Set(number, _)
        | CacheRequest::Add(number)
        | CacheRequest::Swap(_, _, number) => Some(vec![*number]),
        CacheRequest::Append(number) => Some([numbers, vec![*number]].concat()),
        CacheRequest::Increment(by) => Some(vec![numbers.iter().sum::<i64>() + by]),
        CacheRequest::Delete => None,
        CacheRequest::Get | CacheRequest::Read => found.clone(),
    })
}

fn verb(request: &CacheRequest) -> &'static str {
    match request {
        CacheRequest::Set(..) => "set",
        CacheRequest::Add(_) => "add",
        CacheRequest::Swap(..) => "swap",
        CacheRequest::Append(_) => "append",
        CacheRequest::Increment(_) => "increment",
        CacheRequest::Delete => "delete",
        CacheRequest::Get => "get",
        CacheRequest::Read => "read",
    }
}
