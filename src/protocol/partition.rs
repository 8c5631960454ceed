//! The equal parts into which the hash space is cut.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A namespace's id. It is never reused, so the data of a dropped namespace cannot reappear in a
/// new one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NamespaceId(pub u32);

/// The most partitions that a ring can have.
pub const MAX_PARTITIONS: u32 = 16384;

/// One range of the hash space: the unit that is placed, moved and repaired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition(pub u16);

impl Partition {
    /// Where a key falls in a ring of 1 to [`MAX_PARTITIONS`] partitions.
    ///
    /// Stored data depends on this function, so it can never change.
    pub fn of(namespace: NamespaceId, key: &[u8], partitions: u32) -> Self {
        Self::at(hash_of(namespace, key), partitions)
    }

    /// The partition that holds this hash.
    pub fn at(hash: u64, partitions: u32) -> Self {
        // Scaling, unlike a remainder, makes each partition one unbroken range.
        Self(((u128::from(hash) * u128::from(partitions)) >> 64) as u16)
    }

    /// The first hash of the next partition, if there is one.
    pub fn end(self, partitions: u32) -> Option<u64> {
        ((u128::from(self.0) + 1) << 64)
            .div_ceil(partitions.into())
            .try_into()
            .ok()
    }
}

/// A key's position on the ring.
pub fn hash_of(namespace: NamespaceId, key: &[u8]) -> u64 {
    xxh3_64_with_seed(key, namespace.0.into())
}

/// The index of the replica that is asked first for a key.
///
/// It is always the same for one key, so that the key's vector clock stays short and its
/// conditional writes meet in one queue. It varies between keys, so that the load spreads over all
/// replicas.
pub fn preferred_replica(key: &[u8], replicas: usize) -> usize {
    xxh3_64_with_seed(key, u64::MAX)
        .checked_rem(replicas as u64)
        .unwrap_or(0) as usize
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_never_changes_its_partition() {
        // The published XXH3 of no bytes is 0x2d06_8005_38d3_94c2, and these are its first bits.
        assert_eq!(Partition::of(NamespaceId(0), b"", 256), Partition(0x2d));
        assert_eq!(
            Partition::of(NamespaceId(0), b"", MAX_PARTITIONS),
            Partition(0x2d06 >> 2)
        );
    }

    #[test]
    fn similar_keys_spread_evenly() {
        let mut counts = [0; 12];
        for i in 0..12_000 {
            let partition = Partition::of(NamespaceId(1), format!("k{i}").as_bytes(), 12);
            counts[usize::from(partition.0)] += 1;
        }
        assert!(
            counts.iter().all(|count| (880..1120).contains(count)),
            "{counts:?}"
        );
    }
}
