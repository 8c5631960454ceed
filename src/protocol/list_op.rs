//! The operations on a list.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// An index below zero counts from the end, and a `stop` is included.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ListOp {
    /// Gives the items, and the length of the list.
    Range {
        start: i64,
        stop: i64,
    },
    /// Pushes each in turn, and gives the length.
    Push {
        front: bool,
        items: Vec<Bytes>,
    },
    /// Gives the items in the order in which they were taken.
    Pop {
        front: bool,
        count: u64,
    },
    /// Pops one item and pushes it again.
    Rotate {
        from_front: bool,
        to_front: bool,
    },
    Set {
        index: i64,
        item: Bytes,
    },
    /// Beside the first item that equals `pivot`. Gives the length, or no number if there is none.
    Insert {
        before: bool,
        pivot: Bytes,
        item: Bytes,
    },
    /// Removes up to `count` equal items: all for 0, and from the end for less. Gives how many.
    Remove {
        count: i64,
        item: Bytes,
    },
    /// Keeps only these.
    Trim {
        start: i64,
        stop: i64,
    },
}

impl ListOp {
    pub(super) fn is_write(&self) -> bool {
        !matches!(self, Self::Range { .. })
    }

    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Push { items, .. } => items
                .iter()
                .map(|item| item.len() + 8)
                .sum::<usize>()
                .saturating_sub(8),
            Self::Set { item, .. } | Self::Insert { item, .. } => item.len(),
            _ => 0,
        }
    }
}
