//! What a full disk still takes.
//!
//! To free data takes room at first: a pop is a proposal before it is a shorter list, and a join
//! ends only when the old replicas have evened out their differences. So a full disk grants an
//! *overdraft*. Every change counts toward it by the bytes that it adds or removes, and one that
//! adds is refused once the overdraft has reached the share of its [`Priority`]. Repair therefore
//! cannot take what a pop needs, and nothing can take more than the limit.
//!
//! The count starts afresh with each process. The limit follows the free space, so restarts cannot
//! use that up either.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::disk::DiskError;

/// How much of a full disk's overdraft a change may use, from none to all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Priority {
    /// New data, which a full disk refuses.
    #[default]
    Ordinary,
    /// Catching up on missed writes, without which no tombstone is reaped.
    AntiEntropy,
    /// Moving data for a ring change, which may be what frees the disk.
    Transfer,
    /// What neither adds data nor frees any, such as a promise or an expiry.
    Bookkeeping,
    /// What a request that frees data needs to be stored.
    Freeing,
    /// What is never refused, since it cannot pile up: deletions in existing records, and reaping.
    Always,
}

/// What a change does to the size of the stored data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth {
    /// Below zero if the data shrinks.
    pub bytes: i64,
    pub priority: Priority,
}

/// By how many bytes the data has grown since it was smallest on a full disk.
#[derive(Default)]
pub(super) struct Overdraft(AtomicU64);

impl Priority {
    pub fn is_ordinary(&self) -> bool {
        *self == Self::Ordinary
    }

    fn share_of(self, limit: u64) -> u64 {
        match self {
            Self::Ordinary => 0,
            Self::AntiEntropy => limit / 4,
            Self::Transfer => limit / 2,
            Self::Bookkeeping => limit / 4 * 3,
            Self::Freeing => limit,
            Self::Always => u64::MAX,
        }
    }
}

impl Overdraft {
    /// Counts a change, or refuses it. The last one that a share admits may overshoot it, or else a
    /// long value could never be given an expiry.
    pub fn draw(&self, growth: Growth, limit: u64) -> Result<(), DiskError> {
        let Growth { bytes, priority } = growth;
        let drawn = self.0.fetch_update(Relaxed, Relaxed, |used| {
            let fits = bytes <= 0 || used < priority.share_of(limit);
            (fits && !priority.is_ordinary()).then(|| used.saturating_add_signed(bytes))
        });
        drawn.map(drop).or(Err(DiskError::Full))
    }

    pub fn clear(&self) {
        self.0.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_priority_stops_at_its_share_and_leaves_the_rest() {
        let overdraft = Overdraft::default();
        let draw = |priority, bytes| overdraft.draw(Growth { bytes, priority }, 1000).is_ok();
        let taken = |priority| (0..1000).filter(|_| draw(priority, 10)).count() * 10;
        assert_eq!(taken(Priority::Ordinary), 0);
        assert_eq!(taken(Priority::AntiEntropy), 250);
        assert_eq!(taken(Priority::Transfer), 250);
        assert_eq!(taken(Priority::Bookkeeping), 250);
        assert_eq!(taken(Priority::Freeing), 250);

        assert!(!draw(Priority::Ordinary, -1));
        assert!(draw(Priority::AntiEntropy, -100));
        assert_eq!(taken(Priority::Bookkeeping), 0);
        assert_eq!(taken(Priority::Freeing), 100);

        // What is freed beyond the overdraft is kept, so that the disk comes to have room.
        assert!(draw(Priority::Always, -1_000_000));
        assert_eq!(taken(Priority::Freeing), 1000);
    }
}
