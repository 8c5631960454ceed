//! Whether one key's conditional requests are linearizable.
//!
//! A depth-first search looks for an order of the requests that respects real time, and in which a
//! sequential model gives every answer that the clients got. A request with an unknown outcome may
//! come anywhere after it began, or nowhere.

use std::collections::BTreeSet;

use super::key_history::KeyHistory;
use crate::typed::{Completion, Invocation, SORTED_PREFIX};
use crate::violation::{Promise, Verdict};

/// A conditional request, as the search sees it.
struct Call<'a> {
    /// Its number in the history.
    number: usize,
    invocation: &'a Invocation,
    /// `None` if its outcome is unknown.
    answer: Option<&'a Completion>,
    began: u64,
    /// `u64::MAX` if its outcome is unknown.
    ended: u64,
}

/// Where a push puts its item.
#[derive(Clone, Copy)]
enum ItemOrder {
    List,
    Sorted,
}

/// What the model does for one request. Its state is a list of numbers: none for a key that is
/// absent, and one for a register.
struct Transition {
    state: Vec<i64>,
    met: bool,
    numbers: Vec<i64>,
}

struct Search<'a> {
    calls: Vec<Call<'a>>,
    item_order: ItemOrder,
    /// Each set of placed calls that has been tried, with the state that it led to.
    tried: BTreeSet<(Vec<bool>, Vec<i64>)>,
    /// The latest request that the search had to place next. If no order exists, it is to blame.
    furthest: usize,
}

pub fn check(key: &KeyHistory) -> Verdict {
    let calls = conditional_calls(key);
    check_revisions_rise(key.name, &calls)?;

    let mut placed = vec![false; calls.len()];
    let mut search = Search {
        calls,
        item_order: if key.name.starts_with(SORTED_PREFIX) {
            ItemOrder::Sorted
        } else {
            ItemOrder::List
        },
        tried: BTreeSet::new(),
        furthest: 0,
    };
    if search.can_finish(&mut placed, &[]) {
        return Ok(());
    }
    let detail = format!(
        "no order of the requests explains the answer to @{}",
        search.furthest
    );
    Err(Promise::Linearizable.broken_at(key.name, detail))
}

pub fn is_conditional(invocation: &Invocation) -> bool {
    apply(invocation, &[], ItemOrder::List).is_some()
}

/// The key's conditional requests, without the reads that got no answer and so constrain nothing.
fn conditional_calls<'a>(key: &KeyHistory<'a>) -> Vec<Call<'a>> {
    let mut calls = Vec::new();
    for &(number, typed) in &key.ops {
        if !is_conditional(&typed.task) {
            continue;
        }
        let answer = key.binding_answer(typed);
        if answer.is_some() || typed.task.is_write() {
            calls.push(Call {
                number,
                invocation: &typed.task,
                answer,
                began: typed.op.began.tick,
                ended: answer.map_or(u64::MAX, |_| typed.op.ended.tick),
            });
        }
    }
    calls
}

/// A write that began after another had ended must have a higher revision. Clients use revisions as
/// fencing tokens.
fn check_revisions_rise(key: &str, calls: &[Call]) -> Verdict {
    for earlier in calls {
        for later in calls.iter().filter(|later| earlier.ended < later.began) {
            if let Some(first) = earlier.new_revision()
                && let Some(second) = later.new_revision()
                && first >= second
            {
                let detail = format!(
                    "@{} has no higher revision than @{}",
                    later.number, earlier.number
                );
                return Err(Promise::Linearizable.broken_at(key, detail));
            }
        }
    }
    Ok(())
}

impl Call<'_> {
    /// The revision that the request made, if it is known to have changed the key.
    fn new_revision(&self) -> Option<u64> {
        let answer = self.answer?;
        let popped_nothing =
            matches!(self.invocation, Invocation::Pop(_)) && answer.numbers.is_empty();
        let changed = self.invocation.is_write() && answer.met && !popped_nothing;
        answer.revision.filter(|_| changed)
    }
}

impl Search<'_> {
    /// Whether the calls that are not yet `placed` can follow in some order, from this state.
    fn can_finish(&mut self, placed: &mut Vec<bool>, state: &[i64]) -> bool {
        // Of the answered calls that remain, take the first to end. Whichever call comes next must
        // have begun before then.
        let first_to_end = (0..placed.len())
            .filter(|&at| !placed[at] && self.calls[at].answer.is_some())
            .map(|at| (self.calls[at].ended, self.calls[at].number))
            .min();
        let Some((deadline, number)) = first_to_end else {
            return true;
        };
        if !self.tried.insert((placed.clone(), state.to_vec())) {
            return false;
        }
        self.furthest = self.furthest.max(number);

        let mut candidates: Vec<_> = (0..placed.len())
            .filter(|&at| !placed[at] && self.calls[at].began < deadline)
            .collect();
        // Those with an answer come first, as they rule out more.
        candidates.sort_by_key(|&at| self.calls[at].ended);

        for at in candidates {
            let Some(next_state) = self.state_after(&self.calls[at], state) else {
                continue;
            };
            placed[at] = true;
            let can_finish = self.can_finish(placed, &next_state);
            placed[at] = false;
            if can_finish {
                return true;
            }
        }
        false
    }

    /// The state after the call, or `None` if the call cannot come next.
    fn state_after(&self, call: &Call, state: &[i64]) -> Option<Vec<i64>> {
        let model = apply(call.invocation, state, self.item_order)?;
        let fits = match call.answer {
            Some(answer) => answer.met == model.met && answer.numbers == model.numbers,
            // To place an unanswered call that changes nothing is the same as to leave it out.
            None => model.state != state,
        };
        fits.then_some(model.state)
    }
}

/// The sequential model. Returns `None` for a request that is not conditional.
fn apply(invocation: &Invocation, state: &[i64], item_order: ItemOrder) -> Option<Transition> {
    let exists = !state.is_empty();
    let mut after = state.to_vec();
    // A conditional write answers with the value from before, whether or not its condition holds.
    let write_if = |met: bool, new: &[i64]| Transition {
        state: if met { new } else { state }.to_vec(),
        met,
        numbers: state.to_vec(),
    };
    Some(match *invocation {
        Invocation::Create(new) => write_if(!exists, &[new]),
        Invocation::Swap { old, new, .. } => write_if(state == [old], &[new]),
        Invocation::Release { old, .. } => write_if(state == [old], &[]),
        Invocation::Add(by) => {
            let sum = state.iter().sum::<i64>() + by;
            Transition {
                state: vec![sum],
                met: true,
                numbers: vec![sum],
            }
        }
        Invocation::Read | Invocation::Items => Transition {
            state: after,
            met: exists,
            numbers: state.to_vec(),
        },
        Invocation::Erase => Transition {
            state: Vec::new(),
            met: exists,
            numbers: Vec::new(),
        },
        Invocation::Prolong => Transition {
            state: after,
            met: exists,
            numbers: Vec::new(),
        },
        Invocation::Push(item, front) => {
            let position = match item_order {
                ItemOrder::Sorted => state.partition_point(|&other| other < item),
                ItemOrder::List if front => 0,
                ItemOrder::List => state.len(),
            };
            after.insert(position, item);
            Transition {
                state: after,
                met: true,
                numbers: Vec::new(),
            }
        }
        Invocation::Pop(front) => {
            let popped = exists.then(|| after.remove(if front { 0 } else { state.len() - 1 }));
            Transition {
                state: after,
                met: true,
                numbers: Vec::from_iter(popped),
            }
        }
        _ => return None,
    })
}
