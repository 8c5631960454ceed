//! A shard's Merkle tree, and the counts that are kept beside it.
//!
//! A Merkle tree lets two replicas find where they differ without listing their records: they
//! compare hashes from the top, and descend only where those differ. ringkv's has three levels.
//!
//! ```text
//! 32 groups    of the shards that two nodes share, hashed when they are asked for
//! a root       for each shard: the XOR of its leaves
//! 64 leaves    in each shard: the XOR of the digests of the records whose addresses hash there
//! ```
//!
//! With XOR, a write updates its leaf and root without reading any other record: it toggles the old
//! digest out and the new one in.
//!
//! Trees live in memory. After a start they are *loaded* from the disk in order of address, while
//! writes go on. A write is accounted for only if loading has passed its address, since loading
//! will meet any other. So each record is in the tree exactly once.

use std::collections::BTreeMap;

use crate::transport::ShardStats;
use crate::version::{Address, GcEpoch, Kind, LEAVES, Record, Role};

#[derive(Default)]
pub(super) struct MerkleTree {
    /// Empty until the shard has a record.
    leaves: Vec<u64>,
    pub summary: Summary,
    pub loaded: Loaded,
    /// Once this record shrinks, a later write takes its place, so it is only an estimate.
    pub largest: Option<LargestRecord>,
    /// The addresses whose records hold a Paxos proposal, each with its ballot.
    pub proposals: BTreeMap<Address, u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub root: u64,
    pub stats: ShardStats,
    /// No record has garbage from before this GC epoch.
    pub garbage_since: Option<GcEpoch>,
}

#[derive(Clone)]
pub struct LargestRecord {
    pub bytes: usize,
    pub address: Address,
}

/// Which of the stored records are in a tree or a ledger.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Loaded {
    #[default]
    Nothing,
    /// Up to and including this address.
    UpTo(Address),
    All,
}

impl Loaded {
    #[inline]
    pub fn includes(&self, address: &Address) -> bool {
        match self {
            Self::Nothing => false,
            Self::UpTo(last) => address <= last,
            Self::All => true,
        }
    }
}

impl MerkleTree {
    pub fn leaves(&self) -> Vec<u64> {
        if self.leaves.is_empty() {
            return vec![0; LEAVES];
        }
        self.leaves.clone()
    }

    /// `leaf` and `digest` are the record's, which the caller needs too.
    pub fn add(&mut self, address: &Address, record: &Record, leaf: usize, digest: u64) {
        self.toggle(leaf, digest);
        self.summary.stats.add(stats_of(address, record));
        self.note_garbage(record.garbage_since());

        let is_data = !record.versions().is_empty()
            && !address.is(Kind::BallotFloor)
            && !address.is(Kind::Register);
        if is_data
            && self
                .largest
                .as_ref()
                .is_none_or(|largest| record.size() > largest.bytes)
        {
            self.largest = Some(LargestRecord {
                bytes: record.size(),
                address: address.detached(),
            });
        }
        if let Some(ballot) = record.accepted_ballot() {
            self.proposals.insert(address.clone(), ballot);
        }
    }

    pub fn note_garbage(&mut self, since: Option<GcEpoch>) {
        self.summary.garbage_since = self.summary.garbage_since.into_iter().chain(since).min();
    }

    pub fn remove(&mut self, address: &Address, record: &Record, leaf: usize, digest: u64) {
        self.toggle(leaf, digest);
        self.proposals.remove(address);
        self.largest.take_if(|largest| largest.address == *address);
        self.summary.stats.subtract(stats_of(address, record));
    }

    fn toggle(&mut self, leaf: usize, digest: u64) {
        self.leaves.resize(LEAVES, 0);
        self.leaves[leaf] ^= digest;
        self.summary.root ^= digest;
    }
}

/// What one record adds to its shard's counts.
fn stats_of(address: &Address, record: &Record) -> ShardStats {
    let mut values = record
        .versions()
        .iter()
        .filter(|version| version.role() == Role::Value);
    let has_siblings = values.nth(1).is_some();
    ShardStats {
        records: 1,
        // A freed version is only waiting to become a tombstone.
        tombstones: record
            .versions()
            .iter()
            .all(|it| it.expiry.is_freed())
            .into(),
        floors: address.is(Kind::BallotFloor).into(),
        conflicts: has_siblings.into(),
        with_garbage: record.garbage_since().is_some().into(),
        bytes: (address.as_bytes().len() + record.size()) as u64,
    }
}
