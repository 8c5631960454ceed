//! The handle on a sorted set.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use bytes::Bytes;

use super::Client;
use super::sequence::{Sequence, copy, number};
use super::sorted_range::{Order, SortedRange};
use crate::protocol::{CasOp, Decision, Piece, Rule, SortedOp};
use crate::{Code, Error, Ttl, Type};

/// Distinct members in order of score under one key, from [`Client::sorted_set`]. Members with
/// equal scores are in byte order.
///
/// Each change is a conditional write: it needs a majority of the key's replicas, applies entirely
/// or not at all, and no member is popped twice. Reads use the handle's R, as a get does.
///
/// An absent key is an empty set, and a set that becomes empty is deleted. A key of another type gives
/// [`Code::WrongType`]. A score may be infinite, but NaN gives [`Code::NotANumber`]. A member has at
/// most 8 KiB, and one call can write up to 16 MiB and read or remove up to 32 MiB. More gives
/// [`Code::TooLarge`].
///
/// ```no_run
/// # async fn example(client: ringkv::Client) -> Result<(), ringkv::Error> {
/// use ringkv::SortedRange;
///
/// let board = client.sorted_set("scores");
/// board.add([("ada", 3.0), ("bob", 5.0)]).await?;
/// board.increment("ada", 4.0).await?;
///
/// let top_ten = board.reverse_range(SortedRange::all(), ..10).await?;
/// assert_eq!(top_ten[0].member, "ada");
/// assert_eq!(board.count(SortedRange::scores(5.0..)).await?, 2);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct SortedSet(Sequence);

/// A member of a [`SortedSet`], with its score.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScoredMember {
    /// The member's bytes.
    pub member: Bytes,
    /// Its score, which is never NaN.
    pub score: f64,
}

/// When [`SortedSet::add_if`] and [`SortedSet::increment_if`] write a member's score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScoreCondition {
    /// The member is not in the set.
    Absent,
    /// The member is in the set.
    Present,
    /// The member is not in the set, or the new score is higher than its own.
    AbsentOrHigher,
    /// The member is not in the set, or the new score is lower than its own.
    AbsentOrLower,
    /// The member is in the set, and the new score is higher than its own.
    PresentAndHigher,
    /// The member is in the set, and the new score is lower than its own.
    PresentAndLower,
}

impl Client {
    /// A handle on the sorted set at this key. To make it sends no request.
    pub fn sorted_set(&self, key: impl AsRef<[u8]>) -> SortedSet {
        SortedSet(Sequence::new(self, key.as_ref(), Type::SortedSet))
    }
}

impl SortedSet {
    /// The number of members.
    pub async fn len(&self) -> Result<u64, Error> {
        self.count(SortedRange::all()).await
    }

    /// Whether there are no members.
    pub async fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len().await? == 0)
    }

    /// The number of members in a range. They are not read, so the range may be of any size.
    pub async fn count(&self, range: SortedRange) -> Result<u64, Error> {
        self.count_from(range_op(range, Order::Ascending, ..0)?)
            .await
    }

    /// The member's score, or `None` if it is not in the set.
    pub async fn score(&self, member: impl AsRef<[u8]>) -> Result<Option<f64>, Error> {
        Ok(self.scores([member]).await?.pop().flatten())
    }

    /// The score of each member in turn, with `None` for one that is not in the set.
    pub async fn scores(
        &self,
        members: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<Option<f64>>, Error> {
        let members = members.into_iter().map(copy).collect();
        let decision = self.apply(SortedOp::Scores { members }).await?;
        Ok(decision.pieces.iter().map(|piece| piece.score).collect())
    }

    /// How many members come before this one, or `None` if it is not in the set.
    pub async fn rank(&self, member: impl AsRef<[u8]>) -> Result<Option<u64>, Error> {
        let op = SortedOp::Rank {
            member: copy(member),
            reverse: false,
        };
        Ok(number(&self.apply(op).await?))
    }

    /// How many members come after this one, or `None` if it is not in the set.
    pub async fn reverse_rank(&self, member: impl AsRef<[u8]>) -> Result<Option<u64>, Error> {
        let op = SortedOp::Rank {
            member: copy(member),
            reverse: true,
        };
        Ok(number(&self.apply(op).await?))
    }

    /// The members in a range, lowest first. `page` picks among them: `..` is all, and `10..20` is
    /// the second ten.
    pub async fn range(
        &self,
        range: SortedRange,
        page: impl RangeBounds<u64>,
    ) -> Result<Vec<ScoredMember>, Error> {
        let op = range_op(range, Order::Ascending, page)?;
        self.members_from(op).await
    }

    /// As [`SortedSet::range`], highest first. `page` also counts from the highest.
    pub async fn reverse_range(
        &self,
        range: SortedRange,
        page: impl RangeBounds<u64>,
    ) -> Result<Vec<ScoredMember>, Error> {
        let op = range_op(range, Order::Descending, page)?;
        self.members_from(op).await
    }

    /// Adds members, or sets the scores of those that are there. Returns how many were new.
    pub async fn add(
        &self,
        members: impl IntoIterator<Item = (impl AsRef<[u8]>, f64)>,
    ) -> Result<u64, Error> {
        let op = add_op(members, Rule::default())?;
        self.count_from(op).await
    }

    /// As [`SortedSet::add`], but skips each member for which the condition does not hold. Returns
    /// the members that were added or got another score.
    pub async fn add_if(
        &self,
        members: impl IntoIterator<Item = (impl AsRef<[u8]>, f64)>,
        condition: ScoreCondition,
    ) -> Result<Vec<ScoredMember>, Error> {
        let op = add_op(members, condition.rule())?;
        self.members_from(op).await
    }

    /// Adds to a member's score, and returns the sum. An absent member starts at 0.
    ///
    /// After [`Applied::Unknown`](crate::Applied::Unknown), to increment again may count twice.
    pub async fn increment(&self, member: impl AsRef<[u8]>, by: f64) -> Result<f64, Error> {
        let sum = self
            .increment_under(copy(member), by, Rule::default())
            .await?;
        // The default rule allows every change, so there always is a sum.
        Ok(sum.unwrap_or_default())
    }

    /// As [`SortedSet::increment`], but changes nothing and returns `None` if the condition does
    /// not hold.
    pub async fn increment_if(
        &self,
        member: impl AsRef<[u8]>,
        by: f64,
        condition: ScoreCondition,
    ) -> Result<Option<f64>, Error> {
        self.increment_under(copy(member), by, condition.rule())
            .await
    }

    /// Removes members, and returns how many of them were there.
    pub async fn remove(
        &self,
        members: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<u64, Error> {
        let members = members.into_iter().map(copy).collect();
        self.count_from(SortedOp::Remove { members }).await
    }

    /// Removes the members in a range, and returns how many there were.
    pub async fn remove_range(&self, range: SortedRange) -> Result<u64, Error> {
        let extent = range.into_extent(Order::Ascending)?;
        self.count_from(SortedOp::RemoveRange { extent }).await
    }

    /// Takes up to `count` members with the lowest scores, and returns them lowest first.
    ///
    /// After [`Applied::Unknown`](crate::Applied::Unknown), they may be gone without having been
    /// returned.
    pub async fn pop_lowest(&self, count: u64) -> Result<Vec<ScoredMember>, Error> {
        self.members_from(SortedOp::Pop {
            highest: false,
            count,
        })
        .await
    }

    /// As [`SortedSet::pop_lowest`]. If the set is empty it waits for a member, in line with the others who do, and
    /// returns none once the time is up.
    pub async fn pop_lowest_or_wait(
        &self,
        count: u64,
        at_most: Duration,
    ) -> Result<Vec<ScoredMember>, Error> {
        let pop = CasOp::Sorted(SortedOp::Pop {
            highest: false,
            count,
        });
        self.0.pop_or_wait(pop, at_most).await.map(scored_members)
    }

    /// As [`SortedSet::pop_lowest`], from the other end and highest first.
    pub async fn pop_highest(&self, count: u64) -> Result<Vec<ScoredMember>, Error> {
        self.members_from(SortedOp::Pop {
            highest: true,
            count,
        })
        .await
    }

    /// Gives the set a new expiry, which later changes keep unless their client has a TTL of its
    /// own. An empty set gives [`Code::KeyNotFound`].
    pub async fn expire(&self, ttl: impl Into<Ttl>) -> Result<(), Error> {
        self.0.expire(ttl.into()).await
    }

    /// Deletes the sorted set.
    pub async fn clear(&self) -> Result<(), Error> {
        self.0.clear().await
    }

    async fn increment_under(
        &self,
        member: Bytes,
        by: f64,
        rule: Rule,
    ) -> Result<Option<f64>, Error> {
        let by = check_score(by)?;
        let decision = self.apply(SortedOp::Increment { member, by, rule }).await?;
        Ok(decision.pieces.first().and_then(|piece| piece.score))
    }

    async fn count_from(&self, op: SortedOp) -> Result<u64, Error> {
        Ok(number(&self.apply(op).await?).unwrap_or(0))
    }

    async fn members_from(&self, op: SortedOp) -> Result<Vec<ScoredMember>, Error> {
        self.apply(op).await.map(scored_members)
    }

    async fn apply(&self, op: SortedOp) -> Result<Decision, Error> {
        self.0.apply(CasOp::Sorted(op)).await
    }
}

impl ScoreCondition {
    fn rule(self) -> Rule {
        use ScoreCondition::*;
        Rule {
            only_new: self == Absent,
            only_old: matches!(self, Present | PresentAndHigher | PresentAndLower),
            only_higher: matches!(self, AbsentOrHigher | PresentAndHigher),
            only_lower: matches!(self, AbsentOrLower | PresentAndLower),
        }
    }
}

fn add_op(
    members: impl IntoIterator<Item = (impl AsRef<[u8]>, f64)>,
    rule: Rule,
) -> Result<SortedOp, Error> {
    let members = members
        .into_iter()
        .map(|(member, score)| Ok((copy(member), check_score(score)?)))
        .collect::<Result<_, Error>>()?;
    Ok(SortedOp::Add { members, rule })
}

fn range_op(
    range: SortedRange,
    order: Order,
    page: impl RangeBounds<u64>,
) -> Result<SortedOp, Error> {
    let offset = match page.start_bound() {
        Bound::Unbounded => 0,
        Bound::Included(&start) => start,
        Bound::Excluded(start) => start.saturating_add(1),
    };
    let end = match page.end_bound() {
        Bound::Unbounded => u64::MAX,
        Bound::Included(end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
    };
    Ok(SortedOp::Range {
        extent: range.into_extent(order)?,
        reverse: order == Order::Descending,
        offset,
        limit: end.saturating_sub(offset),
    })
}

/// A node refuses NaN only where it would store it. This refuses it whatever the set holds.
fn check_score(score: f64) -> Result<f64, Error> {
    if score.is_nan() {
        return Err(Error::new(Code::NotANumber, "the score is not a number"));
    }
    Ok(score)
}

fn scored_members(decision: Decision) -> Vec<ScoredMember> {
    // Only the answer to `SortedOp::Scores` has members without a score.
    let scored = |piece: Piece| ScoredMember {
        member: piece.bytes,
        score: piece.score.unwrap_or_default(),
    };
    decision.pieces.into_iter().map(scored).collect()
}
