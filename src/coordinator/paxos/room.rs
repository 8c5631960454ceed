//! Finding out, while a ballot is prepared, whether a majority has room for more data.
//!
//! A proposal that one replica has accepted must be finished by whichever round meets it. If full
//! disks refused it, it would block its key, also for the pops that could free them. So a proposer
//! asks before it proposes. Without room it proposes only what adds no data, and the full replicas
//! take all that the round sends from their overdraft. With room it needs none of them.

use std::time::Duration;

use tokio::time::Instant;

use crate::coordinator::quorum_call::{Halt, QuorumCall};
use crate::protocol::Quorum;
use crate::ring::NodeId;
use crate::transport::PeerResponse;

/// The longest wait for further promises, when the first majority includes a full disk.
const ROOM_WAIT: Duration = Duration::from_secs(1);

pub(in crate::coordinator) enum Room {
    OnMajority,
    Lacking,
    /// A replica whose room would count has promised this higher ballot.
    Outbid(u64),
}

/// `call` has the promises of a majority, of whom `full` have no room.
pub(in crate::coordinator) async fn find_room(
    call: &mut QuorumCall,
    full: &[NodeId],
    deadline: Instant,
) -> Result<Room, Halt> {
    let now = call.env().now();
    let until = now + ROOM_WAIT.min(deadline.saturating_duration_since(now) / 2);
    loop {
        if let Some(room) = verdict(call, full) {
            return Ok(room);
        }
        match call.next(until).await {
            Ok((node, PeerResponse::Copy { in_sync, .. })) => call.count_if_in_sync(node, in_sync),
            Ok((_, PeerResponse::Outbid(highest))) => return Ok(Room::Outbid(highest)),
            Ok(_) => {}
            Err(Halt::Failed(_)) => return Ok(Room::Lacking),
            Err(Halt::Outdated) => return Err(Halt::Outdated),
        }
    }
}

/// `None` while a live replica that has yet to answer could make up a majority with room.
fn verdict(call: &QuorumCall, full: &[NodeId]) -> Option<Room> {
    let replicas = call.replicas();
    let has_room = |node| call.has_answered(node) && !full.contains(&node);
    if replicas.have_quorum(Quorum::Majority, has_room) {
        return Some(Room::OnMajority);
    }
    let may_have_room = |node| has_room(node) || (call.awaits(node) && call.view().is_alive(node));
    (!replicas.have_quorum(Quorum::Majority, may_have_room)).then_some(Room::Lacking)
}
