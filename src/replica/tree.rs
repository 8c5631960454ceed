//! A shard's hash tree, and the counts that are kept beside it.
//!
//! A leaf is the XOR of its records' digests, so a write updates it without reading any other record.
//! Trees live in memory. After a start they are built by a *survey* of the disk, which runs beside
//! writes: a write counts only once the survey has passed its address.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::env::WallTime;
use crate::transport::Census;
use crate::version::{Address, Kind, Record, Role, Round};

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
    pub census: Census,
    /// No record is worth trimming before the horizon has passed this round.
    pub untidy_since: Option<Round>,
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
        if self.leaves.is_empty() { vec![0; LEAVES] } else { self.leaves.clone() }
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
            self.summary.census.subtract(census(address, old));
            self.add(address, new);
        }
    }

    pub fn add(&mut self, address: &Address, record: &Record) {
        self.toggle(address, record);
        self.summary.census.add(census(address, record));
        self.note_untidy(record.untidy_since());
        self.note_expiry(record.first_expiry());
        if !record.versions().is_empty()
            && !address.is(Kind::Floor)
            && self.largest.as_ref().is_none_or(|(size, _)| record.size() > *size)
        {
            self.largest = Some((record.size(), Address::from_bytes(address.as_bytes())));
        }
        self.proposals.extend(record.proposed_in().map(|ballot| (address.clone(), ballot)));
    }

    pub fn note_expiry(&mut self, at: Option<WallTime>) {
        self.summary.first_expiry = self.summary.first_expiry.into_iter().chain(at).min();
    }

    pub fn note_untidy(&mut self, since: Option<Round>) {
        self.summary.untidy_since = self.summary.untidy_since.into_iter().chain(since).min();
    }

    fn toggle(&mut self, address: &Address, record: &Record) {
        let digest = record.digest(address);
        self.leaves.resize(LEAVES, 0);
        self.leaves[leaf_of(address.as_bytes())] ^= digest;
        self.summary.root ^= digest;
    }
}

fn census(address: &Address, record: &Record) -> Census {
    if record.is_empty() {
        return Census::default();
    }
    Census {
        records: 1,
        tombstones: record.is_tombstone().into(),
        floors: address.is(Kind::Floor).into(),
        conflicts: record
            .versions()
            .iter()
            .filter(|version| version.role() == Role::Value)
            .nth(1)
            .is_some()
            .into(),
        untidy: record.untidy_since().is_some().into(),
        bytes: (address.as_bytes().len() + record.size()) as u64,
    }
}
