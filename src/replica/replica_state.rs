//! How far this node's copies can be trusted: its ring, its round, and what it has yet to rebuild.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Index, Replica};
use crate::cluster::Observer;
use crate::config::{ClusterConfig, Shard};
use crate::env::Mark;
use crate::protocol::NamespaceId;
use crate::storage::format::RecordSet;
use crate::transport::{Fence, PeerError};
use crate::version::GcEpoch;

/// It is stored before any record that depends on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplicaState {
    pub record_set: RecordSet,
    pub fence: Fence,
    /// The cluster cannot pass this round without this node. If it has, this disk is an old one.
    pub unfinished: GcEpoch,
    /// The ring epoch of the last change for which this node pulled all its data.
    pub filled_for: u64,
    /// Copies that may lack acknowledged writes, and so do not count toward R.
    pub rebuild: BTreeSet<Shard>,
    /// Counts the times that data went missing, so that a rebuild can tell if it happened again.
    pub losses: u64,
    #[serde(default)]
    pub indexes: BTreeMap<NamespaceId, Index>,
    /// Those in `rebuild` that only missed a ring change. They still have every write that they acknowledged.
    #[serde(default)]
    pub intact: BTreeSet<Shard>,
}

impl ReplicaState {
    pub const METADATA: &str = "standing";

    pub(super) fn lose(&mut self, shards: impl IntoIterator<Item = Shard>) {
        for shard in shards {
            self.rebuild.insert(shard);
            self.intact.remove(&shard);
        }
        self.losses += 1;
    }

    fn miss(&mut self, shards: Vec<Shard>) {
        let intact: Vec<Shard> = shards
            .iter()
            .copied()
            .filter(|&shard| !self.has_lost(shard))
            .collect();
        self.lose(shards);
        self.intact.extend(intact);
    }

    /// Whether this copy may lack a write that it has acknowledged.
    pub fn has_lost(&self, shard: Shard) -> bool {
        self.rebuild.contains(&shard) && !self.intact.contains(&shard)
    }
}

impl Replica {
    pub fn replica_state(&self) -> Arc<ReplicaState> {
        self.replica_state.load_full()
    }

    pub fn gc_epoch(&self) -> GcEpoch {
        self.replica_state.load().fence.gc_epoch
    }

    /// Refuses work that began in another ring or round.
    pub fn check_fence(&self, fence: Fence) -> Result<Arc<ReplicaState>, PeerError> {
        let replica_state = self.replica_state();
        let own = replica_state.fence;
        if fence == own {
            return Ok(replica_state);
        }
        if fence.ring_epoch >= own.ring_epoch && fence.gc_epoch >= own.gc_epoch {
            return Err(PeerError::Behind);
        }
        self.env().mark(if fence.gc_epoch < own.gc_epoch {
            Mark::StaleGcEpochRefused
        } else {
            Mark::StaleRingRefused
        });
        Err(PeerError::Stale(own.gc_epoch))
    }

    /// Moves on to a round that some member has reached.
    pub fn hear(&self, gc_epoch: GcEpoch) {
        let replica_state = self.replica_state.load();
        if gc_epoch <= replica_state.fence.gc_epoch {
            return;
        }
        if gc_epoch > replica_state.unfinished {
            self.quarantine(gc_epoch);
        } else {
            self.amend(|replica_state| {
                replica_state.fence.gc_epoch = replica_state.fence.gc_epoch.max(gc_epoch)
            });
        }
        self.cluster.notifier.notify();
    }

    /// Readies an empty node for a cluster that is in this round. The next one may have begun
    /// without it, but no later one.
    pub fn begin_at(&self, gc_epoch: GcEpoch) {
        self.amend(|replica_state| {
            (replica_state.fence.gc_epoch, replica_state.unfinished) = (gc_epoch, gc_epoch.next())
        });
    }

    /// Notes that this node has done its part of a round, if that is still the current one.
    pub fn finish_gc_epoch(&self, fence: Fence) {
        self.amend(|replica_state| {
            if replica_state.fence == fence {
                replica_state.unfinished = replica_state.unfinished.max(fence.gc_epoch.next());
            }
        });
    }

    /// Notes what a fill that began in `before` has achieved, unless the ring has changed or data was lost since.
    pub fn note_filled(&self, before: &ReplicaState, shards: &[Shard], whole_change: bool) {
        self.amend(|replica_state| {
            if (replica_state.losses, replica_state.fence.ring_epoch)
                == (before.losses, before.fence.ring_epoch)
            {
                replica_state
                    .rebuild
                    .retain(|shard| !shards.contains(shard));
                replica_state.intact.retain(|shard| !shards.contains(shard));
                if whole_change {
                    replica_state.filled_for = replica_state.fence.ring_epoch;
                }
            }
        });
    }

    pub(super) fn amend(&self, change: impl FnOnce(&mut ReplicaState)) {
        let _amending = self.amending.lock();
        let before = self.replica_state();
        let mut replica_state = ReplicaState::clone(&before);
        change(&mut replica_state);
        if replica_state != *before {
            self.store
                .set_metadata(ReplicaState::METADATA, &replica_state);
            self.replica_state.store(Arc::new(replica_state));
        }
    }
}

impl Observer for Replica {
    fn adopting(&self, old: Option<&ClusterConfig>, new: &ClusterConfig) {
        let me = self.cluster.me;
        self.amend(|replica_state| {
            replica_state.fence.ring_epoch = new.ring_epoch;
            // Every epoch after that of a cluster of one needs this node, so only a restored disk skips any.
            // The rounds that it has run alone since then must not pass for the cluster's.
            if old.is_some_and(|old| old.members.len() == 1 && new.epoch > old.epoch + 1) {
                (replica_state.fence.gc_epoch, replica_state.unfinished) = Default::default();
            }
            let same_ring = old.map_or(new.epoch == 1, |old| old.ring_id == new.ring_id);
            if same_ring || replica_state.filled_for == new.ring_id.planned_in {
                return;
            }
            // The change was finished without this node. Only in the ring just before can it be sure
            // that a shard was its own all along.
            let previous = old.filter(|old| old.ring_id.number + 1 == new.ring_id.number);
            let kept = |shard| {
                previous
                    .and_then(|old| old.replicas(shard))
                    .is_some_and(|replicas| replicas.current.contains(&me))
            };
            let missed = new
                .shards()
                .filter(|(shard, replicas)| replicas.current.contains(&me) && !kept(*shard));
            let missed: Vec<Shard> = missed.map(|(shard, _)| shard).collect();
            if !missed.is_empty() {
                self.env().mark(Mark::MissedChangeRebuilt);
                if old.is_some() {
                    replica_state.miss(missed)
                } else {
                    replica_state.lose(missed)
                }
            }
        });
        self.memory.adopt(self.env(), me, old, new);
    }
}
