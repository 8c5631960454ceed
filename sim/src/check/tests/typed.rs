//! Histories of the types that have an [`Invocation`].

use std::time::Duration;

use super::{broken, counted, next_op, not_applied};
use crate::history::{History, Kind, Outcome, TypedOp};
use crate::loss::{LossKind, LostKeys};
use crate::tally::Excuse;
use crate::typed::Completion;
use crate::typed::Invocation::{self, *};
use crate::violation::Promise;

const MINUTE: Duration = Duration::from_secs(60);

fn done() -> Option<Completion> {
    Some(Completion {
        met: true,
        ..Completion::default()
    })
}

fn shows(numbers: &[i64]) -> Option<Completion> {
    Some(Completion {
        met: !numbers.is_empty(),
        numbers: numbers.to_vec(),
        ..Completion::default()
    })
}

/// With no answer, the request is told `applied: no`.
fn add(history: &mut History, key: &str, task: Invocation, told: Option<Completion>) {
    let kind = if task.is_write() {
        Kind::Put
    } else {
        Kind::Get
    };
    let outcome = match told {
        Some(_) => Outcome::plain_success(),
        None => Outcome::Failed(not_applied()),
    };
    let op = next_op(history, key, kind, outcome);
    history.deeds.push(TypedOp { op, task, told });
}

fn history_of(requests: impl IntoIterator<Item = (Invocation, Option<Completion>)>) -> History {
    let mut history = History::default();
    for (task, told) in requests {
        add(&mut history, "k", task, told);
    }
    history
}

#[test]
fn an_optimistic_range_must_show_the_whole_list_in_order() {
    let verdict = |items| {
        let pushes = [1, 2].map(|item| (Push(item, false), done()));
        broken(&history_of(
            pushes.into_iter().chain([(Glance, shows(items))]),
        ))
    };
    assert_eq!(verdict(&[1, 2]), None);
    for wrong in [&[][..], &[1], &[2], &[2, 1], &[1, 2, 2]] {
        assert_eq!(verdict(wrong), Some(Promise::Linearizable), "{wrong:?}");
    }
}

#[test]
fn only_optimistic_reads_may_see_a_write_under_way_and_then_miss_it() {
    let verdict = |second| {
        let mut history = history_of([
            (Create(1), done()),
            (Peek, shows(&[1])),
            (second, shows(&[])),
        ]);
        history.deeds[0].op.ended.tick = history.tick();
        broken(&history)
    };
    assert_eq!(verdict(Peek), None);
    assert_eq!(verdict(Read), Some(Promise::Linearizable));
}

#[test]
fn a_refused_write_of_any_type_must_leave_no_trace() {
    let writes_and_reads = [
        (Insert(1), Members),
        (Increment(1), Count),
        (Lease(MINUTE), Look),
        (Cache(1), Recall),
        (Create(1), Read),
        (Add(1), Peek),
        (Push(1, false), Items),
        (Push(1, false), Glance),
    ];
    for (write, read) in writes_and_reads {
        let verdict = |numbers| {
            broken(&history_of([
                (write.clone(), None),
                (read.clone(), shows(numbers)),
            ]))
        };
        assert_eq!(verdict(&[]), None, "{write:?}");
        assert_ne!(verdict(&[1]), None, "{write:?}");
    }
}

#[test]
fn a_write_cannot_escape_by_saying_that_there_is_no_such_key() {
    assert_eq!(
        broken(&history_of([(Insert(1), shows(&[]))])),
        Some(Promise::TruthfulAnswers)
    );
    let renewed = |answer| {
        broken(&history_of([
            (Lease(MINUTE), done()),
            (Renew(MINUTE), answer),
        ]))
    };
    assert_eq!(renewed(done()), None);
    assert_eq!(renewed(shows(&[])), Some(Promise::Expiry));

    let revived = [
        (Lease(MINUTE), done()),
        (Revoke, done()),
        (Renew(MINUTE), done()),
    ];
    assert_eq!(broken(&history_of(revived)), Some(Promise::Expiry));
}

#[test]
fn a_renewal_replaces_the_expiry_that_is_shown() {
    let verdict = |write: usize, ttl: Duration| {
        let mut history = history_of([(Lease(MINUTE), done()), (Renew(2 * MINUTE), done())]);
        let expires = Some((history.deeds[write].op.began.time + ttl).as_micros() as i64);
        add(
            &mut history,
            "k",
            Look,
            shows(&[1]).map(|answer| Completion { expires, ..answer }),
        );
        broken(&history)
    };
    assert_eq!(verdict(1, 2 * MINUTE), None);
    assert_eq!(verdict(0, MINUTE), Some(Promise::Expiry));
}

#[test]
fn a_set_shows_each_member_once() {
    let history = history_of([(Insert(1), done()), (Members, shows(&[1, 1]))]);
    assert_eq!(broken(&history), Some(Promise::Sets));
}

#[test]
fn answers_that_nothing_constrains_are_not_counted_as_judged() {
    let cache = history_of([(Cache(1), done()), (Recall, shows(&[]))]);
    assert_eq!(counted(&cache, "cache get"), (0, vec![Excuse::CacheMiss]));
    let set = history_of([(Members, shows(&[])), (Insert(1), done())]);
    assert_eq!(
        counted(&set, "set members"),
        (0, vec![Excuse::NothingToShow])
    );
    assert_eq!(counted(&set, "set insert"), (0, vec![Excuse::NeverRead]));
}

#[test]
fn a_restored_disk_excuses_only_later_answers_on_the_keys_that_it_forgot() {
    let two_holders = |key, restore_before: usize| {
        let mut history = History::default();
        for request in 0..3 {
            if request == restore_before {
                history.record_loss(1, LossKind::Restored, LostKeys::of(["forgotten"]));
            }
            if request < 2 {
                add(&mut history, key, Create(request as i64), done());
            }
        }
        history
    };
    let excused = counted(&two_holders("forgotten", 1), "register create");
    assert_eq!(excused, (1, vec![Excuse::RestoredDisk]));
    for (key, restore_before) in [("other", 1), ("forgotten", 0), ("forgotten", 2)] {
        assert_eq!(
            broken(&two_holders(key, restore_before)),
            Some(Promise::Linearizable)
        );
    }
}

#[test]
fn destroyed_disks_excuse_only_what_a_majority_of_them_held() {
    let verdict = |held_by_second| {
        let mut history = history_of([(Increment(1), shows(&[1]))]);
        history.record_loss(1, LossKind::Destroyed, LostKeys::of(["k"]));
        history.record_loss(2, LossKind::Destroyed, LostKeys::of([held_by_second]));
        add(&mut history, "k", Count, shows(&[]));
        broken(&history)
    };
    assert_eq!(verdict("k"), None);
    assert_eq!(verdict("other"), Some(Promise::Counters));
}
