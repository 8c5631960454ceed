//! Starts the change of members that an operator asks for, and says what data it will move.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::join::Joiner;
use super::recovery::recover;
use crate::cluster::{Cluster, Execution, Membership, View};
use crate::config::ClusterConfig;
use crate::protocol::{Change, Plan, PlannedShare};
use crate::repair::Repair;
use crate::ring::Ring;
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
    for (node, report) in repair.reports(view).await {
        if let Some(stats) = report.stats {
            reported_bytes += stats.bytes;
            reported_share += view.ring.share(node, view.replication_factor());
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
    let n = config.replication_factor();
    let before = &config.ring;
    let after = config.next.as_ref().unwrap_or(before);

    // By name, since a replacement may have the name of the node that it replaces.
    let mut shares = BTreeMap::new();
    for (&node, member) in &config.members {
        let share = shares.entry(&member.name).or_insert_with(|| PlannedShare {
            name: member.name.clone(),
            before: 0.0,
            after: 0.0,
        });
        share.before += before.share(node, n);
        share.after += after.share(node, n);
    }

    let copies = |ring: &Ring| u64::from(ring.partitions()) * ring.members().len().min(n) as u64;
    let moved_copies = before.moved_copies(after, n);
    Plan {
        epoch: config.epoch,
        shares: shares.into_values().collect(),
        moved_copies,
        total_copies: copies(after),
        moved_bytes: stored_bytes / copies(before) * moved_copies,
        warnings: Vec::new(),
    }
}
