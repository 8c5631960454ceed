//! Memcached's flags, tokens and expiry times, in the terms of a value.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::protocol::{Entry, Ttl, Value};

pub const NAMESPACE: &str = "memcached";
const MEDIA_TYPE: &str = "application/x-memcached";
/// A later time is no number of seconds from now, but one since 1970.
const LONGEST_RELATIVE: i64 = 30 * 24 * 3600;

/// What an item has besides its bytes. It is kept as `application/x-memcached; flags=3; stale`, and the default as no
/// media type at all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Labels {
    pub flags: u32,
    /// `md` has marked it, in place of deleting it.
    pub is_stale: bool,
    /// A client has been told to fetch it anew.
    pub is_won: bool,
}

pub struct Item {
    pub bytes: Bytes,
    pub labels: Labels,
    pub etag: String,
    pub expires: Option<SystemTime>,
}

impl Labels {
    pub fn of(content_type: Option<&str>) -> Self {
        let mut labels = Self::default();
        let parameters = content_type.and_then(|it| it.strip_prefix(MEDIA_TYPE));
        for parameter in parameters.unwrap_or_default().split(';').map(str::trim) {
            labels.is_stale |= parameter == "stale";
            labels.is_won |= parameter == "won";
            if let Some(flags) = parameter
                .strip_prefix("flags=")
                .and_then(|it| it.parse().ok())
            {
                labels.flags = flags;
            }
        }
        labels
    }

    pub fn on(self, bytes: Bytes) -> Value {
        if self == Self::default() {
            return Value::new(bytes);
        }
        let mut content_type = format!("{MEDIA_TYPE}; flags={}", self.flags);
        for (name, is_set) in [("stale", self.is_stale), ("won", self.is_won)] {
            if is_set {
                _ = write!(content_type, "; {name}");
            }
        }
        Value::typed(bytes, Some(content_type))
    }
}

impl Item {
    /// Of several siblings, Memcached's clients see the latest.
    pub fn latest(mut entries: Vec<Entry>) -> Option<Self> {
        let entry = entries.pop()?;
        Some(Self {
            labels: Labels::of(entry.value.content_type.as_deref()),
            bytes: entry.value.bytes,
            etag: entry.etag,
            expires: entry.expires,
        })
    }

    pub fn token(&self) -> u64 {
        token_of(&self.etag)
    }

    /// What keeps its expiry as it is.
    pub fn ttl(&self) -> Ttl {
        Ttl::ending_at(self.expires)
    }
}

/// It is never zero, and fits the signed integers of some clients.
pub fn token_of(etag: &str) -> u64 {
    (xxh3_64(etag.as_bytes()) >> 1).max(1)
}

/// For zero a new item gets its namespace's `ttl`, and a touched one none.
pub fn ttl_of(exptime: i64) -> Option<Ttl> {
    let seconds = Duration::from_secs(exptime.max(1).cast_unsigned());
    match exptime {
        0 => None,
        1..=LONGEST_RELATIVE => Some(Ttl::For(seconds)),
        _ => Some(Ttl::Until(SystemTime::UNIX_EPOCH + seconds)),
    }
}

pub fn ttl_of_touch(exptime: i64) -> Ttl {
    ttl_of(exptime).unwrap_or(Ttl::Forever)
}
