//! Putting one question to a shard's replicas, and counting their answers toward a quorum.
//!
//! During a ring change the quorum is needed among the old replicas and among the new. With a sloppy
//! quorum, the next live node on the ring *stands in* for each replica that is down or overdue.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};

use super::{by_promptness, quorum_error};
use crate::Error;
use crate::cluster::{Calls, Failure, OVERDUE, View};
use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::protocol::Quorum;
use crate::replica::Replica;
use crate::ring::{NodeId, ReplicaSet, Tally};
use crate::transport::{
    Call, Consistency, Fence, PeerError, PeerRequest, PeerResponse, ReplicaRequest,
};
use crate::version::{Address, Record, Records};

/// How long the replicas that were asked first may take, before the others are asked too.
const HEDGE: Duration = Duration::from_millis(20);
/// How long replies are still heeded after the client has its answer.
const LINGER: Duration = Duration::from_secs(5);

pub(super) struct QuorumCall {
    pub replica: Arc<Replica>,
    pub view: Arc<View>,
    pub shard: Shard,
    pub fence: Fence,
    consistency: Consistency,
    call: Call,
    calls: Calls,
    /// Replicas that have not been asked.
    reserve: SmallVec<[NodeId; 4]>,
    /// Replicas whose own answer counts, and those together with the ones whose fallback's does.
    answered: Tally,
    credited: Tally,
    /// Each fallback, with its replica.
    fallbacks: Vec<(NodeId, NodeId)>,
    /// When to stop waiting for those who were asked first.
    widen_at: Option<Instant>,
    failures: Vec<(NodeId, Failure)>,
}

/// Why a canvass ended without its quorum.
pub(super) enum Halt {
    /// The ring or the round has changed. The question can be put again.
    Outdated,
    Failed(Error),
}

impl QuorumCall {
    pub fn new(
        replica: Arc<Replica>,
        view: Arc<View>,
        fence: Fence,
        shard: Shard,
        consistency: Consistency,
        request: ReplicaRequest,
    ) -> Self {
        Self {
            call: Call {
                config_version: view.config_version,
                fence,
                request: PeerRequest::Replica(request),
            },
            calls: Calls::default(),
            reserve: SmallVec::new(),
            answered: Tally::default(),
            credited: Tally::default(),
            fallbacks: Vec::new(),
            widen_at: None,
            failures: Vec::new(),
            replica,
            view,
            shard,
            fence,
            consistency,
        }
    }

    /// Asks every other replica. This node's own answer is up to the caller.
    pub fn ask_all(&mut self) {
        let (view, now) = (self.view.clone(), self.replica.env().now());
        for replica in replicas(&self.replica, &view, self.shard)
            .all()
            .filter(|&replica| replica != view.me)
        {
            self.ask(replica);
            if self.consistency.sloppy
                && (!view.is_alive(replica) || view.silence(replica, now) >= OVERDUE)
            {
                self.find_fallback(replica);
            }
        }
        self.widen_at = self.consistency.sloppy.then(|| now + OVERDUE);
    }

    /// Asks only as many replicas as the quorum needs, and the others if those fail or are slow.
    pub fn ask_enough(&mut self) {
        if self.consistency.sloppy {
            return self.ask_all();
        }
        let (view, now) = (self.view.clone(), self.replica.env().now());
        let mut others: SmallVec<[NodeId; 4]> = self
            .replicas()
            .all()
            .filter(|&replica| replica != view.me)
            .collect();
        // Each node has its own favourites, so that its calls share packets and the load still spreads.
        others.sort_unstable_by_key(|replica| replica.0.wrapping_sub(view.me.0));
        for replica in by_promptness(&view, others.into_iter(), now) {
            if self.could_be_met() {
                self.reserve.push(replica)
            } else {
                self.ask(replica)
            }
        }
        self.widen_at = Some(now + HEDGE);
    }

    /// Asks this node as it would any other, if it is a replica.
    pub fn ask_self(&mut self) {
        if self.replicas().contains(self.view.me) {
            self.ask(self.view.me);
        }
    }

    pub fn ask_reserve(&mut self) {
        std::mem::take(&mut self.reserve)
            .into_iter()
            .for_each(|replica| self.ask(replica));
    }

    pub fn add_own(
        &mut self,
        own: impl Future<Output = Result<PeerResponse, PeerError>> + Send + 'static,
    ) {
        self.calls.add_own(self.view.me, own);
    }

    /// The next answer, which the caller must then [`QuorumCall::count`] or [`QuorumCall::discount`].
    pub async fn next(&mut self, deadline: Instant) -> Result<(NodeId, PeerResponse), Halt> {
        loop {
            if !self.could_be_met() && !self.reserve.is_empty() {
                self.widen();
            }
            if !self.could_be_met() || self.calls.is_empty() {
                return Err(self.halt(false));
            }
            let wake = self.widen_at.map_or(deadline, |at| at.min(deadline));
            match timeout_at(wake, self.calls.next(&self.replica.cluster)).await {
                Ok(Some((node, Ok(answer)))) => return Ok((node, answer)),
                Ok(Some((node, Err(failure)))) => {
                    if let Failure::Refused(PeerError::Stale(gc_epoch)) = failure {
                        self.replica.hear(gc_epoch);
                        if !self.is_outdated() {
                            let _ = timeout_at(
                                deadline,
                                self.replica.cluster.catch_up(&self.view, node),
                            )
                            .await;
                        }
                        if self.is_outdated() {
                            return Err(Halt::Outdated);
                        }
                    }
                    self.discount(node, failure);
                }
                Err(_) if wake == deadline => return Err(self.halt(true)),
                Err(_) | Ok(None) => self.widen(),
            }
        }
    }

    /// The outcomes that come after the quorum, until all are in or it is too late.
    pub async fn next_late(
        &mut self,
        since: Instant,
    ) -> Option<(NodeId, Result<PeerResponse, Failure>)> {
        timeout_at(since + LINGER, self.calls.next(&self.replica.cluster))
            .await
            .ok()?
    }

    /// An outcome that comes soon after the quorum. Replicas that are down or overdue are not waited for.
    pub async fn next_prompt(
        &mut self,
        since: Instant,
    ) -> Option<(NodeId, Result<PeerResponse, Failure>)> {
        self.calls
            .awaited()
            .find(|&node| self.view.is_alive(node) && self.view.silence(node, since) < OVERDUE)?;
        timeout_at(since + HEDGE, self.calls.next(&self.replica.cluster))
            .await
            .ok()?
    }

    /// Sends records to a replica that was seen to lack them. If that fails, anti-entropy sees to it.
    pub fn repair(&self, node: NodeId, records: Records) {
        let Self {
            replica,
            view,
            shard,
            fence,
            ..
        } = self;
        if node == view.me {
            let _ = replica.merge_all(*fence, *shard, &records);
        } else {
            let request = PeerRequest::Replica(ReplicaRequest::Store {
                shard: *shard,
                records,
                sync: false,
            });
            Calls::default().send(
                &replica.cluster,
                view,
                node,
                &Call {
                    config_version: view.config_version,
                    fence: *fence,
                    request,
                },
            );
        }
    }

    /// The records that it asks the replicas to store.
    pub fn records(&self) -> &[(Address, Record)] {
        if let PeerRequest::Replica(ReplicaRequest::Store { records, .. }) = &self.call.request {
            records
        } else {
            &[]
        }
    }

    pub fn count(&mut self, node: NodeId) {
        let replica = self.replica_of(node);
        if replica == node {
            self.answered.count(replica);
        }
        self.credited.count(replica);
    }

    pub fn discount(&mut self, node: NodeId, failure: Failure) {
        self.failures.push((node, failure));
        let replica = self.replica_of(node);
        if self.consistency.sloppy && !self.credited.has(replica) {
            self.find_fallback(replica);
        }
    }

    /// Counts a replica's copy, unless it is being rebuilt.
    pub fn count_if_in_sync(&mut self, node: NodeId, in_sync: bool) {
        if in_sync {
            return self.count(node);
        }
        self.replica.env().mark(Mark::RebuildingReplyIgnored);
        self.discount(node, Failure::rebuilding());
    }

    /// Fallbacks are mostly empty, so "not found" takes the word of a replica.
    pub fn has_reply_from_replica(&self) -> bool {
        self.replicas()
            .current
            .iter()
            .any(|&replica| self.has_answered(replica))
    }

    pub fn is_met(&self) -> bool {
        self.has_quorum(|replica| self.credited.has(replica))
    }

    /// Whether the quorum rests on a fallback.
    pub fn is_sloppy(&self) -> bool {
        !self.fallbacks.is_empty() && !self.has_quorum(|replica| self.answered.has(replica))
    }

    pub fn replicas(&self) -> ReplicaSet<'_> {
        replicas(&self.replica, &self.view, self.shard)
    }

    pub fn has_answered(&self, replica: NodeId) -> bool {
        self.answered.has(replica)
    }

    pub fn is_over(&self) -> bool {
        self.calls.is_empty()
    }

    fn could_be_met(&self) -> bool {
        self.has_quorum(|replica| {
            self.credited.has(replica)
                || self
                    .calls
                    .awaited()
                    .any(|node| self.replica_of(node) == replica)
        })
    }

    fn has_quorum(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        let (replicas, mut quorum) = (self.replicas(), self.consistency.quorum);
        let is_write = matches!(
            self.call.request,
            PeerRequest::Replica(ReplicaRequest::Store { .. })
        );
        if is_write && self.replica.env().planted(Bug::CountOneShort) {
            quorum = Quorum::Count(quorum.of(replicas.current.len()).max(2) as u8 - 1);
        }
        replicas.have_quorum(quorum, counts)
    }

    fn is_outdated(&self) -> bool {
        self.replica.replica_state().fence != self.fence
    }

    fn halt(&self, late: bool) -> Halt {
        if !late && self.is_outdated() {
            return Halt::Outdated;
        }
        let need = quorum_error::Need {
            view: &self.view,
            replicas: self.replicas(),
            quorum: self.consistency.quorum,
        };
        Halt::Failed(if late {
            need.late(self.calls.awaited())
        } else {
            need.unmet(&self.failures)
        })
    }

    fn ask(&mut self, node: NodeId) {
        match &self.call.request {
            PeerRequest::Replica(request) if node == self.view.me => {
                let (replica, view, fence, request) = (
                    self.replica.clone(),
                    self.view.clone(),
                    self.fence,
                    request.clone(),
                );
                self.add_own(async move { replica.serve(&view, node, fence, request).await });
            }
            _ => self
                .calls
                .send(&self.replica.cluster, &self.view, node, &self.call),
        }
    }

    fn widen(&mut self) {
        self.widen_at = None;
        self.ask_reserve();
        if self.consistency.sloppy {
            let silent: Vec<NodeId> = self
                .replicas()
                .all()
                .filter(|&replica| !self.credited.has(replica))
                .collect();
            silent
                .into_iter()
                .for_each(|replica| self.find_fallback(replica));
        }
    }

    fn find_fallback(&mut self, replica: NodeId) {
        if self
            .calls
            .awaited()
            .any(|node| node != replica && self.replica_of(node) == replica)
        {
            return;
        }
        let now = self.replica.env().now();
        let is_free =
            |&node: &NodeId| !self.replicas().contains(node) && self.replica_of(node) == node;
        let is_prompt =
            |&node: &NodeId| self.view.is_alive(node) && self.view.silence(node, now) < OVERDUE;
        let preference = self.view.ring.preference_list(self.shard.partition);
        let free = || preference.iter().copied().filter(is_free);
        if let Some(fallback) = free()
            .find(is_prompt)
            .or_else(|| free().find(|&node| self.view.is_reachable(node)))
        {
            self.fallbacks.push((fallback, replica));
            self.ask(fallback);
        }
    }

    fn replica_of(&self, node: NodeId) -> NodeId {
        self.fallbacks
            .iter()
            .find(|(fallback, _)| *fallback == node)
            .map_or(node, |(_, replica)| *replica)
    }
}

/// The replicas whose answers count.
pub(super) fn replicas<'a>(replica: &Replica, view: &'a View, shard: Shard) -> ReplicaSet<'a> {
    let replicas = view.replicas(shard).unwrap_or(ReplicaSet {
        current: &[],
        next: None,
    });
    match replicas.next {
        Some(next) if replica.env().planted(Bug::IgnoreOldReplicas) => ReplicaSet {
            current: next,
            next: None,
        },
        _ => replicas,
    }
}
