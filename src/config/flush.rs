//! Emptying a namespace in one step, as `FLUSHDB` does.
//!
//! A *flush* is a range tombstone for a whole namespace. It is in the cluster config and begins a ring
//! epoch, so the fence makes all replicas of a quorum agree on it. They hide its versions from every
//! read, and erase them in the background.

use serde::{Deserialize, Serialize};

use super::ClusterConfig;
use crate::protocol::NamespaceId;
use crate::version::{DeletedRange, Frontier, GcEpoch, RangeTombstone};

/// A namespace's latest flush.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flush {
    /// It also covers the earlier flushes whose records may not be erased yet. Its number is the
    /// config epoch in which it was decided.
    pub tombstone: RangeTombstone,
    /// What this flush alone has seen.
    own_frontier: Frontier,
}

/// What a quorum of each of a namespace's shards held.
pub struct FlushRequest {
    pub namespace: NamespaceId,
    pub frontier: Frontier,
    /// The epochs in which they were asked.
    pub config_epoch: u64,
    pub gc_epoch: GcEpoch,
}

impl ClusterConfig {
    /// Does nothing if a flush that was decided after the request has done its work.
    pub fn flush(&mut self, request: &FlushRequest) {
        if self.namespace(request.namespace).is_none() {
            return;
        }
        let mut frontier = request.frontier.clone();
        if let Some(Flush {
            tombstone,
            own_frontier,
        }) = self.flushes.get(&request.namespace).map(AsRef::as_ref)
        {
            if u64::from(tombstone.number) > request.config_epoch
                && tombstone.frontier.includes(&frontier)
            {
                return;
            }
            // The flushes before the last were decided by its GC epoch, and no node completes an
            // epoch before it has erased their records.
            let are_earlier_ones_erased = tombstone.gc_epoch < request.gc_epoch.horizon();
            frontier.merge(if are_earlier_ones_erased {
                own_frontier
            } else {
                &tombstone.frontier
            });
        }

        let flush = Flush {
            tombstone: RangeTombstone {
                range: DeletedRange::Namespace,
                number: self.epoch.try_into().unwrap_or(u32::MAX),
                frontier,
                gc_epoch: request.gc_epoch,
            },
            own_frontier: request.frontier.clone(),
        };
        self.flushes.insert(request.namespace, flush.into());
        self.ring_epoch = self.epoch;
    }
}
