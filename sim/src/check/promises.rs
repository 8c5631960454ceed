//! The safety promises, each for one key.

use ringkv::Code;

use super::model::{Key, Miss};
use crate::history::{Kind, Outcome};
use crate::violation::{Promise, Violation};
use crate::world::{Tag, Unanswered};

/// A node answers in time, takes back its own contexts, and shows only what can be there.
pub fn truthful(key: &Key) -> Result<(), Violation> {
    for (tag, op) in key.ops() {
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

/// Each value was put under this key before the tick, is there once, and is not beside its successor.
pub fn possible(key: &Key, values: &[Tag], tick: u64, source: &str) -> Result<(), Violation> {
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
        .filter(|&&value| !key.may_be_lost(key.op(value)))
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

/// Promise 1. A replica may rightly store a successor in place of the value itself.
pub fn stored(key: &Key) -> Result<(), Violation> {
    for (tag, put) in key.acknowledged().filter(|(_, op)| op.kind == Kind::Put) {
        let promised = key.copies_promised(put);
        if let Outcome::Written { copies, .. } = put.outcome
            && copies < promised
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

/// Promise 2.
pub fn no_loss(key: &Key, values: &[Tag]) -> Result<(), Violation> {
    key.lacking(values, u64::MAX, |_| true)
        .map_or(Ok(()), |put| {
            let detail = format!(
                "{put} was acknowledged, but the replicas agree on: {}",
                key.history.labels(values)
            );
            Err(Promise::NoLoss.broken_at(key.name, detail))
        })
}

/// Promise 3. Returns how many reads it bound.
pub fn read_your_writes(key: &Key) -> Result<usize, Violation> {
    let mut bound = 0;
    for (tag, read, values) in key.reads() {
        let detail = match key.missed(read, values, |write| key.must_see(read, write)) {
            Some(Miss::Lacks(put)) => format!("read {tag} shows neither {put} nor a successor"),
            Some(Miss::Keeps { value, write }) => {
                format!("read {tag} shows {value}, which {write} had replaced")
            }
            None => {
                bound += usize::from(
                    key.acknowledged()
                        .any(|(_, write)| key.must_see(read, write)),
                );
                continue;
            }
        };
        return Err(Promise::ReadYourWrites.broken_at(key.name, detail));
    }
    Ok(bound)
}

/// Promise 4, for overwritten values as for deleted ones.
pub fn stays_deleted(key: &Key, values: &[Tag]) -> Result<(), Violation> {
    key.outlived(values, |write| !key.may_be_lost(write))
        .map_or(Ok(()), |(value, write)| {
            Err(Promise::StaysDeleted.broken_at(
                key.name,
                format!("the replicas keep {value}, which {write} removed"),
            ))
        })
}
