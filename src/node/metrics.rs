//! This node's metrics, as Prometheus reads them. Making them calls no other node.

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Gauge, GaugeVec, Opts, TextEncoder};

use super::clocks::Timekeeper;
use super::region_status::region_statuses;
use super::traffic::Traffic;
use crate::cluster::{Cluster, View};
use crate::coordinator::Coordinator;
use crate::protocol::{Quorum, RegionStatus};
use crate::repair::{Repair, Reports};
use crate::replica::{LocalIndex, Stage};
use crate::storage::Store;
use crate::transport::{Report, ShardStats};

/// All metrics in the text format. Those whose value is not known yet are left out.
pub(super) fn render(
    coordinator: &Coordinator,
    repair: &Repair,
    traffic: &Traffic,
    timekeeper: &Timekeeper,
    is_ready: bool,
) -> String {
    let (cluster, replica) = (coordinator.cluster(), coordinator.replica());
    let mut metrics = Metrics(traffic.metric_families());
    metrics.flag(
        "ready",
        "1 once the node is a member, has caught up, and is reached by its peers.",
        is_ready,
    );
    metrics.add_disk(replica.store());
    metrics.count(
        "waiters",
        "Clients that wait here for a change or an item.",
        coordinator.waiters().count() as u64,
    );
    metrics.count(
        "change_log_bytes",
        "About what the logs of the namespaces' feeds take on this node.",
        replica.records().change_logs().bytes(),
    );

    let state = replica.state().current();
    let is_building = |index: &&LocalIndex| matches!(index.stage, Stage::Building(_));
    metrics.count(
        "indexes_building",
        "Indexes that this node has yet to build, and so cannot answer from.",
        state.indexes.iter().filter(is_building).count() as u64,
    );

    if let Some(view) = cluster.view() {
        let report = repair.report(&view);
        metrics.add_cluster(&view, &report);
        metrics.add_repair(&view, &report, repair);
        metrics.add_regions(&view, &report);
        metrics.add_clock(cluster, timekeeper);
        if let Some(stats) = report.stats {
            metrics.add_records(stats);
        }
        metrics.count(
            "memory_namespace_bytes",
            "What the memory namespaces hold on this node.",
            report.memory_bytes,
        );
    }
    TextEncoder::new()
        .encode_to_string(&metrics.0)
        .unwrap_or_default()
}

/// The metrics of one scrape, in the order in which they are printed.
struct Metrics(Vec<MetricFamily>);

impl Metrics {
    fn add_disk(&mut self, store: &Store) {
        self.flag(
            "disk_full",
            "1 while puts are refused for want of space.",
            store.is_full(),
        );
        if let Some(space) = store.space() {
            self.count(
                "disk_free_bytes",
                "Free space on the data directory's filesystem.",
                space.free_bytes,
            );
            self.count(
                "disk_size_bytes",
                "The size of that filesystem.",
                space.total_bytes,
            );
        }
    }

    fn add_cluster(&mut self, view: &View, report: &Report) {
        self.count(
            "members",
            "Members of the cluster.",
            view.members.len() as u64,
        );
        self.count(
            "members_down",
            "Members that this node takes to be down.",
            view.peers().filter(|&peer| !view.is_alive(peer)).count() as u64,
        );
        self.flag(
            "settled",
            "1 if no ring change is under way or waiting.",
            view.is_settled(),
        );
        self.count("epoch", "The epoch of the cluster config.", view.epoch);
        self.count(
            "reaping_round",
            "The GC epoch. It stands still while a member is away.",
            report.fence.gc_epoch.0,
        );
        self.count(
            "partitions_short_of_replicas",
            "Partitions with a replica down, counted for each namespace.",
            shards_short_of(view, Quorum::All),
        );
        self.count(
            "partitions_without_majority",
            "Partitions with no majority of their replicas up, counted for each namespace.",
            shards_short_of(view, Quorum::Majority),
        );
    }

    fn add_repair(&mut self, view: &View, report: &Report, repair: &Repair) {
        self.count(
            "partitions_refilling",
            "Copies that this node is rebuilding, which do not count toward R.",
            report.rebuilding,
        );
        self.count(
            "partitions_quarantined",
            "Partitions whose quarantined records on this node may be the only ones left.",
            repair.quarantined_shards() as u64,
        );
        let transfer = report.transfer.unwrap_or_default();
        self.count(
            "transfer_partitions_left",
            "Partitions that this node has yet to receive or hand over.",
            transfer.total.saturating_sub(transfer.done),
        );
        self.count(
            "hints",
            "Writes that this node will pass on to others by hinted handoff.",
            report.hints,
        );
        if let Some(age) = repair.comparison_age(view) {
            self.gauge(
                "comparison_age_seconds",
                "The longest time since this node ran anti-entropy with another replica.",
                age.as_secs_f64(),
            );
        }
    }

    /// As this node alone can tell, so of its own region it gives no lag.
    fn add_regions(&mut self, view: &View, report: &Report) {
        let regions = region_statuses(view, &Reports::from([(view.me, report.clone())]));
        let mut add = |name: &str, help: &str, value_of: fn(&RegionStatus) -> Option<f64>| {
            let Ok(gauges) = GaugeVec::new(Opts::new(format!("ringkv_{name}"), help), &["region"])
            else {
                return;
            };
            for (region, value) in regions
                .iter()
                .filter_map(|it| Some((&it.name, value_of(it)?)))
            {
                gauges.with_label_values(&[region]).set(value);
            }
            let families = gauges.collect().into_iter();
            self.0
                .extend(families.filter(|it| !it.get_metric().is_empty()));
        };
        add(
            "region_members_down",
            "The region's members that this node takes to be down.",
            |it| Some((it.nodes - it.alive).into()),
        );
        add(
            "region_round_trip_seconds",
            "The round trip to the region's nearest node.",
            |it| it.round_trip_seconds,
        );
        add(
            "region_behind_seconds",
            "The age of the oldest write that this node has yet to get to the region.",
            |it| it.behind_seconds,
        );
    }

    fn add_clock(&mut self, cluster: &Cluster, timekeeper: &Timekeeper) {
        self.gauge(
            "clock_skew_seconds",
            "How far this node's clock is from the agreed time, or without one from its peer's.",
            timekeeper.skew().as_secs_f64(),
        );
        self.flag(
            "time_known",
            "0 while the node has yet to learn the time, and refuses what depends on it.",
            cluster.env().knows_time(),
        );
    }

    fn add_records(&mut self, stats: ShardStats) {
        self.count(
            "records",
            "Records on this node's disk, with tombstones.",
            stats.records - stats.floors,
        );
        self.count(
            "tombstones",
            "Deleted records that are not reaped yet.",
            stats.tombstones,
        );
        self.count(
            "records_with_siblings",
            "Values and fields with concurrent versions.",
            stats.conflicts,
        );
        self.count(
            "stored_bytes",
            "The size of the records, without the engine's overhead.",
            stats.bytes,
        );
    }

    fn flag(&mut self, name: &str, help: &str, value: bool) {
        self.gauge(name, help, value.into());
    }

    fn count(&mut self, name: &str, help: &str, value: u64) {
        self.gauge(name, help, value as f64);
    }

    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        if let Ok(gauge) = Gauge::new(format!("ringkv_{name}"), help) {
            gauge.set(value);
            self.0.extend(gauge.collect());
        }
    }
}

/// Counts the shards whose live replicas do not make up `quorum`.
fn shards_short_of(view: &View, quorum: Quorum) -> u64 {
    let is_alive = |replica| view.is_alive(replica);
    view.shards()
        .filter(|(_, replicas)| !replicas.have_quorum(quorum, is_alive))
        .count() as u64
}
