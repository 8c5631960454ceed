//! What the repair tasks have done since this process started. None of it is stored.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::config::Shard;
use crate::replica::ReplicaState;
use crate::ring::NodeId;
use crate::storage::format::RecordSet;
use crate::transport::{BootId, Fence, Progress};

#[derive(Default)]
pub(super) struct RepairState {
    last_pulls: BTreeMap<NodeId, LastPull>,
    finished_gc_epoch: Option<FinishedGcEpoch>,
    transfer: TaskStatus,
    handoff: TaskStatus,
    /// The shards that the operator wants taken back, and the record set that was in use then.
    to_take_back: Option<(RecordSet, BTreeSet<Shard>)>,
    /// Whether the disk was too full for what anti-entropy's last pass brought.
    lacks_room: bool,
}

/// The trouble of a node that lacks writes and cannot take them. The reconciler looks for these
/// words, since a report of level 1 has no other place for them.
pub(super) const LACKS_ROOM: &str =
    "has a full disk and lacks some writes; tombstones are kept until it has room for those";

/// Anti-entropy's last complete pull from a peer.
#[derive(Clone, Copy)]
pub(super) struct LastPull {
    pub fence: Fence,
    /// The peer's process when the pull began.
    pub boot: BootId,
    pub began: Instant,
    pub next_due: Instant,
    /// Until when not even a new fence makes the next one due.
    pub rests_until: Instant,
}

/// A GC epoch of which this process has done its part.
#[derive(PartialEq)]
pub(super) struct FinishedGcEpoch {
    pub fence: Fence,
    /// The process of each partner that it pulled from.
    pub pulled_from: BTreeMap<NodeId, BootId>,
}

/// How a task that moves whole shards is doing.
#[derive(Default)]
pub(super) struct TaskStatus {
    /// `None` while it has nothing to do.
    pub progress: Option<Progress>,
    /// What held up its last pass, in words for the operator.
    pub troubles: Vec<String>,
}

impl RepairState {
    pub fn last_pull(&self, peer: NodeId) -> Option<LastPull> {
        self.last_pulls.get(&peer).copied()
    }

    pub fn set_last_pull(&mut self, peer: NodeId, pull: LastPull) {
        self.last_pulls.insert(peer, pull);
    }

    pub fn pull_again_if_restarted(&mut self, peer: NodeId, boot: BootId, now: Instant) {
        if let Some(pull) = self.last_pulls.get_mut(&peer)
            && pull.boot != boot
        {
            pull.next_due = now;
        }
    }

    pub fn finished_gc_epoch(&self) -> Option<&FinishedGcEpoch> {
        self.finished_gc_epoch.as_ref()
    }

    pub fn set_finished_gc_epoch(&mut self, finished: FinishedGcEpoch) {
        self.finished_gc_epoch = Some(finished);
    }

    pub fn transfer_status(&mut self) -> &mut TaskStatus {
        &mut self.transfer
    }

    pub fn handoff_status(&mut self) -> &mut TaskStatus {
        &mut self.handoff
    }

    /// The progress of the transfer to this node, or else that of the handoff from it.
    pub fn progress(&self) -> Option<Progress> {
        self.transfer.progress.or(self.handoff.progress)
    }

    pub fn troubles(&self) -> Vec<String> {
        let mut troubles = [self.transfer.troubles.as_slice(), &self.handoff.troubles].concat();
        if self.lacks_room && !troubles.iter().any(|trouble| trouble == LACKS_ROOM) {
            troubles.push(LACKS_ROOM.into());
        }
        troubles
    }

    pub fn lacks_room(&self) -> bool {
        self.lacks_room
    }

    pub fn set_lacks_room(&mut self, lacks_room: bool) {
        self.lacks_room = lacks_room;
    }

    pub fn take_back(&mut self, replica: &ReplicaState, mut shards: Vec<Shard>) {
        shards.retain(|shard| replica.quarantined.contains_key(shard));
        shards.extend(self.shards_to_take_back(replica));
        self.to_take_back = Some((replica.record_set, shards.into_iter().collect()));
    }

    /// Those that are still in quarantine. The operator's word does not cover a later quarantine.
    pub fn shards_to_take_back(&self, replica: &ReplicaState) -> Vec<Shard> {
        self.to_take_back
            .iter()
            .filter(|(record_set, _)| *record_set == replica.record_set)
            .flat_map(|(_, shards)| shards.iter().copied())
            .filter(|shard| replica.quarantined.contains_key(shard))
            .collect()
    }
}
