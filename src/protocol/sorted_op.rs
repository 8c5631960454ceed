//! The operations on a sorted set.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum SortedOp {
    /// Gives how many were new, and those that are new or have another score.
    Add {
        members: Vec<(Bytes, f64)>,
        #[serde(default)]
        rule: Rule,
    },
    /// Gives the member with its score, unless the rule forbids the change.
    Increment {
        member: Bytes,
        by: f64,
        #[serde(default)]
        rule: Rule,
    },
    /// Gives how many were there.
    Remove {
        members: Vec<Bytes>,
    },
    RemoveRange {
        extent: Extent,
    },
    Pop {
        highest: bool,
        count: u64,
    },
    /// Gives each member, with no score if it is absent.
    Scores {
        members: Vec<Bytes>,
    },
    /// Gives the member's place, and the member.
    Rank {
        member: Bytes,
        reverse: bool,
    },
    /// Gives the members, and how many the whole extent has.
    Range {
        extent: Extent,
        reverse: bool,
        offset: u64,
        limit: u64,
    },
}

/// Which changes of a score are made.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub only_new: bool,
    pub only_old: bool,
    pub only_higher: bool,
    pub only_lower: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    /// As the indexes of a list, counted in the direction of reading.
    Ranks(i64, i64),
    Scores(Edge<f64>, Edge<f64>),
    /// In order of member, whatever the scores.
    Members(Edge<Bytes>, Edge<Bytes>),
}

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
            members.iter().map(|(member, _)| member.len() + 32).sum()
        } else {
            0
        }
    }
}
