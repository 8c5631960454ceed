//! When a version expires.

use serde::{Deserialize, Serialize};

use super::defaults::is_default;
use crate::protocol::WallTime;

/// The serial of a default expiry. Any touch has a higher one.
const DEFAULT_SERIAL: u64 = 1;

/// The one part of a version that can change. A *touch* replaces it without minting a dot, and a
/// merge keeps the greater of two, which is the later touch.
///
/// The time is absolute, so its passing never makes replicas differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Expiry {
    /// Orders the touches of one version. Zero if it was never touched and is no default.
    pub serial: u64,
    /// `None` for a version that never expires.
    pub until: Option<WallTime>,
    /// How often the version has been freed or restored. It is odd while the bytes are gone. Level 1
    /// has only zero.
    #[serde(default, skip_serializing_if = "is_default")]
    pub turns: u32,
}

impl Expiry {
    /// The expiry of a new version.
    pub fn until(until: Option<WallTime>) -> Self {
        Self {
            serial: 0,
            until,
            turns: 0,
        }
    }

    /// The expiry that a new element has only from its namespace. One that its collection is given
    /// takes its place.
    pub fn by_default(until: WallTime) -> Self {
        Self {
            serial: DEFAULT_SERIAL,
            until: Some(until),
            turns: 0,
        }
    }

    /// The touch that takes a default away. It loses to any touch by a client.
    pub fn without_default() -> Self {
        Self {
            serial: DEFAULT_SERIAL + 1,
            until: None,
            turns: 0,
        }
    }

    pub fn is_default(self) -> bool {
        self.serial == DEFAULT_SERIAL
    }

    /// Whether readers must take the version for expired.
    pub fn is_over(self, now: WallTime) -> bool {
        self.has_passed(now) || self.is_freed()
    }

    pub fn is_freed(self) -> bool {
        self.turns % 2 == 1
    }

    /// Whether its own time is up, whatever another node has made of that.
    pub fn has_passed(self, now: WallTime) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// `until`, with "never" as the latest of all times, so that ends can be compared.
    pub fn end(self) -> WallTime {
        if self.is_freed() {
            return WallTime(0);
        }
        self.until.unwrap_or(WallTime(u64::MAX))
    }

    /// An expiry that wins a merge against this one, and against concurrent touches made before
    /// `now`.
    pub fn touched(self, now: WallTime, until: Option<WallTime>) -> Self {
        Self {
            serial: now.0.max(self.serial.saturating_add(1)),
            until,
            turns: 0,
        }
    }

    /// The expiry after the version is freed or restored. Any touch wins over it.
    pub(super) fn turned(self) -> Self {
        Self {
            turns: self.turns.wrapping_add(1),
            ..self
        }
    }

    /// Whether it may differ from the one that the version was minted with.
    pub(super) fn has_changed(self) -> bool {
        self.serial > 0 || self.turns > 0
    }
}
