//! Counts and frontiers that a replica keeps, so that it can tell of many records without reading them.
//!
//! Each shard has a *ledger* of its keys, and each large collection one of its elements. They are in
//! memory, and are kept current under the shard's lock. They go by what is stored: to leave out what has
//! expired or is hidden is up to `census`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::ControlFlow;

use super::change::Change;
use super::merkle::Loaded;
use super::sizes::Sizes;
use super::stored::{Budget, StoredShard};
use crate::storage::DiskError;
use crate::transport::Count;
use crate::version::{
    Address, AddressRange, Frontier, Kind, LEAVES, RangeTombstone, Record, Version,
};

/// The live records in each leaf.
#[derive(Default)]
pub(super) struct LeafCounts(Vec<Count>);

/// The ledgers of one shard's large collections, by the prefixes of their records.
#[derive(Default)]
pub(super) struct Ledgers(BTreeMap<Address, Ledger>);

#[derive(Default)]
pub(super) struct Ledger {
    loaded: Loaded,
    /// The dead ones too.
    records: u64,
    live: LeafCounts,
    /// How many live records have each generation as their oldest.
    generations: BTreeMap<u32, u64>,
    /// The latest writes, among which are those that race with a delete.
    recent: VecDeque<(Address, Frontier)>,
    /// The frontier of all the other writes.
    earlier: Frontier,
}

/// What a ledger says of its collection.
pub(super) struct Totals {
    pub leaves: Vec<Count>,
    /// Among the live records.
    pub oldest_generation: Option<u32>,
    pub frontier: Frontier,
}

impl LeafCounts {
    #[inline]
    pub fn leaf(&mut self, leaf: usize) -> &mut Count {
        if self.0.is_empty() {
            self.0.resize(LEAVES, Count::default());
        }
        &mut self.0[leaf]
    }

    /// Enters a record in the counts of a shard's keys with [`Count::add`], or takes it out with
    /// [`Count::remove`].
    ///
    /// A live element is no key, but changes the digest of its key's leaf. Whether a key exists depends
    /// on its elements, so replicas must agree on those too.
    #[inline]
    pub fn count_toward_keys(
        &mut self,
        address: &Address,
        record: &Record,
        digest: u64,
        count: impl FnOnce(&mut Count, u64),
    ) {
        if address.is(Kind::Head) && record.is_live() {
            count(self.leaf(address.leaf()), digest);
        } else if address.collection().is_some() && record.is_live() {
            self.leaf(Address::head(&address.key()).leaf()).digest ^= digest;
        }
    }

    pub fn to_vec(&self) -> Vec<Count> {
        let mut counts = self.0.clone();
        counts.resize(LEAVES, Count::default());
        counts
    }
}

impl Ledgers {
    /// `None` unless all of the collection's records are in it.
    pub fn get(&self, prefix: &Address) -> Option<&Ledger> {
        self.0
            .get(prefix)
            .filter(|ledger| ledger.loaded == Loaded::All)
    }

    pub fn account(&mut self, change: &Change, sizes: Sizes) {
        let Some(prefix) = change.address.part_prefix() else {
            return;
        };
        let Some(ledger) = self.0.get_mut(&prefix) else {
            return;
        };
        if ledger.loaded.includes(change.address) {
            ledger.remove(change.address, change.before);
            ledger.add(change.address, change.after);
            ledger.note_write(change.address, change.after, sizes);
            self.drop_if_small(&prefix, sizes);
        }
    }

    /// Begins a collection's ledger, or adds the next of its stored records. A damaged one is left
    /// out: whoever drops it also drops the shard's ledgers.
    pub fn load_more(&mut self, prefix: &Address, stored: &StoredShard) -> Result<(), DiskError> {
        let ledger = self.0.entry(prefix.detached()).or_default();
        let mut rest = AddressRange::with_prefix(prefix, stored.sizes.chunk());
        match &ledger.loaded {
            Loaded::Nothing => {}
            Loaded::UpTo(last) => rest.skip_past(last),
            Loaded::All => return Ok(()),
        }
        let mut budget = Budget::of(stored.sizes.chunk());
        let flow = stored.visit(&rest, |entry| {
            budget.spend(entry)?;
            let address = entry.address();
            let record = entry.decode().unwrap_or_default();
            ledger.add(&address, &record);
            ledger.earlier.add(&record);
            ledger.loaded = Loaded::UpTo(address);
            ControlFlow::Continue(())
        });
        match flow {
            Ok(ControlFlow::Continue(())) => ledger.loaded = Loaded::All,
            // Nobody may come back for it.
            Err(_) if ledger.loaded == Loaded::Nothing => _ = self.0.remove(prefix),
            _ => {}
        }
        flow.map(drop)
    }

    pub fn drop_if_small(&mut self, prefix: &Address, sizes: Sizes) {
        if self
            .get(prefix)
            .is_some_and(|ledger| ledger.records < sizes.smallest_ledger())
        {
            self.0.remove(prefix);
        }
    }
}

impl Ledger {
    pub fn totals(&self) -> Totals {
        let mut frontier = self.earlier.clone();
        for (_, write) in &self.recent {
            frontier.merge(write);
        }
        Totals {
            leaves: self.live.to_vec(),
            oldest_generation: self.generations.keys().next().copied(),
            frontier,
        }
    }

    /// The records that a range tombstone may spare. `None` if those could be any.
    pub fn survivors(&self, tombstone: &RangeTombstone) -> Option<BTreeSet<Address>> {
        let spared = self
            .recent
            .iter()
            .filter(|(_, write)| !tombstone.hides_all(write));
        tombstone
            .hides_all(&self.earlier)
            .then(|| spared.map(|(address, _)| address.clone()).collect())
    }

    fn add(&mut self, address: &Address, record: &Record) {
        self.records += u64::from(!record.is_empty());
        if let Some(generation) = oldest_live_generation(record) {
            self.live.leaf(address.leaf()).add(record.digest(address));
            *self.generations.entry(generation).or_default() += 1;
        }
    }

    fn remove(&mut self, address: &Address, record: &Record) {
        self.records = self.records.saturating_sub(u64::from(!record.is_empty()));
        if let Some(generation) = oldest_live_generation(record) {
            self.live
                .leaf(address.leaf())
                .remove(record.digest(address));
            if let Some(count) = self
                .generations
                .remove(&generation)
                .filter(|&count| count > 1)
            {
                self.generations.insert(generation, count - 1);
            }
        }
    }

    fn note_write(&mut self, address: &Address, record: &Record, sizes: Sizes) {
        if !record.is_empty() {
            self.recent
                .push_back((address.detached(), Frontier::of(record)));
        }
        let surplus = self
            .recent
            .len()
            .saturating_sub(sizes.recent_writes(self.records));
        for (_, write) in self.recent.drain(..surplus) {
            self.earlier.merge(&write);
        }
    }
}

/// `None` for a dead record.
fn oldest_live_generation(record: &Record) -> Option<u32> {
    let content = record.versions().iter().filter(|it| it.is_content());
    content.map(Version::generation).min()
}
