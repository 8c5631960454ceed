//! The messages about one node's records.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::census::CensusRequest;
use super::index::IndexRead;
use super::memory::{CacheOrder, MemoryRequest};
use super::read_mode::ReadMode;
use super::versions::BootId;
use crate::config::Shard;
use crate::protocol::{NamespaceId, Partition, WallTime};
use crate::ring::QuorumRule;
use crate::storage::Priority;
use crate::version::{Action, Address, AddressRange, CausalContext, Dot, Edit, Record, Records};

/// What can be asked of a replica.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReplicaRequest {
    Read {
        shard: Shard,
        address: Address,
        /// The digest of the caller's own copy. A replica that has the same does not send it.
        known: Option<u64>,
        mode: ReadMode,
        /// As in [`Consistency`]. Level 1 has only the default.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        synced: bool,
    },
    /// Several records of one shard, as of one moment.
    #[serde(rename = "Browse")]
    ReadRange {
        shard: Shard,
        query: Box<RangeQuery>,
        /// As in [`Consistency`]. Level 1 has only the default.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        synced: bool,
    },
    /// The first heads in a range, across all of the namespace's shards that the replica holds.
    Scan {
        namespace: NamespaceId,
        range: Box<AddressRange>,
        mode: ReadMode,
    },
    /// As `Scan`, without the dead records. Only level 2 has it.
    ScanLive {
        namespace: NamespaceId,
        range: Box<AddressRange>,
        mode: ReadMode,
    },
    Census(Box<CensusRequest>),
    /// Only level 2 has it.
    ReadIndex(Box<IndexRead>),
    /// Merges all of the records or none.
    Store {
        shard: Shard,
        records: Records,
        /// Whether the response waits until they are on disk.
        sync: bool,
        /// What they may take of a full disk. Level 1 has only the default.
        #[serde(default, skip_serializing_if = "Priority::is_ordinary")]
        priority: Priority,
    },
    /// As `Store`, if the replica's copies are in sync and the XOR of their digests is `assumed`. Only
    /// level 2 has it.
    Offer {
        shard: Shard,
        records: Records,
        assumed: u64,
        sync: bool,
    },
    /// The first phase of Paxos on one address. It is answered as a read is, once it would outlive a crash.
    Promise {
        shard: Shard,
        address: Address,
        ballot: u64,
        known: Option<u64>,
    },
    /// The second phase of Paxos on one address.
    Accept {
        shard: Shard,
        address: Address,
        /// A record that holds only the proposal.
        vote: Record,
        /// What it may take of a full disk. Level 1 has only the default.
        #[serde(default, skip_serializing_if = "Priority::is_ordinary")]
        priority: Priority,
    },
    /// As `Accept`, from a proposer whose own vote is on disk and needs only one more. So the replica
    /// goes on to commit, and answers as for a `Store`. Only level 2 has it.
    AcceptAndCommit {
        shard: Shard,
        address: Address,
        vote: Record,
        priority: Priority,
    },
    /// What the replica remembers of the record's proposals with revisions `above` this. Only level 2 has it.
    Lineages {
        shard: Shard,
        address: Address,
        above: u64,
        ticket: Option<u64>,
    },
    Memory {
        shard: Shard,
        address: Address,
        request: Box<MemoryRequest>,
    },
    /// The first keys of a memory namespace. Only level 2 has it.
    ListCached {
        namespace: NamespaceId,
        order: Box<CacheOrder>,
    },
    /// The top level of the Merkle tree: hashes of groups of the shards that both nodes hold.
    Groups(BootId),
    /// The middle level: the root of each shard.
    Roots(Vec<Shard>),
    /// The shards whose roots are not those of an empty copy that is in sync. Only level 2 has it.
    Occupied,
    /// The bottom level: the leaves of one shard.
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

impl ReplicaRequest {
    /// For a write that every replica is to get: the size of its records.
    pub fn written_bytes(&self) -> Option<usize> {
        match self {
            Self::Store { records, .. } => Some(records.iter().map(|(_, it)| it.size()).sum()),
            Self::Accept { vote, .. } => Some(vote.size()),
            _ => None,
        }
    }

    /// Whether it is of a kind that clients' requests cause. The others are repair's.
    pub fn is_for_client(&self) -> bool {
        match self {
            Self::Read { .. }
            | Self::ReadRange { .. }
            | Self::Scan { .. }
            | Self::ScanLive { .. }
            | Self::ReadIndex(_)
            | Self::Store { .. }
            | Self::Offer { .. }
            | Self::AcceptAndCommit { .. }
            | Self::Memory { .. }
            | Self::ListCached { .. }
            | Self::Promise { .. }
            | Self::Lineages { .. }
            | Self::Accept { .. } => true,
            // A flush relies on it as repair does: the replica never goes back to an earlier fence.
            Self::Census(request) => !matches!(**request, CensusRequest::NamespaceFrontier(_)),
            Self::Groups(_)
            | Self::Roots(_)
            | Self::Occupied
            | Self::Leaves(_)
            | Self::Fetch { .. }
            | Self::Lacks { .. } => false,
        }
    }
}

/// Whose responses a request needs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Consistency {
    pub quorum: QuorumRule,
    /// Whether a fallback may count in place of a replica.
    pub sloppy: bool,
    /// Whether a replica shows a reader its copy only once that is on its disk.
    #[serde(skip)]
    pub synced: bool,
}

impl Consistency {
    pub const fn new(quorum: QuorumRule, sloppy: bool) -> Self {
        Self {
            quorum,
            sloppy,
            synced: false,
        }
    }
}

/// A client's write. Each replica applies all of its edits or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub shard: Shard,
    /// The edits of one address must be next to each other.
    pub edits: Vec<Edit>,
    /// Whether W counts only copies that are on disk.
    pub sync: bool,
    /// For a write that extends an expiry: the old expiry. A replica whose clock has passed it may
    /// have agreed to delete the data, and must not mint.
    pub not_after: Option<WallTime>,
}

impl Write {
    /// What the write may take of full disks, if its quorum needs them.
    pub fn priority(&self) -> Priority {
        let priority_of = |edit: &Edit| match edit.action {
            Action::Put(..) | Action::Overwrite(..) | Action::Add { .. } => Priority::Ordinary,
            // A touch brings along the value, which must not take the room that a pop needs.
            Action::Touch(..) => Priority::Bookkeeping,
            _ => Priority::Freeing,
        };
        self.edits.iter().map(priority_of).min().unwrap_or_default()
    }
}

/// What came of the first edit of a [`Write`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// The context with which the client can replace what it has just written.
    pub causal_context: CausalContext,
    pub dot: Option<Dot>,
    /// After an increment, the minter's copy of the counter.
    pub counter: Option<Record>,
    /// A fallback counted toward W.
    pub sloppy: bool,
}

/// Which of a shard's records to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RangeQuery {
    /// Single addresses, outside the range.
    pub points: Vec<Address>,
    pub range: Option<AddressRange>,
    pub mode: ReadMode,
    /// Level 1 has only `None`, which reads the tombstones of the range too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub live_only: Option<LiveOnly>,
}

/// Leaves the dead records out of a range.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LiveOnly {
    /// One bit for each leaf whose records are wanted.
    pub leaves: u64,
    /// Addresses in the range whose records are sent even if they are dead.
    pub also: BTreeSet<Address>,
}

impl RangeQuery {
    pub fn of_points(points: Vec<Address>, mode: ReadMode) -> Self {
        Self {
            points,
            range: None,
            mode,
            live_only: None,
        }
    }
}

impl Default for LiveOnly {
    fn default() -> Self {
        Self {
            leaves: u64::MAX,
            also: BTreeSet::new(),
        }
    }
}

/// One replica's response to a [`RangeQuery`]  or a scan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RangePage {
    pub records: Records,
    /// The last address that the page accounts for, if the range has more.
    pub cut: Option<Address>,
    /// The partitions whose copies are rebuilding, in order.
    pub rebuilding: Vec<Partition>,
    /// The time by which the replica judges expiry, just before it read.
    pub clock: WallTime,
}

/// The response to [`ReplicaRequest::Lineages`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lineages {
    pub links: Vec<LineageLink>,
    pub ballot_floor: u64,
    pub in_sync: bool,
}

/// A proposal that was accepted, chosen or not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineageLink {
    pub revision: u64,
    pub base: u64,
    /// Its answer to the ticket that was asked about, if it applies that.
    pub answer: Option<Bytes>,
}

/// The root of one shard's Merkle tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardRoot {
    pub hash: u64,
    /// False while the copy is rebuilding.
    pub in_sync: bool,
}

impl ShardRoot {
    /// Sent in place of the root while the shard's quarantined records may still be needed. To
    /// release 1 it is a rebuilding copy that differs from its own, so it needs no level.
    pub const QUARANTINED: Self = Self {
        hash: u64::MAX,
        in_sync: false,
    };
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

    pub fn has_leaf(&self, leaf: usize) -> bool {
        (self.leaves >> leaf) & 1 == 1
    }
}
