//! Reading, merging and minting at one address.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard};

use super::tree::Tree;
use super::{Hints, Standing};
use crate::cluster::{Cluster, View};
use crate::env::{Bug, Env, Mark};
use crate::ring::Shard;
use crate::storage::format::{self, Generation};
use crate::storage::{DiskError, Lane, Store};
use crate::transport::{Edit, Refusal, Stamp};
use crate::version::{Actor, Address, Dot, Record, Round, Version};
use crate::{Code, Error};

const STRIPES: usize = 64;
const MAX_SIBLINGS: usize = 64;

pub(super) type Stripe = BTreeMap<Shard, ShardState>;

/// Locks are taken in the order of the fields.
pub struct Replica {
    pub cluster: Arc<Cluster>,
    pub hints: Hints,
    /// Records in one chunk of a transfer.
    pub chunk_records: usize,
    pub(super) stripes: [Mutex<Stripe>; STRIPES],
    pub store: Arc<Store>,
    pub(super) amending: Mutex<()>,
    pub(super) standing: ArcSwap<Standing>,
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
    pub whole: bool,
}

impl Replica {
    pub fn open(
        cluster: Arc<Cluster>,
        store: Arc<Store>,
        hints: Hints,
        chunk_records: usize,
    ) -> Result<Arc<Self>, DiskError> {
        let replica = Arc::new(Self {
            standing: ArcSwap::from_pointee(store.note(Standing::NOTE)?.unwrap_or_default()),
            stripes: std::array::from_fn(|_| Mutex::default()),
            amending: Mutex::default(),
            chunk_records: chunk_records.max(1),
            hints,
            store,
            cluster,
        });
        replica.cluster.observe(Arc::<Self>::downgrade(&replica));
        Ok(replica)
    }

    pub fn env(&self) -> &Env {
        &self.cluster.env
    }

    /// The stamp for work that begins now, on this view.
    pub fn stamp(&self, view: &View) -> Stamp {
        Stamp { ring_epoch: view.ring_epoch, round: self.round() }
    }

    /// Takes no lock. The fence comes last, and so shows that the record was read in time.
    pub fn read(&self, stamp: Stamp, shard: Shard, address: &Address) -> Result<Holding, Refusal> {
        let before = self.standing.load();
        let record = match self.fetch(before.generation, shard, address)? {
            Some(record) => record,
            None => self.load(self.lock(shard).entry(shard).or_default(), shard, address)?,
        };
        let after = self.fence(stamp)?;
        let refilling = before.refill.contains(&shard) || after.refill.contains(&shard);
        let whole = !refilling && before.generation == after.generation;
        Ok(Holding { record, whole: whole || self.env().planted(Bug::CountRefilling) })
    }

    /// Joins another replica's record with this one's, and tells whether that changed anything.
    pub fn merge(
        &self,
        stamp: Stamp,
        shard: Shard,
        address: &Address,
        other: &Record,
    ) -> Result<bool, Refusal> {
        if other.is_tombstone() && self.env().planted(Bug::DropTombstones) {
            return Ok(false);
        }
        let merge = |_: &mut ShardState, record: &mut Record| {
            record.merge(other);
            Ok(())
        };
        Ok(self.update(stamp, shard, address, merge)?.1)
    }

    /// Carries out a client's write on this home's copy. The result is what the other homes must merge.
    pub fn mint(&self, stamp: Stamp, edit: &Edit) -> Result<(Record, Option<Dot>), Refusal> {
        let mut dot = None;
        let (record, _) = self.update(stamp, edit.shard, &edit.address, |state, record| {
            let before = record.versions().len();
            record.discard(&edit.seen, stamp.round);
            state.edited = true;
            let Some(payload) = edit.payload.clone() else { return Ok(()) };
            if record.versions().len() >= MAX_SIBLINGS.max(before) {
                let detail = format!("the key has {before} siblings; read it, and write with that context");
                return Err(Error::new(Code::TooManySiblings, detail).into());
            }
            // It rises across all keys, so a key that is written again after it was reaped gets a new dot.
            state.last_counter =
                self.env().wall().0.max(state.last_counter.max(record.highest_counter()) + 1);
            let minted = Dot { counter: state.last_counter, actor: self.actor(state.renewals) };
            record.add(Version { dot: *dot.insert(minted), payload }, stamp.round);
            Ok(())
        })?;
        Ok((record, dot))
    }

    /// The record to resend for a write that was minted in an earlier round. The first one may hold
    /// versions whose tombstones are gone by now.
    pub fn reissue(&self, stamp: Stamp, edit: &Edit, dot: Option<Dot>) -> Result<Record, Refusal> {
        let again = |_: &mut ShardState, record: &mut Record| {
            if dot.is_some_and(|dot| !record.covers(dot)) {
                return Err(Error::new(Code::Unavailable, "the write's replica was moved under it").into());
            }
            record.discard(&edit.seen, stamp.round);
            Ok(())
        };
        Ok(self.update(stamp, edit.shard, &edit.address, again)?.0)
    }

    /// Resolves once all that was written to the shard so far is on disk.
    pub fn sync(&self, shard: Shard) -> impl Future<Output = Result<(), DiskError>> + use<> {
        let (synced, hasty) =
            (self.store.sync(Lane::of(shard.partition)), self.env().planted(Bug::AckBeforeSync));
        async move { if hasty { Ok(()) } else { synced.await } }
    }

    /// Changes one record under its lock, and tells whether it had to be written.
    pub(super) fn update(
        &self,
        stamp: Stamp,
        shard: Shard,
        address: &Address,
        change: impl FnOnce(&mut ShardState, &mut Record) -> Result<(), Refusal>,
    ) -> Result<(Record, bool), Refusal> {
        let mut stripe = self.lock(shard);
        let generation = self.fence(stamp)?.generation;
        let state = stripe.entry(shard).or_default();
        let old = self.load(state, shard, address)?;
        let mut new = old.clone();
        change(state, &mut new)?;
        new.trim(self.horizon(stamp.round));
        if new == old {
            return Ok((new, false));
        }
        self.store.admit(new.versions().iter().any(|version| !old.covers(version.dot)))?;
        let key = format::record_key(generation, shard, address.as_bytes());
        let value = (!new.is_empty()).then(|| format::encode(&key, &new, new.size()));
        self.store.stage(Lane::of(shard.partition), [(key, value)]);
        state.tree.replace(address, &old, &new);
        Ok((new, true))
    }

    /// Reads under the shard's lock. A damaged record is dropped, and the shard must be refilled.
    pub(super) fn load(
        &self,
        state: &mut ShardState,
        shard: Shard,
        address: &Address,
    ) -> Result<Record, DiskError> {
        let generation = self.standing.load().generation;
        if let Some(record) = self.fetch(generation, shard, address)? {
            return Ok(record);
        }
        tracing::error!(partition = %shard.partition, "a stored record is damaged, and will be copied from other replicas");
        self.env().mark(Mark::DamageFound);
        self.amend(|standing| standing.lose([shard]));
        self.store.stage(
            Lane::of(shard.partition),
            [(format::record_key(generation, shard, address.as_bytes()), None)],
        );
        state.renewals += 1;
        state.tree = Tree::default();
        self.cluster.bell.ring();
        Ok(Record::default())
    }

    /// `None` if the record is damaged.
    fn fetch(
        &self,
        generation: Generation,
        shard: Shard,
        address: &Address,
    ) -> Result<Option<Record>, DiskError> {
        let key = format::record_key(generation, shard, address.as_bytes());
        let value = self.store.get(Lane::of(shard.partition), &key)?;
        Ok(value.map_or_else(|| Some(Record::default()), |value| format::decode(&key, &value)))
    }

    pub(super) fn lock(&self, shard: Shard) -> MutexGuard<'_, Stripe> {
        self.stripes[usize::from(shard.partition.0) % STRIPES].lock()
    }

    /// Actors are new at each start: a restored disk would bring back any counter that was stored.
    pub(super) fn actor(&self, renewals: u64) -> Actor {
        let first = if self.env().planted(Bug::KeepActor) { self.cluster.me.0 } else { self.cluster.boot.0 };
        Actor(first.wrapping_add(renewals))
    }

    pub(super) fn horizon(&self, round: Round) -> Round {
        if self.env().planted(Bug::ReapEarly) { round } else { round.horizon() }
    }
}
