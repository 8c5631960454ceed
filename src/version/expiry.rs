//! When a version expires.

use serde::{Deserialize, Serialize};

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
}

impl Expiry {
    /// The expiry of a new version.
    pub fn until(until: Option<WallTime>) -> Self {
        Self { serial: 0, until }
    }

    /// The expiry that a new element has only from its namespace. One that its collection is given
    /// takes its place.
    pub fn by_default(until: WallTime) -> Self {
        Self {
            serial: DEFAULT_SERIAL,
            until: Some(until),
        }
    }

    /// The touch that takes a default away. It loses to any touch by a client.
    pub fn without_default() -> Self {
        Self {
            serial: DEFAULT_SERIAL + 1,
            until: None,
        }
    }

    pub fn is_default(self) -> bool {
        self.serial == DEFAULT_SERIAL
    }

    pub fn is_over(self, now: WallTime) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// `until`, with "never" as the latest of all times, so that ends can be compared.
    pub fn end(self) -> WallTime {
        self.until.unwrap_or(WallTime(u64::MAX))
    }

    /// An expiry that wins a merge against this one, and against concurrent touches made before
    /// `now`.
    pub fn touched(self, now: WallTime, until: Option<WallTime>) -> Self {
        Self {
            serial: now.0.max(self.serial.saturating_add(1)),
            until,
        }
    }

    pub(super) fn was_touched(self) -> bool {
        self.serial > 0
    }
}
