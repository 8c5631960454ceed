//! The edit that empties a namespace.

use crate::config::{ClusterConfig, Flush, FlushRequest};
use crate::version::{DeletedRange, RangeTombstone};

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
        self.restart_feeds(|id| id == request.namespace);
    }
}
