//! The history of one key that holds a type other than a plain value.

use super::quorum::QuorumRules;
use crate::history::{Op, TypedOp};
use crate::typed::Completion;

pub struct KeyHistory<'a> {
    pub name: &'a str,
    /// The requests that may have happened, each with its number in the history. There is at least
    /// one.
    pub ops: Vec<(usize, &'a TypedOp)>,
    pub rules: QuorumRules<'a>,
}

impl<'a> KeyHistory<'a> {
    /// The request's answer, if it has one that the cluster can be held to. None can be once the
    /// key has been through a rollback, or an earlier request's effect may be lost with its disks.
    pub fn binding_answer(&self, typed: &'a TypedOp) -> Option<&'a Completion> {
        let (_, first) = self.ops[0];
        let eras = &self.rules.history.eras[first.op.began.era..=typed.op.ended.era];
        let was_rolled_back = eras.iter().any(|era| era.rolled_back);
        let may_have_lost_some = || {
            self.ops.iter().any(|(_, earlier)| {
                earlier.op.began.tick <= typed.op.ended.tick && self.rules.may_be_lost(&earlier.op)
            })
        };
        typed
            .told
            .as_ref()
            .filter(|_| !was_rolled_back && !may_have_lost_some())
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
