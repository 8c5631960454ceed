//! Both ends of an *offer*: a write that was minted from one copy, and that counts only once another
//! replica has found its own copy to be the same. `coordinator::offer` has the protocol.
//!
//! Until then the minter *withholds* the write from its own store. That bends the rule that a store holds
//! all that its actor has minted, so three more keep its purpose:
//!
//! - Whatever else is minted at those addresses meanwhile gets the shard's spare actor. A later dot of the
//!   same actor would declare the withheld version dead.
//! - The minter gives no promise for those addresses meanwhile, since it could not show the write.
//! - If the write may be on another replica and is not stored here, the actor is retired.

use smallvec::SmallVec;
use tokio::time::Instant;

use super::minter::{Minted, Minter};
use super::record_store::RecordStore;
use super::shards::ShardState;
use super::stored::StoredShard;
use super::update::Update;
use crate::cluster::OVERDUE;
use crate::config::Shard;
use crate::env::Bug;
use crate::protocol::WallTime;
use crate::storage::{Growth, Priority, Reader};
use crate::transport::{Fence, PeerError, Write};
use crate::version::{Address, Record, Records, Role};
use crate::{Code, Error};

pub struct Offers<'a> {
    records: &'a RecordStore,
}

/// Stands for a withheld write, until it is stored, withdrawn or given up by a drop.
pub struct Withheld<'a> {
    records: &'a RecordStore,
    shard: Shard,
    fence: Fence,
    addresses: SmallVec<[Address; 2]>,
    /// The update that made the write, and the shard's count of changes at that time.
    draft: Option<(Update, u64)>,
    /// Whether it may be on another replica, and is not here.
    is_in_doubt: bool,
}

impl<'a> Offers<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    /// Mints a write without storing it. Any error means that it must go the ordinary way.
    pub async fn mint(
        &self,
        fence: Fence,
        write: &Write,
        deadline: Instant,
    ) -> Result<(Minted, Withheld<'a>), PeerError> {
        let records = self.records;
        let addresses = || write.edits.iter().map(|edit| &edit.address);
        let mint = |shard_state: &mut ShardState, stored: &StoredShard| {
            if shard_state.withholds_any(addresses()) {
                return Err(PeerError::Declined);
            }
            stored.store.admit(Growth::default)?;
            let now = records.env().wall();
            let (mut update, dots) = Minter::new(records).draft(shard_state, stored, write, now)?;
            if update
                .records()
                .any(|it| self.is_contended(it.before, shard_state, now))
            {
                return Err(PeerError::Declined);
            }
            shard_state.withheld.extend(addresses().cloned());
            let records = update.lend_records();
            Ok((Minted { records, dots }, (update, shard_state.changes)))
        };
        let (minted, draft) = records
            .with_shard_loaded(Reader::Client(deadline), fence, write.shard, mint)
            .await?;
        let withheld = Withheld {
            records,
            shard: write.shard,
            fence,
            addresses: addresses().cloned().collect(),
            draft: Some(draft),
            is_in_doubt: true,
        };
        Ok((minted, withheld))
    }

    /// Merges another replica's offer, if the digests of this one's copies add up to `assumed`. Any error
    /// means that nothing was stored.
    pub async fn take(
        &self,
        fence: Fence,
        shard: Shard,
        offered: &Records,
        assumed: u64,
    ) -> Result<(), PeerError> {
        let records = self.records;
        let env = records.env();
        let merge = || {
            let mut digest = 0;
            let mut remaining = offered.len();
            let inputs = offered.iter().map(|entry| (&entry.0, entry));
            records.update(fence, shard, inputs, |_, record, (address, other)| {
                digest ^= record.digest(address);
                remaining -= 1;
                let differs = remaining == 0
                    && (digest != assumed || records.state().peek().rebuild.contains(&shard));
                if (differs && !env.planted(Bug::TakeAnyOffer))
                    || may_have_ended(record, || env.wall())
                {
                    return Err(PeerError::Declined);
                }
                record.merge(other);
                Ok(())
            })
        };
        match records.store().read(Reader::Peer, merge).await {
            // From a replica, that error says that the write is staged and could not be synced.
            Err(PeerError::Disk(_)) => Err(PeerError::Declined),
            outcome => outcome.map(drop),
        }
    }

    /// Whether another node has just written the record. An offer would probably be declined.
    fn is_contended(&self, record: &Record, shard_state: &ShardState, now: WallTime) -> bool {
        record.versions().last().is_some_and(|latest| {
            WallTime(latest.dot.counter) > now.minus(OVERDUE)
                && !Minter::new(self.records).is_own(latest.dot.actor, shard_state)
        })
    }
}

impl Withheld<'_> {
    /// For a write that no replica has taken, or ever will.
    pub fn withdraw(mut self) {
        self.is_in_doubt = false;
    }

    /// Stores the write, which another replica has taken, and returns the fence under which that was done.
    /// `offered` becomes the records as they are now. After an error it may be empty.
    pub async fn store(
        mut self,
        offered: &mut Records,
        deadline: Instant,
    ) -> Result<Fence, PeerError> {
        let mut fence = self.fence;
        if !self.stage_draft(offered)? {
            let merge = || loop {
                match self.merge_under(self.records.state().fence(), offered) {
                    Err(PeerError::Stale(_)) => {}
                    outcome => return outcome,
                }
            };
            let merged = self.records.store().read(Reader::Client(deadline), merge);
            (fence, *offered) = merged.await?;
        }
        self.is_in_doubt = false;
        Ok(fence)
    }

    /// Mostly the shard is as it was, and nothing need be read or merged again. Tells whether it is.
    fn stage_draft(&mut self, offered: &mut Records) -> Result<bool, PeerError> {
        let records = self.records;
        let staged = records.with_shard(self.fence, self.shard, |shard_state, stored| {
            let is_current = |(_, changes): &(Update, u64)| {
                *changes == shard_state.changes && stored.store.admit(Growth::default).is_ok()
            };
            let Some((update, _)) = self.draft.take().filter(is_current) else {
                return Ok(false);
            };
            let update = update.with_records(std::mem::take(offered));
            *offered = update.stage(records, stored, shard_state)?.records;
            Ok(true)
        });
        match staged {
            Err(PeerError::Stale(_)) => Ok(false),
            staged => staged,
        }
    }

    /// In the next GC epoch this node still has every tombstone of what the write holds, so it is as if the
    /// write had been stored at once. What it deletes counts from now.
    fn merge_under(&self, fence: Fence, offered: &Records) -> Result<(Fence, Records), PeerError> {
        if !(self.fence.gc_epoch..=self.fence.gc_epoch.next()).contains(&fence.gc_epoch) {
            let detail = "the write took so long that its deletes may have been reaped";
            return Err(Error::new(Code::Unavailable, detail).into());
        }
        let inputs = offered.iter().map(|(address, record)| (address, record));
        let merge = |_: &mut ShardState, record: &mut Record, other: &Record| {
            record.merge(other);
            if fence.gc_epoch != self.fence.gc_epoch {
                record.set_gc_epoch(fence.gc_epoch);
            }
            Ok(())
        };
        let updated =
            self.records
                .update_with(Priority::Ordinary, fence, self.shard, inputs, merge)?;
        Ok((fence, updated.records))
    }
}

impl Drop for Withheld<'_> {
    fn drop(&mut self) {
        if let Some(shard_state) = self.records.shards().lock(self.shard).get_mut(&self.shard) {
            for address in &self.addresses {
                shard_state.withheld.remove(address);
            }
            if self.is_in_doubt && !self.records.env().planted(Bug::KeepActorOfLostOffer) {
                shard_state.retire_actors();
            }
        }
    }
}

/// The sweep of an expired collection finds its elements on the replicas, and would miss one that arrives
/// late. So an offer is taken only while the generation lasts.
fn may_have_ended(head: &Record, now: impl FnOnce() -> WallTime) -> bool {
    head.has_role(Role::Lifetime) && {
        let now = now();
        !now.is_known() || head.oldest_generation(now) > 0
    }
}
