//! Reading records in order for a client, within one shard.

use std::ops::{Bound, ControlFlow};

use super::Replica;
use crate::config::Shard;
use crate::storage::format::{self, RecordSet, SHARD_PREFIX};
use crate::storage::{Direction, DiskError, StagingArea};
use crate::transport::{Fence, PeerError, RangePage, RangeQuery};
use crate::version::{Address, AddressRange, Record};

/// A sheet is cut after the record that passes this.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// The same for what is read from the disk to make it, which for an outline is far more.
const MAX_READ_BYTES: usize = 32 << 20;

/// What a sheet has taken from its window so far.
#[derive(Default)]
pub(super) struct Load {
    read: usize,
    sent: usize,
}

impl Replica {
    /// Under the shard's lock, so it sees all of a write or none of it.
    pub(super) fn read_range(
        &self,
        fence: Fence,
        shard: Shard,
        query: &RangeQuery,
    ) -> Result<RangePage, PeerError> {
        let mut stripe = self.lock(shard);
        let record_set = self.check_fence(fence)?.record_set;
        let (state, mut page) = (stripe.entry(shard).or_default(), self.empty_page());
        for address in &query.points {
            Load::default().add(
                &mut page,
                address.clone(),
                self.load(state, shard, address)?,
                query.metadata_only,
            );
        }
        if let Some(range) = &query.range {
            let (mut load, mut last, mut damaged, mut count) = (Load::default(), None, None, 0);
            self.visit(
                record_set,
                shard,
                [StagingArea::of(shard.partition)],
                range,
                |key, value| {
                    let address = Address::from_bytes(&key[SHARD_PREFIX..]);
                    if count >= range.limit.max(1) || load.is_full() {
                        page.cut = last.take();
                        return ControlFlow::Break(());
                    }
                    match format::decode(key, value) {
                        Some(record) => {
                            load.add(&mut page, address.clone(), record, query.metadata_only)
                        }
                        None => damaged = Some(address.clone()),
                    }
                    (count, last) = (count + 1, Some(address));
                    ControlFlow::Continue(())
                },
            )?;
            damaged
                .map(|address| self.load(state, shard, &address))
                .transpose()?;
        }
        page.rebuilding.extend(
            self.replica_state()
                .rebuild
                .get(&shard)
                .map(|shard| shard.partition),
        );
        Ok(page)
    }

    pub(super) fn empty_page(&self) -> RangePage {
        RangePage {
            records: Vec::new(),
            cut: None,
            rebuilding: Vec::new(),
            clock: self.env().wall(),
        }
    }

    pub(super) fn visit(
        &self,
        record_set: RecordSet,
        shard: Shard,
        areas: impl IntoIterator<Item = StagingArea>,
        range: &AddressRange,
        mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>,
    ) -> Result<(), DiskError> {
        let [start, end] = [&range.start, &range.end]
            .map(|at| format::record_key(record_set, shard, at.as_bytes()));
        let direction = if range.reverse {
            Direction::Reverse
        } else {
            Direction::Forward
        };
        let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        self.store.scan(areas, range, direction, &mut visit)
    }
}

impl Load {
    pub fn add(
        &mut self,
        page: &mut RangePage,
        address: Address,
        mut record: Record,
        metadata_only: bool,
    ) {
        self.read += record.size();
        if metadata_only {
            record.strip_values();
        }
        self.sent += address.as_bytes().len() + record.size();
        page.records
            .extend((!record.is_empty()).then_some((address, record)));
    }

    pub fn is_full(&self) -> bool {
        self.sent >= MAX_PAGE_BYTES || self.read >= MAX_READ_BYTES
    }
}
