//! Has the acceptors commit a proposal without waiting for its proposer to count their votes.
//!
//! Where two votes are a majority, the proposer's and any other choose a proposal. So as soon as its own is on
//! disk it says so, and each replica that accepts knows that the proposal is chosen:
//!
//! ```text
//! A sends the accept, and syncs its vote    B syncs its vote
//! A sends "mine is on disk"                 B commits, syncs, and replies
//! ```
//!
//! The second message is on its way while the first is answered, which saves a round trip.

use crate::cluster::Calls;
use crate::coordinator::quorum_call::QuorumCall;
use crate::protocol::Quorum;
use crate::transport::{Fence, PeerRequest, ReplicaRequest};

pub(in crate::coordinator) struct EarlyCommit {
    fence: Fence,
    /// `None` once it is sent, or if there is nothing to commit.
    request: Option<ReplicaRequest>,
    calls: Calls,
}

impl EarlyCommit {
    pub fn new(fence: Fence, request: Option<ReplicaRequest>) -> Self {
        Self {
            fence,
            request,
            calls: Calls::default(),
        }
    }

    pub fn send_if_due(&mut self, accept: &QuorumCall) {
        let Some(request) = self.request.take_if(|_| needs_any_one_peer(accept)) else {
            return;
        };
        let view = accept.view();
        let call = view.call(self.fence, PeerRequest::Replica(request));
        for peer in accept.replicas().all().filter(|&node| node != view.me) {
            self.calls
                .send(accept.replica().cluster(), view, peer, &call);
        }
    }

    /// The calls that do the work of the commit's own. There are none if it was never due.
    pub fn into_calls(self) -> Calls {
        self.calls
    }
}

/// Whether this node's vote is in, and that of any other replica completes the majority.
fn needs_any_one_peer(accept: &QuorumCall) -> bool {
    let view = accept.view();
    let replicas = accept.replicas();
    !view.level.is_first()
        && view.next.is_none()
        && Quorum::Majority.of(replicas.current.len()) == 2
        && accept.has_answered(view.me)
}
