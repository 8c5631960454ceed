//! Where a record lives within its shard.
//!
//! ```text
//! head record      0      key
//! ballot floor     6
//! any other        kind   length of the key (2 bytes)   key   name
//! ```
//!
//! So heads sort by key, and a key's records of one kind lie together, sorted by name.

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

use xxhash_rust::xxh3::xxh3_64;

use super::Role;

/// A shard's records fall into this many leaves, by the hashes of their addresses.
pub const LEAVES: usize = 64;

/// Where the key starts, after the kind and the length, in an address that is not a head's.
const KEY_OFFSET: usize = 3;

/// The byte after the key in a history address, which says whose history it is.
const HISTORY_OF_VALUE: u8 = 0;
const HISTORY_OF_FIELD: u8 = 1;

/// What a record is to its key. It is the first byte of the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// The one record that every key has: a value, a counter, or the marker of a collection.
    Head = 0,
    /// A field of a map.
    Field = 1,
    /// A member of a set.
    Member = 2,
    /// An earlier version of a value or field.
    History = 3,
    /// A node in the B-tree of a list or sorted set.
    TreeNode = 4,
    /// Names the tree of a list or sorted set that is gone, until its nodes are deleted.
    OrphanedTree = 5,
    /// A shard's upper bound on the ballots that reaping has forgotten. It has no key.
    BallotFloor = 6,
    /// The register of a transactional namespace. Its key is empty.
    Register = 7,
    /// What a request was told, for when it is sent again.
    Answer = 8,
    /// Expires with the first element of a map or set in a transactional namespace.
    ElementsDue = 9,
    /// The entry or the permit of a large value's upload.
    Upload = 10,
    /// A part of a large value.
    Chunk = 11,
}

/// A record's kind, key and name, as bytes.
///
/// Replication and repair treat it as opaque, so they serve any kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address(Bytes);

/// The addresses from `start` up to but not including `end`, for a range read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddressRange {
    pub start: Address,
    pub end: Address,
    /// Read from `end` down.
    pub reverse: bool,
    /// The most records that a replica sends.
    pub limit: usize,
}

impl Address {
    pub fn head(key: &[u8]) -> Self {
        Self([&[Kind::Head as u8], key].concat().into())
    }

    /// The prefix of all of a key's records of one kind, which must not be `Head`.
    pub fn prefix(kind: Kind, key: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(KEY_OFFSET + key.len());
        bytes.put_u8(kind as u8);
        bytes.put_u16(key.len() as u16);
        bytes.put_slice(key);
        Self(bytes.into())
    }

    /// The prefix of a set's members, or of a map's fields.
    pub fn of_elements(collection: Role, key: &[u8]) -> Self {
        match collection {
            Role::Set => Self::prefix(Kind::Member, key),
            _ => Self::prefix(Kind::Field, key),
        }
    }

    /// The prefix of the earlier versions of a key's plain value.
    pub fn of_value_history(key: &[u8]) -> Self {
        Self::prefix(Kind::History, key).join(&[HISTORY_OF_VALUE])
    }

    /// The prefix of the earlier versions of all of a map's fields.
    pub fn of_field_history(key: &[u8]) -> Self {
        Self::prefix(Kind::History, key).join(&[HISTORY_OF_FIELD])
    }

    /// The prefixes of all that goes when a collection is deleted, with its elements first.
    pub fn of_parts(collection: Role, key: &[u8]) -> Vec<Self> {
        let history = (collection == Role::Map).then(|| Self::of_field_history(key));
        [Self::of_elements(collection, key)]
            .into_iter()
            .chain(history)
            .collect()
    }

    /// What sorts before every address of this kind, and after those of the kind before.
    pub fn first_of(kind: Kind) -> Self {
        Self(Bytes::copy_from_slice(&[kind as u8]))
    }

    pub fn ballot_floor() -> Self {
        Self(Bytes::from_static(&[Kind::BallotFloor as u8]))
    }

    pub fn register() -> Self {
        Self::prefix(Kind::Register, b"")
    }

    /// This address with `name` appended.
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

    /// Whether it is that of a head or an element, one of which changes with all that a reader of the key can see.
    pub fn is_head_or_element(&self) -> bool {
        self.is(Kind::Head) || self.collection().is_some()
    }

    /// Whether it is that of an idempotency key's answer or reservation. A ticket's answer has an empty key.
    #[inline]
    pub fn is_kept_answer(&self) -> bool {
        self.is(Kind::Answer) && !self.key_range().is_empty()
    }

    /// The type of its collection, if this is the address of an element.
    pub fn collection(&self) -> Option<Role> {
        if self.is(Kind::Field) {
            Some(Role::Map)
        } else if self.is(Kind::Member) {
            Some(Role::Set)
        } else {
            None
        }
    }

    /// The type of its collection, if this is the address of an element or of a field's history.
    #[inline]
    pub fn part_of(&self) -> Option<Role> {
        let is_field_history =
            self.is(Kind::History) && self.0.get(self.key_range().end) == Some(&HISTORY_OF_FIELD);
        self.collection().or(is_field_history.then_some(Role::Map))
    }

    /// Which of [`Self::of_parts`] it begins with, if any.
    pub fn part_prefix(&self) -> Option<Self> {
        self.part_of()?;
        let length = self.key_range().end + usize::from(self.is(Kind::History));
        Some(Self(self.0.slice(..length)))
    }

    /// What all addresses of its kind begin with.
    pub fn kind_prefix(&self) -> Self {
        Self(self.0.slice(..self.0.len().min(1)))
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.0.starts_with(&prefix.0)
    }

    /// The first address after this one.
    pub fn successor(&self) -> Self {
        self.join(&[0])
    }

    #[inline]
    pub fn leaf(&self) -> usize {
        leaf_of(&self.0)
    }

    /// A copy to keep, since an address may be a slice of a large message.
    pub fn detached(&self) -> Self {
        Self::from_bytes(&self.0)
    }

    /// The client's key.
    pub fn key(&self) -> Bytes {
        self.0.slice(self.key_range())
    }

    /// What follows the key: a field, a member, or a place in the history.
    pub fn name(&self) -> Bytes {
        self.0.slice(self.key_range().end..)
    }

    /// The field's name, if this is the address of a field.
    pub fn field(&self) -> Option<Bytes> {
        self.is(Kind::Field).then(|| self.name())
    }

    /// The first address after all that begin with this one. There is one, since no kind is 255.
    pub fn prefix_end(&self) -> Self {
        let mut bytes = self.0.to_vec();
        while bytes.pop_if(|byte| *byte == u8::MAX).is_some() {}
        if let Some(last) = bytes.last_mut() {
            *last += 1;
        }
        Self(bytes.into())
    }

    /// Where the key is in the bytes. An address from a peer can be too short, so this is clamped.
    fn key_range(&self) -> std::ops::Range<usize> {
        let length = self.0.len();
        match self.0[..] {
            [kind, high, low, ..] if kind != Kind::Head as u8 => {
                let key_length = usize::from(u16::from_be_bytes([high, low]));
                KEY_OFFSET..length.min(KEY_OFFSET + key_length)
            }
            _ => length.min(1)..length,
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

    /// Every address of a shard.
    pub fn all(limit: usize) -> Self {
        Self {
            start: Address::from_bytes(&[]),
            end: Address::from_bytes(&[u8::MAX]),
            reverse: false,
            limit,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    /// Whether the start is the only address in the range.
    pub fn is_point(&self) -> bool {
        self.end.as_bytes().strip_suffix(&[0]) == Some(self.start.as_bytes())
    }

    pub fn contains(&self, address: &Address) -> bool {
        (&self.start..&self.end).contains(&address)
    }

    /// Whether `a` is read before `b`.
    pub fn precedes(&self, a: &Address, b: &Address) -> bool {
        if self.reverse { a > b } else { a < b }
    }

    /// Narrows the range to what is read after `last`.
    pub fn skip_past(&mut self, last: &Address) {
        if self.reverse {
            self.end = last.min(&self.end).clone();
        } else {
            self.start = last.successor().max(self.start.clone());
        }
    }
}

/// The leaf of the address that has these bytes.
#[inline]
pub fn leaf_of(address: &[u8]) -> usize {
    xxh3_64(address) as usize % LEAVES
}
