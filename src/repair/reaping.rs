//! Reaping: drops tombstones once no copy of what they deleted can ever arrive.
//!
//! A tombstone that is dropped too soon lets a deleted value come back, from a replica that missed
//! the delete or in a message that was delayed. Many stores wait for a grace period, and hope that
//! no node is away for longer. ringkv has no such timer. It counts *GC epochs*, which all members
//! pass together.
//!
//! # The rules
//!
//! 1. Every message carries, in its fence, the GC epoch in which its data was read. A replica
//!    refuses messages of earlier epochs.
//! 2. Each entry of a vector clock carries the GC epoch in which it last changed.
//! 3. A node has done its part of an epoch when it has pulled in that epoch from every *partner*,
//!    or peer that shares a shard with it, holds no records for other nodes, waits with none
//!    in quarantine, has erased what earlier range tombstones hide, and has synced its disk
//!    ([`finish_own_part`]).
//! 4. The next epoch begins when every member has done its part, and none has restarted since it
//!    was pulled from ([`advance_if_finished`]). Nobody announces it: nodes learn of it from the
//!    fences.
//! 5. A clock entry with no live version is dropped once it is three epochs old ([`run`]). A
//!    record with no entries left is gone. The same step trims the entries that old actors leave in
//!    the clocks of live records.
//!
//! # Why that is safe
//!
//! Say that a key has the replicas A, B and C, and is deleted in epoch 10 while C is down.
//!
//! - Epoch 10 cannot end until C is back. Its end still proves nothing, since in general a
//!   replica's pulls may come before a delete of the same epoch.
//! - At the end of epoch 11, every replica has the tombstone on disk. A node enters epoch 11 before
//!   it is pulled from, so by then it has taken all the writes of epoch 10 that it ever will.
//! - At the end of epoch 12, every node has left epoch 11. C may have sent the old value as late as
//!   that, and from here on any such message is refused everywhere.
//!
//! So in epoch 13 no disk in use holds the value, no message can bring it, and the tombstone goes.
//!
//! # What it costs, and what it leaves out
//!
//! Epochs stand still while a member is down or the ring changes, and tombstones pile up until
//! then.
//!
//! A disk that is restored from a snapshot can still hold the value. But the cluster cannot pass an
//! epoch without every member, so a node that hears of an epoch after one that it never finished
//! knows that its disk is an old one. `replica` then quarantines its records.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::context::{IDLE, RepairContext};
use super::report::{Inventory, Reports};
use super::state::FinishedGcEpoch;
use super::throttle::{BACKGROUND_RECORDS_PER_SECOND, Throttle};
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Mark;
use crate::replica::Replica;
use crate::ring::NodeId;
use crate::storage::Reader;
use crate::transport::{BootId, Fence, PeerError, Span};
use crate::version::GcEpoch;

/// Records that this node has done its part of the fence's GC epoch, if it has (rule 3).
pub(super) async fn finish_own_part(
    context: &RepairContext,
    view: &View,
    fence: Fence,
    partners: &[NodeId],
) {
    let Some(pulled_from) = pulled_from_all(context, fence, partners) else {
        return;
    };
    let finished = FinishedGcEpoch { fence, pulled_from };
    let is_recorded = context.state().finished_gc_epoch() == Some(&finished);
    if is_recorded || !view.is_settled() {
        return;
    }

    // Nobody pulls from a stray copy, so it could keep a deleted value through any number of
    // epochs.
    let replica = context.replica();
    if Inventory::of(replica, view).is_none_or(|inventory| !inventory.strays.is_empty()) {
        return;
    }

    // A range tombstone is reaped on the word that nothing is left for it to hide.
    for shard in replica.trees().occupied(view) {
        if replica.eraser().is_behind(fence, shard).await != Ok(false) {
            return;
        }
    }

    // Quarantined records may yet be taken back, and must then meet the deletes made meanwhile.
    if !replica.state().current().quarantined.is_empty() {
        return;
    }

    // The records reach the disk first, then the replica's state, and only then does a report tell.
    // Otherwise a crash could take back what the cluster has counted on.
    if replica.store().sync_all().await.is_err() {
        return;
    }
    replica.state().finish_gc_epoch(fence);
    if replica.store().sync_metadata().await.is_ok() {
        context.state().set_finished_gc_epoch(finished);
    }
}

/// The process of each partner that was pulled from, if all were pulled from under this fence.
fn pulled_from_all(
    context: &RepairContext,
    fence: Fence,
    partners: &[NodeId],
) -> Option<BTreeMap<NodeId, BootId>> {
    let state = context.state();
    let mut boots = BTreeMap::new();
    for &peer in partners {
        let pull = state.last_pull(peer).filter(|pull| pull.fence == fence)?;
        boots.insert(peer, pull.boot);
    }
    Some(boots)
}

/// Begins the next GC epoch, if the reports show that the current one is finished (rule 4).
pub(super) fn advance_if_finished(context: &RepairContext, view: &View, reports: &Reports) {
    let fence = context.replica().fence(view);
    let mut sources = Vec::new();
    for member in view.present() {
        let report = reports.get(&member).filter(|report| report.fence == fence);
        let Some(pulled_from) = report.and_then(|report| report.gc_epoch_done.as_ref()) else {
            return;
        };
        sources.extend(pulled_from);
    }

    // A pull from an earlier process of a node says nothing about the disk that the node has now.
    let is_same_process = |(node, boot): (&NodeId, &BootId)| {
        reports.get(node).is_some_and(|report| report.boot == *boot)
    };
    if sources.into_iter().all(is_same_process) {
        context.replica().observe_gc_epoch(fence.gc_epoch.next());
    } else {
        context.env().mark(Mark::GcEpochWaitedForRestart);
    }
}

/// The task that drops the tombstones and clock entries that are old enough (rule 5).
pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    let throttle = Throttle::new(context.env(), BACKGROUND_RECORDS_PER_SECOND);
    let replica = context.replica();
    loop {
        listener.wait(IDLE).await;
        let Some(view) = context.view() else {
            continue;
        };

        for shard in replica.trees().occupied(&view) {
            if replica.garbage().begin_trimming(shard, replica.gc_epoch())
                && trim_shard(replica, &view, shard, &throttle).await.is_err()
            {
                // The age of what is left is not known, so it counts as the oldest possible.
                replica
                    .garbage()
                    .put_off_trimming(shard, Some(GcEpoch::default()));
            }
        }
    }
}

async fn trim_shard(
    replica: &Replica,
    view: &View,
    shard: Shard,
    throttle: &Throttle,
) -> Result<(), PeerError> {
    let mut span = Span::all_of(shard);
    loop {
        let fence = replica.fence(view);
        let chunk = replica
            .walker()
            .records(fence, &span, |_, record| record.garbage_since().is_some())
            .await?;
        let loads = replica
            .records()
            .preload(Reader::Background, chunk.places(shard))
            .await;
        for (address, _) in &chunk.items {
            replica.garbage().trim(fence, shard, address).await?;
        }
        drop(loads);
        replica.store().keep_pace().await?;
        throttle.spend(chunk.visited).await;

        span.after = chunk.resume;
        if span.after.is_none() {
            return Ok(());
        }
    }
}
