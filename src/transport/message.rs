//! Everything that one node can say to another.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Activity, MemoryAsk, Peek, Report};
use crate::Error;
use crate::env::WallTime;
use crate::ring::{Document, Member, NamespaceId, NodeId, Partition, Quorum, Shard};
use crate::storage::DiskError;
use crate::version::{Address, Dot, Edit, Record, Records, Round, Seen, Window};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub edition: Edition,
    pub stamp: Stamp,
    pub ask: Ask,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub edition: Edition,
    pub outcome: Result<Answer, Refusal>,
}

/// Which cluster document the sender has. Zero until it is a member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub epoch: u64,
    pub hash: u64,
}

/// The ring and the round in which a piece of work began. A replica that has moved on refuses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub ring_epoch: u64,
    pub round: Round,
}

/// Drawn at each start of a process, so that peers can tell that its disk may have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot(pub u64);

/// Orders proposals. The random part keeps them apart, even across a proposer's restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ballot {
    pub counter: u64,
    pub nonce: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ask {
    Ping,
    /// Whether the node is in a cluster, and if `pledge`, whether it will let the caller found one.
    Probe {
        pledge: bool,
    },
    Join(Box<Application>),
    Document,
    /// The two phases of Paxos, on the successor of the caller's edition.
    Prepare(Ballot),
    Accept(Ballot, Arc<Document>),
    /// A write, forwarded to a home replica to be given its dot.
    Write(Box<Write>, Demand, Duration),
    /// A conditional request, forwarded to the home that proposes for its key.
    Step(Bytes, Duration),
    Replica(ReplicaAsk),
    Report,
    Activity,
}

/// What can be asked of one node's copies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReplicaAsk {
    /// `known` is the digest of a copy that the caller has. An `outline` leaves out the values.
    Read {
        shard: Shard,
        address: Address,
        known: Option<u64>,
        outline: bool,
    },
    /// Several records of one shard, as of one moment.
    Browse(Shard, Box<Query>),
    /// The first heads in a window, over all the shards of which the replica is a home.
    Scan {
        namespace: NamespaceId,
        window: Box<Window>,
        outline: bool,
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
    Memory(Shard, Address, Box<MemoryAsk>),
    /// The levels of the hash tree, from the top: groups of the shards that both nodes hold, the
    /// shards, and their leaves.
    Groups(Boot),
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
pub enum Answer {
    Done,
    Probed(Prospect),
    Admitted(Admission),
    Document(Arc<Document>),
    Promised(Option<(Ballot, Arc<Document>)>),
    Written(Box<Receipt>),
    Decided(Bytes),
    /// The replica knows of this higher ballot.
    Outbid(u64),
    /// No record means the one that the caller knows. A copy that is not `whole` is being refilled.
    Copy {
        record: Option<Record>,
        whole: bool,
    },
    Sheet(Box<Sheet>),
    Peeked(Box<Peek>),
    /// With the time on its wall clock.
    Groups(Boot, Vec<u64>, WallTime),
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
pub enum Refusal {
    /// The caller's ring or round is over. This is the refuser's round.
    #[error("it has moved on to a newer ring or round")]
    Stale(Round),
    #[error("it has yet to learn of the current ring")]
    Behind,
    #[error("it does not count the caller as a member")]
    UnknownCaller,
    #[error("it has another cluster document for the same epoch")]
    Forked,
    #[error("it is still reading its disk")]
    Surveying,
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
pub struct Application {
    pub member: Member,
    /// The name of the dead member whose partitions it takes.
    pub replace: Option<String>,
    pub dry_run: bool,
}

/// The answer to an [`Application`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admission {
    pub document: Arc<Document>,
    pub round: Round,
    /// For a dry run, the size of all copies in the cluster.
    pub stored_bytes: u64,
}

/// What a node that looks for a cluster finds at a seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Prospect {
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
    /// The expiry that the write puts off. A home whose clock has passed it may have agreed to remove
    /// the data, and must not mint.
    pub not_after: Option<WallTime>,
}

/// Which of a shard's records to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    /// Addresses outside the window.
    pub spots: Vec<Address>,
    pub window: Option<Window>,
    pub outline: bool,
}

/// One replica's answer to a [`Query`] or a scan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sheet {
    pub records: Records,
    /// The last address of the window that it tells of, if there is more.
    pub cut: Option<Address>,
    /// The partitions whose copies are being refilled.
    pub refilling: Vec<Partition>,
    /// Its wall clock, just before it read.
    pub clock: WallTime,
}

/// Whose answers a request needs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Demand {
    pub quorum: Quorum,
    pub sloppy: bool,
}

/// What came of the first edit of a [`Write`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub seen: Seen,
    pub dot: Option<Dot>,
    /// After an increment, the minter's copy of the counter.
    pub counter: Option<Record>,
    /// A stand-in counted toward W.
    pub sloppy: bool,
}

/// The records of a shard that lie in some of its leaves, above `after` and up to `until`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    pub shard: Shard,
    /// One bit for each leaf of the hash tree.
    pub leaves: u64,
    pub after: Option<Address>,
    pub until: Option<Address>,
}

impl Span {
    pub fn all_of(shard: Shard) -> Self {
        Self { shard, leaves: u64::MAX, after: None, until: None }
    }
}

impl ReplicaAsk {
    pub fn is_request(&self) -> bool {
        matches!(
            self,
            Self::Read { .. }
                | Self::Browse(..)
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
        Self { edition: Edition::default(), stamp: Stamp::default(), ask: Ask::Ping }
    }

    pub fn name(&self) -> &'static str {
        match &self.ask {
            Ask::Ping => "ping",
            Ask::Probe { .. } => "probe",
            Ask::Join(_) => "join",
            Ask::Document => "document",
            Ask::Prepare(_) => "prepare",
            Ask::Accept(..) => "accept",
            Ask::Write(..) => "write",
            Ask::Step(..) => "step",
            Ask::Report | Ask::Activity => "report",
            Ask::Replica(ReplicaAsk::Promise { .. }) => "promise",
            Ask::Replica(ReplicaAsk::Accept { .. }) => "vote",
            Ask::Replica(ReplicaAsk::Read { .. }) => "read",
            Ask::Replica(ReplicaAsk::Browse(..)) => "browse",
            Ask::Replica(ReplicaAsk::Scan { .. }) => "scan",
            Ask::Replica(ReplicaAsk::Memory(..)) => "memory",
            Ask::Replica(ReplicaAsk::Store { .. }) => "store",
            Ask::Replica(ReplicaAsk::Groups(_)) => "groups",
            Ask::Replica(ReplicaAsk::Roots(_)) => "roots",
            Ask::Replica(ReplicaAsk::Leaves(_)) => "leaves",
            Ask::Replica(ReplicaAsk::Fetch { .. }) => "fetch",
            Ask::Replica(ReplicaAsk::Lacks { .. }) => "lacks",
        }
    }

    /// Whether handling it twice is the same as once. A forwarded write would get two dots.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self.ask, Ask::Write(..) | Ask::Step(..))
    }

    /// Whether it is of a kind that clients' requests cause. Hints and handoff send stores too.
    pub fn is_request(&self) -> bool {
        matches!(&self.ask, Ask::Replica(ask) if ask.is_request())
            || matches!(self.ask, Ask::Write(..) | Ask::Step(..))
    }
}

impl Reply {
    pub fn pong() -> Self {
        Self { edition: Edition::default(), outcome: Ok(Answer::Done) }
    }
}
