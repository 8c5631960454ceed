//! `status`: the members, and what anything is waiting for.

use std::time::Duration;

use bytesize::ByteSize;

use super::failure::Failure;
use super::output::{emit_json, emit_line, or_dash, percent, table};
use super::remote::RemoteArgs;
use crate::protocol::{ClusterStatus, NodeState, NodeStatus, RegionStatus};
use crate::ring::DEFAULT_REGION;

pub(super) async fn run(args: RemoteArgs) -> Result<(), Failure> {
    let status = args.remote()?.status().await?;
    if args.json {
        return Ok(emit_json(&status)?);
    }
    emit_line(headline(&status))?;
    if !status.nodes.is_empty() {
        let header = [
            "NAME",
            "ADDRESS",
            "ALIVE",
            "STATE",
            "ZONE",
            "WEIGHT",
            "SHARE",
            "RECORDS",
            "TOMBSTONES",
            "HINTS",
            "COMPARED",
            "TRANSFER",
        ];
        emit_line(format_args!(
            "\n{}",
            table(header, status.nodes.iter().map(row))
        ))?;
    }
    if !status.regions.is_empty() {
        let header = ["REGION", "NODES", "ALIVE", "ROUND TRIP", "BEHIND"];
        let rows = status
            .regions
            .iter()
            .map(|it| region_row(it, &status.nodes));
        emit_line(format_args!("\n{}", table(header, rows)))?;
    }
    if !status.waiting.is_empty() {
        emit_line(format_args!("\n- {}", status.waiting.join("\n- ")))?;
    }
    Ok(())
}

fn headline(status: &ClusterStatus) -> String {
    let ClusterStatus {
        node,
        epoch,
        partitions,
        replicas,
        round,
        ..
    } = status;
    let Some(cluster) = &status.cluster else {
        return format!("{node} is not in a cluster yet.");
    };
    let settled = if status.settled {
        "settled"
    } else {
        "not settled"
    };
    let level = status.level.unwrap_or(1);
    format!(
        "Cluster {cluster}, as {node} sees it: {settled}.\n\
         Epoch {epoch}, {partitions} partitions, N={replicas}, reaping round {round}, level {level}."
    )
}

fn region_row(region: &RegionStatus, nodes: &[NodeStatus]) -> [String; 5] {
    let is_there =
        |node: &&NodeStatus| node.region.as_deref().unwrap_or(DEFAULT_REGION) == region.name;
    [
        region.name.clone(),
        Vec::from_iter(nodes.iter().filter(is_there).map(|it| it.name.as_str())).join(" "),
        format!("{} of {}", region.alive, region.nodes),
        or_dash(
            region
                .round_trip_seconds
                .map(|it| format!("{:.1} ms", 1000.0 * it)),
        ),
        or_dash(region.behind_seconds.map(|it| format!("{it:.1} s"))),
    ]
}

fn row(node: &NodeStatus) -> [String; 12] {
    let state = match node.state {
        NodeState::Joining => "joining",
        NodeState::Active => "active",
        NodeState::Leaving => "leaving",
        NodeState::Removing => "removing",
    };
    // Every node that answers says how many hints it has.
    let alive = match (node.alive, node.hints) {
        (false, _) => "no",
        (true, None) => "no answer",
        (true, Some(_)) => "yes",
    };
    let ago = |seconds| {
        format!(
            "{} ago",
            humantime::format_duration(Duration::from_secs(seconds))
        )
    };
    [
        node.name.clone(),
        node.address.clone(),
        alive.into(),
        state.into(),
        or_dash(node.zone.as_ref()),
        node.weight.to_string(),
        percent(node.share),
        or_dash(node.records),
        or_dash(node.tombstones),
        or_dash(node.hints),
        or_dash(node.compared_seconds_ago.map(ago)),
        or_dash(
            node.transfer
                .map(|moved| format!("{}/{}, {}", moved.done, moved.total, ByteSize(moved.bytes))),
        ),
    ]
}
