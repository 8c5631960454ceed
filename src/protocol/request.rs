//! Everything that a client can ask of a node.

use serde::{Deserialize, Serialize};

use super::{
    BatchOp, CasRequest, FeedRequest, IndexDefinition, KeyOp, KeyRequest, Library,
    NamespaceSettings, Options, QueryRequest, RegionCounts, Rotation, Selection, StoredToken,
    Token, Transaction, Wait,
};

/// One request. Each variant names the [`Response`](super::Response) variant that answers it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    /// An operation on one key, whose answer depends on the operation.
    Key(KeyRequest),
    /// Keys in byte order. Answered by `Page`.
    Scan {
        namespace: String,
        #[serde(default)]
        selection: Selection,
        #[serde(default)]
        options: Options,
    },
    /// Keys in the order of their hashes, from this one on. Answered by `Page`, whose cursor is a
    /// hash.
    #[serde(rename = "sweep")]
    ScanByHash {
        namespace: String,
        from: u64,
        count: usize,
    },
    /// Answered by `Batch`, with one outcome for each operation.
    Batch {
        namespace: String,
        ops: Vec<BatchOp>,
        #[serde(default)]
        options: Options,
    },
    /// Answered by `Namespaces`.
    Namespaces,
    /// Answered by `Namespace`.
    Namespace { name: String },
    /// Creates or changes a namespace. Answered by `Namespace`.
    PutNamespace {
        name: String,
        settings: NamespaceSettings,
    },
    /// Answered by `Namespace`, with the settings that it had.
    DropNamespace { name: String },
    /// Answered by `Tokens`.
    Tokens,
    /// Answered by `NewToken`.
    CreateToken(Token),
    /// Answered by `Tokens`, with the tokens that are left.
    RevokeToken { name: String },
    /// Stores or removes a library of functions. Answered by `Count`, with how many there are.
    PutLibrary {
        name: String,
        library: Option<Library>,
    },
    /// This node's metrics, in Prometheus's text format. Answered by `Metrics`.
    Metrics,
    /// What the dashboard shows. Answered by `Insight`.
    Insight,
    /// The members, and what the cluster is doing. Answered by `Status`.
    Status,
    /// What a client needs to find a key's replicas. Answered by `Topology`.
    Topology,
    /// Starts a change of membership, and answers `Plan` once it is decided.
    Change { change: Change, dry_run: bool },
    /// Whether a node can be stopped safely. Answered by `Check`.
    Check { name: String },
    /// How many keys a namespace has. Answered by `Count`. It needs level 2.
    CountKeys { namespace: String, options: Options },
    /// Waits for a key to change. It needs level 2.
    Wait(Box<Wait>),
    /// Answered by `Feed`. It needs a namespace with `changes`.
    Feed(Box<FeedRequest>),
    /// Answered by `Transacted`. It needs a transactional namespace.
    Transaction(Box<Transaction>),
    /// Answered by `Libraries`.
    Libraries,
    /// Answered by `StoredTokens`.
    StoredTokens,
    /// Adds all of these or none. Answered by `Tokens`.
    RestoreTokens(Vec<StoredToken>),
    /// Those of the caller's own token. Answered by `Limits`.
    Limits,
    /// Answered by `Rotated`. It needs level 2.
    RotateSecret(Box<Rotation>),
    /// Answered by `Page`, or for an aggregate by `Totals`.
    Query(Box<QueryRequest>),
    /// The index with this name, or all of the namespace's. Answered by `Indexes`.
    Indexes {
        namespace: String,
        #[serde(default)]
        name: Option<String>,
        #[serde(default)]
        counts_unindexed: bool,
    },
    /// Answered by `Indexes`, with that one. It needs level 2.
    CreateIndex {
        namespace: String,
        name: String,
        definition: IndexDefinition,
    },
    /// Answered by `Indexes`, with none.
    DropIndex { namespace: String, name: String },
    /// Deletes all keys of a namespace at once. Answered by a `Count` of zero. It needs level 2, and is
    /// never sent.
    #[serde(skip)]
    Flush { namespace: String },
}

/// An operator's change of the ring.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Has this empty, single-node cluster join the one at a peer's QUIC address.
    Join { seed: String },
    /// Moves a live node's data away, after which it stops.
    Leave { name: String },
    /// Drops a node that is gone for good. `force` does so even where data may be lost.
    Remove { name: String, force: bool },
    /// Goes back to the ring from before the change that is under way.
    Abort,
    /// Takes back quarantined records where no replica holds their partition, or ends a split of the
    /// cluster config in favour of this node's.
    Recover,
    /// Gives a namespace another N, or other regions.
    Replicas {
        namespace: String,
        n: Option<u8>,
        regions: Option<RegionCounts>,
    },
}

impl Request {
    /// Whether the request can change anything. If so, it is unsafe to resend after a lost reply.
    pub fn is_write(&self) -> bool {
        match self {
            Self::Key(request) => request.op.is_write(),
            Self::Batch { ops, .. } => ops.iter().any(|op| op.op.is_write()),
            Self::Transaction(transaction) => transaction.is_write(),
            Self::Change { dry_run, .. } => !dry_run,
            Self::PutNamespace { .. }
            | Self::DropNamespace { .. }
            | Self::Flush { .. }
            | Self::CreateIndex { .. }
            | Self::DropIndex { .. }
            | Self::CreateToken(_)
            | Self::RestoreTokens(_)
            | Self::RotateSecret(_)
            | Self::PutLibrary { .. }
            | Self::RevokeToken { .. } => true,
            Self::Wait(_)
            | Self::Feed(_)
            | Self::Query(_)
            | Self::Indexes { .. }
            | Self::Tokens
            | Self::StoredTokens
            | Self::Libraries
            | Self::Limits
            | Self::Metrics
            | Self::Insight
            | Self::Scan { .. }
            | Self::ScanByHash { .. }
            | Self::CountKeys { .. }
            | Self::Namespaces
            | Self::Namespace { .. }
            | Self::Status
            | Self::Topology
            | Self::Check { .. } => false,
        }
    }

    /// The options, for the requests on data, which have them.
    pub fn options(&self) -> Option<&Options> {
        match self {
            Self::Key(KeyRequest { options, .. })
            | Self::Scan { options, .. }
            | Self::Batch { options, .. } => Some(options),
            Self::Transaction(transaction) => Some(&transaction.options),
            Self::Wait(wait) => Some(&wait.options),
            Self::Feed(feed) => Some(&feed.options),
            Self::Query(query) => Some(&query.options),
            _ => None,
        }
    }

    /// For how long the node may hold the request, besides its timeout.
    pub fn longest_wait(&self) -> Option<std::time::Duration> {
        match self {
            Self::Wait(wait) => Some(wait.at_most),
            Self::Feed(feed) => Some(feed.at_most),
            _ => None,
        }
    }

    pub fn longest_wait_mut(&mut self) -> Option<&mut std::time::Duration> {
        match self {
            Self::Wait(wait) => Some(&mut wait.at_most),
            Self::Feed(feed) => Some(&mut feed.at_most),
            _ => None,
        }
    }

    /// What a request on one key asks of Paxos, if anything.
    pub fn conditional_mut(&mut self) -> Option<&mut CasRequest> {
        match self {
            Self::Key(KeyRequest {
                op: KeyOp::Conditional(request),
                ..
            }) => Some(request),
            _ => None,
        }
    }

    pub fn options_mut(&mut self) -> Option<&mut Options> {
        match self {
            Self::Key(KeyRequest { options, .. })
            | Self::Scan { options, .. }
            | Self::Batch { options, .. } => Some(options),
            Self::Transaction(transaction) => Some(&mut transaction.options),
            Self::Wait(wait) => Some(&mut wait.options),
            Self::Feed(feed) => Some(&mut feed.options),
            Self::Query(query) => Some(&mut query.options),
            _ => None,
        }
    }
}
