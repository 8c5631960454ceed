//! Keeps track of the quarantined records that may still be needed, and takes them back on demand.
//!
//! A node that has quarantined a shard's records rebuilds it from a replica that is in sync. There
//! may be none, as when all were restored from snapshots. The shard is then *stranded*. To call the
//! empty copies rebuilt would answer "not found" for keys that lie on disk. To use the old records
//! unasked could bring deleted keys back. So the copies stay rebuilding, and reads fail, until an
//! operator runs `node recover`.
//!
//! For example, A, B and C are the replicas, and all have quarantined the shard. Each sees that in
//! the others' roots, and waits. After the command each merges its old records into those in use,
//! and is merely rebuilding. Once none of them says "quarantined", each pulls from the others.
//!
//! # Invariants
//!
//! - A node says "quarantined" for a shard, replica or not, until it has taken the records back, has
//!   found that there are none, or has seen a current replica in sync.
//! - Until then it completes no GC epoch, and does not finish leaving.
//! - No copy comes in sync while no replica is, and a member that is up says "quarantined".

use std::sync::Arc;

use super::context::{IDLE, RepairContext};
use super::survey::survey;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Mark;
use crate::replica::ReplicaState;
use crate::transport::{PeerError, Span};

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    loop {
        listener.wait(IDLE).await;
        let state = context.replica().state().current();
        let Some(view) = context.view().filter(|_| !state.quarantined.is_empty()) else {
            continue;
        };
        if let Err(error) = take_back_wanted(&context, &state).await {
            tracing::warn!(%error, "cannot take the quarantined records back yet");
        }
        release_unneeded(&context, &view).await;
    }
}

/// Takes back the shards that the operator has asked for.
async fn take_back_wanted(context: &RepairContext, state: &ReplicaState) -> Result<(), PeerError> {
    let wanted = context.state().shards_to_take_back(state);
    if wanted.is_empty() {
        return Ok(());
    }
    for &shard in &wanted {
        take_back(context, state, shard).await?;
        context.env().mark(Mark::TakenBack);
    }

    let replica = context.replica();
    replica.store().sync_all().await?;
    replica.state().release_quarantined(state, &wanted);
    tracing::warn!(
        partitions = wanted.len(),
        "quarantined records were taken back"
    );
    context.notifier().notify();
    Ok(())
}

async fn take_back(
    context: &RepairContext,
    state: &ReplicaState,
    shard: Shard,
) -> Result<(), PeerError> {
    let replica = context.replica();
    for record_set in state.quarantined_sets(shard) {
        let mut span = Span::all_of(shard);
        loop {
            let chunk = replica
                .quarantined()
                .take_back(state.fence, record_set, &span)
                .await?;
            // Nothing crosses the network, so the transfer rate does not apply.
            replica.store().keep_pace().await?;

            span.after = chunk.resume;
            if span.after.is_none() {
                break;
            }
        }
    }
    Ok(())
}

/// Releases the shards that this node is not rebuilding, if the cluster can do without its records.
/// `transfer` releases the others, once they are rebuilt.
async fn release_unneeded(context: &RepairContext, view: &View) {
    let replica = context.replica();
    let state = replica.state().current();
    let mut unneeded = Vec::new();
    let mut to_ask_about = Vec::new();
    for &shard in state.quarantined.keys() {
        let Some(replicas) = view.replicas(shard) else {
            // Its namespace was dropped.
            unneeded.push(shard);
            continue;
        };
        if state.rebuild.contains(&shard) {
            continue;
        }
        // A replica that is not rebuilding has run release 1 meanwhile, which finished the rebuild.
        if replicas.current.contains(&view.me)
            || replica.quarantined().is_empty(&state, shard).await == Ok(true)
        {
            unneeded.push(shard);
        } else {
            to_ask_about.push(shard);
        }
    }

    if !to_ask_about.is_empty() {
        unneeded.extend(survey(context, view, &to_ask_about).await.in_sync);
    }
    if view.ring_epoch == state.fence.ring_epoch {
        replica.state().release_quarantined(&state, &unneeded);
    }
}
