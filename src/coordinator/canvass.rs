//! Putting one question to a shard's homes, and counting their answers toward a quorum.
//!
//! During a ring change the quorum is needed among the old homes and among the new. With a sloppy
//! quorum, the next live node on the ring *stands in* for each home that is down or overdue.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};

use super::{by_promptness, shortfall};
use crate::Error;
use crate::cluster::{Calls, Failure, OVERDUE, View};
use crate::env::{Bug, Mark};
use crate::replica::Replica;
use crate::ring::{Homes, NodeId, Quorum, Shard, Tally};
use crate::transport::{Answer, Ask, Call, Demand, Refusal, ReplicaAsk, Stamp};
use crate::version::{Address, Record, Records};

/// How long the homes that were asked first may take, before the others are asked too.
const HEDGE: Duration = Duration::from_millis(20);
/// How long replies are still heeded after the client has its answer.
const LINGER: Duration = Duration::from_secs(5);

pub(super) struct Canvass {
    pub replica: Arc<Replica>,
    pub view: Arc<View>,
    pub shard: Shard,
    pub stamp: Stamp,
    demand: Demand,
    call: Call,
    calls: Calls,
    /// Homes that have not been asked.
    reserve: SmallVec<[NodeId; 4]>,
    /// Homes whose own answer counts, and those together with the ones whose stand-in's does.
    answered: Tally,
    credited: Tally,
    /// Each stand-in, with its home.
    stand_ins: Vec<(NodeId, NodeId)>,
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

impl Canvass {
    pub fn new(
        replica: Arc<Replica>,
        view: Arc<View>,
        stamp: Stamp,
        shard: Shard,
        demand: Demand,
        ask: ReplicaAsk,
    ) -> Self {
        Self {
            call: Call { edition: view.edition, stamp, ask: Ask::Replica(ask) },
            calls: Calls::default(),
            reserve: SmallVec::new(),
            answered: Tally::default(),
            credited: Tally::default(),
            stand_ins: Vec::new(),
            widen_at: None,
            failures: Vec::new(),
            replica,
            view,
            shard,
            stamp,
            demand,
        }
    }

    /// Asks every other home. This node's own answer is up to the caller.
    pub fn ask_all(&mut self) {
        let (view, now) = (self.view.clone(), self.replica.env().now());
        for home in homes(&self.replica, &view, self.shard).all().filter(|&home| home != view.me) {
            self.ask(home);
            if self.demand.sloppy && (!view.is_alive(home) || view.silence(home, now) >= OVERDUE) {
                self.find_stand_in(home);
            }
        }
        self.widen_at = self.demand.sloppy.then(|| now + OVERDUE);
    }

    /// Asks only as many homes as the quorum needs, and the others if those fail or are slow.
    pub fn ask_enough(&mut self) {
        if self.demand.sloppy {
            return self.ask_all();
        }
        let (view, now) = (self.view.clone(), self.replica.env().now());
        let mut others: SmallVec<[NodeId; 4]> = self.homes().all().filter(|&home| home != view.me).collect();
        // Each node has its own favourites, so that its calls share packets and the load still spreads.
        others.sort_unstable_by_key(|home| home.0.wrapping_sub(view.me.0));
        for home in by_promptness(&view, others.into_iter(), now) {
            if self.could_be_met() { self.reserve.push(home) } else { self.ask(home) }
        }
        self.widen_at = Some(now + HEDGE);
    }

    /// Asks this node as it would any other, if it is a home.
    pub fn ask_self(&mut self) {
        if self.homes().contains(self.view.me) {
            self.ask(self.view.me);
        }
    }

    pub fn ask_reserve(&mut self) {
        std::mem::take(&mut self.reserve).into_iter().for_each(|home| self.ask(home));
    }

    pub fn add_own(&mut self, own: impl Future<Output = Result<Answer, Refusal>> + Send + 'static) {
        self.calls.add_own(self.view.me, own);
    }

    /// The next answer, which the caller must then [`Canvass::count`] or [`Canvass::discount`].
    pub async fn next(&mut self, deadline: Instant) -> Result<(NodeId, Answer), Halt> {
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
                    if let Failure::Refused(Refusal::Stale(round)) = failure {
                        self.replica.hear(round);
                        if !self.is_outdated() {
                            let _ =
                                timeout_at(deadline, self.replica.cluster.catch_up(&self.view, node)).await;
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
    pub async fn next_late(&mut self, since: Instant) -> Option<(NodeId, Result<Answer, Failure>)> {
        timeout_at(since + LINGER, self.calls.next(&self.replica.cluster)).await.ok()?
    }

    /// An outcome that comes soon after the quorum. Homes that are down or overdue are not waited for.
    pub async fn next_prompt(&mut self, since: Instant) -> Option<(NodeId, Result<Answer, Failure>)> {
        self.calls
            .awaited()
            .find(|&node| self.view.is_alive(node) && self.view.silence(node, since) < OVERDUE)?;
        timeout_at(since + HEDGE, self.calls.next(&self.replica.cluster)).await.ok()?
    }

    /// Sends records to a home that was seen to lack them. If that fails, anti-entropy sees to it.
    pub fn repair(&self, home: NodeId, records: Records) {
        let Self { replica, view, shard, stamp, .. } = self;
        if home == view.me {
            let _ = replica.merge_all(*stamp, *shard, &records);
        } else {
            let ask = Ask::Replica(ReplicaAsk::Store { shard: *shard, records, sync: false });
            Calls::default().send(
                &replica.cluster,
                view,
                home,
                &Call { edition: view.edition, stamp: *stamp, ask },
            );
        }
    }

    /// The records that it asks the homes to store.
    pub fn records(&self) -> &[(Address, Record)] {
        if let Ask::Replica(ReplicaAsk::Store { records, .. }) = &self.call.ask { records } else { &[] }
    }

    pub fn count(&mut self, node: NodeId) {
        let home = self.home_of(node);
        if home == node {
            self.answered.count(home);
        }
        self.credited.count(home);
    }

    pub fn discount(&mut self, node: NodeId, failure: Failure) {
        self.failures.push((node, failure));
        let home = self.home_of(node);
        if self.demand.sloppy && !self.credited.has(home) {
            self.find_stand_in(home);
        }
    }

    /// Counts a home's copy, unless it is being refilled.
    pub fn count_if_whole(&mut self, node: NodeId, whole: bool) {
        if whole {
            return self.count(node);
        }
        self.replica.env().mark(Mark::RefillingReplyIgnored);
        self.discount(node, Failure::refilling());
    }

    /// Stand-ins are mostly empty, so "not found" takes the word of a home.
    pub fn has_word_of_home(&self) -> bool {
        self.homes().current.iter().any(|&home| self.has_answered(home))
    }

    pub fn is_met(&self) -> bool {
        self.has_quorum(|home| self.credited.has(home))
    }

    /// Whether the quorum rests on a stand-in.
    pub fn is_sloppy(&self) -> bool {
        !self.stand_ins.is_empty() && !self.has_quorum(|home| self.answered.has(home))
    }

    pub fn homes(&self) -> Homes<'_> {
        homes(&self.replica, &self.view, self.shard)
    }

    pub fn has_answered(&self, home: NodeId) -> bool {
        self.answered.has(home)
    }

    pub fn is_over(&self) -> bool {
        self.calls.is_empty()
    }

    fn could_be_met(&self) -> bool {
        self.has_quorum(|home| {
            self.credited.has(home) || self.calls.awaited().any(|node| self.home_of(node) == home)
        })
    }

    fn has_quorum(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        let (homes, mut quorum) = (self.homes(), self.demand.quorum);
        let is_write = matches!(self.call.ask, Ask::Replica(ReplicaAsk::Store { .. }));
        if is_write && self.replica.env().planted(Bug::CountOneShort) {
            quorum = Quorum::Count(quorum.of(homes.current.len()).max(2) as u8 - 1);
        }
        homes.have_quorum(quorum, counts)
    }

    fn is_outdated(&self) -> bool {
        self.replica.standing().stamp != self.stamp
    }

    fn halt(&self, late: bool) -> Halt {
        if !late && self.is_outdated() {
            return Halt::Outdated;
        }
        let need = shortfall::Need { view: &self.view, homes: self.homes(), quorum: self.demand.quorum };
        Halt::Failed(if late { need.late(self.calls.awaited()) } else { need.unmet(&self.failures) })
    }

    fn ask(&mut self, node: NodeId) {
        match &self.call.ask {
            Ask::Replica(ask) if node == self.view.me => {
                let (replica, view, stamp, ask) =
                    (self.replica.clone(), self.view.clone(), self.stamp, ask.clone());
                self.add_own(async move { replica.serve(&view, node, stamp, ask).await });
            }
            _ => self.calls.send(&self.replica.cluster, &self.view, node, &self.call),
        }
    }

    fn widen(&mut self) {
        self.widen_at = None;
        self.ask_reserve();
        if self.demand.sloppy {
            let silent: Vec<NodeId> = self.homes().all().filter(|&home| !self.credited.has(home)).collect();
            silent.into_iter().for_each(|home| self.find_stand_in(home));
        }
    }

    fn find_stand_in(&mut self, home: NodeId) {
        if self.calls.awaited().any(|node| node != home && self.home_of(node) == home) {
            return;
        }
        let now = self.replica.env().now();
        let is_free = |&node: &NodeId| !self.homes().contains(node) && self.home_of(node) == node;
        let is_prompt = |&node: &NodeId| self.view.is_alive(node) && self.view.silence(node, now) < OVERDUE;
        let preference = self.view.ring.preference(self.shard.partition);
        let free = || preference.iter().copied().filter(is_free);
        if let Some(stand_in) =
            free().find(is_prompt).or_else(|| free().find(|&node| self.view.is_reachable(node)))
        {
            self.stand_ins.push((stand_in, home));
            self.ask(stand_in);
        }
    }

    fn home_of(&self, node: NodeId) -> NodeId {
        self.stand_ins.iter().find(|(stand_in, _)| *stand_in == node).map_or(node, |(_, home)| *home)
    }
}

/// The homes whose answers count.
pub(super) fn homes<'a>(replica: &Replica, view: &'a View, shard: Shard) -> Homes<'a> {
    let homes = view.homes(shard).unwrap_or(Homes { current: &[], next: None });
    match homes.next {
        Some(next) if replica.env().planted(Bug::IgnoreOldReplicas) => Homes { current: next, next: None },
        _ => homes,
    }
}
