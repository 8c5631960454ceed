//! Ranges of a sorted set.

use std::ops::{Bound, RangeBounds};

use super::sequence::{Positions, copy};
use crate::protocol::{Edge, Extent};
use crate::{Code, Error};

/// Which members of a [`SortedSet`](crate::SortedSet) to read, count or remove.
///
/// It selects the same members in either direction of reading. A range whose start lies above its
/// end is empty.
#[derive(Clone, Debug)]
pub struct SortedRange(Extent);

/// The order in which a range is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Ascending,
    Descending,
}

impl SortedRange {
    /// Every member, in order of score.
    pub fn all() -> Self {
        Self::ranks(..)
    }

    /// The members with these ranks. The lowest score has rank 0, and negative ranks count from the
    /// highest: `-3..` is the top three.
    pub fn ranks(ranks: impl RangeBounds<i64>) -> Self {
        let Positions { start, stop } = Positions::of(ranks);
        Self(Extent::Ranks(start, stop))
    }

    /// The members with these scores. A request with a bound that is NaN fails with
    /// [`Code::NotANumber`].
    pub fn scores(scores: impl RangeBounds<f64>) -> Self {
        let low = edge(scores.start_bound().cloned(), Edge::Lowest);
        let high = edge(scores.end_bound().cloned(), Edge::Highest);
        Self(Extent::Scores(low, high))
    }

    /// The members whose bytes lie in this range. They are read in byte order, whatever their
    /// scores.
    pub fn members<M: AsRef<[u8]>>(members: impl RangeBounds<M>) -> Self {
        let low = edge(members.start_bound().map(copy), Edge::Lowest);
        let high = edge(members.end_bound().map(copy), Edge::Highest);
        Self(Extent::Members(low, high))
    }

    /// The range as the protocol has it, which counts ranks in the direction of reading.
    pub(super) fn into_extent(self, order: Order) -> Result<Extent, Error> {
        match self.0 {
            Extent::Ranks(start, stop) if order == Order::Descending => {
                let Positions { start, stop } = Positions { start, stop }.mirrored();
                Ok(Extent::Ranks(start, stop))
            }
            Extent::Scores(low, high) if low.is_nan() || high.is_nan() => Err(Error::new(
                Code::NotANumber,
                "a bound of the range of scores is not a number",
            )),
            extent => Ok(extent),
        }
    }
}

fn edge<T>(bound: Bound<T>, unbounded: Edge<T>) -> Edge<T> {
    match bound {
        Bound::Included(value) => Edge::Including(value),
        Bound::Excluded(value) => Edge::Excluding(value),
        Bound::Unbounded => unbounded,
    }
}
