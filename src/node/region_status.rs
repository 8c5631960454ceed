//! Says of each region how many of its nodes are up, how far away it is, and how far behind.

use std::time::Duration;

use crate::cluster::View;
use crate::protocol::RegionStatus;
use crate::repair::Reports;
use crate::ring::NodeId;

/// Nothing for a cluster of one region.
pub(super) fn region_statuses(view: &View, reports: &Reports) -> Vec<RegionStatus> {
    let status = |name: &str| {
        let is_there = |node: &NodeId| view.members[node].region() == name;
        let nodes = Vec::from_iter(view.present().filter(is_there));
        let alive = Vec::from_iter(nodes.iter().copied().filter(|&it| view.is_alive(it)));
        let peers = alive.iter().filter(|&&node| node != view.me);
        RegionStatus {
            name: name.into(),
            nodes: nodes.len() as u32,
            alive: alive.len() as u32,
            round_trip_seconds: peers
                .map(|&it| view.round_trip(it))
                .min()
                .map(|it| it.as_secs_f64()),
            behind_seconds: lag(&nodes, &alive, reports).map(|it| it.as_secs_f64()),
        }
    };
    let regions = view.regions().into_iter().filter(|_| view.has_regions());
    regions.map(status).collect()
}

/// The age of the oldest write from elsewhere that the region may lack, as far as the reports tell.
fn lag(nodes: &[NodeId], alive: &[NodeId], reports: &Reports) -> Option<Duration> {
    let elsewhere = reports.iter().filter(|(node, _)| !nodes.contains(node));
    let backlogs = Vec::from_iter(
        elsewhere
            .clone()
            .filter_map(|(_, report)| report.backlog.as_ref()),
    );

    // What is owed to one dead node, its neighbours get by anti-entropy.
    let recipients = if alive.is_empty() { nodes } else { alive };
    let owed = |node| backlogs.iter().filter_map(move |it| it.oldest.get(node));
    let mut lag = recipients
        .iter()
        .flat_map(owed)
        .copied()
        .max()
        .unwrap_or_default();

    // Where hints were lost, only a comparison that began afterwards shows that nothing is missing.
    let hints_lost = backlogs.iter().map(|it| it.complete_for).min()?;
    for compared in nodes.iter().filter_map(|node| reports.get(node)?.compared) {
        if compared > hints_lost {
            lag = lag.max(compared);
        }
    }
    // A region that is away tells of no comparison. It has lacked those writes at least since their hints were lost.
    for (_, report) in elsewhere.filter(|_| alive.is_empty()) {
        let lost = report.backlog.as_ref().map(|it| it.complete_for);
        let is_since_contact = |lost: &Duration| report.compared.is_none_or(|it| it > *lost);
        lag = lag.max(lost.filter(is_since_contact).unwrap_or_default());
    }
    Some(lag)
}
