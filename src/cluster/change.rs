//! Operators' changes of membership, and when they are refused.

use std::sync::Arc;

use futures_util::future::{join, join_all};

use super::calls::responds;
use super::local::Cluster;
use super::proposer::{ConfigProposer, Electorate, check_majority};
use super::view::View;
use crate::config::{ClusterConfig, MemberState, Namespace};
use crate::env::{Bug, Mark};
use crate::protocol::{NamespaceSettings, QuorumSetting, RegionalQuorum};
use crate::ring::NodeId;
use crate::{Code, Error};

/// Whether a change is made, or only tried on a copy of the config.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Execution {
    Decide,
    DryRun,
}

impl Execution {
    /// From the `dry_run` field of a request.
    pub fn from_dry_run(dry_run: bool) -> Self {
        if dry_run { Self::DryRun } else { Self::Decide }
    }
}

/// What came of removing a member.
pub struct Removal {
    pub config: Arc<ClusterConfig>,
    /// What may be lost by it.
    pub warnings: Vec<String>,
}

/// Makes one change of membership. Each method returns a config from after the change.
pub struct Membership<'a> {
    cluster: &'a Arc<Cluster>,
    execution: Execution,
}

impl<'a> Membership<'a> {
    pub fn new(cluster: &'a Arc<Cluster>, execution: Execution) -> Self {
        Self { cluster, execution }
    }

    /// Has a live member hand over its data and leave.
    pub async fn leave(&self, name: &str) -> Result<Arc<ClusterConfig>, Error> {
        let view = self.cluster.member()?;
        let node = view.find(name)?;
        if view.is_present(node) && !responds(self.cluster, &view, node).await {
            let advice = "start it first, or use `node remove` if it is gone for good";
            return Err(refused(format!(
                "{name} is down and cannot hand over its data; {advice}"
            )));
        }
        self.decide(Electorate::AllVoters, |config| config.leave(node))
            .await
    }

    /// Removes a dead member, unless that may lose writes.
    pub async fn remove(&self, name: &str) -> Result<Removal, Error> {
        let view = self.cluster.member()?;
        let node = view.find(name)?;
        self.check_dead(&view, node, name).await?;

        let no_majority = check_majority(&view, &view.voters())
            .err()
            .map(|error| error.detail);
        if let Some(obstacle) = no_majority.or_else(|| loss_without(&view, node)) {
            return Err(refused(format!(
                "{obstacle}; bring a node back, or use --force"
            )));
        }
        // Checked again in the edit, since another removal may be decided first.
        let edit = |config: &mut ClusterConfig| match loss_without(config, node) {
            Some(loss) => Err(refused(loss)),
            None => config.remove(node),
        };
        let config = self.decide(Electorate::AllVoters, edit).await?;
        Ok(Removal {
            config,
            warnings: Vec::new(),
        })
    }

    /// Removes a dead member, even if that may lose writes or no majority of the members is left.
    pub async fn remove_by_force(&self, name: &str) -> Result<Removal, Error> {
        let view = self.cluster.member()?;
        let node = view.find(name)?;
        let check_dead = self.check_dead(&view, node, name);
        join(check_dead, self.meet_survivors(&view)).await.0?;
        let view = self.cluster.member()?;

        let mut warnings = Vec::from_iter(loss_without(&view, node));
        let mut electorate = Electorate::AllVoters;
        if check_majority(&view, &view.voters()).is_err() {
            electorate = Electorate::Survivors;
            let down = view.names_of(
                view.voters()
                    .into_iter()
                    .filter(|&voter| !view.is_reachable(voter)),
            );
            warnings.push(format!(
                "this is decided without a majority: writes and changes that only {down} knew of may be lost"
            ));
        }

        let env = self.cluster.env();
        let edit = |config: &mut ClusterConfig| {
            if env.planted(Bug::RefuseLastSurvivors) {
                return config.remove(node);
            }
            config.remove_by_force(node)
        };
        let config = self.decide(electorate, edit).await?;
        if electorate == Electorate::Survivors {
            env.mark(Mark::RemovedWithoutMajority);
        }

        let is_in_state = |config: &ClusterConfig, node, state| {
            let member = config.members.get(&node);
            member.is_some_and(|member| member.state == state)
        };
        let kept = view.names_of(view.present().filter(|&node| {
            is_in_state(&view, node, MemberState::Leaving)
                && is_in_state(&config, node, MemberState::Active)
        }));
        if !kept.is_empty() {
            warnings.push(format!(
                "{kept} will not leave, since no other node is left"
            ));
        }
        let regions = |config: &ClusterConfig| {
            let all = config.latest_rings().by_region();
            Vec::from_iter(all.map(|(name, _)| name.to_owned()))
        };
        for region in regions(&view)
            .iter()
            .filter(|it| !regions(&config).contains(it))
        {
            warnings.push(format!(
                "the region {region} has no node left, so no namespace will have replicas there"
            ));
        }
        Ok(Removal { config, warnings })
    }

    /// Has this node's config replace the others of the same epoch. No vote is taken, since the
    /// voters refuse each other's calls.
    pub fn overrule_fork(&self) -> Result<Arc<ClusterConfig>, Error> {
        let view = self.cluster.member()?;
        if self.execution == Execution::DryRun {
            return Ok(view.config.clone());
        }
        let mut config = ClusterConfig::clone(&view);
        config.overrule_fork();
        let config = Arc::new(config);
        self.cluster.adopt(config.clone());
        self.cluster.greet_peers();
        Ok(config)
    }

    /// Gives an existing namespace the `n` or `regions` of the settings.
    pub async fn set_replicas(
        &self,
        name: &str,
        settings: &NamespaceSettings,
    ) -> Result<Arc<ClusterConfig>, Error> {
        let edit = |config: &mut ClusterConfig| {
            config.find_namespace(name)?;
            config.put_namespace(name, settings)
        };
        self.decide(Electorate::AllVoters, edit).await
    }

    /// Goes back to the ring from before the change that is under way.
    pub async fn abort(&self) -> Result<Arc<ClusterConfig>, Error> {
        self.decide(Electorate::AllVoters, ClusterConfig::abort)
            .await
    }

    pub(super) async fn decide(
        &self,
        electorate: Electorate,
        edit: impl Fn(&mut ClusterConfig) -> Result<(), Error>,
    ) -> Result<Arc<ClusterConfig>, Error> {
        match self.execution {
            Execution::DryRun => {
                let mut draft = ClusterConfig::clone(&self.cluster.member()?.config);
                edit(&mut draft)?;
                Ok(Arc::new(draft))
            }
            Execution::Decide => {
                let view = ConfigProposer::among(self.cluster, electorate)
                    .propose(edit)
                    .await?;
                Ok(view.config.clone())
            }
        }
    }

    /// Finds out who is left, and takes the newest of their configs. A forced config that was made
    /// from an older one would undo what a survivor knows to be decided.
    async fn meet_survivors(&self, view: &View) {
        let meet = async |peer| {
            if responds(self.cluster, view, peer).await {
                self.cluster.catch_up(view, peer).await;
            }
        };
        join_all(view.peers().map(meet)).await;
    }

    async fn check_dead(&self, view: &View, node: NodeId, name: &str) -> Result<(), Error> {
        if responds(self.cluster, view, node).await {
            return Err(refused(format!(
                "{name} is alive; use `node leave`, which hands over its data first"
            )));
        }
        Ok(())
    }
}

/// Describes the loss, if giving up on `node` would take a majority of its copies from some shard.
pub(super) fn loss_without(config: &ClusterConfig, node: NodeId) -> Option<String> {
    let is_lost = |replica: NodeId| replica == node || !config.is_present(replica);
    let loses_majority = |replicas: &[NodeId]| {
        let lost = replicas.iter().filter(|&&replica| is_lost(replica)).count();
        replicas.contains(&node) && 2 * lost > replicas.len()
    };
    let may_lose_writes = |namespace: &Namespace, replicas: &[NodeId]| {
        let writes_locally = namespace.w == QuorumSetting::Regional(RegionalQuorum::Local);
        loses_majority(replicas)
            || (writes_locally && config.by_region(replicas).any(loses_majority))
    };
    let at_risk = |namespace| {
        let shards = config.shards_of(namespace);
        shards
            .filter(|(_, it)| may_lose_writes(namespace, it.current))
            .count()
    };
    let count: usize = config.disk_namespaces().map(at_risk).sum();
    let name = config.name_of(node);
    (count > 0).then(|| format!("without {name}, {count} partitions lose a majority of their copies, and may lose writes"))
}

pub(super) fn refused(detail: impl Into<String>) -> Error {
    Error::new(Code::Refused, detail)
}
