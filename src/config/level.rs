//! The cluster's level: the newest format that its nodes may write and send.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A level has the number of its format, for data directories and for the peer protocol alike.
/// `cluster::upgrade` raises it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Level(pub u32);

impl Level {
    /// All that release 1 can read. That release knows nothing of levels, so this one is never
    /// written out: a message without a level has it.
    pub const FIRST: Self = Self(1);
    /// The highest that this release can read.
    pub const HIGHEST: Self = Self(2);

    pub fn is_first(&self) -> bool {
        *self == Self::FIRST
    }
}

impl Default for Level {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
