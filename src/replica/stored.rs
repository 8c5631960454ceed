//! One shard's records as they are stored, and visits to a range of them.

use std::ops::{Bound, ControlFlow};

use super::sizes::Sizes;
use super::state::ReplicaState;
use crate::config::Shard;
use crate::storage::format::{self, SHARD_PREFIX};
use crate::storage::{Direction, DiskError, StagingArea, Store};
use crate::version::{Address, AddressRange, Kind, RangeTombstone, Record};

/// The shard may also be a namespace's index, whose entries have no values.
#[derive(Clone, Copy)]
pub(super) struct StoredShard<'a> {
    pub store: &'a Store,
    pub state: &'a ReplicaState,
    pub shard: Shard,
    pub sizes: Sizes,
}

/// A record that has not been decoded.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    key: &'a [u8],
    value: &'a [u8],
}

impl<'a> StoredShard<'a> {
    /// Visits the records of a range in its direction, and tells whether `visit` has ended that.
    pub fn visit(
        &self,
        range: &AddressRange,
        mut visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, DiskError> {
        let key_of = |address: &Address| {
            format::record_key(self.state.record_set, self.shard, address.as_bytes())
        };
        let start = key_of(&range.start);
        let is_index = self.shard == format::index_of(self.shard.namespace);
        let area = StagingArea::of(self.shard.partition);

        // A live record between two gaps is a range of one, and a get is cheaper than a seek.
        if !is_index && range.is_point() {
            let value = self.store.get(area, &start)?;
            return Ok(value.map_or(ControlFlow::Continue(()), |value| {
                visit(Entry {
                    key: &start,
                    value: &value,
                })
            }));
        }

        let end = key_of(&range.end);
        let keys = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        let direction = if range.reverse {
            Direction::Reverse
        } else {
            Direction::Forward
        };
        // An entry of the index is staged with its record.
        let areas = StagingArea::all().filter(|&other| is_index || other == area);
        let mut flow = ControlFlow::Continue(());
        self.store.scan(areas, keys, direction, &mut |key, value| {
            flow = visit(Entry { key, value });
            flow
        })?;
        Ok(flow)
    }

    /// Visits each range in turn, until `visit` breaks.
    pub fn visit_each(
        &self,
        ranges: impl IntoIterator<Item = AddressRange>,
        mut visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> Result<(), DiskError> {
        for range in ranges {
            if self.visit(&range, &mut visit)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// The range tombstone of the namespace, if it has ever been flushed.
    #[inline]
    pub fn flush(&self) -> Option<&'a RangeTombstone> {
        let flush = self.state.flushes.get(&self.shard.namespace)?;
        Some(&flush.tombstone)
    }

    /// Takes out of a record what a flush has deleted. Nothing may be shown or changed without that.
    #[inline]
    pub fn erase_flushed(&self, address: &Address, record: &mut Record) {
        if let Some(flush) = self.flush()
            && !address.is(Kind::BallotFloor)
        {
            flush.erase(record);
        }
    }

    /// The record as it is shown, or `None` if it is damaged.
    pub fn decode_for_reader(&self, entry: Entry) -> Option<(Address, Record)> {
        let address = entry.address();
        let mut record = entry.decode()?;
        self.erase_flushed(&address, &mut record);
        Some((address, record))
    }
}

impl Entry<'_> {
    pub fn address(&self) -> Address {
        Address::from_bytes(self.address_bytes())
    }

    pub fn address_bytes(&self) -> &[u8] {
        &self.key[SHARD_PREFIX..]
    }

    pub fn size(&self) -> usize {
        self.key.len() + self.value.len()
    }

    /// `None` if it is damaged.
    pub fn decode(&self) -> Option<Record> {
        format::decode(self.key, self.value)
    }
}

/// Ends a piece of work under a shard's lock when it has read enough.
pub(super) struct Budget {
    records: usize,
    bytes: usize,
}

impl Budget {
    const BYTES: usize = 4 << 20;

    pub fn of(records: usize) -> Self {
        Self {
            records,
            bytes: Self::BYTES,
        }
    }

    /// Pays for an entry, or breaks if the earlier ones have used it all.
    pub fn spend(&mut self, entry: Entry) -> ControlFlow<()> {
        if self.records == 0 || self.bytes == 0 {
            return ControlFlow::Break(());
        }
        self.records -= 1;
        self.bytes = self.bytes.saturating_sub(entry.size());
        ControlFlow::Continue(())
    }
}
