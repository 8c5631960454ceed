//! The operations on a list.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// What is stored for an item besides its bytes.
const ITEM_OVERHEAD: usize = 8;

/// An operation on a list. An index below zero counts from the end, and a `stop` is included.
///
/// Items are returned in the `pieces` of the [`Decision`](super::Decision), and a length or count
/// in its `number`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ListOp {
    /// Returns the items, and the length of the list.
    Range { start: i64, stop: i64 },
    /// Pushes each item in turn, and returns the new length.
    Push { front: bool, items: Vec<Bytes> },
    /// Returns the items in the order in which they were taken.
    Pop { front: bool, count: u64 },
    /// Pops one item, pushes it again, and returns it.
    Rotate { from_front: bool, to_front: bool },
    /// Replaces the item at `index`, which must exist.
    Set { index: i64, item: Bytes },
    /// Inserts beside the first item that equals `pivot`. Returns the new length, or no number if
    /// the pivot is not found.
    Insert {
        before: bool,
        pivot: Bytes,
        item: Bytes,
    },
    /// Removes items that equal `item`, and returns how many: the first `count` if that is
    /// positive, the last `-count` if it is negative, and all if it is 0.
    Remove { count: i64, item: Bytes },
    /// Keeps only the items in this range, and returns the new length.
    Trim { start: i64, stop: i64 },
}

impl ListOp {
    pub(super) fn is_write(&self) -> bool {
        !matches!(self, Self::Range { .. })
    }

    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Push { items, .. } => {
                let bytes: usize = items.iter().map(|item| item.len() + ITEM_OVERHEAD).sum();
                // The first item has no overhead, so that it may be as large as a value.
                bytes.saturating_sub(ITEM_OVERHEAD)
            }
            Self::Set { item, .. } | Self::Insert { item, .. } => item.len(),
            _ => 0,
        }
    }
}
