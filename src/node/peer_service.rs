//! Routes each call from a peer to the layer that answers it.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::clocks::Timekeeper;
use super::insight::Insights;
use super::membership::estimate_stored_bytes;
use crate::cluster::{
    CatchUp, Cluster, Discovery, Phase, Swim, admit, answer_farewell, answer_ping, dismiss,
    is_outdated, take_rotation_step, vote, watch_peers, welcome_back,
};
use crate::env::InFlight;
use crate::protocol::MAX_TIMEOUT;
use crate::repair::Repair;
use crate::replica::{self, Replica};
use crate::ring::NodeId;
use crate::transport::{
    Call, ConfigVersion, Hello, Inbox, JoinRequest, JoinResponse, Network, PeerError, PeerRequest,
    PeerResponse, ReplicaRequest, Reply,
};
use crate::types::{Keyspace, serve_forwarded_cas, serve_forwarded_transaction};
use crate::{Code, Error};

/// Answers the calls and the gossip of other nodes.
pub(super) struct PeerService {
    cluster: Arc<Cluster>,
    replica: Arc<Replica>,
    repair: Arc<Repair>,
    keyspace: Arc<Keyspace>,
    insights: Arc<Insights>,
    timekeeper: Arc<Timekeeper>,
    /// The failure detector, from [`PeerService::start`] on.
    swim: OnceLock<Arc<Swim>>,
}

impl PeerService {
    pub fn new(
        cluster: &Arc<Cluster>,
        replica: &Arc<Replica>,
        repair: &Arc<Repair>,
        keyspace: &Arc<Keyspace>,
        insights: &Arc<Insights>,
        timekeeper: &Arc<Timekeeper>,
    ) -> Arc<Self> {
        Arc::new(Self {
            cluster: cluster.clone(),
            replica: replica.clone(),
            repair: repair.clone(),
            keyspace: keyspace.clone(),
            insights: insights.clone(),
            timekeeper: timekeeper.clone(),
            swim: OnceLock::new(),
        })
    }

    /// Begins to answer peers, and starts the failure detector.
    pub fn start(self: &Arc<Self>, network: &dyn Network) {
        network.listen(Arc::new(PeerHandler {
            service: Arc::downgrade(self),
            last_hello: self.cluster.hello(),
        }));
        let _ = self.swim.set(watch_peers(&self.cluster));
    }

    /// Gossips that this node stops, so that its peers need not find out by timeouts.
    pub fn announce_stop(&self) {
        if let Some(swim) = self.swim.get() {
            swim.leave();
        }
    }

    /// The rare answers are boxed, to keep small the future that every read and write needs.
    async fn answer(&self, from: &Hello, call: Call) -> Result<PeerResponse, PeerError> {
        let cluster = &self.cluster;
        if is_outdated(cluster, from) {
            return dismiss(cluster, from, &call.request);
        }
        let catch_up = self.when_to_catch_up(&call);
        let Call {
            config_version,
            fence,
            request,
        } = call;

        // This is an error unless the caller is a fellow member.
        let view = cluster.receive(from, config_version, catch_up).await;
        if view.is_ok() {
            self.replica.observe_gc_epoch(fence.gc_epoch);
        }

        match request {
            // Anyone who holds the secret may ask these.
            PeerRequest::Ping if cluster.forwarded().is_closed() => Err(InFlight::refusal().into()),
            PeerRequest::Ping => {
                if let Ok(view) = view
                    && view.has_stopped(from.node)
                {
                    let welcome = welcome_back(cluster.clone(), view, from.node);
                    cluster.env().spawn(welcome);
                }
                Ok(answer_ping(cluster, from))
            }
            PeerRequest::Probe { bootstrap_vote } => {
                let discovery = Discovery::new(cluster);
                let status = if bootstrap_vote {
                    discovery.vote_for(from.node)
                } else {
                    discovery.status()
                };
                Ok(PeerResponse::Probed(status))
            }
            PeerRequest::Join(request) => Box::pin(self.handle_join(from, *request)).await,
            PeerRequest::GetConfig => Ok(PeerResponse::Config(cluster.member()?.config.clone())),

            // Only members may ask the rest.
            PeerRequest::Prepare(ballot) => {
                view?;
                vote(cluster, config_version.epoch, ballot, Phase::Prepare).await
            }
            PeerRequest::Accept { ballot, config } => {
                view?;
                vote(cluster, config_version.epoch, ballot, Phase::Accept(config)).await
            }
            PeerRequest::Report => {
                let report = self.repair.report(&*view?);
                Ok(PeerResponse::Report(Box::new(report)))
            }
            PeerRequest::Activity => {
                let activity = self.insights.local_activity(&*view?);
                Ok(PeerResponse::Activity(Box::new(activity)))
            }
            PeerRequest::TakeBack(shards) => {
                view?;
                self.repair.take_back(shards);
                Ok(PeerResponse::Done)
            }
            PeerRequest::Rotate(step, rotation) => {
                view?;
                Box::pin(take_rotation_step(cluster, step, *rotation)).await?;
                Ok(PeerResponse::Done)
            }
            PeerRequest::Farewell => {
                Ok(Box::pin(answer_farewell(cluster, &*view?, from.node)).await)
            }
            PeerRequest::Write {
                write,
                consistency,
                wait,
            } => {
                let _under_way = cluster.forwarded().admit()?;
                let deadline = cluster.env().now() + wait.min(MAX_TIMEOUT);
                if !cluster.env().knows_time() {
                    Box::pin(self.timekeeper.try_to_learn_time(wait)).await;
                }
                let coordinator = self.keyspace.coordinator();
                let receipt =
                    Box::pin(coordinator.write_here(view?, &write, consistency, deadline)).await?;
                Ok(PeerResponse::Written(Box::new(receipt)))
            }
            PeerRequest::ForwardTransaction { job, wait } => {
                view?;
                let _under_way = self.admit_forwarded_cas()?;
                let wait = self.try_to_learn_time(wait).await;
                let verdict = Box::pin(serve_forwarded_transaction(&self.keyspace, &job, wait));
                Ok(PeerResponse::Decided(verdict.await?))
            }
            PeerRequest::ForwardCas { request, wait } => {
                view?;
                let _under_way = self.admit_forwarded_cas()?;
                let wait = self.try_to_learn_time(wait).await;
                let decision =
                    Box::pin(serve_forwarded_cas(&self.keyspace, &request, wait)).await?;
                Ok(PeerResponse::Decided(decision))
            }
            PeerRequest::Replica(request) => {
                let view = view?;
                if let ReplicaRequest::Groups(boot) = request {
                    self.repair.observe_boot(from.node, boot);
                    // The caller is ready once it has compared its data, and then the next node may
                    // be stopped. By then this one must count on the caller again.
                    Box::pin(welcome_back(cluster.clone(), view.clone(), from.node)).await;
                }
                replica::serve(&self.replica, &view, from.node, fence, request).await
            }
            PeerRequest::Wait(request) => {
                view?;
                let coordinator = self.keyspace.coordinator();
                Ok(PeerResponse::Wait(
                    coordinator.serve_wait(from.node, request),
                ))
            }
            PeerRequest::IndexBuilds(namespace) => {
                let builds = self.replica.index_builds(&*view?, namespace);
                Ok(PeerResponse::IndexBuilds(builds))
            }
            PeerRequest::ReadLog(request) => {
                view?;
                let page = Box::pin(self.replica.records().read_change_log(*request)).await?;
                Ok(PeerResponse::Log(page.map(Box::new)))
            }
            PeerRequest::Channels(request) => {
                view?;
                let channels = self.keyspace.channels();
                Ok(PeerResponse::Channels(channels.serve(from.node, request)))
            }
            PeerRequest::Relay(relayed) => {
                let (request, neighbours) = *relayed;
                let coordinator = self.keyspace.coordinator();
                Ok(Box::pin(coordinator.relay(view?, fence, request, neighbours)).await)
            }
            PeerRequest::Several(requests) => {
                let view = view?;
                let outcomes =
                    replica::serve_several(&self.replica, &view, from.node, fence, requests);
                Ok(PeerResponse::Several(Box::pin(outcomes).await))
            }
        }
    }

    /// Returns how much of the caller's time is left.
    async fn try_to_learn_time(&self, wait: Duration) -> Duration {
        let wait = wait.min(MAX_TIMEOUT);
        if self.cluster.env().knows_time() {
            return wait;
        }
        Box::pin(self.timekeeper.try_to_learn_time(wait)).await
    }

    /// A leaver that is out of the ring may be dropped at any time, and could then finish no round.
    fn admit_forwarded_cas(&self) -> Result<TaskTrackerToken, Error> {
        // Counted before the view is read, so that a report either shows the request or is made
        // from a view by which it is refused.
        let token = self.cluster.forwarded().admit()?;
        match self.cluster.view() {
            Some(view) if view.ring.contains(view.me) => Ok(token),
            _ => Err(Error::new(Code::Unavailable, "the node is not in the ring")),
        }
    }

    /// When to fetch the caller's config, if it is newer than this node's.
    fn when_to_catch_up(&self, call: &Call) -> CatchUp {
        match call.request {
            PeerRequest::Ping
            | PeerRequest::Probe { .. }
            | PeerRequest::Join(_)
            | PeerRequest::Farewell
            | PeerRequest::Rotate(..)
            | PeerRequest::Wait(_)
            | PeerRequest::Channels(_)
            | PeerRequest::GetConfig => CatchUp::InBackground,
            PeerRequest::Prepare(_)
            | PeerRequest::Accept { .. }
            | PeerRequest::Report
            | PeerRequest::TakeBack(_)
            | PeerRequest::ReadLog(_)
            | PeerRequest::IndexBuilds(_)
            | PeerRequest::Replica(ReplicaRequest::ReadIndex(_))
            | PeerRequest::Activity => CatchUp::BeforeServing,
            // A config that leaves the ring alone need not hold up a read or a write.
            PeerRequest::Write { .. }
            | PeerRequest::ForwardCas { .. }
            | PeerRequest::ForwardTransaction { .. }
            | PeerRequest::Several(_)
            | PeerRequest::Relay(_)
            | PeerRequest::Replica(_) => {
                if call.fence.ring_epoch <= self.replica.state().fence().ring_epoch {
                    CatchUp::BeforeServingAtFirstLevel
                } else {
                    CatchUp::BeforeServing
                }
            }
        }
    }

    async fn handle_join(
        &self,
        from: &Hello,
        request: JoinRequest,
    ) -> Result<PeerResponse, PeerError> {
        let dry_run = request.dry_run;
        let config = admit(&self.cluster, from, request).await?;
        let stored_bytes = if dry_run {
            estimate_stored_bytes(&self.repair, &*self.cluster.member()?).await
        } else {
            0
        };

        // The GC epoch is read after the admission. From then on the cluster needs the joiner to
        // advance, so the joiner cannot fall so far behind that it takes its disk for a restored
        // one.
        Ok(PeerResponse::Admitted(JoinResponse {
            config,
            gc_epoch: self.replica.gc_epoch(),
            stored_bytes,
        }))
    }
}

/// The network's handle on the service. It is weak, since the service in turn holds the network.
struct PeerHandler {
    service: Weak<PeerService>,
    /// The greeting to give once the node has been dropped.
    last_hello: Hello,
}

impl Inbox for PeerHandler {
    fn hello(&self) -> Hello {
        match self.service.upgrade() {
            Some(service) => service.cluster.hello(),
            None => self.last_hello.clone(),
        }
    }

    fn call(self: Arc<Self>, from: Arc<Hello>, call: Call) -> BoxFuture<'static, Reply> {
        Box::pin(async move {
            let Some(service) = self.service.upgrade() else {
                return Reply {
                    config_version: ConfigVersion::default(),
                    outcome: Err(PeerError::Behind),
                };
            };
            let outcome = service.answer(&from, call).await;
            Reply {
                config_version: service.cluster.config_version(),
                outcome,
            }
        })
    }

    fn met(&self, peer: &Hello, socket: SocketAddr) {
        if let Some(service) = self.service.upgrade()
            && let Some(view) = service.cluster.view()
        {
            service.cluster.sockets().record(&view, peer, socket);
        }
    }

    fn last_met_at(&self, peer: NodeId) -> Option<SocketAddr> {
        self.service.upgrade()?.cluster.sockets().of(peer)
    }

    fn datagram(&self, from: &Hello, bytes: Bytes) {
        if let Some(service) = self.service.upgrade()
            && !is_outdated(&service.cluster, from)
            && let Some(swim) = service.swim.get()
        {
            swim.receive(from, bytes);
        }
    }
}
