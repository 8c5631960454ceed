//! What clients and nodes say to each other: requests, responses, and the types inside them.
//!
//! Every front end (HTTP, QUIC, Redis) translates to one [`Request`] and from one [`Response`]. The
//! module depends on nothing of the server, so the client builds without it.

mod conditional;
mod library;
mod list_op;
mod model;
pub mod native;
mod partition;
mod quorum;
mod request;
mod settings;
mod sorted_op;
mod status;
mod time;
mod token;

pub use conditional::{CasOp, CasRequest, Condition, Decision, Piece};
pub use library::Library;
pub use list_op::ListOp;
pub use model::{
    Context, DEFAULT_NAMESPACE, DEFAULT_TIMEOUT, Element, Entry, Item, MAX_ITEMS, MAX_KEY,
    MAX_TIMEOUT, MAX_VALUE, Options, Page, Read, Selection, Summary, Type, Value, Written,
};
pub use partition::{MAX_PARTITIONS, NamespaceId, Partition, hash_of, preferred_replica};
pub use quorum::Quorum;
pub use request::{BatchOp, Change, KeyOp, KeyRequest, Outcome, Request, Response, portions};
pub use settings::{Conflicts, History, NamespaceSettings, Storage, Ttl, read_some};
pub use sorted_op::{Edge, Extent, Rule, SortedOp};
pub use status::{
    Check, ClusterStatus, HeldVersion, Insight, Location, NewToken, NodeState, NodeStatus,
    NodeTraffic, NotableKey, Plan, PlannedShare, ReplicaStatus, Topology, Transfer,
};
pub use time::WallTime;
pub use token::{Permission, Token};
