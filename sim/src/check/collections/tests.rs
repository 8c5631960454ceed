//! Each rule against short histories: the answers that it must allow, and those that it must not.

use std::ops::Range;
use std::time::Duration;

use ringkv::Type;

use crate::collections::CollectionRequest::{self, *};
use crate::collections::{Decided, ElementOp, Life, Reply};
use crate::history::{CollectionOp, History, Kind, Moment, Op, Outcome};
use crate::settings::OpSettings;
use crate::tally::Tally;

/// A request that lasted these milliseconds, and its answer.
type Line = (Range<u64>, CollectionRequest, Reply);

/// Whether the checkers pass the history if it ends with `last`.
fn allows(default_ttl: Option<u64>, lines: &[Line], last: Line) -> bool {
    let moment = |millis| Moment {
        tick: millis,
        time: Duration::from_millis(millis),
        replicas: 3,
        ..Moment::default()
    };
    let mut history = History::default();
    for (span, request, reply) in lines.iter().cloned().chain([last]) {
        let op = Op {
            kind: Kind::Put,
            key: "k".into(),
            label: String::new(),
            via: 0,
            basis: None,
            settings: OpSettings::default(),
            began: moment(span.start),
            ended: moment(span.end),
            outcome: Outcome::plain_success(),
            is_part: false,
        };
        history.collections.push(CollectionOp {
            op,
            request,
            reply: Some(reply),
            default_ttl: default_ttl.map(Duration::from_millis),
            is_before_upgrade: false,
        });
    }
    super::judge(&history, 3, &mut Tally::default()).is_ok()
}

fn assign(span: Range<u64>, name: &str) -> Line {
    let request = Element(Type::Map, name.into(), ElementOp::Assign(1));
    (span, request, Reply::Done)
}

fn expire(span: Range<u64>, millis: u64) -> Line {
    let life = Life::For(Duration::from_millis(millis));
    (span, Expire(life), Reply::Existed(true))
}

fn delete(span: Range<u64>) -> Line {
    (span, Clear(Type::Map), Reply::Done)
}

fn add(span: Range<u64>, by: i64, before: Option<i64>) -> Line {
    let decided = Decided {
        met: true,
        before,
        expires: None,
        sum: Some(before.unwrap_or(0) + by),
        etag: None,
    };
    let request = Element(Type::Map, "f".into(), ElementOp::Add(by));
    (span, request, Reply::Decided(decided))
}

/// A late listing, which shows a field for each letter.
fn lists(names: &str) -> Line {
    let versions = names.chars().map(|name| (name.into(), 1)).collect();
    (9000..9001, Contents(Type::Map), Reply::Versions(versions))
}

#[test]
fn an_expiry_takes_the_writes_before_it_and_none_after() {
    let lines = [
        assign(1..2, "a"),
        expire(10..12, 400),
        assign(100..102, "b"),
        assign(400..420, "c"),
        assign(500..502, "d"),
    ];
    let allowed = ["d", "cd", "", "c", "ad", "bd"].map(|it| allows(None, &lines, lists(it)));
    assert_eq!(allowed, [true, true, false, false, false, false]);
}

#[test]
fn an_emptied_map_does_not_pass_its_expiry_on() {
    let lines = [
        assign(1..2, "a"),
        expire(10..12, 400),
        delete(20..30),
        assign(100..102, "b"),
    ];
    let allowed = ["b", ""].map(|it| allows(None, &lines, lists(it)));
    assert_eq!(allowed, [true, false]);
}

#[test]
fn a_maps_expiry_replaces_the_default_unless_the_write_is_concurrent() {
    let lines = [
        assign(1..2, "a"),
        expire(10..20, 60_000),
        assign(15..25, "b"),
        assign(30..32, "c"),
    ];
    let allowed = ["abc", "ac", "bc", "ab"].map(|it| allows(Some(500), &lines, lists(it)));
    assert_eq!(allowed, [true, true, false, false]);
}

#[test]
fn a_key_is_described_as_its_elements_are() {
    let described = |holds, millis: Option<u64>| {
        let expires = millis.map(Duration::from_millis);
        let last = (10..11, DescribeEnd, Reply::Described { holds, expires });
        allows(Some(500), &[assign(1..2, "a")], last)
    };
    assert!(described(Some(Type::Map), Some(501)));
    assert!(!described(None, None));
    assert!(!described(Some(Type::Set), Some(501)));
    assert!(!described(Some(Type::Map), Some(300)));
    assert!(!described(Some(Type::Map), None));
}

#[test]
fn a_delete_is_ordered_among_the_adds_to_a_field() {
    let lines = [add(1..2, 1, None), delete(10..20), add(11..21, 10, Some(1))];
    assert!(allows(None, &lines, add(30..31, 100, None)));
    assert!(!allows(None, &lines, add(30..31, 100, Some(11))));
}

#[test]
fn a_deleted_counter_keeps_only_concurrent_increments_once() {
    let lines = [
        (1..2, Increment(1, None), Reply::Count(Some(1))),
        (10..20, Clear(Type::Counter), Reply::Done),
        (11..21, Increment(-3, None), Reply::Count(Some(-2))),
        (30..31, Increment(9, None), Reply::Done),
    ];
    let allowed = [9, 6, 7, 3, -3].map(|count| {
        let last = (40..41, Contents(Type::Counter), Reply::Count(Some(count)));
        allows(None, &lines, last)
    });
    assert_eq!(allowed, [true, true, false, false, false]);
}
