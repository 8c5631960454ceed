//! Makes this node's [`Report`], and collects those of the other members.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::timeout_at;

use super::context::RepairContext;
use super::state::LACKS_ROOM;
use crate::cluster::{Calls, View};
use crate::config::Shard;
use crate::replica::Replica;
use crate::ring::NodeId;
use crate::transport::{PeerRequest, PeerResponse, Report, ShardStats};

/// A member that takes longer to report is left out.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

pub type Reports = BTreeMap<NodeId, Report>;

/// What a node holds.
#[derive(Default)]
pub(super) struct Inventory {
    /// The sum over all shards.
    pub stats: ShardStats,
    pub strays: Vec<Stray>,
}

/// A shard of which this node holds records, and is no replica.
#[derive(Clone, Copy)]
pub(super) struct Stray {
    pub shard: Shard,
    /// The root of its Merkle tree.
    pub root: u64,
}

impl Inventory {
    /// `None` until every shard is loaded.
    pub fn of(replica: &Replica, view: &View) -> Option<Self> {
        let mut inventory = Self::default();
        for (shard, summary) in replica.trees().summaries(view)? {
            inventory.stats.add(summary.stats);
            if summary.stats.records > 0 && !view.replicas(shard)?.contains(view.me) {
                inventory.strays.push(Stray {
                    shard,
                    root: summary.root,
                });
            }
        }
        Some(inventory)
    }
}

pub(super) fn local_report(context: &RepairContext, view: &View) -> Report {
    // The fence is read before the shards. A write with an earlier fence is then either counted or
    // refused, so no stray record of an earlier ring can turn up after a report of none.
    let replica = context.replica();
    let replica_state = replica.state().current();
    let fence = replica_state.fence;
    let inventory = Inventory::of(replica, view).filter(|_| fence.ring_epoch == view.ring_epoch);

    // A leaver must stay a member until it has finished what was forwarded to it. To the others,
    // that is a shard which it has yet to hand over.
    let is_finishing = !view.ring.contains(view.me) && !context.cluster().forwarded().is_empty();
    let strays = inventory
        .as_ref()
        .map_or(0, |inventory| inventory.strays.len());

    let partners = view.partners();
    let now = context.env().now();
    let state = context.state();
    // `None` until this node has pulled from every partner.
    let pull_ages: Option<Vec<Duration>> = partners
        .into_iter()
        .map(|peer| state.last_pull(peer).map(|pull| now - pull.began))
        .collect();
    let finished = state
        .finished_gc_epoch()
        .filter(|finished| finished.fence == fence);
    let quarantined_for_others = replica_state
        .quarantined
        .keys()
        .filter(|&&shard| {
            !view
                .replicas(shard)
                .is_some_and(|set| set.contains(view.me))
        })
        .count();

    let mut troubles = state.troubles();
    let to_take_back = state.shards_to_take_back(&replica_state).len();
    if to_take_back > 0 {
        troubles.push(format!(
            "is taking back the quarantined records of {to_take_back} partitions"
        ));
    }

    let keeper = context.cluster().secret_keeper();
    if keeper.is_some_and(|it| it.is_rotating()) {
        troubles.push(
            "trusts two secrets until `ringkv secret rotate` has run to its end with the new one"
                .into(),
        );
    }

    let awaits_epoch = fence.gc_epoch < replica.garbage().wanted_gc_epoch();
    Report {
        fence,
        boot: context.cluster().boot_id(),
        filled_for: replica_state.filled_for,
        gc_epoch_done: finished.map(|finished| finished.pulled_from.clone()),
        stats: inventory.as_ref().map(|inventory| ShardStats {
            with_garbage: inventory.stats.with_garbage.max(awaits_epoch.into()),
            ..inventory.stats
        }),
        strays: (strays + quarantined_for_others).max(is_finishing.into()) as u64,
        rebuilding: replica_state.rebuild.len() as u64,
        hints: replica.hints().count() as u64,
        memory_bytes: replica.memory().bytes(),
        compared: pull_ages.and_then(|ages| ages.into_iter().max()),
        transfer: state.progress(),
        troubles,
        backlog: view.has_regions().then(|| replica.hints().backlog(now)),
    }
}

/// The reports of the members that answer in time, this node's included.
pub(super) async fn collect_reports(context: &RepairContext, view: &View) -> Reports {
    let cluster = context.cluster();
    let replica = context.replica();
    let call = view.call(replica.fence(view), PeerRequest::Report);
    let mut calls = Calls::default();
    for peer in view.peers().filter(|&peer| view.is_alive(peer)) {
        calls.send(cluster, view, peer, &call);
    }

    let deadline = context.env().now() + REPORT_TIMEOUT;
    let mut reports = Reports::new();
    while let Ok(Some((peer, outcome))) = timeout_at(deadline, calls.next(cluster)).await {
        if let Ok(PeerResponse::Report(report)) = outcome {
            replica.observe_gc_epoch(report.fence.gc_epoch);
            reports.insert(peer, *report);
        }
    }
    reports.insert(view.me, local_report(context, view));
    reports
}

/// Whether the node reports that it has all its data for the ring change that is under way.
pub fn has_finished_transfer(view: &View, reports: &Reports, node: NodeId) -> bool {
    reports
        .get(&node)
        .is_some_and(|report| report.filled_for == view.ring_epoch)
}

/// Whether the node reports that its disk is too full for the writes that it lacks.
pub(super) fn lacks_room(reports: &Reports, node: NodeId) -> bool {
    let mut troubles = reports
        .get(&node)
        .into_iter()
        .flat_map(|report| &report.troubles);
    troubles.any(|trouble| trouble == LACKS_ROOM)
}
