//! Quorum reads and writes. Any node coordinates any request.
//!
//! A key has N replicas. A write is acknowledged once W of them have it on disk, and a read merges
//! the copies of R. If R + W > N, the two sets share a replica, so a read sees every acknowledged
//! write.
//!
//! For example, with N = 3 and R = W = 2, a put reaches A and B while C is down. A later get is
//! answered by B and C. The merge of their copies has the new version, and the coordinator then
//! sends it to C: that is *read repair*.
//!
//! A *sloppy* quorum lets the next nodes of the preference list count as *fallbacks* for replicas
//! that are down. The key stays writable, but the two sets need no longer meet.
//!
//! # Invariants
//!
//! - One request gets one dot. A write is minted again only if it is known not to have been minted.
//! - Each replica counts once toward a quorum, by its own response or by its fallback's.
//! - A copy that is rebuilding counts toward no read quorum.
//! - During a ring change, a request needs its quorum among the old replicas and among the new.
//! - An error says "not applied" only if no replica can have the write.
//!
//! # Files
//!
//! | The core | Job |
//! |---|---|
//! | `write`, `replicate`, `forward` | Finding a minter, spreading what it minted, and passing a request on |
//! | `read` | Reading a record, with read repair |
//! | `quorum_call`, `quorum_error` | Asking a shard's replicas, counting them, and saying why too few answered |
//!
//! | Built on it | Job |
//! |---|---|
//! | `offer` | A write without a context, in one round trip |
//! | `read_range`, `scan`, `merged_page` | Reading a range under one key, and a range of keys |
//! | `long_reads`, `scan_turns` | The memory of reads that wait, and the time of large scans |
//! | `ring_call` | Asking every member about a whole namespace |
//! | `index_read` | The entries of an index, from a quorum of every shard |
//! | `census` | Counts and frontiers of many records, without reading them |
//! | `relay` | Taking a write across to another region once |
//! | `paxos` | The proposer of conditional writes and transactions |
//! | `waiting` | Waiting for keys to change |
//! | `cache` | Namespaces that are kept in memory alone |
//! | `locate` | Showing each replica's copy |

mod cache;
mod census;
mod forward;
mod index_read;
mod locate;
mod long_reads;
mod merged_page;
mod offer;
mod paxos;
mod quorum_call;
mod quorum_error;
mod read;
mod read_range;
mod relay;
mod replicate;
mod ring_call;
mod scan;
mod scan_turns;
mod waiting;
mod write;

use std::sync::Arc;

use tokio::time::Instant;

pub use cache::{Attempt, Base, CacheQuorums, Cached, CachedKeys, Fate, InMemory, Promised};
pub use merged_page::MergedPage;
pub use offer::Assumed;
pub use paxos::lineage::{Trace, Traced};
pub use paxos::proposer::{PreparedBallot, Proposer};
pub use read::Purpose;
pub use waiting::waiter::Waiter;

use self::long_reads::LongReads;
use self::scan_turns::ScanTurns;
use self::waiting::waiters::Waiters;
use crate::cluster::{Cluster, View};
use crate::env::Env;
use crate::replica::Replica;
use crate::{Code, Error};

pub struct Coordinator {
    replica: Arc<Replica>,
    long_reads: LongReads,
    scan_turns: ScanTurns,
    waiters: Waiters,
}

impl Coordinator {
    pub fn new(replica: Arc<Replica>) -> Self {
        Self {
            replica,
            long_reads: LongReads::new(),
            scan_turns: ScanTurns::new(),
            waiters: Waiters::default(),
        }
    }

    pub fn env(&self) -> &Env {
        self.replica.env()
    }

    /// This node's own copies.
    pub fn replica(&self) -> &Arc<Replica> {
        &self.replica
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        self.replica.cluster()
    }

    pub fn waiters(&self) -> &Waiters {
        &self.waiters
    }

    /// How many reads of long values wait for memory, and cost nothing meanwhile.
    pub fn parked_reads(&self) -> usize {
        self.long_reads.waiting()
    }

    /// `None` while this node is not a member.
    pub fn view(&self) -> Option<Arc<View>> {
        self.cluster().view()
    }

    /// The view, or why this node is not a member.
    pub fn member(&self) -> Result<Arc<View>, Error> {
        self.cluster().member()
    }

    /// The view with which to try again, after the fence has moved.
    async fn fresh_view(&self, deadline: Instant) -> Result<Arc<View>, Error> {
        // A new fence is published just before its view, perhaps by another thread.
        tokio::task::yield_now().await;
        if self.env().now() >= deadline {
            return Err(Error::new(
                Code::DeadlinePassed,
                "the ring kept changing until the deadline",
            ));
        }
        self.member()
    }
}
