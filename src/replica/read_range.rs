//! Reading a page of one shard's records for a client.

use std::ops::ControlFlow;

use super::record_store::RecordStore;
use super::visit::{address_of, visit_range};
use crate::config::Shard;
use crate::protocol::WallTime;
use crate::storage::{StagingArea, format};
use crate::transport::{Fence, PeerError, RangePage, RangeQuery, ReadMode};
use crate::version::{Address, Record, Records};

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
    let mut locked = records.shards().lock(shard);
    let record_set = records.state().check_fence(fence)?.record_set;
    let shard_state = locked.entry(shard).or_default();
    let mut page = PageBuilder::new(query.mode, records.env().wall());

    for address in &query.points {
        page.add_point(address.clone(), records.load(shard_state, shard, address)?);
    }

    if let Some(range) = &query.range {
        let mut damaged = None;
        let areas = [StagingArea::of(shard.partition)];
        visit_range(
            records.store(),
            record_set,
            shard,
            areas,
            range,
            |key, value| {
                page.advance_to(address_of(key), range.limit.max(1))?;
                match format::decode(key, value) {
                    Some(record) => page.add(record),
                    None => damaged = Some(address_of(key)),
                }
                ControlFlow::Continue(())
            },
        )?;
        // Loading a damaged record drops it, and marks the shard as rebuilding.
        if let Some(address) = damaged {
            records.load(shard_state, shard, &address)?;
        }
    }

    let mut page = page.finish();
    if records.state().peek().rebuild.contains(&shard) {
        page.rebuilding.push(shard.partition);
    }
    Ok(page)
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
            self.is_cut = true;
            return ControlFlow::Break(());
        }
        self.addresses += 1;
        self.position = Some(address);
        ControlFlow::Continue(())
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
