//! What a process keeps in memory about each shard, and the locks that guard the shards.

use std::collections::BTreeMap;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::accounts::Accounts;
use super::merkle::{Loaded, MerkleTree};
use crate::cluster::View;
use crate::config::Shard;
use crate::protocol::{NamespaceId, WallTime};
use crate::transport::PeerError;
use crate::version::{Actor, Dot};
use crate::{Code, Error};

const LOCKS: usize = 64;

/// The shards that share one lock.
pub(super) type LockedShards<'a> = MutexGuard<'a, BTreeMap<Shard, ShardState>>;

#[derive(Default)]
pub(super) struct ShardState {
    pub tree: MerkleTree,
    pub accounts: Accounts,
    /// How many actors this process has retired here. An actor is retired when a record that it may
    /// have minted leaves this store, since its next dot would claim to have overwritten that
    /// record.
    pub retired_actors: u64,
    /// The counter of the last dot that was minted here.
    pub last_counter: u64,
    /// Whether this process has taken a client's write here.
    pub has_minted: bool,
}

impl ShardState {
    /// The actor that mints here, in a process whose first one was `first`.
    pub fn actor(&self, first: Actor) -> Actor {
        Actor(first.0.wrapping_add(self.retired_actors))
    }

    /// A new dot, whose counter is above `highest`.
    ///
    /// The counter rises across all keys of the shard, so a key that is written again after it was
    /// reaped never repeats a dot. It follows the wall clock only so that siblings sort by age.
    pub fn mint(&mut self, first: Actor, highest: u64, now: WallTime) -> Dot {
        self.has_minted = true;
        let lowest = self.last_counter.max(highest).saturating_add(1);
        self.last_counter = now.0.max(lowest);
        Dot {
            counter: self.last_counter,
            actor: self.actor(first),
        }
    }
}

/// A shard's lock is taken before the store's locks, and before that of the replica state.
///
/// A shard has a state only once it is used, so an empty one costs nothing.
pub(super) struct Shards {
    locks: [Mutex<BTreeMap<Shard, ShardState>>; LOCKS],
    /// Whether every shard that has records on disk has been given a state.
    is_surveyed: AtomicBool,
}

impl Shards {
    pub fn new() -> Self {
        Self {
            locks: std::array::from_fn(|_| Mutex::default()),
            is_surveyed: false.into(),
        }
    }

    /// Locks a shard, which may have no state yet.
    pub fn lock(&self, shard: Shard) -> LockedShards<'_> {
        self.locks[usize::from(shard.partition.0) % LOCKS].lock()
    }

    /// Locks a shard, and gives it an empty state if it has none.
    pub fn lock_state(&self, shard: Shard) -> MappedMutexGuard<'_, ShardState> {
        MutexGuard::map(self.lock(shard), |shards| {
            shards.entry(shard).or_insert_with(|| {
                let mut empty = ShardState::default();
                if self.is_surveyed() {
                    empty.tree.loaded = Loaded::All;
                }
                empty
            })
        })
    }

    pub fn has_state(&self, shard: Shard) -> bool {
        self.lock(shard).contains_key(&shard)
    }

    pub fn is_surveyed(&self) -> bool {
        self.is_surveyed.load(SeqCst)
    }

    /// Records that these are all the shards with records on disk.
    pub fn set_surveyed(&self, stored: Vec<Shard>) {
        for shard in stored {
            self.lock(shard).entry(shard).or_default();
        }
        self.is_surveyed.store(true, SeqCst);
    }

    /// The shards whose states are `wanted`, in order.
    pub fn filter(&self, wanted: impl Fn(&ShardState) -> bool) -> Vec<Shard> {
        let mut found = Vec::new();
        for shards in &self.locks {
            let shards = shards.lock();
            found.extend(
                shards
                    .iter()
                    .filter(|(_, it)| wanted(it))
                    .map(|(&shard, _)| shard),
            );
        }
        found.sort_unstable();
        found
    }

    pub fn lock_all(&self) -> Vec<LockedShards<'_>> {
        self.locks.iter().map(Mutex::lock).collect()
    }

    pub fn forget_namespace(&self, namespace: NamespaceId) {
        for shards in &self.locks {
            shards
                .lock()
                .retain(|shard, _| shard.namespace != namespace);
        }
    }
}

/// Refuses a shard that the cluster does not have, as when its namespace was dropped.
pub(super) fn check_known(view: &View, shard: Shard) -> Result<(), PeerError> {
    match view.replicas(shard) {
        Some(_) => Ok(()),
        None => Err(Error::new(Code::UnknownNamespace, "this node knows no such partition").into()),
    }
}
