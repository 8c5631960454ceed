//! Whether one key's conditional requests are linearizable.
//!
//! It searches for an order that keeps to real time and gives every answer on a model of one thread. A
//! request whose outcome is unknown may come anywhere after it began, or nowhere.

use std::collections::BTreeSet;

use super::deeds::Story;
use crate::deed::{Task, Told};
use crate::violation::{Promise, Violation};

struct Call<'a> {
    number: usize,
    task: &'a Task,
    told: Option<&'a Told>,
    began: u64,
    ended: u64,
}

struct Search<'a> {
    calls: Vec<Call<'a>>,
    is_sorted: bool,
    tried: BTreeSet<(Vec<bool>, Vec<i64>)>,
    /// The latest answer at which the search was stuck.
    furthest: usize,
}

pub(super) fn check(story: &Story) -> Result<(), Violation> {
    let is_conditional = |task: &Task| apply(task, &[], false).is_some();
    let calls = story
        .deeds
        .iter()
        .filter(|(_, deed)| is_conditional(&deed.task))
        .map(|&(number, deed)| {
            let told = story.told(deed);
            Call {
                number,
                task: &deed.task,
                told,
                began: deed.op.began.tick,
                ended: told.map_or(u64::MAX, |_| deed.op.ended.tick),
            }
        });
    let calls: Vec<_> = calls
        .filter(|call| call.told.is_some() || call.task.is_write())
        .collect();

    let revision = |call: &Call| {
        call.told
            .filter(|told| told.met && has_effect(call.task, told))?
            .revision
    };
    for (earlier, later) in calls
        .iter()
        .flat_map(|a| calls.iter().map(move |b| (a, b)))
        .filter(|(a, b)| a.ended < b.began)
    {
        if revision(earlier)
            .zip(revision(later))
            .is_some_and(|(first, second)| first >= second)
        {
            let detail = format!(
                "@{} has no higher revision than @{}",
                later.number, earlier.number
            );
            return Err(Promise::Linearizable.broken_at(story.name, detail));
        }
    }
    let mut done = vec![false; calls.len()];
    let mut search = Search {
        calls,
        is_sorted: story.name.starts_with("sorted"),
        tried: BTreeSet::new(),
        furthest: 0,
    };
    if search.completes(&mut done, &[]) {
        return Ok(());
    }
    Err(Promise::Linearizable.broken_at(
        story.name,
        format!(
            "no order of the requests explains the answer to @{}",
            search.furthest
        ),
    ))
}

impl Search<'_> {
    fn completes(&mut self, done: &mut Vec<bool>, state: &[i64]) -> bool {
        let open = self
            .calls
            .iter()
            .zip(&*done)
            .filter(|(call, done)| !**done && call.told.is_some());
        let Some((limit, number)) = open.map(|(call, _)| (call.ended, call.number)).min() else {
            return true;
        };
        if !self.tried.insert((done.clone(), state.to_vec())) {
            return false;
        }
        self.furthest = self.furthest.max(number);
        // Those with an answer first: they rule out more.
        let mut next: Vec<_> = (0..done.len())
            .filter(|&at| !done[at] && self.calls[at].began < limit)
            .collect();
        next.sort_by_key(|&at| self.calls[at].ended);
        next.into_iter().any(|at| {
            let Call { task, told, .. } = self.calls[at];
            let Some((after, met, numbers)) = apply(task, state, self.is_sorted) else {
                return false;
            };
            if told.map_or(after == state, |told| {
                (told.met, &told.numbers) != (met, &numbers)
            }) {
                return false;
            }
            done[at] = true;
            let completes = self.completes(done, &after);
            done[at] = false;
            completes
        })
    }
}

/// The state afterwards and the answer, for a conditional task. A value is a state of one number.
fn apply(task: &Task, state: &[i64], is_sorted: bool) -> Option<(Vec<i64>, bool, Vec<i64>)> {
    let (mut after, exists) = (state.to_vec(), !state.is_empty());
    let only_if =
        |met: bool, new: &[i64]| (if met { new } else { state }.to_vec(), met, state.to_vec());
    Some(match *task {
        Task::Create(new) => only_if(!exists, &[new]),
        Task::Swap { old, new, .. } => only_if(state == [old], &[new]),
        Task::Release { old, .. } => only_if(state == [old], &[]),
        Task::Add(by) => {
            let sum = vec![state.iter().sum::<i64>() + by];
            (sum.clone(), true, sum)
        }
        Task::Read | Task::Items => (after, exists, state.to_vec()),
        Task::Erase => (Vec::new(), exists, Vec::new()),
        Task::Prolong => (after, exists, Vec::new()),
        Task::Push(item, front) => {
            after.insert(
                if is_sorted {
                    state.partition_point(|&other| other < item)
                } else if front {
                    0
                } else {
                    state.len()
                },
                item,
            );
            (after, true, Vec::new())
        }
        Task::Pop(front) => {
            let popped = exists.then(|| after.remove(if front { 0 } else { state.len() - 1 }));
            (after, true, Vec::from_iter(popped))
        }
        _ => return None,
    })
}

fn has_effect(task: &Task, told: &Told) -> bool {
    task.is_write() && !(matches!(task, Task::Pop(_)) && told.numbers.is_empty())
}
