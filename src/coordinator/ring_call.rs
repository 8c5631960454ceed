//! One request to every member in a namespace's regions, about all of it.
//!
//! Each node answers for all its shards. Among the responses, the call needs a quorum of every shard
//! whose copies are in sync.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::Coordinator;
use super::quorum_call::{Halt, replicas_of};
use super::quorum_error::Requirement;
use crate::Error;
use crate::cluster::{Calls, Failure, View};
use crate::config::{Namespace, Shard};
use crate::env::Mark;
use crate::protocol::Partition;
use crate::replica::serve;
use crate::ring::{NodeId, QuorumRule};
use crate::transport::{
    Census, Fence, IndexPage, PeerError, PeerRequest, PeerResponse, RangePage, ReplicaRequest,
};

/// A response that speaks for many shards.
pub(super) trait RingResponse: Sized {
    fn from_response(response: PeerResponse) -> Option<Box<Self>>;

    /// The partitions for which it does not count, in order.
    fn rebuilding(&self) -> &[Partition];

    fn is_in_sync(&self, partition: Partition) -> bool {
        self.rebuilding().binary_search(&partition).is_err()
    }
}

impl RingResponse for RangePage {
    fn from_response(response: PeerResponse) -> Option<Box<Self>> {
        match response {
            PeerResponse::Page(page) => Some(page),
            _ => None,
        }
    }

    fn rebuilding(&self) -> &[Partition] {
        &self.rebuilding
    }
}

impl RingResponse for IndexPage {
    fn from_response(response: PeerResponse) -> Option<Box<Self>> {
        match response {
            PeerResponse::Entries(page) => Some(page),
            _ => None,
        }
    }

    fn rebuilding(&self) -> &[Partition] {
        &self.rebuilding
    }
}

impl RingResponse for Census {
    fn from_response(response: PeerResponse) -> Option<Box<Self>> {
        match response {
            PeerResponse::Census(census) => Some(census),
            _ => None,
        }
    }

    fn rebuilding(&self) -> &[Partition] {
        &self.rebuilding
    }
}

/// The responses, and the view and fence under which they were given.
pub(super) struct Gathered<T> {
    pub view: Arc<View>,
    pub fence: Fence,
    pub responses: Vec<(NodeId, Box<T>)>,
}

impl Coordinator {
    /// Sends the request that `request_for` makes of the current view, until the fence holds still.
    pub(super) async fn ask_ring<T: RingResponse>(
        &self,
        mut view: Arc<View>,
        namespace: &Namespace,
        quorum: QuorumRule,
        deadline: Instant,
        request_for: impl Fn(&View) -> ReplicaRequest,
    ) -> Result<Gathered<T>, Error> {
        loop {
            let call = RingCall::send(
                self,
                &view,
                &audience(&view, namespace, quorum),
                request_for(&view),
            );
            let fence = call.fence;
            match call.gather(namespace, quorum, deadline).await {
                Ok(responses) => {
                    return Ok(Gathered {
                        view,
                        fence,
                        responses,
                    });
                }
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.env().mark(Mark::ScanRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }
}

/// The peers in the regions whose replicas can count.
fn audience(view: &View, namespace: &Namespace, quorum: QuorumRule) -> Vec<NodeId> {
    // All of a namespace's shards have replicas in the same regions.
    let any_shard = view.shards_of(namespace).take(1);
    let counted = any_shard.flat_map(|(_, replicas)| view.counted(replicas, quorum).all());
    let regions =
        Vec::from_iter(counted.filter_map(|node| Some(view.members.get(&node)?.region())));
    let is_there = |peer: &NodeId| regions.contains(&view.members[peer].region());
    view.peers().filter(is_there).collect()
}

struct RingCall<'a, T> {
    coordinator: &'a Coordinator,
    view: &'a View,
    fence: Fence,
    open: Calls,
    responses: Vec<(NodeId, Box<T>)>,
    failures: Vec<(NodeId, Failure)>,
}

impl<'a, T: RingResponse> RingCall<'a, T> {
    fn send(
        coordinator: &'a Coordinator,
        view: &'a Arc<View>,
        peers: &[NodeId],
        request: ReplicaRequest,
    ) -> Self {
        let fence = coordinator.replica().fence(view);
        let call = view.call(fence, PeerRequest::Replica(request.clone()));
        let mut open = Calls::default();
        for &peer in peers {
            open.send(coordinator.cluster(), view, peer, &call);
        }
        let replica = coordinator.replica().clone();
        let own_view = view.clone();
        open.add_own(view.me, async move {
            serve(&replica, &own_view, own_view.me, fence, request).await
        });

        Self {
            coordinator,
            view,
            fence,
            open,
            responses: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// A quorum that is met stays met, so each partition is checked once.
    async fn gather(
        mut self,
        namespace: &Namespace,
        quorum: QuorumRule,
        deadline: Instant,
    ) -> Result<Vec<(NodeId, Box<T>)>, Halt> {
        for index in 0..self.view.ring.partitions() {
            let partition = Partition(index as u16);
            let shard = Shard {
                namespace: namespace.id,
                partition,
            };
            let replicas = replicas_of(self.coordinator.env(), self.view, shard);
            let requirement = Requirement {
                view: self.view,
                replicas,
                quorum,
            };

            while !self
                .view
                .meets(replicas, quorum, |node| self.has_answered(node, partition))
            {
                let may_count = |node| self.has_answered(node, partition) || self.is_awaited(node);
                if !self.view.meets(replicas, quorum, may_count) {
                    return Err(Halt::Failed(self.unmet(&requirement, partition)));
                }
                let next = timeout_at(deadline, self.open.next(self.coordinator.cluster())).await;
                let Ok(Some((node, outcome))) = next else {
                    let silent = self.open.awaited().filter(|&node| replicas.contains(node));
                    return Err(Halt::Failed(requirement.late(silent)));
                };
                self.take(node, outcome, deadline).await?;
            }
        }
        Ok(self.responses)
    }

    async fn take(
        &mut self,
        node: NodeId,
        outcome: Result<PeerResponse, Failure>,
        deadline: Instant,
    ) -> Result<(), Halt> {
        match outcome {
            Ok(response) => match T::from_response(response) {
                Some(response) => self.responses.push((node, response)),
                None => self.failures.push((node, Failure::garbled())),
            },
            Err(failure) => {
                let replica = self.coordinator.replica();
                if let Failure::Refused(PeerError::Stale(gc_epoch)) = failure {
                    replica.observe_gc_epoch(gc_epoch);
                    let _ = timeout_at(deadline, replica.cluster().catch_up(self.view, node)).await;
                }
                if replica.state().fence() != self.fence {
                    return Err(Halt::Outdated);
                }
                self.failures.push((node, failure));
            }
        }
        Ok(())
    }

    fn has_answered(&self, node: NodeId, partition: Partition) -> bool {
        let mut responses = self.responses.iter();
        responses.any(|(sender, response)| *sender == node && response.is_in_sync(partition))
    }

    fn is_awaited(&self, node: NodeId) -> bool {
        self.open.awaited().any(|awaited| awaited == node)
    }

    fn unmet(&self, requirement: &Requirement, partition: Partition) -> Error {
        let mut failures = self.failures.clone();
        for &(node, _) in &self.responses {
            if !self.has_answered(node, partition) {
                failures.push((node, Failure::rebuilding()));
            }
        }
        failures.retain(|(node, _)| requirement.replicas.contains(*node));
        requirement.unmet(&failures)
    }
}
