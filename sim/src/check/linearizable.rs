//! Whether the requests on one register, list or sorted set are linearizable: the model with which
//! [`search`] looks for their order.

use super::key_history::KeyHistory;
use super::search::{self, Model, Role};
use crate::history::{Op, TypedOp};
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

struct TypedKey<'a> {
    calls: Vec<Call<'a>>,
    item_order: ItemOrder,
}

pub fn check(key: &KeyHistory) -> Verdict {
    let calls = conditional_calls(key, |typed| key.binding_answer(typed));
    check_revisions_rise(key.name, &calls)?;

    // A write whose answer is excused may lie anywhere, and many such have too many orders. An order
    // that explains those answers too is quicker to find, and mostly there is one.
    let last_answer = key.ops.iter().rfind(|(_, typed)| typed.told.is_some());
    let has_excused_stretch = last_answer.is_some_and(|(_, last)| key.excuse(last).is_none())
        && key.ops.iter().any(|(_, typed)| key.excuse(typed).is_some());
    if has_excused_stretch
        && check_order(key, conditional_calls(key, |typed| typed.told.as_ref())).is_ok()
    {
        return Ok(());
    }
    check_order(key, calls)
}

fn check_order(key: &KeyHistory, calls: Vec<Call>) -> Verdict {
    let searched: Vec<_> = calls.iter().map(Call::for_search).collect();
    let model = TypedKey {
        calls,
        item_order: if key.name.starts_with(SORTED_PREFIX) {
            ItemOrder::Sorted
        } else {
            ItemOrder::List
        },
    };
    let Some(at) = search::unexplained(&model, &searched) else {
        return Ok(());
    };
    let number = model.calls[at].number;
    let detail = format!("no order of the requests explains the answer to @{number}");
    Err(Promise::Linearizable.broken_at(key.name, detail))
}

/// Whether the request has a place in the linear order. Optimistic reads have one too.
pub fn is_conditional(invocation: &Invocation) -> bool {
    apply(invocation, &[], ItemOrder::List).is_some()
}

/// The key's conditional requests, without the reads that got no answer and so constrain nothing.
fn conditional_calls<'a>(
    key: &KeyHistory<'a>,
    answer_of: impl Fn(&'a TypedOp) -> Option<&'a Completion>,
) -> Vec<Call<'a>> {
    let mut calls = Vec::new();
    for &(number, typed) in &key.ops {
        if !is_conditional(&typed.task) {
            continue;
        }
        let answer = answer_of(typed);
        if answer.is_some() || typed.task.is_write() {
            calls.push(Call {
                number,
                invocation: &typed.task,
                answer,
                // With too few replicas it may show any earlier state, as if it had begun long ago.
                began: if is_optimistic(&typed.task) && !meets_majorities(key, &typed.op) {
                    0
                } else {
                    typed.op.began.tick
                },
                ended: answer.map_or(u64::MAX, |_| typed.op.ended.tick),
            });
        }
    }
    calls
}

fn is_optimistic(invocation: &Invocation) -> bool {
    matches!(invocation, Invocation::Peek | Invocation::Glance)
}

fn meets_majorities(key: &KeyHistory, read: &Op) -> bool {
    key.rules.is_majority(read.settings.r) && !read.settings.sloppy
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
    fn for_search(&self) -> search::Call {
        search::Call {
            role: if self.invocation.is_write() {
                Role::Write
            } else if is_optimistic(self.invocation) {
                Role::OptimisticRead
            } else {
                Role::Read
            },
            began: self.began,
            ended: self.answer.map(|_| self.ended),
        }
    }

    /// The revision that the request made, if it is known to have changed the key.
    fn new_revision(&self) -> Option<u64> {
        let answer = self.answer?;
        let popped_nothing =
            matches!(self.invocation, Invocation::Pop(_)) && answer.numbers.is_empty();
        let changed = self.invocation.is_write() && answer.met && !popped_nothing;
        answer.revision.filter(|_| changed)
    }
}

impl Model for TypedKey<'_> {
    type State = Vec<i64>;

    fn step(&self, state: &Vec<i64>, call: usize, _: usize) -> Vec<Vec<i64>> {
        let Call {
            invocation, answer, ..
        } = self.calls[call];
        let model = apply(invocation, state, self.item_order).filter(|model| {
            answer.is_none_or(|answer| answer.met == model.met && answer.numbers == model.numbers)
        });
        Vec::from_iter(model.map(|model| model.state))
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
        Invocation::Read | Invocation::Peek | Invocation::Items | Invocation::Glance => {
            Transition {
                state: after,
                met: exists,
                numbers: state.to_vec(),
            }
        }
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
