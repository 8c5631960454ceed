//! Histories of a value in a namespace that keeps its history.

use super::{broken, in_doubt, next_entry, not_applied};
use crate::features::VersionedRequest::{self, At, Delete, List, Put};
use crate::features::{Path, Version};
use crate::history::History;
use crate::violation::Promise;

const WRONG: Option<Promise> = Some(Promise::History);

/// Version `n` has the time `10 * n`.
fn add(history: &mut History, request: VersionedRequest, shown: &[i64]) {
    let version = |&number: &i64| Version {
        number,
        time: Some(10 * number),
    };
    let entry = next_entry(
        history,
        "k",
        request,
        Ok(shown.iter().map(version).collect()),
    );
    history.versioned.push(entry);
}

fn after_puts(count: i64) -> History {
    let mut history = History::default();
    for number in 1..=count {
        let path = [Path::Ordinary, Path::Conditional][number as usize % 2];
        add(&mut history, Put(number, path, None), &[]);
    }
    history
}

#[test]
fn a_listing_has_exactly_the_newest_versions_in_order() {
    let verdict = |shown| {
        let mut history = after_puts(5);
        add(&mut history, List, shown);
        broken(&history)
    };
    assert_eq!(verdict(&[5, 4, 3, 2]), None);
    let wrong: [&[i64]; 6] = [
        &[],
        &[5],
        &[4, 3, 2],
        &[5, 4, 3, 2, 1],
        &[5, 3, 4, 2],
        &[5, 5, 4, 3, 2],
    ];
    for shown in wrong {
        assert_eq!(verdict(shown), WRONG, "{shown:?}");
    }
}

#[test]
fn a_read_at_a_time_gives_the_version_of_that_time() {
    let verdict = |time, shown| {
        let mut history = after_puts(3);
        add(&mut history, List, &[3, 2, 1]);
        add(&mut history, At(time), shown);
        broken(&history)
    };
    assert_eq!(verdict(29, &[2]), None);
    assert_eq!(verdict(9, &[]), None);
    for shown in [&[][..], &[1], &[3]] {
        assert_eq!(verdict(29, shown), WRONG, "{shown:?}");
    }
}

#[test]
fn a_delete_takes_the_history_along_unless_it_was_not_applied() {
    let verdict = |answer, shown| {
        let mut history = after_puts(1);
        let delete = next_entry(&mut history, "k", Delete(Path::Conditional), answer);
        history.versioned.push(delete);
        add(&mut history, Put(2, Path::Ordinary, None), &[]);
        add(&mut history, List, shown);
        broken(&history)
    };
    assert_eq!(verdict(Ok(vec![]), &[2]), None);
    assert_eq!(verdict(Ok(vec![]), &[2, 1]), WRONG);
    assert_eq!(verdict(Err(not_applied()), &[2, 1]), None);
    assert_eq!(verdict(Err(not_applied()), &[2]), WRONG);
    assert_eq!(verdict(Err(in_doubt()), &[2]), None);
}
