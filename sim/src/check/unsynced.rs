//! What a crash excuses in a namespace with `sync=false`: the loss of what its node had not synced.

use std::collections::BTreeSet;

use super::quorum::QuorumRules;
use crate::history::Op;
use crate::world::MachineId;

impl QuorumRules<'_> {
    /// Whether the key's namespace acknowledges a write before it is on disk.
    pub fn is_unsynced(&self, key: &str) -> bool {
        key.split_once('/')
            .is_some_and(|(namespace, _)| self.history.unsynced.contains(namespace))
    }

    /// The machines that may have acknowledged the write, and then crashed before they had synced
    /// it.
    pub fn crashed_unsynced(&self, write: &Op) -> BTreeSet<MachineId> {
        if !self.is_unsynced(&write.key) {
            return BTreeSet::new();
        }
        let crashes = self.history.crashes.iter();
        crashes
            .filter(|crash| {
                crash.synced_before <= write.ended.time && write.began.time <= crash.time
            })
            .map(|crash| crash.machine)
            .collect()
    }

    /// Whether `reader` may have asked a node that lost the write in a crash, before the replicas
    /// converged.
    pub fn may_be_missed_after_crash(&self, reader: &Op, write: &Op) -> bool {
        reader.began.era <= write.ended.era && !self.crashed_unsynced(write).is_empty()
    }
}
