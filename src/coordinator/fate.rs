//! Finding out whether a proposal was chosen, once a rival has written over it.
//!
//! Two nodes propose for one key whenever its proposer changes, as in a restart or a ring change.
//! The one that is outbid may find a later revision than that of its own proposal, and the record
//! does not show whether its own came in between. The replicas can tell:
//!
//! - Only a commit gives a record a revision. So if any replica has held the proposal's, the
//!   proposal was chosen.
//! - A proposer puts what it builds on onto a majority first. So if the proposal was chosen and has
//!   a successor, a majority have held exactly its revision. If a majority have not, it was not
//!   chosen, and with a later revision in place it never will be.
//!
//! The two majorities meet only if one ring has been part of every quorum since the proposal. And
//! a replica's word holds only until reaping may have made it forget.

use std::sync::Arc;

use tokio::time::Instant;

use super::Coordinator;
use super::quorum_call::{Halt, MAJORITY, QuorumCall};
use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::env::Bug;
use crate::transport::{Fence, PeerResponse, ReplicaRequest};
use crate::version::Address;

pub enum Fate {
    Chosen,
    /// It was not chosen, and cannot be any more.
    Lost,
    Unknown,
}

impl Coordinator {
    /// What became of the proposal of `revision` that was made under the fence `proposed_in`. The
    /// caller must have seen that a later revision is committed, or that reaping hides the answer.
    pub async fn fate_of(
        &self,
        shard: Shard,
        address: &Address,
        revision: u64,
        proposed_in: Fence,
        deadline: Instant,
    ) -> Fate {
        let request = ReplicaRequest::HasHeld {
            shard,
            address: address.clone(),
            revision,
        };
        while let Ok(view) = self.fresh_view(deadline).await {
            let fence = self.replica.fence(&view);
            if !can_tell(&view, fence, proposed_in) || self.env().planted(Bug::DoubtEveryRival) {
                break;
            }
            let replica = Arc::clone(&self.replica);
            let call = QuorumCall::new(replica, view, fence, shard, MAJORITY, request.clone());
            match poll_replicas(call, deadline).await {
                Ok(fate) => return fate,
                Err(Halt::Outdated) => {}
                Err(Halt::Failed(_)) => break,
            }
        }
        Fate::Unknown
    }
}

fn can_tell(view: &View, fence: Fence, proposed_in: Fence) -> bool {
    !view.level.is_first()
        && view.ring_id.planned_in <= proposed_in.ring_epoch
        && fence.gc_epoch.horizon() <= proposed_in.gc_epoch
}

async fn poll_replicas(mut call: QuorumCall, deadline: Instant) -> Result<Fate, Halt> {
    call.ask_self();
    call.ask_all();
    while !call.is_met() {
        match call.next(deadline).await? {
            (_, PeerResponse::HasHeld(Some(true))) => return Ok(Fate::Chosen),
            (node, PeerResponse::HasHeld(Some(false))) => call.count(node),
            (_, PeerResponse::HasHeld(None)) => {}
            (node, _) => call.discount(node, Failure::garbled()),
        }
    }
    Ok(Fate::Lost)
}
