//! The messages by which an empty node finds a cluster and joins it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::{ClusterConfig, Member};
use crate::ring::NodeId;
use crate::version::GcEpoch;

/// What a node that looks for a cluster finds at a seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SeedStatus {
    Member,
    /// An empty node that would help to found a cluster.
    Willing(NodeId),
    Unwilling,
}

/// An empty node's request to be admitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub member: Member,
    /// The name of the dead member whose partitions it takes.
    pub replace: Option<String>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinResponse {
    /// A config that has the joiner in it.
    pub config: Arc<ClusterConfig>,
    pub gc_epoch: GcEpoch,
    /// For a dry run, the size of all copies in the cluster.
    pub stored_bytes: u64,
}
