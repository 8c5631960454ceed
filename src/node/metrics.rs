//! This node's metrics, as Prometheus reads them. Making them calls no other node.

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Gauge, TextEncoder};

use super::Core;
use crate::api::Service;
use crate::cluster::View;
use crate::protocol::Quorum;
use crate::ring::ReplicaSet;

impl Core {
    pub(super) fn metrics(&self) -> String {
        let (store, view) = (self.replica.store(), self.cluster.view());
        let space = store.space();
        let free = space.map(|space| space.free_bytes);
        let size = space.map(|space| space.total_bytes);
        let own = [
            (
                "ready",
                "1 once the node is a member and has caught up.",
                Some(f64::from(self.ready().is_ok())),
            ),
            (
                "disk_full",
                "1 while puts are refused for want of space.",
                Some(store.is_full().into()),
            ),
            (
                "disk_free_bytes",
                "Free space on the data directory's filesystem.",
                free.map(|bytes| bytes as f64),
            ),
            (
                "disk_size_bytes",
                "The size of that filesystem.",
                size.map(|bytes| bytes as f64),
            ),
        ];
        let mut families = self.traffic.families();
        families.extend(gauges(own).chain(view.iter().flat_map(|view| self.as_member(view))));
        TextEncoder::new()
            .encode_to_string(&families)
            .unwrap_or_default()
    }

    fn as_member(&self, view: &View) -> impl Iterator<Item = MetricFamily> + use<> {
        let (report, count) = (self.repair.report(view), |count: u64| Some(count as f64));
        let short_of = |quorum| {
            let lacks = |replicas: &ReplicaSet| {
                !replicas.have_quorum(quorum, |replica| view.is_alive(replica))
            };
            count(
                view.shards()
                    .filter(|(_, replicas)| lacks(replicas))
                    .count() as u64,
            )
        };
        let (stats, transfer) = (report.stats, report.transfer.unwrap_or_default());
        gauges([
            (
                "members",
                "Members of the cluster.",
                count(view.members.len() as u64),
            ),
            (
                "members_down",
                "Members that this node takes to be down.",
                count(view.peers().filter(|&peer| !view.is_alive(peer)).count() as u64),
            ),
            (
                "settled",
                "1 if no ring change is under way or waiting.",
                Some(view.is_settled().into()),
            ),
            (
                "epoch",
                "The number of the cluster document.",
                count(view.epoch),
            ),
            (
                "reaping_round",
                "It stands still while a member is away.",
                count(report.fence.gc_epoch.0),
            ),
            (
                "partitions_short_of_replicas",
                "Partitions with a home down, counted for each namespace.",
                short_of(Quorum::All),
            ),
            (
                "partitions_without_majority",
                "Those of them with no majority up.",
                short_of(Quorum::Majority),
            ),
            (
                "partitions_refilling",
                "Copies on this node that do not count toward R.",
                count(report.rebuilding),
            ),
            (
                "transfer_partitions_left",
                "Partitions that this node has yet to receive or hand over.",
                count(transfer.total.saturating_sub(transfer.done)),
            ),
            (
                "hints",
                "Writes that this node will pass on to others.",
                count(report.hints),
            ),
            (
                "comparison_age_seconds",
                "The longest time since it compared its data with another replica.",
                self.repair.neglect(view).map(|age| age.as_secs_f64()),
            ),
            (
                "clock_skew_seconds",
                "The most that another replica's wall clock is known to differ from this one's.",
                Some(self.repair.clock_skew(view).as_secs_f64()),
            ),
            (
                "records",
                "Records on this node's disk, with tombstones.",
                stats.and_then(|stats| count(stats.records - stats.floors)),
            ),
            (
                "tombstones",
                "Deleted records that are not reaped yet.",
                stats.and_then(|stats| count(stats.tombstones)),
            ),
            (
                "records_with_siblings",
                "Values and fields with concurrent versions.",
                stats.and_then(|stats| count(stats.conflicts)),
            ),
            (
                "stored_bytes",
                "The size of the records, without the engine's overhead.",
                stats.and_then(|stats| count(stats.bytes)),
            ),
            (
                "memory_namespace_bytes",
                "What the memory namespaces hold on this node.",
                count(report.memory_bytes),
            ),
        ])
    }
}

/// One whose value is not known is left out.
fn gauges<const N: usize>(
    rows: [(&'static str, &'static str, Option<f64>); N],
) -> impl Iterator<Item = MetricFamily> {
    rows.into_iter().filter_map(|(name, help, value)| {
        let gauge = Gauge::new(format!("ringkv_{name}"), help).ok()?;
        gauge.set(value?);
        gauge.collect().pop()
    })
}
