//! What the checkers of [`crate::features`] share.

use std::collections::BTreeMap;

use ringkv::Code;

use crate::features::FeatureRequest;
use crate::history::{Logged, Outcome};
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict};
use crate::world::Unanswered;

/// The requests on one key, each with its number in its log. There is at least one.
pub type Entries<'a, R> = Vec<(usize, &'a Logged<R>)>;

/// Groups a log by key. It fails if a request hung, or got an error that no fault can cause.
pub fn by_key<R: FeatureRequest>(log: &[Logged<R>]) -> Verdict<BTreeMap<&str, Entries<'_, R>>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for (number, entry) in log.iter().enumerate() {
        let key = entry.op.key.as_str();
        match &entry.op.outcome {
            Outcome::Unanswered(Unanswered::Hung) => {
                let detail = format!("@{number} outlived its deadline");
                return Err(Promise::KeepsRunning.broken_at(key, detail));
            }
            Outcome::Failed(error) if blames_request(error.code) => {
                let detail = format!("@{number} was well formed, but was told: {error}");
                return Err(Promise::TruthfulAnswers.broken_at(key, detail));
            }
            _ => keys.entry(key).or_default().push((number, entry)),
        }
    }
    Ok(keys)
}

/// Counts the writes whose error said `applied: no`. The checkers leave them out, so any later
/// answer that shows a trace of one is unexplained.
pub fn count_refusals<R: FeatureRequest>(
    tally: &mut Tally,
    family: &str,
    entries: &Entries<R>,
    excuse: impl Fn(&Logged<R>) -> Option<Excuse>,
) {
    let reads = entries.iter().filter(|(_, entry)| {
        !entry.request.is_write() && entry.answer.is_some() && excuse(entry).is_none()
    });
    let last_read = reads.map(|(_, read)| read.op.began.tick).max();
    for (_, entry) in entries
        .iter()
        .filter(|(_, entry)| entry.op.is_refused_write())
    {
        let is_read = last_read > Some(entry.op.ended.tick);
        tally.count(
            &format!("{family} not applied"),
            (!is_read).then_some(Excuse::NeverRead),
        );
    }
}

fn blames_request(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        BadRequest
            | WrongType
            | NotANumber
            | KeyNotFound
            | UnknownNamespace
            | Unsupported
            | Internal
    )
}
