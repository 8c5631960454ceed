//! A transactional namespace as one sequential object, for a linearizability checker that is not ours.
//!
//! If whole transactions are its operations, linearizable means strictly serializable.

use std::collections::BTreeMap;

use todc_utils::{Action, History, Specification, WGLChecker};

/// The list to which every write appends its number.
pub const JOURNAL: &str = "journal";

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Gives the sum.
    Add(&'static str, i64),
    /// Gives the number, or 0.
    Get(&'static str),
    /// Gives the length.
    Push(&'static str, i64),
    Items(&'static str),
}

/// A transaction that was applied, or may have been.
#[derive(Clone, Debug)]
pub struct Entry {
    pub number: i64,
    pub steps: Vec<Step>,
    pub began: u64,
    /// When it was answered, and the numbers that its steps gave.
    pub answer: Option<(u64, Vec<i64>)>,
}

#[derive(Clone, Debug)]
struct Operation {
    entry: Entry,
    /// Where the last read of the journal has it. That spares the checker every other order.
    place: Option<usize>,
}

struct Namespace;

impl Specification for Namespace {
    type State = BTreeMap<&'static str, Vec<i64>>;
    type Operation = Operation;

    fn init() -> Self::State {
        BTreeMap::new()
    }

    fn apply(Operation { entry, place }: &Operation, before: &Self::State) -> (bool, Self::State) {
        let mut state = before.clone();
        let mut results = Vec::new();
        for &step in &entry.steps {
            let number_in = |name| state.get(name).map_or(0, |numbers| numbers[0]);
            match step {
                Step::Add(name, by) => {
                    let sum = number_in(name) + by;
                    state.insert(name, vec![sum]);
                    results.push(sum);
                }
                Step::Get(name) => results.push(number_in(name)),
                Step::Push(name, item) => {
                    let list = state.entry(name).or_default();
                    list.push(item);
                    results.push(list.len() as i64);
                }
                Step::Items(name) => results.extend(state.get(name).into_iter().flatten()),
            }
        }
        let is_in_place = place.is_none_or(|it| it == before.get(JOURNAL).map_or(0, Vec::len));
        let fits = entry.answer.as_ref().is_none_or(|it| it.1 == results);
        (is_in_place && fits, state)
    }
}

/// `journal` is as the last of the entries has read it. An entry with no answer was applied exactly if it
/// is in there.
pub fn is_linearizable(entries: &[Entry], journal: &[i64]) -> bool {
    let mut actions = Vec::new();
    for (client, entry) in entries.iter().cloned().enumerate() {
        let place = journal.iter().position(|&number| number == entry.number);
        let ended = match (&entry.answer, place) {
            (Some((ended, _)), _) => *ended,
            (None, Some(_)) => u64::MAX,
            (None, None) => continue,
        };
        let began = entry.began;
        let operation = Operation { entry, place };
        actions.push((began, (client, Action::Call(operation.clone()))));
        actions.push((ended, (client, Action::Response(operation))));
    }
    actions.sort_by_key(|&(time, _)| time);
    let actions = actions.into_iter().map(|(_, action)| action).collect();
    WGLChecker::<Namespace>::is_linearizable(History::from_actions(actions))
}

#[test]
fn the_checker_rejects_half_a_transfer_a_stale_read_and_a_lost_write() {
    use Step::*;

    let judge = |read_began, read: [i64; 2], last: &[i64]| {
        let entry = |number, steps: &[Step], began, told: &[i64]| Entry {
            number,
            steps: steps.into(),
            began,
            answer: Some((began + 10, told.into())),
        };
        let transfer = [Add("a", -5), Add("b", 5), Push(JOURNAL, 0)];
        let entries = [
            entry(0, &transfer, 0, &[-5, 5, 1]),
            entry(1, &[Get("a"), Get("b")], read_began, &read),
            entry(2, &[Get("a"), Get("b"), Items(JOURNAL)], 50, last),
        ];
        is_linearizable(&entries, &last[2..])
    };
    assert!(judge(5, [0, 0], &[-5, 5, 0]));
    assert!(judge(20, [-5, 5], &[-5, 5, 0]));
    assert!(!judge(5, [-5, 0], &[-5, 5, 0]));
    assert!(!judge(20, [0, 0], &[-5, 5, 0]));
    assert!(!judge(5, [0, 0], &[0, 0]));
}
