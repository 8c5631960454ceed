//! Wall-clock time and durations, as they are stored and sent.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Microseconds since the Unix epoch on some node's wall clock, which may be wrong and may jump.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct WallTime(pub u64);

impl WallTime {
    /// What a node reads until it has learnt the time from its peers. It is the earliest of all
    /// times, so nothing has expired by it, and no counter is raised to it.
    pub const UNKNOWN: Self = Self(0);

    pub fn is_known(self) -> bool {
        self != Self::UNKNOWN
    }

    /// Saturates instead of overflowing.
    pub fn plus(self, time: Duration) -> Self {
        let micros = time.as_micros().try_into().unwrap_or(u64::MAX);
        Self(self.0.saturating_add(micros))
    }

    /// Saturates instead of overflowing.
    pub(crate) fn minus(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(Self(0).plus(time).0))
    }
}

impl From<SystemTime> for WallTime {
    fn from(time: SystemTime) -> Self {
        Self(0).plus(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<WallTime> for SystemTime {
    fn from(time: WallTime) -> Self {
        UNIX_EPOCH + Duration::from_micros(time.0)
    }
}

/// Writes a duration in the largest unit that divides it. humantime would write 60 days with months
/// of 30.44 days, and an odd remainder.
pub(super) fn format_duration(time: Duration, f: &mut fmt::Formatter) -> fmt::Result {
    let units = [
        ("d", 86_400_000),
        ("h", 3_600_000),
        ("m", 60_000),
        ("s", 1000),
    ];
    let millis = time.as_millis();
    let (unit, size) = units
        .into_iter()
        .find(|(_, size)| millis.is_multiple_of(*size))
        .unwrap_or(("ms", 1));
    write!(f, "{}{unit}", millis / size)
}
