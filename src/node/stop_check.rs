//! Says whether a node can be stopped without any quorum being lost, for `ringkv node check`.

use crate::Error;
use crate::cluster::{Cluster, View};
use crate::config::Shard;
use crate::protocol::{Check, Quorum};
use crate::repair::Repair;
use crate::ring::{NodeId, ReplicaSet};

pub(super) async fn check_stop(
    cluster: &Cluster,
    repair: &Repair,
    name: &str,
) -> Result<Check, Error> {
    let view = cluster.member()?;
    let stopping = view.find(name)?;
    let reports = repair.reports(&view).await;
    let stays_up = |node: NodeId| node != stopping && reports.contains_key(&node);
    let stays_in_sync = |node: NodeId| stays_up(node) && reports[&node].rebuilding == 0;

    let mut reasons = Vec::new();
    let shards_without_quorum = view
        .shards()
        .filter(|(_, replicas)| replicas.contains(stopping))
        .filter(|(shard, replicas)| {
            quorums_of(&view, *shard).any(|quorum| !replicas.have_quorum(quorum, stays_in_sync))
        })
        .count();
    if shards_without_quorum > 0 {
        reasons.push(format!(
            "{shards_without_quorum} partitions would lack a quorum"
        ));
    }

    let voters = view.voters();
    let voters = ReplicaSet {
        current: &voters,
        next: None,
    };
    if voters.contains(stopping) && !voters.have_quorum(Quorum::Majority, stays_up) {
        reasons.push("no majority would be left to change the cluster".into());
    }

    let safe = reasons.is_empty();
    if !safe {
        // These are the nodes that the operator must wait for.
        for &node in view.members.keys() {
            if node != stopping && !stays_in_sync(node) {
                let state = if stays_up(node) { "rebuilding" } else { "down" };
                reasons.push(format!("{} is {state}", view.name_of(node)));
            }
        }
    }
    Ok(Check { safe, reasons })
}

/// The default R and W of the shard's namespace.
fn quorums_of(view: &View, shard: Shard) -> impl Iterator<Item = Quorum> {
    view.namespaces
        .values()
        .filter(move |namespace| namespace.id == shard.namespace)
        .flat_map(|namespace| [namespace.r, namespace.w])
}
