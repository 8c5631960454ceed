//! A local copy of one string with its expiry, on which commands are pure functions.

use std::time::SystemTime;

use bytes::Bytes;

use crate::api::resp::wire::{Args, Outcome};
use crate::protocol::{Entry, Summary, Ttl, WallTime};

/// A command as a function of the slot. The key has been taken off its arguments.
pub type SlotCommand = fn(Args, &mut Slot) -> Outcome;

#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    pub value: Option<Bytes>,
    /// When the value expires, in milliseconds since 1970.
    pub expires: Option<i64>,
    /// When the copy was made, in milliseconds since 1970.
    pub now: i64,
    /// Whether the command has set the value, even to what it was. A watcher can tell, and so can the history.
    pub is_written: bool,
    /// The same of the expiry.
    is_touched: bool,
}

impl Slot {
    /// That of an absent key.
    pub fn empty(now: i64) -> Self {
        Self::new(None, None, now)
    }

    pub fn from_entries(entries: &[Entry], now: i64) -> Self {
        let expires = entries.last().and_then(|latest| latest.expires);
        Self::new(latest_value(entries), expires, now)
    }

    /// From a metadata-only read. An empty string stands for a value of any type.
    pub fn from_summary(summary: Summary, now: i64) -> Self {
        Self::new(summary.holds.map(|_| Bytes::new()), summary.expires, now)
    }

    fn new(value: Option<Bytes>, expires: Option<SystemTime>, now: i64) -> Self {
        Self {
            value,
            expires: expires.map(to_millis),
            now,
            is_written: false,
            is_touched: false,
        }
    }

    /// An absent value reads as empty.
    pub fn bytes(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }

    pub fn write(&mut self, value: Bytes) {
        self.value = Some(value);
        self.is_written = true;
    }

    /// Deletes the value, and returns it.
    pub fn clear(&mut self) -> Option<Bytes> {
        self.expires = None;
        self.value.take()
    }

    /// A time that has passed deletes the value.
    pub fn expire_at(&mut self, time: Option<i64>) {
        self.expires = time;
        self.is_touched |= time.is_some();
        if time.is_some_and(|time| time <= self.now) {
            self.clear();
        }
    }

    pub fn ttl(&self) -> Ttl {
        self.expires.map_or(Ttl::Forever, ttl_until)
    }
}

/// Of several siblings, Redis clients see the latest.
pub fn latest_value(entries: &[Entry]) -> Option<Bytes> {
    entries.last().map(|latest| latest.value.bytes.clone())
}

pub fn ttl_until(millis: i64) -> Ttl {
    let micros = (millis.max(0) as u64).saturating_mul(1000);
    Ttl::Until(WallTime(micros).into())
}

fn to_millis(time: SystemTime) -> i64 {
    (WallTime::from(time).0 / 1000) as i64
}
