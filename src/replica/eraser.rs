//! Erasing what range tombstones hide. Each replica does so by itself, whoever else is up.

use std::ops::ControlFlow;

use super::record_store::RecordStore;
use super::shards::ShardState;
use super::stored::{Budget, StoredShard};
use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::storage::{DiskError, Priority, Reader};
use crate::transport::{Fence, PeerError};
use crate::version::{Address, AddressRange, GcEpoch, Record, Records};

pub struct Eraser<'a> {
    records: &'a RecordStore,
}

impl<'a> Eraser<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    /// The prefixes of the shard's doomed ranges.
    pub fn doomed(&self, fence: Fence, shard: Shard) -> Result<Vec<Address>, PeerError> {
        self.records.with_shard(fence, shard, |shard_state, _| {
            Ok(shard_state.accounts.doomed.prefixes())
        })
    }

    /// Erases the next records of a doomed range, and says how many it read. Zero means that nothing
    /// more can be done for now.
    pub async fn erase_more(
        &self,
        fence: Fence,
        shard: Shard,
        prefix: &Address,
    ) -> Result<usize, PeerError> {
        let step = || self.erase_loaded(fence, shard, prefix);
        self.records.store().read(Reader::Background, step).await
    }

    fn erase_loaded(
        &self,
        fence: Fence,
        shard: Shard,
        prefix: &Address,
    ) -> Result<usize, PeerError> {
        self.records
            .with_shard(fence, shard, |shard_state, stored| {
                let unconfirmed_since = self.unconfirmed_since(shard_state, stored, prefix)?;
                let Some(doomed) = shard_state.accounts.doomed.get_mut(prefix) else {
                    return Ok(0);
                };
                // An earlier tombstone holds up the GC epoch, and so cannot wait for one that needs the next.
                if unconfirmed_since.is_some() && doomed.since >= fence.gc_epoch {
                    return Ok(0);
                }
                doomed.unconfirmed_since = doomed
                    .unconfirmed_since
                    .into_iter()
                    .chain(unconfirmed_since)
                    .min();

                let rest = AddressRange {
                    limit: stored.sizes.large_collection(),
                    ..doomed.rest.clone()
                };
                let mut budget = Budget::of(rest.limit);
                let mut addresses = Vec::new();
                let mut loaded = Records::new();
                let flow = stored.visit(&rest, |entry| {
                    budget.spend(entry)?;
                    let address = entry.address();
                    loaded.extend(entry.decode().map(|record| (address.clone(), record)));
                    addresses.push(address);
                    ControlFlow::Continue(())
                })?;

                // Every update erases.
                let inputs = addresses.iter().map(|address| (address, ()));
                let updated = self.records.update_locked(
                    Priority::Ordinary,
                    shard_state,
                    stored,
                    loaded,
                    inputs,
                    |_, _, ()| Ok(()),
                )?;
                if updated.changed {
                    self.records.env().mark(match prefix.part_of() {
                        Some(_) => Mark::CollectionErased,
                        None => Mark::FlushErased,
                    });
                }

                let all_doomed = &mut shard_state.accounts.doomed;
                match (all_doomed.get_mut(prefix), addresses.last()) {
                    (Some(doomed), Some(last)) if flow.is_break() => doomed.rest.skip_past(last),
                    _ => all_doomed.end_pass(prefix),
                }
                Ok(addresses.len())
            })
    }

    /// Whether the shard still holds something that a range tombstone from before the fence's GC epoch
    /// hides. A proposal counts, since it may be committed at any later time.
    pub async fn is_behind(&self, fence: Fence, shard: Shard) -> Result<bool, PeerError> {
        if self.records.env().planted(Bug::ReapBeforeErasing) {
            return Ok(false);
        }
        let look = |shard_state: &mut ShardState, stored: &StoredShard| {
            if shard_state.accounts.doomed.has_any_before(fence.gc_epoch) {
                return Ok(true);
            }
            for address in Vec::from_iter(shard_state.tree.proposals.keys().cloned()) {
                let Some(role) = address.collection() else {
                    continue;
                };
                let head = self.head_of(shard_state, stored, &address)?;
                let proposal = self.records.load(shard_state, shard, &address)?.proposal();
                let proposed = proposal.map(|it| it.records).unwrap_or_default();
                let mut earlier = head
                    .range_tombstones_of(role)
                    .filter(|it| it.gc_epoch < fence.gc_epoch);
                if earlier.any(|tombstone| proposed.iter().any(|(_, it)| tombstone.hides_any(it))) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        self.records
            .with_shard_loaded(Reader::Background, fence, shard, look)
            .await
    }

    /// The earliest epoch of the range's tombstones that are not confirmed. That of a flush always is.
    fn unconfirmed_since(
        &self,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        prefix: &Address,
    ) -> Result<Option<GcEpoch>, DiskError> {
        if prefix.part_of().is_none() {
            return Ok(None);
        }
        let head = self.head_of(shard_state, stored, prefix)?;
        let confirmed =
            Vec::from_iter(head.confirmed_range_tombstones(stored.state.fence.gc_epoch));
        let unconfirmed = head.range_tombstones().filter(|it| !confirmed.contains(it));
        Ok(unconfirmed.map(|it| it.gc_epoch).min())
    }

    fn head_of(
        &self,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        part: &Address,
    ) -> Result<Record, DiskError> {
        self.records
            .load_for_reader(shard_state, stored, &Address::head(&part.key()))
    }
}
