//! Calls to one peer, for one piece of repair work.

use std::collections::BTreeMap;
use std::time::Duration;

use super::context::RepairContext;
use crate::cluster::{Failure, View};
use crate::ring::NodeId;
use crate::storage::DiskError;
use crate::transport::{Fence, PeerError, PeerRequest, PeerResponse, ReplicaRequest};

/// For a call that carries only hashes.
const HASHES_TIMEOUT: Duration = Duration::from_secs(10);
/// For a call that carries records, which may hold the largest values.
const RECORDS_TIMEOUT: Duration = Duration::from_secs(60);
/// Over a long link, most of the time of each is spent waiting.
const FAR_SHARDS_AT_ONCE: usize = 16;

/// All of a session's calls carry one fence, so its work fails if the ring or the GC epoch moves
/// on.
#[derive(Clone, Copy)]
pub(super) struct Session<'a> {
    pub context: &'a RepairContext,
    pub view: &'a View,
    pub fence: Fence,
    pub peer: NodeId,
}

impl<'a> Session<'a> {
    /// Begins a session in the current GC epoch.
    pub fn new(context: &'a RepairContext, view: &'a View, peer: NodeId) -> Self {
        Self {
            context,
            view,
            fence: context.replica().fence(view),
            peer,
        }
    }

    /// How many shards to work on at once, given how many keep a near peer busy.
    pub fn shards_at_once(&self, if_near: usize) -> usize {
        if self.view.is_far(self.peer) {
            FAR_SHARDS_AT_ONCE
        } else {
            if_near
        }
    }

    /// Calls the peer. If it refuses for being in a later GC epoch, this node moves on to that one.
    pub async fn ask(&self, request: ReplicaRequest) -> Result<PeerResponse, Failure> {
        let timeout = match request {
            ReplicaRequest::Store { .. } | ReplicaRequest::Fetch { .. } => RECORDS_TIMEOUT,
            _ => HASHES_TIMEOUT,
        };
        let request = PeerRequest::Replica(request);
        let cluster = self.context.cluster();
        let outcome = cluster
            .ask(self.view, self.peer, self.fence, request, timeout)
            .await;

        if let Err(Failure::Refused(PeerError::Stale(gc_epoch))) = outcome {
            self.context.replica().observe_gc_epoch(gc_epoch);
        }
        outcome
    }
}

/// Whether the failure will pass by itself in a moment, so that the work need only be begun again.
pub(super) fn is_transient(failure: &Failure) -> bool {
    matches!(
        failure,
        Failure::Refused(PeerError::Stale(_) | PeerError::Behind | PeerError::Loading)
    )
}

/// Whether a pull has failed because this node has no room for what it brought.
pub(super) fn lacked_room(context: &RepairContext, failure: &Failure) -> bool {
    matches!(failure, Failure::Refused(PeerError::Disk(DiskError::Full)))
        && context.replica().store().is_full()
}

/// The peers that have failed in one pass of a task, and are not tried again until the next.
#[derive(Default)]
pub(super) struct FailedPeers {
    /// What to tell the operator about each. A transient failure is not worth telling.
    troubles: BTreeMap<NodeId, Option<String>>,
}

impl FailedPeers {
    /// `what_failed` is such as "cannot copy from n2".
    pub fn add(&mut self, peer: NodeId, what_failed: &str, failure: &Failure) {
        let trouble = (!is_transient(failure)).then(|| format!("{what_failed}: {failure}"));
        self.troubles.insert(peer, trouble);
    }

    pub fn contains(&self, peer: NodeId) -> bool {
        self.troubles.contains_key(&peer)
    }

    pub fn into_troubles(self) -> Vec<String> {
        self.troubles.into_values().flatten().collect()
    }
}
