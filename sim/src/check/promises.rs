//! The safety promises on plain values and map fields, each for one key.

use ringkv::{Code, Ttl};

use super::value_history::{Miss, StaleValue, ValueHistory};
use crate::history::{Kind, Op, Outcome};
use crate::violation::{Promise, Violation};
use crate::world::{Tag, Unanswered};

/// A node answers in time, accepts the causal contexts that the cluster gave out, and shows only
/// values that can be there.
pub fn truthful(key: &ValueHistory) -> Result<(), Violation> {
    for (tag, op) in key.ops() {
        // Such a claim would excuse the request from promise 3.
        if op.used_stand_in() && !op.settings.sloppy {
            let detail = format!("{tag} counted a fallback, although it was not sloppy");
            return Err(Promise::TruthfulAnswers.broken_at(key.name, detail));
        }
        match &op.outcome {
            Outcome::Read { values, .. } => {
                possible(key, values, op.ended.tick, &format!("read {tag} shows"))?
            }
            Outcome::Unanswered(Unanswered::Hung) => {
                return Err(Promise::KeepsRunning
                    .broken_at(key.name, format!("{tag} outlived its deadline")));
            }
            Outcome::Failed(error) if matches!(error.code, Code::BadContext | Code::BadRequest) => {
                let detail = format!("{tag} was well formed, but was told: {error}");
                return Err(Promise::TruthfulAnswers.broken_at(key.name, detail));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Each value was put under this key before the tick, is there once, and is not beside its
/// successor. `source` begins the message of a violation.
pub fn possible(
    key: &ValueHistory,
    values: &[Tag],
    tick: u64,
    source: &str,
) -> Result<(), Violation> {
    let untrue = |detail: String| {
        Err(Promise::TruthfulAnswers.broken_at(key.name, format!("{source} {detail}")))
    };
    for (at, &value) in values.iter().enumerate() {
        let put = key.history.ops.get(value.0);
        let Some(put) =
            put.filter(|op| op.kind == Kind::Put && op.key == key.name && op.began.tick < tick)
        else {
            return untrue("a value that nobody put there".into());
        };
        if !put.may_have_happened() {
            return untrue(format!(
                "the value of {value}, which was reported as not applied"
            ));
        }
        if values[..at].contains(&value) {
            return untrue(format!("the value of {value} twice"));
        }
    }
    for &value in values
        .iter()
        .filter(|&&value| !key.rules.may_be_lost_by(key.op(value), tick))
    {
        if let Some(old) = values
            .iter()
            .find(|&&old| key.must_replace(key.op(value), old))
        {
            return untrue(format!(
                "the value of {old} beside that of {value}, which replaced it"
            ));
        }
    }
    Ok(())
}

/// Promise 1: an acknowledged put was on W disks. The exception is a put with a successor under
/// way, which a replica may rightly store in its place. The tombstone of its own expiry is one.
pub fn stored(key: &ValueHistory) -> Result<(), Violation> {
    if key.rules.is_unsynced(key.name) {
        return Ok(());
    }
    for (tag, put) in key.acknowledged().filter(|(_, op)| op.kind == Kind::Put) {
        let promised = key.rules.copies_promised(put);
        let took = put.ended.time - put.began.time;
        let has_expired = matches!(put.settings.ttl, Some(Ttl::For(ttl)) if ttl <= took);
        if let Outcome::Written { copies, .. } = put.outcome
            && copies < promised
            && !has_expired
            && !key
                .writes_before(put.ended.tick)
                .any(|(other, write)| other != tag && key.may_replace(write, tag))
        {
            let detail = format!("{tag} was acknowledged when {copies} of {promised} disks had it");
            return Err(Promise::Stored.broken_at(key.name, detail));
        }
    }
    Ok(())
}

/// Promise 2: every acknowledged put is among the values, or was rightly replaced.
pub fn no_loss(key: &ValueHistory, values: &[Tag]) -> Result<(), Violation> {
    let Some(put) = key.lost_put(values, None, |_| true) else {
        return Ok(());
    };
    let labels = key.history.labels(values);
    let detail = format!("{put} was acknowledged, but the replicas agree on: {labels}");
    Err(Promise::NoLoss.broken_at(key.name, detail))
}

/// Promise 3: a read reflects every write that it must see.
pub fn read_your_writes(key: &ValueHistory) -> Result<(), Violation> {
    for (tag, read, values) in key.reads() {
        let must_see = |write: &Op| key.rules.must_see(read, write);
        if let Some(miss) = key.missed(read, values, must_see) {
            let detail = match miss {
                Miss::Lacks(put) => format!("read {tag} shows neither {put} nor a successor"),
                Miss::Keeps(StaleValue { value, write }) => {
                    format!("read {tag} shows {value}, which {write} had replaced")
                }
            };
            return Err(Promise::ReadYourWrites.broken_at(key.name, detail));
        }
    }
    Ok(())
}

/// Promise 4: none of the values was deleted or overwritten by an acknowledged write.
pub fn stays_deleted(key: &ValueHistory, values: &[Tag]) -> Result<(), Violation> {
    let must_survive = |write: &Op| !key.rules.may_be_lost(write);
    let Some(StaleValue { value, write }) = key.stale_value(values, must_survive) else {
        return Ok(());
    };
    let detail = format!("the replicas keep {value}, which {write} removed");
    Err(Promise::StaysDeleted.broken_at(key.name, detail))
}
