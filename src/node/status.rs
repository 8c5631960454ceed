//! Puts the members' reports together, and says in words what the cluster waits for.

use super::Core;
use crate::cluster::View;
use crate::config::{ClusterConfig, MemberState};
use crate::protocol::{ClusterStatus, NodeState, NodeStatus, Quorum, Transfer};
use crate::repair::{Reports, is_filled};
use crate::ring::NodeId;

impl Core {
    pub(super) async fn status(&self) -> ClusterStatus {
        let reports = match self.cluster.view() {
            Some(view) => self.repair.reports(&view).await,
            None => Reports::new(),
        };
        let view = match self.cluster.member() {
            Ok(view) => view,
            Err(error) => {
                let last = self.cluster.departure().map(|departure| ClusterStatus {
                    node: departure.name,
                    ..metadata_only(&departure.config)
                });
                return ClusterStatus {
                    waiting: vec![error.detail],
                    ..last.unwrap_or_default()
                };
            }
        };
        let mut nodes: Vec<_> = view
            .members
            .keys()
            .map(|&node| self.node_status(&view, node, &reports))
            .collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        ClusterStatus {
            settled: view.is_settled(),
            node: view.name_of(view.me),
            round: self.replica.gc_epoch().0,
            waiting: waiting(&view, &reports),
            nodes,
            ..metadata_only(&view)
        }
    }

    fn node_status(&self, view: &View, node: NodeId, reports: &Reports) -> NodeStatus {
        let report = reports.get(&node);
        let stats = report.and_then(|report| report.stats);
        let address = if node == view.me {
            Some(self.cluster.address().clone())
        } else {
            view.address_of(node)
        };
        NodeStatus {
            alive: view.is_alive(node),
            address: address.as_deref().unwrap_or_default().to_owned(),
            records: stats.map(|stats| stats.records - stats.floors),
            tombstones: stats.map(|stats| stats.tombstones),
            hints: report.map(|report| report.hints),
            memory_bytes: report.map(|report| report.memory_bytes),
            compared_seconds_ago: report
                .and_then(|report| report.compared)
                .map(|age| age.as_secs()),
            transfer: report
                .and_then(|report| report.transfer)
                .map(|so_far| Transfer {
                    done: so_far.done,
                    total: so_far.total,
                    bytes: so_far.bytes,
                }),
            ..listing(view, node)
        }
    }
}

/// What the config alone tells.
fn metadata_only(config: &ClusterConfig) -> ClusterStatus {
    ClusterStatus {
        epoch: config.epoch,
        cluster: Some(config.cluster.to_string()),
        partitions: config.ring.partitions(),
        replicas: config.replication_factor() as u8,
        ..ClusterStatus::default()
    }
}

fn listing(config: &ClusterConfig, node: NodeId) -> NodeStatus {
    let member = &config.members[&node];
    NodeStatus {
        name: member.name.clone(),
        alive: false,
        state: match member.state {
            MemberState::Joining { .. } => NodeState::Joining,
            MemberState::Active => NodeState::Active,
            MemberState::Leaving => NodeState::Leaving,
            MemberState::Gone => NodeState::Removing,
        },
        zone: member.zone.clone(),
        weight: member.weight,
        share: config.ring.share(node, config.replication_factor()),
        address: member.address.to_string(),
        records: None,
        tombstones: None,
        hints: None,
        memory_bytes: None,
        compared_seconds_ago: None,
        transfer: None,
    }
}

fn waiting(view: &View, reports: &Reports) -> Vec<String> {
    let mut lines = Vec::new();
    let (seats, down) = (
        view.ring.members().len(),
        Vec::from_iter(view.present().filter(|&node| !view.is_alive(node))),
    );
    if view.expected_nodes > 0 {
        lines.push(format!(
            "the cluster serves no requests until {} nodes are in its ring",
            view.expected_nodes
        ));
    } else if seats < view.replication_factor() {
        let n = view.replication_factor();
        lines.push(format!(
            "N is {n}, but until more nodes join, each key is on only {seats} of them"
        ));
    }
    if !view.is_settled() {
        lines.extend(change(view, reports));
    }
    for (&node, report) in reports {
        let name = view.name_of(node);
        if report.stats.is_none() {
            lines.push(format!("{name} is reading its disk"));
        }
        if report.rebuilding > 0 {
            lines.push(format!(
                "{name} is refilling {} partitions, which do not count toward R until then",
                report.rebuilding
            ));
        }
        lines.extend(
            report
                .troubles
                .iter()
                .map(|trouble| format!("{name} {trouble}")),
        );
    }
    if reports
        .values()
        .any(|report| report.stats.is_some_and(|stats| stats.with_garbage > 0))
    {
        if !down.is_empty() {
            lines.push(format!(
                "tombstones are kept until these nodes are back or removed: {}",
                view.names_of(down)
            ));
        } else if !view.is_settled() {
            lines.push("tombstones are kept until the ring has settled".into());
        }
    }
    lines
}

fn change(view: &View, reports: &Reports) -> Vec<String> {
    let mut lines = Vec::new();
    let voters = view.voters();
    let down = voters
        .iter()
        .copied()
        .filter(|&voter| !view.is_alive(voter));
    if voters.len() - down.clone().count() < Quorum::Majority.of(voters.len()) {
        lines.push(format!(
            "the ring change needs a majority of the members, and these are down: {}",
            view.names_of(down)
        ));
    }
    let unfilled = view
        .next
        .iter()
        .flat_map(|next| next.members())
        .map(|seat| seat.node)
        .filter(|&node| !is_filled(view, reports, node));
    let (copying, absent): (Vec<_>, Vec<_>) = unfilled.partition(|&node| view.is_alive(node));
    if !copying.is_empty() {
        lines.push(format!(
            "the ring change waits for data to be copied to {}",
            view.names_of(copying)
        ));
    }
    for node in absent {
        let name = view.name_of(node);
        lines.push(match view.ring.contains(node) {
            true => format!(
                "{name} is down; the ring change waits for it only where a majority needs it"
            ),
            false => format!(
                "{name} went down while joining; start it again, or use `ringkv node abort`"
            ),
        });
    }
    for (&node, member) in view.members.iter().filter(|(node, member)| {
        member.state == MemberState::Leaving && !view.ring.contains(**node)
    }) {
        lines.push(match reports.get(&node) {
            Some(report) => {
                format!(
                    "{} leaves when it has handed over {} more partitions",
                    member.name, report.strays
                )
            }
            None => format!(
                "{} went down while leaving; start it again, or use `ringkv node remove`",
                member.name
            ),
        });
    }
    lines
}
