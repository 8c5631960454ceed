//! What a client can ask of the types other than plain values.

use std::time::Duration;

/// A key that begins with this holds a map, which expires as a whole, and not a value.
pub const MAP_PREFIX: &str = "whole";
/// A key that begins with this holds a sorted set, and not a list.
pub const SORTED_PREFIX: &str = "sorted";

/// One request, without its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Invocation {
    /// Adds a member to a set.
    Insert(i64),
    /// Removes a member from a set.
    Discard(i64),
    /// Reads a set.
    Members,

    /// Adds to a counter.
    Increment(i64),
    /// Reads a counter.
    Count,

    /// Writes a value with this time to live, or a map if the key begins with `whole`.
    Lease(Duration),
    /// Gives that value or map a new time to live.
    Renew(Duration),
    /// Deletes that value or map.
    Revoke,
    /// Reads that value or map, with its expiry.
    Look,

    /// Puts a number in a cache.
    Cache(i64),
    /// Deletes it from the cache.
    Uncache,
    /// Reads it from the cache.
    Recall,

    /// Writes a register if it is absent.
    Create(i64),
    /// Writes `new` if the register still has the ETag with which `old` was read.
    Swap { etag: String, old: i64, new: i64 },
    /// Deletes the register if it still has the ETag with which `old` was read.
    Release { etag: String, old: i64 },
    /// Adds to a register, atomically.
    Add(i64),
    /// A linearizable read of a register.
    Read,
    /// Redis's `DEL`.
    Erase,
    /// Redis's `EXPIRE`, with a time that no run reaches.
    Prolong,
    /// An ordinary quorum read of a register.
    Peek,

    /// Adds to a list, at the front if `true`. A key that begins with `sorted` is a sorted set.
    Push(i64, bool),
    /// Takes from a list or sorted set, at the front if `true`.
    Pop(bool),
    /// A linearizable read of a list or sorted set.
    Items,
    /// An optimistic read of a list or sorted set, which takes no Paxos round.
    Glance,
}

impl Invocation {
    pub fn is_write(&self) -> bool {
        use Invocation::*;
        !matches!(
            self,
            Members | Count | Look | Recall | Read | Peek | Items | Glance
        )
    }

    /// The read that shows everything under this write's key. It is sent once the faults are over,
    /// so that a lost write is found even if no client read the key again.
    pub fn audit(&self) -> Option<Self> {
        match self {
            Self::Insert(_) => Some(Self::Members),
            Self::Increment(_) => Some(Self::Count),
            Self::Create(_) | Self::Add(_) => Some(Self::Read),
            Self::Push(..) => Some(Self::Items),
            _ => None,
        }
    }
}
