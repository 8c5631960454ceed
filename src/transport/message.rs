//! The calls and replies between nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::census::Census;
use super::change_log::{LogPage, LogRequest};
use super::channels::{ChannelRequest, ChannelResponse};
use super::index::IndexPage;
use super::join::{JoinRequest, JoinResponse, SeedStatus};
use super::memory::{CachePage, CacheVote, Peek};
use super::replica::{Consistency, Lineages, RangePage, Receipt, ReplicaRequest, ShardRoot, Write};
use super::report::{Activity, Clocks, Report, UpgradeState};
use super::versions::{BootId, ConfigVersion, Fence};
use super::waiting::{WaitRequest, WaitResponse};
use crate::Error;
use crate::config::{ClusterConfig, Shard};
use crate::document::IndexId;
use crate::protocol::NamespaceId;
use crate::protocol::{Rotation, WallTime};
use crate::ring::NodeId;
use crate::storage::{DiskError, Misses, ReadError};
use crate::version::{Address, GcEpoch, Record, Records};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub config_version: ConfigVersion,
    pub fence: Fence,
    pub request: PeerRequest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub config_version: ConfigVersion,
    pub outcome: Result<PeerResponse, PeerError>,
}

/// Orders proposals of a config. The nonce keeps them apart, even across a proposer's restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ballot {
    pub counter: u64,
    pub nonce: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerRequest {
    Ping,
    /// Asks whether the node is in a cluster, and perhaps for its vote to let the caller found one.
    Probe {
        bootstrap_vote: bool,
    },
    Join(Box<JoinRequest>),
    #[serde(rename = "Document")]
    GetConfig,
    /// The first phase of Paxos, on the successor of the caller's config.
    Prepare(Ballot),
    /// The second phase of Paxos, on the successor of the caller's config.
    Accept {
        ballot: Ballot,
        config: Arc<ClusterConfig>,
    },
    /// A write, forwarded to a replica to be minted and replicated within `wait`.
    Write {
        write: Box<Write>,
        consistency: Consistency,
        wait: Duration,
    },
    /// A conditional request, forwarded to the replica that proposes for its key. `types` encodes
    /// it.
    #[serde(rename = "Step")]
    ForwardCas {
        request: Bytes,
        wait: Duration,
    },
    /// A request of a transactional namespace, forwarded to its sequencer. `types` encodes it.
    ForwardTransaction {
        job: Bytes,
        wait: Duration,
    },
    Replica(ReplicaRequest),
    /// A bundle of clients' reads and writes, each of which succeeds or fails by itself. It needs level 2.
    Several(Vec<ReplicaRequest>),
    Report,
    Activity,
    /// Has the node take back its quarantined records of these shards. It needs level 2.
    TakeBack(Vec<Shard>),
    /// The caller stops. The response waits until all that was forwarded to it is answered.
    Farewell,
    Wait(WaitRequest),
    Channels(ChannelRequest),
    ReadLog(Box<LogRequest>),
    IndexBuilds(NamespaceId),
    /// Answered by `Done`.
    Rotate(RotationStep, Box<Rotation>),
    /// A write for the callee, and for these neighbours in its region. Answered by `Several`, the callee's first.
    Relay(Box<(ReplicaRequest, Vec<NodeId>)>),
}

/// What a member does for a new cluster secret, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RotationStep {
    /// Says whether it could take the next step, and changes nothing.
    Check,
    /// Accepts it beside the old one.
    Trust,
    /// Proves itself by it.
    Switch,
    /// Refuses the old one.
    Finish,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerResponse {
    Done,
    Probed(SeedStatus),
    Admitted(JoinResponse),
    #[serde(rename = "Document")]
    Config(Arc<ClusterConfig>),
    /// A promise for the config, with what the acceptor had accepted.
    Promised(Option<(Ballot, Arc<ClusterConfig>)>),
    Written(Box<Receipt>),
    /// The decision on a conditional request. `types` encodes it.
    Decided(Bytes),
    /// The replica knows of this higher ballot for the record.
    Outbid(u64),
    /// A replica's copy of a record.
    Copy {
        /// `None` if it is the one that the caller knows.
        record: Option<Record>,
        /// False while the copy is rebuilding.
        in_sync: bool,
    },
    #[serde(rename = "Sheet")]
    Page(Box<RangePage>),
    Peeked(Box<Peek>),
    Voted(Box<CacheVote>),
    CachedKeys(Box<CachePage>),
    /// The top level of the Merkle tree.
    Groups {
        boot: BootId,
        hashes: Vec<u64>,
        /// The replica's own clock, by which a caller of release 1 measures its skew.
        clock: WallTime,
    },
    Roots {
        roots: Vec<ShardRoot>,
        /// How often the replica has lost data. If this rises, what was pulled from it proves
        /// nothing.
        losses: u64,
        /// The ballot that the replica counts as promised at every address. Level 1 has only zero.
        #[serde(default, skip_serializing_if = "is_zero")]
        presumed_ballot: u64,
    },
    Leaves(Vec<u64>),
    Chunk {
        records: Records,
        /// The last address that was read, if the span has more.
        resume: Option<Address>,
    },
    /// Positions in the request's list of digests.
    Lacking(Vec<usize>),
    Report(Box<Report>),
    Activity(Box<Activity>),
    /// The response to a ping from a node that can read level 2. Release 1 is told `Done`.
    Pong(UpgradeState, Clocks),
    Lineages(Box<Lineages>),
    Wait(WaitResponse),
    Channels(ChannelResponse),
    /// `None` if rows that the follower has yet to read may be gone.
    Log(Option<Box<LogPage>>),
    Census(Box<Census>),
    Entries(Box<IndexPage>),
    /// How many partitions of each index the node has built.
    IndexBuilds(BTreeMap<IndexId, u32>),
    Occupied {
        shards: Vec<Shard>,
        /// As in `Roots`.
        presumed_ballot: u64,
    },
    /// The outcomes of a bundle, in its order.
    Several(Vec<Result<PeerResponse, PeerError>>),
    /// As `Copy` in response to a promise, from a replica that has no room for more data.
    PromisedOnFullDisk {
        record: Option<Record>,
        in_sync: bool,
    },
}

/// Why a call was not carried out. Nothing has changed, unless a `Rejected`, `Disk` or `Unconfirmed` error says
/// so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum PeerError {
    /// The caller's fence is an old one. This is the refuser's GC epoch.
    #[error("it has moved on to a newer ring or GC epoch")]
    Stale(GcEpoch),
    #[error("it has yet to learn of the current ring")]
    Behind,
    #[error("it does not count the caller as a member")]
    UnknownCaller,
    #[error("it has another cluster config for the same epoch")]
    Forked,
    #[error("it is still reading its disk")]
    #[serde(rename = "Surveying")]
    Loading,
    #[error("it has promised a later proposal")]
    Outvoted(Ballot),
    #[error("it has promised a later conditional write")]
    Outbid(u64),
    /// The answer to an `Offer` or an `AcceptAndCommit`. The records can still be sent by a `Store`.
    /// Also to what can be asked again: a read for which its bundle's reply has no room, and a promise at the
    /// address of a withheld write.
    #[error("its copy is not as the caller assumed")]
    Declined,
    /// From a relay, for a neighbour that may yet carry the call out.
    #[error("it has not confirmed what its region's relay passed on")]
    Unconfirmed,
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Rejected(#[from] Error),
}

fn is_zero(ballot: &u64) -> bool {
    *ballot == 0
}

impl ReadError for PeerError {
    fn misses(&mut self) -> Option<&mut Misses> {
        match self {
            Self::Disk(error) => error.misses(),
            _ => None,
        }
    }
}

impl Call {
    pub fn ping() -> Self {
        Self {
            config_version: ConfigVersion::default(),
            fence: Fence::default(),
            request: PeerRequest::Ping,
        }
    }

    /// Names the kind of call in logs, and in the simulator's scenario files.
    pub fn name(&self) -> &'static str {
        match &self.request {
            PeerRequest::Ping => "ping",
            PeerRequest::Probe { .. } => "probe",
            PeerRequest::Join(_) => "join",
            PeerRequest::GetConfig => "document",
            PeerRequest::Prepare(_) => "prepare",
            PeerRequest::Accept { .. } => "accept",
            PeerRequest::Write { .. } => "write",
            PeerRequest::ForwardCas { .. } => "step",
            PeerRequest::ForwardTransaction { .. } => "transaction",
            PeerRequest::Report | PeerRequest::Activity | PeerRequest::IndexBuilds(_) => "report",
            PeerRequest::TakeBack(_) => "reclaim",
            PeerRequest::Farewell => "farewell",
            PeerRequest::Rotate(..) => "rotate",
            PeerRequest::Wait(WaitRequest::Wake(_)) => "wake",
            PeerRequest::Wait(_) => "alarm",
            PeerRequest::Channels(_) => "publish",
            PeerRequest::ReadLog(_) => "log",
            PeerRequest::Several(_) => "bundle",
            PeerRequest::Relay(_) => "relay",
            PeerRequest::Replica(ReplicaRequest::Lineages { .. }) => "lineages",
            PeerRequest::Replica(ReplicaRequest::Promise { .. }) => "promise",
            PeerRequest::Replica(ReplicaRequest::Accept { .. }) => "vote",
            PeerRequest::Replica(ReplicaRequest::Read { .. }) => "read",
            PeerRequest::Replica(ReplicaRequest::ReadRange { .. }) => "browse",
            PeerRequest::Replica(ReplicaRequest::Scan { .. } | ReplicaRequest::ScanLive { .. }) => {
                "scan"
            }
            PeerRequest::Replica(ReplicaRequest::ReadIndex(_)) => "lookup",
            PeerRequest::Replica(ReplicaRequest::Census(_)) => "census",
            PeerRequest::Replica(ReplicaRequest::Occupied) => "occupied",
            PeerRequest::Replica(
                ReplicaRequest::Memory { .. } | ReplicaRequest::ListCached { .. },
            ) => "memory",
            PeerRequest::Replica(ReplicaRequest::Store { .. }) => "store",
            PeerRequest::Replica(ReplicaRequest::Offer { .. }) => "offer",
            PeerRequest::Replica(ReplicaRequest::AcceptAndCommit { .. }) => "commit",
            PeerRequest::Replica(ReplicaRequest::Groups(_)) => "groups",
            PeerRequest::Replica(ReplicaRequest::Roots(_)) => "roots",
            PeerRequest::Replica(ReplicaRequest::Leaves(_)) => "leaves",
            PeerRequest::Replica(ReplicaRequest::Fetch { .. }) => "fetch",
            PeerRequest::Replica(ReplicaRequest::Lacks { .. }) => "lacks",
        }
    }

    /// Whether handling it twice is the same as once. A forwarded write would get two dots, and an
    /// offer could be taken after it was declined.
    pub fn is_repeatable(&self) -> bool {
        !matches!(
            self.request,
            PeerRequest::Write { .. }
                | PeerRequest::ForwardCas { .. }
                | PeerRequest::ForwardTransaction { .. }
                | PeerRequest::Replica(ReplicaRequest::Offer { .. })
                | PeerRequest::Channels(ChannelRequest::Publish { .. })
                | PeerRequest::Several(_)
        )
    }

    /// Whether it is of a kind that clients' requests cause. Hints and handoff send stores too.
    pub fn is_request(&self) -> bool {
        matches!(&self.request, PeerRequest::Replica(request) if request.is_for_client())
            || matches!(
                self.request,
                PeerRequest::Write { .. }
                    | PeerRequest::ForwardCas { .. }
                    | PeerRequest::ForwardTransaction { .. }
                    | PeerRequest::Several(_)
                    | PeerRequest::Relay(_)
            )
    }
}

impl Reply {
    pub fn pong() -> Self {
        Self {
            config_version: ConfigVersion::default(),
            outcome: Ok(PeerResponse::Done),
        }
    }
}
