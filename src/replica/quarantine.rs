//! Putting the stored records out of use, by moving on to a new record set, and taking them back.
//!
//! A disk that was restored from a snapshot may hold values whose tombstones were reaped since, and
//! nobody could tell them from new writes. So its records are *quarantined*: they stay where they
//! are, and no request reads them. The node keeps only what this process has minted, which may exist
//! nowhere else yet, and rebuilds the rest from the other replicas.
//!
//! If no replica has a copy to rebuild from, an operator can have the records taken back:
//! `repair::stranded` tells when.

use std::ops::ControlFlow;

use super::minter::Minter;
use super::record_store::RecordStore;
use super::shards::ShardState;
use super::state::ReplicaState;
use super::walk::{WalkStep, walk, walk_blocking};
use crate::config::Shard;
use crate::env::Mark;
use crate::storage::format::{self, RecordSet};
use crate::storage::{DiskError, Priority, Reader, StagingArea, Write};
use crate::transport::{Fence, PeerError, Span};
use crate::version::{Address, GcEpoch, Record};

/// The records of the sets that are out of use.
pub struct Quarantined<'a> {
    records: &'a RecordStore,
}

impl<'a> Quarantined<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    /// Whether the shard has no record in any set that may still be needed.
    pub async fn is_empty(&self, state: &ReplicaState, shard: Shard) -> Result<bool, DiskError> {
        for record_set in state.quarantined_sets(shard) {
            let span = Span::all_of(shard);
            let stop = |_, _, _: &mut Vec<(_, ())>| ControlFlow::Break(());
            let store = self.records.store();
            let look = || walk(store, record_set, &span, stop);
            if store.read(Reader::Background, look).await?.visited > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Merges the next records of a span, from an earlier set into the one in use. Damaged ones are
    /// left out.
    pub async fn take_back(
        &self,
        fence: Fence,
        record_set: RecordSet,
        span: &Span,
    ) -> Result<WalkStep<Record>, PeerError> {
        let store = self.records.store();
        let step = || {
            walk(store, record_set, span, |address, record, items| {
                items.push((address, record));
                ControlFlow::Continue(())
            })
        };
        let mut chunk = store.read(Reader::Background, step).await?;
        for (address, record) in &mut chunk.items {
            if let Some(role) = address.part_of() {
                let head = Address::head(&address.key());
                let fetch = || self.records.fetch(record_set, span.shard, &head);
                if let Some(head) = store.read(Reader::Background, fetch).await? {
                    record.erase_by_overdue(&head, role, fence.gc_epoch);
                }
            }
            record.take_back(fence.gc_epoch);
            self.records
                .merge(fence, span.shard, address, record, Priority::Transfer)
                .await?;
        }
        Ok(chunk)
    }
}

/// Quarantines the records, and moves on to `gc_epoch`. If the disk cannot be read, the node stays
/// in its old GC epoch, in which no peer will take its data.
///
/// Nothing may be written meanwhile, so this alone waits for the disk under the shards' locks.
pub(super) fn quarantine(records: &RecordStore, gc_epoch: GcEpoch) {
    let Some(view) = records.cluster().view() else {
        return;
    };
    let mut locked = records.shards().lock_all();
    let before = records.state().current();
    // Another thread may have got here first.
    if gc_epoch <= before.unfinished {
        return records.state().advance_to(gc_epoch);
    }

    let mut kept = Vec::new();
    for (&shard, shard_state) in locked.iter_mut().flat_map(|shards| shards.iter_mut()) {
        if !shard_state.has_minted {
            continue;
        }
        match own_writes(records, before.record_set, shard, shard_state, gc_epoch) {
            Ok(writes) => kept.push((shard, writes)),
            Err(error) => return tracing::error!(%error, "cannot quarantine the restored data"),
        }
    }

    tracing::warn!(
        "this disk is older than the cluster remembers; its data is quarantined, and will be rebuilt"
    );
    records.env().mark(Mark::Quarantined);
    records.store().together(|| {
        for (shard, writes) in kept {
            records
                .store()
                .stage(StagingArea::of(shard.partition), writes);
        }
        records.state().modify(|state| {
            state.record_set = state.record_set.next();
            state.key_indexes.clear();
            state.indexes.begin_again();
            state.fence.gc_epoch = gc_epoch;
            state.unfinished = gc_epoch.next();
            state.filled_for = 0;
            state.mark_lost(view.shards().map(|(shard, _)| shard));
            state.mark_quarantined(view.shards().map(|(shard, _)| shard));
        });
    });
    for shard_state in locked.iter_mut().flat_map(|shards| shards.values_mut()) {
        shard_state.forget_records();
    }
}

/// Moves on to an empty record set and a blank state, unless any value is stored, or may be in
/// quarantine.
pub(super) fn start_afresh(records: &RecordStore, also: impl FnOnce()) -> bool {
    let mut locked = records.shards().lock_all();
    let holds_values = |shard_state: &ShardState| {
        let stats = shard_state.tree.summary.stats;
        stats.records > stats.tombstones
    };
    if locked
        .iter()
        .flat_map(|shards| shards.values())
        .any(holds_values)
        || !records.state().peek().quarantined.is_empty()
    {
        return false;
    }

    records.store().together(|| {
        records.state().modify(|state| {
            *state = ReplicaState {
                record_set: state.record_set.next(),
                ..ReplicaState::default()
            };
        });
        also();
    });
    for shard_state in locked.iter_mut().flat_map(|shards| shards.values_mut()) {
        shard_state.forget_records();
        shard_state.retire_actors();
        shard_state.has_minted = false;
    }
    true
}

/// The writes that carry what this process has minted in a shard into the next record set.
fn own_writes(
    records: &RecordStore,
    record_set: RecordSet,
    shard: Shard,
    shard_state: &mut ShardState,
    gc_epoch: GcEpoch,
) -> Result<Vec<Write>, DiskError> {
    let minter = Minter::new(records);
    let mut span = Span::all_of(shard);
    let mut writes = Vec::new();
    loop {
        let chunk = walk_blocking(
            records.store(),
            record_set,
            &span,
            |address, mut record, items| {
                record.retain_own_writes(|actor| minter.is_own(actor, shard_state), gc_epoch);
                if !record.is_empty() {
                    items.push((address, record));
                }
                ControlFlow::Continue(())
            },
        )?;
        if !chunk.damaged.is_empty() {
            shard_state.retire_actors();
        }

        for (address, record) in chunk.items {
            if !record.is_tombstone() {
                records.env().mark(Mark::KeptOwnWriteInQuarantine);
            }
            let key = format::record_key(record_set.next(), shard, address.as_bytes());
            let value = format::encode(&key, &record, record.size());
            writes.push((key, Some(value)));
        }
        span.after = chunk.resume;
        if span.after.is_none() {
            return Ok(writes);
        }
    }
}
