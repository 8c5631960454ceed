//! A query returns each key that surely matches, and none that cannot.
//!
//! It *surely* matches if a put that the query must see matches, and no chain of writes leads from that put to a delete,
//! an expiry or a value that does not match. It *may* match if some matching put has not been replaced by a write that
//! the query must see. The values that a listing shows are also judged as reads.

use std::collections::BTreeMap;

use ringkv::Ttl;

use super::clocks::any_clock;
use super::value_history::ValueHistory;
use crate::documents::{Answer, Answered, Condition, FIELDS, Form, NAMESPACE, Query};
use crate::history::{History, Kind, Op};
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict};
use crate::world::Tag;

const KINDS: [&str; 4] = [
    "query of values",
    "query of maps",
    "aggregate of values",
    "aggregate of maps",
];

/// What the history says of one key at the time of one query.
struct Prospect {
    surely_matches: bool,
    may_match: bool,
    /// Whether its place in an order by number may have changed meanwhile.
    may_move: bool,
    /// The least and the most that it adds to a sum, if it matches.
    numbers: [u64; 2],
}

pub fn judge(queries: &[Answered], history: &History, n: usize, tally: &mut Tally) -> Verdict {
    tally.expect(KINDS);
    if queries.is_empty() {
        return Ok(());
    }
    let mut keys = BTreeMap::<&str, Vec<ValueHistory>>::new();
    for part in ValueHistory::all(history, n) {
        if let Some(name) = part
            .name
            .strip_prefix(NAMESPACE)
            .and_then(|it| it.strip_prefix('/'))
        {
            keys.entry(name.split(':').next().unwrap_or(name))
                .or_default()
                .push(part);
        }
    }

    for answered in queries {
        let Answered { op, query, answer } = answered;
        let covered = keys
            .iter()
            .filter(|(key, _)| key.starts_with(query.key_prefix()));
        let prospects = BTreeMap::from_iter(
            covered
                .clone()
                .map(|(&key, parts)| (key, prospect(parts, query, op))),
        );
        let broken = |key: &str, fault: String| {
            let (began, ended) = (op.began.time, op.ended.time);
            let detail = format!("from {began:.3?} to {ended:.3?}, {query:?} {fault}: {answer:?}");
            Promise::Queries.broken_at(&format!("{NAMESPACE}/{key}"), detail)
        };
        match answer {
            Answer::Listed(items) => check_listing(query, items, &prospects)
                .map_err(|(key, fault)| broken(key, format!("{fault} {key}")))?,
            Answer::Totals { count, sum } => {
                check_totals(*count, *sum, &prospects).map_err(|fault| broken("", fault))?
            }
        }

        let excuse_for = |part: &ValueHistory| {
            part.rules
                .excuse_for_read(op, part.acknowledged().map(|(_, it)| it))
        };
        let excuse = covered.flat_map(|(_, parts)| parts).map(excuse_for).min();
        let kind =
            2 * usize::from(matches!(query.form, Form::Totals)) + usize::from(query.is_on_maps);
        tally.count(KINDS[kind], excuse.unwrap_or(Some(Excuse::NothingToShow)));
    }
    Ok(())
}

/// Fails with a key, and what the listing does with it.
fn check_listing<'a>(
    query: &Query,
    items: &'a [(String, Vec<Tag>)],
    prospects: &BTreeMap<&'a str, Prospect>,
) -> Result<(), (&'a str, &'static str)> {
    let is_by_number = query.is_ordered_by_number();
    let times_listed = |key: &str| items.iter().filter(|(other, _)| other == key).count();
    for (&key, prospect) in prospects {
        match times_listed(key) {
            _ if is_by_number && prospect.may_move => {}
            0 if prospect.surely_matches => return Err((key, "lacks")),
            2.. => return Err((key, "repeats")),
            _ => {}
        }
    }

    let reverse = matches!(query.form, Form::Listing { reverse: true, .. });
    let mut previous = None;
    for (key, siblings) in items {
        if !prospects.get(&**key).is_some_and(|it| it.may_match) {
            return Err((key, "has, though it cannot match,"));
        }
        let mut contents = siblings.iter().map(|tag| tag.content());
        let latest_match =
            contents.rfind(|content| query.conditions.iter().all(|it| it.holds_for(content)));
        let number = match latest_match {
            None if !query.is_on_maps => return Err((key, "shows no matching value of")),
            // A map's fields are not shown.
            None if is_by_number => continue,
            found => found.and_then(|it| it.number).filter(|_| is_by_number),
        };
        let is_in_order = previous.is_none_or(|(earlier, earlier_key): (Option<u64>, &String)| {
            if earlier.is_some() != number.is_some() {
                return number.is_none();
            }
            ((earlier, earlier_key) < (number, key)) != reverse
        });
        if !is_in_order {
            return Err((key, "is out of order at"));
        }
        previous = Some((number, key));
    }
    Ok(())
}

fn check_totals(count: u64, sum: u64, prospects: &BTreeMap<&str, Prospect>) -> Result<(), String> {
    let sure = prospects.values().filter(|it| it.surely_matches);
    let possible = prospects.values().filter(|it| it.may_match);
    let counts = sure.clone().count() as u64..=possible.clone().count() as u64;
    let sums = sure.map(|it| it.numbers[0]).sum()..=possible.map(|it| it.numbers[1]).sum();
    if counts.contains(&count) && sums.contains(&sum) {
        return Ok(());
    }
    Err(format!("must count {counts:?} and sum to {sums:?}"))
}

/// `parts` are the histories of a value, or of a map's fields.
fn prospect(parts: &[ValueHistory], query: &Query, read: &Op) -> Prospect {
    if !query.is_on_maps {
        return prospect_of_part(parts.first(), &Vec::from_iter(&query.conditions), read);
    }
    let [numbers, letters] = FIELDS.map(|field| {
        let conditions = Vec::from_iter(query.conditions.iter().filter(|it| it.field() == field));
        let part = parts.iter().find(|it| it.name.ends_with(field));
        (
            prospect_of_part(part, &conditions, read),
            !conditions.is_empty(),
        )
    });
    // With no condition, any field makes a map.
    let holds = |test: fn(&Prospect) -> bool| match query.conditions.is_empty() {
        true => test(&numbers.0) || test(&letters.0),
        false => [&numbers, &letters]
            .iter()
            .all(|(it, has_conditions)| !has_conditions || test(it)),
    };
    let [least, most] = numbers.0.numbers;
    Prospect {
        surely_matches: holds(|it| it.surely_matches),
        may_match: holds(|it| it.may_match),
        may_move: numbers.0.may_move,
        numbers: [if numbers.0.surely_matches { least } else { 0 }, most],
    }
}

fn prospect_of_part(part: Option<&ValueHistory>, conditions: &[&Condition], read: &Op) -> Prospect {
    let Some(part) = part else {
        return Prospect {
            surely_matches: false,
            may_match: false,
            may_move: false,
            numbers: [0, 0],
        };
    };
    let must_see = |write: &Op| part.rules.must_see(read, write);
    let writes = Vec::from_iter(part.writes_before(read.ended.tick));
    let seen = Vec::from_iter(
        writes
            .iter()
            .map(|(_, write)| *write)
            .filter(|it| must_see(it)),
    );
    let puts = writes
        .iter()
        .filter(|(_, write)| write.kind == Kind::Put)
        .map(|(tag, _)| *tag);
    let (matching, others): (Vec<_>, Vec<_>) =
        puts.partition(|tag| conditions.iter().all(|it| it.holds_for(&tag.content())));

    let is_gone = |tag: Tag| {
        seen.iter().rev().any(|write| part.must_replace(write, tag))
            || has_expired(part.history, part.op(tag), read)
    };
    let possible = matching.into_iter().filter(|&tag| !is_gone(tag));
    let numbers = Vec::from_iter(possible.map(|tag| tag.content().number.unwrap_or(0)));
    let is_unsettled = |write: &Op| {
        let has_converged = write.over_by() != u64::MAX
            && write.ended.era < read.began.era
            && !write.is_acknowledged();
        write.settings.ttl.is_some()
            || !(must_see(write) || (has_converged && !part.rules.may_be_forgotten(read, write)))
    };
    Prospect {
        surely_matches: part.lost_put(&others, Some(read), must_see).is_some(),
        may_match: !numbers.is_empty(),
        may_move: writes.iter().any(|(_, write)| is_unsettled(write)),
        numbers: [numbers.iter().min(), numbers.iter().max()].map(|it| it.copied().unwrap_or(0)),
    }
}

fn has_expired(history: &History, put: &Op, read: &Op) -> bool {
    let Some(Ttl::For(ttl)) = put.settings.ttl else {
        return false;
    };
    let ([_, written], [now, _]) = (any_clock(history, put), any_clock(history, read));
    i128::from(now - written) > ttl.as_micros() as i128
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prospect(surely_matches: bool, may_match: bool) -> Prospect {
        Prospect {
            surely_matches,
            may_match,
            may_move: false,
            numbers: [2, 3],
        }
    }

    #[test]
    fn a_missing_false_repeated_or_misplaced_key_is_caught() {
        let query = Query {
            is_on_maps: true,
            conditions: vec![Condition::HasLetter('x')],
            form: Form::Listing {
                is_ordered: false,
                reverse: false,
                limit: 9,
            },
        };
        let prospects = BTreeMap::from([
            ("e1", prospect(true, true)),
            ("e2", prospect(false, true)),
            ("e3", prospect(false, false)),
        ]);
        let passes = |keys: &[&str]| {
            let items = Vec::from_iter(keys.iter().map(|it| (it.to_string(), Vec::new())));
            let prospects = prospects
                .iter()
                .map(|(&key, it)| (key, prospect(it.surely_matches, it.may_match)))
                .collect();
            check_listing(&query, &items, &prospects).is_ok()
        };
        assert!(passes(&["e1"]) && passes(&["e1", "e2"]));
        for wrong in [&["e2"][..], &["e1", "e3"], &["e1", "e1"], &["e2", "e1"]] {
            assert!(!passes(wrong), "{wrong:?}");
        }

        let totals = [(1, 2), (2, 6), (0, 2), (3, 6), (1, 1), (2, 7)];
        assert_eq!(
            totals.map(|(count, sum)| check_totals(count, sum, &prospects).is_ok()),
            [true, true, false, false, false, false]
        );
    }
}
