//! Everything that one node can say to another.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Activity, MemoryRequest, Peek, Report};
use crate::Error;
use crate::config::{ClusterConfig, Member, Shard};
use crate::protocol::{NamespaceId, Partition, Quorum, WallTime};
use crate::ring::NodeId;
use crate::storage::DiskError;
use crate::version::{Address, AddressRange, CausalContext, Dot, Edit, GcEpoch, Record, Records};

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

/// Which cluster config the sender has. Zero until it is a member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigVersion {
    pub epoch: u64,
    pub hash: u64,
}

/// The ring and the round in which a piece of work began. A replica that has moved on refuses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    pub ring_epoch: u64,
    pub gc_epoch: GcEpoch,
}

/// Drawn at each start of a process, so that peers can tell that its disk may have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootId(pub u64);

/// Orders proposals. The random part keeps them apart, even across a proposer's restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ballot {
    pub counter: u64,
    pub nonce: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerRequest {
    Ping,
    /// Whether the node is in a cluster, and if `bootstrap_vote`, whether it will let the caller found one.
    Probe {
        bootstrap_vote: bool,
    },
    Join(Box<JoinRequest>),
    #[serde(rename = "Document")]
    GetConfig,
    /// The two phases of Paxos, on the successor of the caller's edition.
    Prepare(Ballot),
    Accept(Ballot, Arc<ClusterConfig>),
    /// A write, forwarded to a replica to be given its dot.
    Write(Box<Write>, Consistency, Duration),
    /// A conditional request, forwarded to the replica that proposes for its key.
    #[serde(rename = "Step")]
    ForwardCas(Bytes, Duration),
    Replica(ReplicaRequest),
    Report,
    Activity,
}

/// What can be asked of one node's copies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReplicaRequest {
    /// `known` is the digest of a copy that the caller has. An `metadata_only` leaves out the values.
    Read {
        shard: Shard,
        address: Address,
        known: Option<u64>,
        metadata_only: bool,
    },
    /// Several records of one shard, as of one moment.
    #[serde(rename = "Browse")]
    ReadRange(Shard, Box<RangeQuery>),
    /// The first heads in a window, over all the shards of which the replica is a replica.
    Scan {
        namespace: NamespaceId,
        range: Box<AddressRange>,
        metadata_only: bool,
    },
    /// The records are merged all at once. With `sync`, the answer waits until they are on disk.
    Store {
        shard: Shard,
        records: Records,
        sync: bool,
    },
    /// The two phases of Paxos on one address. Both are answered as a read is, once they are on disk.
    Promise {
        shard: Shard,
        address: Address,
        ballot: u64,
        known: Option<u64>,
    },
    Accept {
        shard: Shard,
        address: Address,
        vote: Record,
    },
    Memory(Shard, Address, Box<MemoryRequest>),
    /// The levels of the Merkle tree, from the top: groups of the shards that both nodes hold, the
    /// shards, and their leaves.
    Groups(BootId),
    Roots(Vec<Shard>),
    Leaves(Shard),
    /// The records in `span` whose digests are not `known`.
    Fetch {
        span: Span,
        known: Vec<u64>,
    },
    /// Which of these records the replica does not have on disk.
    Lacks {
        shard: Shard,
        digests: Vec<(Address, u64)>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerResponse {
    Done,
    Probed(SeedStatus),
    Admitted(JoinResponse),
    #[serde(rename = "Document")]
    Config(Arc<ClusterConfig>),
    Promised(Option<(Ballot, Arc<ClusterConfig>)>),
    Written(Box<Receipt>),
    Decided(Bytes),
    /// The replica knows of this higher ballot.
    Outbid(u64),
    /// No record means the one that the caller knows. A copy that is not `in_sync` is being rebuilt.
    Copy {
        record: Option<Record>,
        in_sync: bool,
    },
    #[serde(rename = "Sheet")]
    Page(Box<RangePage>),
    Peeked(Box<Peek>),
    /// With the time on its wall clock.
    Groups(BootId, Vec<u64>, WallTime),
    /// Each shard's hash and whether the copy is whole, and how often the node has lost data.
    Roots(Vec<(u64, bool)>, u64),
    Leaves(Vec<u64>),
    /// `resume` is the last address looked at, if the span has more.
    Chunk {
        records: Records,
        resume: Option<Address>,
    },
    /// Indexes into the question.
    Lacking(Vec<usize>),
    Report(Box<Report>),
    Activity(Box<Activity>),
}

/// Why a call was not carried out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum PeerError {
    /// The caller's ring or round is over. This is the refuser's round.
    #[error("it has moved on to a newer ring or round")]
    Stale(GcEpoch),
    #[error("it has yet to learn of the current ring")]
    Behind,
    #[error("it does not count the caller as a member")]
    UnknownCaller,
    #[error("it has another cluster document for the same epoch")]
    Forked,
    #[error("it is still reading its disk")]
    #[serde(rename = "Surveying")]
    Loading,
    #[error("it has promised a later proposal")]
    Outvoted(Ballot),
    #[error("it has promised a later conditional write")]
    Outbid(u64),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Rejected(#[from] Error),
}

/// An empty node's request to be admitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub member: Member,
    /// The name of the dead member whose partitions it takes.
    pub replace: Option<String>,
    pub dry_run: bool,
}

/// The answer to an [`JoinRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinResponse {
    pub config: Arc<ClusterConfig>,
    pub gc_epoch: GcEpoch,
    /// For a dry run, the size of all copies in the cluster.
    pub stored_bytes: u64,
}

/// What a node that looks for a cluster finds at a seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SeedStatus {
    Member,
    /// An empty node that would help to found a cluster.
    Willing(NodeId),
    Unwilling,
}

/// A client's write. Each replica applies all of its edits or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub shard: Shard,
    /// Those of one address must be neighbours.
    pub edits: Vec<Edit>,
    /// Whether W counts only copies that are on disk.
    pub sync: bool,
    /// The expiry that the write puts off. A replica whose clock has passed it may have agreed to remove
    /// the data, and must not mint.
    pub not_after: Option<WallTime>,
}

/// Which of a shard's records to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RangeQuery {
    /// Addresses outside the window.
    pub points: Vec<Address>,
    pub range: Option<AddressRange>,
    pub metadata_only: bool,
}

/// One replica's answer to a [`RangeQuery`] or a scan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RangePage {
    pub records: Records,
    /// The last address of the window that it tells of, if there is more.
    pub cut: Option<Address>,
    /// The partitions whose copies are being rebuilt.
    pub rebuilding: Vec<Partition>,
    /// Its wall clock, just before it read.
    pub clock: WallTime,
}

/// Whose answers a request needs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Consistency {
    pub quorum: Quorum,
    pub sloppy: bool,
}

/// What came of the first edit of a [`Write`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub causal_context: CausalContext,
    pub dot: Option<Dot>,
    /// After an increment, the minter's copy of the counter.
    pub counter: Option<Record>,
    /// A fallback counted toward W.
    pub sloppy: bool,
}

/// The records of a shard that lie in some of its leaves, above `after` and up to `until`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    pub shard: Shard,
    /// One bit for each leaf of the Merkle tree.
    pub leaves: u64,
    pub after: Option<Address>,
    pub until: Option<Address>,
}

impl Span {
    pub fn all_of(shard: Shard) -> Self {
        Self {
            shard,
            leaves: u64::MAX,
            after: None,
            until: None,
        }
    }
}

impl ReplicaRequest {
    pub fn is_request(&self) -> bool {
        matches!(
            self,
            Self::Read { .. }
                | Self::ReadRange(..)
                | Self::Scan { .. }
                | Self::Store { .. }
                | Self::Memory(..)
                | Self::Promise { .. }
                | Self::Accept { .. }
        )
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

    pub fn name(&self) -> &'static str {
        match &self.request {
            PeerRequest::Ping => "ping",
            PeerRequest::Probe { .. } => "probe",
            PeerRequest::Join(_) => "join",
            PeerRequest::GetConfig => "document",
            PeerRequest::Prepare(_) => "prepare",
            PeerRequest::Accept(..) => "accept",
            PeerRequest::Write(..) => "write",
            PeerRequest::ForwardCas(..) => "step",
            PeerRequest::Report | PeerRequest::Activity => "report",
            PeerRequest::Replica(ReplicaRequest::Promise { .. }) => "promise",
            PeerRequest::Replica(ReplicaRequest::Accept { .. }) => "vote",
            PeerRequest::Replica(ReplicaRequest::Read { .. }) => "read",
            PeerRequest::Replica(ReplicaRequest::ReadRange(..)) => "browse",
            PeerRequest::Replica(ReplicaRequest::Scan { .. }) => "scan",
            PeerRequest::Replica(ReplicaRequest::Memory(..)) => "memory",
            PeerRequest::Replica(ReplicaRequest::Store { .. }) => "store",
            PeerRequest::Replica(ReplicaRequest::Groups(_)) => "groups",
            PeerRequest::Replica(ReplicaRequest::Roots(_)) => "roots",
            PeerRequest::Replica(ReplicaRequest::Leaves(_)) => "leaves",
            PeerRequest::Replica(ReplicaRequest::Fetch { .. }) => "fetch",
            PeerRequest::Replica(ReplicaRequest::Lacks { .. }) => "lacks",
        }
    }

    /// Whether handling it twice is the same as once. A forwarded write would get two dots.
    pub fn is_repeatable(&self) -> bool {
        !matches!(
            self.request,
            PeerRequest::Write(..) | PeerRequest::ForwardCas(..)
        )
    }

    /// Whether it is of a kind that clients' requests cause. Hints and handoff send stores too.
    pub fn is_request(&self) -> bool {
        matches!(&self.request, PeerRequest::Replica(request) if request.is_request())
            || matches!(
                self.request,
                PeerRequest::Write(..) | PeerRequest::ForwardCas(..)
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
