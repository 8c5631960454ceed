//! Starts the change of the ring that an operator asks for, and says what data it will move.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::join::Joiner;
use super::recovery::recover;
use crate::cluster::{Cluster, Execution, Membership, View, require_level_2};
use crate::config::{ClusterConfig, Namespace};
use crate::protocol::{
    Change, NamespaceSettings, Plan, PlannedShare, QuorumSetting, RegionCounts, Storage,
};
use crate::repair::Repair;
use crate::ring::{ReplicaCounts, Rings};
use crate::transport::dialable;
use crate::{Code, Error};

pub(super) struct MembershipChanges {
    cluster: Arc<Cluster>,
    repair: Arc<Repair>,
    joiner: Arc<Joiner>,
}

impl MembershipChanges {
    pub fn new(cluster: &Arc<Cluster>, repair: &Arc<Repair>, joiner: &Arc<Joiner>) -> Self {
        Self {
            cluster: cluster.clone(),
            repair: repair.clone(),
            joiner: joiner.clone(),
        }
    }

    /// Returns once the change is decided. The `repair` tasks of all members then carry it out.
    pub async fn change(&self, change: Change, execution: Execution) -> Result<Plan, Error> {
        let view_before = self.cluster.member()?;
        let membership = Membership::new(&self.cluster, execution);
        let mut warnings = Vec::new();
        let config = match change {
            Change::Join { seed } => return self.join(&seed, execution).await,
            Change::Leave { name } => membership.leave(&name).await?,
            Change::Abort => membership.abort().await?,
            Change::Replicas {
                namespace,
                n,
                regions,
            } => {
                return self.set_replicas(&namespace, n, regions, execution).await;
            }
            Change::Recover => {
                let recovery = recover(&self.cluster, &self.repair, execution).await?;
                warnings = recovery.warnings;
                recovery.config
            }
            Change::Remove { name, force } => {
                let removal = if force {
                    membership.remove_by_force(&name).await?
                } else {
                    membership.remove(&name).await?
                };
                warnings = removal.warnings;
                removal.config
            }
        };

        let stored_bytes = estimate_stored_bytes(&self.repair, &view_before).await;
        Ok(Plan {
            warnings,
            ..plan(&config, stored_bytes)
        })
    }

    async fn set_replicas(
        &self,
        name: &str,
        n: Option<u8>,
        regions: Option<RegionCounts>,
        execution: Execution,
    ) -> Result<Plan, Error> {
        let view = self.cluster.member()?;
        require_level_2(&self.cluster, &view, "to change a namespace's replicas").await?;
        let settings = NamespaceSettings {
            n,
            regions: regions.map(|it| it.0),
            ..NamespaceSettings::default()
        };
        let membership = Membership::new(&self.cluster, execution);
        let config = membership.set_replicas(name, &settings).await?;
        let namespace = config.find_namespace(name).map_err(Error::maybe_applied)?;

        let stored_bytes = estimate_stored_bytes(&self.repair, &view).await;
        Ok(Plan {
            warnings: replica_warnings(&config, namespace),
            ..plan_by(&config, stored_bytes, |rings| namespace.counts_in(rings))
        })
    }

    async fn join(&self, seed: &str, execution: Execution) -> Result<Plan, Error> {
        let seed = dialable(seed).map_err(|reason| Error::new(Code::BadRequest, reason))?;
        let response = self.joiner.switch_cluster(seed, execution).await?;
        Ok(plan(&response.config, response.stored_bytes))
    }
}

/// The size of all copies in the cluster. Nodes that do not report are taken to be like the others.
pub(super) async fn estimate_stored_bytes(repair: &Repair, view: &View) -> u64 {
    let mut reported_bytes = 0;
    let mut reported_share = 0.0;
    let counts = view.typical_counts(&view.ring);
    for (node, report) in repair.reports(view).await {
        if let Some(stats) = report.stats {
            reported_bytes += stats.bytes;
            reported_share += view.ring.share(node, &counts);
        }
    }

    if reported_share > 0.0 {
        (reported_bytes as f64 / reported_share) as u64
    } else {
        reported_bytes
    }
}

/// What the ring change in `config` does to each member's share, and how much data it moves.
fn plan(config: &ClusterConfig, stored_bytes: u64) -> Plan {
    plan_by(config, stored_bytes, |rings| config.typical_counts(rings))
}

/// As [`plan`], if all the data has the replicas that `counts_in` gives.
fn plan_by(
    config: &ClusterConfig,
    stored_bytes: u64,
    counts_in: impl Fn(&Rings) -> ReplicaCounts,
) -> Plan {
    let (before, after) = (&*config.ring, config.latest_rings());
    let (old, new) = (counts_in(before), counts_in(after));

    // By name, since a replacement may have the name of the node that it replaces.
    let mut shares = BTreeMap::new();
    for (&node, member) in &config.members {
        let share = shares.entry(&member.name).or_insert_with(|| PlannedShare {
            name: member.name.clone(),
            before: 0.0,
            after: 0.0,
        });
        share.before += before.share(node, &old);
        share.after += after.share(node, &new);
    }

    let moved_copies = before.moved_copies(&old, after, &new);
    let stored_copies = before.copies(&config.typical_counts(before));
    Plan {
        epoch: config.epoch,
        shares: shares.into_values().collect(),
        moved_copies,
        total_copies: after.copies(&new),
        moved_bytes: stored_bytes / stored_copies.max(1) * moved_copies,
        warnings: Vec::new(),
    }
}

/// What a namespace's new replicas do not give it.
fn replica_warnings(config: &ClusterConfig, namespace: &Namespace) -> Vec<String> {
    let rings = config.latest_rings();
    let counts = namespace.counts_in(rings);
    let attainable = rings.attainable(&counts).into_iter();
    let short = attainable.filter(|(region, nodes)| *nodes < counts[region]);
    let mut warnings = Vec::from_iter(short.map(|(region, nodes)| {
        format!(
            "the region {region} has only {nodes} nodes, and so no more replicas until others join"
        )
    }));

    let n = namespace.layout_in(rings).total().into();
    if let (QuorumSetting::Overall(r), QuorumSetting::Overall(w)) = (namespace.r, namespace.w)
        && r.of(n) + w.of(n) <= n
    {
        warnings.push(format!(
            "with r={r}, w={w} and n={n}, a read may miss an acknowledged write"
        ));
    }
    if namespace.storage == Storage::Memory && config.next.is_some() {
        warnings.push("a memory namespace may be emptied by this".into());
    }
    warnings
}
