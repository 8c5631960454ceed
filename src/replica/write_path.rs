//! The one way by which records change: [`RecordStore::update_locked`], and its shorthands.

use super::record_store::RecordStore;
use super::shards::{ActorChoice, ShardState};
use super::stored::StoredShard;
use super::update::{Update, Updated};
use super::upkeep::{Upkeep, needs_upkeep};
use crate::config::Shard;
use crate::env::Bug;
use crate::storage::{Priority, Reader};
use crate::transport::{Fence, PeerError};
use crate::version::{Address, Record, Records};

impl RecordStore {
    /// Merges another replica's record into this one's, and tells whether that changed anything.
    pub async fn merge(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        other: &Record,
        priority: Priority,
    ) -> Result<bool, PeerError> {
        let merge = || self.merge_each(fence, shard, [(address, other)], priority);
        Ok(self.store().read(Reader::Background, merge).await?.changed)
    }

    /// Merges all of the records or none.
    #[inline]
    pub fn merge_all<'a>(
        &'a self,
        reader: Reader,
        fence: Fence,
        shard: Shard,
        records: &'a Records,
        priority: Priority,
    ) -> impl Future<Output = Result<(), PeerError>> {
        self.store().read(reader, move || {
            let others = records.iter().map(|(address, record)| (address, record));
            self.merge_each(fence, shard, others, priority).map(drop)
        })
    }

    /// Stores a record again. Every update erases, trims and marks, so this does just those.
    pub(super) async fn rewrite(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
    ) -> Result<Updated, PeerError> {
        let rewrite = || self.update(fence, shard, [(address, ())], |_, _, ()| Ok(()));
        self.store().read(Reader::Background, rewrite).await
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
            self.update_locked(
                priority,
                shard_state,
                stored,
                Records::new(),
                inputs,
                change,
            )
        })
    }

    /// As [`Self::update_with`], within [`Self::with_shard`]. `loaded` spares a second read of those
    /// records that the caller has read under the same lock. They must be in the order of the inputs.
    #[inline]
    pub(super) fn update_locked<'a, T>(
        &self,
        priority: Priority,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        loaded: Records,
        inputs: impl IntoIterator<Item = (&'a Address, T)>,
        change: impl FnMut(&mut ShardState, &mut Record, T) -> Result<(), PeerError>,
    ) -> Result<Updated, PeerError> {
        let update = self.draft_update(priority, shard_state, stored, loaded, inputs, change)?;
        Ok(update.stage(self, stored, shard_state)?)
    }

    /// All of [`Self::update_locked`] but the staging.
    #[inline]
    pub(super) fn draft_update<'a, T>(
        &self,
        priority: Priority,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        loaded: Records,
        inputs: impl IntoIterator<Item = (&'a Address, T)>,
        mut change: impl FnMut(&mut ShardState, &mut Record, T) -> Result<(), PeerError>,
    ) -> Result<Update, PeerError> {
        let shard = stored.shard;
        let gc_epoch = stored.state.fence.gc_epoch;
        // The actor's counter may be further on in another shard, and a flush covers them all.
        if let Some(flush) = stored.flush() {
            for choice in ActorChoice::ALL {
                let actor = shard_state.actor(self.first_actor(), choice);
                let covered = flush.frontier.counter_of(actor).unwrap_or(0);
                shard_state.last_counter = shard_state.last_counter.max(covered);
            }
        }

        let mut inputs = inputs.into_iter();
        let mut loaded = loaded.into_iter().peekable();
        let mut update = Update::new(inputs.size_hint().0, priority);
        while let Some((address, input)) = inputs.next() {
            if !update.is_at(address) {
                let record = match loaded.next_if(|(at, _)| at == address) {
                    Some((_, record)) => record,
                    None => self.load(shard_state, shard, address).map_err(|error| {
                        self.also_missing(error, shard, inputs.by_ref().map(|(next, _)| next))
                    })?,
                };
                update.add(address.clone(), record);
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
        Ok(update)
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
}
