//! Quorum reads, writes and scans. Any node coordinates any request.

mod locate;
mod memory;
mod merged_page;
mod paxos;
mod quorum_call;
mod quorum_error;
mod read;
mod read_range;
mod scan;
mod write;

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;

pub use memory::InMemory;
pub use merged_page::MergedPage;
pub use paxos::{PreparedBallot, Proposer};
pub use read::Purpose;

use crate::cluster::View;
use crate::replica::Replica;
use crate::ring::NodeId;

pub struct Coordinator {
    pub replica: Arc<Replica>,
}

impl Coordinator {
    pub fn new(replica: Arc<Replica>) -> Self {
        Self { replica }
    }
}

/// Orders nodes from the most to the least likely to answer soon. Equals keep their order.
fn by_promptness(
    view: &View,
    nodes: impl Iterator<Item = NodeId>,
    now: Instant,
) -> SmallVec<[NodeId; 4]> {
    // Shorter silences than this are the ordinary wait for a reply.
    const STEP_MILLIS: u128 = 10;
    let rank = |node| {
        (
            node != view.me,
            !view.is_alive(node),
            view.silence(node, now).as_millis() / STEP_MILLIS,
        )
    };
    let mut ranked: SmallVec<[_; 4]> = nodes.map(|node| (rank(node), node)).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, node)| node).collect()
}
