//! One shard's records as they are stored, and visits to a range of them.

use std::ops::ControlFlow;

use super::shortcut_queue::ShortcutQueue;
use super::sizes::Sizes;
use super::state::ReplicaState;
use crate::config::Shard;
use crate::storage::format::{self, SHARD_PREFIX};
use crate::storage::{Areas, Direction, DiskError, Misses, ScanRange, StagingArea, Store};
use crate::version::{Address, AddressRange, Kind, RangeTombstone, Record};

/// How many further ranges are loaded with one that was missed, at least, and how many records of each.
const RANGES_AHEAD: usize = 8;

/// The shard may also be a namespace's index, whose entries have no values.
#[derive(Clone, Copy)]
pub(super) struct StoredShard<'a> {
    pub store: &'a Store,
    pub state: &'a ReplicaState,
    pub shard: Shard,
    pub sizes: Sizes,
    pub shortcuts: &'a ShortcutQueue,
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
        let is_index = self.shard == format::key_index_of(self.shard.namespace);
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

        let scan = ScanRange {
            // An entry of the index is staged with its record.
            areas: if is_index {
                Areas::All
            } else {
                Areas::One(area)
            },
            keys: start..key_of(&range.end),
            direction: if range.reverse {
                Direction::Reverse
            } else {
                Direction::Forward
            },
            // One more shows whether the range goes on.
            expected: range.limit.saturating_add(1),
        };
        let mut flow = ControlFlow::Continue(());
        self.store.scan(&scan, &mut |key, value| {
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
        let mut misses = Misses::default();
        let mut ranges = ranges.into_iter();
        for range in ranges.by_ref() {
            match misses.gather(self.visit(&range, &mut visit))? {
                Some(ControlFlow::Continue(())) => {}
                Some(ControlFlow::Break(())) => return Ok(()),
                None => {
                    // Between gaps a range has few records, and each would take a load of its own.
                    for next in ranges.take(
                        range
                            .limit
                            .clamp(RANGES_AHEAD, self.sizes.chunk().max(RANGES_AHEAD)),
                    ) {
                        let next = AddressRange {
                            limit: RANGES_AHEAD,
                            ..next
                        };
                        misses.gather(self.visit(&next, |_| ControlFlow::Break(())))?;
                    }
                    break;
                }
            }
        }
        misses.into_result()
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
