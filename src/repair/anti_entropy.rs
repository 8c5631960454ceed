//! Pulls from every partner in turn, for ever. This alone would make all replicas converge.
//!
//! It is also this node's part of a reaping round. A round is done here once every partner has been
//! pulled from in that round, nothing is held for other nodes, and all of it is on disk. When that is
//! so on every node, whatever any replica knew before the round is known to them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::ledger::Pulled;
use super::{IDLE, Repair, is_passing};
use crate::cluster::View;
use crate::env::Mark;
use crate::ring::NodeId;
use crate::transport::{Boot, Stamp};

const COMPARE_EVERY: Duration = Duration::from_secs(5);
const SOON: Duration = Duration::from_millis(200);

impl Repair {
    pub(super) async fn compare_forever(self: Arc<Self>) {
        let mut bell = self.cluster.bell.listen();
        loop {
            let mut pause = IDLE;
            if let Some(view) = self.cluster.view() {
                let (stamp, partners) = (self.replica.stamp(&view), Vec::from_iter(view.partners()));
                let mut tried_all = true;
                for &peer in &partners {
                    if view.is_alive(peer) && self.is_due(peer, stamp) && !self.compare(&view, peer).await {
                        (tried_all, pause) = (false, SOON);
                    }
                }
                if partners.is_empty() {
                    // Nobody tells a node that it was dropped, so it must keep asking.
                    let peers: Vec<NodeId> = view.peers().collect();
                    let chosen = peers.get(self.cluster.env.random() as usize % peers.len().max(1));
                    chosen.into_iter().for_each(|&peer| self.cluster.ping(&view, peer));
                }
                if tried_all
                    && self.is_in_place(&view).is_ok()
                    && !std::mem::replace(&mut self.ledger.lock().caught_up, true)
                {
                    tracing::info!("caught up with the other replicas");
                }
                self.close_round(&view, stamp, &partners).await;
            }
            bell.wait(pause).await;
        }
    }

    fn is_due(&self, peer: NodeId, stamp: Stamp) -> bool {
        let ledger = self.ledger.lock();
        ledger.pulled.get(&peer).is_none_or(|last| last.stamp != stamp || last.due <= self.cluster.env.now())
    }

    /// Tells whether the try was a real one, whatever came of it.
    async fn compare(&self, view: &View, peer: NodeId) -> bool {
        let _pulling = self.pulling.lock().await;
        let (env, errand) = (&self.cluster.env, self.errand(view, peer));
        let at = env.now();
        match errand.pull_shared().await {
            Ok((boot, haul)) => {
                if haul.bytes > 0 {
                    env.mark(Mark::AntiEntropyPulled);
                    tracing::debug!(peer = view.name_of(peer), bytes = haul.bytes, "anti-entropy pulled");
                }
                let due = env.now() + env.about(COMPARE_EVERY);
                self.ledger.lock().pulled.insert(peer, Pulled { stamp: errand.stamp, boot, at, due });
                true
            }
            Err(failure) => {
                env.mark(Mark::PullFailed);
                tracing::debug!(peer = view.name_of(peer), %failure, "anti-entropy failed");
                !is_passing(&failure)
            }
        }
    }

    /// A peer that has been restarted may have another disk, so it is worth comparing again at once.
    pub fn note_boot(&self, peer: NodeId, boot: Boot) {
        if let Some(last) = self.ledger.lock().pulled.get_mut(&peer).filter(|last| last.boot != boot) {
            last.due = self.cluster.env.now();
        }
    }

    async fn close_round(&self, view: &View, stamp: Stamp, partners: &[NodeId]) {
        let done = {
            let ledger = self.ledger.lock();
            let boot = |peer: &NodeId| {
                ledger.pulled.get(peer).filter(|last| last.stamp == stamp).map(|last| (*peer, last.boot))
            };
            let Some(boots) = partners.iter().map(boot).collect::<Option<BTreeMap<_, _>>>() else { return };
            Some((stamp, boots)).filter(|done| ledger.round_done.as_ref() != Some(done))
        };
        if done.is_none()
            || !view.is_settled()
            || self.inventory(view).is_none_or(|inventory| !inventory.strays.is_empty())
        {
            return;
        }
        if self.replica.store.sync_all().await.is_err() {
            return;
        }
        self.replica.finish_round(stamp);
        if self.replica.store.sync_notes().await.is_ok() {
            self.ledger.lock().round_done = done;
        }
    }
}
