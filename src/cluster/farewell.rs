//! Stopping a node without failing a request at any other.
//!
//! Most calls to a node that has gone do no harm, since the other replicas make the quorum. A
//! *forwarded* request does: if its reply is lost, the sender cannot know whether it was applied,
//! and must not send it elsewhere. So none may be open when the connections close.
//!
//! 1. The stopping node refuses forwarded requests, and finishes those that it has taken. A refusal
//!    says that nothing changed, so the sender turns to the next replica.
//! 2. It bids every peer *farewell*. The peer forwards nothing more to it, and replies once all that
//!    it had forwarded is answered. That covers the requests and replies that were in flight.
//! 3. It goes on serving as a replica until it closes.
//!
//! A stopping node refuses pings too. So a peer that has a ping answered knows that a new process
//! runs, and that its connection leads there. Only then does it forward to the node again.
//!
//! Level 1 has no farewell. There a peer learns of the stop from its first refusal.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::time::sleep;

use super::calls::{Failure, responds};
use super::local::Cluster;
use super::view::View;
use crate::env::{InFlight, Mark};
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::transport::{Fence, PeerError, PeerRequest, PeerResponse};

/// How long a farewell waits for the peer's forwarded requests. A peer that is silent is given up
/// sooner, when it becomes unreachable.
const FAREWELL_WAIT: Duration = Duration::from_secs(10);
/// How long a node that can bid no farewell goes on refusing, so that busy peers notice.
const NOTICE: Duration = Duration::from_millis(300);
const ROUND_TRIPS_WITH_DIAL: u32 = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Refuses forwarded requests from here on, and waits until no peer has one open.
pub async fn bid_farewell(cluster: &Cluster) {
    // A node that has left has no view. Its peers have stopped forwarding to it with the new ring.
    let Some(view) = cluster.view().filter(|view| !view.level.is_first()) else {
        join(cluster.forwarded().drain(), sleep(NOTICE)).await;
        return;
    };
    let tell = |peer, wait| cluster.ask(&view, peer, Fence::default(), PeerRequest::Farewell, wait);
    let (stopped, running): (Vec<_>, Vec<_>) =
        view.peers().partition(|&peer| view.has_stopped(peer));
    let told = join_all(running.into_iter().map(|peer| tell(peer, FAREWELL_WAIT)));
    join(cluster.forwarded().drain(), told).await;

    // A peer that has just started forwards before it has answered a ping. The wait is short, since the call
    // may as well have been the last of its old process.
    let has_called = |peer: &NodeId| {
        view.link(*peer)
            .is_some_and(|it| it.has_called_since_stop())
    };
    let tell_briefly = |peer| tell(peer, NOTICE + ROUND_TRIPS_WITH_DIAL * view.round_trip(peer));
    join_all(stopped.into_iter().filter(has_called).map(tell_briefly)).await;
}

/// Stops forwarding to the peer, and waits until what was forwarded is answered.
pub async fn answer_farewell(cluster: &Cluster, view: &View, peer: NodeId) -> PeerResponse {
    if let Some(link) = view.link(peer) {
        link.mark_stopped();
        let deadline = cluster.env().now() + FAREWELL_WAIT;
        while link.has_open_forwards() && cluster.env().now() < deadline {
            cluster.env().mark(Mark::FarewellWaited);
            sleep(POLL_INTERVAL).await;
        }
    }
    PeerResponse::Done
}

/// Finds out whether a peer that had stopped, and is heard from, runs again.
pub async fn welcome_back(cluster: Arc<Cluster>, view: Arc<View>, peer: NodeId) {
    // The first ping may be lost with a connection, or a dial, from before the peer was back.
    for _ in 0..2 {
        if view.has_stopped(peer) {
            responds(&cluster, &view, peer).await;
        }
    }
}

impl Cluster {
    /// Calls one member with a request that must not be sent twice. It is not sent to a member that
    /// has stopped.
    pub async fn forward(
        &self,
        view: &View,
        node: NodeId,
        fence: Fence,
        request: PeerRequest,
        wait: Duration,
    ) -> Result<PeerResponse, Failure> {
        let link = view.link(node).ok_or_else(Failure::down)?;
        let Some(_open) = link.open_forward() else {
            return Err(NetError::NotSent("it has stopped".into()).into());
        };
        let outcome = self.ask(view, node, fence, request, wait).await;
        if let Err(Failure::Refused(PeerError::Rejected(error))) = &outcome
            && *error == InFlight::refusal()
        {
            link.mark_stopped();
        }
        outcome
    }
}
