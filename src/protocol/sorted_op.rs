//! The operations on a sorted set.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// What is stored for a member besides its bytes.
const MEMBER_OVERHEAD: usize = 32;

/// An operation on a sorted set.
///
/// Members are returned in the `pieces` of the [`Decision`](super::Decision), and a count or rank
/// in its `number`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum SortedOp {
    /// Sets scores. Returns how many members were new, and the members that are new or changed.
    Add {
        members: Vec<(Bytes, f64)>,
        #[serde(default)]
        rule: Rule,
    },
    /// Adds to a score. Returns the member with its new score, unless the rule forbids the change.
    Increment {
        member: Bytes,
        by: f64,
        #[serde(default)]
        rule: Rule,
    },
    /// Returns how many of the members were there.
    Remove { members: Vec<Bytes> },
    /// Returns how many members were removed.
    RemoveRange { extent: Extent },
    /// Returns the members in the order in which they were taken, and how many are left.
    Pop { highest: bool, count: u64 },
    /// Returns each member, with no score if it is absent.
    Scores { members: Vec<Bytes> },
    /// Returns the member with its score and its rank, or nothing if it is absent.
    Rank { member: Bytes, reverse: bool },
    /// Returns up to `limit` members from `offset` on, and how many the entire extent has.
    Range {
        extent: Extent,
        reverse: bool,
        offset: u64,
        limit: u64,
    },
}

/// Which changes of a score are made. The default allows all.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// Changes no existing member.
    pub only_new: bool,
    /// Adds no member.
    pub only_old: bool,
    /// Changes an existing score only to raise it.
    pub only_higher: bool,
    /// Changes an existing score only to lower it.
    pub only_lower: bool,
}

/// A range of a sorted set, from its lower bound to its upper.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    /// The first and last rank, as the indexes of a list. They are counted in the direction of
    /// reading.
    Ranks(i64, i64),
    Scores(Edge<f64>, Edge<f64>),
    /// In order of member, whatever the scores.
    Members(Edge<Bytes>, Edge<Bytes>),
}

/// One bound of an [`Extent`]. `Lowest` and `Highest` lie beyond every member.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge<T> {
    Lowest,
    Including(T),
    Excluding(T),
    Highest,
}

impl SortedOp {
    pub(super) fn is_write(&self) -> bool {
        !matches!(
            self,
            Self::Scores { .. } | Self::Rank { .. } | Self::Range { .. }
        )
    }

    pub(super) fn weight(&self) -> usize {
        if let Self::Add { members, .. } = self {
            members
                .iter()
                .map(|(member, _)| member.len() + MEMBER_OVERHEAD)
                .sum()
        } else {
            0
        }
    }
}

impl Edge<f64> {
    pub(crate) fn is_nan(&self) -> bool {
        matches!(self, Self::Including(score) | Self::Excluding(score) if score.is_nan())
    }
}
