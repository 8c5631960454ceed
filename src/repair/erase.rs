//! Erases what range tombstones hide: the elements of deleted collections, and flushed namespaces.

use std::sync::Arc;

use super::context::{IDLE, RepairContext};
use super::throttle::Throttle;
use crate::cluster::View;
use crate::config::Shard;
use crate::replica::Replica;
use crate::transport::PeerError;

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    let replica = context.replica();
    let throttle = Throttle::new(context.env(), replica.sizes().erased_per_second());
    loop {
        listener.wait(IDLE).await;
        let Some(view) = context.view() else {
            continue;
        };
        for shard in replica.trees().occupied(&view) {
            // The range stays doomed, and the next pass goes on with it.
            let _ = erase_in(replica, &view, shard, &throttle).await;
        }
    }
}

async fn erase_in(
    replica: &Replica,
    view: &View,
    shard: Shard,
    throttle: &Throttle,
) -> Result<(), PeerError> {
    let eraser = replica.eraser();
    for prefix in eraser.doomed(replica.fence(view), shard)? {
        while let read @ 1.. = eraser
            .erase_more(replica.fence(view), shard, &prefix)
            .await?
        {
            replica.store().keep_pace().await?;
            throttle.spend(read).await;
        }
    }
    Ok(())
}
