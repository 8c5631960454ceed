//! The history of one key that holds a type other than a plain value.

use super::quorum::QuorumRules;
use crate::history::{Op, TypedOp};
use crate::settings::Resend;
use crate::tally::Excuse;
use crate::typed::{Completion, Invocation};

pub struct KeyHistory<'a> {
    pub name: &'a str,
    /// The requests that may have happened, each with its number in the history. There is at least
    /// one.
    pub ops: Vec<(usize, &'a TypedOp)>,
    pub rules: QuorumRules<'a>,
}

impl<'a> KeyHistory<'a> {
    /// The request's answer, if it has one that the cluster can be held to.
    pub fn binding_answer(&self, typed: &'a TypedOp) -> Option<&'a Completion> {
        typed.told.as_ref().filter(|_| self.excuse(typed).is_none())
    }

    /// The lost disk after which the request's answer can be anything, if there is one.
    pub fn excuse(&self, typed: &TypedOp) -> Option<Excuse> {
        // These checkers ask of each write whether the read must see it, which is finer.
        let is_crdt = matches!(
            typed.task,
            Invocation::Members | Invocation::Count | Invocation::Increment(_) | Invocation::Recall
        );
        // An increment with an idempotency key is a conditional write, and rests on the votes of a majority.
        let is_decided = |other: &TypedOp| {
            matches!(other.task, Invocation::Increment(_))
                && self.rules.history.settings_of(&other.op).resend == Resend::WithKey
        };
        if is_crdt && !self.visible_to(&typed.op).any(is_decided) {
            return None;
        }
        let (_, first) = self.ops[0];
        self.rules
            .lost_disk_excuse(self.name, first.op.began, typed.op.ended)
    }

    /// The requests that `reader` may have seen: those that began before it ended.
    pub fn visible_to(&self, reader: &Op) -> impl Iterator<Item = &'a TypedOp> + Clone {
        let end = reader.ended.tick;
        let ops = self.ops.iter().map(|&(_, typed)| typed);
        ops.filter(move |typed| typed.op.began.tick < end)
    }

    /// Whether the write took effect, and `reader` must have seen it.
    pub fn must_see(&self, reader: &Op, write: &TypedOp) -> bool {
        let took_effect = write.told.as_ref().is_some_and(|answer| answer.met);
        took_effect && self.rules.must_see(reader, &write.op)
    }
}

/// False only if the write's answer says that its condition did not hold.
pub fn may_have_taken_effect(write: &TypedOp) -> bool {
    write.told.as_ref().is_none_or(|answer| answer.met)
}
