//! Lists: one tree, read and changed by position.

use std::ops::Range;

use bytes::Bytes;

use super::output::Yield;
use super::tree::{Pair, Trees};
use crate::protocol::{ListOp, Piece};
use crate::{Code, Error};

/// How many items a search reads at a time.
const SEARCHED_AT_ONCE: u64 = 16;

impl ListOp {
    pub(super) async fn apply(&self, list: &mut Trees<'_>) -> Result<Yield, Error> {
        let length = list.len();
        Ok(match self {
            Self::Range { start, stop } => Yield {
                pieces: pieces(list.slice(0, positions(*start, *stop, length)).await?),
                ..Yield::number(length)
            },
            Self::Push { front, items } => {
                push(list, *front, items.iter().map(pair).collect()).await?;
                Yield::number(list.len())
            }
            Self::Pop { front, count } => Yield {
                pieces: pieces(pop(list, *front, *count).await?),
                ..Yield::number(list.len())
            },
            Self::Rotate {
                from_front,
                to_front,
            } => {
                let moved = pop(list, *from_front, 1).await?;
                push(list, *to_front, moved.clone()).await?;
                Yield {
                    pieces: pieces(moved),
                    ..Yield::number(length)
                }
            }
            Self::Set { index, item } => {
                let at = u64::try_from(*index)
                    .ok()
                    .or_else(|| length.checked_add_signed(*index))
                    .filter(|&at| at < length);
                let code = if length == 0 {
                    Code::KeyNotFound
                } else {
                    Code::BadRange
                };
                let at = at.ok_or_else(|| {
                    Error::new(
                        code,
                        format!("there is no item {index} in a list of {length}"),
                    )
                })?;
                list.splice(0, at..at + 1, vec![pair(item)]).await?;
                Yield::number(length)
            }
            Self::Insert {
                before,
                pivot,
                item,
            } => {
                let Some(at) = find(list, pivot, 1, false).await?.pop() else {
                    return Ok(Yield::default());
                };
                let at = at + u64::from(!before);
                list.splice(0, at..at, vec![pair(item)]).await?;
                Yield::number(length + 1)
            }
            Self::Remove { count, item } => {
                let most = if *count == 0 {
                    u64::MAX
                } else {
                    count.unsigned_abs()
                };
                let mut found = find(list, item, most, *count < 0).await?;
                found.sort_unstable();
                for &at in found.iter().rev() {
                    list.splice(0, at..at + 1, Vec::new()).await?;
                }
                Yield::number(found.len() as u64)
            }
            Self::Trim { start, stop } => {
                let kept = positions(*start, *stop, length);
                list.splice(0, kept.end..length, Vec::new()).await?;
                list.splice(0, 0..kept.start, Vec::new()).await?;
                Yield::number(list.len())
            }
        })
    }
}

pub(super) fn positions(start: i64, stop: i64, length: u64) -> Range<u64> {
    let from_start = |index: i64| i128::from(index) + if index < 0 { length.into() } else { 0 };
    let [start, end] =
        [from_start(start), from_start(stop) + 1].map(|at| at.clamp(0, length.into()) as u64);
    start.min(end)..end
}

async fn push(list: &mut Trees<'_>, front: bool, mut pairs: Vec<Pair>) -> Result<(), Error> {
    let at = if front { 0 } else { list.len() };
    if front {
        pairs.reverse();
    }
    list.splice(0, at..at, pairs).await
}

/// Takes pairs off one end of the first tree.
pub(super) async fn pop(list: &mut Trees<'_>, front: bool, count: u64) -> Result<Vec<Pair>, Error> {
    let range = if front {
        0..count
    } else {
        list.len().saturating_sub(count)..list.len()
    };
    let mut pairs = list.slice(0, range.clone()).await?;
    list.splice(0, range, Vec::new()).await?;
    if !front {
        pairs.reverse();
    }
    Ok(pairs)
}

async fn find(
    list: &mut Trees<'_>,
    item: &Bytes,
    most: u64,
    from_end: bool,
) -> Result<Vec<u64>, Error> {
    let (mut found, mut rest) = (Vec::new(), 0..list.len());
    while !rest.is_empty() && (found.len() as u64) < most {
        let size = SEARCHED_AT_ONCE.min(rest.end - rest.start);
        let part = if from_end {
            rest.end - size..rest.end
        } else {
            rest.start..rest.start + size
        };
        rest = if from_end {
            rest.start..part.start
        } else {
            part.end..rest.end
        };
        let pairs = list.slice(0, part.clone()).await?;
        let mut equal: Vec<u64> = part
            .zip(pairs)
            .filter(|(_, pair)| pair.1 == item)
            .map(|(at, _)| at)
            .collect();
        if from_end {
            equal.reverse();
        }
        found.extend(equal);
    }
    found.truncate(most.try_into().unwrap_or(usize::MAX));
    Ok(found)
}

fn pair(item: &Bytes) -> Pair {
    (Bytes::new(), item.clone())
}

fn pieces(pairs: Vec<Pair>) -> Vec<Piece> {
    pairs
        .into_iter()
        .map(|(_, bytes)| Piece { bytes, score: None })
        .collect()
}
