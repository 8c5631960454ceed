//! Reading and merging records, behind the fence.

use std::sync::Arc;

use super::change::Change;
use super::markers::{
    Finding, StoredElements, Unchecked, UncheckedShards, bears_on_markers, collections_in, examine,
    has_bare_lifetime,
};
use super::merkle::MerkleTree;
use super::revision_log::RevisionLog;
use super::shards::{ShardState, Shards};
use super::state::{Presence, StateCell};
use super::update::{Update, Updated};
use crate::cluster::Cluster;
use crate::config::Shard;
use crate::env::{Bug, Env, Mark};
use crate::storage::format::{self, RecordSet};
use crate::storage::{DiskError, Priority, StagingArea, Store};
use crate::transport::{Fence, PeerError};
use crate::version::{Actor, Address, Expiry, GcEpoch, Payload, Record, Records, Role, Version};

/// This node's records. Every change to one goes through [`RecordStore::update_with`].
pub struct RecordStore {
    cluster: Arc<Cluster>,
    store: Arc<Store>,
    shards: Shards,
    state: StateCell,
    unchecked: UncheckedShards,
    revisions: RevisionLog,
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
        let record = match self.fetch(before.record_set, shard, address)? {
            Some(record) => record,
            None => self.load(&mut self.shards.lock_state(shard), shard, address)?,
        };
        // Checked after the read, the fence shows that the record was read in time.
        let after = self.state.check_fence(fence)?;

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
    pub(super) fn open(cluster: Arc<Cluster>, store: Arc<Store>) -> Result<Self, DiskError> {
        Ok(Self {
            state: StateCell::open(cluster.env().clone(), store.clone())?,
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

    pub(super) fn elements(&self, shard: Shard) -> StoredElements<'_> {
        StoredElements {
            store: &self.store,
            record_set: self.state.peek().record_set,
            shard,
        }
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
        mut change: impl FnMut(&mut ShardState, &mut Record, T) -> Result<(), PeerError>,
    ) -> Result<Updated, PeerError> {
        let mut locked = self.shards.lock(shard);
        let state = self.state.check_fence(fence)?;
        let shard_state = locked.entry(shard).or_default();

        let inputs = inputs.into_iter();
        let mut update = Update::new(inputs.size_hint().0, priority);
        for (address, input) in inputs {
            if !update.is_at(address) {
                update.add(address.clone(), self.load(shard_state, shard, address)?);
            }
            change(shard_state, update.last_record(), input)?;
            update.trim_last(self.horizon(fence.gc_epoch));
        }
        if update.records().any(|change| bears_on_markers(&change)) {
            self.keep_markers(fence, shard, shard_state, &mut update)?;
        }
        update.raise_ballot_floor(fence.gc_epoch, |floor| self.load(shard_state, shard, floor))?;

        let tree = &mut shard_state.tree;
        Ok(update.stage(&self.store, &state, shard, tree, &self.revisions)?)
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

    /// Adds the markers that the update's elements need, and notes the heads that it may leave with
    /// no element.
    #[inline(never)]
    fn keep_markers(
        &self,
        fence: Fence,
        shard: Shard,
        shard_state: &mut ShardState,
        update: &mut Update,
    ) -> Result<(), PeerError> {
        let env = self.env();
        let view = self.cluster.member()?;
        // Any other node has only part of a collection, and is handing that off.
        let is_replica = view.replicas(shard).is_some_and(|it| it.contains(view.me));
        if !is_replica || env.planted(Bug::MarkAfterCommit) {
            return Ok(());
        }
        // Release 1 would take a marker from a replica that has missed a delete for a collection.
        if view.level.is_first() {
            self.unchecked.note(shard, Unchecked::Everything);
            return Ok(());
        }

        let now = env.wall();
        let changes = update
            .records()
            .filter(|change| change.after.has_role(Role::Lifetime));
        for bare in changes.filter(|change| has_bare_lifetime(change.after, now)) {
            self.unchecked
                .note(shard, Unchecked::Heads([bare.address.clone()].into()));
        }

        for (collection, elements) in collections_in(update) {
            let place = update.position(&collection.head);
            let stored = match place {
                Some(_) => Record::default(),
                None => self.load(shard_state, shard, &collection.head)?,
            };
            let head = place.map_or(Change::none(&collection.head, &stored), |it| {
                update.record(it)
            });
            let finding = examine(
                &collection,
                &head,
                &elements,
                update,
                &self.elements(shard),
                now,
            )?;

            match finding {
                Finding::Sound => {}
                Finding::MayBeEmpty => {
                    self.unchecked
                        .note(shard, Unchecked::Heads([collection.head].into()));
                }
                Finding::Unmarked { generation } => {
                    env.mark(Mark::MarkerRestored);
                    let place = place.unwrap_or_else(|| update.add(collection.head, stored));
                    let head = update.record_mut(place);
                    let marker = Version {
                        dot: shard_state.mint(self.first_actor(), head.highest_counter(), now),
                        payload: Payload::empty(collection.role, generation),
                        expiry: Expiry::default(),
                    };
                    head.add(marker, fence.gc_epoch);
                }
            }
        }
        Ok(())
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
        shard_state.tree = MerkleTree::default();
        self.cluster.notifier().notify();
    }
}
