//! The epochs by which tombstones are reaped.

use serde::{Deserialize, Serialize};

/// One pass of anti-entropy over the whole cluster. It ends only when every member has completed
/// it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct GcEpoch(pub u64);

impl GcEpoch {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// While `self` is the current epoch, a dead clock entry may be forgotten if it last changed
    /// before the horizon.
    ///
    /// A delete made in epoch G reaches every replica during G+1. Until then a replica can still
    /// send the deleted version, in a message fenced with G+1. The end of G+2 proves that every
    /// node refuses such messages, so the entry can go in G+3.
    pub fn horizon(self) -> Self {
        Self(self.0.saturating_sub(2))
    }

    /// The first epoch whose horizon lies after this one. By then, a write of this epoch is on
    /// every replica or on none, and in no message.
    pub fn spread_by(self) -> Self {
        Self(self.0.saturating_add(3))
    }
}
