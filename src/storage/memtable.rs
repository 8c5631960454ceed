//! A memtable: the writes of one write-ahead log, sorted in memory. It serves reads until a
//! checkpoint has moved them into the engine.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use parking_lot::RwLock;

use super::bloom::BloomFilter;
use super::direction::Direction;
use super::disk::{KeyRange, Write};

const FILTER_BYTES: usize = 128 << 10;
/// Keys and values up to this length are copied into one block for each batch.
const SHORT_BYTES: usize = 2 << 10;
/// The memory that an entry takes besides its key and value.
const ENTRY_OVERHEAD: usize = 200;

/// Distinct keys in order, each with its value or with `None` for a removal.
pub type Entries<'a, 'iter> = dyn Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + 'iter;

pub struct Memtable {
    entries: RwLock<BTreeMap<Key, Option<Bytes>>>,
    /// Lets a read of a key that is not here skip the lock and the search.
    filter: BloomFilter,
}

/// A key that sorts as its bytes do. Its first 24 bytes are also kept inline, as `prefix`, which
/// settles most comparisons without following a pointer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    prefix: [u64; 3],
    bytes: Bytes,
}

impl Default for Memtable {
    fn default() -> Self {
        Self {
            entries: RwLock::default(),
            filter: BloomFilter::empty(FILTER_BYTES),
        }
    }
}

impl Memtable {
    pub fn apply(&self, batch: &[Write]) {
        for (key, _) in batch {
            self.filter.insert(key);
        }
        // Copy the short keys and values into one block. Otherwise thousands of small allocations
        // would be freed much later by another thread, which leaves the request threads' allocator
        // with nothing but cold memory.
        let is_short = |bytes: &&Bytes| bytes.len() <= SHORT_BYTES;
        let parts = batch
            .iter()
            .flat_map(|(key, value)| [Some(key), value.as_ref()])
            .flatten()
            .filter(is_short);
        let mut block = Bytes::from(Vec::from_iter(parts.map(|bytes| &bytes[..])).concat());
        // This walks the batch in the same order, and so cuts the block at the same places.
        let mut keep = |bytes: &Bytes| {
            if is_short(&bytes) {
                block.split_to(bytes.len())
            } else {
                bytes.clone()
            }
        };
        let entries = batch
            .iter()
            .map(|(key, value)| (Key::new(keep(key)), value.as_ref().map(&mut keep)));
        self.entries.write().extend(entries);
    }

    /// Returns `None` if the memtable has no write of the key, and `Some(None)` if it has a
    /// removal.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        if !self.filter.may_contain(key) {
            return None;
        }
        self.entries.read().get(&Key::copy(key)).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.read().is_empty()
    }

    pub fn with_entries<T>(&self, read: impl FnOnce(&mut Entries) -> T) -> T {
        let entries = self.entries.read();
        let mut entries = entries
            .iter()
            .map(|(key, value)| (&key.bytes[..], value.as_deref()));
        read(&mut entries)
    }

    /// Iterates over a range, which must not be empty. It holds no lock between items, so a slow
    /// reader never delays a commit.
    pub fn range(&self, range: KeyRange, direction: Direction) -> impl Iterator<Item = Write> {
        let mut remaining = (range.0.map(Key::copy), range.1.map(Key::copy));
        std::iter::from_fn(move || {
            let entries = self.entries.read();
            let (key, value) =
                direction.next(&mut entries.range((remaining.0.as_ref(), remaining.1.as_ref())))?;
            let after_this = Bound::Excluded(Key::new(key.bytes.clone()));
            match direction {
                Direction::Forward => remaining.0 = after_this,
                Direction::Reverse => remaining.1 = after_this,
            }
            Some((key.bytes.clone(), value.clone()))
        })
    }
}

impl Key {
    fn new(bytes: Bytes) -> Self {
        let mut prefix = [[0; 8]; 3];
        let length = bytes.len().min(size_of_val(&prefix));
        prefix.as_flattened_mut()[..length].copy_from_slice(&bytes[..length]);
        Self {
            prefix: prefix.map(u64::from_be_bytes),
            bytes,
        }
    }

    fn copy(bytes: &[u8]) -> Self {
        Self::new(Bytes::copy_from_slice(bytes))
    }
}

/// An entry's weight: an upper bound on the bytes that it takes in a memtable or in a log.
pub fn weight(key: &[u8], value: Option<&[u8]>) -> u64 {
    (ENTRY_OVERHEAD + key.len() + value.map_or(0, <[u8]>::len)) as u64
}
