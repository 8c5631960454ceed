//! Takes a write to the replicas of a far region, so that it crosses the long link once.
//!
//! One of those replicas is the *relay*. It passes the write on to its neighbours, under the sender's fence, and replies
//! for them all. The relay only saves bytes: if it fails, or a neighbour's answer is needed and missing, the sender
//! asks that replica itself. The relay keeps the hints for its neighbours.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Coordinator;
use super::quorum_call::{HEDGE, LINGER};
use crate::cluster::{Calls, Failure, OVERDUE, View};
use crate::env::Mark;
use crate::protocol::Quorum;
use crate::replica::{Replica, serve};
use crate::ring::NodeId;
use crate::transport::{Fence, PeerError, PeerRequest, PeerResponse, ReplicaRequest};

/// Large writes fill the link, and then even a ping is slow. To send them again would fill it further.
const PATIENCE_PER_KIB: Duration = Duration::from_millis(4);
const LONGEST_PATIENCE: Duration = Duration::from_secs(1);

type Outcomes = BTreeMap<NodeId, Result<PeerResponse, Failure>>;

/// The replicas of one far region, as a sender has them.
pub(super) struct Route {
    pub relay: NodeId,
    pub neighbours: Vec<NodeId>,
    /// A relay that owes a reply for this long is passed by.
    patience: Duration,
}

impl Route {
    /// `None` if one call does as well. Each partition has its own first replica, which spreads the work.
    pub fn to(
        view: &View,
        replicas: &[NodeId],
        write: &ReplicaRequest,
        now: Instant,
    ) -> Option<Self> {
        let mut neighbours = replicas.to_vec();
        let first_prompt = neighbours.iter().position(|&it| view.is_prompt(it, now));
        let first_alive = || neighbours.iter().position(|&it| view.is_alive(it));
        let relay = neighbours.remove(first_prompt.or_else(first_alive)?);
        let patience = OVERDUE + time_for_size(write);
        (!neighbours.is_empty()).then_some(Self {
            relay,
            neighbours,
            patience,
        })
    }

    /// When to look whether the relay is silent.
    pub fn due_within(&self, view: &View) -> Duration {
        view.round_trip(self.relay) + self.patience
    }

    pub fn is_silent(&self, view: &View, now: Instant) -> bool {
        !view.is_alive(self.relay) || view.silence(self.relay, now) >= self.patience
    }
}

fn time_for_size(write: &ReplicaRequest) -> Duration {
    let kib = write.written_bytes().unwrap_or(0) >> 10;
    LONGEST_PATIENCE.min(PATIENCE_PER_KIB * kib as u32)
}

impl Coordinator {
    /// Serves the request here and at the neighbours. The response has this node's outcome, and then theirs.
    pub async fn relay(
        &self,
        view: Arc<View>,
        fence: Fence,
        request: ReplicaRequest,
        neighbours: Vec<NodeId>,
    ) -> PeerResponse {
        let (me, extra) = (view.me, time_for_size(&request));
        let call = view.call(fence, PeerRequest::Replica(request.clone()));
        let mut calls = Calls::default();
        for &node in &neighbours {
            calls.send(self.cluster(), &view, node, &call);
        }
        let replica = self.replica.clone();
        calls.add_own(me, async move {
            serve(&replica, &view, me, fence, request).await
        });

        let began = self.env().now();
        let outcomes = self.gather(&mut calls, 1 + neighbours.len(), extra).await;
        let outcome_of = |node| match outcomes.get(node) {
            Some(Ok(response)) => Ok(response.clone()),
            Some(Err(Failure::Refused(refusal))) => Err(refusal.clone()),
            Some(Err(Failure::Net(_))) | None => Err(PeerError::Unconfirmed),
        };
        let response = [&me]
            .into_iter()
            .chain(&neighbours)
            .map(outcome_of)
            .collect();

        let mut lacking = neighbours;
        lacking.retain(|node| !outcomes.get(node).is_some_and(Result::is_ok));
        if !calls.is_empty() || !lacking.is_empty() {
            let finish = finish(self.replica.clone(), calls, lacking, call.request, began);
            self.env().spawn(finish);
        }
        self.env().mark(Mark::Relayed);
        PeerResponse::Several(response)
    }

    /// Waits for all, but not long for one that is much slower than the others.
    async fn gather(&self, calls: &mut Calls, replicas: usize, extra: Duration) -> Outcomes {
        let mut outcomes = Outcomes::new();
        let mut until = self.env().now() + LINGER;
        while let Ok(Some((node, outcome))) = timeout_at(until, calls.next(self.cluster())).await {
            outcomes.insert(node, outcome);
            let patience = match outcomes.values().flatten().count() {
                0 => continue,
                done if done < Quorum::Majority.of(replicas) => OVERDUE + extra,
                _ => HEDGE,
            };
            until = until.min(self.env().now() + patience);
        }
        outcomes
    }
}

/// Lets this node's own part run to its end, and keeps a hint for each neighbour that never confirms a store.
async fn finish(
    replica: Arc<Replica>,
    mut calls: Calls,
    mut lacking: Vec<NodeId>,
    request: PeerRequest,
    began: Instant,
) {
    let until = replica.env().now() + LINGER;
    while let Ok(Some((node, outcome))) = timeout_at(until, calls.next(replica.cluster())).await {
        lacking.retain(|&it| it != node || outcome.is_err());
    }
    if let PeerRequest::Replica(ReplicaRequest::Store { shard, records, .. }) = request {
        for node in lacking {
            replica.hints().add_all(
                replica.env(),
                node,
                shard,
                records.iter().map(|it| &it.0),
                began,
            );
        }
    }
}

/// The replicas that lack a write. It is to cross to a far region once, so only one there gets a hint, and
/// none if a neighbour has the write.
pub(super) fn hint_recipients(
    view: &View,
    mut replicas: Vec<NodeId>,
    has_the_write: impl Fn(NodeId) -> bool,
) -> Vec<NodeId> {
    replicas.sort_by_key(|&node| (view.region_of(node), !view.is_alive(node)));
    let mut recipients = Vec::new();
    for part in view.by_region(&replicas) {
        let candidates = match part {
            [first, ..] if !view.is_far(*first) => part,
            _ if part.iter().any(|&node| has_the_write(node)) => continue,
            _ => &part[..1],
        };
        recipients.extend(candidates.iter().filter(|&&node| !has_the_write(node)));
    }
    recipients
}
