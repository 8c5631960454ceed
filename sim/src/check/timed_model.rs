//! What a lock, a list and a sorted set do with one request, apart from expiry.

use std::ops::Range;

use crate::features::{End, Item, ListOp, LockOp, Query, SortedOp, TimedRequest, Way};

/// The answer to one request, and what it leaves.
pub struct Transition {
    pub met: bool,
    pub number: Option<i64>,
    pub items: Vec<Item>,
    /// The key's items afterwards. A key without any is absent.
    pub contents: Vec<Item>,
}

/// `revision` is that of the key's last change, if some client knows it.
pub fn apply(request: &TimedRequest, before: &[Item], revision: Option<u64>) -> Transition {
    let mut contents = before.to_vec();
    let mut met = true;
    let (number, items) = match request {
        TimedRequest::Lock(op) => {
            met = change_lock(op, &mut contents, revision);
            (None, before.to_vec())
        }
        TimedRequest::List(op) => change_list(op, &mut contents),
        TimedRequest::Sorted(op) => change_sorted_set(op, &mut contents),
        // Such a read has the condition that the key exists.
        TimedRequest::Read(_, Way::Paxos) if before.is_empty() => {
            met = false;
            (None, Vec::new())
        }
        TimedRequest::Read(query, _) => read(query, before),
        TimedRequest::Delete(_) => {
            contents.clear();
            (None, Vec::new())
        }
        TimedRequest::Expire(..) | TimedRequest::Describe(_) => (None, Vec::new()),
    };
    Transition {
        met,
        number: number.map(|number| number as i64),
        items,
        contents,
    }
}

/// The number and the items of an answer.
type Output = (Option<usize>, Vec<Item>);

/// Returns whether the condition held.
fn change_lock(op: &LockOp, lock: &mut Vec<Item>, current: Option<u64>) -> bool {
    let is_free = lock.is_empty();
    match *op {
        LockOp::Acquire { holder, .. } if is_free => lock.push((holder, 0)),
        LockOp::Renew { revision, .. } if !is_free && current == Some(revision) => {}
        LockOp::Release { revision, .. } if !is_free && current == Some(revision) => lock.clear(),
        _ => return false,
    }
    true
}

fn change_list(op: &ListOp, list: &mut Vec<Item>) -> Output {
    match *op {
        ListOp::Push(end, ref items, _) => {
            for &item in items {
                let at = if end == End::Front { 0 } else { list.len() };
                list.insert(at, (item, 0));
            }
        }
        ListOp::Pop(end, count) => return pop(list, end, count),
        ListOp::Trim(start, stop) => *list = list[between(start, stop, list.len())].to_vec(),
    }
    (Some(list.len()), Vec::new())
}

fn change_sorted_set(op: &SortedOp, set: &mut Vec<Item>) -> Output {
    let mut take = |member| {
        let at = set.iter().position(|&(other, _)| other == member)?;
        Some(set.remove(at))
    };
    let (item, output) = match *op {
        SortedOp::Set(item) => {
            let old = take(item.0);
            let changed = Vec::from_iter((old != Some(item)).then_some(item));
            (item, (Some(old.is_none().into()), changed))
        }
        SortedOp::Increment { member, by } => {
            let item = (member, take(member).map_or(0, |(_, score)| score) + by);
            (item, (None, vec![item]))
        }
        SortedOp::Remove(member) => return (Some(take(member).is_some().into()), Vec::new()),
        SortedOp::Pop(end, count) => return pop(set, end, count),
    };
    set.push(item);
    // Equal scores are in the order of their members' text.
    set.sort_by_cached_key(|&(member, score)| (score, member.to_string()));
    output
}

fn pop(items: &mut Vec<Item>, end: End, count: u64) -> Output {
    let mut popped = seen_from(end, items);
    let rest = popped.split_off(items.len().min(count as usize));
    *items = seen_from(end, &rest);
    (Some(items.len()), popped)
}

fn read(query: &Query, contents: &[Item]) -> Output {
    let length = contents.len();
    let counted = |items: Vec<Item>| (Some(items.len()), items);
    let those = |is_wanted: &dyn Fn(&Item) -> bool| -> Vec<Item> {
        contents.iter().copied().filter(is_wanted).collect()
    };
    match *query {
        Query::Holder => (None, contents.to_vec()),
        Query::Indexes(start, stop) => (
            Some(length),
            contents[between(start, stop, length)].to_vec(),
        ),
        Query::Ranks(start, stop, from) => {
            counted(seen_from(from, contents)[between(start, stop, length)].to_vec())
        }
        Query::Scores(low, high) => counted(those(&|(_, score)| (low..=high).contains(score))),
        Query::RankOf(member, from) => {
            let rank = seen_from(from, contents)
                .iter()
                .position(|item| item.0 == member);
            (rank, those(&|item| item.0 == member))
        }
        Query::ScoreOf(member) => (Some(length), those(&|item| item.0 == member)),
    }
}

fn seen_from(end: End, items: &[Item]) -> Vec<Item> {
    match end {
        End::Front => items.to_vec(),
        End::Back => items.iter().rev().copied().collect(),
    }
}

/// The positions from index `start` to index `stop`, as far as they exist.
fn between(start: i64, stop: i64, length: usize) -> Range<usize> {
    let from_front = |index: i64| index + if index < 0 { length as i64 } else { 0 };
    let wanted = from_front(start)..=from_front(stop);
    let mut positions = (0..length).filter(|&at| wanted.contains(&(at as i64)));
    let first = positions.next();
    first.map_or(0..0, |first| first..first + 1 + positions.count())
}
