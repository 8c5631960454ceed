//! How an empty node comes to be a member.

use std::sync::Arc;
use std::time::Duration;

use super::{Core, Formation};
use crate::cluster::{Arrival, Discovery};
use crate::config::{ClusterConfig, Member, MemberState};
use crate::ring::ClusterId;
use crate::storage::DiskError;
use crate::transport::{JoinRequest, JoinResponse};
use crate::{Code, Error};

/// How long `node join` waits to be admitted. The node itself never gives up.
const JOIN_WAIT: Duration = Duration::from_secs(25);

impl Core {
    pub(super) async fn found(
        &self,
        founder: Member,
        formation: &Formation,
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
        tracing::info!(cluster = %id, "founding a cluster");
        self.cluster.enter(Arc::new(config)).await
    }

    pub(super) async fn seek(self: Arc<Self>, member: Member, formation: Formation) {
        let join_request = JoinRequest {
            member: member.clone(),
            replace: formation.replace.clone(),
            dry_run: false,
        };
        match Discovery::new(&self.cluster)
            .seek(&join_request, formation.bootstrap_expect)
            .await
        {
            // If the disk fails now, the config stays staged and is written later.
            Ok(Arrival::Founder) => _ = self.found(member, &formation).await,
            arrival => self.arrive(arrival).await,
        }
    }

    async fn arrive(&self, arrival: Result<Arrival, Error>) {
        match arrival {
            Ok(Arrival::Admitted(JoinResponse {
                config, gc_epoch, ..
            })) => {
                self.replica.state().begin_at(gc_epoch);
                let _ = self.cluster.enter(config).await;
                self.cluster.greet_peers();
            }
            Ok(Arrival::Founder) => {}
            Err(error) => {
                let _ = self
                    .refusal
                    .set(format!("cannot join the cluster: {error}"));
                self.cluster.notifier().notify();
            }
        }
    }

    /// Has this empty cluster of one join another. It gives itself up only once the other has agreed to
    /// a dry run. The future must be run to its end.
    pub(super) async fn join(
        self: Arc<Self>,
        seed: String,
        dry_run: bool,
    ) -> Result<JoinResponse, Error> {
        let not_empty = || {
            Error::new(
                Code::Refused,
                "this node holds data, which a join would lose; only an empty node can join",
            )
        };
        let view = self.cluster.member()?;
        let stats = self.repair.report(&view).stats;
        let stats = stats
            .ok_or_else(|| Error::new(Code::Unavailable, "this node is still reading its disk"))?;
        if view.members.len() == 1 && stats.records > stats.tombstones + stats.floors {
            return Err(not_empty());
        }
        let view = self.cluster.step_out()?;
        let member = Member {
            state: MemberState::Joining { replaces: None },
            address: self.cluster.address().clone(),
            ..view.members[&view.me].clone()
        };
        let (seeds, mut join_request) = (
            vec![seed],
            JoinRequest {
                member,
                replace: None,
                dry_run: true,
            },
        );
        let rehearsal = match Discovery::new(&self.cluster)
            .try_seeds(&seeds, &join_request, None)
            .await
        {
            Ok(Arrival::Admitted(admission)) => Ok(admission),
            Ok(Arrival::Founder) => Err(Error::new(Code::Unavailable, "the seed is in no cluster")),
            Err(error) => Err(error),
        };
        if dry_run
            || rehearsal.is_err()
            || !self.replica.start_afresh(|| self.cluster.forget(seeds))
        {
            self.cluster.step_back(view);
            return rehearsal.and_then(|admission| {
                if dry_run {
                    Ok(admission)
                } else {
                    Err(not_empty())
                }
            });
        }
        self.repair.forget();
        join_request.dry_run = false;
        let (core, (done, joined)) = (self.clone(), tokio::sync::oneshot::channel());
        self.cluster.env().spawn(async move {
            // The old cluster must be forgotten on disk before the new one counts on this node.
            while core.replica.store().sync_metadata().await.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            core.arrive(
                Discovery::new(&core.cluster)
                    .seek(&join_request, None)
                    .await,
            )
            .await;
            let _ = done.send(());
        });
        let _ = tokio::time::timeout(JOIN_WAIT, joined).await;
        if let Some(reason) = self.refusal.get() {
            return Err(Error::new(Code::Refused, reason).maybe_applied());
        }
        let config = self
            .cluster
            .member()
            .map_err(Error::maybe_applied)?
            .config
            .clone();
        Ok(JoinResponse {
            config,
            ..rehearsal?
        })
    }
}
