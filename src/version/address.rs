//! Where a record lives within its namespace and partition.

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

/// The part that a record plays under its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// The one record that every key has: a value, a counter, or the header of a collection.
    Head = 0,
    /// A field of a map.
    Field = 1,
    /// A member of a set.
    Member = 2,
    /// An earlier version of a value or field.
    History = 3,
    /// A part of a list or sorted set.
    TreeNode = 4,
    /// Names the nodes of a list or sorted set that is gone.
    OrphanedTree = 5,
    /// A shard's one record of the ballots that it has forgotten. It has no key.
    BallotFloor = 6,
}

/// A record's kind, key and name, as bytes. Heads sort by key, and a key's other records by name.
///
/// Replication and repair treat it as opaque, so they serve any kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address(Bytes);

/// The addresses from `start` up to but not including `end`, to be read from one side.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddressRange {
    pub start: Address,
    pub end: Address,
    pub reverse: bool,
    /// The most records that a replica sends, tombstones included.
    pub limit: usize,
}

impl Address {
    pub fn head(key: &[u8]) -> Self {
        Self([&[Kind::Head as u8], key].concat().into())
    }

    /// What the addresses of a key's records of one kind, other than its head, begin with.
    pub fn prefix(kind: Kind, key: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(3 + key.len());
        bytes.put_u8(kind as u8);
        bytes.put_u16(key.len() as u16);
        bytes.put_slice(key);
        Self(bytes.into())
    }

    pub fn ballot_floor() -> Self {
        Self(Bytes::from_static(&[Kind::BallotFloor as u8]))
    }

    pub fn join(&self, name: &[u8]) -> Self {
        Self([&self.0, name].concat().into())
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(bytes))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.0.first() == Some(&(kind as u8))
    }

    /// The client's key.
    pub fn key(&self) -> Bytes {
        self.0.slice(self.key_range())
    }

    /// What follows the key: a field, a member, or a place in the history.
    pub fn name(&self) -> Bytes {
        self.0.slice(self.key_range().end..)
    }

    /// The first address after all that begin with this one. No kind is so high that there is none.
    pub fn prefix_end(&self) -> Self {
        let mut bytes = self.0.to_vec();
        while bytes.pop_if(|byte| *byte == u8::MAX).is_some() {}
        bytes.last_mut().into_iter().for_each(|byte| *byte += 1);
        Self(bytes.into())
    }

    fn key_range(&self) -> std::ops::Range<usize> {
        match self.0[..] {
            [1..=u8::MAX, high, low, ..] => {
                3..self
                    .0
                    .len()
                    .min(3 + usize::from(u16::from_be_bytes([high, low])))
            }
            _ => self.0.len().min(1)..self.0.len(),
        }
    }
}

impl AddressRange {
    /// All addresses that begin with `prefix`.
    pub fn with_prefix(prefix: &Address, limit: usize) -> Self {
        Self {
            start: prefix.clone(),
            end: prefix.prefix_end(),
            reverse: false,
            limit,
        }
    }

    pub fn contains(&self, address: &Address) -> bool {
        (&self.start..&self.end).contains(&address)
    }

    /// Whether `a` is read before `b`.
    pub fn precedes(&self, a: &Address, b: &Address) -> bool {
        if self.reverse { a > b } else { a < b }
    }

    /// Leaves out `last` and all that is read before it.
    pub fn skip_past(&mut self, last: &Address) {
        if self.reverse {
            self.end = last.min(&self.end).clone();
        } else {
            self.start = last.join(&[0]).max(self.start.clone());
        }
    }
}
