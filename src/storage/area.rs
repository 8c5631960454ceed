//! Which staging area a key or a range belongs to.

use crate::protocol::Partition;

const DATA_AREAS: usize = 16;

/// One of several staging areas. Each has its own lock, so that threads seldom contend. A key must
/// always be read and written through the same area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StagingArea(pub(super) usize);

/// The areas through which the keys of a range are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Areas {
    One(StagingArea),
    /// Every area that holds records.
    All,
}

impl StagingArea {
    pub(super) const COUNT: usize = DATA_AREAS + 2;
    /// The area of node metadata. A commit drains it after those of records, so metadata that was staged before a
    /// record is never committed after that record.
    pub(super) const METADATA: Self = Self(DATA_AREAS);
    /// The area of the change logs, of which the same holds.
    pub const CHANGE_LOGS: Self = Self(DATA_AREAS + 1);

    pub fn of(partition: Partition) -> Self {
        Self(usize::from(partition.0) % DATA_AREAS)
    }
}

impl Areas {
    pub(super) fn iter(self) -> impl Iterator<Item = StagingArea> {
        let numbers = match self {
            Self::One(area) => area.0..area.0 + 1,
            Self::All => 0..DATA_AREAS,
        };
        numbers.map(StagingArea)
    }

    /// A load of the range is held in each, so any will do to find it.
    pub(super) fn first(self) -> StagingArea {
        match self {
            Self::One(area) => area,
            Self::All => StagingArea(0),
        }
    }
}
