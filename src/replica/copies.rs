//! Reading, merging and minting records.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::Semaphore;

use super::tree::Tree;
use super::{Hints, Memory, ReplicaState};
use crate::cluster::{Cluster, View};
use crate::config::Shard;
use crate::env::{Bug, Env, Mark};
use crate::storage::format::{self, RecordSet};
use crate::storage::{DiskError, Growth, StagingArea, Store};
use crate::transport::{Fence, PeerError, Write};
use crate::version::{Action, Actor, Address, CausalContext, Dot, GcEpoch, Kind, Record, Records};
use crate::{Code, Error};

const STRIPES: usize = 64;

/// The dot that each edit of a write used.
pub type Dots = SmallVec<[Option<Dot>; 1]>;

pub(super) type Stripe = BTreeMap<Shard, ShardState>;

/// Locks are taken in the order of the fields.
pub struct Replica {
    pub cluster: Arc<Cluster>,
    pub hints: Hints,
    pub memory: Memory,
    /// Scans take turns, so that many of them do not crowd out other requests.
    pub(super) scanning: Semaphore,
    /// Records in one chunk of a transfer.
    pub chunk_records: usize,
    pub(super) stripes: [Mutex<Stripe>; STRIPES],
    pub store: Arc<Store>,
    pub(super) amending: Mutex<()>,
    pub(super) replica_state: ArcSwap<ReplicaState>,
}

#[derive(Default)]
pub(super) struct ShardState {
    pub tree: Tree,
    /// How many actors this process has worn out here. An actor ends when a record that it may have
    /// minted leaves this store, since its next dot would claim that the lost one was overwritten.
    pub renewals: u64,
    last_counter: u64,
    /// Whether this process has taken a client's write here.
    pub edited: bool,
}

/// One replica's answer to a read.
pub struct Holding {
    pub record: Record,
    /// Whether a lack of something here says anything about the cluster.
    pub in_sync: bool,
}

impl Replica {
    pub fn open(
        cluster: Arc<Cluster>,
        store: Arc<Store>,
        hints: Hints,
        chunk_records: usize,
    ) -> Result<Arc<Self>, DiskError> {
        let replica = Arc::new(Self {
            replica_state: ArcSwap::from_pointee(
                store.metadata(ReplicaState::METADATA)?.unwrap_or_default(),
            ),
            stripes: std::array::from_fn(|_| Mutex::default()),
            amending: Mutex::default(),
            chunk_records: chunk_records.max(1),
            hints,
            memory: Memory::default(),
            scanning: Semaphore::new(2),
            store,
            cluster,
        });
        if let Some(view) = replica.cluster.view() {
            replica.memory.adopt(replica.env(), view.me, None, &view);
        }
        replica.cluster.observe(Arc::<Self>::downgrade(&replica));
        Ok(replica)
    }

    pub fn env(&self) -> &Env {
        &self.cluster.env
    }

    /// The stamp for work that begins now, on this view.
    pub fn fence(&self, view: &View) -> Fence {
        Fence {
            ring_epoch: view.ring_epoch,
            gc_epoch: self.gc_epoch(),
        }
    }

    /// Takes no lock. The fence comes last, and so shows that the record was read in time.
    pub fn read(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
    ) -> Result<Holding, PeerError> {
        let before = self.replica_state.load();
        let record = match self.fetch(before.record_set, shard, address)? {
            Some(record) => record,
            None => self.load(self.lock(shard).entry(shard).or_default(), shard, address)?,
        };
        let after = self.check_fence(fence)?;
        let rebuilding = before.rebuild.contains(&shard) || after.rebuild.contains(&shard);
        let in_sync = !rebuilding && before.record_set == after.record_set;
        Ok(Holding {
            record,
            in_sync: in_sync || self.env().planted(Bug::CountRebuilding),
        })
    }

    /// Joins another replica's record with this one's, and tells whether that changed anything.
    pub fn merge(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        other: &Record,
    ) -> Result<bool, PeerError> {
        Ok(self
            .update(fence, shard, [(address, other)], |_, record, other| {
                self.join(record, other)
            })?
            .1)
    }

    /// Merges all of the records or none.
    pub fn merge_all(
        &self,
        fence: Fence,
        shard: Shard,
        records: &Records,
    ) -> Result<(), PeerError> {
        let records = records.iter().map(|(address, record)| (address, record));
        self.update(fence, shard, records, |_, record, other| {
            self.join(record, other)
        })
        .map(drop)
    }

    fn join(&self, record: &mut Record, other: &Record) -> Result<(), PeerError> {
        if !(other.is_tombstone() && self.env().planted(Bug::DropTombstones)) {
            record.merge(other);
        }
        Ok(())
    }

    /// Carries out a client's write on this replica's copy. The records are what the other replicas must merge.
    pub fn mint(&self, fence: Fence, write: &Write) -> Result<(Records, Dots), PeerError> {
        let mut dots = Dots::new();
        let edits = write.edits.iter().map(|edit| (&edit.address, edit));
        let (records, _) = self.update(fence, write.shard, edits, |state, record, edit| {
            let now = self.env().wall();
            if write.not_after.is_some_and(|expiry| expiry <= now) {
                return Err(Error::new(
                    Code::Unavailable,
                    "the key expired while it was being renewed",
                )
                .into());
            }
            state.edited = true;
            if matches!(edit.action, Action::Add { .. })
                && self.env().planted(Bug::ReplaceAllTotals)
            {
                record.discard(
                    &CausalContext::of_chosen_and_dead(record, |total| {
                        total.dot.actor != self.actor(state.renewals)
                    }),
                    fence.gc_epoch,
                );
            }
            dots.push(edit.apply(record, fence.gc_epoch, now, |highest| {
                // It rises across all keys, so a key that is written again after it was reaped gets a new dot.
                state.last_counter = now.0.max(state.last_counter.max(highest) + 1);
                Dot {
                    counter: state.last_counter,
                    actor: self.actor(state.renewals),
                }
            })?);
            Ok(())
        })?;
        Ok((records, dots))
    }

    /// The records to resend for a write that was minted in an earlier round. The first ones may hold
    /// versions whose tombstones are gone by now.
    pub fn reissue(&self, fence: Fence, write: &Write, dots: &Dots) -> Result<Records, PeerError> {
        let edits = write
            .edits
            .iter()
            .zip(dots)
            .map(|(edit, dot)| (&edit.address, (edit, *dot)));
        let again = self.update(fence, write.shard, edits, |_, record, (edit, dot)| {
            Ok(edit.reapply(record, dot, fence.gc_epoch)?)
        });
        Ok(again?.0)
    }

    /// Resolves once all that was written to the shard so far is on disk.
    pub fn sync(&self, shard: Shard) -> impl Future<Output = Result<(), DiskError>> + use<> {
        let (synced, hasty) = (
            self.store.sync(StagingArea::of(shard.partition)),
            self.env().planted(Bug::AckBeforeSync),
        );
        async move { if hasty { Ok(()) } else { synced.await } }
    }

    /// Changes records under their lock, all or none, and tells whether any had to be written. Changes
    /// to one address must be neighbours.
    pub(super) fn update<'a, T>(
        &self,
        fence: Fence,
        shard: Shard,
        changes: impl IntoIterator<Item = (&'a Address, T)>,
        mut change: impl FnMut(&mut ShardState, &mut Record, T) -> Result<(), PeerError>,
    ) -> Result<(Records, bool), PeerError> {
        let mut stripe = self.lock(shard);
        let replica_state = self.check_fence(fence)?;
        let state = stripe.entry(shard).or_default();
        let (changes, mut forgotten) = (changes.into_iter(), 0);
        let (mut olds, mut news) = (
            SmallVec::<[Record; 1]>::new(),
            Records::with_capacity(changes.size_hint().0),
        );
        for (address, how) in changes {
            if news.last().is_none_or(|(last, _)| last != address) {
                let old = self.load(state, shard, address)?;
                news.push((address.clone(), old.clone()));
                olds.push(old);
            }
            let (_, new) = news.last_mut().expect("the address was just pushed");
            change(state, new, how)?;
            let ballot = new.ballot();
            new.trim(self.horizon(fence.gc_epoch));
            if new.ballot() < ballot {
                forgotten = forgotten.max(ballot);
            }
        }
        if forgotten > 0 {
            if !news
                .iter()
                .any(|(address, _)| address.is(Kind::BallotFloor))
            {
                olds.push(self.load(state, shard, &Address::ballot_floor())?);
                news.extend(
                    olds.last()
                        .map(|old| (Address::ballot_floor(), old.clone())),
                );
            }
            let floors = news.iter_mut().filter(|(address, floor)| {
                address.is(Kind::BallotFloor) && floor.revision() < forgotten
            });
            floors.for_each(|(_, floor)| {
                floor.decide(forgotten, Some(Default::default()), fence.gc_epoch)
            });
        }
        let changed: SmallVec<[_; 1]> = olds
            .iter()
            .zip(&news)
            .filter(|(old, (_, new))| new != *old)
            .collect();
        if changed.is_empty() {
            drop(changed);
            return Ok((news, false));
        }
        let grows = changed.iter().any(|(old, (at, new))| {
            !at.is(Kind::BallotFloor) && new.versions().iter().any(|v| !old.covers(v.dot))
        });
        let growth = if grows {
            Growth::Grows
        } else {
            Growth::DoesNotGrow
        };
        self.store.admit(growth)?;
        let mut writes = SmallVec::<[_; 2]>::new();
        for (old, (address, new)) in changed {
            state.tree.replace(address, old, new);
            let key = format::record_key(replica_state.record_set, shard, address.as_bytes());
            let value = (!new.is_empty()).then(|| format::encode(&key, new, new.size()));
            writes.push((key, value));
            if old.is_empty() != new.is_empty() {
                writes.extend(replica_state.index_entry(shard, address, old.is_empty()));
            }
        }
        self.store.stage(StagingArea::of(shard.partition), writes);
        Ok((news, true))
    }

    /// Reads under the shard's lock. A damaged record is dropped, and the shard must be rebuilt.
    pub(super) fn load(
        &self,
        state: &mut ShardState,
        shard: Shard,
        address: &Address,
    ) -> Result<Record, DiskError> {
        let replica_state = self.replica_state.load();
        if let Some(record) = self.fetch(replica_state.record_set, shard, address)? {
            return Ok(record);
        }
        tracing::error!(partition = %shard.partition, "a stored record is damaged, and will be copied from other replicas");
        self.env().mark(Mark::DamageFound);
        self.amend(|replica_state| replica_state.lose([shard]));
        let removal = (
            format::record_key(replica_state.record_set, shard, address.as_bytes()),
            None,
        );
        let unlisting = replica_state.index_entry(shard, address, false);
        self.store.stage(
            StagingArea::of(shard.partition),
            unlisting.into_iter().chain([removal]),
        );
        state.renewals += 1;
        state.tree = Tree::default();
        self.cluster.notifier.notify();
        Ok(Record::default())
    }

    /// `None` if the record is damaged.
    fn fetch(
        &self,
        record_set: RecordSet,
        shard: Shard,
        address: &Address,
    ) -> Result<Option<Record>, DiskError> {
        let key = format::record_key(record_set, shard, address.as_bytes());
        let value = self.store.get(StagingArea::of(shard.partition), &key)?;
        Ok(value.map_or_else(
            || Some(Record::default()),
            |value| format::decode(&key, &value),
        ))
    }

    pub(super) fn lock(&self, shard: Shard) -> MutexGuard<'_, Stripe> {
        self.stripes[usize::from(shard.partition.0) % STRIPES].lock()
    }

    /// Actors are new at each start: a restored disk would bring back any counter that was stored.
    pub(super) fn actor(&self, renewals: u64) -> Actor {
        let first = if self.env().planted(Bug::KeepActor) {
            self.cluster.me.0
        } else {
            self.cluster.boot.0
        };
        Actor(first.wrapping_add(renewals))
    }

    pub(super) fn horizon(&self, gc_epoch: GcEpoch) -> GcEpoch {
        if self.env().planted(Bug::ReapEarly) {
            gc_epoch
        } else {
            gc_epoch.horizon()
        }
    }
}
