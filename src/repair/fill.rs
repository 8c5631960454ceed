//! Pulls the shards that a ring change brings to this node, and those whose copy here was lost.
//!
//! Either way the aim is to have every acknowledged write. Each is on a majority of the shard's
//! current homes, so it is enough to pull from any majority of whole copies. Those sources have
//! adopted this ring first, and so take no more writes that pass this node by. A home that was away
//! while a change finished has forgotten nothing, so its own copy is one of that majority.
//!
//! Nothing but the data itself records how far a fill has come. After a restart the hash trees show
//! at once which shards are through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ledger::Chore;
use super::{IDLE, Repair, is_passing};
use crate::cluster::{OVERDUE, View};
use crate::env::Mark;
use crate::replica::Standing;
use crate::ring::{NodeId, Quorum, Shard};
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
        let (mut bell, mut fill) = (self.cluster.bell.listen(), Fill::default());
        loop {
            let standing = self.replica.standing();
            let basis = (standing.stamp.ring_epoch, standing.losses);
            let mut pause = IDLE;
            if let Some(view) = self.cluster.view().filter(|view| view.ring_epoch == basis.0) {
                if fill.basis != basis {
                    fill = Fill { basis, ..Fill::default() };
                }
                let changing = view.next.is_some() && standing.filled_for != view.ring_epoch;
                if changing || !standing.refill.is_empty() {
                    let _pulling = self.pulling.lock().await;
                    self.fill(&view, &standing, changing, &mut fill).await;
                    pause = IDLE / 4;
                } else {
                    self.ledger.lock().filling = Chore::default();
                }
            }
            bell.wait(pause).await;
        }
    }

    async fn fill(&self, view: &View, standing: &Standing, changing: bool, fill: &mut Fill) {
        let (mut wanted, mut foreign) = (Vec::new(), Vec::new());
        for (shard, homes) in view.shards().filter(|(shard, _)| !fill.through.contains(shard)) {
            let arrives = changing && homes.moving_to().is_some_and(|next| next.contains(&view.me));
            match (standing.refill.contains(&shard), homes.contains(view.me)) {
                (true, false) => foreign.push(shard),
                (lost, _) if lost || arrives => wanted.push(shard),
                _ => {}
            }
        }
        self.replica.note_filled(standing, &foreign, false);
        let total = (wanted.len() + fill.through.len()) as u64;
        let mut failed = BTreeMap::new();
        for step in wanted.chunks(SHARDS_PER_STEP) {
            let progress = Progress { done: fill.through.len() as u64, total, bytes: fill.bytes };
            self.ledger.lock().filling.progress = Some(progress);
            self.pull_step(view, standing, step, fill, &mut failed).await;
            let through: Vec<Shard> =
                step.iter().copied().filter(|&shard| fill.is_enough(view, standing, shard)).collect();
            if !through.is_empty() && self.replica.store.sync_all().await.is_ok() {
                if through.iter().any(|shard| standing.refill.contains(shard)) {
                    self.cluster.env.mark(Mark::Refilled);
                }
                self.replica.note_filled(standing, &through, false);
                fill.through.extend(through);
            }
        }
        let progress = Progress { done: fill.through.len() as u64, total, bytes: fill.bytes };
        let troubles = failed.into_values().flatten().collect();
        self.ledger.lock().filling = Chore { progress: Some(progress), troubles };
        if progress.done == total {
            self.replica.note_filled(standing, &[], changing);
            self.cluster.bell.ring();
        }
    }

    /// `failed` holds the peers that are not tried again in this pass, with what there is to say about each.
    async fn pull_step(
        &self,
        view: &View,
        standing: &Standing,
        step: &[Shard],
        fill: &mut Fill,
        failed: &mut BTreeMap<NodeId, Option<String>>,
    ) {
        let now = self.cluster.env.now();
        let mut peers: Vec<NodeId> = view.peers().collect();
        peers.sort_by_key(|&peer| (!view.is_alive(peer), view.silence(peer, now) >= OVERDUE));
        for peer in peers {
            let needs_peer = |&shard: &Shard| {
                view.homes(shard).is_some_and(|homes| homes.current.contains(&peer))
                    && fill.source(shard, peer) != Some(true)
                    && !fill.is_enough(view, standing, shard)
            };
            let shards: Vec<Shard> = step.iter().copied().filter(needs_peer).collect();
            if shards.is_empty() || failed.contains_key(&peer) {
                continue;
            }
            match self.errand(view, peer).pull(&shards).await {
                Ok(haul) => {
                    fill.bytes += haul.bytes;
                    for (shard, whole) in shards.into_iter().zip(haul.whole) {
                        fill.sources.entry(shard).or_default().insert(peer, whole);
                    }
                }
                Err(failure) => {
                    self.cluster.env.mark(Mark::PullFailed);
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
    fn is_enough(&self, view: &View, standing: &Standing, shard: Shard) -> bool {
        let homes = view.homes(shard).map(|homes| homes.current).unwrap_or_default();
        let source = |&home: &NodeId| {
            if home == view.me { Some(!standing.has_lost(shard)) } else { self.source(shard, home) }
        };
        homes.iter().filter(|home| source(home) == Some(true)).count() >= Quorum::Majority.of(homes.len())
            || homes.iter().all(|home| source(home).is_some() || !view.is_present(*home))
    }
}
