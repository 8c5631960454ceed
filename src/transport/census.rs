//! What a replica tells of many records at once, without sending them.

use serde::{Deserialize, Serialize};

use crate::config::Shard;
use crate::protocol::{NamespaceId, Partition, WallTime};
use crate::version::{Address, Frontier};

/// Only level 2 has these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CensusRequest {
    /// The keys or elements that begin with `prefix`, and that a reader is shown at `now`.
    Count {
        shard: Shard,
        prefix: Address,
        now: WallTime,
    },
    /// The same for the keys of each of the replica's shards.
    CountKeys {
        namespace: NamespaceId,
        now: WallTime,
    },
    /// The frontier of the records that begin with any of the prefixes.
    Frontier {
        shard: Shard,
        prefixes: Vec<Address>,
    },
    /// The frontier of all the replica's records of a namespace.
    NamespaceFrontier(NamespaceId),
}

/// The response to a [`CensusRequest`]. What was not asked for is empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Census {
    /// A count for each leaf, or none if the replica would have to read its records to tell.
    pub leaves: Vec<Count>,
    /// The first generation of the collection that was counted.
    pub oldest_generation: u32,
    /// A count for each shard that has keys, in order.
    pub shards: Vec<(Partition, Count)>,
    pub frontier: Frontier,
    /// The partitions for which it cannot answer yet, in order.
    pub rebuilding: Vec<Partition>,
}

/// How many records there are, and which. Replicas with equal counts have the same records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub records: u64,
    /// The XOR of their digests.
    pub digest: u64,
}

impl Count {
    /// Sent by a replica that would have to read its records to tell.
    pub const UNKNOWN: Self = Self {
        records: u64::MAX,
        digest: 0,
    };

    pub fn is_known(self) -> bool {
        self.records != Self::UNKNOWN.records
    }

    pub fn add(&mut self, digest: u64) {
        self.records = self.records.saturating_add(1);
        self.digest ^= digest;
    }

    pub fn remove(&mut self, digest: u64) {
        self.records = self.records.saturating_sub(1);
        self.digest ^= digest;
    }

    pub fn sum(counts: &[Self]) -> Self {
        counts.iter().fold(Self::default(), |sum, count| Self {
            records: sum.records.saturating_add(count.records),
            digest: sum.digest ^ count.digest,
        })
    }
}
