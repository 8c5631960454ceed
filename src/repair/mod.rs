//! The work that nobody has to ask for: replicas converge, data follows the ring, tombstones go.
//!
//! Data moves in only two ways. A node can `pull` what another has and it lacks, by comparing hash
//! trees, and it can `push` given records. Each task here decides when to do one of these:
//!
//! | Task | Does |
//! |---|---|
//! | `anti_entropy` | pulls from every node that shares a shard, every few seconds |
//! | `fill` | pulls the shards that a ring change brings, or that were lost |
//! | `hinted` | pushes the writes that a peer missed |
//! | `handoff` | pushes and then drops what this node is no replica of |
//! | `sweep` | builds the Merkle trees and indexes, looks for damage, trims what rounds have proved dead, and frees dropped namespaces |
//! | `reconciler` | finishes ring changes and starts rounds, from everyone's reports |

mod anti_entropy;
mod fill;
mod handoff;
mod hinted;
mod pull;
mod push;
mod reconciler;
mod repair_state;
mod sweep;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use reconciler::{Reports, is_filled};
pub use throttle::Throttle;

use self::repair_state::RepairState;
use crate::cluster::{Cluster, Failure, View};
use crate::replica::Replica;
use crate::ring::NodeId;
use crate::transport::{Fence, PeerError, PeerRequest, PeerResponse, ReplicaRequest};

/// How long a task with nothing to do sleeps, unless the cluster's bell rings.
const IDLE: Duration = Duration::from_secs(1);
const QUESTION_WAIT: Duration = Duration::from_secs(10);
/// For a message that may carry the largest values.
const CARGO_WAIT: Duration = Duration::from_secs(60);

pub struct Repair {
    cluster: Arc<Cluster>,
    replica: Arc<Replica>,
    throttle: Throttle,
    /// Held while pulling, so that two tasks do not fetch the same records.
    pulling: tokio::sync::Mutex<()>,
    started: tokio::time::Instant,
    repair_state: Mutex<RepairState>,
}

/// Some work with one peer, in one ring and round.
struct RepairScope<'a> {
    repair: &'a Repair,
    view: &'a View,
    fence: Fence,
    peer: NodeId,
}

impl Repair {
    /// The tasks together move at most `rate` bytes in a second.
    pub fn new(replica: Arc<Replica>, rate: u64) -> Arc<Self> {
        Arc::new(Self {
            started: replica.env().now(),
            cluster: replica.cluster().clone(),
            throttle: Throttle::new(replica.env(), rate),
            pulling: tokio::sync::Mutex::default(),
            repair_state: Mutex::default(),
            replica,
        })
    }

    pub fn start(self: &Arc<Self>) {
        let env = self.cluster.env();
        env.spawn(self.clone().survey_forever());
        env.spawn(self.clone().fill_forever());
        env.spawn(self.clone().compare_forever());
        env.spawn(self.clone().deliver_hints_forever());
        env.spawn(self.clone().hand_off_forever());
        env.spawn(self.clone().trim_forever());
        env.spawn(self.clone().scrub_forever());
        env.spawn(self.clone().purge_forever());
        env.spawn(self.clone().index_forever());
        env.spawn(self.clone().steer_forever());
    }

    fn scope<'a>(&'a self, view: &'a View, peer: NodeId) -> RepairScope<'a> {
        RepairScope {
            repair: self,
            view,
            fence: self.replica.fence(view),
            peer,
        }
    }
}

impl RepairScope<'_> {
    async fn ask(&self, request: ReplicaRequest) -> Result<PeerResponse, Failure> {
        let is_cargo = matches!(
            request,
            ReplicaRequest::Store { .. } | ReplicaRequest::Fetch { .. }
        );
        let wait = if is_cargo { CARGO_WAIT } else { QUESTION_WAIT };
        let outcome = self
            .repair
            .cluster
            .ask(
                self.view,
                self.peer,
                self.fence,
                PeerRequest::Replica(request),
                wait,
            )
            .await;
        if let Err(Failure::Refused(PeerError::Stale(gc_epoch))) = outcome {
            self.repair.replica.observe_gc_epoch(gc_epoch);
        }
        outcome
    }
}

/// Whether the work need only be begun again in a moment.
fn is_passing(failure: &Failure) -> bool {
    matches!(
        failure,
        Failure::Refused(PeerError::Stale(_) | PeerError::Behind | PeerError::Loading)
    )
}
