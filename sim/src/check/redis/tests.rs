//! Each checker passes a right history, and fails it with one reply changed.

use super::judge_subject;
use crate::check::quorum::QuorumRules;
use crate::history::{History, Moment};
use crate::redis::{Family, Reply};
use crate::redis_log::{RedisOp, Subject};

const REFUSED: &str = "-TRYAGAIN no quorum";
const UNKNOWN: &str = "-ERR no quorum (it may have taken effect)";

/// Judges commands that ran one after another. A reply is an error, `nil`, a number, a text, or an
/// `[array]` of those.
fn passes(family: Family, lines: &[(&str, &str)]) -> bool {
    let op = |(&(command, reply), tick): (&(&str, &str), u64)| {
        let at = |tick| Moment {
            tick,
            replicas: 3,
            ..Moment::default()
        };
        RedisOp {
            block: vec![command.split(' ').map(String::from).collect()],
            via: 0,
            began: at(2 * tick),
            ended: at(2 * tick + 1),
            reply: Some(Ok(parse(reply))),
            is_before_upgrade: false,
        }
    };
    let subject = Subject {
        family,
        name: "k".into(),
        ops: lines.iter().zip(0..).map(op).collect(),
        is_audited: true,
    };
    let history = History::default();
    judge_subject(
        &subject,
        QuorumRules {
            history: &history,
            n: 3,
        },
    )
    .is_ok()
}

fn parse(reply: &str) -> Reply {
    if let Some(error) = reply.strip_prefix('-') {
        Reply::Error(error.into())
    } else if reply.starts_with('[') {
        Reply::Array(
            reply
                .trim_matches(['[', ']'])
                .split_whitespace()
                .map(parse)
                .collect(),
        )
    } else if reply == "nil" {
        Reply::Nil
    } else {
        reply
            .parse()
            .map_or(Reply::Text(reply.into()), Reply::Integer)
    }
}

#[test]
fn an_increment_counts_once_and_not_after_a_refusal() {
    let passes = |first, second| {
        passes(
            Family::Numbers,
            &[("INCRBY k 1", first), ("INCRBY k 10", second)],
        )
    };
    assert!(
        passes("1", "11")
            && passes(UNKNOWN, "10")
            && passes(UNKNOWN, "11")
            && passes(REFUSED, "10")
    );
    assert!(!passes("1", "10") && !passes(UNKNOWN, "12") && !passes(REFUSED, "11"));
}

#[test]
fn a_failed_move_may_double_its_item_and_never_lose_it() {
    let passes = |moved, source, destination| {
        let lines = [
            ("RPUSH ka x", "1"),
            ("LMOVE ka kb LEFT RIGHT", moved),
            ("LRANGE ka 0 -1", source),
            ("LRANGE kb 0 -1", destination),
        ];
        passes(Family::Queues, &lines)
    };
    assert!(
        passes("x", "[]", "[x]") && passes(UNKNOWN, "[x]", "[x]") && passes(REFUSED, "[x]", "[]")
    );
    assert!(
        !passes("x", "[x]", "[x]") && !passes("x", "[x]", "[]") && !passes(UNKNOWN, "[]", "[]")
    );
    assert!(!passes(REFUSED, "[x]", "[x]") && !passes(REFUSED, "[]", "[x]"));
}

#[test]
fn a_refused_command_on_several_keys_has_changed_none() {
    let passes = |write, reply, read| {
        passes(
            Family::Batches,
            &[
                ("MSET ka x kb x", "OK"),
                (write, reply),
                ("MGET ka kb", read),
            ],
        )
    };
    for (write, half) in [("MSET ka y kb y", "[y x]"), ("DEL ka kb", "[nil x]")] {
        assert!(passes(write, UNKNOWN, half) && passes(write, REFUSED, "[x x]"));
        assert!(!passes(write, REFUSED, half) && !passes(write, "OK", half));
    }
}
