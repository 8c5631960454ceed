//! Reading records in order for a client: under one key, or across all of a namespace's shards.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};
use std::time::Duration;

use super::Replica;
use crate::cluster::View;
use crate::ring::{NamespaceId, Shard};
use crate::storage::format::{self, Generation, SHARD_PREFIX};
use crate::storage::{Direction, DiskError, Lane};
use crate::transport::{Query, Refusal, Sheet, Stamp};
use crate::version::{Address, Record, Window};

/// A sheet is cut after the record that passes this.
const MAX_SHEET_BYTES: usize = 4 << 20;
/// The same for what is read from the disk to make it, which for an outline is far more.
const MAX_READ_BYTES: usize = 32 << 20;
const MAX_TURN_WAIT: Duration = Duration::from_secs(5);
/// How many shards and records a scan looks at before it lets other requests run.
const LOOKS_AT_ONCE: usize = 64;

/// What a sheet has taken from its window so far.
#[derive(Default)]
struct Load {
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
            self.visit(generation, shard, window, |key, value| {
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

    /// It first finds the window's first addresses, looking at less of each shard as their last one
    /// draws nearer, and then reads only those records.
    pub(super) async fn scan(
        &self,
        view: &View,
        stamp: Stamp,
        namespace: NamespaceId,
        window: Window,
        outline: bool,
    ) -> Result<Sheet, Refusal> {
        let _turn = tokio::time::timeout(MAX_TURN_WAIT, self.scanning.acquire())
            .await
            .map_err(|_| DiskError::Busy)?;
        let (before, mut sheet) = (self.fence(stamp)?, self.blank_sheet());
        let own =
            view.shards().filter(|(shard, homes)| shard.namespace == namespace && homes.contains(view.me));
        let own: Vec<Shard> = own.map(|(shard, _)| shard).collect();
        let (limit, mut narrowed) = (window.limit.max(1), window.clone());
        let (mut first, mut looks) = (BTreeMap::new(), 0);
        for &shard in &own {
            let mut found = 0;
            self.visit(before.generation, shard, &narrowed, |key, _| {
                let address = Address::from_bytes(&key[SHARD_PREFIX..]);
                found += 1;
                first.insert(address.clone(), shard);
                // One more than the limit is kept, to tell whether there is more.
                let surplus = if window.reverse { first.first_entry() } else { first.last_entry() };
                let is_last = surplus.is_some_and(|entry| *entry.key() == address);
                if first.len() <= limit + 1 {
                    return ControlFlow::Continue(());
                }
                let _ = if window.reverse { first.pop_first() } else { first.pop_last() };
                if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            match (first.len() > limit, first.first_key_value().zip(first.last_key_value())) {
                (true, Some(((lowest, _), _))) if window.reverse => narrowed.start = lowest.clone(),
                (true, Some((_, (highest, _)))) => narrowed.end = highest.clone(),
                _ => {}
            }
            pause_after(&mut looks, 1 + found / 4).await;
        }
        let (mut first, mut load, mut last) = (first.into_iter(), Load::default(), None);
        for count in 0.. {
            let Some((address, shard)) = (if window.reverse { first.next_back() } else { first.next() })
            else {
                break;
            };
            if count >= limit || load.is_full() {
                sheet.cut = last;
                break;
            }
            load.add(&mut sheet, address.clone(), self.read(stamp, shard, &address)?.record, outline);
            last = Some(address);
            pause_after(&mut looks, 1).await;
        }
        let after = self.fence(stamp)?;
        let is_short = |shard: &Shard| before.refill.contains(shard) || after.refill.contains(shard);
        let lost_more = before.losses != after.losses;
        sheet.refilling =
            own.into_iter().filter(|shard| lost_more || is_short(shard)).map(|s| s.partition).collect();
        Ok(sheet)
    }

    fn blank_sheet(&self) -> Sheet {
        Sheet { records: Vec::new(), cut: None, refilling: Vec::new(), clock: self.env().wall() }
    }

    fn visit(
        &self,
        generation: Generation,
        shard: Shard,
        window: &Window,
        mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>,
    ) -> Result<(), DiskError> {
        let [start, end] =
            [&window.start, &window.end].map(|at| format::record_key(generation, shard, at.as_bytes()));
        let direction = if window.reverse { Direction::Reverse } else { Direction::Forward };
        let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        self.store.scan(Lane::of(shard.partition), range, direction, &mut visit)
    }
}

impl Load {
    fn add(&mut self, sheet: &mut Sheet, address: Address, mut record: Record, outline: bool) {
        self.read += record.size();
        if outline {
            record.outline();
        }
        self.sent += address.as_bytes().len() + record.size();
        sheet.records.extend((!record.is_empty()).then_some((address, record)));
    }

    fn is_full(&self) -> bool {
        self.sent >= MAX_SHEET_BYTES || self.read >= MAX_READ_BYTES
    }
}

async fn pause_after(looks: &mut usize, more: usize) {
    *looks += more;
    if *looks >= LOOKS_AT_ONCE {
        *looks = 0;
        tokio::task::yield_now().await;
    }
}
