//! Delivers the writes that a peer missed, as soon as it is back.

use std::sync::Arc;

use super::{IDLE, Repair};
use crate::cluster::View;
use crate::env::Mark;
use crate::ring::NodeId;

impl Repair {
    pub(super) async fn deliver_hints_forever(self: Arc<Self>) {
        let mut notifier = self.cluster.notifier().listen();
        loop {
            notifier.wait(IDLE).await;
            for peer in self.replica.hints().recipients() {
                if let Some(view) = self
                    .cluster
                    .view()
                    .filter(|view| view.is_alive(peer) || !view.is_present(peer))
                {
                    self.deliver_hints(&view, peer).await;
                }
            }
        }
    }

    async fn deliver_hints(&self, view: &View, peer: NodeId) {
        let hints = self.replica.hints();
        while let Some((shard, addresses)) = hints.take(peer, self.replica.chunk_records()) {
            if !view.is_present(peer)
                || !view
                    .replicas(shard)
                    .is_some_and(|replicas| replicas.contains(peer))
            {
                continue;
            }
            if self
                .scope(view, peer)
                .push(shard, &addresses)
                .await
                .is_err()
            {
                return addresses
                    .iter()
                    .for_each(|address| _ = hints.add(peer, shard, address));
            }
            self.cluster.env().mark(Mark::HintDelivered);
        }
    }
}
