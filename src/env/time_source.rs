//! Where a node takes the wall-clock time from.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::time::Instant;

use crate::protocol::WallTime;

const UNKNOWN: u64 = 0;
const OWN_CLOCK: u64 = u64::MAX;

/// The source of the time, as it stands at one instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeSource {
    /// The machine's clock, with all its jumps.
    OwnClock,
    /// The node may not go by its own clock, and has yet to learn the time from its peers.
    Unknown,
    /// The time on which the members' clocks agree. The monotonic clock advances it.
    Agreed(WallTime),
}

impl TimeSource {
    pub fn agreed(self) -> Option<WallTime> {
        match self {
            Self::Agreed(time) => Some(time),
            Self::OwnClock | Self::Unknown => None,
        }
    }
}

/// Holds a [`TimeSource`] in one word, since every request reads it.
pub(super) struct TimeSourceCell {
    origin: Instant,
    /// The agreed time at `origin`, or else [`UNKNOWN`] or [`OWN_CLOCK`].
    word: AtomicU64,
}

impl TimeSourceCell {
    pub fn new() -> Self {
        Self {
            origin: Instant::now(),
            word: AtomicU64::new(OWN_CLOCK),
        }
    }

    pub fn is_unknown(&self) -> bool {
        self.word.load(Relaxed) == UNKNOWN
    }

    #[inline]
    pub fn get(&self, now: Instant) -> TimeSource {
        match self.word.load(Relaxed) {
            UNKNOWN => TimeSource::Unknown,
            OWN_CLOCK => TimeSource::OwnClock,
            at_origin => TimeSource::Agreed(WallTime(at_origin.saturating_add(self.micros(now)))),
        }
    }

    pub fn set(&self, source: TimeSource, now: Instant) {
        let word = match source {
            TimeSource::Unknown => UNKNOWN,
            TimeSource::OwnClock => OWN_CLOCK,
            TimeSource::Agreed(time) => {
                let at_origin = time.0.saturating_sub(self.micros(now));
                at_origin.clamp(UNKNOWN + 1, OWN_CLOCK - 1)
            }
        };
        self.word.store(word, Relaxed);
    }

    fn micros(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.origin).as_micros() as u64
    }
}
