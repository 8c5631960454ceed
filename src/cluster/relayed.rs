//! Making one call to a relay look like a call to each replica that it stands for.

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::calls::Calls;
use super::local::Cluster;
use super::view::View;
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::transport::{Fence, PeerError, PeerRequest, PeerResponse, ReplicaRequest, Reply};

type Outcome = Result<PeerResponse, PeerError>;

impl Calls {
    /// If the relay gives no outcome for a neighbour, that is [`PeerError::Declined`], and it can be asked itself.
    pub fn send_through(
        &mut self,
        cluster: &Cluster,
        view: &View,
        relay: NodeId,
        neighbours: &[NodeId],
        fence: Fence,
        request: ReplicaRequest,
    ) {
        let request = PeerRequest::Relay(Box::new((request, neighbours.to_vec())));
        let channels = neighbours.iter().map(|_| oneshot::channel());
        let (senders, receivers): (Vec<_>, Vec<_>) = channels.unzip();
        self.send_and(cluster, view, relay, &view.call(fence, request), |reply| {
            reply.map(|reply| share_out(reply, senders)).boxed()
        });
        for (&node, receiver) in std::iter::zip(neighbours, receivers) {
            self.add_own(
                node,
                receiver.map(|it| it.unwrap_or(Err(PeerError::Declined))),
            );
        }
    }
}

/// Returns the relay's own part of its reply.
fn share_out(
    reply: Result<Reply, NetError>,
    neighbours: Vec<oneshot::Sender<Outcome>>,
) -> Result<Reply, NetError> {
    let mut reply = reply?;
    if let Ok(PeerResponse::Several(outcomes)) = &mut reply.outcome {
        let mut outcomes = std::mem::take(outcomes).into_iter();
        reply.outcome = outcomes.next().unwrap_or(Err(PeerError::Unconfirmed));
        for (neighbour, outcome) in std::iter::zip(neighbours, outcomes) {
            let _ = neighbour.send(outcome);
        }
    }
    Ok(reply)
}
