//! Builds the key index of a namespace, once a scan has asked for it.

use std::sync::Arc;

use super::context::{IDLE, RepairContext};
use super::throttle::{BACKGROUND_RECORDS_PER_SECOND, Throttle};
use crate::config::Shard;
use crate::protocol::{NamespaceId, Partition};
use crate::replica::{KeyIndexState, Replica};
use crate::transport::{PeerError, Span};
use crate::version::Address;

pub(super) async fn run(context: Arc<RepairContext>) {
    let throttle = Throttle::new(context.env(), BACKGROUND_RECORDS_PER_SECOND);
    let replica = context.replica();
    loop {
        context.env().sleep_about(IDLE).await;
        let state = replica.state().current();
        for (&namespace, &index) in &state.key_indexes {
            // A build that fails is begun again in the next pass.
            if index == KeyIndexState::Building
                && build(replica, namespace, &throttle).await.is_ok()
            {
                let _ = replica.key_indexer().finish(&state, namespace).await;
            }
        }
    }
}

/// Covers every partition, since a copy that is held for other nodes may yet become this node's
/// own.
async fn build(
    replica: &Replica,
    namespace: NamespaceId,
    throttle: &Throttle,
) -> Result<(), PeerError> {
    let view = replica.cluster().member()?;
    for number in 0..view.ring.partitions() {
        let shard = Shard {
            namespace,
            partition: Partition(number as u16),
        };
        index_shard(replica, shard, throttle).await?;
    }
    Ok(())
}

async fn index_shard(
    replica: &Replica,
    shard: Shard,
    throttle: &Throttle,
) -> Result<(), PeerError> {
    // Only head records are indexed, and they come first in a shard.
    let end_of_heads = Address::head(b"").prefix_end();
    let mut span = Span {
        until: Some(end_of_heads),
        ..Span::all_of(shard)
    };
    loop {
        let chunk = replica.key_indexer().add_chunk(&span).await?;
        replica.store().keep_pace().await?;
        throttle.spend(chunk.visited).await;
        tokio::task::yield_now().await;

        span.after = chunk.resume;
        if span.after.is_none() {
            return Ok(());
        }
    }
}
