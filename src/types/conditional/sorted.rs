//! The operations on a sorted set, which is two B-trees with the same members.
//!
//! | Tree | Key | Value |
//! |---|---|---|
//! | By score | The score in a form that sorts as bytes, then the member | The score |
//! | By member | The member | The score |

use std::ops::Range;

use bytes::Bytes;

use super::effect::Output;
use super::lists::{End, pop, positions};
use super::tree::Trees;
use crate::protocol::{Edge, Extent, MAX_KEY, Piece, Rule, SortedOp};
use crate::types::limits::check_size;
use crate::version::{Pair, Tree};
use crate::{Code, Error};

const BY_SCORE: Tree = Tree::Main;
const BY_MEMBER: Tree = Tree::ByMember;

/// Some neighbouring members, in one of the two orders.
struct Run {
    tree: Tree,
    positions: Range<u64>,
}

/// A boundary in a tree, relative to the members that have some score or name.
#[derive(Clone, Copy)]
enum Side {
    Before,
    After,
}

/// A score or a member, as the edge of an [`Extent`].
trait Bound {
    const TREE: Tree;

    /// The lowest key that lies beyond the boundary on this side of the value.
    fn key(&self, side: Side) -> Vec<u8>;
}

pub(super) async fn apply(op: &SortedOp, set: &mut Trees<'_>) -> Result<Output, Error> {
    let length = set.len();
    match op {
        SortedOp::Add { members, rule } => {
            let mut changed = Vec::new();
            for (member, score) in members {
                let old = score_of(set, member).await?;
                if is_allowed(*rule, old, *score) && old != Some(*score) {
                    changed.push(change_score(set, member, old, Some(*score)).await?);
                }
            }
            Ok(Output::with_pieces(set.len() - length, changed))
        }
        SortedOp::Increment { member, by, rule } => {
            let old = score_of(set, member).await?;
            let score = old.map_or(*by, |old| old + by);
            let mut output = Output::default();
            if is_allowed(*rule, old, score) {
                output.pieces.push(if old == Some(score) {
                    Piece {
                        bytes: member.clone(),
                        score: old,
                    }
                } else {
                    change_score(set, member, old, Some(score)).await?
                });
            }
            Ok(output)
        }
        SortedOp::Remove { members } => {
            for member in members {
                let old = score_of(set, member).await?;
                change_score(set, member, old, None).await?;
            }
            Ok(Output::number(length - set.len()))
        }
        SortedOp::RemoveRange { extent } => {
            let run = locate(set, extent, End::Front).await?;
            for member in read(set, run).await? {
                change_score(set, &member.bytes, member.score, None).await?;
            }
            Ok(Output::number(length - set.len()))
        }
        SortedOp::Pop { highest, count } => {
            let pairs = pop(set, back_if(*highest), *count).await?;
            let popped = pieces_of(BY_SCORE, pairs);
            for member in &popped {
                put(set, BY_MEMBER, member.bytes.clone(), None).await?;
            }
            Ok(Output::with_pieces(set.len(), popped))
        }
        SortedOp::Scores { members } => {
            let mut scores = Vec::new();
            for member in members {
                scores.push(Piece {
                    bytes: member.clone(),
                    score: score_of(set, member).await?,
                });
            }
            Ok(Output::with_pieces(length, scores))
        }
        SortedOp::Rank { member, reverse } => rank(set, member, back_if(*reverse)).await,
        SortedOp::Range {
            extent,
            reverse,
            offset,
            limit,
        } => range(set, extent, back_if(*reverse), *offset, *limit).await,
    }
}

fn back_if(is_back: bool) -> End {
    if is_back { End::Back } else { End::Front }
}

/// A new score that is not a number passes, so that it is refused later with the right error.
fn is_allowed(rule: Rule, old: Option<f64>, new: f64) -> bool {
    let Some(old) = old else {
        return !rule.only_old;
    };
    let is_forbidden =
        rule.only_new || (rule.only_higher && new <= old) || (rule.only_lower && new >= old);
    !is_forbidden
}

/// A member's rank, counted from one end, and its score.
async fn rank(set: &mut Trees<'_>, member: &Bytes, from: End) -> Result<Output, Error> {
    let Some(score) = score_of(set, member).await? else {
        return Ok(Output::default());
    };
    let position = set
        .seek(BY_SCORE, &score_key(score, member))
        .await?
        .position;
    let rank = match from {
        End::Front => position,
        End::Back => set.len() - 1 - position,
    };
    let piece = Piece {
        bytes: member.clone(),
        score: Some(score),
    };
    Ok(Output::with_pieces(rank, vec![piece]))
}

/// Up to `limit` members of an extent, from `offset` on, and the size of the whole extent.
async fn range(
    set: &mut Trees<'_>,
    extent: &Extent,
    from: End,
    offset: u64,
    limit: u64,
) -> Result<Output, Error> {
    let Run {
        tree,
        positions: all,
    } = locate(set, extent, from).await?;
    let size = all.end - all.start;
    let near = size.min(offset);
    let far = size.min(offset.saturating_add(limit));
    let positions = match from {
        End::Front => all.start + near..all.start + far,
        End::Back => all.end - far..all.end - near,
    };

    let mut members = read(set, Run { tree, positions }).await?;
    if from == End::Back {
        members.reverse();
    }
    Ok(Output::with_pieces(size, members))
}

/// Finds an extent's members. Ranks count `from` that end.
async fn locate(set: &mut Trees<'_>, extent: &Extent, from: End) -> Result<Run, Error> {
    match extent {
        Extent::Ranks(start, stop) => {
            let length = set.len();
            let ranks = positions(*start, *stop, length);
            let positions = match from {
                End::Front => ranks,
                End::Back => length - ranks.end..length - ranks.start,
            };
            Ok(Run {
                tree: BY_SCORE,
                positions,
            })
        }
        Extent::Scores(low, high) if low.is_nan() || high.is_nan() => Err(Error::new(
            Code::NotANumber,
            "a bound of the scores is not a number",
        )),
        Extent::Scores(low, high) => locate_between(set, low, high).await,
        Extent::Members(low, high) => locate_between(set, low, high).await,
    }
}

async fn locate_between<T: Bound>(
    set: &mut Trees<'_>,
    low: &Edge<T>,
    high: &Edge<T>,
) -> Result<Run, Error> {
    let start = match low {
        Edge::Lowest => 0,
        Edge::Including(value) => boundary(set, value, Side::Before).await?,
        Edge::Excluding(value) => boundary(set, value, Side::After).await?,
        Edge::Highest => set.len(),
    };
    let end = match high {
        Edge::Lowest => 0,
        Edge::Including(value) => boundary(set, value, Side::After).await?,
        Edge::Excluding(value) => boundary(set, value, Side::Before).await?,
        Edge::Highest => set.len(),
    };
    Ok(Run {
        tree: T::TREE,
        positions: start.min(end)..end,
    })
}

async fn boundary<T: Bound>(set: &mut Trees<'_>, value: &T, side: Side) -> Result<u64, Error> {
    Ok(set.seek(T::TREE, &value.key(side)).await?.position)
}

impl Bound for f64 {
    const TREE: Tree = BY_SCORE;

    fn key(&self, side: Side) -> Vec<u8> {
        let bits = match side {
            Side::Before => sortable_bits(*self),
            Side::After => sortable_bits(*self).saturating_add(1),
        };
        bits.to_be_bytes().to_vec()
    }
}

impl Bound for Bytes {
    const TREE: Tree = BY_MEMBER;

    fn key(&self, side: Side) -> Vec<u8> {
        match side {
            Side::Before => self.to_vec(),
            Side::After => [&self[..], &[0]].concat(),
        }
    }
}

async fn read(set: &mut Trees<'_>, run: Run) -> Result<Vec<Piece>, Error> {
    let pairs = set.slice(run.tree, run.positions).await?;
    Ok(pieces_of(run.tree, pairs))
}

async fn score_of(set: &mut Trees<'_>, member: &[u8]) -> Result<Option<f64>, Error> {
    let found = set.seek(BY_MEMBER, member).await?;
    Ok(found.value.and_then(|score| decode_score(&score)))
}

/// Changes a member in both trees. An `old` of `None` adds it, and a `new` of `None` removes it.
async fn change_score(
    set: &mut Trees<'_>,
    member: &Bytes,
    old: Option<f64>,
    new: Option<f64>,
) -> Result<Piece, Error> {
    if let Some(old) = old {
        put(set, BY_SCORE, score_key(old, member), None).await?;
    }
    if let Some(score) = new {
        check_size("member", member.len(), MAX_KEY)?;
        if score.is_nan() {
            return Err(Error::new(
                Code::NotANumber,
                "the score would not be a number",
            ));
        }
        put(set, BY_SCORE, score_key(score, member), new).await?;
    }
    put(set, BY_MEMBER, member.clone(), new).await?;
    Ok(Piece {
        bytes: member.clone(),
        score: new,
    })
}

/// Sets a key's score in one tree, or removes the key for `None`.
async fn put(set: &mut Trees<'_>, tree: Tree, key: Bytes, score: Option<f64>) -> Result<(), Error> {
    let value = score.map(|score| Bytes::copy_from_slice(&score.to_be_bytes()));
    set.put(tree, key, value).await.map(drop)
}

fn pieces_of(tree: Tree, pairs: Vec<Pair>) -> Vec<Piece> {
    let member_offset = if tree == BY_SCORE {
        size_of::<u64>()
    } else {
        0
    };
    let piece_of = |Pair { key, value }| Piece {
        bytes: key.slice(member_offset.min(key.len())..),
        score: decode_score(&value),
    };
    pairs.into_iter().map(piece_of).collect()
}

fn decode_score(bytes: &[u8]) -> Option<f64> {
    bytes.first_chunk().map(|bytes| f64::from_be_bytes(*bytes))
}

fn score_key(score: f64, member: &[u8]) -> Bytes {
    [&sortable_bits(score).to_be_bytes(), member]
        .concat()
        .into()
}

/// An integer that sorts as the score does.
fn sortable_bits(score: f64) -> u64 {
    const SIGN: u64 = 1 << 63;
    // Adding zero turns -0.0 into 0.0, so that the two sort as one.
    let bits = (score + 0.0).to_bits();
    if bits & SIGN == 0 { bits | SIGN } else { !bits }
}
