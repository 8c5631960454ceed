//! Sending one request to a shard's replicas, and counting their responses toward a quorum.
//!
//! The caller sends with one of the `ask` methods, and then takes responses from
//! [`QuorumCall::next`] until the quorum [is met](QuorumCall::is_met). It judges each response, and
//! counts or discounts it.

mod far;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};

use super::quorum_error::Requirement;
use super::relay::Route;
use crate::Error;
use crate::cluster::{Calls, Failure, OVERDUE, View, without_bundling};
use crate::config::Shard;
use crate::env::{Bug, Env, Mark};
use crate::protocol::Quorum;
use crate::replica::{Replica, serve};
use crate::ring::{NodeId, QuorumRule, ReplicaSet, Tally};
use crate::storage::{Priority, Reader};
use crate::transport::{
    Call, Consistency, Fence, PeerError, PeerRequest, PeerResponse, ReplicaRequest,
};
use crate::version::{Address, Record, Records};

/// What every step of Paxos needs.
pub(super) const MAJORITY: Consistency = Consistency::new(QuorumRule::Majority, false);
/// How long the replicas that were asked first may take beyond a round trip, before the others are asked too.
pub(super) const HEDGE: Duration = Duration::from_millis(20);
/// How long after a quorum an overdue replica may still come in.
const GRACE: Duration = Duration::from_millis(5);
/// How long replies are still heeded after the client has its answer.
pub(super) const LINGER: Duration = Duration::from_secs(5);

pub(super) struct QuorumCall {
    replica: Arc<Replica>,
    view: Arc<View>,
    shard: Shard,
    /// The shard's N, which every count needs. `None` if the view lacks the shard.
    replica_count: Option<u8>,
    consistency: Consistency,
    call: Call,
    open: Calls,
    /// The replicas that have not been asked.
    reserve: SmallVec<[NodeId; 4]>,
    /// The replicas whose own response counts.
    answered: Tally,
    /// Those, and the replicas whose fallback's response counts.
    credited: Tally,
    fallbacks: Vec<Fallback>,
    /// The far regions whose replicas were asked through a relay.
    routes: Vec<Route>,
    /// When to stop waiting for those who were asked first, and ask more nodes.
    widen_at: Option<Instant>,
    failures: Vec<(NodeId, Failure)>,
}

struct Fallback {
    node: NodeId,
    in_place_of: NodeId,
}

/// Why a call ended without its quorum.
pub(super) enum Halt {
    /// The fence has moved, or a rival has a higher ballot. The request can be made again.
    Outdated,
    Failed(Error),
}

/// Sending.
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
            call: view.call(fence, PeerRequest::Replica(request)),
            open: Calls::default(),
            reserve: SmallVec::new(),
            answered: Tally::default(),
            credited: Tally::default(),
            fallbacks: Vec::new(),
            routes: Vec::new(),
            widen_at: None,
            failures: Vec::new(),
            replica_count: view.replica_count(shard),
            replica,
            view,
            shard,
            consistency,
        }
    }

    /// Asks every other replica that can count, and for a write all. This node's own response is up to the caller.
    pub fn ask_all(&mut self) {
        let view = self.view.clone();
        let replicas = replicas_by_count(self.env(), &view, self.shard, self.replica_count);
        if view.has_regions() {
            self.ask_by_region(&view, replicas);
        } else {
            for node in replicas.all().filter(|&node| node != view.me) {
                self.ask(node);
            }
        }
        if self.consistency.sloppy {
            let now = self.env().now();
            let counted = view.counted(replicas, self.consistency.quorum);
            for node in counted.all().filter(|&node| !view.is_prompt(node, now)) {
                self.ask_fallback_for(node);
            }
            let farthest = counted.all().map(|node| view.round_trip(node)).max();
            self.widen_within(OVERDUE + farthest.unwrap_or_default());
        }
    }

    /// As [`Self::ask_all`] for a `Store`, where `earlier` calls may do its work. A replica is asked only
    /// if it has none open, or declines it.
    pub fn take_over(&mut self, earlier: Calls) {
        self.open.append(earlier);
        let view = self.view.clone();
        let replicas = replicas_by_count(self.env(), &view, self.shard, self.replica_count);
        if view.has_regions() {
            return self.ask_by_region(&view, replicas);
        }
        for node in replicas.all() {
            if self.is_unasked(node) {
                self.ask(node);
            }
        }
    }

    /// Asks only as many other replicas as the quorum needs, and the rest if those fail or are
    /// slow.
    pub fn ask_enough(&mut self) {
        if self.consistency.sloppy {
            return self.ask_all();
        }
        let me = self.view.me;
        let now = self.env().now();
        let mut others: SmallVec<[NodeId; 4]> =
            self.counted().all().filter(|&node| node != me).collect();
        // Each node has its own order, so that its calls share packets and the load still spreads.
        others.sort_unstable_by_key(|node| node.0.wrapping_sub(me.0));
        for node in by_promptness(&self.view, others.into_iter(), now) {
            if self.could_be_met() {
                self.reserve.push(node);
            } else {
                self.ask(node);
            }
        }
        self.widen_at = Some(now + HEDGE + self.open.longest_round_trip());
    }

    /// Asks this node as it would any other, if it is a replica.
    pub fn ask_self(&mut self) {
        if self.replicas().contains(self.view.me) {
            self.ask(self.view.me);
        }
    }

    pub fn ask_reserve(&mut self) {
        for node in std::mem::take(&mut self.reserve) {
            self.ask(node);
        }
    }

    /// Puts this node's own response among the others.
    pub fn add_own(
        &mut self,
        own: impl Future<Output = Result<PeerResponse, PeerError>> + Send + 'static,
    ) {
        self.open.add_own(self.view.me, own);
    }

    /// Sends records to a replica that was seen to lack them. If that fails, anti-entropy sees to
    /// it.
    pub fn repair(&self, node: NodeId, records: Records) {
        let shard = self.shard;
        let fence = self.call.fence;
        let priority = Priority::Ordinary;
        if node == self.view.me {
            let replica = self.replica.clone();
            let mut merge = Box::pin(async move {
                let own = replica.records();
                let _ = own
                    .merge_all(Reader::Peer, fence, shard, &records, priority)
                    .await;
            });
            // Mostly the record is in memory, and the next read here finds the repair done.
            if (&mut merge).now_or_never().is_none() {
                self.env().spawn(merge);
            }
            return;
        }
        let request = ReplicaRequest::Store {
            shard,
            records,
            sync: false,
            priority,
        };
        let call = self.view.call(fence, PeerRequest::Replica(request));
        Calls::default().send(self.replica.cluster(), &self.view, node, &call);
    }

    fn ask(&mut self, node: NodeId) {
        match &self.call.request {
            PeerRequest::Replica(request) if node == self.view.me => {
                let replica = self.replica.clone();
                let view = self.view.clone();
                let fence = self.call.fence;
                let request = request.clone();
                self.add_own(async move { serve(&replica, &view, node, fence, request).await });
            }
            _ => self
                .open
                .send(self.replica.cluster(), &self.view, node, &self.call),
        }
    }

    fn is_unasked(&self, node: NodeId) -> bool {
        node != self.view.me && !self.awaits(node) && !self.has_answered(node)
    }

    fn widen_within(&mut self, time: Duration) {
        let latest = self.env().now() + time;
        self.widen_at = Some(self.widen_at.map_or(latest, |at| at.min(latest)));
    }

    /// Asks the reserve, and with a sloppy quorum a fallback for each replica that is still silent.
    fn widen(&mut self) {
        self.widen_at = None;
        self.ask_reserve();
        self.pass_by_silent_relays();
        if self.consistency.sloppy {
            let silent: Vec<NodeId> = self
                .counted()
                .all()
                .filter(|&node| !self.credited.has(node))
                .collect();
            for node in silent {
                self.ask_fallback_for(node);
            }
        }
    }

    /// Asks the next unused node of its region's preference list, unless the replica has a fallback
    /// under way, or does not count.
    fn ask_fallback_for(&mut self, replica: NodeId) {
        let stands_in = |node| node != replica && self.counts_as(node) == replica;
        if self.open.awaited().any(stands_in) || !self.counted().contains(replica) {
            return;
        }
        let now = self.env().now();
        let is_unused =
            |&node: &NodeId| !self.replicas().contains(node) && self.counts_as(node) == node;
        let region = self.view.region_of(replica);
        let Some(ring) = region.and_then(|region| self.view.ring.of_region(region)) else {
            return;
        };
        let preference_list = ring.preference_list(self.shard.partition);
        let unused = || preference_list.iter().copied().filter(is_unused);
        let chosen = unused()
            .find(|&node| self.view.is_prompt(node, now))
            .or_else(|| unused().find(|&node| self.view.is_reachable(node)));
        if let Some(node) = chosen {
            self.fallbacks.push(Fallback {
                node,
                in_place_of: replica,
            });
            self.ask(node);
        }
    }
}

/// Waiting.
impl QuorumCall {
    /// The next response, which the caller must then [`QuorumCall::count`] or
    /// [`QuorumCall::discount`].
    pub async fn next(&mut self, deadline: Instant) -> Result<(NodeId, PeerResponse), Halt> {
        loop {
            if !self.could_be_met() && !self.reserve.is_empty() {
                self.widen();
            }
            if !self.could_be_met() || self.open.is_empty() {
                return Err(self.unmet());
            }

            let wake = self.widen_at.map_or(deadline, |at| at.min(deadline));
            match timeout_at(wake, self.next_outcome()).await {
                Ok(Some((node, Ok(response)))) => return Ok((node, response)),
                Ok(Some((node, Err(failure)))) => {
                    if let Failure::Refused(PeerError::Stale(gc_epoch)) = failure {
                        // The refuser is ahead in its GC epoch, or else in its ring.
                        self.replica.observe_gc_epoch(gc_epoch);
                        if !self.is_outdated() {
                            let catch_up = self.replica.cluster().catch_up(&self.view, node);
                            let _ = timeout_at(deadline, catch_up).await;
                        }
                        if self.is_outdated() {
                            return Err(Halt::Outdated);
                        }
                    }
                    if let Failure::Refused(PeerError::Unconfirmed) = failure {
                        self.reserve.push(node);
                        self.widen_within(HEDGE);
                    }
                    self.discount(node, failure);
                }
                Err(_) if wake == deadline => {
                    return Err(Halt::Failed(self.requirement().late(self.open.awaited())));
                }
                Err(_) | Ok(None) => self.widen(),
            }
        }
    }

    /// Waits for a quorum of plain acknowledgements.
    pub async fn await_acknowledgements(&mut self, deadline: Instant) -> Result<(), Halt> {
        while !self.is_met() {
            match self.next(deadline).await? {
                (node, PeerResponse::Done) => self.count(node),
                (node, _) => self.discount(node, Failure::garbled()),
            }
        }
        Ok(())
    }

    /// The outcomes that come after the quorum, until all are in or it is too late.
    pub async fn next_late(
        &mut self,
        since: Instant,
    ) -> Option<(NodeId, Result<PeerResponse, Failure>)> {
        timeout_at(since + LINGER, self.next_outcome()).await.ok()?
    }

    /// An outcome that comes soon after the quorum. Replicas that are down are not waited for. Overdue ones get
    /// a moment, since a sound one looks so after a call whose reply nobody has stayed for.
    pub async fn next_prompt(
        &mut self,
        since: Instant,
    ) -> Option<(NodeId, Result<PeerResponse, Failure>)> {
        let alive = self.open.awaited().filter(|&node| self.view.is_alive(node));
        let waits = alive.map(|node| match self.view.is_prompt(node, since) {
            true => HEDGE + self.open.longest_round_trip(),
            false => GRACE,
        });
        let until = since + waits.max()?;
        timeout_at(until, self.next_outcome()).await.ok()?
    }

    pub fn awaits(&self, node: NodeId) -> bool {
        self.open.awaited().any(|awaited| awaited == node)
    }

    /// Whether every node that was asked has replied.
    pub fn is_over(&self) -> bool {
        self.open.is_empty()
    }

    /// Whether some other replica has not answered for itself.
    pub fn lacks_any_peer(&self) -> bool {
        let mut replicas = self.replicas().all();
        replicas.any(|node| node != self.view.me && !self.has_answered(node))
    }

    async fn next_outcome(&mut self) -> Option<(NodeId, Result<PeerResponse, Failure>)> {
        loop {
            match self.open.next(self.replica.cluster()).await? {
                (node, Err(Failure::Refused(PeerError::Declined))) => {
                    self.env().mark(Mark::AskedAgainAfterDecline);
                    without_bundling(|| self.ask(node));
                }
                outcome => return Some(outcome),
            }
        }
    }

    fn is_outdated(&self) -> bool {
        self.replica.state().fence() != self.call.fence
    }

    fn unmet(&self) -> Halt {
        if self.is_outdated() {
            return Halt::Outdated;
        }
        Halt::Failed(self.requirement().unmet(&self.failures))
    }

    fn requirement(&self) -> Requirement<'_> {
        Requirement {
            view: &self.view,
            replicas: self.replicas(),
            quorum: self.consistency.quorum,
        }
    }
}

/// Counting.
impl QuorumCall {
    pub fn count(&mut self, node: NodeId) {
        let replica = self.counts_as(node);
        debug_assert!(
            self.replicas().contains(replica),
            "only replicas and their fallbacks count"
        );
        if replica == node {
            self.answered.count(replica);
        }
        self.credited.count(replica);
    }

    pub fn discount(&mut self, node: NodeId, failure: Failure) {
        self.failures.push((node, failure));
        let replica = self.counts_as(node);
        if self.consistency.sloppy && !self.credited.has(replica) {
            self.ask_fallback_for(replica);
        }
    }

    /// Counts a copy, unless it is rebuilding.
    pub fn count_if_in_sync(&mut self, node: NodeId, in_sync: bool) {
        if in_sync {
            return self.count(node);
        }
        self.env().mark(Mark::RebuildingReplyIgnored);
        self.discount(node, Failure::rebuilding());
    }

    pub fn is_met(&self) -> bool {
        self.has_quorum(|node| self.credited.has(node))
    }

    /// Whether the quorum rests on a fallback.
    pub fn is_sloppy(&self) -> bool {
        debug_assert!(self.consistency.sloppy || self.fallbacks.is_empty());
        !self.fallbacks.is_empty() && !self.has_quorum(|node| self.answered.has(node))
    }

    /// Fallbacks are mostly empty, so "not found" needs the response of at least one true replica.
    pub fn has_reply_from_replica(&self) -> bool {
        self.replicas()
            .current
            .iter()
            .any(|&node| self.has_answered(node))
    }

    pub fn has_answered(&self, replica: NodeId) -> bool {
        self.answered.has(replica)
    }

    /// Whether the quorum would be met if all who were asked answered well.
    fn could_be_met(&self) -> bool {
        self.has_quorum(|replica| {
            self.credited.has(replica)
                || self
                    .open
                    .awaited()
                    .any(|node| self.counts_as(node) == replica)
        })
    }

    fn has_quorum(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        let replicas = self.replicas();
        let mut quorum = self.consistency.quorum;
        if self.env().planted(Bug::CountOneShort)
            && matches!(
                self.call.request,
                PeerRequest::Replica(ReplicaRequest::Store { .. })
            )
        {
            let needed = quorum
                .overall()
                .unwrap_or(Quorum::Majority)
                .of(replicas.current.len());
            quorum = QuorumRule::Count(needed.max(2) as u8 - 1);
        }
        if self.env().planted(Bug::CountFarReplica) && matches!(quorum, QuorumRule::Local(_)) {
            quorum = QuorumRule::Count(Quorum::Majority.of(self.counted().current.len()) as u8);
        }
        self.view.meets(replicas, quorum, counts)
    }

    /// The replica for which a node's response counts: itself, unless it is a fallback.
    fn counts_as(&self, node: NodeId) -> NodeId {
        let fallback = self.fallbacks.iter().find(|fallback| fallback.node == node);
        fallback.map_or(node, |fallback| fallback.in_place_of)
    }
}

/// Accessors.
impl QuorumCall {
    pub fn env(&self) -> &Env {
        self.replica.env()
    }

    /// This node's own copies.
    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn shard(&self) -> Shard {
        self.shard
    }

    pub fn replicas(&self) -> ReplicaSet<'_> {
        replicas_by_count(self.env(), &self.view, self.shard, self.replica_count)
    }

    /// The replicas whose responses can count.
    fn counted(&self) -> ReplicaSet<'_> {
        self.view.counted(self.replicas(), self.consistency.quorum)
    }

    /// The records that it asks the replicas to store, if it does.
    pub fn records(&self) -> &[(Address, Record)] {
        match &self.call.request {
            PeerRequest::Replica(ReplicaRequest::Store { records, .. }) => records,
            _ => &[],
        }
    }
}

/// The replicas whose responses count. A shard that the view lacks has none.
pub(super) fn replicas_of<'a>(env: &Env, view: &'a View, shard: Shard) -> ReplicaSet<'a> {
    replicas_by_count(env, view, shard, view.replica_count(shard))
}

#[inline]
fn replicas_by_count<'a>(
    env: &Env,
    view: &'a View,
    shard: Shard,
    count: Option<u8>,
) -> ReplicaSet<'a> {
    let Some(count) = count else {
        return ReplicaSet {
            current: &[],
            next: None,
        };
    };
    let replicas = view.replica_set(shard, count);
    match replicas.next {
        Some(next) if env.planted(Bug::IgnoreOldReplicas) => ReplicaSet {
            current: next,
            next: None,
        },
        _ => replicas,
    }
}

/// Orders nodes from the most to the least likely to answer soon. Equals keep their order.
pub(super) fn by_promptness(
    view: &View,
    nodes: impl Iterator<Item = NodeId>,
    now: Instant,
) -> SmallVec<[NodeId; 4]> {
    // Shorter silences than this are the ordinary wait for a reply.
    const STEP_MILLIS: u128 = 10;
    let rank = |node| {
        let mut wait = view.silence(node, now);
        let is_far = view.is_far(node);
        if is_far {
            wait += view.round_trip(node);
        }
        (
            node != view.me,
            !view.is_alive(node),
            wait.as_millis() / STEP_MILLIS,
            is_far,
        )
    };
    let mut ranked: SmallVec<[_; 4]> = nodes.map(|node| (rank(node), node)).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, node)| node).collect()
}
