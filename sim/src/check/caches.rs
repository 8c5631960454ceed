//! The checker of caches, which may miss at any time, but must never be stale.

use super::key_history::KeyHistory;
use crate::history::{Op, TypedOp};
use crate::typed::{Completion, Invocation};

/// A value is shown only if it was written, and only until a later write is acknowledged.
pub fn check_fresh(key: &KeyHistory, read: &Op, answer: &Completion) -> Option<String> {
    let is_replaced = |write: &TypedOp| {
        key.visible_to(read).any(|later| {
            later.task.is_write()
                && write.op.over_by() < later.op.began.tick
                && key.must_see(read, later)
        })
    };
    let may_be_current = |value: i64| {
        key.visible_to(read)
            .any(|write| write.task == Invocation::Cache(value) && !is_replaced(write))
    };
    let stale = answer
        .numbers
        .iter()
        .find(|&&value| !may_be_current(value))?;
    Some(format!(
        "shows {stale}, which was replaced or never written"
    ))
}
