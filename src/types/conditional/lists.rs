//! The operations on a list, which is one B-tree that is read and changed by position.

use std::ops::Range;

use bytes::Bytes;

use super::effect::Output;
use super::tree::Trees;
use crate::protocol::{ListOp, Piece};
use crate::version::{Pair, Tree};
use crate::{Code, Error};

/// How many items a search reads at a time.
const SEARCH_CHUNK: u64 = 16;

/// One end of a list, or of a sorted set in order of score.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Front,
    Back,
}

impl End {
    fn front_if(is_front: bool) -> Self {
        if is_front { Self::Front } else { Self::Back }
    }
}

pub(super) async fn apply(op: &ListOp, list: &mut Trees<'_>) -> Result<Output, Error> {
    let length = list.len();
    match op {
        ListOp::Range { start, stop } => {
            let pairs = list
                .slice(Tree::Main, positions(*start, *stop, length))
                .await?;
            Ok(Output::with_pieces(length, pieces_of(pairs)))
        }
        ListOp::Push { front, items } => {
            let pairs = items.iter().map(pair_of).collect();
            push(list, End::front_if(*front), pairs).await?;
            Ok(Output::number(list.len()))
        }
        ListOp::Pop { front, count } => {
            let popped = pop(list, End::front_if(*front), *count).await?;
            Ok(Output::with_pieces(list.len(), pieces_of(popped)))
        }
        ListOp::Rotate {
            from_front,
            to_front,
        } => {
            let moved = pop(list, End::front_if(*from_front), 1).await?;
            push(list, End::front_if(*to_front), moved.clone()).await?;
            Ok(Output::with_pieces(length, pieces_of(moved)))
        }
        ListOp::Set { index, item } => {
            let at = position(*index, length)?;
            list.splice(Tree::Main, at..at + 1, vec![pair_of(item)])
                .await?;
            Ok(Output::number(length))
        }
        ListOp::Insert {
            before,
            pivot,
            item,
        } => {
            let Some(pivot_at) = find(list, pivot, 1, End::Front).await?.pop() else {
                return Ok(Output::default());
            };
            let at = if *before { pivot_at } else { pivot_at + 1 };
            list.splice(Tree::Main, at..at, vec![pair_of(item)]).await?;
            Ok(Output::number(length + 1))
        }
        ListOp::Remove { count, item } => remove(list, item, *count).await.map(Output::number),
        ListOp::Trim { start, stop } => {
            let kept = positions(*start, *stop, length);
            list.splice(Tree::Main, kept.end..length, Vec::new())
                .await?;
            list.splice(Tree::Main, 0..kept.start, Vec::new()).await?;
            Ok(Output::number(list.len()))
        }
    }
}

/// The positions from `start` up to and including `stop`, as far as they exist. A negative index
/// counts from the end.
pub(super) fn positions(start: i64, stop: i64, length: u64) -> Range<u64> {
    let length = i128::from(length);
    let from_front = |index: i64| i128::from(index) + if index < 0 { length } else { 0 };
    let start = from_front(start).clamp(0, length) as u64;
    let end = (from_front(stop) + 1).clamp(0, length) as u64;
    start.min(end)..end
}

/// Takes up to `count` pairs off one end of the main tree, and returns them outermost first.
pub(super) async fn pop(trees: &mut Trees<'_>, end: End, count: u64) -> Result<Vec<Pair>, Error> {
    let range = match end {
        End::Front => 0..count,
        End::Back => trees.len().saturating_sub(count)..trees.len(),
    };
    let mut pairs = trees.slice(Tree::Main, range.clone()).await?;
    trees.splice(Tree::Main, range, Vec::new()).await?;
    if end == End::Back {
        pairs.reverse();
    }
    Ok(pairs)
}

/// Pushes each pair in turn, so the last ends up outermost.
async fn push(list: &mut Trees<'_>, end: End, mut pairs: Vec<Pair>) -> Result<(), Error> {
    let at = match end {
        End::Front => {
            pairs.reverse();
            0
        }
        End::Back => list.len(),
    };
    list.splice(Tree::Main, at..at, pairs).await
}

/// Removes items as [`ListOp::Remove`] describes, and returns how many.
async fn remove(list: &mut Trees<'_>, item: &Bytes, count: i64) -> Result<u64, Error> {
    let limit = if count == 0 {
        u64::MAX
    } else {
        count.unsigned_abs()
    };
    let mut found = find(list, item, limit, End::front_if(count >= 0)).await?;

    // From the back, so that a removal does not shift the positions that are still to go.
    found.sort_unstable();
    for &at in found.iter().rev() {
        list.splice(Tree::Main, at..at + 1, Vec::new()).await?;
    }
    Ok(found.len() as u64)
}

/// The positions of the first `limit` items that equal `item`, searching from one end.
async fn find(
    list: &mut Trees<'_>,
    item: &Bytes,
    limit: u64,
    from: End,
) -> Result<Vec<u64>, Error> {
    let mut found = Vec::new();
    let mut unread = 0..list.len();
    while !unread.is_empty() && (found.len() as u64) < limit {
        let size = SEARCH_CHUNK.min(unread.end - unread.start);
        let chunk = match from {
            End::Front => {
                unread.start += size;
                unread.start - size..unread.start
            }
            End::Back => {
                unread.end -= size;
                unread.end..unread.end + size
            }
        };

        let pairs = list.slice(Tree::Main, chunk.clone()).await?;
        let mut matches: Vec<u64> = chunk
            .zip(pairs)
            .filter(|(_, pair)| pair.value == item)
            .map(|(at, _)| at)
            .collect();
        if from == End::Back {
            matches.reverse();
        }
        found.extend(matches);
    }
    found.truncate(limit.try_into().unwrap_or(usize::MAX));
    Ok(found)
}

/// The position of an item that must exist. A negative index counts from the end.
fn position(index: i64, length: u64) -> Result<u64, Error> {
    let position = if index < 0 {
        length.checked_add_signed(index)
    } else {
        Some(index.unsigned_abs())
    };
    position.filter(|&at| at < length).ok_or_else(|| {
        let code = if length == 0 {
            Code::KeyNotFound
        } else {
            Code::BadRange
        };
        Error::new(
            code,
            format!("there is no item {index} in a list of {length}"),
        )
    })
}

fn pair_of(item: &Bytes) -> Pair {
    Pair {
        key: Bytes::new(),
        value: item.clone(),
    }
}

fn pieces_of(pairs: Vec<Pair>) -> Vec<Piece> {
    let piece_of = |pair: Pair| Piece {
        bytes: pair.value,
        score: None,
    };
    pairs.into_iter().map(piece_of).collect()
}
