//! Pulls the shards that a ring change brings to this node, and those whose copy here was lost.
//!
//! Either way the aim is to have every acknowledged write. Each is on a majority of the shard's
//! current replicas, so it is enough to pull from any majority of whole copies. Those sources have
//! adopted this ring first, and so take no more writes that pass this node by. A replica that was away
//! while a change finished has forgotten nothing, so its own copy is one of that majority.
//!
//! Nothing but the data itself records how far a fill has come. After a restart the Merkle trees show
//! at once which shards are through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::repair_state::TaskStatus;
use super::{IDLE, Repair, is_passing};
use crate::cluster::{OVERDUE, View};
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::Quorum;
use crate::replica::ReplicaState;
use crate::ring::NodeId;
use crate::transport::Progress;

const SHARDS_PER_STEP: usize = 32;

#[derive(Default)]
struct Fill {
    /// The ring epoch and count of losses for which this holds.
    basis: (u64, u64),
    /// For each shard, the nodes pulled from, and whether their copies were whole.
    sources: BTreeMap<Shard, BTreeMap<NodeId, bool>>,
    through: BTreeSet<Shard>,
    bytes: u64,
}

impl Repair {
    pub(super) async fn fill_forever(self: Arc<Self>) {
        let (mut notifier, mut fill) = (self.cluster.notifier().listen(), Fill::default());
        loop {
            let replica_state = self.replica.state().current();
            let basis = (replica_state.fence.ring_epoch, replica_state.losses);
            let mut pause = IDLE;
            if let Some(view) = self
                .cluster
                .view()
                .filter(|view| view.ring_epoch == basis.0)
            {
                if fill.basis != basis {
                    fill = Fill {
                        basis,
                        ..Fill::default()
                    };
                }
                let changing = view.next.is_some() && replica_state.filled_for != view.ring_epoch;
                if changing || !replica_state.rebuild.is_empty() {
                    let _pulling = self.pulling.lock().await;
                    self.fill(&view, &replica_state, changing, &mut fill).await;
                    pause = IDLE / 4;
                } else {
                    self.repair_state.lock().filling = TaskStatus::default();
                }
            }
            notifier.wait(pause).await;
        }
    }

    async fn fill(
        &self,
        view: &View,
        replica_state: &ReplicaState,
        changing: bool,
        fill: &mut Fill,
    ) {
        let (mut wanted, mut foreign) = (Vec::new(), Vec::new());
        for (shard, replicas) in view
            .shards()
            .filter(|(shard, _)| !fill.through.contains(shard))
        {
            let arrives = changing
                && replicas
                    .moving_to()
                    .is_some_and(|next| next.contains(&view.me));
            match (
                replica_state.rebuild.contains(&shard),
                replicas.contains(view.me),
            ) {
                (true, false) => foreign.push(shard),
                (lost, _) if lost || arrives => wanted.push(shard),
                _ => {}
            }
        }
        self.replica.state().finish_rebuild(replica_state, &foreign);
        let total = (wanted.len() + fill.through.len()) as u64;
        let mut failed = BTreeMap::new();
        for step in wanted.chunks(SHARDS_PER_STEP) {
            let progress = Progress {
                done: fill.through.len() as u64,
                total,
                bytes: fill.bytes,
            };
            self.repair_state.lock().filling.progress = Some(progress);
            self.pull_step(view, replica_state, step, fill, &mut failed)
                .await;
            let through: Vec<Shard> = step
                .iter()
                .copied()
                .filter(|&shard| fill.is_enough(view, replica_state, shard))
                .collect();
            if !through.is_empty() && self.replica.store().sync_all().await.is_ok() {
                if through
                    .iter()
                    .any(|shard| replica_state.rebuild.contains(shard))
                {
                    self.cluster.env().mark(Mark::Rebuilt);
                }
                self.replica.state().finish_rebuild(replica_state, &through);
                fill.through.extend(through);
            }
        }
        let progress = Progress {
            done: fill.through.len() as u64,
            total,
            bytes: fill.bytes,
        };
        let troubles = failed.into_values().flatten().collect();
        self.repair_state.lock().filling = TaskStatus {
            progress: Some(progress),
            troubles,
        };
        if progress.done == total {
            if changing {
                self.replica.state().finish_transfer(replica_state);
            }
            self.cluster.notifier().notify();
        }
    }

    /// `failed` holds the peers that are not tried again in this pass, with what there is to say about each.
    async fn pull_step(
        &self,
        view: &View,
        replica_state: &ReplicaState,
        step: &[Shard],
        fill: &mut Fill,
        failed: &mut BTreeMap<NodeId, Option<String>>,
    ) {
        let now = self.cluster.env().now();
        let mut peers: Vec<NodeId> = view.peers().collect();
        peers.sort_by_key(|&peer| (!view.is_alive(peer), view.silence(peer, now) >= OVERDUE));
        for peer in peers {
            let needs_peer = |&shard: &Shard| {
                view.replicas(shard)
                    .is_some_and(|replicas| replicas.current.contains(&peer))
                    && fill.source(shard, peer) != Some(true)
                    && !fill.is_enough(view, replica_state, shard)
            };
            let shards: Vec<Shard> = step.iter().copied().filter(needs_peer).collect();
            if shards.is_empty() || failed.contains_key(&peer) {
                continue;
            }
            match self.scope(view, peer).pull(&shards).await {
                Ok(pulled) => {
                    fill.bytes += pulled.bytes;
                    for (shard, in_sync) in shards.into_iter().zip(pulled.in_sync) {
                        fill.sources.entry(shard).or_default().insert(peer, in_sync);
                    }
                }
                Err(failure) => {
                    self.cluster.env().mark(Mark::PullFailed);
                    let trouble = format!("cannot copy from {}: {failure}", view.name_of(peer));
                    failed.insert(peer, (!is_passing(&failure)).then_some(trouble));
                }
            }
        }
    }
}

impl Fill {
    fn source(&self, shard: Shard, node: NodeId) -> Option<bool> {
        self.sources.get(&shard)?.get(&node).copied()
    }

    /// Where too few whole copies are left, all that remains is the best there is.
    fn is_enough(&self, view: &View, replica_state: &ReplicaState, shard: Shard) -> bool {
        let replicas = view
            .replicas(shard)
            .map(|replicas| replicas.current)
            .unwrap_or_default();
        let source = |&replica: &NodeId| {
            if replica == view.me {
                Some(!replica_state.has_lost(shard))
            } else {
                self.source(shard, replica)
            }
        };
        replicas
            .iter()
            .filter(|replica| source(replica) == Some(true))
            .count()
            >= Quorum::Majority.of(replicas.len())
            || replicas
                .iter()
                .all(|replica| source(replica).is_some() || !view.is_present(*replica))
    }
}
