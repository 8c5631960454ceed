//! Calling members, one or several at a time.
//!
//! Every call and reply is also news: it shows that its sender is up, and which config it has.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tokio::time::timeout;

use super::bundle::add_to_bundle;
use super::link::Link;
use super::local::Cluster;
use super::view::View;
use crate::env::Mark;
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::transport::{
    Call, ConfigVersion, Fence, Hello, PeerError, PeerRequest, PeerResponse, Reply, Target,
};
use crate::{Code, Error};

/// Long enough for a connection to be made.
pub(super) const PING_WAIT: Duration = Duration::from_secs(3);
const FETCH_WAIT: Duration = Duration::from_secs(1);

/// Why a call brought no response.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Net(#[from] NetError),
    #[error(transparent)]
    Refused(#[from] PeerError),
}

impl Failure {
    /// The response was of the wrong kind for the request.
    pub fn garbled() -> Self {
        NetError::Lost("its answer does not fit the question".into()).into()
    }

    pub fn down() -> Self {
        down().into()
    }

    pub fn rebuilding() -> Self {
        PeerError::Rejected(Error::new(Code::Unavailable, "its copy is being rebuilt")).into()
    }

    fn late() -> Self {
        NetError::Lost("it did not answer in time".into()).into()
    }
}

/// When to fetch the config of a caller that is ahead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CatchUp {
    BeforeServing,
    /// For a call that can be served as well with the older config.
    InBackground,
    /// For a read or a write. The newer config may have raised the level, and the caller then relies on
    /// what replicas do only at level 2.
    BeforeServingAtFirstLevel,
}

/// Calls that are under way. Dropping them takes none back.
#[derive(Default)]
pub struct Calls(SmallVec<[OpenCall; 3]>);

struct OpenCall {
    node: NodeId,
    /// `None` for this node itself, and for a node that is no member.
    link: Option<Arc<Link>>,
    reply: PendingReply,
}

type PendingReply = BoxFuture<'static, Result<Reply, NetError>>;

impl Calls {
    /// A call to a member that is gone or unreachable fails at once.
    pub fn send(&mut self, cluster: &Cluster, view: &View, node: NodeId, call: &Call) {
        self.send_and(cluster, view, node, call, |reply| reply);
    }

    /// As [`Self::send`], with something done to the reply.
    #[inline]
    pub(super) fn send_and(
        &mut self,
        cluster: &Cluster,
        view: &View,
        node: NodeId,
        call: &Call,
        then: impl FnOnce(PendingReply) -> PendingReply,
    ) {
        let link = view.link(node).cloned();
        let target = link
            .as_ref()
            .and_then(|link| link.begin_call(cluster.env().now(), &call.request));
        let reply = match target {
            Some(target) => add_to_bundle(&target, call)
                .unwrap_or_else(|| cluster.network().call(&target, call)),
            None => std::future::ready(Err(down())).boxed(),
        };
        let reply = then(reply);
        self.0.push(OpenCall { node, link, reply });
    }

    /// Puts among the others a response that does not come from its node's link, such as this node's own.
    pub fn add_own(
        &mut self,
        node: NodeId,
        own: impl Future<Output = Result<PeerResponse, PeerError>> + Send + 'static,
    ) {
        let reply = own.map(|outcome| {
            Ok(Reply {
                config_version: ConfigVersion::default(),
                outcome,
            })
        });
        self.0.push(OpenCall {
            node,
            link: None,
            reply: reply.boxed(),
        });
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The nodes that have yet to reply.
    pub fn awaited(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().map(|call| call.node)
    }

    /// The round trip to the farthest of them.
    pub fn longest_round_trip(&self) -> Duration {
        let links = self.0.iter().filter_map(|call| call.link.as_ref());
        links
            .map(|link| link.round_trip())
            .max()
            .unwrap_or_default()
    }

    /// The next outcome, or `None` when all are in. It has no deadline, and is safe to cancel.
    pub async fn next(
        &mut self,
        cluster: &Cluster,
    ) -> Option<(NodeId, Result<PeerResponse, Failure>)> {
        if self.is_empty() {
            return None;
        }
        let (call, reply) = poll_fn(|context| self.poll_any(context)).await;
        if let Some(link) = &call.link {
            learn_liveness(cluster, link, &reply);
            learn_config_version(cluster, &reply, || link.target());
        }
        Some((call.node, outcome(reply)))
    }

    /// Polls in the order of sending, so that a simulated run can be repeated.
    fn poll_any(&mut self, context: &mut Context) -> Poll<(OpenCall, Result<Reply, NetError>)> {
        for index in 0..self.0.len() {
            if let Poll::Ready(reply) = self.0[index].reply.poll_unpin(context) {
                return Poll::Ready((self.0.remove(index), reply));
            }
        }
        Poll::Pending
    }
}

impl Cluster {
    /// Calls one member.
    pub async fn ask(
        &self,
        view: &View,
        node: NodeId,
        fence: Fence,
        request: PeerRequest,
        wait: Duration,
    ) -> Result<PeerResponse, Failure> {
        let mut calls = Calls::default();
        calls.send(self, view, node, &view.call(fence, request));
        match timeout(wait, calls.next(self)).await {
            Ok(Some((_, outcome))) => outcome,
            Ok(None) | Err(_) => Err(Failure::late()),
        }
    }

    /// Pings a peer in the background. Each then knows the other's address and config version.
    pub fn ping(self: &Arc<Self>, view: &Arc<View>, peer: NodeId) {
        let cluster = self.clone();
        let view = view.clone();
        self.env().spawn(async move {
            responds(&cluster, &view, peer).await;
        });
    }

    /// Pings every peer.
    pub fn greet_peers(self: &Arc<Self>) {
        if let Some(view) = self.view() {
            for peer in view.peers() {
                self.ping(&view, peer);
            }
        }
    }

    /// Learns what it can from an incoming call, and gives the view with which to serve it.
    pub async fn receive(
        &self,
        from: &Hello,
        theirs: ConfigVersion,
        catch_up: CatchUp,
    ) -> Result<Arc<View>, PeerError> {
        let mut view = self.view().ok_or(PeerError::Behind)?;
        // A lone founder is called by members only if its disk is from before they joined.
        let may_be_outgrown = || theirs.epoch > 0 && view.is_founder_alone();
        if theirs != view.config_version && (theirs.epoch > view.epoch || may_be_outgrown()) {
            let caller = Target {
                node: Some(from.node),
                address: from.address.clone(),
            };
            let must_wait = match catch_up {
                CatchUp::BeforeServing => true,
                CatchUp::InBackground => false,
                CatchUp::BeforeServingAtFirstLevel => view.level.is_first(),
            };
            if must_wait {
                fetch_config(self, &caller).await;
                view = self
                    .view()
                    .filter(|view| view.epoch >= theirs.epoch)
                    .ok_or(PeerError::Behind)?;
            } else {
                fetch_config_soon(self, caller);
            }
        }

        if theirs.epoch == view.epoch && theirs != view.config_version {
            view.note_fork(from.node);
            return Err(PeerError::Forked);
        }
        let link = view.link(from.node).ok_or(PeerError::UnknownCaller)?;
        link.called_from(&from.address);
        Ok(view)
    }

    /// Makes sure that this node's config is no older than the peer's, if the peer answers.
    pub async fn catch_up(&self, view: &View, peer: NodeId) {
        if peer != self.me()
            && let Some(address) = view.address_of(peer)
        {
            fetch_config(
                self,
                &Target {
                    node: Some(peer),
                    address,
                },
            )
            .await;
        }
    }
}

/// Whether a member answers a ping now. What its link says may be seconds old.
pub(super) async fn responds(cluster: &Cluster, view: &View, node: NodeId) -> bool {
    if node == view.me {
        return true;
    }
    let Some(link) = view.link(node) else {
        return false;
    };
    let stops = link.stops();
    let ping = cluster.ask(view, node, Fence::default(), PeerRequest::Ping, PING_WAIT);
    ping.await.inspect(|_| link.mark_running(stops)).is_ok()
}

/// Calls an address at which there may be no member.
pub(super) async fn ask_at(
    cluster: &Cluster,
    target: &Target,
    request: PeerRequest,
    wait: Duration,
) -> Result<PeerResponse, Failure> {
    let call = Call {
        config_version: cluster.config_version(),
        fence: Fence::default(),
        request,
    };
    let reply = timeout(wait, cluster.network().call(target, &call)).await;
    let reply = reply.map_err(|_| Failure::late())?;
    learn_config_version(cluster, &reply, || target.clone());
    outcome(reply)
}

pub(super) async fn fetch_config(cluster: &Cluster, from: &Target) {
    // Boxed, so that the futures of the requests that seldom need this stay small.
    let fetch = Box::pin(ask_at(cluster, from, PeerRequest::GetConfig, FETCH_WAIT));
    if let Ok(PeerResponse::Config(config)) = fetch.await {
        cluster.env().mark(Mark::ConfigFetched);
        cluster.adopt(config);
    }
}

fn fetch_config_soon(cluster: &Cluster, from: Target) {
    let newer = cluster.newer_config();
    *newer.holder.lock() = Some(from);
    newer.notifier.notify();
}

fn learn_liveness(cluster: &Cluster, link: &Link, reply: &Result<Reply, NetError>) {
    match reply {
        Ok(_) => {
            let was_unreachable = link.answered();
            if was_unreachable {
                tracing::info!(address = &*link.address(), "a peer answers again");
                cluster.env().mark(Mark::PeerReachableAgain);
                cluster.notifier().notify();
            }
        }
        Err(NetError::HandshakeMismatch(reason)) => {
            let is_news = link.mark_mismatched(reason);
            if is_news {
                tracing::warn!(reason, "a member's address leads to somebody else");
            }
        }
        Err(_) => {}
    }
}

fn learn_config_version(
    cluster: &Cluster,
    reply: &Result<Reply, NetError>,
    sender: impl FnOnce() -> Target,
) {
    let Ok(reply) = reply else { return };
    let own_epoch = cluster.config_version().epoch;
    let is_member = own_epoch > 0;
    if is_member && own_epoch < reply.config_version.epoch {
        fetch_config_soon(cluster, sender());
    }
}

fn outcome(reply: Result<Reply, NetError>) -> Result<PeerResponse, Failure> {
    Ok(reply?.outcome?)
}

fn down() -> NetError {
    NetError::NotSent("it is down".into())
}
