//! The task that takes chosen records to their own replicas, for as long as one ballot lasts.
//!
//! Each shard has one store under way, so a hot key is stored far less often than it is written. Changes
//! that add no data go apart from the others, since only they may overdraw a full disk.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use super::cache::Cache;
use super::state::Change;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::protocol::DEFAULT_TIMEOUT;
use crate::storage::Priority;
use crate::transport::{Fence, KeyHash};
use crate::version::{Address, GcEpoch};
use crate::{Code, Error};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Storer {
    pub cache: Arc<Cache>,
    /// Those of the ballot.
    pub view: Arc<View>,
    pub fence: Fence,
}

/// The changes that go together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lane {
    shard: Shard,
    adds_data: bool,
}

impl Storer {
    pub async fn run(self) {
        let cluster = self.cache.coordinator().cluster();
        self.cache.refresh_unstored();
        cluster.bundling(self.store_forever()).await;
    }

    async fn store_forever(&self) {
        let mut waiting = BTreeMap::<Lane, BTreeSet<Address>>::new();
        let mut busy = BTreeSet::new();
        let mut under_way = FuturesUnordered::new();
        loop {
            let chosen = pin!(self.cache.chosen.notified());
            for address in self.cache.take_fresh() {
                if let Some(lane) = self.lane_of(&address) {
                    waiting.entry(lane).or_default().insert(address);
                }
            }
            for (lane, addresses) in waiting.extract_if(.., |lane, _| busy.insert(*lane)) {
                under_way.push(async move { (lane, self.store(lane, addresses).await) });
            }

            tokio::select! {
                biased;
                Some((lane, left)) = under_way.next() => {
                    busy.remove(&lane);
                    if !left.is_empty() {
                        waiting.entry(lane).or_default().extend(left);
                    }
                }
                () = chosen => {}
            }
        }
    }

    fn lane_of(&self, address: &Address) -> Option<Lane> {
        Some(Lane {
            shard: self.view.shard_of(self.cache.namespace(), &address.key()),
            adds_data: self.cache.unstored(address)?.adds_data,
        })
    }

    /// Returns the addresses that must be tried again.
    async fn store(&self, lane: Lane, addresses: BTreeSet<Address>) -> Vec<Address> {
        let changes = Vec::from_iter(addresses.into_iter().filter_map(|address| {
            let change = self.cache.unstored(&address)?;
            (change.adds_data == lane.adds_data).then_some((address, change))
        }));
        let outcome = if changes.is_empty() {
            Ok(true)
        } else {
            self.send(lane, &changes).await
        };

        let is_stored = outcome == Ok(true);
        let stall = outcome.err().map(|error| match error.code {
            Code::DeadlinePassed => Error::new(Code::Unavailable, error.detail),
            _ => error,
        });
        self.cache.set_stall(lane.shard, lane.adds_data, stall);
        if !is_stored {
            self.cache
                .coordinator()
                .env()
                .mark(Mark::ChosenRecordWaited);
            join(sleep(RETRY_PAUSE), self.announce(lane, &changes)).await;
            return changes.into_iter().map(|(address, _)| address).collect();
        }
        for (address, change) in changes {
            self.cache.mark_stored(address, change);
        }
        Vec::new()
    }

    /// Reads find a record once it is chosen, so its waiters must not sleep until it is stored.
    async fn announce(&self, lane: Lane, changes: &[(Address, Change)]) {
        let coordinator = self.cache.coordinator();
        if coordinator.env().planted(Bug::WakeOnlyOnceStored) {
            return;
        }
        let hash = |(address, _): &(Address, _)| KeyHash::of(lane.shard.namespace, &address.key());
        let keys = BTreeSet::from_iter(changes.iter().map(hash));
        coordinator
            .announce_changes(&self.view, lane.shard, Vec::from_iter(keys))
            .await;
    }

    async fn send(&self, lane: Lane, changes: &[(Address, Change)]) -> Result<bool, Error> {
        let coordinator = self.cache.coordinator();
        let view = self.view.clone();
        let fence = self.fence;
        let gc_epoch = if coordinator.env().planted(Bug::ReapWhileStoring) {
            GcEpoch::default()
        } else {
            fence.gc_epoch
        };

        // With an earlier GC epoch, a tombstone could be reaped before it has reached every replica.
        let records = changes.iter().map(|(address, change)| {
            let mut record = change.record.clone();
            record.set_gc_epoch(gc_epoch);
            (address.clone(), record)
        });
        let priority = if lane.adds_data {
            Priority::Ordinary
        } else {
            Priority::Freeing
        };
        let deadline = coordinator.env().now() + DEFAULT_TIMEOUT;
        coordinator
            .store_chosen(
                view,
                fence,
                lane.shard,
                records.collect(),
                priority,
                deadline,
            )
            .await
    }
}
