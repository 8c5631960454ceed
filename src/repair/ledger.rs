//! What the repair tasks have done, and the report that is made from it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Repair;
use crate::cluster::View;
use crate::ring::{NodeId, Shard};
use crate::transport::{Boot, Census, Progress, Report, Stamp};

#[derive(Default)]
pub(super) struct Ledger {
    pub pulled: BTreeMap<NodeId, Pulled>,
    /// The last round whose part this process has done, and the runs of the peers that it pulled from.
    pub round_done: Option<(Stamp, BTreeMap<NodeId, Boot>)>,
    /// How far each peer's wall clock was from this node's, at least.
    pub skews: BTreeMap<NodeId, Duration>,
    pub filling: Chore,
    pub handing_off: Chore,
    /// It stays set, so that a probe does not flap with the state of other nodes.
    pub caught_up: bool,
}

/// The last complete pull from a peer.
pub(super) struct Pulled {
    pub stamp: Stamp,
    pub boot: Boot,
    pub at: Instant,
    pub due: Instant,
}

#[derive(Default)]
pub(super) struct Chore {
    pub progress: Option<Progress>,
    pub troubles: Vec<String>,
}

/// What a node holds.
#[derive(Default)]
pub(super) struct Inventory {
    pub census: Census,
    /// The shards that it holds and is no home of, with their roots.
    pub strays: Vec<(Shard, u64)>,
}

impl Repair {
    pub fn report(&self, view: &View) -> Report {
        // The stamp is read before the shards, so no stray with an earlier one can come after.
        let standing = self.replica.standing();
        let inventory = self.inventory(view).filter(|_| standing.stamp.ring_epoch == view.ring_epoch);
        let (partners, now) = (view.partners(), self.cluster.env.now());
        let ledger = self.ledger.lock();
        let ages: Option<Vec<_>> =
            partners.iter().map(|peer| Some(now - ledger.pulled.get(peer)?.at)).collect();
        Report {
            stamp: standing.stamp,
            boot: self.cluster.boot,
            filled_for: standing.filled_for,
            round_done: ledger
                .round_done
                .clone()
                .filter(|(stamp, _)| *stamp == standing.stamp)
                .map(|(_, boots)| boots),
            census: inventory.as_ref().map(|inventory| inventory.census),
            strays: inventory.map_or(0, |inventory| inventory.strays.len() as u64),
            refilling: standing.refill.len() as u64,
            hints: self.replica.hints.count() as u64,
            memory_bytes: self.replica.memory.bytes(),
            compared: ages.and_then(|ages| ages.into_iter().max()),
            transfer: ledger.filling.progress.or(ledger.handing_off.progress),
            troubles: [&ledger.filling.troubles[..], &ledger.handing_off.troubles].concat(),
        }
    }

    pub fn clock_skew(&self, view: &View) -> Duration {
        let ledger = self.ledger.lock();
        view.peers().filter_map(|peer| ledger.skews.get(&peer).copied()).max().unwrap_or_default()
    }

    /// The longest time since a comparison with a partner. It counts from the start for one that has had none.
    pub fn neglect(&self, view: &View) -> Option<Duration> {
        let (partners, ledger) = (view.partners(), self.ledger.lock());
        let oldest =
            partners.iter().map(|peer| ledger.pulled.get(peer).map_or(self.started, |last| last.at)).min();
        oldest.map(|at| self.cluster.env.now() - at)
    }

    /// Whether this node has caught up since it started, or else what it waits for.
    pub fn readiness(&self, view: &View) -> Result<(), String> {
        if self.ledger.lock().caught_up {
            return Ok(());
        }
        self.is_in_place(view).and(Err("comparing its data with the other replicas".into()))
    }

    /// Forgets what was done in a cluster that this node has stepped out of.
    pub fn forget(&self) {
        *self.ledger.lock() = Ledger::default();
    }

    pub(super) fn is_in_place(&self, view: &View) -> Result<(), String> {
        let refilling = self.replica.standing().refill.len();
        if view.expected_nodes > 0 {
            Err(format!("the cluster is forming, and needs {} nodes", view.expected_nodes))
        } else if !view.ring.contains(view.me) {
            Err("it is not in the ring while it joins or leaves".into())
        } else if refilling > 0 {
            Err(format!("refilling {refilling} partitions from the other replicas"))
        } else {
            Ok(())
        }
    }

    /// `None` until every shard is surveyed.
    pub(super) fn inventory(&self, view: &View) -> Option<Inventory> {
        let mut inventory = Inventory::default();
        for (shard, homes) in view.shards() {
            let summary = self.replica.summary(shard)?;
            inventory.census.add(summary.census);
            if summary.census.records > 0 && !homes.contains(view.me) {
                inventory.strays.push((shard, summary.root));
            }
        }
        Some(inventory)
    }
}
