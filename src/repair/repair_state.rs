//! What the repair tasks have done, and the report that is made from it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Repair;
use crate::cluster::View;
use crate::config::Shard;
use crate::ring::NodeId;
use crate::transport::{BootId, Fence, Progress, Report, ShardStats};

#[derive(Default)]
pub(super) struct RepairState {
    pub pulled: BTreeMap<NodeId, Pulled>,
    /// The last round whose part this process has done, and the runs of the peers that it pulled from.
    pub gc_epoch_done: Option<(Fence, BTreeMap<NodeId, BootId>)>,
    /// How far each peer's wall clock was from this node's, at least.
    pub skews: BTreeMap<NodeId, Duration>,
    pub filling: TaskStatus,
    pub handing_off: TaskStatus,
    /// It stays set, so that a probe does not flap with the state of other nodes.
    pub caught_up: bool,
}

/// The last complete pull from a peer.
pub(super) struct Pulled {
    pub fence: Fence,
    pub boot: BootId,
    pub at: Instant,
    pub due: Instant,
}

#[derive(Default)]
pub(super) struct TaskStatus {
    pub progress: Option<Progress>,
    pub troubles: Vec<String>,
}

/// What a node holds.
#[derive(Default)]
pub(super) struct Inventory {
    pub stats: ShardStats,
    /// The shards that it holds and is no replica of, with their roots.
    pub strays: Vec<(Shard, u64)>,
}

impl Repair {
    pub fn report(&self, view: &View) -> Report {
        // The stamp is read before the shards, so no stray with an earlier one can come after.
        let replica_state = self.replica.state().current();
        let inventory = self
            .inventory(view)
            .filter(|_| replica_state.fence.ring_epoch == view.ring_epoch);
        let (partners, now) = (view.partners(), self.cluster.env().now());
        let repair_state = self.repair_state.lock();
        let ages: Option<Vec<_>> = partners
            .iter()
            .map(|peer| Some(now - repair_state.pulled.get(peer)?.at))
            .collect();
        Report {
            fence: replica_state.fence,
            boot: self.cluster.boot_id(),
            filled_for: replica_state.filled_for,
            gc_epoch_done: repair_state
                .gc_epoch_done
                .clone()
                .filter(|(fence, _)| *fence == replica_state.fence)
                .map(|(_, boots)| boots),
            stats: inventory.as_ref().map(|inventory| inventory.stats),
            strays: inventory.map_or(0, |inventory| inventory.strays.len() as u64),
            rebuilding: replica_state.rebuild.len() as u64,
            hints: self.replica.hints().count() as u64,
            memory_bytes: self.replica.memory().bytes(),
            compared: ages.and_then(|ages| ages.into_iter().max()),
            transfer: repair_state
                .filling
                .progress
                .or(repair_state.handing_off.progress),
            troubles: [
                &repair_state.filling.troubles[..],
                &repair_state.handing_off.troubles,
            ]
            .concat(),
        }
    }

    pub fn clock_skew(&self, view: &View) -> Duration {
        let repair_state = self.repair_state.lock();
        view.peers()
            .filter_map(|peer| repair_state.skews.get(&peer).copied())
            .max()
            .unwrap_or_default()
    }

    /// The longest time since a comparison with a partner. It counts from the start for one that has had none.
    pub fn neglect(&self, view: &View) -> Option<Duration> {
        let (partners, repair_state) = (view.partners(), self.repair_state.lock());
        let oldest = partners
            .iter()
            .map(|peer| {
                repair_state
                    .pulled
                    .get(peer)
                    .map_or(self.started, |last| last.at)
            })
            .min();
        oldest.map(|at| self.cluster.env().now() - at)
    }

    /// Whether this node has caught up since it started, or else what it waits for.
    pub fn readiness(&self, view: &View) -> Result<(), String> {
        if self.repair_state.lock().caught_up {
            return Ok(());
        }
        self.is_in_place(view)
            .and(Err("comparing its data with the other replicas".into()))
    }

    /// Forgets what was done in a cluster that this node has stepped out of.
    pub fn forget(&self) {
        *self.repair_state.lock() = RepairState::default();
    }

    pub(super) fn is_in_place(&self, view: &View) -> Result<(), String> {
        let rebuilding = self.replica.state().current().rebuild.len();
        if view.expected_nodes > 0 {
            Err(format!(
                "the cluster is forming, and needs {} nodes",
                view.expected_nodes
            ))
        } else if !view.ring.contains(view.me) {
            Err("it is not in the ring while it joins or leaves".into())
        } else if rebuilding > 0 {
            Err(format!(
                "refilling {rebuilding} partitions from the other replicas"
            ))
        } else {
            Ok(())
        }
    }

    /// `None` until every shard is surveyed.
    pub(super) fn inventory(&self, view: &View) -> Option<Inventory> {
        let mut inventory = Inventory::default();
        for (shard, replicas) in view.shards() {
            let summary = self.replica.trees().summary(shard)?;
            inventory.stats.add(summary.stats);
            if summary.stats.records > 0 && !replicas.contains(view.me) {
                inventory.strays.push((shard, summary.root));
            }
        }
        Some(inventory)
    }
}
