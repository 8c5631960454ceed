//! The operations on a stream, as nodes store it: pairs of bytes, in order of key.
//!
//! Only the Redis protocol knows what the pairs mean. It makes each command of several of these, within one block.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The first byte of the key of an entry. The pairs of consumer groups come after those, in a tree of their own.
pub const STREAM_ENTRY: u8 = 0;
/// The key of a stream's last pair, which describes the whole.
pub const STREAM_SUMMARY: &[u8] = &[0xfe];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum StreamOp {
    /// Returns how many pairs have keys from `start` up to but not including `end`, and the key and the value of
    /// the first `limit`, or with `reverse` of the last.
    Read {
        start: Bytes,
        end: Bytes,
        reverse: bool,
        limit: u64,
    },
    /// Sets each key's value, or removes it for `None`. Returns how many of them were there.
    Write(Vec<(Bytes, Option<Bytes>)>),
    /// Removes the first `limit` pairs of a range, and returns their number.
    Remove {
        start: Bytes,
        end: Bytes,
        limit: u64,
    },
}

impl StreamOp {
    /// Reads the first pairs with keys above `after`, or from the start.
    pub fn read_all(after: Option<&[u8]>, limit: u64) -> Self {
        Self::Read {
            start: after.map_or_else(Bytes::new, |key| [key, &[0]].concat().into()),
            end: Bytes::from_static(&[u8::MAX]),
            reverse: false,
            limit,
        }
    }

    pub fn is_write(&self) -> bool {
        !matches!(self, Self::Read { .. })
    }

    /// Whether it stores more than the state of what it takes away, as a read by a group does.
    pub fn adds_entry(&self) -> bool {
        let is_entry = |(key, value): &(Bytes, Option<Bytes>)| {
            key.starts_with(&[STREAM_ENTRY]) && value.is_some()
        };
        matches!(self, Self::Write(pairs) if pairs.iter().any(is_entry))
    }

    pub(crate) fn weight(&self) -> usize {
        let Self::Write(pairs) = self else { return 0 };
        let size = |(key, value): &(Bytes, Option<Bytes>)| {
            key.len() + value.as_ref().map_or(0, Bytes::len)
        };
        pairs.iter().map(size).sum()
    }
}
