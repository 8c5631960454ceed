//! Small histories, each right or wrong in one way. Most put a constant or stale answer in the place
//! of a right one, to show that it does not pass.

mod timed;
mod tokens;
mod typed;
mod values;
mod versions;

use std::time::Duration;

use ringkv::{Applied, Error};

use super::judge;
use crate::features::FeatureRequest;
use crate::history::{History, Kind, Logged, Moment, Op, Outcome};
use crate::settings::OpSettings;
use crate::tally::{Excuse, Tally};
use crate::violation::Promise;

/// One tick takes a millisecond.
fn moment(history: &mut History) -> Moment {
    let tick = history.tick();
    Moment {
        tick,
        time: Duration::from_millis(tick),
        era: history.eras.len() - 1,
        calm: Some(1),
        replicas: 3,
    }
}

fn wait(history: &mut History, millis: u64) {
    (0..millis).for_each(|_| _ = history.tick());
}

/// A request that follows all earlier ones, with N=3 and majorities.
fn next_op(history: &mut History, key: &str, kind: Kind, outcome: Outcome) -> Op {
    Op {
        is_part: false,
        kind,
        key: key.into(),
        label: String::new(),
        via: 0,
        basis: None,
        settings: OpSettings::default(),
        began: moment(history),
        ended: moment(history),
        outcome,
    }
}

/// As [`next_op`], for a request that gets this answer or error.
fn next_entry<R: FeatureRequest>(
    history: &mut History,
    key: &str,
    request: R,
    answer: Result<R::Answer, Error>,
) -> Logged<R> {
    let kind = if request.is_write() {
        Kind::Put
    } else {
        Kind::Get
    };
    let outcome = answer
        .clone()
        .map_or_else(Outcome::Failed, |_| Outcome::plain_success());
    Logged {
        op: next_op(history, key, kind, outcome),
        request,
        answer: answer.ok(),
    }
}

fn not_applied() -> Error {
    let error = r#"{"code": "unavailable", "detail": "too few replicas", "applied": "no"}"#;
    serde_json::from_str(error).unwrap()
}

fn in_doubt() -> Error {
    let mut error = not_applied();
    error.applied = Applied::Unknown;
    error
}

/// The promise that the answers break.
fn broken(history: &History) -> Option<Promise> {
    let verdict = judge(history, 3, &mut Tally::default());
    verdict.err().map(|violation| violation.promise)
}

/// How many answers of a kind were judged in a history that passes, and the excuses of the others.
fn counted(history: &History, kind: &str) -> (usize, Vec<Excuse>) {
    let mut tally = Tally::default();
    judge(history, 3, &mut tally).unwrap();
    let (_, count) = tally.kinds().find(|&(name, _)| name == kind).unwrap();
    (count.judged, count.excused.keys().copied().collect())
}
