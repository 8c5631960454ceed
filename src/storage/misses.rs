//! What a read needed and did not find in memory.

use std::ops::Range;

use bytes::Bytes;

use super::area::{Areas, StagingArea};
use super::direction::Direction;

/// What must be loaded before some work can succeed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Misses(pub(super) Vec<Miss>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Miss {
    Key(StagingArea, Bytes),
    Range(RangeMiss),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct RangeMiss {
    pub areas: Areas,
    pub keys: Range<Bytes>,
    pub direction: Direction,
    pub amount: Amount,
}

/// A load of a range ends with the entry that reaches either figure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub entries: usize,
    pub bytes: usize,
}

impl Amount {
    const MAX_FIRST_ENTRIES: usize = 1025;
    const FIRST_BYTES: usize = 1 << 20;

    /// What to load for a scan that `expected` so many entries, and has come this far. It grows, so
    /// that a long scan is begun again only a few times.
    pub fn next(self, expected: usize) -> Self {
        Self {
            entries: (3 * self.entries).max(expected.clamp(1, Self::MAX_FIRST_ENTRIES)),
            bytes: self.bytes.max(Self::FIRST_BYTES),
        }
    }
}
