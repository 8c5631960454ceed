//! Sorted sets: one tree in order of score, and one in order of member.

use std::ops::Range;

use bytes::Bytes;

use super::lists::{pop, positions};
use super::output::Yield;
use super::tree::{Pair, Trees};
use crate::protocol::{Edge, Extent, MAX_KEY, Piece, Rule, SortedOp};
use crate::types::key::check_size;
use crate::{Code, Error};

const BY_SCORE: usize = 0;
const BY_MEMBER: usize = 1;

impl SortedOp {
    pub(super) async fn apply(&self, set: &mut Trees<'_>) -> Result<Yield, Error> {
        let (length, mut pieces) = (set.len(), Vec::new());
        let number = match self {
            Self::Add { members, rule } => {
                for (member, score) in members {
                    let old = score_of(set, member).await?;
                    if rule.allows(old, *score) && old != Some(*score) {
                        pieces.push(rescore(set, member, old, Some(*score)).await?);
                    }
                }
                Some(set.len() - length)
            }
            Self::Increment { member, by, rule } => {
                let old = score_of(set, member).await?;
                let score = old.map_or(*by, |old| old + by);
                if rule.allows(old, score) {
                    pieces.push(rescore(set, member, old, Some(score)).await?);
                }
                None
            }
            Self::Remove { members } => {
                for member in members {
                    let old = score_of(set, member).await?;
                    rescore(set, member, old, None).await?;
                }
                Some(length - set.len())
            }
            Self::RemoveRange { extent } => {
                let (tree, range) = extent.positions(set, false).await?;
                for doomed in set
                    .slice(tree, range)
                    .await?
                    .into_iter()
                    .map(|pair| piece(tree, pair))
                {
                    rescore(set, &doomed.bytes, doomed.score, None).await?;
                }
                Some(length - set.len())
            }
            Self::Pop { highest, count } => {
                pieces = pop(set, !highest, *count)
                    .await?
                    .into_iter()
                    .map(|pair| piece(BY_SCORE, pair))
                    .collect();
                for popped in &pieces {
                    put(set, BY_MEMBER, popped.bytes.clone(), None).await?;
                }
                Some(set.len())
            }
            Self::Scores { members } => {
                for member in members {
                    pieces.push(Piece {
                        bytes: member.clone(),
                        score: score_of(set, member).await?,
                    });
                }
                Some(length)
            }
            Self::Rank { member, reverse } => {
                let Some(score) = score_of(set, member).await? else {
                    return Ok(Yield::default());
                };
                pieces.push(Piece {
                    bytes: member.clone(),
                    score: Some(score),
                });
                let (rank, _) = set.seek(BY_SCORE, &score_key(score, member)).await?;
                Some(if *reverse { length - 1 - rank } else { rank })
            }
            Self::Range {
                extent,
                reverse,
                offset,
                limit,
            } => {
                let (tree, all) = extent.positions(set, *reverse).await?;
                let size = all.end - all.start;
                let (near, far) = (size.min(*offset), size.min(offset.saturating_add(*limit)));
                let range = if *reverse {
                    all.end - far..all.end - near
                } else {
                    all.start + near..all.start + far
                };
                pieces = set
                    .slice(tree, range)
                    .await?
                    .into_iter()
                    .map(|pair| piece(tree, pair))
                    .collect();
                if *reverse {
                    pieces.reverse();
                }
                Some(size)
            }
        };
        Ok(Yield {
            number: number.map(|number| number as i64),
            pieces,
        })
    }
}

impl Rule {
    /// A score that is not a number passes, to be refused with its reason.
    fn allows(self, old: Option<f64>, new: f64) -> bool {
        old.map_or(!self.only_old, |old| {
            !(self.only_new || self.only_higher && new <= old || self.only_lower && new >= old)
        })
    }
}

impl Extent {
    async fn positions(
        &self,
        set: &mut Trees<'_>,
        reverse: bool,
    ) -> Result<(usize, Range<u64>), Error> {
        let length = set.len();
        let (tree, start, end) = match self {
            Self::Ranks(start, stop) => {
                let range = positions(*start, *stop, length);
                return Ok((
                    BY_SCORE,
                    if reverse {
                        length - range.end..length - range.start
                    } else {
                        range
                    },
                ));
            }
            Self::Scores(low, high) => {
                let key = |score: &f64, is_past: bool| {
                    (ordered(*score).saturating_add(is_past.into()))
                        .to_be_bytes()
                        .to_vec()
                };
                (
                    BY_SCORE,
                    low.position(set, BY_SCORE, false, key).await?,
                    high.position(set, BY_SCORE, true, key).await?,
                )
            }
            Self::Members(low, high) => {
                let key = |member: &Bytes, is_past: bool| [member, &[0][..is_past.into()]].concat();
                (
                    BY_MEMBER,
                    low.position(set, BY_MEMBER, false, key).await?,
                    high.position(set, BY_MEMBER, true, key).await?,
                )
            }
        };
        Ok((tree, start.min(end)..end))
    }
}

impl<T> Edge<T> {
    /// `key` gives the first key at a value, or the first past it.
    async fn position(
        &self,
        set: &mut Trees<'_>,
        tree: usize,
        is_end: bool,
        key: fn(&T, bool) -> Vec<u8>,
    ) -> Result<u64, Error> {
        Ok(match self {
            Self::Lowest => 0,
            Self::Highest => set.len(),
            Self::Including(value) => set.seek(tree, &key(value, is_end)).await?.0,
            Self::Excluding(value) => set.seek(tree, &key(value, !is_end)).await?.0,
        })
    }
}

async fn score_of(set: &mut Trees<'_>, member: &[u8]) -> Result<Option<f64>, Error> {
    Ok(set
        .seek(BY_MEMBER, member)
        .await?
        .1
        .and_then(|score| read_score(&score)))
}

async fn rescore(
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

/// Sets a key's score, or removes the key.
async fn put(
    set: &mut Trees<'_>,
    tree: usize,
    key: Bytes,
    score: Option<f64>,
) -> Result<(), Error> {
    let (at, old) = set.seek(tree, &key).await?;
    let pair = score.map(|score| (key, Bytes::copy_from_slice(&score.to_be_bytes())));
    set.splice(
        tree,
        at..at + u64::from(old.is_some()),
        Vec::from_iter(pair),
    )
    .await
}

fn piece(tree: usize, (key, score): Pair) -> Piece {
    Piece {
        bytes: if tree == BY_SCORE {
            key.slice(size_of::<u64>().min(key.len())..)
        } else {
            key
        },
        score: read_score(&score),
    }
}

fn read_score(bytes: &[u8]) -> Option<f64> {
    bytes.first_chunk().map(|bytes| f64::from_be_bytes(*bytes))
}

fn score_key(score: f64, member: &[u8]) -> Bytes {
    [&ordered(score).to_be_bytes(), member].concat().into()
}

/// A number that sorts as the score does, with the two zeros as one.
fn ordered(score: f64) -> u64 {
    let bits = (score + 0.0).to_bits();
    if bits >> 63 == 1 {
        !bits
    } else {
        bits | 1 << 63
    }
}
