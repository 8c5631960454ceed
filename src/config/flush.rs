//! Emptying a namespace in one step, as `FLUSHDB` does.
//!
//! A *flush* is a range tombstone for a whole namespace. It is in the cluster config and begins a ring
//! epoch, so the fence makes all replicas of a quorum agree on it. They hide its versions from every
//! read, and erase them in the background.

use serde::{Deserialize, Serialize};

use crate::protocol::NamespaceId;
use crate::version::{Frontier, GcEpoch, RangeTombstone};

/// A namespace's latest flush.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flush {
    /// It also covers the earlier flushes whose records may not be erased yet. Its number is the
    /// config epoch in which it was decided.
    pub tombstone: RangeTombstone,
    /// What this flush alone has seen.
    pub(super) own_frontier: Frontier,
}

/// What a quorum of each of a namespace's shards held.
pub struct FlushRequest {
    pub namespace: NamespaceId,
    pub frontier: Frontier,
    /// The epochs in which they were asked.
    pub config_epoch: u64,
    pub gc_epoch: GcEpoch,
}
