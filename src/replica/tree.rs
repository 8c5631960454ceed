//! A shard's Merkle tree, and the counts that are kept beside it.
//!
//! A leaf is the XOR of its records' digests, so a write updates it without reading any other record.
//! Trees live in memory. After a start they are built by a *survey* of the disk, which runs beside
//! writes: a write counts only once the survey has passed its address.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::protocol::WallTime;
use crate::transport::ShardStats;
use crate::version::{Address, GcEpoch, Kind, Record, Role};

pub const LEAVES: usize = 64;

#[derive(Default)]
pub struct Tree {
    /// Empty until the shard has a record.
    leaves: Vec<u64>,
    pub summary: Summary,
    pub survey: Survey,
    /// The size and address of its largest record. Once that shrinks, a later write takes its place.
    pub largest: Option<(usize, Address)>,
    /// The addresses whose records hold a proposal, with its ballot.
    pub proposals: BTreeMap<Address, u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub root: u64,
    pub stats: ShardStats,
    /// No record is worth trimming before the horizon has passed this round.
    pub garbage_since: Option<GcEpoch>,
    /// No version expires before this.
    pub first_expiry: Option<WallTime>,
}

#[derive(Clone, Default, PartialEq)]
pub enum Survey {
    #[default]
    NotBegun,
    Past(Address),
    Done,
}

pub fn leaf_of(address: &[u8]) -> usize {
    xxh3_64(address) as usize % LEAVES
}

impl Tree {
    pub fn leaves(&self) -> Vec<u64> {
        if self.leaves.is_empty() {
            vec![0; LEAVES]
        } else {
            self.leaves.clone()
        }
    }

    /// Accounts for a write.
    pub fn replace(&mut self, address: &Address, old: &Record, new: &Record) {
        let surveyed = match &self.survey {
            Survey::NotBegun => false,
            Survey::Past(last) => address <= last,
            Survey::Done => true,
        };
        if surveyed {
            self.toggle(address, old);
            self.proposals.remove(address);
            self.largest.take_if(|(_, largest)| largest == address);
            self.summary.stats.subtract(stats(address, old));
            self.add(address, new);
        }
    }

    pub fn add(&mut self, address: &Address, record: &Record) {
        self.toggle(address, record);
        self.summary.stats.add(stats(address, record));
        self.note_garbage(record.garbage_since());
        self.note_expiry(record.first_expiry());
        if !record.versions().is_empty()
            && !address.is(Kind::BallotFloor)
            && self
                .largest
                .as_ref()
                .is_none_or(|(size, _)| record.size() > *size)
        {
            self.largest = Some((record.size(), Address::from_bytes(address.as_bytes())));
        }
        self.proposals.extend(
            record
                .accepted_ballot()
                .map(|ballot| (address.clone(), ballot)),
        );
    }

    pub fn note_expiry(&mut self, at: Option<WallTime>) {
        self.summary.first_expiry = self.summary.first_expiry.into_iter().chain(at).min();
    }

    pub fn note_garbage(&mut self, since: Option<GcEpoch>) {
        self.summary.garbage_since = self.summary.garbage_since.into_iter().chain(since).min();
    }

    fn toggle(&mut self, address: &Address, record: &Record) {
        let digest = record.digest(address);
        self.leaves.resize(LEAVES, 0);
        self.leaves[leaf_of(address.as_bytes())] ^= digest;
        self.summary.root ^= digest;
    }
}

fn stats(address: &Address, record: &Record) -> ShardStats {
    if record.is_empty() {
        return ShardStats::default();
    }
    ShardStats {
        records: 1,
        tombstones: record.is_tombstone().into(),
        floors: address.is(Kind::BallotFloor).into(),
        conflicts: record
            .versions()
            .iter()
            .filter(|version| version.role() == Role::Value)
            .nth(1)
            .is_some()
            .into(),
        with_garbage: record.garbage_since().is_some().into(),
        bytes: (address.as_bytes().len() + record.size()) as u64,
    }
}
