//! Whether each key of an `MSET`, `DEL` or `MGET` acts as a quorum register.
//!
//! The commands are not atomic, so their keys are judged apart. Every write names all of the
//! subject's keys.

use super::Judgement;
use crate::redis::Reply;
use crate::redis_log::{Fate, RedisOp, Subject};
use crate::tally::Excuse;

pub fn judge(subject: &Subject) -> Judgement {
    let mut excuses = Vec::new();
    for (number, op) in subject.ops.iter().enumerate() {
        if let ("MGET", Fate::Answered(Reply::Array(values))) = (op.verb(), op.fate()) {
            for (key, value) in op.block[0][1..].iter().zip(values) {
                if !is_possible(subject, op, value) {
                    return Err(format!("#{number} cannot have read {value} in {key}"));
                }
            }
        }

        // A later write hides what this one did, unless a read comes first.
        let later = subject
            .ops
            .iter()
            .filter(|later| op.ended.tick < later.began.tick);
        let next = later.into_iter().find(|later| is_answered(later));
        let is_read = !op.is_write() || next.is_some_and(|next| !next.is_write());
        excuses.push((!is_read).then_some(Excuse::NeverRead));
    }
    Ok(excuses)
}

/// Whether some write leaves this value, and none that was acknowledged before the read replaced it.
fn is_possible(subject: &Subject, read: &RedisOp, value: &Reply) -> bool {
    let writes = subject.ops.iter().filter(|op| op.is_write());
    let acknowledged = writes
        .clone()
        .filter(|write| is_answered(write) && write.ended.tick < read.began.tick);
    let mut candidates =
        writes.filter(|write| write.fate() != Fate::Refused && write.began.tick < read.ended.tick);
    let is_replaced =
        |write: &RedisOp, by: &RedisOp| is_answered(write) && write.ended.tick < by.began.tick;

    match value {
        Reply::Text(text) => candidates.any(|write| {
            write.verb() == "MSET"
                && write.word(2) == text
                && !acknowledged.clone().any(|by| is_replaced(write, by))
        }),
        // A delete takes only what it has read, so each value needs one that did not come before it.
        _ => acknowledged
            .filter(|write| write.verb() == "MSET")
            .all(|set| {
                candidates
                    .clone()
                    .any(|delete| delete.verb() == "DEL" && !is_replaced(delete, set))
            }),
    }
}

fn is_answered(op: &RedisOp) -> bool {
    matches!(op.fate(), Fate::Answered(_))
}
