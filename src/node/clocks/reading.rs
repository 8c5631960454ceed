//! Reads a peer's clocks.

use std::time::Duration;

use tokio::time::Instant;

use super::median::{Interval, PeerClocks};
use crate::cluster::{Failure, OVERDUE, View};
use crate::protocol::WallTime;
use crate::replica::Replica;
use crate::ring::NodeId;
use crate::transport::{
    Clocks, Fence, PeerError, PeerRequest, PeerResponse, RangeQuery, ReadMode, ReplicaRequest,
};

/// A reading is as uncertain as its round trip is long, so a slower one is of no use.
pub const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(1);

/// What a peer's clocks showed at some moment between two instants.
pub struct Reading {
    pub peer: NodeId,
    clocks: Clocks,
    asked: Instant,
    answered: Instant,
}

impl Reading {
    /// `None` if the peer does not answer in time.
    pub async fn take(replica: &Replica, view: &View, peer: NodeId) -> Option<Self> {
        let env = replica.env();
        let mut asked = env.now();
        // A peer that is overdue may be back, but requests must not wait long to find out.
        let wait = if view.is_prompt(peer, asked) {
            LONGEST_ROUND_TRIP
        } else {
            OVERDUE + view.round_trip(peer)
        };
        let cluster = replica.cluster();
        let ping = cluster.ask(view, peer, Fence::default(), PeerRequest::Ping, wait);
        let clocks = match ping.await.ok()? {
            PeerResponse::Pong(_, clocks) => clocks,
            _ => {
                asked = env.now();
                let own = clock_of_release_1(replica, view, peer).await?;
                Clocks { own, agreed: None }
            }
        };

        // If this node was paused, the reply may have waited for longer than the timeout.
        let answered = env.now();
        (answered - asked <= LONGEST_ROUND_TRIP).then_some(Self {
            peer,
            clocks,
            asked,
            answered,
        })
    }

    /// What the clocks show at a later instant, unless they have jumped.
    pub fn at(&self, now: Instant) -> PeerClocks {
        let advance = |time: WallTime| Interval {
            earliest: time.plus(now - self.answered),
            latest: time.plus(now - self.asked),
        };
        PeerClocks {
            own: advance(self.clocks.own),
            agreed: self.clocks.agreed.map(advance),
        }
    }
}

/// Release 1 tells no time in response to a ping, but it dates the page of a range read, even an
/// empty one.
async fn clock_of_release_1(replica: &Replica, view: &View, peer: NodeId) -> Option<WallTime> {
    let (shard, _) = view.shards().next()?;
    let query = RangeQuery::of_points(Vec::new(), ReadMode::MetadataOnly);
    let request = PeerRequest::Replica(ReplicaRequest::ReadRange {
        synced: false,
        shard,
        query: Box::new(query),
    });
    let fence = replica.fence(view);
    let cluster = replica.cluster();
    match cluster
        .ask(view, peer, fence, request, LONGEST_ROUND_TRIP)
        .await
    {
        Ok(PeerResponse::Page(page)) => Some(page.clock),
        Err(Failure::Refused(PeerError::Stale(gc_epoch))) => {
            replica.observe_gc_epoch(gc_epoch);
            None
        }
        _ => None,
    }
}
