//! How a node enters a cluster: by founding one, or by joining one.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;

use super::startup::Formation;
use crate::cluster::{Arrival, Cluster, Discovery, Execution};
use crate::config::{ClusterConfig, Level, Member, MemberState};
use crate::repair::Repair;
use crate::replica::Replica;
use crate::ring::ClusterId;
use crate::storage::DiskError;
use crate::transport::{JoinRequest, JoinResponse};
use crate::{Code, Error};

/// How long `ringkv node join` waits for the node to be admitted. The node itself never gives up.
const JOIN_TIMEOUT: Duration = Duration::from_secs(25);

/// Makes this node a member of a cluster.
pub(super) struct Joiner {
    cluster: Arc<Cluster>,
    replica: Arc<Replica>,
    repair: Arc<Repair>,
    /// Why the join was refused for good.
    refusal: OnceLock<String>,
}

impl Joiner {
    pub fn new(cluster: &Arc<Cluster>, replica: &Arc<Replica>, repair: &Arc<Repair>) -> Arc<Self> {
        Arc::new(Self {
            cluster: cluster.clone(),
            replica: replica.clone(),
            repair: repair.clone(),
            refusal: OnceLock::new(),
        })
    }

    /// Why the join was refused for good, if it was. The node cannot go on then.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.get().map(String::as_str)
    }

    /// Runs when the node starts. A member greets its peers. An empty node founds a cluster if it
    /// has no seeds, and otherwise asks them in the background to admit it as `member`.
    pub async fn start(
        self: &Arc<Self>,
        member: Member,
        formation: Formation,
    ) -> Result<(), DiskError> {
        if self.cluster.view().is_some() {
            self.cluster.greet_peers();
        } else if self.cluster.join_state().seeds().is_empty() {
            let level = self.cluster.release().founding_level();
            self.found_cluster(member, &formation, level).await?;
        } else {
            let task = self.clone().join_or_found(member, formation);
            self.cluster.env().spawn(task);
        }
        Ok(())
    }

    /// Has this node, which must be an empty cluster of one, join the cluster of `seed`.
    ///
    /// The work runs in a task of its own, so that a client who hangs up cannot leave it half done.
    pub async fn switch_cluster(
        self: &Arc<Self>,
        seed: String,
        execution: Execution,
    ) -> Result<JoinResponse, Error> {
        let (sender, receiver) = oneshot::channel();
        let joiner = self.clone();
        self.cluster.env().spawn(async move {
            let _ = sender.send(joiner.run_switch(seed, execution).await);
        });
        receiver
            .await
            .map_err(|_| Error::new(Code::Unavailable, "the node is stopping").maybe_applied())?
    }

    fn discovery(&self) -> Discovery<'_> {
        Discovery::new(&self.cluster)
    }

    async fn found_cluster(
        &self,
        founder: Member,
        formation: &Formation,
        level: Level,
    ) -> Result<(), DiskError> {
        let id = ClusterId(self.cluster.env().random());
        let mut config = ClusterConfig::bootstrap(
            id,
            self.cluster.me(),
            founder,
            formation.partitions,
            formation.replicas,
        );
        config.expected_nodes = formation
            .bootstrap_expect
            .filter(|&nodes| nodes > 1)
            .unwrap_or(0);
        config.level = level;
        for default in config.namespaces.values_mut() {
            default.transactions = formation.transactions;
        }

        tracing::info!(cluster = %id, "founding a cluster");
        self.cluster.enter(Arc::new(config)).await
    }

    /// Asks the seeds until one admits this node, or the bootstrap vote makes it the founder.
    async fn join_or_found(self: Arc<Self>, member: Member, formation: Formation) {
        let request = JoinRequest {
            member: member.clone(),
            replace: formation.replace.clone(),
            dry_run: false,
        };
        let arrival = self
            .discovery()
            .seek(&request, formation.bootstrap_expect)
            .await;
        match arrival {
            Ok(Arrival::Founder(level)) if level.is_first() && member.region.is_some() => {
                let detail =
                    "--region needs level 2, and some of the founding nodes cannot use that";
                self.finish_join(Err(Error::new(Code::Refused, detail)))
                    .await;
            }
            // If the disk fails here, the config stays staged and is written later.
            Ok(Arrival::Founder(level)) => _ = self.found_cluster(member, &formation, level).await,
            arrival => self.finish_join(arrival).await,
        }
    }

    /// Enters the cluster that has admitted this node, or records why it refused.
    async fn finish_join(&self, arrival: Result<Arrival, Error>) {
        match arrival {
            Ok(Arrival::Admitted(response)) => {
                self.replica.state().begin_at(response.gc_epoch);
                let _ = self.cluster.enter(response.config).await;
                self.cluster.greet_peers();
            }
            Ok(Arrival::Founder(_)) => {}
            Err(error) => {
                let reason = format!("cannot join the cluster: {error}");
                let _ = self.refusal.set(reason);
                self.cluster.notifier().notify();
            }
        }
    }

    /// The node gives up its own cluster only once the other has agreed to a dry run. This future
    /// must run to its end, or the node is left in neither cluster.
    async fn run_switch(
        self: Arc<Self>,
        seed: String,
        execution: Execution,
    ) -> Result<JoinResponse, Error> {
        self.check_empty()?;

        let old_view = self.cluster.step_out()?;
        let seeds = vec![seed];
        let mut request = JoinRequest {
            member: Member {
                state: MemberState::Joining { replaces: None },
                address: self.cluster.address().clone(),
                ..old_view.members[&old_view.me].clone()
            },
            replace: None,
            dry_run: true,
        };
        let planned = match self.try_join(&seeds, &request).await {
            Ok(planned) if execution == Execution::Decide => planned,
            outcome => {
                self.cluster.step_back(old_view);
                return outcome;
            }
        };

        // A write may have arrived since the first check, so this checks again under the locks.
        if !self.replica.start_afresh(|| self.cluster.forget(seeds)) {
            self.cluster.step_back(old_view);
            return Err(not_empty());
        }
        self.repair.reset();

        request.dry_run = false;
        let config = self.join_in_background(request).await?;
        Ok(JoinResponse { config, ..planned })
    }

    /// Refuses a cluster of one that holds data. A larger cluster is refused later, for its size.
    fn check_empty(&self) -> Result<(), Error> {
        let view = self.cluster.member()?;
        let Some(stats) = self.repair.report(&view).stats else {
            let detail = "this node is still reading its disk";
            return Err(Error::new(Code::Unavailable, detail));
        };
        if view.members.len() == 1 && stats.records > stats.tombstones + stats.floors {
            return Err(not_empty());
        }
        Ok(())
    }

    async fn try_join(
        &self,
        seeds: &[String],
        request: &JoinRequest,
    ) -> Result<JoinResponse, Error> {
        match self.discovery().try_seeds(seeds, request, None).await? {
            Arrival::Admitted(response) => Ok(response),
            Arrival::Founder(_) => Err(Error::new(Code::Unavailable, "the seed is in no cluster")),
        }
    }

    /// Starts a task that asks until this node is admitted, and waits a while for the new config.
    async fn join_in_background(
        self: &Arc<Self>,
        request: JoinRequest,
    ) -> Result<Arc<ClusterConfig>, Error> {
        let (sender, finished) = oneshot::channel();
        let joiner = self.clone();
        self.cluster.env().spawn(async move {
            // The old cluster must be forgotten on disk before the new one counts on this node.
            while joiner.replica.store().sync_metadata().await.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            let arrival = joiner.discovery().seek(&request, None).await;
            joiner.finish_join(arrival).await;
            let _ = sender.send(());
        });
        let _ = tokio::time::timeout(JOIN_TIMEOUT, finished).await;

        if let Some(reason) = self.refusal() {
            return Err(Error::new(Code::Refused, reason).maybe_applied());
        }
        let view = self.cluster.member().map_err(Error::maybe_applied)?;
        Ok(view.config.clone())
    }
}

fn not_empty() -> Error {
    Error::new(
        Code::Refused,
        "this node holds data, which a join would lose; only an empty node can join",
    )
}
