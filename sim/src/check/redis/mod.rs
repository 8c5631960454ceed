//! Judges each Redis command by the guarantee that docs/redis.md gives it, and each error by what it
//! claims was applied.
//!
//! An error that does not say "it may have taken effect" takes its command out of the history. If
//! the command did change something, a later reply is then left unexplained.
//!
//! | File | Families | Guarantee |
//! |---|---|---|
//! | `one_key` | Strings, lists, sorted sets and a field | Conditional commands are linearizable, and quorum reads see them |
//! | `items` | Moves, pops and drains | No item is lost, and none is doubled unless a command failed |
//! | `batches` | `MSET`, `DEL` and `MGET` | Each key by itself is a quorum register |

mod batches;
mod items;
mod one_key;
#[cfg(test)]
mod tests;

use super::quorum::QuorumRules;
use crate::history::History;
use crate::redis::{Family, Reply};
use crate::redis_log::{Fate, RedisLog, RedisOp, Subject};
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict};
use crate::world::Unanswered;

/// What the tally calls an error which claims that nothing changed.
const REFUSAL: &str = "redis refusal";

/// For each of a subject's commands, why a wrong reply would have passed. Or what is wrong.
type Judgement = Result<Vec<Option<Excuse>>, String>;

/// `names` are those of the machines.
pub fn judge(
    log: &RedisLog,
    history: &History,
    n: usize,
    names: &[String],
    tally: &mut Tally,
) -> Verdict {
    tally.expect([REFUSAL]);
    for family in Family::ALL {
        for (_, template) in family.templates() {
            let verbs = template
                .split("; ")
                .filter_map(|command| command.split(' ').next());
            tally.expect([kind_of(verbs).as_str()]);
        }
    }

    let rules = QuorumRules { history, n };
    for subject in &log.subjects {
        let excuses = judge_subject(subject, rules).map_err(|fault| {
            let lines = subject.ops.iter().enumerate().map(|(number, op)| {
                format!(
                    "\n{:>9.3}s  #{number} {}",
                    op.began.time.as_secs_f64(),
                    op.describe(names)
                )
            });
            Promise::Redis.broken_at(&subject.name, fault + &String::from_iter(lines))
        })?;
        for (op, excuse) in subject.ops.iter().zip(excuses) {
            count(subject, op, excuse, tally);
        }
    }
    Ok(())
}

fn judge_subject(subject: &Subject, rules: QuorumRules) -> Judgement {
    for (number, op) in subject.ops.iter().enumerate() {
        match &op.reply {
            Some(Err(Unanswered::Hung)) => return Err(format!("#{number} never got its reply")),
            Some(Ok(reply)) if blames_client(reply) => {
                return Err(format!(
                    "#{number} is well formed, and no fault explains its error"
                ));
            }
            _ => {}
        }
    }

    let keys = subject.keys();
    let lost_disk = |op: &RedisOp| {
        let first = subject.ops[0].began;
        keys.iter()
            .find_map(|key| rules.lost_disk_excuse(key, first, op.ended))
    };
    let excuse = |op| {
        lost_disk(op)
            .or(unmarked_field_excuse(subject, op))
            .or(kept_expiry_excuse(subject, op))
    };
    let excuses = Vec::from_iter(subject.ops.iter().map(excuse));
    let of_subject = excuses.iter().find_map(|&excuse| excuse);
    match subject.family {
        Family::Numbers | Family::Texts | Family::Lists | Family::Zsets | Family::Fields => {
            one_key::judge(subject, excuses)
        }
        _ if of_subject.is_some() => Ok(vec![of_subject; subject.ops.len()]),
        Family::Batches => batches::judge(subject),
        Family::Queues | Family::Sets | Family::SetDrains | Family::HashDrains => {
            items::judge(subject)
        }
    }
}

/// Release 1 writes a hash's marker after the field. If it fails in between, `DEL` finds no key.
fn unmarked_field_excuse(subject: &Subject, op: &RedisOp) -> Option<Excuse> {
    let may_have_failed_between = |write: &RedisOp| {
        write.is_before_upgrade
            && write.is_write()
            && write.fate() == Fate::Unknown
            && write.began.tick < op.ended.tick
    };
    let deletes = op.block.iter().any(|command| command[0] == "DEL");
    (subject.family == Family::Fields && deletes && subject.ops.iter().any(may_have_failed_between))
        .then_some(Excuse::BeforeUpgrade)
}

/// At level 1, `KEEPTTL` writes back the expiry that it has read, whatever has come in between.
fn kept_expiry_excuse(subject: &Subject, op: &RedisOp) -> Option<Excuse> {
    let may_have_undone_expiry = |write: &RedisOp| {
        write.is_before_upgrade
            && write.block[0].iter().any(|word| word == "KEEPTTL")
            && write.began.tick < op.ended.tick
    };
    (matches!(op.verb(), "TTL" | "HTTL") && subject.ops.iter().any(may_have_undone_expiry))
        .then_some(Excuse::BeforeUpgrade)
}

fn blames_client(reply: &Reply) -> bool {
    const MISTAKES: [&str; 5] = [
        "WRONGTYPE",
        "syntax error",
        "wrong number",
        "not an integer",
        "script failed",
    ];
    match reply {
        Reply::Array(replies) => replies.iter().any(blames_client),
        Reply::Error(text) => MISTAKES.iter().any(|mistake| text.contains(mistake)),
        _ => false,
    }
}

fn count(subject: &Subject, op: &RedisOp, excuse: Option<Excuse>, tally: &mut Tally) {
    match op.fate() {
        Fate::Answered(_) => {
            let verbs = op.block.iter().map(|command| command[0].as_str());
            tally.count(&kind_of(verbs), excuse);
        }
        // Only a later read can show that a refused write took effect.
        Fate::Refused if op.is_write() && matches!(op.reply, Some(Ok(_))) => {
            tally.count(
                REFUSAL,
                excuse.or((!subject.is_audited).then_some(Excuse::NeverRead)),
            );
        }
        Fate::Refused | Fate::Unknown => {}
    }
}

/// What the tally calls a command, or a block of them.
fn kind_of<'a>(verbs: impl Iterator<Item = &'a str>) -> String {
    format!("redis {}", Vec::from_iter(verbs).join("+"))
}
