//! Hinted handoff: delivers the writes that a peer missed, as soon as it is back.

use std::sync::Arc;

use super::context::{IDLE, RepairContext};
use super::push::push;
use super::session::Session;
use crate::cluster::View;
use crate::env::Mark;
use crate::ring::NodeId;
use crate::storage::Priority;

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    loop {
        listener.wait(IDLE).await;
        for peer in context.replica().hints().recipients() {
            // The hints for a node that is gone are taken too, to be dropped.
            if let Some(view) = context.view()
                && (view.is_alive(peer) || !view.is_present(peer))
            {
                deliver(&context, &view, peer).await;
            }
        }
    }
}

/// Pushes the records of a peer's hints, until none is left or a push fails.
async fn deliver(context: &RepairContext, view: &View, peer: NodeId) {
    let replica = context.replica();
    let hints = replica.hints();
    while let Some((shard, addresses)) = hints.take(peer, replica.chunk_records()) {
        let is_still_replica = view.is_present(peer)
            && view
                .replicas(shard)
                .is_some_and(|replicas| replicas.contains(peer));
        if !is_still_replica {
            continue;
        }

        let session = Session::new(context, view, peer);
        if push(session, shard, &addresses, Priority::Ordinary)
            .await
            .is_err()
        {
            for address in &addresses {
                hints.add(peer, shard, address);
            }
            return;
        }
        context.env().mark(Mark::HintDelivered);
    }
}
