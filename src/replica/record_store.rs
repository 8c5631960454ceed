//! Reading records, behind the fence.

use std::sync::Arc;

use super::alarms::Alarms;
use super::answer_hold::AnswerHold;
use super::change_log::ChangeLogs;
use super::key_index::entries::KeyIndexGaps;
use super::paxos::ballot_ceiling::BallotCeiling;
use super::paxos::lineage_log::LineageLog;
use super::shards::{ActorChoice, ShardState, Shards};
use super::shortcut_queue::ShortcutQueue;
use super::sizes::Sizes;
use super::state::{Presence, ReplicaState, StateCell};
use super::stored::StoredShard;
use super::unchecked::UncheckedShards;
use crate::cluster::Cluster;
use crate::config::Shard;
use crate::env::{Bug, Env, Mark};
use crate::storage::format::{self, RecordSet};
use crate::storage::{DiskError, Loads, Misses, Reader, StagingArea, Store};
use crate::transport::{Fence, PeerError};
use crate::version::{Actor, Address, GcEpoch, Record, Role};

/// This node's records. Every change to one goes through [`RecordStore::update_locked`].
pub struct RecordStore {
    cluster: Arc<Cluster>,
    store: Arc<Store>,
    shards: Shards,
    state: StateCell,
    unchecked: UncheckedShards,
    lineages: LineageLog,
    alarms: Alarms,
    change_logs: ChangeLogs,
    answer_hold: AnswerHold,
    ballot_ceiling: BallotCeiling,
    key_index_gaps: KeyIndexGaps,
    shortcuts: ShortcutQueue,
    sizes: Sizes,
}

/// What this node has at one address.
pub struct LocalCopy {
    pub record: Record,
    /// If false, the shard is rebuilding, and the record may lack acknowledged writes.
    pub in_sync: bool,
}

impl RecordStore {
    #[inline]
    pub fn read<'a>(
        &'a self,
        reader: Reader,
        fence: Fence,
        shard: Shard,
        address: &'a Address,
    ) -> impl Future<Output = Result<LocalCopy, PeerError>> {
        self.store
            .read(reader, move || self.read_loaded(fence, shard, address))
    }

    /// Loads records together that are about to be read or changed one by one.
    pub async fn preload<'a>(
        &self,
        reader: Reader,
        places: impl IntoIterator<Item = (Shard, &'a Address)>,
    ) -> Loads<'_> {
        let mut misses = Misses::default();
        for (shard, address) in places {
            self.note_if_missing(shard, address, &mut misses);
        }
        self.store.preload(reader, misses).await
    }

    /// Takes no lock, unless the record is damaged.
    pub(super) fn read_loaded(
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

    /// Resolves once all that was written to the shard so far is on disk.
    pub fn sync(&self, shard: Shard) -> impl Future<Output = Result<(), DiskError>> + use<> {
        let synced = self.store.sync(StagingArea::of(shard.partition));
        let skips_sync = self.env().planted(Bug::AckBeforeSync);
        async move { if skips_sync { Ok(()) } else { synced.await } }
    }

    /// As [`Self::sync`], for one record.
    pub fn sync_record(
        &self,
        shard: Shard,
        address: &Address,
    ) -> impl Future<Output = Result<(), DiskError>> + use<> {
        let key = format::key_to_read(self.state.peek().record_set, shard, address.as_bytes());
        self.store.sync_key(StagingArea::of(shard.partition), &key)
    }

    pub fn alarms(&self) -> &Alarms {
        &self.alarms
    }

    pub fn change_logs(&self) -> &ChangeLogs {
        &self.change_logs
    }

    pub fn ballot_ceiling(&self) -> &BallotCeiling {
        &self.ballot_ceiling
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
            key_index_gaps: KeyIndexGaps::default(),
            shortcuts: ShortcutQueue::default(),
            sizes,
            shards: Shards::new(),
            unchecked: UncheckedShards::default(),
            lineages: LineageLog::default(),
            alarms: Alarms::default(),
            change_logs: ChangeLogs::open(cluster.env().clone(), store.clone())?,
            answer_hold: AnswerHold::new(cluster.env().now()),
            ballot_ceiling: BallotCeiling::open(cluster.env().clone(), store.clone())?,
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

    pub(super) fn answer_hold(&self) -> &AnswerHold {
        &self.answer_hold
    }

    pub(super) fn key_index_gaps(&self) -> &KeyIndexGaps {
        &self.key_index_gaps
    }

    pub(super) fn shortcuts(&self) -> &ShortcutQueue {
        &self.shortcuts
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
            shortcuts: &self.shortcuts,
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

    /// As [`Self::with_shard`], and again once what `work` missed is loaded.
    #[inline]
    pub(super) fn with_shard_loaded<T>(
        &self,
        reader: Reader,
        fence: Fence,
        shard: Shard,
        mut work: impl FnMut(&mut ShardState, &StoredShard) -> Result<T, PeerError>,
    ) -> impl Future<Output = Result<T, PeerError>> {
        self.store
            .read(reader, move || self.with_shard(fence, shard, &mut work))
    }

    /// Each start of a process has new actors. To keep one would take a counter on disk, and a
    /// restored disk would bring an old counter back.
    pub(super) fn first_actor(&self) -> Actor {
        if self.env().planted(Bug::KeepActor) {
            return Actor(self.cluster.me().0);
        }
        Actor(self.cluster.boot_id().0)
    }

    /// The actor for a dot at these addresses.
    pub(super) fn choose_actor<'a>(
        &self,
        shard_state: &ShardState,
        addresses: impl Iterator<Item = &'a Address>,
    ) -> ActorChoice {
        if !shard_state.withholds_any(addresses) || self.env().planted(Bug::MintOverOffer) {
            return ActorChoice::Main;
        }
        self.env().mark(Mark::MintedBesideOffer);
        ActorChoice::Spare
    }

    pub(super) fn lineages(&self) -> &LineageLog {
        &self.lineages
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

    /// Has work that missed one record ask for these too, which it would miss next.
    #[cold]
    pub(super) fn also_missing<'a>(
        &self,
        mut error: DiskError,
        shard: Shard,
        addresses: impl IntoIterator<Item = &'a Address>,
    ) -> DiskError {
        if let DiskError::NotLoaded(misses) = &mut error {
            for address in addresses {
                self.note_if_missing(shard, address, misses);
            }
        }
        error
    }

    /// Clock entries without a live version may go if they are older than this.
    pub(super) fn horizon(&self, gc_epoch: GcEpoch) -> GcEpoch {
        if self.env().planted(Bug::ReapEarly) {
            return gc_epoch;
        }
        gc_epoch.horizon()
    }

    fn note_if_missing(&self, shard: Shard, address: &Address, misses: &mut Misses) {
        let key = format::key_to_read(self.state.peek().record_set, shard, address.as_bytes());
        // A failure is left to the read itself.
        let _ = misses.gather(self.store.get(StagingArea::of(shard.partition), &key));
    }

    /// An absent record is an empty one. `None` means that it is damaged.
    pub(super) fn fetch(
        &self,
        record_set: RecordSet,
        shard: Shard,
        address: &Address,
    ) -> Result<Option<Record>, DiskError> {
        let key = format::key_to_read(record_set, shard, address.as_bytes());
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
        let key_index_write = state.key_index_write(shard, address, Presence::Absent);
        let writes = key_index_write.into_iter().chain([(key, None)]);
        // It may have been the only copy of what a follower was shown.
        let key = address.is_head_or_element().then(|| address.key());
        self.change_logs.append(&state, shard.namespace, key, || {
            self.store.stage(StagingArea::of(shard.partition), writes);
        });

        shard_state.retire_actors();
        // The record's digest is unknown, so it cannot be taken out of the tree.
        shard_state.forget_records();
        self.cluster.notifier().notify();
    }
}
