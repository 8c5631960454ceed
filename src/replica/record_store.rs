//! Reading and merging records, behind the fence.

use std::sync::Arc;

use super::index::IndexGaps;
use super::revision_log::RevisionLog;
use super::shards::{ShardState, Shards};
use super::sizes::Sizes;
use super::state::{Presence, ReplicaState, StateCell};
use super::stored::StoredShard;
use super::unchecked::UncheckedShards;
use super::update::{Update, Updated};
use super::upkeep::{Upkeep, needs_upkeep};
use crate::cluster::Cluster;
use crate::config::Shard;
use crate::env::{Bug, Env, Mark};
use crate::storage::format::{self, RecordSet};
use crate::storage::{DiskError, Priority, StagingArea, Store};
use crate::transport::{Fence, PeerError};
use crate::version::{Actor, Address, GcEpoch, Record, Records, Role};

/// This node's records. Every change to one goes through [`RecordStore::update_locked`].
pub struct RecordStore {
    cluster: Arc<Cluster>,
    store: Arc<Store>,
    shards: Shards,
    state: StateCell,
    unchecked: UncheckedShards,
    revisions: RevisionLog,
    index_gaps: IndexGaps,
    sizes: Sizes,
}

/// What this node has at one address.
pub struct LocalCopy {
    pub record: Record,
    /// If false, the shard is rebuilding, and the record may lack acknowledged writes.
    pub in_sync: bool,
}

impl RecordStore {
    /// Takes no lock, unless the record is damaged.
    pub fn read(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
    ) -> Result<LocalCopy, PeerError> {
        let before = self.state.peek();
        let mut record = match self.fetch(before.record_set, shard, address)? {
            Some(record) => record,
            None => self.load(&mut self.shards.lock_state(shard), shard, address)?,
        };
        // Checked after the read, the fence shows that the record was read in time.
        let after = self.state.check_fence(fence)?;
        self.stored(&after, shard)
            .erase_flushed(address, &mut record);

        let was_rebuilding = before.rebuild.contains(&shard) || after.rebuild.contains(&shard);
        let in_sync = !was_rebuilding && before.record_set == after.record_set;
        Ok(LocalCopy {
            record,
            in_sync: in_sync || self.env().planted(Bug::CountRebuilding),
        })
    }

    /// Merges another replica's record into this one's, and tells whether that changed anything.
    pub fn merge(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        other: &Record,
        priority: Priority,
    ) -> Result<bool, PeerError> {
        Ok(self
            .merge_each(fence, shard, [(address, other)], priority)?
            .changed)
    }

    /// Merges all of the records or none.
    pub fn merge_all(
        &self,
        fence: Fence,
        shard: Shard,
        records: &Records,
        priority: Priority,
    ) -> Result<(), PeerError> {
        let others = records.iter().map(|(address, record)| (address, record));
        self.merge_each(fence, shard, others, priority).map(drop)
    }

    /// Resolves once all that was written to the shard so far is on disk.
    pub fn sync(&self, shard: Shard) -> impl Future<Output = Result<(), DiskError>> + use<> {
        let synced = self.store.sync(StagingArea::of(shard.partition));
        let skips_sync = self.env().planted(Bug::AckBeforeSync);
        async move { if skips_sync { Ok(()) } else { synced.await } }
    }
}

/// What the other parts of the replica build on.
impl RecordStore {
    pub(super) fn open(
        cluster: Arc<Cluster>,
        store: Arc<Store>,
        sizes: Sizes,
    ) -> Result<Self, DiskError> {
        let view = cluster.view();
        let config = view.as_ref().map(|view| &*view.config);
        Ok(Self {
            state: StateCell::open(cluster.env().clone(), store.clone(), config)?,
            index_gaps: IndexGaps::default(),
            sizes,
            shards: Shards::new(),
            unchecked: UncheckedShards::default(),
            revisions: RevisionLog::default(),
            cluster,
            store,
        })
    }

    pub(super) fn env(&self) -> &Env {
        self.cluster.env()
    }

    pub(super) fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn shards(&self) -> &Shards {
        &self.shards
    }

    pub(super) fn state(&self) -> &StateCell {
        &self.state
    }

    pub(super) fn unchecked(&self) -> &UncheckedShards {
        &self.unchecked
    }

    pub(super) fn index_gaps(&self) -> &IndexGaps {
        &self.index_gaps
    }

    pub(super) fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub(super) fn stored<'a>(&'a self, state: &'a ReplicaState, shard: Shard) -> StoredShard<'a> {
        StoredShard {
            store: &self.store,
            state,
            shard,
            sizes: self.sizes,
        }
    }

    /// Runs `work` under the shard's lock, unless the fence has moved on.
    #[inline]
    pub(super) fn with_shard<T>(
        &self,
        fence: Fence,
        shard: Shard,
        work: impl FnOnce(&mut ShardState, &StoredShard) -> Result<T, PeerError>,
    ) -> Result<T, PeerError> {
        let mut shard_state = self.shards.lock_state(shard);
        let state = self.state.check_fence(fence)?;
        let stored = self.stored(&state, shard);
        shard_state.catch_up(&stored);
        work(&mut shard_state, &stored)
    }

    /// Stores a record again. Every update erases, trims and marks, so this does just those.
    pub(super) fn rewrite(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
    ) -> Result<Updated, PeerError> {
        self.update(fence, shard, [(address, ())], |_, _, ()| Ok(()))
    }

    /// Each start of a process has new actors. To keep one would take a counter on disk, and a
    /// restored disk would bring an old counter back.
    pub(super) fn first_actor(&self) -> Actor {
        if self.env().planted(Bug::KeepActor) {
            return Actor(self.cluster.me().0);
        }
        Actor(self.cluster.boot_id().0)
    }

    pub(super) fn revisions(&self) -> &RevisionLog {
        &self.revisions
    }

    /// Changes records under their shard's lock, all or none. `change` is called with each input
    /// and the record at its address. The inputs for one address must be next to each other.
    pub(super) fn update<'a, T>(
        &self,
        fence: Fence,
        shard: Shard,
        inputs: impl IntoIterator<Item = (&'a Address, T)>,
        change: impl FnMut(&mut ShardState, &mut Record, T) -> Result<(), PeerError>,
    ) -> Result<Updated, PeerError> {
        self.update_with(Priority::Ordinary, fence, shard, inputs, change)
    }

    /// As [`Self::update`], with a claim on the overdraft of a full disk.
    pub(super) fn update_with<'a, T>(
        &self,
        priority: Priority,
        fence: Fence,
        shard: Shard,
        inputs: impl IntoIterator<Item = (&'a Address, T)>,
        change: impl FnMut(&mut ShardState, &mut Record, T) -> Result<(), PeerError>,
    ) -> Result<Updated, PeerError> {
        self.with_shard(fence, shard, |shard_state, stored| {
            self.update_locked(priority, shard_state, stored, inputs, change)
        })
    }

    /// As [`Self::update_with`], within [`Self::with_shard`].
    #[inline]
    pub(super) fn update_locked<'a, T>(
        &self,
        priority: Priority,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        inputs: impl IntoIterator<Item = (&'a Address, T)>,
        mut change: impl FnMut(&mut ShardState, &mut Record, T) -> Result<(), PeerError>,
    ) -> Result<Updated, PeerError> {
        let shard = stored.shard;
        let gc_epoch = stored.state.fence.gc_epoch;
        // The actor's counter may be further on in another shard, and a flush covers them all.
        if let Some(flush) = stored.flush() {
            let covered = flush
                .frontier
                .counter_of(shard_state.actor(self.first_actor()));
            shard_state.last_counter = shard_state.last_counter.max(covered.unwrap_or(0));
        }

        let inputs = inputs.into_iter();
        let mut update = Update::new(inputs.size_hint().0, priority);
        for (address, input) in inputs {
            if !update.is_at(address) {
                update.add(address.clone(), self.load(shard_state, shard, address)?);
                stored.erase_flushed(address, update.last_record());
            }
            change(shard_state, update.last_record(), input)?;
            stored.erase_flushed(address, update.last_record());
            update.trim_last(self.horizon(gc_epoch));
        }
        if update.records().any(|change| needs_upkeep(&change)) {
            Upkeep::new(self, shard_state, stored).run(&mut update)?;
        }
        update.raise_ballot_floor(gc_epoch, |floor| self.load(shard_state, shard, floor))?;
        Ok(update.stage(self, stored, shard_state)?)
    }

    /// As [`Self::load`], without what has been flushed. Nor has it a range tombstone that another
    /// replica may have reaped, since a write that knows nothing of that must not be hidden by it.
    pub(super) fn load_for_reader(
        &self,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        address: &Address,
    ) -> Result<Record, DiskError> {
        let mut record = self.load(shard_state, stored.shard, address)?;
        stored.erase_flushed(address, &mut record);
        if record.has_role(Role::RangeTombstone) {
            record.drop_traces_of_deletes(self.horizon(stored.state.fence.gc_epoch));
        }
        Ok(record)
    }

    /// Reads under the shard's lock. A damaged record is dropped, and reads as empty.
    pub(super) fn load(
        &self,
        shard_state: &mut ShardState,
        shard: Shard,
        address: &Address,
    ) -> Result<Record, DiskError> {
        let record_set = self.state.peek().record_set;
        match self.fetch(record_set, shard, address)? {
            Some(record) => Ok(record),
            None => {
                self.drop_damaged(shard_state, shard, address);
                Ok(Record::default())
            }
        }
    }

    /// Clock entries without a live version may go if they are older than this.
    pub(super) fn horizon(&self, gc_epoch: GcEpoch) -> GcEpoch {
        if self.env().planted(Bug::ReapEarly) {
            return gc_epoch;
        }
        gc_epoch.horizon()
    }

    fn merge_each<'a>(
        &self,
        fence: Fence,
        shard: Shard,
        others: impl IntoIterator<Item = (&'a Address, &'a Record)>,
        priority: Priority,
    ) -> Result<Updated, PeerError> {
        self.update_with(priority, fence, shard, others, |_, record, other| {
            if !(other.is_tombstone() && self.env().planted(Bug::DropTombstones)) {
                record.merge(other);
            }
            Ok(())
        })
    }

    /// An absent record is an empty one. `None` means that it is damaged.
    fn fetch(
        &self,
        record_set: RecordSet,
        shard: Shard,
        address: &Address,
    ) -> Result<Option<Record>, DiskError> {
        let key = format::record_key(record_set, shard, address.as_bytes());
        Ok(
            match self.store.get(StagingArea::of(shard.partition), &key)? {
                Some(value) => format::decode(&key, &value),
                None => Some(Record::default()),
            },
        )
    }

    /// Deletes a damaged record, and has the shard rebuilt from the other replicas.
    #[cold]
    fn drop_damaged(&self, shard_state: &mut ShardState, shard: Shard, address: &Address) {
        tracing::error!(
            partition = %shard.partition,
            "a stored record is damaged, and will be copied from other replicas"
        );
        self.env().mark(Mark::DamageFound);
        self.state.modify(|state| state.mark_lost([shard]));

        let state = self.state.peek();
        let key = format::record_key(state.record_set, shard, address.as_bytes());
        let index_write = state.index_write(shard, address, Presence::Absent);
        let writes = index_write.into_iter().chain([(key, None)]);
        self.store.stage(StagingArea::of(shard.partition), writes);

        shard_state.retired_actors += 1;
        // The record's digest is unknown, so it cannot be taken out of the tree.
        shard_state.forget_records();
        self.cluster.notifier().notify();
    }
}
