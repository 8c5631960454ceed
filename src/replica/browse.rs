//! Reading records in order for a client, within one shard.

use std::ops::{Bound, ControlFlow};

use super::Replica;
use crate::ring::Shard;
use crate::storage::format::{self, Generation, SHARD_PREFIX};
use crate::storage::{Direction, DiskError, Lane};
use crate::transport::{Query, Refusal, Sheet, Stamp};
use crate::version::{Address, Record, Window};

/// A sheet is cut after the record that passes this.
const MAX_SHEET_BYTES: usize = 4 << 20;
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
    pub(super) fn browse(&self, stamp: Stamp, shard: Shard, query: &Query) -> Result<Sheet, Refusal> {
        let mut stripe = self.lock(shard);
        let generation = self.fence(stamp)?.generation;
        let (state, mut sheet) = (stripe.entry(shard).or_default(), self.blank_sheet());
        for address in &query.spots {
            Load::default().add(
                &mut sheet,
                address.clone(),
                self.load(state, shard, address)?,
                query.outline,
            );
        }
        if let Some(window) = &query.window {
            let (mut load, mut last, mut damaged, mut count) = (Load::default(), None, None, 0);
            self.visit(generation, shard, [Lane::of(shard.partition)], window, |key, value| {
                let address = Address::from_bytes(&key[SHARD_PREFIX..]);
                if count >= window.limit.max(1) || load.is_full() {
                    sheet.cut = last.take();
                    return ControlFlow::Break(());
                }
                match format::decode(key, value) {
                    Some(record) => load.add(&mut sheet, address.clone(), record, query.outline),
                    None => damaged = Some(address.clone()),
                }
                (count, last) = (count + 1, Some(address));
                ControlFlow::Continue(())
            })?;
            damaged.map(|address| self.load(state, shard, &address)).transpose()?;
        }
        sheet.refilling.extend(self.standing().refill.get(&shard).map(|shard| shard.partition));
        Ok(sheet)
    }

    pub(super) fn blank_sheet(&self) -> Sheet {
        Sheet { records: Vec::new(), cut: None, refilling: Vec::new(), clock: self.env().wall() }
    }

    pub(super) fn visit(
        &self,
        generation: Generation,
        shard: Shard,
        lanes: impl IntoIterator<Item = Lane>,
        window: &Window,
        mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>,
    ) -> Result<(), DiskError> {
        let [start, end] =
            [&window.start, &window.end].map(|at| format::record_key(generation, shard, at.as_bytes()));
        let direction = if window.reverse { Direction::Reverse } else { Direction::Forward };
        let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        self.store.scan(lanes, range, direction, &mut visit)
    }
}

impl Load {
    pub fn add(&mut self, sheet: &mut Sheet, address: Address, mut record: Record, outline: bool) {
        self.read += record.size();
        if outline {
            record.outline();
        }
        self.sent += address.as_bytes().len() + record.size();
        sheet.records.extend((!record.is_empty()).then_some((address, record)));
    }

    pub fn is_full(&self) -> bool {
        self.sent >= MAX_SHEET_BYTES || self.read >= MAX_READ_BYTES
    }
}
