//! Builds the Merkle tree of any shard that has none, by reading its records.
//!
//! The trees are kept in memory, so after a start that is every shard. Requests are served
//! meanwhile.

use std::sync::Arc;

use super::context::{IDLE, RepairContext};
use crate::config::Shard;
use crate::replica::Replica;
use crate::storage::DiskError;

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    loop {
        let shards = unloaded_shards(&context);
        if !shards.is_empty() {
            match load(context.replica(), &shards).await {
                Ok(()) => context.notifier().notify(),
                Err(error) => tracing::error!(%error, "cannot read the stored records"),
            }
        }
        listener.wait(IDLE).await;
    }
}

fn unloaded_shards(context: &RepairContext) -> Vec<Shard> {
    let Some(view) = context.view() else {
        return Vec::new();
    };
    let trees = context.replica().trees();
    view.shards()
        .map(|(shard, _)| shard)
        .filter(|&shard| trees.summary(shard).is_none())
        .collect()
}

async fn load(replica: &Replica, shards: &[Shard]) -> Result<(), DiskError> {
    for &shard in shards {
        while replica.trees().load_more(shard)? > 0 {
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}
