//! Builds the Merkle tree of any shard that has none, by reading its records.
//!
//! The trees are kept in memory, so after a start that is every shard. Requests are served
//! meanwhile.

use std::sync::Arc;

use super::context::{IDLE, RepairContext};
use crate::storage::DiskError;

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    loop {
        if let Err(error) = load(&context).await {
            tracing::error!(%error, "cannot read the stored records");
        }
        listener.wait(IDLE).await;
    }
}

async fn load(context: &RepairContext) -> Result<(), DiskError> {
    let trees = context.replica().trees();
    trees.survey().await?;
    let mut shards = context
        .view()
        .map(|view| trees.occupied(&view))
        .unwrap_or_default();
    shards.retain(|&shard| trees.summary(shard).is_none());
    for &shard in &shards {
        while trees.load_more(shard).await? > 0 {
            tokio::task::yield_now().await;
        }
    }
    if !shards.is_empty() {
        context.notifier().notify();
    }
    Ok(())
}
