//! Reading a page of one shard's records for a client.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::record_store::RecordStore;
use super::shards::ShardState;
use super::stored::{Entry, StoredShard};
use crate::config::Shard;
use crate::protocol::WallTime;
use crate::storage::{DiskError, Misses};
use crate::transport::{Fence, LiveOnly, PeerError, RangePage, RangeQuery, ReadMode};
use crate::version::{Address, AddressRange, Record, Records, leaf_of};

/// A page is cut after the record that passes this.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// The same for what is read from the disk, which a metadata-only page is far smaller than.
const MAX_READ_BYTES: usize = 32 << 20;

/// It holds the shard's lock, so it sees all of a write or none of it.
pub(super) fn read_range(
    records: &RecordStore,
    fence: Fence,
    shard: Shard,
    query: &RangeQuery,
) -> Result<RangePage, PeerError> {
    records.with_shard(fence, shard, |shard_state, stored| {
        let mut page = PageBuilder::new(query.mode, records.env().wall());
        // The range is tried in any case, so that one load serves both.
        let mut misses = Misses::default();
        for address in &query.points {
            if let Some(record) =
                misses.gather(records.load_for_reader(shard_state, stored, address))?
            {
                page.add_point(address.clone(), record);
            }
        }
        if let Some(range) = &query.range {
            misses.gather(add_range(
                records,
                shard_state,
                stored,
                range,
                query.live_only.as_ref(),
                &mut page,
            ))?;
        }
        misses.into_result()?;

        let mut page = page.finish();
        if records.state().peek().rebuild.contains(&shard) {
            page.rebuilding.push(shard.partition);
        }
        Ok(page)
    })
}

fn add_range(
    records: &RecordStore,
    shard_state: &mut ShardState,
    stored: &StoredShard,
    range: &AddressRange,
    live_only: Option<&LiveOnly>,
    page: &mut PageBuilder,
) -> Result<(), DiskError> {
    let limit = range.limit.max(1);
    let mut damaged = None;
    let mut passed_over = 0;
    let visit = |entry: Entry| {
        if passed_over >= stored.sizes.search() {
            return page.cut();
        }
        let is_in_leaves =
            |filter: &LiveOnly| filter.leaves >> leaf_of(entry.address_bytes()) & 1 == 1;
        let found = live_only
            .is_none_or(is_in_leaves)
            .then(|| stored.decode_for_reader(entry));
        match found {
            Some(Some((address, record))) if live_only.is_none() || record.is_live() => {
                page.advance_to(address, limit)?;
                page.add(record);
            }
            _ => {
                if let Some(None) = found {
                    damaged = Some(entry.address());
                }
                passed_over += 1;
                page.pass_over(entry.address());
            }
        }
        ControlFlow::Continue(())
    };
    match live_only {
        Some(_) => shard_state.visit_live(stored, range, visit)?,
        None => stored.visit_each([range.clone()], visit)?,
    }
    // Loading a damaged record drops it, and marks the shard as rebuilding.
    if let Some(address) = damaged {
        records.load(shard_state, stored.shard, &address)?;
    }

    let Some(LiveOnly { also, .. }) = live_only.filter(|filter| !filter.also.is_empty()) else {
        return Ok(());
    };
    let sent = BTreeSet::from_iter(page.records.iter().map(|(address, _)| address.clone()));
    let mut misses = Misses::default();
    for address in also.difference(&sent) {
        if page.accounts_for(address, range)
            && let Some(record) =
                misses.gather(records.load_for_reader(shard_state, stored, address))?
        {
            page.add_point(address.clone(), record);
        }
    }
    misses.into_result()
}

/// Fills a page, and cuts it where it has enough addresses or bytes.
pub(super) struct PageBuilder {
    mode: ReadMode,
    clock: WallTime,
    records: Records,
    /// The last address of the range that the page accounts for.
    position: Option<Address>,
    is_cut: bool,
    addresses: usize,
    read_bytes: usize,
    page_bytes: usize,
}

impl PageBuilder {
    /// `clock` must have been read before any of the records.
    pub fn new(mode: ReadMode, clock: WallTime) -> Self {
        Self {
            mode,
            clock,
            records: Records::new(),
            position: None,
            is_cut: false,
            addresses: 0,
            read_bytes: 0,
            page_bytes: 0,
        }
    }

    /// Moves on to the next address of the range, or cuts the page before it.
    pub fn advance_to(&mut self, address: Address, limit: usize) -> ControlFlow<()> {
        if self.addresses >= limit
            || self.page_bytes >= MAX_PAGE_BYTES
            || self.read_bytes >= MAX_READ_BYTES
        {
            return self.cut();
        }
        self.addresses += 1;
        self.position = Some(address);
        ControlFlow::Continue(())
    }

    /// Moves on to an address whose record is not sent.
    fn pass_over(&mut self, address: Address) {
        self.position = Some(address);
    }

    fn cut(&mut self) -> ControlFlow<()> {
        self.is_cut = true;
        ControlFlow::Break(())
    }

    fn accounts_for(&self, address: &Address, range: &AddressRange) -> bool {
        let cut = self.position.as_ref().filter(|_| self.is_cut);
        range.contains(address) && cut.is_none_or(|cut| !range.precedes(cut, address))
    }

    /// Adds the record at the address that the page has advanced to.
    pub fn add(&mut self, mut record: Record) {
        let address = self
            .position
            .clone()
            .expect("the page has advanced to the record");
        self.read_bytes += record.size();
        self.mode.apply(&mut record);
        self.page_bytes += address.as_bytes().len() + record.size();
        self.push(address, record);
    }

    /// Adds a record from outside the range, which counts against no limit.
    pub fn add_point(&mut self, address: Address, mut record: Record) {
        self.mode.apply(&mut record);
        self.push(address, record);
    }

    pub fn finish(self) -> RangePage {
        RangePage {
            records: self.records,
            cut: self.position.filter(|_| self.is_cut),
            rebuilding: Vec::new(),
            clock: self.clock,
        }
    }

    fn push(&mut self, address: Address, record: Record) {
        if !record.is_empty() {
            self.records.push((address, record));
        }
    }
}
