//! Routes each call from a peer to the layer that answers it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::Core;
use crate::api::InFlight;
use crate::cluster::{CatchUp, Discovery, Phase, admit, vote};
use crate::protocol::MAX_TIMEOUT;
use crate::replica::serve;
use crate::transport::{
    Call, ConfigVersion, Hello, Inbox, JoinRequest, JoinResponse, PeerError, PeerRequest,
    PeerResponse, ReplicaRequest, Reply,
};
use crate::types::serve_forwarded_cas;

/// The network's hold on a node, which must not keep it alive.
pub(super) struct PeerHandler {
    core: Weak<Core>,
    /// The greeting of a node that is no more.
    farewell: Hello,
}

impl PeerHandler {
    pub fn new(core: &Arc<Core>) -> Self {
        Self {
            core: Arc::downgrade(core),
            farewell: core.cluster.hello(),
        }
    }
}

impl Inbox for PeerHandler {
    fn hello(&self) -> Hello {
        self.core
            .upgrade()
            .map_or_else(|| self.farewell.clone(), |core| core.cluster.hello())
    }

    fn call(self: Arc<Self>, from: Arc<Hello>, call: Call) -> BoxFuture<'static, Reply> {
        Box::pin(async move {
            let Some(core) = self.core.upgrade() else {
                return Reply {
                    config_version: ConfigVersion::default(),
                    outcome: Err(PeerError::Behind),
                };
            };
            let outcome = core.answer(&from, call).await;
            Reply {
                config_version: core.cluster.config_version(),
                outcome,
            }
        })
    }

    fn datagram(&self, from: &Hello, bytes: Bytes) {
        if let Some(core) = self.core.upgrade()
            && let Some(swim) = core.swim.get()
        {
            swim.receive(from, bytes);
        }
    }
}

impl Core {
    /// The rare answers are boxed, to keep small the future that every read and write needs.
    async fn answer(
        &self,
        from: &Hello,
        Call {
            config_version,
            fence,
            request,
        }: Call,
    ) -> Result<PeerResponse, PeerError> {
        let cluster = &self.cluster;
        // An epoch that leaves the ring alone need not hold up a request.
        let in_passing = match request {
            PeerRequest::Ping
            | PeerRequest::Probe { .. }
            | PeerRequest::Join(_)
            | PeerRequest::GetConfig => true,
            PeerRequest::Prepare(_)
            | PeerRequest::Accept { .. }
            | PeerRequest::Report
            | PeerRequest::Activity => false,
            PeerRequest::Write { .. }
            | PeerRequest::ForwardCas { .. }
            | PeerRequest::Replica(_) => {
                fence.ring_epoch <= self.replica.state().fence().ring_epoch
            }
        };
        let catch_up = if in_passing {
            CatchUp::InBackground
        } else {
            CatchUp::BeforeServing
        };
        let view = cluster.receive(from, config_version, catch_up).await;
        if view.is_ok() {
            self.replica.observe_gc_epoch(fence.gc_epoch);
        }
        match request {
            // Anyone who holds the secret may ask these.
            PeerRequest::Ping => Ok(PeerResponse::Done),
            PeerRequest::Probe { bootstrap_vote } => Ok(PeerResponse::Probed(if bootstrap_vote {
                Discovery::new(cluster).vote_for(from.node)
            } else {
                Discovery::new(cluster).status()
            })),
            PeerRequest::Join(join_request) => {
                Box::pin(self.handle_join(from, *join_request)).await
            }
            PeerRequest::GetConfig => Ok(PeerResponse::Config(cluster.member()?.config.clone())),

            PeerRequest::Prepare(ballot) => {
                view.map(|_| vote(cluster, config_version.epoch, ballot, Phase::Prepare))?
                    .await
            }
            PeerRequest::Accept { ballot, config } => {
                view.map(|_| vote(cluster, config_version.epoch, ballot, Phase::Accept(config)))?
                    .await
            }
            PeerRequest::Report => Ok(PeerResponse::Report(Box::new(self.repair.report(&*view?)))),
            PeerRequest::Activity => Ok(PeerResponse::Activity(Box::new(self.activity(&*view?)))),
            PeerRequest::Write { .. } | PeerRequest::ForwardCas { .. }
                if self.is_leaving.load(Relaxed) =>
            {
                Err(InFlight::refusal().into())
            }
            PeerRequest::Write {
                write,
                consistency,
                wait,
            } => {
                let deadline = cluster.env().now() + wait.min(MAX_TIMEOUT);
                let receipt = Box::pin(self.keyspace.coordinator().write_here(
                    view?,
                    &write,
                    consistency,
                    deadline,
                ))
                .await?;
                Ok(PeerResponse::Written(Box::new(receipt)))
            }
            PeerRequest::ForwardCas { request: job, wait } => {
                view?;
                Ok(PeerResponse::Decided(
                    Box::pin(serve_forwarded_cas(
                        &self.keyspace,
                        &job,
                        wait.min(MAX_TIMEOUT),
                    ))
                    .await?,
                ))
            }
            PeerRequest::Replica(request) => {
                if let ReplicaRequest::Groups(boot) = request {
                    self.repair.note_boot(from.node, boot);
                }
                serve(&self.replica, &*view?, from.node, fence, request).await
            }
        }
    }

    async fn handle_join(
        &self,
        from: &Hello,
        join_request: JoinRequest,
    ) -> Result<PeerResponse, PeerError> {
        let dry_run = join_request.dry_run;
        let config = admit(&self.cluster, from.node, join_request).await?;
        let stored_bytes = if dry_run {
            self.stored_bytes(&*self.cluster.member()?).await
        } else {
            0
        };
        // Read after the admission: no round that began without the joiner can end without it.
        Ok(PeerResponse::Admitted(JoinResponse {
            config,
            gc_epoch: self.replica.gc_epoch(),
            stored_bytes,
        }))
    }
}
