//! Giving up on a disk that was restored from an old copy.
//!
//! Such a disk may hold values whose tombstones were reaped since, and nobody could tell them from new
//! writes. So its records are left where they are, never to be read again, and the node begins a new
//! generation with only what this process has minted.

use super::copies::ShardState;
use super::tree::Tree;
use super::{Replica, ReplicaState};
use crate::config::Shard;
use crate::env::Mark;
use crate::storage::format::{self, RecordSet};
use crate::storage::{DiskError, StagingArea, Write};
use crate::transport::Span;
use crate::version::{Actor, GcEpoch};

impl Replica {
    /// If the disk cannot be read, the node stays in its old round, in which no peer will talk to it.
    pub(super) fn quarantine(&self, gc_epoch: GcEpoch) {
        let Some(view) = self.cluster.view() else {
            return;
        };
        let mut stripes: Vec<_> = self.stripes.iter().map(|stripe| stripe.lock()).collect();
        let before = self.replica_state();
        if gc_epoch <= before.unfinished {
            return self.amend(|replica_state| {
                replica_state.fence.gc_epoch = replica_state.fence.gc_epoch.max(gc_epoch)
            });
        }
        let mut kept = Vec::new();
        for (&shard, state) in stripes
            .iter_mut()
            .flat_map(|stripe| stripe.iter_mut())
            .filter(|(_, s)| s.edited)
        {
            match self.salvage(before.record_set, shard, state, gc_epoch) {
                Ok(writes) => kept.push((shard, writes)),
                Err(error) => return tracing::error!(%error, "cannot set the restored data aside"),
            }
        }
        tracing::warn!(
            "this disk is older than the cluster remembers; its data is set aside, and will be refilled"
        );
        self.env().mark(Mark::Quarantined);
        self.store.together(|| {
            kept.into_iter().for_each(|(shard, writes)| {
                self.store.stage(StagingArea::of(shard.partition), writes)
            });
            self.amend(|replica_state| {
                replica_state.record_set = replica_state.record_set.next();
                replica_state.indexes.clear();
                (
                    replica_state.fence.gc_epoch,
                    replica_state.unfinished,
                    replica_state.filled_for,
                ) = (gc_epoch, gc_epoch.next(), 0);
                replica_state.lose(view.shards().map(|(shard, _)| shard));
            });
        });
        stripes
            .iter_mut()
            .flat_map(|stripe| stripe.values_mut())
            .for_each(|state| state.tree = Tree::default());
    }

    /// Leaves behind a cluster of one, and runs `also` in the same commit. It fails if any value is stored.
    pub fn start_afresh(&self, also: impl FnOnce()) -> bool {
        let mut stripes: Vec<_> = self.stripes.iter().map(|stripe| stripe.lock()).collect();
        let holds_values = |state: &ShardState| {
            let stats = state.tree.summary.stats;
            stats.records > stats.tombstones
        };
        if stripes
            .iter()
            .flat_map(|stripe| stripe.values())
            .any(holds_values)
        {
            return false;
        }
        self.store.together(|| {
            self.amend(|replica_state| {
                *replica_state = ReplicaState {
                    record_set: replica_state.record_set.next(),
                    ..ReplicaState::default()
                }
            });
            also();
        });
        for state in stripes.iter_mut().flat_map(|stripe| stripe.values_mut()) {
            (state.tree, state.renewals, state.edited) =
                (Tree::default(), state.renewals + 1, false);
        }
        true
    }

    /// The writes that carry what can be kept of a shard into the next generation.
    fn salvage(
        &self,
        from: RecordSet,
        shard: Shard,
        state: &mut ShardState,
        gc_epoch: GcEpoch,
    ) -> Result<Vec<Write>, DiskError> {
        let (mut span, mut writes) = (Span::all_of(shard), Vec::new());
        loop {
            let is_own = |actor: Actor| actor.0.wrapping_sub(self.actor(0).0) <= state.renewals;
            let page = self.walk(from, &span, |_, mut record| {
                record.retain_own_writes(is_own, gc_epoch);
                ((!record.is_empty()).then_some(record), true)
            })?;
            state.renewals += u64::from(!page.damaged.is_empty());
            for (address, record) in page.items {
                if !record.is_tombstone() {
                    self.env().mark(Mark::KeptOwnWriteInQuarantine);
                }
                let key = format::record_key(from.next(), shard, address.as_bytes());
                let value = format::encode(&key, &record, record.size());
                writes.push((key, Some(value)));
            }
            span.after = page.resume;
            if span.after.is_none() {
                return Ok(writes);
            }
        }
    }
}
