//! What an update must do for the sake of other records than the ones that it was asked to change.
//!
//! 1. It restores the versions that another node has freed, if they have not expired here.
//! 2. It erases what a collection's range tombstone hides, since nothing else would stop a late copy.
//! 3. It adds the markers that its elements need, and notes the heads that it may leave with none.

use std::collections::BTreeMap;

use super::change::Change;
use super::markers::{
    Finding, StoredElements, collections_in, examine, has_bare_lifetime, is_of_collection,
};
use super::record_store::RecordStore;
use super::shards::ShardState;
use super::stored::StoredShard;
use super::unchecked::Unchecked;
use super::update::Update;
use crate::env::{Bug, Mark};
use crate::protocol::WallTime;
use crate::storage::DiskError;
use crate::transport::PeerError;
use crate::version::{Address, Expiry, Payload, Record, Role, Version};

pub(super) struct Upkeep<'a> {
    records: &'a RecordStore,
    shard_state: &'a mut ShardState,
    stored: &'a StoredShard<'a>,
    now: WallTime,
    /// The heads that were needed so far, as the update leaves them.
    heads: BTreeMap<Address, Record>,
}

#[inline]
pub(super) fn needs_upkeep(change: &Change) -> bool {
    let bears_on_others = |record| is_of_collection(change.address, record);
    bears_on_others(change.before) || bears_on_others(change.after) || change.after.has_freed()
}

impl<'a> Upkeep<'a> {
    pub fn new(
        records: &'a RecordStore,
        shard_state: &'a mut ShardState,
        stored: &'a StoredShard<'a>,
    ) -> Self {
        Self {
            records,
            shard_state,
            stored,
            now: records.env().wall(),
            heads: BTreeMap::new(),
        }
    }

    #[inline(never)]
    pub fn run(mut self, update: &mut Update) -> Result<(), PeerError> {
        for index in 0..update.len() {
            self.restore_unexpired(update, index)?;
        }
        // A restore may have changed a head.
        self.heads.clear();
        for index in 0..update.len() {
            self.erase_hidden(update, index)?;
        }
        self.keep_markers(update)
    }

    fn restore_unexpired(&mut self, update: &mut Update, index: usize) -> Result<(), DiskError> {
        let change = update.record(index);
        let env = self.records.env();
        if !change.after.has_freed() || !change.differs() || env.planted(Bug::NeverRestore) {
            return Ok(());
        }
        let now = self.now;
        let oldest_generation = self
            .head_of(update, change.address)?
            .oldest_generation_by_clock(now);
        let is_unexpired = |version: &Version| {
            !version.expiry.has_passed(now) && version.generation() >= oldest_generation
        };
        let (before, after) = update.before_and_after(index);
        if after.restore(before, is_unexpired) {
            env.mark(Mark::FreedVersionRestored);
        }
        Ok(())
    }

    fn erase_hidden(&mut self, update: &mut Update, index: usize) -> Result<(), DiskError> {
        let change = update.record(index);
        let Some(role) = change
            .address
            .part_of()
            .filter(|_| change.after.has_role(Role::Value))
        else {
            return Ok(());
        };
        let gc_epoch = self.stored.state.fence.gc_epoch;
        let is_planted = self.records.env().planted(Bug::HideUnseenAdds);
        let head = self.head_of(update, change.address)?;
        for tombstone in head.confirmed_range_tombstones(gc_epoch) {
            if tombstone.collection() == Some(role) {
                tombstone.erase(update.record_mut(index));
            }
        }
        if is_planted {
            let deleted_at = head
                .with_role(Role::RangeTombstone)
                .map(|it| it.dot.counter)
                .max();
            if Some(update.record(index).after.highest_counter()) < deleted_at {
                *update.record_mut(index) = Record::default();
            }
        }
        Ok(())
    }

    fn keep_markers(&mut self, update: &mut Update) -> Result<(), PeerError> {
        let Self {
            records,
            stored,
            now,
            ..
        } = *self;
        let shard = stored.shard;
        let view = records.cluster().member()?;
        // Any other node has only part of a collection, and is handing that off.
        let is_replica = view.replicas(shard).is_some_and(|it| it.contains(view.me));
        if !is_replica || records.env().planted(Bug::MarkAfterCommit) {
            return Ok(());
        }
        // Release 1 would take a marker from a replica that has missed a delete for a collection.
        if view.level.is_first() {
            records.unchecked().note(shard, Unchecked::Everything);
            return Ok(());
        }

        let with_lifetime = update
            .records()
            .filter(|change| change.after.has_role(Role::Lifetime));
        for bare in with_lifetime.filter(|change| has_bare_lifetime(change.after, now)) {
            records
                .unchecked()
                .note(shard, Unchecked::head(bare.address));
        }

        for (collection, elements) in collections_in(update) {
            let unchanged = self.head_of(update, &collection.head)?.clone();
            let place = update.position(&collection.head);
            let head = place.map_or(Change::none(&collection.head, &unchanged), |it| {
                update.record(it)
            });
            let stored_elements = StoredElements {
                shard_state: self.shard_state,
                stored,
            };
            records.unchecked().note_judged_at(now);
            let finding = examine(&collection, &head, &elements, update, &stored_elements, now)?;

            if let Finding::MayBeEmpty | Finding::MayBeUnmarked { .. } = finding {
                records
                    .unchecked()
                    .note(shard, Unchecked::head(&collection.head));
            }
            if let Finding::Unmarked { generation } | Finding::MayBeUnmarked { generation } =
                finding
            {
                self.mint_marker(
                    update,
                    collection.head,
                    Payload::empty(collection.role, generation),
                )?;
            }
        }
        Ok(())
    }

    fn mint_marker(
        &mut self,
        update: &mut Update,
        head: Address,
        payload: Payload,
    ) -> Result<(), DiskError> {
        self.records.env().mark(Mark::MarkerRestored);
        let place = match update.position(&head) {
            Some(place) => place,
            None => {
                let record = self
                    .records
                    .load(self.shard_state, self.stored.shard, &head)?;
                let place = update.add(head.clone(), record);
                self.stored.erase_flushed(&head, update.last_record());
                place
            }
        };
        let choice = self
            .records
            .choose_actor(self.shard_state, [&head].into_iter());
        let actor = self.shard_state.actor(self.records.first_actor(), choice);
        let head = update.record_mut(place);
        let marker = Version {
            dot: self
                .shard_state
                .mint(actor, head.highest_counter(), self.now),
            payload,
            expiry: Expiry::default(),
        };
        head.add(marker, self.stored.state.fence.gc_epoch);
        Ok(())
    }

    /// The head of the key to which the address belongs.
    fn head_of(&mut self, update: &Update, address: &Address) -> Result<&Record, DiskError> {
        let head = Address::head(&address.key());
        if !self.heads.contains_key(&head) {
            let record = match update.position(&head) {
                Some(place) => update.record(place).after.clone(),
                None => self
                    .records
                    .load_for_reader(self.shard_state, self.stored, &head)?,
            };
            self.heads.insert(head.clone(), record);
        }
        Ok(&self.heads[&head])
    }
}
