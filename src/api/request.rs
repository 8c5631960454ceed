//! Requests and their answers, as every protocol carries them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Check, ClusterStatus, Location, Plan, Topology};
pub use crate::cluster::Change;
pub use crate::types::{Context, Entry, Options, Read, Value, Written};

/// A node refuses a field that it does not know, since to ignore a condition or an expiry would be to
/// do something else than was asked. So a field that is added later must be left out when unused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Key(KeyRequest),
    /// The members, and what the cluster is doing. Answered by [`Response::Status`].
    Status,
    /// What a client needs to find a key's replicas. Answered by [`Response::Topology`].
    Topology,
    /// Starts a change of membership, and answers [`Response::Plan`] once it is decided.
    Change {
        change: Change,
        dry_run: bool,
    },
    /// Whether a node can be stopped safely. Answered by [`Response::Check`].
    Check {
        name: String,
    },
}

/// A request about one key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    pub namespace: String,
    pub key: Bytes,
    pub op: KeyOp,
    #[serde(default)]
    pub options: Options,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum KeyOp {
    /// Answered by [`Response::Read`], which has no entries if the key is absent.
    Get,
    /// Answered by [`Response::Written`].
    Put { value: Value, context: Option<Context> },
    /// Answered by [`Response::Written`].
    Delete { context: Option<Context> },
    /// What each home replica holds. Answered by [`Response::Location`].
    Locate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Read(Read),
    Written(Written),
    Location(Location),
    Status(ClusterStatus),
    Topology(Topology),
    Plan(Plan),
    Check(Check),
}

impl Request {
    /// Whether a failure must say if the request was applied.
    pub fn is_write(&self) -> bool {
        match self {
            Self::Key(request) => matches!(request.op, KeyOp::Put { .. } | KeyOp::Delete { .. }),
            Self::Change { dry_run, .. } => !dry_run,
            Self::Status | Self::Topology | Self::Check { .. } => false,
        }
    }
}
