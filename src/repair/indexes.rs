//! Builds this node's part of each new index, and deletes the entries of dropped ones.

use std::sync::Arc;

use super::context::{IDLE, RepairContext};
use super::throttle::{BACKGROUND_RECORDS_PER_SECOND, Throttle};
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::Partition;
use crate::replica::{LocalIndex, Replica, Stage};
use crate::transport::{PeerError, Span};
use crate::version::{Address, Kind};

/// A build stores its progress about so many times, and goes on from there after a restart.
const STEPS: u32 = 32;

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    let throttle = Throttle::new(context.env(), BACKGROUND_RECORDS_PER_SECOND);
    let replica = context.replica();
    loop {
        // The indexes take turns, so that a large one holds up no other.
        let state = replica.state().current();
        let mut has_advanced = false;
        for local in state.indexes.iter() {
            let step = match local.stage {
                Stage::Building(done) => build_some(replica, local, done, &throttle).await,
                Stage::Dropped => purge_some(replica, local, &throttle).await,
                Stage::Built => continue,
            };
            has_advanced |= step.is_ok();
        }
        if !has_advanced {
            listener.wait(IDLE).await;
        }
    }
}

/// A build covers every partition, since a copy that is held for other nodes may yet become this node's own.
async fn build_some(
    replica: &Replica,
    local: &LocalIndex,
    done: u32,
    throttle: &Throttle,
) -> Result<(), PeerError> {
    let builder = replica.index_builder();
    let partitions = replica.cluster().member()?.ring.partitions();
    let mut next = done;
    let mut visited_shards = 0;
    while next < partitions && visited_shards < partitions.div_ceil(STEPS) {
        let shard = Shard {
            namespace: local.namespace,
            partition: Partition(next as u16),
        };
        if !builder.has_nothing_in(shard) {
            add_shard(replica, local, shard, throttle).await?;
            visited_shards += 1;
        }
        next += 1;
    }
    if next < partitions {
        return builder.advance(local, Some(Stage::Building(next))).await;
    }
    replica.env().mark(Mark::IndexBuilt);
    builder.advance(local, Some(Stage::Built)).await
}

async fn add_shard(
    replica: &Replica,
    local: &LocalIndex,
    shard: Shard,
    throttle: &Throttle,
) -> Result<(), PeerError> {
    // Heads and fields come first in a shard.
    let first_unread = if local.has_trees {
        Kind::OrphanedTree
    } else {
        Kind::Member
    };
    let mut span = Span {
        until: Some(Address::first_of(first_unread)),
        ..Span::all_of(shard)
    };
    loop {
        let chunk = replica.index_builder().add_chunk(local, &span).await?;
        replica.store().keep_pace().await?;
        throttle.spend(chunk.visited).await;

        span.after = chunk.resume;
        if span.after.is_none() {
            return Ok(());
        }
    }
}

async fn purge_some(
    replica: &Replica,
    local: &LocalIndex,
    throttle: &Throttle,
) -> Result<(), PeerError> {
    let builder = replica.index_builder();
    let deleted = builder.purge(local).await?;
    throttle.spend(deleted).await;
    builder
        .advance(local, (deleted > 0).then_some(Stage::Dropped))
        .await
}
