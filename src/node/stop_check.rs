//! Says whether a node can be stopped without any quorum being lost, for `ringkv node check`.

use crate::Error;
use crate::cluster::{Cluster, View};
use crate::config::Shard;
use crate::protocol::{Check, Quorum};
use crate::repair::Repair;
use crate::ring::{NodeId, QuorumRule, ReplicaSet};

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
            quorums_of(&view, *shard, stopping)
                .any(|quorum| !view.meets(*replicas, quorum, stays_in_sync))
        })
        .count();
    if shards_without_quorum > 0 {
        reasons.push(format!(
            "{shards_without_quorum} partitions would lack a quorum"
        ));
    }

    let voters = view.voters();
    let voters = ReplicaSet::of(&voters);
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

/// The default R and W of the shard's namespace, for the clients in the node's region.
fn quorums_of(view: &View, shard: Shard, node: NodeId) -> impl Iterator<Item = QuorumRule> {
    let rule = move |namespace, quorum| match view.rule_for(namespace, quorum) {
        QuorumRule::Local(own) => QuorumRule::Local(view.region_of(node).unwrap_or(own)),
        rule => rule,
    };
    let namespace = view.namespace(shard.namespace).into_iter();
    namespace.flat_map(move |it| [rule(it, it.r), rule(it, it.w)])
}
