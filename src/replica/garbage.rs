//! Dropping what this node no longer needs: old tombstones, dropped namespaces, and records that it
//! has handed off. `repair` decides when each is safe.

use std::collections::BTreeSet;
use std::ops::{Bound, ControlFlow, Range};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use super::record_store::RecordStore;
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::{NamespaceId, Partition};
use crate::storage::format;
use crate::storage::{Direction, Disk, DiskError, Reader, StagingArea};
use crate::transport::{Fence, PeerError};
use crate::version::{Address, GcEpoch, Record};

const PURGED_AT_ONCE: usize = 1024;

pub struct GarbageCollector<'a> {
    records: &'a RecordStore,
    wanted_epoch: &'a AtomicU64,
}

impl<'a> GarbageCollector<'a> {
    pub(super) fn new(records: &'a RecordStore, wanted_epoch: &'a AtomicU64) -> Self {
        Self {
            records,
            wanted_epoch,
        }
    }

    /// Whether the shard has records to trim in this GC epoch. If so, it forgets that, and the
    /// caller must either trim them all or call [`Self::put_off_trimming`].
    pub fn begin_trimming(&self, shard: Shard, gc_epoch: GcEpoch) -> bool {
        let mut locked = self.records.shards().lock(shard);
        let Some(shard_state) = locked.get_mut(&shard) else {
            return false;
        };
        let garbage_since = &mut shard_state.tree.summary.garbage_since;
        garbage_since
            .take_if(|since| *since < self.records.horizon(gc_epoch))
            .is_some()
    }

    /// Keeps the GC epochs going until this one, although there may be nothing to reap.
    pub fn ask_for_gc_epoch(&self, gc_epoch: GcEpoch) {
        self.wanted_epoch.fetch_max(gc_epoch.0, Relaxed);
    }

    pub fn wanted_gc_epoch(&self) -> GcEpoch {
        GcEpoch(self.wanted_epoch.load(Relaxed))
    }

    /// Remembers that the shard still has garbage from this GC epoch.
    pub fn put_off_trimming(&self, shard: Shard, since: Option<GcEpoch>) {
        self.records
            .shards()
            .lock_state(shard)
            .tree
            .note_garbage(since);
    }

    /// Drops a record's long-dead clock entries. A tombstone that has none left is reaped.
    pub async fn trim(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
    ) -> Result<(), PeerError> {
        let updated = self.records.rewrite(fence, shard, address).await?;
        let (_, record) = &updated.records[0];
        if !updated.changed {
            self.put_off_trimming(shard, record.garbage_since());
        } else if record.is_empty() {
            self.records.env().mark(Mark::Reaped);
        } else {
            self.records.env().mark(Mark::Trimmed);
        }
        Ok(())
    }

    /// Drops a record that all replicas of its shard have confirmed, unless it has changed since.
    pub async fn release(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        digest: u64,
    ) -> Result<(), PeerError> {
        let release = || {
            self.records
                .update(fence, shard, [(address, ())], |shard_state, record, ()| {
                    if record.digest(address) == digest {
                        *record = Record::default();
                        shard_state.retire_actors();
                    }
                    Ok(())
                })
        };
        self.records
            .store()
            .read(Reader::Background, release)
            .await?;
        Ok(())
    }

    /// The namespaces of which this node holds anything, on disk or in memory.
    pub fn held_namespaces(&self) -> Result<BTreeSet<NamespaceId>, PeerError> {
        let shards = self.records.shards();
        if !shards.is_surveyed() {
            return Err(PeerError::Loading);
        }
        let with_state = shards.filter(|_| true).into_iter();
        let mut held = BTreeSet::from_iter(with_state.map(|shard| shard.namespace));
        held.extend(self.records.state().peek().key_indexes.keys());
        Ok(held)
    }

    /// Deletes some records of a namespace that was dropped, and says how many. Zero means done.
    pub async fn purge(&self, fence: Fence, namespace: NamespaceId) -> Result<usize, PeerError> {
        // Past the fence, no write to the namespace will be taken.
        let record_set = self.records.state().check_fence(fence)?.record_set;
        let count =
            delete_first_keys(self.records, format::namespace_keys(record_set, namespace)).await?;
        if count == 0 {
            self.records.shards().forget_namespace(namespace);
            self.records.key_index_gaps().forget(namespace);
            self.records
                .state()
                .modify(|state| _ = state.key_indexes.remove(&namespace));
        } else {
            self.records.env().mark(Mark::NamespacePurged);
        }
        Ok(count)
    }
}

/// Deletes some keys of a range to which no new write can come, and says how many. Zero means done.
pub(super) async fn delete_first_keys(
    records: &RecordStore,
    range: Range<Bytes>,
) -> Result<usize, DiskError> {
    // Past the shards' locks, none is under way either.
    drop(records.shards().lock_all());
    records.store().sync_all().await?;

    // With nothing staged, the disk shows the whole range, and any staging area can take the deletes.
    let keys = records
        .store()
        .read_committed(move |disk| first_keys(disk, range))
        .await?;
    let count = keys.len();
    records.store().stage(
        StagingArea::of(Partition(0)),
        keys.into_iter().map(|key| (key, None)),
    );
    Ok(count)
}

fn first_keys(
    disk: &dyn Disk,
    Range { start, end }: Range<Bytes>,
) -> Result<Vec<Bytes>, DiskError> {
    let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));

    let mut keys = Vec::new();
    disk.scan(range, Direction::Forward, &mut |key, _| {
        keys.push(Bytes::copy_from_slice(key));
        if keys.len() < PURGED_AT_ONCE {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;
    Ok(keys)
}
