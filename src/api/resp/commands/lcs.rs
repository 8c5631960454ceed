//! `LCS`: the longest common subsequence of two strings.

use bytes::Bytes;

use super::slot_requests;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};

/// Bounds the table of lengths, which blocks its thread while it is filled.
const MAX_CELLS: usize = 1 << 24;

#[derive(Default)]
struct LcsOptions {
    wants_length: bool,
    wants_indexes: bool,
    with_run_lengths: bool,
    min_run_length: i64,
}

/// Where one byte of the subsequence is in each string.
struct Match {
    in_a: usize,
    in_b: usize,
}

pub async fn run(session: &Session, mut args: Args) -> Outcome {
    let a = read(session, &args.bytes()?).await?;
    let b = read(session, &args.bytes()?).await?;
    let options = LcsOptions::parse(args)?;
    if (a.len() + 1).saturating_mul(b.len() + 1) > MAX_CELLS {
        return Err(Fault::new(
            "the strings are too long for LCS, which takes two of 4,095 bytes",
        ));
    }

    let matches = find_matches(&a, &b);
    if options.wants_indexes {
        Ok(options.reply_with_indexes(&matches))
    } else if options.wants_length {
        Ok(matches.len().into())
    } else {
        let common = matches.iter().rev().map(|found| a[found.in_a]);
        Ok(Bytes::from_iter(common).into())
    }
}

async fn read(session: &Session, key: &Bytes) -> Outcome<Bytes> {
    match slot_requests::read(session, key, None).await {
        Ok(slot) => Ok(slot.value.unwrap_or_default()),
        Err(fault) => Err(fault.reword(
            &Fault::WRONG_TYPE,
            "The specified keys must contain string values",
        )),
    }
}

impl LcsOptions {
    fn parse(mut args: Args) -> Outcome<Self> {
        let mut options = Self::default();
        while let Some(option) = args.option() {
            match &option[..] {
                "LEN" => options.wants_length = true,
                "IDX" => options.wants_indexes = true,
                "WITHMATCHLEN" => options.with_run_lengths = true,
                "MINMATCHLEN" => options.min_run_length = args.integer()?,
                _ => return Err(Fault::SYNTAX),
            }
        }
        if options.wants_length && options.wants_indexes {
            return Err(Fault::new(
                "If you want both the length and indexes, please just use IDX.",
            ));
        }
        Ok(options)
    }

    /// Gives each run of adjacent matches as its first and last index in both strings.
    fn reply_with_indexes(&self, matches: &[Match]) -> Reply {
        let describe = |run: &[Match]| {
            let bounds = |last: usize| Reply::array([last + 1 - run.len(), last]);
            let mut fields = vec![bounds(run[0].in_a), bounds(run[0].in_b)];
            if self.with_run_lengths {
                fields.push(run.len().into());
            }
            Reply::Array(fields)
        };
        let runs = matches
            .chunk_by(|later, earlier| {
                later.in_a == earlier.in_a + 1 && later.in_b == earlier.in_b + 1
            })
            .filter(|run| run.len() as i64 >= self.min_run_length)
            .map(describe);
        Reply::Map(vec![
            ("matches".into(), Reply::array(runs)),
            ("len".into(), matches.len().into()),
        ])
    }
}

/// The subsequence, last byte first. Of several that are equally long, it is the one Redis picks.
fn find_matches(a: &[u8], b: &[u8]) -> Vec<Match> {
    // Cell (i, j) is the length of the answer for `a[..i]` and `b[..j]`.
    let cell = |i: usize, j: usize| i * (b.len() + 1) + j;
    let mut lengths = vec![0u16; (a.len() + 1) * (b.len() + 1)];
    for i in 1..=a.len() {
        for j in 1..=b.len() {
            lengths[cell(i, j)] = if a[i - 1] == b[j - 1] {
                lengths[cell(i - 1, j - 1)] + 1
            } else {
                lengths[cell(i - 1, j)].max(lengths[cell(i, j - 1)])
            };
        }
    }

    let mut matches = Vec::new();
    let mut i = a.len();
    let mut j = b.len();
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            i -= 1;
            j -= 1;
            matches.push(Match { in_a: i, in_b: j });
        } else if lengths[cell(i - 1, j)] > lengths[cell(i, j - 1)] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    matches
}
