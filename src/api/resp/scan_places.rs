//! The names that recent cursors of `HSCAN`, `SSCAN` and `ZSCAN` stand for.
//!
//! This only saves time: a node that has forgotten a name searches the collection for it.

use std::collections::BTreeMap;

use bytes::Bytes;

/// The size at which the newer half of the entries displaces the older.
const MAX_HALF_BYTES: usize = 4 << 20;
/// What an entry counts for, besides its name.
const ENTRY_OVERHEAD: usize = 128;

#[derive(Default)]
pub struct ScanPlaces {
    newer: BTreeMap<Place, Bytes>,
    older: BTreeMap<Place, Bytes>,
    newer_bytes: usize,
}

/// A place in a collection, which is known by a hash of its namespace and key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// The name that has this hash.
    Hashed { collection: u64, hash: u64 },
    /// Where any scan of the collection last stopped on this node.
    Latest { collection: u64 },
}

impl ScanPlaces {
    pub fn get(&self, place: Place) -> Option<Bytes> {
        let name = self.newer.get(&place).or(self.older.get(&place));
        name.cloned()
    }

    pub fn insert(&mut self, place: Place, name: &[u8]) {
        if self.newer_bytes >= MAX_HALF_BYTES {
            self.older = std::mem::take(&mut self.newer);
            self.newer_bytes = 0;
        }
        self.newer_bytes += ENTRY_OVERHEAD + name.len();
        // A slice of a page would keep the whole page in memory.
        if let Some(replaced) = self.newer.insert(place, Bytes::copy_from_slice(name)) {
            self.newer_bytes -= ENTRY_OVERHEAD + replaced.len();
        }
    }
}
