//! One typed request API, and thin translations to it from each protocol.

mod access;
pub mod http;
mod intake;
pub mod quic;
mod request;
mod status;

use futures_util::future::BoxFuture;

pub use access::{Access, Audience};
pub use intake::Intake;
pub use request::{
    Act, BatchOp, Change, Condition, Context, Decision, Edge, Element, Entry, Extent, KeyOp, KeyRequest,
    ListOp, Options, Outcome, Page, Piece, Read, Request, Response, Rule, Selection, SortedOp, Step, Summary,
    Type, Value, Written,
};
pub use status::{
    Check, ClusterStatus, Location, NodeState, NodeStatus, Plan, PlannedShare, ReplicaStatus, Topology,
    Transfer,
};

use crate::Error;

/// Whatever answers requests: a node, or a client of one.
pub trait Service: Send + Sync + 'static {
    /// Dropping the future is safe. It leaves the outcome of a write unknown.
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>>;

    /// Whether the node is a member and has caught up, or else what it waits for.
    fn ready(&self) -> Result<(), String>;
}
