//! Puts the members' reports together, and says in words what the cluster waits for.

use futures_util::future::join3;

use super::clocks::clock_warnings;
use super::recovery::needed_recovery;
use super::region_status::region_statuses;
use crate::cluster::{Cluster, View, upgrade_obstacles};
use crate::config::{ClusterConfig, MemberState, Namespace};
use crate::protocol::{ClusterStatus, NodeState, NodeStatus, Quorum, RegionCounts, Transfer};
use crate::repair::{Repair, Reports, has_finished_transfer};
use crate::replica::Replica;
use crate::ring::NodeId;
use crate::transport::Report;

/// The cluster as this node sees it, after asking every member that is up.
pub(super) async fn cluster_status(
    cluster: &Cluster,
    replica: &Replica,
    repair: &Repair,
) -> ClusterStatus {
    let (reports, upgrade, clocks) = match cluster.view() {
        Some(view) => {
            let upgrade = upgrade_obstacles(cluster, &view);
            let clocks = clock_warnings(replica, &view);
            join3(repair.reports(&view), upgrade, clocks).await
        }
        None => Default::default(),
    };
    // The view is taken again, since the replies may have brought a newer config.
    let view = match cluster.member() {
        Ok(view) => view,
        Err(error) => return non_member_status(cluster, error.detail),
    };

    let mut nodes: Vec<_> = view
        .members
        .keys()
        .map(|&node| NodeStatus {
            clock_offset_seconds: clocks.offsets.get(&node).copied(),
            ..node_status(cluster, &view, node, reports.get(&node))
        })
        .collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    let mut waiting = needed_recovery(repair, &view, &reports).await;
    let needs_recovery = !waiting.is_empty();
    waiting.extend(waiting_for(&view, &reports));
    waiting.extend(upgrade.filter(|_| view.level < cluster.release().highest_level));
    waiting.extend(clocks.lines);

    ClusterStatus {
        settled: view.is_settled() && !needs_recovery,
        node: view.name_of(view.me),
        round: replica.gc_epoch().0,
        waiting,
        nodes,
        regions: region_statuses(&view, &reports),
        ..config_status(&view)
    }
}

/// Where a member can be reached. The config may lag behind a node that has moved, this one too.
pub(super) fn address_of(cluster: &Cluster, view: &View, node: NodeId) -> String {
    if node == view.me {
        return cluster.address().to_string();
    }
    let address = view.address_of(node);
    address.as_deref().unwrap_or_default().to_owned()
}

/// The status of a node that has yet to join, or that has left.
fn non_member_status(cluster: &Cluster, reason: String) -> ClusterStatus {
    let mut status = match cluster.departure() {
        Some(departure) => ClusterStatus {
            node: departure.name,
            ..config_status(&departure.config)
        },
        None => ClusterStatus::default(),
    };
    status.waiting = vec![reason];
    status
}

/// The part of the status that the config alone tells.
fn config_status(config: &ClusterConfig) -> ClusterStatus {
    ClusterStatus {
        epoch: config.epoch,
        level: Some(config.level.0),
        cluster: Some(config.cluster.to_string()),
        partitions: config.ring.partitions(),
        replicas: config.replication_factor() as u8,
        ..ClusterStatus::default()
    }
}

fn node_status(
    cluster: &Cluster,
    view: &View,
    node: NodeId,
    report: Option<&Report>,
) -> NodeStatus {
    let member = &view.members[&node];
    let stats = report.and_then(|report| report.stats);
    let comparison_age = report.and_then(|report| report.compared);
    let progress = report.and_then(|report| report.transfer);
    NodeStatus {
        name: member.name.clone(),
        alive: view.is_alive(node),
        state: match member.state {
            MemberState::Joining { .. } => NodeState::Joining,
            MemberState::Active => NodeState::Active,
            MemberState::Leaving => NodeState::Leaving,
            MemberState::Gone => NodeState::Removing,
        },
        zone: member.zone.clone(),
        weight: member.weight,
        share: view.ring.share(node, &view.typical_counts(&view.ring)),
        address: address_of(cluster, view, node),
        records: stats.map(|stats| stats.records - stats.floors),
        tombstones: stats.map(|stats| stats.tombstones),
        hints: report.map(|report| report.hints),
        memory_bytes: report.map(|report| report.memory_bytes),
        compared_seconds_ago: comparison_age.map(|age| age.as_secs()),
        transfer: progress.map(|progress| Transfer {
            done: progress.done,
            total: progress.total,
            bytes: progress.bytes,
        }),
        clock_offset_seconds: None,
        region: member.region.clone(),
    }
}

/// One line for each thing that the cluster waits for.
fn waiting_for(view: &View, reports: &Reports) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(too_few_nodes(view));
    lines.extend(lacking_quorums(view));
    lines.extend(
        view.peers()
            .filter_map(|peer| missing_report(view, reports, peer)),
    );
    if !view.is_settled() {
        lines.extend(changing_replicas(view));
        lines.extend(missing_majority(view));
        lines.extend(unfinished_transfers(view, reports));
        lines.extend(unfinished_leaves(view, reports));
    } else {
        lines.extend(unfinished_handoffs(view, reports));
    }
    for (&node, report) in reports {
        lines.extend(node_troubles(&view.name_of(node), report));
    }
    lines.extend(paused_reaping(view, reports));
    lines
}

/// Why a member's row has no figures, unless it is simply known to be down.
fn missing_report(view: &View, reports: &Reports, peer: NodeId) -> Option<String> {
    let name = view.name_of(peer);
    match view.mismatch(peer) {
        _ if reports.contains_key(&peer) => None,
        Some(mismatch) => Some(format!("{name} cannot be reached: {mismatch}")),
        None => view
            .is_alive(peer)
            .then(|| format!("{name} did not answer, and may have just gone down")),
    }
}

fn too_few_nodes(view: &View) -> Vec<String> {
    if view.expected_nodes > 0 {
        let expected = view.expected_nodes;
        return vec![format!(
            "the cluster serves no requests until {expected} nodes are in its ring"
        )];
    }
    let counts = view.typical_counts(&view.ring);
    let mut lines = Vec::new();
    for (region, in_ring) in view.ring.attainable(&counts) {
        let n = counts[&region];
        let place = view
            .has_regions()
            .then(|| format!(" in the region {region}"));
        let place = place.unwrap_or_default();
        if in_ring < n {
            lines.push(format!(
                "N is {n}{place}, but until more nodes join, each key is on only {in_ring} of them"
            ));
        }
    }
    lines
}

fn lacking_quorums(view: &View) -> Option<String> {
    let is_short = |namespace: &Namespace| !view.has_majorities(namespace, |it| view.is_alive(it));
    let short = view.namespaces.iter().filter(|(_, it)| is_short(it));
    let names = Vec::from_iter(short.map(|(name, _)| name.as_str())).join(", ");
    (!names.is_empty()).then(|| {
        format!("some keys have no majority of their replicas up, which `quorum` and conditional requests need, in these namespaces: {names}")
    })
}

fn changing_replicas(view: &View) -> impl Iterator<Item = String> {
    view.namespaces.iter().filter_map(|(name, namespace)| {
        let [old, new] =
            [&view.ring, view.latest_rings()].map(|it| RegionCounts(namespace.counts_in(it)));
        (old != new).then(|| format!("the replicas of the namespace {name} go from {old} to {new}"))
    })
}

fn missing_majority(view: &View) -> Option<String> {
    let voters = view.voters();
    let majority = Quorum::Majority.of(voters.len());
    let (up, down): (Vec<_>, Vec<_>) = voters.into_iter().partition(|&node| view.is_alive(node));
    if up.len() >= majority {
        return None;
    }
    Some(format!(
        "the ring change needs a majority of the members, and these are down: {}; if they are gone for good, use `ringkv node remove NAME --force` for each",
        view.names_of(down)
    ))
}

/// Names the members of the next ring that do not have their data yet.
fn unfinished_transfers(view: &View, reports: &Reports) -> Vec<String> {
    let next_members = view.next.iter().flat_map(|next| next.members());
    let (copying, down): (Vec<_>, Vec<_>) = next_members
        .map(|member| member.node)
        .filter(|&node| !has_finished_transfer(view, reports, node))
        .partition(|&node| view.is_alive(node));

    let mut lines = Vec::new();
    if !copying.is_empty() {
        lines.push(format!(
            "the ring change waits for data to be copied to {}",
            view.names_of(copying)
        ));
    }
    for node in down {
        let name = view.name_of(node);
        lines.push(if view.ring.contains(node) {
            format!("{name} is down; the ring change waits for it only where a majority needs it")
        } else {
            format!("{name} went down while joining; start it again, or use `ringkv node abort`")
        });
    }
    lines
}

/// Names the members that are out of the ring, and have yet to hand off their data.
fn unfinished_leaves(view: &View, reports: &Reports) -> Vec<String> {
    let mut lines = Vec::new();
    for (&node, member) in &view.members {
        if member.state != MemberState::Leaving || view.ring.contains(node) {
            continue;
        }
        let name = &member.name;
        lines.push(match reports.get(&node) {
            Some(report) => format!(
                "{name} leaves when it has handed over {} more partitions",
                report.strays
            ),
            None => format!(
                "{name} went down while leaving; start it again, or use `ringkv node remove`"
            ),
        });
    }
    lines
}

/// Names the former replicas and fallbacks that still hold records, which no read meets there.
fn unfinished_handoffs(view: &View, reports: &Reports) -> Option<String> {
    let holders = reports.iter().filter(|(_, report)| report.strays > 0);
    let holders = Vec::from_iter(holders.map(|(&node, _)| node));
    (!holders.is_empty()).then(|| {
        let names = view.names_of(holders);
        format!("these nodes have data to hand over to its replicas: {names}")
    })
}

fn node_troubles(name: &str, report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if report.stats.is_none() {
        lines.push(format!("{name} is reading its disk"));
    }
    if report.rebuilding > 0 {
        lines.push(format!(
            "{name} is rebuilding {} partitions, which do not count toward R until then",
            report.rebuilding
        ));
    }
    for trouble in &report.troubles {
        lines.push(format!("{name} {trouble}"));
    }
    lines
}

/// Says why the GC epoch stands still, if there is anything to reap.
fn paused_reaping(view: &View, reports: &Reports) -> Option<String> {
    let mut stats = reports.values().filter_map(|report| report.stats);
    if !stats.any(|stats| stats.with_garbage > 0) {
        return None;
    }

    let down: Vec<_> = view
        .present()
        .filter(|&node| !view.is_alive(node))
        .collect();
    if !down.is_empty() {
        Some(format!(
            "tombstones are kept until these nodes are back or removed: {}",
            view.names_of(down)
        ))
    } else if !view.is_settled() {
        Some("tombstones are kept until the ring has settled".into())
    } else {
        None
    }
}
