//! The records that a sequencer knows. They are current for as long as no other has had a vote chosen.
//!
//! | Layer, from the top | Holds |
//! |---|---|
//! | Proposed | What the batch under way has written |
//! | Unstored | What is chosen, and not known to be on a majority of its replicas |
//! | Stored | Some of what the replicas have, in a newer and an older half |
//!
//! A read of the replicas can be overtaken by a write of the same record. That write ends up among the
//! stored ones, so what was read is kept only if no half that could have held it has been dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::state::{Change, Changes, State};
use crate::config::Shard;
use crate::coordinator::{Coordinator, Purpose};
use crate::protocol::{NamespaceId, Quorum};
use crate::transport::Consistency;
use crate::version::{Address, Record};
use crate::{Code, Error};

/// The size at which the newer half displaces the older.
const MAX_HALF_BYTES: usize = 16 << 20;
/// What a stored record counts for, besides its bytes.
const ENTRY_OVERHEAD: usize = 256;
const LOADS_AT_ONCE: usize = 256;

pub(super) struct Cache {
    coordinator: Arc<Coordinator>,
    namespace: NamespaceId,
    layers: Mutex<Layers>,
    /// Wakes the storer.
    pub chosen: Notify,
}

#[derive(Default)]
struct Layers {
    proposed: Changes,
    unstored: Changes,
    /// The addresses that have been chosen since the storer last asked.
    fresh: Vec<Address>,
    newer: BTreeMap<Address, Record>,
    older: BTreeMap<Address, Record>,
    newer_bytes: usize,
    /// How many halves have been dropped.
    turnovers: u64,
    highest_loaded_revision: u64,
    /// Why the last store has failed, for each shard and for its changes that add data or not.
    stalls: BTreeMap<(Shard, bool), Error>,
}

impl Cache {
    pub fn new(coordinator: Arc<Coordinator>, namespace: NamespaceId, unstored: Changes) -> Self {
        let layers = Layers {
            unstored,
            ..Layers::default()
        };
        Self {
            coordinator,
            namespace,
            layers: Mutex::new(layers),
            chosen: Notify::new(),
        }
    }

    pub fn coordinator(&self) -> &Coordinator {
        &self.coordinator
    }

    pub fn namespace(&self) -> NamespaceId {
        self.namespace
    }
}

/// Reading.
impl Cache {
    /// The record as the batch under way has left it, if that is known without asking.
    pub fn get(&self, address: &Address) -> Option<Record> {
        let layers = self.layers.lock();
        let proposed = layers.proposed.get(address).map(|it| &it.record);
        proposed.or_else(|| layers.chosen(address)).cloned()
    }

    pub fn has_all(&self, addresses: &[Address]) -> bool {
        let layers = self.layers.lock();
        addresses.iter().all(|it| layers.chosen(it).is_some())
    }

    /// The record as it was before the batch under way.
    pub async fn load(&self, address: &Address, deadline: Instant) -> Result<Record, Error> {
        let turnovers = {
            let layers = self.layers.lock();
            if let Some(record) = layers.chosen(address) {
                return Ok(record.clone());
            }
            layers.turnovers
        };

        let record = self.read_replicas(address, deadline).await?;
        let mut layers = self.layers.lock();
        layers.highest_loaded_revision = layers.highest_loaded_revision.max(record.revision());
        if layers.turnovers <= turnovers + 1 && layers.chosen(address).is_none() {
            layers.keep(address.clone(), record.clone());
        }
        Ok(record)
    }

    /// Whether the replicas have deleted or freed this value without the sequencer, as they do with answers.
    pub async fn is_swept(&self, address: &Address, deadline: Instant) -> Result<bool, Error> {
        let is_on_its_way = {
            let layers = self.layers.lock();
            layers.proposed.contains_key(address) || layers.unstored.contains_key(address)
        };
        if is_on_its_way {
            return Ok(false);
        }
        let record = self.read_replicas(address, deadline).await?;
        Ok(record.values().all(|it| it.expiry.is_freed()))
    }

    async fn read_replicas(&self, address: &Address, deadline: Instant) -> Result<Record, Error> {
        let view = self.coordinator.member()?;
        let shard = view.shard_of(self.namespace, &address.key());
        let majority = Consistency::new(Quorum::Majority.into(), false);
        let coordinator = &self.coordinator;
        let purpose = Purpose::ValuesUnderLoad;
        let read = coordinator.read(view, shard, address, majority, purpose, deadline);
        Ok(read.await?.record)
    }

    pub async fn preload(&self, addresses: &[Address], deadline: Instant) -> Result<(), Error> {
        if self.has_all(addresses) {
            return Ok(());
        }
        let loads = Vec::from_iter(addresses.iter().map(|it| self.load(it, deadline)));
        let loads = stream::iter(loads).buffer_unordered(LOADS_AT_ONCE);
        let all = loads.try_for_each(|_| std::future::ready(Ok(())));
        self.coordinator.cluster().bundling(all).await
    }

    /// It is above the register's only if most copies of that were lost, or if a rival is at work.
    pub fn highest_loaded_revision(&self) -> u64 {
        self.layers.lock().highest_loaded_revision
    }

    /// The records that begin with `prefix`, and that their replicas may lack.
    pub fn overlay(&self, prefix: &Address) -> BTreeMap<Address, Record> {
        let layers = self.layers.lock();
        let range = prefix.clone()..prefix.prefix_end();
        let unstored = layers.unstored.range(range.clone());
        let changes = unstored.chain(layers.proposed.range(range));
        let copy =
            |(address, change): (&Address, &Change)| (address.clone(), change.record.clone());
        changes.map(copy).collect()
    }
}

/// The batch under way.
impl Cache {
    pub fn propose(&self, changes: Changes) {
        self.layers.lock().proposed.extend(changes);
    }

    /// The register's next value, and whether it holds any record.
    pub fn encode_vote(&self, state: &State) -> (Bytes, bool) {
        let layers = self.layers.lock();
        let changes = BTreeMap::from_iter(layers.unstored.iter().chain(&layers.proposed));
        (state.encode(&changes), !changes.is_empty())
    }

    pub fn choose_proposed(&self) {
        let layers = &mut *self.layers.lock();
        for (address, change) in std::mem::take(&mut layers.proposed) {
            layers.fresh.push(address.clone());
            layers.unstored.insert(address, change);
        }
        self.chosen.notify_waiters();
    }

    pub fn drop_proposed(&self) {
        self.layers.lock().proposed.clear();
    }
}

/// The unstored records.
impl Cache {
    pub fn is_all_stored(&self) -> bool {
        self.layers.lock().unstored.is_empty()
    }

    pub fn unstored_bytes(&self) -> usize {
        let layers = self.layers.lock();
        let changes = layers.unstored.iter();
        changes.map(|(address, change)| change.size(address)).sum()
    }

    /// Has [`Self::take_fresh`] give all of them again, for a new storer.
    pub fn refresh_unstored(&self) {
        let layers = &mut *self.layers.lock();
        layers.fresh = layers.unstored.keys().cloned().collect();
        layers.stalls.clear();
    }

    pub fn take_fresh(&self) -> Vec<Address> {
        std::mem::take(&mut self.layers.lock().fresh)
    }

    pub fn unstored(&self, address: &Address) -> Option<Change> {
        self.layers.lock().unstored.get(address).cloned()
    }

    /// A record that has been written again meanwhile stays unstored.
    pub fn mark_stored(&self, address: Address, change: Change) {
        let mut layers = self.layers.lock();
        if layers.unstored.get(&address) == Some(&change) {
            layers.unstored.remove(&address);
            layers.keep(address, change.record);
        }
    }

    pub fn set_stall(&self, shard: Shard, adds_data: bool, cause: Option<Error>) {
        let stalls = &mut self.layers.lock().stalls;
        match cause {
            Some(cause) => stalls.insert((shard, adds_data), cause),
            None => stalls.remove(&(shard, adds_data)),
        };
    }

    pub fn any_stall(&self) -> Option<Error> {
        self.layers.lock().stalls.values().next().cloned()
    }

    /// Refuses a change that would only join others which cannot be stored.
    pub fn check_stall(&self, shard: Shard, adds_data: bool) -> Result<(), Error> {
        let layers = self.layers.lock();
        let mut causes = layers.stalls.range((shard, false)..=(shard, true));
        match causes.find(|(_, cause)| adds_data || cause.code != Code::DiskFull) {
            Some((_, cause)) => Err(cause.clone()),
            None => Ok(()),
        }
    }
}

impl Layers {
    fn chosen(&self, address: &Address) -> Option<&Record> {
        let unstored = self.unstored.get(address).map(|it| &it.record);
        unstored
            .or_else(|| self.newer.get(address))
            .or_else(|| self.older.get(address))
    }

    fn keep(&mut self, address: Address, record: Record) {
        if self.newer_bytes >= MAX_HALF_BYTES {
            self.older = std::mem::take(&mut self.newer);
            self.newer_bytes = 0;
            self.turnovers += 1;
        }
        let size = |record: &Record| ENTRY_OVERHEAD + address.as_bytes().len() + record.size();
        self.newer_bytes += size(&record);
        if let Some(replaced) = self.newer.insert(address.clone(), record) {
            self.newer_bytes -= size(&replaced);
        }
    }
}
