//! `LCS`: the longest common subsequence of two strings.

use bytes::Bytes;

use super::args::Args;
use super::reply::{Fault, Outcome, Reply};
use super::session::Session;
use super::slot;

/// The table holds up its thread while it is filled.
const MAX_CELLS: usize = 1 << 24;

pub(super) async fn longest(session: &Session, mut args: Args) -> Outcome {
    let read = async |key: Bytes| {
        let slot = slot::read(session, &key, None).await;
        slot.map(|slot| slot.value.unwrap_or_default())
            .map_err(|fault| {
                fault.reword(
                    &Fault::WRONG_TYPE,
                    "The specified keys must contain string values",
                )
            })
    };
    let (a, b) = (read(args.bytes()?).await?, read(args.bytes()?).await?);
    let (mut wants_length, mut wants_places, mut with_lengths, mut shortest) =
        (false, false, false, 0);
    while let Some(option) = args.option() {
        match &option[..] {
            "LEN" => wants_length = true,
            "IDX" => wants_places = true,
            "WITHMATCHLEN" => with_lengths = true,
            "MINMATCHLEN" => shortest = args.integer()?,
            _ => return Err(Fault::SYNTAX),
        }
    }
    if wants_length && wants_places {
        return Err(Fault::new(
            "If you want both the length and indexes, please just use IDX.",
        ));
    }
    if (a.len() + 1).saturating_mul(b.len() + 1) > MAX_CELLS {
        return Err(Fault::new(
            "the strings are too long for LCS, which takes two of 4,095 bytes",
        ));
    }
    let pairs = matches(&a, &b);
    if !wants_places {
        let common = pairs.iter().rev().map(|&(at, _)| a[at]);
        return Ok(if wants_length {
            pairs.len().into()
        } else {
            Bytes::from_iter(common).into()
        });
    }
    let runs = pairs.chunk_by(|later, earlier| *later == (earlier.0 + 1, earlier.1 + 1));
    let runs = runs.filter(|run| run.len() as i64 >= shortest).map(|run| {
        let span = |last: usize| Reply::array([last + 1 - run.len(), last]);
        Reply::array(
            [span(run[0].0), span(run[0].1)]
                .into_iter()
                .chain(with_lengths.then(|| run.len().into())),
        )
    });
    Ok(Reply::Map(vec![
        ("matches".into(), Reply::array(runs)),
        ("len".into(), pairs.len().into()),
    ]))
}

/// The places of each common byte in both strings, from the last. Of equally long ones it is Redis's choice.
fn matches(a: &[u8], b: &[u8]) -> Vec<(usize, usize)> {
    let width = b.len() + 1;
    let mut best = vec![0u16; (a.len() + 1) * width];
    for (i, j) in (1..=a.len()).flat_map(|i| (1..=b.len()).map(move |j| (i, j))) {
        let at = i * width + j;
        best[at] = if a[i - 1] == b[j - 1] {
            best[at - width - 1] + 1
        } else {
            best[at - width].max(best[at - 1])
        };
    }
    let (mut i, mut j, mut pairs) = (a.len(), b.len(), Vec::new());
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            (i, j) = (i - 1, j - 1);
            pairs.push((i, j));
        } else if best[(i - 1) * width + j] > best[i * width + j - 1] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    pairs
}
