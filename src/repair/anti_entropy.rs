//! Pulls from every partner in turn, for ever. This alone would make all replicas converge.
//!
//! It is also this node's part of a reaping round. A round is done here once every partner has been
//! pulled from in that round, nothing is held for other nodes, and all of it is on disk. When that is
//! so on every node, whatever any replica knew before the round is known to them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::repair_state::Pulled;
use super::{IDLE, Repair, is_passing};
use crate::cluster::View;
use crate::env::Mark;
use crate::ring::NodeId;
use crate::transport::{BootId, Fence};

const COMPARE_EVERY: Duration = Duration::from_secs(5);
const SOON: Duration = Duration::from_millis(200);

impl Repair {
    pub(super) async fn compare_forever(self: Arc<Self>) {
        let mut notifier = self.cluster.notifier().listen();
        loop {
            let mut pause = IDLE;
            if let Some(view) = self.cluster.view() {
                let (fence, partners) =
                    (self.replica.fence(&view), Vec::from_iter(view.partners()));
                let mut tried_all = true;
                for &peer in &partners {
                    if view.is_alive(peer)
                        && self.is_due(peer, fence)
                        && !self.compare(&view, peer).await
                    {
                        (tried_all, pause) = (false, SOON);
                    }
                }
                if partners.is_empty() {
                    // Nobody tells a node that it was dropped, so it must keep asking.
                    let peers: Vec<NodeId> = view.peers().collect();
                    let chosen =
                        peers.get(self.cluster.env().random() as usize % peers.len().max(1));
                    chosen
                        .into_iter()
                        .for_each(|&peer| self.cluster.ping(&view, peer));
                }
                if tried_all
                    && self.is_in_place(&view).is_ok()
                    && !std::mem::replace(&mut self.repair_state.lock().caught_up, true)
                {
                    tracing::info!("caught up with the other replicas");
                }
                self.close_gc_epoch(&view, fence, &partners).await;
            }
            notifier.wait(pause).await;
        }
    }

    fn is_due(&self, peer: NodeId, fence: Fence) -> bool {
        let repair_state = self.repair_state.lock();
        repair_state
            .pulled
            .get(&peer)
            .is_none_or(|last| last.fence != fence || last.due <= self.cluster.env().now())
    }

    /// Tells whether the try was a real one, whatever came of it.
    async fn compare(&self, view: &View, peer: NodeId) -> bool {
        let _pulling = self.pulling.lock().await;
        let (env, scope) = (self.cluster.env(), self.scope(view, peer));
        let at = env.now();
        match scope.pull_shared().await {
            Ok((boot, pulled)) => {
                if pulled.bytes > 0 {
                    env.mark(Mark::AntiEntropyPulled);
                    tracing::debug!(
                        peer = view.name_of(peer),
                        bytes = pulled.bytes,
                        "anti-entropy pulled"
                    );
                }
                let due = env.now() + env.about(COMPARE_EVERY);
                self.repair_state.lock().pulled.insert(
                    peer,
                    Pulled {
                        fence: scope.fence,
                        boot,
                        at,
                        due,
                    },
                );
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
    pub fn note_boot(&self, peer: NodeId, boot: BootId) {
        if let Some(last) = self
            .repair_state
            .lock()
            .pulled
            .get_mut(&peer)
            .filter(|last| last.boot != boot)
        {
            last.due = self.cluster.env().now();
        }
    }

    async fn close_gc_epoch(&self, view: &View, fence: Fence, partners: &[NodeId]) {
        let done = {
            let repair_state = self.repair_state.lock();
            let boot = |peer: &NodeId| {
                repair_state
                    .pulled
                    .get(peer)
                    .filter(|last| last.fence == fence)
                    .map(|last| (*peer, last.boot))
            };
            let Some(boots) = partners
                .iter()
                .map(boot)
                .collect::<Option<BTreeMap<_, _>>>()
            else {
                return;
            };
            Some((fence, boots)).filter(|done| repair_state.gc_epoch_done.as_ref() != Some(done))
        };
        if done.is_none()
            || !view.is_settled()
            || self
                .inventory(view)
                .is_none_or(|inventory| !inventory.strays.is_empty())
        {
            return;
        }
        if self.replica.store().sync_all().await.is_err() {
            return;
        }
        self.replica.state().finish_gc_epoch(fence);
        if self.replica.store().sync_metadata().await.is_ok() {
            self.repair_state.lock().gc_epoch_done = done;
        }
    }
}
