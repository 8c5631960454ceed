//! Answers an operator who changes the cluster, or asks whether a node can be stopped.

use std::collections::BTreeMap;

use super::Core;
use crate::cluster::{Execution, Membership, View};
use crate::config::{ClusterConfig, Shard};
use crate::protocol::{Change, Check, Plan, PlannedShare, Quorum};
use crate::ring::{NodeId, ReplicaSet, Ring};
use crate::transport::dialable;
use crate::{Code, Error};

impl Core {
    pub(super) async fn change(&self, change: Change, dry_run: bool) -> Result<Plan, Error> {
        let (cluster, mut warnings) = (&self.cluster, Vec::new());
        let before = cluster.member()?;
        let membership = Membership::new(cluster, Execution::from_dry_run(dry_run));
        let config = match change {
            Change::Join { seed } => return self.plan_join(seed, dry_run).await,
            Change::Leave { name } => membership.leave(&name).await?,
            Change::Abort => membership.abort().await?,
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
        Ok(Plan {
            warnings,
            ..plan(&config, self.stored_bytes(&before).await)
        })
    }

    /// The join runs in a task of its own, so that a client who hangs up cannot leave it half made.
    async fn plan_join(&self, seed: String, dry_run: bool) -> Result<Plan, Error> {
        let seed = dialable(&seed).map_err(|reason| Error::new(Code::BadRequest, reason))?;
        let stopping = || Error::new(Code::Unavailable, "the node is stopping").maybe_applied();
        let (core, (done, outcome)) = (
            self.this.upgrade().ok_or_else(stopping)?,
            tokio::sync::oneshot::channel(),
        );
        self.cluster
            .env()
            .spawn(async move { _ = done.send(core.join(seed, dry_run).await) });
        let admission = outcome.await.map_err(|_| stopping())??;
        Ok(plan(&admission.config, admission.stored_bytes))
    }

    /// The size of all copies, taking the nodes that do not report to be like those that do.
    pub(super) async fn stored_bytes(&self, view: &View) -> u64 {
        let reports = self.repair.reports(view).await;
        let known = || {
            reports
                .iter()
                .filter_map(|(&node, report)| Some((node, report.stats?.bytes)))
        };
        let share: f64 = known()
            .map(|(node, _)| view.ring.share(node, view.replication_factor()))
            .sum();
        let bytes: u64 = known().map(|(_, bytes)| bytes).sum();
        if share > 0.0 {
            (bytes as f64 / share) as u64
        } else {
            bytes
        }
    }

    pub(super) async fn check_stop(&self, name: &str) -> Result<Check, Error> {
        let view = self.cluster.member()?;
        let node = view.find(name)?;
        let reports = self.repair.reports(&view).await;
        let answers = |other: NodeId| other != node && reports.contains_key(&other);
        let counts = |other: NodeId| answers(other) && reports[&other].rebuilding == 0;
        let quorums = |shard: Shard| {
            let namespace = view
                .namespaces
                .values()
                .filter(move |namespace| namespace.id == shard.namespace);
            namespace.flat_map(|namespace| [namespace.r, namespace.w])
        };
        let is_short = |&(shard, replicas): &(_, ReplicaSet)| {
            replicas.contains(node)
                && quorums(shard).any(|quorum| !replicas.have_quorum(quorum, counts))
        };

        let mut reasons = Vec::new();
        let short = view.shards().filter(is_short).count();
        if short > 0 {
            reasons.push(format!("{short} partitions would lack a quorum"));
        }
        let voters = view.voters();
        if voters.contains(&node)
            && !(ReplicaSet {
                current: &voters,
                next: None,
            })
            .have_quorum(Quorum::Majority, answers)
        {
            reasons.push("no majority would be left to change the cluster".into());
        }
        if !reasons.is_empty() {
            for other in view
                .members
                .keys()
                .copied()
                .filter(|&other| other != node && !counts(other))
            {
                let state = if answers(other) { "refilling" } else { "down" };
                reasons.push(format!("{} is {state}", view.name_of(other)));
            }
        }
        Ok(Check {
            safe: reasons.is_empty(),
            reasons,
        })
    }
}

/// What the change in a config does.
fn plan(config: &ClusterConfig, stored_bytes: u64) -> Plan {
    let (n, before) = (config.replication_factor(), &config.ring);
    let after = config.next.as_ref().unwrap_or(before);
    // By name, since a replacement may have the name of the node that it replaces.
    let mut shares: BTreeMap<&str, (f64, f64)> = BTreeMap::new();
    for (&node, member) in &config.members {
        let share = shares.entry(&member.name).or_default();
        *share = (
            share.0 + before.share(node, n),
            share.1 + after.share(node, n),
        );
    }
    let copies = |ring: &Ring| u64::from(ring.partitions()) * ring.members().len().min(n) as u64;
    let moved_copies = before.moved_copies(after, n);
    Plan {
        epoch: config.epoch,
        shares: shares
            .into_iter()
            .map(|(name, (before, after))| PlannedShare {
                name: name.into(),
                before,
                after,
            })
            .collect(),
        moved_copies,
        total_copies: copies(after),
        moved_bytes: stored_bytes / copies(before) * moved_copies,
        warnings: Vec::new(),
    }
}
