//! What a process keeps in memory about each shard, and the locks that guard the shards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::accounts::Accounts;
use super::merkle::{Loaded, MerkleTree};
use crate::cluster::View;
use crate::config::Shard;
use crate::protocol::{NamespaceId, WallTime};
use crate::transport::PeerError;
use crate::version::{Actor, Address, Dot};
use crate::{Code, Error};

const LOCKS: usize = 64;

/// The shards that share one lock.
pub(super) type LockedShards<'a> = MutexGuard<'a, BTreeMap<Shard, ShardState>>;

#[derive(Default)]
pub(super) struct ShardState {
    pub tree: MerkleTree,
    pub accounts: Accounts,
    /// How many actors this process has retired here.
    retired_actors: u64,
    /// Rises whenever a record changes, so that work can tell whether what it has read still holds.
    pub changes: u64,
    /// The addresses of the offers that are open.
    pub withheld: BTreeSet<Address>,
    /// The counter of the last dot that was minted here.
    pub last_counter: u64,
    /// Whether this process has taken a client's write here.
    pub has_minted: bool,
}

/// Which of a shard's two actors mints.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ActorChoice {
    Main = 0,
    /// For an address at which the main actor has a withheld write.
    Spare = 1,
}

impl ActorChoice {
    pub const ALL: [Self; 2] = [Self::Main, Self::Spare];
}

impl ShardState {
    /// An actor that mints here, in a process whose first one was `first`.
    pub fn actor(&self, first: Actor, choice: ActorChoice) -> Actor {
        Actor(first.0.wrapping_add(self.retired_actors + choice as u64))
    }

    /// Whether this process has minted as `actor` here, or may yet.
    pub fn is_own(&self, first: Actor, actor: Actor) -> bool {
        actor.0.wrapping_sub(first.0) < self.retired_actors + ActorChoice::ALL.len() as u64
    }

    /// For when the store lacks a record that an actor may have minted. Its next dot would claim to have
    /// overwritten that record.
    pub fn retire_actors(&mut self) {
        self.retired_actors += ActorChoice::ALL.len() as u64;
    }

    pub fn withholds_any<'a>(&self, mut addresses: impl Iterator<Item = &'a Address>) -> bool {
        !self.withheld.is_empty() && addresses.any(|address| self.withheld.contains(address))
    }

    /// A new dot, whose counter is above `highest`.
    ///
    /// The counter rises across all keys of the shard, so a key that is written again after it was
    /// reaped never repeats a dot. It follows the wall clock only so that siblings sort by age.
    pub fn mint(&mut self, actor: Actor, highest: u64, now: WallTime) -> Dot {
        self.has_minted = true;
        let lowest = self.last_counter.max(highest).saturating_add(1);
        self.last_counter = now.0.max(lowest);
        Dot {
            counter: self.last_counter,
            actor,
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

    pub fn is_known_empty(&self, shard: Shard) -> bool {
        self.is_surveyed() && !self.has_state(shard)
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
