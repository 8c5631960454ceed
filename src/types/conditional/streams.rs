//! The operations on the pairs of a stream.
//!
//! Its entries are one tree, and all else the other. That one is mostly small enough to lie in the head, so an
//! append writes one path.

use std::ops::Range;

use bytes::Bytes;

use super::effect::Output;
use super::tree::Trees;
use crate::Error;
use crate::protocol::{MAX_KEY, Piece, STREAM_ENTRY, StreamOp};
use crate::types::limits::check_size;
use crate::version::Tree;

const ENTRIES: Tree = Tree::Main;
const OTHERS: Tree = Tree::ByMember;
/// A key may hold the names of a group and a consumer.
const MAX_PAIR_KEY: usize = 3 * MAX_KEY;

pub(super) async fn apply(op: &StreamOp, stream: &mut Trees<'_>) -> Result<Output, Error> {
    match op {
        StreamOp::Read {
            start,
            end,
            reverse,
            limit,
        } => read(stream, start, end, *reverse, *limit).await,
        StreamOp::Write(pairs) => {
            let mut existed = 0;
            for (key, value) in pairs {
                check_size("name", key.len(), MAX_PAIR_KEY)?;
                let tree = if key.starts_with(&[STREAM_ENTRY]) {
                    ENTRIES
                } else {
                    OTHERS
                };
                existed += u64::from(
                    stream
                        .put(tree, key.clone(), value.clone())
                        .await?
                        .is_some(),
                );
            }
            Ok(Output::number(existed))
        }
        StreamOp::Remove { start, end, limit } => {
            let mut removed = 0;
            for tree in [ENTRIES, OTHERS] {
                let run = locate(stream, tree, start, end).await?;
                let count = (run.end - run.start).min(limit - removed);
                stream
                    .splice(tree, run.start..run.start + count, Vec::new())
                    .await?;
                removed += count;
            }
            Ok(Output::number(removed))
        }
    }
}

async fn read(
    stream: &mut Trees<'_>,
    start: &[u8],
    end: &[u8],
    reverse: bool,
    limit: u64,
) -> Result<Output, Error> {
    let mut in_range = 0;
    let mut pieces = Vec::new();
    for tree in if reverse {
        [OTHERS, ENTRIES]
    } else {
        [ENTRIES, OTHERS]
    } {
        let run = locate(stream, tree, start, end).await?;
        let count = (run.end - run.start).min(limit.saturating_sub(in_range));
        in_range += run.end - run.start;
        let first = if reverse { run.end - count } else { run.start };
        let mut pairs = stream.slice(tree, first..first + count).await?;
        if reverse {
            pairs.reverse();
        }
        let halves = pairs.into_iter().flat_map(|pair| [pair.key, pair.value]);
        pieces.extend(halves.map(|bytes: Bytes| Piece { bytes, score: None }));
    }
    Ok(Output::with_pieces(in_range, pieces))
}

/// The positions of the keys from `start` up to `end`. It reads no node of the entries for a range beyond them.
async fn locate(
    stream: &mut Trees<'_>,
    tree: Tree,
    start: &[u8],
    end: &[u8],
) -> Result<Range<u64>, Error> {
    let mut position = async |key: &[u8]| match tree {
        ENTRIES if key <= &[STREAM_ENTRY][..] => Ok(0),
        ENTRIES if key[0] > STREAM_ENTRY => Ok(stream.count(tree)),
        _ => Ok::<_, Error>(stream.seek(tree, key).await?.position),
    };
    let first = position(start).await?;
    Ok(first..position(end).await?.max(first))
}
