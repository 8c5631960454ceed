//! Histories of locks, lists and sorted sets that may expire.

use std::time::Duration;

use ringkv::{Error, Type};

use super::{broken, counted, in_doubt, next_entry, not_applied, wait};
use crate::features::{End, Item, ListOp, LockOp, Query, SortedOp, TimedAnswer, TimedRequest, Way};
use crate::history::History;
use crate::violation::Promise;

const TTL: Duration = Duration::from_millis(100);
const WRONG: Option<Promise> = Some(Promise::Linearizable);

fn add(history: &mut History, request: TimedRequest, answer: Result<TimedAnswer, Error>) {
    let entry = next_entry(history, "k", request, answer);
    history.timed.push(entry);
}

fn acquire(holder: i64) -> TimedRequest {
    TimedRequest::Lock(LockOp::Acquire { holder, ttl: TTL })
}

/// The answer to a write that creates the key.
fn created(revision: u64) -> TimedAnswer {
    TimedAnswer {
        met: true,
        revision: Some(revision),
        ..TimedAnswer::default()
    }
}

fn found(number: Option<i64>, items: &[Item], revision: u64) -> TimedAnswer {
    TimedAnswer {
        existed: true,
        number,
        items: items.to_vec(),
        ..created(revision)
    }
}

/// Holder 1 has taken the lock at revision 10, and `millis` have passed. The answer shows it held.
fn held_lock(millis: u64) -> (History, TimedAnswer) {
    let mut history = History::default();
    add(&mut history, acquire(1), Ok(created(10)));
    wait(&mut history, millis);
    let held = TimedAnswer {
        met: false,
        expires: Some((history.timed[0].op.began.time + TTL).as_micros() as i64),
        ..found(None, &[(1, 0)], 10)
    };
    (history, held)
}

#[test]
fn a_lock_is_held_until_its_lease_ends_and_no_longer() {
    for (millis, is_granted, verdict) in [
        (50, false, None),
        (50, true, WRONG),
        (150, true, None),
        (150, false, WRONG),
    ] {
        let (mut history, held) = held_lock(millis);
        add(
            &mut history,
            acquire(2),
            Ok(if is_granted { created(11) } else { held }),
        );
        assert_eq!(broken(&history), verdict, "after {millis} ms");
    }
}

#[test]
fn revisions_rise_across_an_expiry() {
    let take_over = |revision| {
        let (mut history, _) = held_lock(150);
        add(&mut history, acquire(2), Ok(created(revision)));
        history
    };
    assert_eq!(broken(&take_over(10)), WRONG);
    assert_eq!(counted(&take_over(11), "mutex after expiry"), (1, vec![]));
}

#[test]
fn a_renewal_extends_the_lease_unless_it_was_not_applied() {
    let stolen_after = |renewed: fn(TimedAnswer) -> Result<TimedAnswer, Error>| {
        let (mut history, held) = held_lock(80);
        let renew = LockOp::Renew {
            etag: String::new(),
            revision: 10,
            ttl: TTL,
        };
        let answer = TimedAnswer {
            met: true,
            revision: Some(11),
            ..held
        };
        add(&mut history, TimedRequest::Lock(renew), renewed(answer));
        wait(&mut history, 50);
        add(&mut history, acquire(2), Ok(created(12)));
        broken(&history)
    };
    assert_eq!(stolen_after(Ok), WRONG);
    assert_eq!(stolen_after(|_| Err(not_applied())), None);
    assert_eq!(stolen_after(|_| Err(in_doubt())), None);
}

#[test]
fn a_write_in_doubt_cannot_take_a_lock_whose_lease_runs() {
    let (mut history, _) = held_lock(10);
    add(&mut history, acquire(2), Err(in_doubt()));
    let stolen = TimedAnswer {
        expires: Some((history.timed[1].op.began.time + TTL).as_micros() as i64),
        ..found(None, &[(2, 0)], 11)
    };
    add(
        &mut history,
        TimedRequest::Read(Query::Holder, Way::Paxos),
        Ok(stolen),
    );
    assert_eq!(broken(&history), WRONG);
}

#[test]
fn a_sorted_set_is_judged_by_its_ranges_lengths_ranks_and_scores() {
    let verdict = |query, number, items: &[Item]| {
        let mut history = History::default();
        let first = TimedAnswer {
            existed: false,
            ..found(Some(1), &[(7, 2)], 1)
        };
        add(
            &mut history,
            TimedRequest::Sorted(SortedOp::Set((7, 2))),
            Ok(first),
        );
        add(
            &mut history,
            TimedRequest::Sorted(SortedOp::Set((8, 1))),
            Ok(found(Some(1), &[(8, 1)], 2)),
        );
        add(
            &mut history,
            TimedRequest::Read(query, Way::Optimistic),
            Ok(found(Some(number), items, 2)),
        );
        broken(&history)
    };
    let all = || Query::Ranks(0, -1, End::Front);
    assert_eq!(verdict(all(), 2, &[(8, 1), (7, 2)]), None);
    assert_eq!(verdict(all(), 2, &[]), WRONG);
    assert_eq!(verdict(all(), 2, &[(7, 2), (8, 1)]), WRONG);
    assert_eq!(verdict(all(), 1, &[(7, 2)]), WRONG);
    assert_eq!(verdict(Query::Scores(2, 5), 1, &[(7, 2)]), None);
    assert_eq!(verdict(Query::Scores(2, 5), 0, &[]), WRONG);
    assert_eq!(verdict(Query::RankOf(7, End::Front), 1, &[(7, 2)]), None);
    assert_eq!(verdict(Query::RankOf(7, End::Front), 0, &[(7, 2)]), WRONG);
    assert_eq!(verdict(Query::ScoreOf(7), 2, &[(7, 2)]), None);
    assert_eq!(verdict(Query::ScoreOf(7), 2, &[(7, 0)]), WRONG);
    assert_eq!(verdict(Query::ScoreOf(7), 0, &[(7, 2)]), WRONG);
}

#[test]
fn a_list_that_expired_or_was_deleted_begins_anew() {
    let push = |item, ttl| TimedRequest::List(ListOp::Push(End::Back, vec![item], ttl));
    let first_item = |revision| {
        Ok(TimedAnswer {
            number: Some(1),
            ..created(revision)
        })
    };
    for is_deleted in [false, true] {
        let verdict = |answer| {
            let mut history = History::default();
            add(&mut history, push(1, Some(TTL)), first_item(1));
            if is_deleted {
                add(
                    &mut history,
                    TimedRequest::Delete(Type::List),
                    Ok(found(None, &[], 2)),
                );
            } else {
                wait(&mut history, 150);
            }
            add(&mut history, push(2, None), answer);
            broken(&history)
        };
        assert_eq!(verdict(first_item(3)), None);
        assert_eq!(verdict(Ok(found(Some(2), &[], 3))), WRONG);
    }
}
