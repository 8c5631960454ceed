//! A Bloom filter, which rules out most absent keys with one memory access.
//!
//! Every write reads its key first, and most of those keys are new. A single key cannot be removed.
//! An overfull filter stops helping, but never hides a key.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64;

pub struct BloomFilter(Box<[AtomicU64]>);

impl BloomFilter {
    pub fn empty(bytes: usize) -> Self {
        Self((0..bytes / 8).map(|_| AtomicU64::new(0)).collect())
    }

    /// Reads what [`Self::to_bytes`] wrote. Damaged bytes give a filter that rules nothing out.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let intact = bytes.split_last_chunk().filter(|(words, checksum)| {
            words.len() >= 8 && xxh3_64(words) == u64::from_le_bytes(**checksum)
        });
        let Some((words, _checksum)) = intact else {
            return Self(Box::new([u64::MAX.into()]));
        };
        let (words, _) = words.as_chunks();
        Self(
            words
                .iter()
                .map(|word| u64::from_le_bytes(*word).into())
                .collect(),
        )
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(8 * (self.0.len() + 1));
        for word in &self.0 {
            bytes.extend_from_slice(&word.load(Relaxed).to_le_bytes());
        }
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    pub fn bytes(&self) -> usize {
        8 * self.0.len()
    }

    /// Takes over the keys of a filter of the same size. A key that is in both is never ruled out
    /// meanwhile, since all its bits are in one word.
    pub fn copy_from(&self, other: &Self) {
        assert_eq!(self.bytes(), other.bytes());
        for (word, other) in self.0.iter().zip(&other.0) {
            word.store(other.load(Relaxed), Relaxed);
        }
    }

    /// Adds a key. Returns whether the filter changed.
    pub fn insert(&self, key: &[u8]) -> bool {
        let (word, bits) = self.locate(key);
        word.fetch_or(bits, Relaxed) & bits != bits
    }

    pub fn may_contain(&self, key: &[u8]) -> bool {
        let (word, bits) = self.locate(key);
        word.load(Relaxed) & bits == bits
    }

    /// The word that a key maps to, and the mask of its (up to four) bits in that word.
    fn locate(&self, key: &[u8]) -> (&AtomicU64, u64) {
        let hash = xxh3_64(key);
        let bits = (0..4).fold(0, |bits, i| bits | 1 << (hash >> (6 * i) & 63));
        (&self.0[(hash >> 32) as usize % self.0.len()], bits)
    }
}
