//! Hinted handoff: delivers the writes that a peer missed, as soon as it is back.

use std::sync::Arc;

use futures_util::future::join_all;

use super::context::{IDLE, RepairContext};
use super::push::push;
use super::session::Session;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Mark;
use crate::ring::NodeId;
use crate::storage::Priority;
use crate::version::Address;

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
    let session = || Session::new(context, view, peer);
    let push_one = async |(shard, addresses): (Shard, Vec<Address>)| {
        let is_still_replica = view.is_present(peer)
            && view
                .replicas(shard)
                .is_some_and(|replicas| replicas.contains(peer));
        if !is_still_replica {
            return true;
        }
        let pushed = push(session(), shard, &addresses, Priority::Ordinary).await;
        let env = context.env();
        match pushed {
            Ok(_) => env.mark(Mark::HintDelivered),
            Err(_) => hints.add_all(env, peer, shard, &addresses, env.now()),
        }
        pushed.is_ok()
    };
    loop {
        let chunks = std::iter::from_fn(|| hints.take(peer, replica.chunk_records()));
        let pushes = Vec::from_iter(chunks.take(session().shards_at_once(1)).map(&push_one));
        if pushes.is_empty() {
            return hints.note_delivered(peer);
        }
        if join_all(pushes).await.contains(&false) {
            return;
        }
    }
}
