//! The sizes of what a replica keeps in memory to avoid reading its records.
//!
//! All follow from one number, which the simulator lowers so that a few records reach every branch.

use xxhash_rust::xxh3::xxh3_64;

use crate::version::Address;

#[derive(Clone, Copy)]
pub struct Sizes {
    /// 256 in production, on which the figures below rest.
    large_collection: usize,
}

impl Sizes {
    pub fn new(large_collection: usize) -> Self {
        Self {
            large_collection: large_collection.max(1),
        }
    }

    pub fn large_collection(self) -> usize {
        self.large_collection
    }

    /// How many records are erased in a second: 131,072. The simulator's few take seconds too.
    pub fn erased_per_second(self) -> u64 {
        (2 * self.large_collection.pow(2)).max(20) as u64
    }

    /// The most bytes of one change log: 1 GiB. The simulator's may have a few hundred rows.
    pub(super) fn change_log_bytes(self) -> u64 {
        (self.large_collection.pow(2) as u64) << 14
    }

    /// The most candidates that a query takes from one read of an index, and checks in no order: 21,845.
    pub fn gathered_candidates(self) -> usize {
        (self.large_collection.pow(2) / 3).max(2)
    }

    /// How many records or entries are read at a time: 1,024.
    pub fn chunk(self) -> usize {
        4 * self.large_collection
    }

    /// How many records a request may pass over under a shard's lock: 4,096.
    pub(super) fn search(self) -> usize {
        16 * self.large_collection
    }

    /// One dead record in so many looks for the gap around it: 32.
    pub(super) fn dead_per_probe(self) -> usize {
        self.large_collection.div_ceil(8)
    }

    /// The gaps of a shard that has so many dead records.
    pub(super) fn gaps(self, dead: u64) -> usize {
        self.large_collection + dead as usize / 16
    }

    /// A collection with fewer records needs no ledger: 64.
    pub(super) fn smallest_ledger(self) -> u64 {
        self.large_collection.div_ceil(4) as u64
    }

    /// How many of its latest writes a collection of so many records remembers: one in 64.
    pub(super) fn recent_writes(self, records: u64) -> usize {
        (4 * records as usize / self.large_collection).min(self.search())
    }

    /// How many survivors of a range tombstone are listed: 8,192.
    pub(super) fn survivors(self) -> usize {
        2 * self.search()
    }

    /// The entries in the due list of a shard that has so many records.
    pub(super) fn due_entries(self, records: u64) -> usize {
        self.large_collection.max(records as usize / 8)
    }
}

/// Picks one address in so many. That needs no state, however many collections there are.
pub(super) fn is_one_in(count: usize, address: &Address) -> bool {
    // The low bits choose the leaf.
    (xxh3_64(address.as_bytes()) >> 32).is_multiple_of(count as u64)
}
