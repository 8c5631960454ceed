//! What this node's release can read, and whether its operator lets the cluster use that.

use crate::config::Level;

/// The release that a node runs, as far as an upgrade is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    /// Only the simulator sets a lower one than [`Level::HIGHEST`], to play an older release.
    pub highest_level: Level,
    /// Keeps the cluster at its level, so that nodes can go back to the previous release.
    pub holds_upgrade: bool,
}

impl Release {
    /// The level of a cluster that this node founds. With a hold, the previous release can join it.
    pub fn founding_level(self) -> Level {
        if self.holds_upgrade {
            Level::FIRST
        } else {
            self.highest_level
        }
    }
}

impl Default for Release {
    fn default() -> Self {
        Self {
            highest_level: Level::HIGHEST,
            holds_upgrade: false,
        }
    }
}
