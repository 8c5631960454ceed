//! The Paxos proposer for conditional writes to one address.
//!
//! Each batch of conditional writes is one round among the key's replicas:
//!
//! 1. *Prepare.* A majority promise to refuse lower ballots, and show their records. A proposal
//!    that one of them has accepted may have been chosen, so it is finished first.
//! 2. *Accept.* A majority accept the records that the caller has made from what they showed. That
//!    chooses them. A request that changes nothing needs this phase too, or an earlier proposal
//!    that it did not see could still be chosen after its answer.
//! 3. *Commit.* A majority store the records as ordinary versions, where any quorum read finds
//!    them.
//!
//! With two or three replicas, the last two share a round trip: see `early_commit`.
//!
//! For example, A and B both try to create a key. A prepares ballot 256, and B then prepares 512.
//! A's accept is refused, so it prepares again with 768, finds B's value, and tells its client that
//! the key exists.
//!
//! # Invariants
//!
//! - A proposer's ballots only rise, and no two proposers win the same one.
//! - What a new proposal is made from is on a majority, and has every earlier chosen write in it.
//! - A client hears of success only after the commit.
//! - During a ring change, each phase needs majorities of the old replicas and of the new.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::early_commit::EarlyCommit;
use super::room::{Room, find_room};
use crate::cluster::{Failure, OVERDUE, View};
use crate::config::Shard;
use crate::coordinator::quorum_call::{Halt, MAJORITY, QuorumCall, replicas_of};
use crate::coordinator::quorum_error::check_availability;
use crate::coordinator::{Coordinator, Purpose};
use crate::env::{Bug, Env, Mark};
use crate::protocol::NamespaceId;
use crate::replica::{LocalCopy, Promise, mention_full_disk};
use crate::ring::NodeId;
use crate::storage::{Priority, Reader};
use crate::transport::{Fence, PeerError, PeerResponse, ReplicaRequest};
use crate::version::{
    Address, BALLOT_STRIDE, GcEpoch, Proposal, Record, Records, Roles, ballot_above,
};
use crate::{Code, Error};

const SHORTEST_BACKOFF: Duration = Duration::from_millis(2);
const LONGEST_BACKOFF: Duration = Duration::from_millis(64);
/// A ballot may lead the clock by less without any rival, as when rounds follow each other closely.
const SHORTEST_TURN: Duration = Duration::from_millis(8);

pub struct Proposer<'a> {
    pub(in crate::coordinator) coordinator: &'a Coordinator,
    pub(in crate::coordinator) shard: Shard,
    pub(in crate::coordinator) address: &'a Address,
    /// The highest ballot that it has used or heard of.
    highest: u64,
    backoff: Duration,
    /// What is left of a rival's turn, which comes before the backoff.
    rivals_turn: Duration,
}

/// A ballot that a majority has promised.
pub struct PreparedBallot {
    view: Arc<View>,
    fence: Fence,
    pub ballot: u64,
    /// The merge of what the majority showed.
    pub record: Record,
    /// The roles of the versions that one of them held and another knew to be dead.
    pub disputed: Roles,
    /// Whether each of them showed exactly that record.
    is_unanimous: bool,
    /// Whether a majority has room for more data. If not, the proposal must add none.
    pub has_room: bool,
}

/// What a majority has voted.
#[derive(Default)]
pub(in crate::coordinator) struct Votes {
    /// The record that each voter showed, or `None` where it was the known one.
    shown: Vec<Option<Record>>,
    /// The voters whose disks are full.
    full: Vec<NodeId>,
}

impl PreparedBallot {
    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    pub fn fence(&self) -> Fence {
        self.fence
    }

    pub fn gc_epoch(&self) -> GcEpoch {
        self.fence.gc_epoch
    }

    /// The number of the namespace's last flush, which the replicas have applied to their promises.
    pub fn flush_number(&self, namespace: NamespaceId) -> u32 {
        self.view
            .flushes
            .get(&namespace)
            .map_or(0, |flush| flush.tombstone.number)
    }

    fn priority(&self) -> Priority {
        if self.has_room {
            Priority::Ordinary
        } else {
            Priority::Freeing
        }
    }

    /// A disk that has filled up since its promise ends the round. The next one will know of it.
    pub(in crate::coordinator) fn retry_if_filled(&self, env: &Env, halt: Halt) -> Halt {
        let could_tell = !self.view.level.is_first() && !env.planted(Bug::RefuseFreeing);
        match halt {
            Halt::Failed(error) if error.code == Code::DiskFull && self.has_room && could_tell => {
                Halt::Outdated
            }
            halt => halt,
        }
    }
}

impl<'a> Proposer<'a> {
    pub fn new(coordinator: &'a Coordinator, shard: Shard, address: &'a Address) -> Self {
        Self {
            coordinator,
            shard,
            address,
            highest: 0,
            backoff: Duration::ZERO,
            rivals_turn: Duration::ZERO,
        }
    }

    /// Wins a ballot whose record is on a majority, and has every write that was chosen so far.
    pub async fn begin(&mut self, deadline: Instant) -> Result<PreparedBallot, Error> {
        let env = self.coordinator.env();
        let mut view = self.coordinator.member()?;
        loop {
            if !self.backoff.is_zero() {
                let pause = std::mem::take(&mut self.rivals_turn) + env.about(self.backoff);
                sleep_until(deadline.min(env.now() + pause)).await;
            }
            match self.try_begin(view, deadline).await {
                Ok(prepared) => return Ok(prepared),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => {}
            }
            view = match self.coordinator.fresh_view(deadline).await {
                Err(error) if error.code == Code::DeadlinePassed => {
                    return Err(Error::new(
                        error.code,
                        "other nodes kept writing the key until the deadline",
                    ));
                }
                view => view?,
            };
        }
    }

    /// Whether a majority, asked now, holds nothing that the promises did not show. It is false if
    /// they are slow to tell.
    pub async fn is_still_current(&self, prepared: &PreparedBallot) -> bool {
        let read = self.coordinator.read(
            prepared.view.clone(),
            self.shard,
            self.address,
            MAJORITY,
            Purpose::MetadataOnly,
            self.coordinator.env().now() + OVERDUE + prepared.view.round_trip_to(self.shard),
        );
        read.await.is_ok_and(|found| {
            let mut merged = prepared.record.clone();
            merged.merge(&found.record);
            merged.versions() == prepared.record.versions()
        })
    }

    /// Has a proposal accepted and committed. `None` proposes no change. It returns false if the
    /// caller must begin anew. After that, or an error, the proposal may yet be chosen.
    pub async fn decide(
        &mut self,
        prepared: &PreparedBallot,
        proposal: Option<Proposal>,
        deadline: Instant,
    ) -> Result<bool, Error> {
        match self.accept_and_commit(prepared, proposal, deadline).await {
            Ok(()) => {
                self.end_backoff();
                Ok(true)
            }
            Err(Halt::Outdated) => Ok(false),
            Err(Halt::Failed(error)) => Err(error),
        }
    }

    /// Puts records that were read since the prepare on a majority, so that a proposal can be made
    /// from them. It returns false if the caller must begin anew.
    pub async fn build_on(
        &self,
        prepared: &mut PreparedBallot,
        records: Records,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let own = records.iter().find(|(address, _)| address == self.address);
        if let Some((_, record)) = own {
            // A rival has been at work, whose ballot a majority has promised.
            if record.revision() > prepared.record.revision() {
                return Ok(false);
            }
            prepared.record.merge(record);
        }
        let mut store = self.store(prepared, records);
        let stored = store.await_acknowledgements(deadline).await;
        match stored.map_err(|halt| prepared.retry_if_filled(self.coordinator.env(), halt)) {
            Ok(()) => Ok(true),
            Err(Halt::Outdated) => Ok(false),
            Err(Halt::Failed(error)) => Err(error),
        }
    }

    async fn try_begin(
        &mut self,
        view: Arc<View>,
        deadline: Instant,
    ) -> Result<PreparedBallot, Halt> {
        let env = self.coordinator.env();
        let prepared = self.prepare(view, deadline).await?;

        match prepared.record.proposal() {
            Some(mut earlier)
                if earlier.is_undecided_in(&prepared.record)
                    && !env.planted(Bug::IgnoreAccepted) =>
            {
                env.mark(Mark::ProposalFinished);
                earlier.set_gc_epoch(prepared.gc_epoch());
                self.accept_and_commit(&prepared, Some(earlier), deadline)
                    .await?;
                // That has used up the ballot.
                Err(Halt::Outdated)
            }
            _ if prepared.is_unanimous => Ok(prepared),
            _ => {
                // What only a minority holds could vanish after the caller has acted on it.
                env.mark(Mark::PromisersRepaired);
                let records = with_last_commit(self.address, prepared.record.clone());
                self.store(&prepared, records)
                    .await_acknowledgements(deadline)
                    .await
                    .map_err(|halt| prepared.retry_if_filled(env, halt))?;
                Ok(prepared)
            }
        }
    }

    async fn prepare(
        &mut self,
        view: Arc<View>,
        deadline: Instant,
    ) -> Result<PreparedBallot, Halt> {
        let replica = self.coordinator.replica();
        let fence = replica.fence(&view);
        let replicas = replicas_of(replica.env(), &view, self.shard);
        check_availability(&view, replicas, MAJORITY).map_err(Halt::Failed)?;

        let mut ballot = self.next_ballot().map_err(Halt::Failed)?;
        let mut own = None;
        if replicas.contains(view.me) {
            own = Some(self.promise_here(fence, &mut ballot, deadline).await);
        }
        if let Some(Err(PeerError::Outbid(highest))) = own {
            self.yield_to_rival(highest);
            return Err(Halt::Outdated);
        }
        let known = match &own {
            Some(Ok(own)) => Some(own.copy.record.digest(self.address)),
            _ => None,
        };
        let mut prepared = PreparedBallot {
            view,
            fence,
            ballot,
            record: Record::default(),
            disputed: Roles::default(),
            is_unanimous: false,
            has_room: true,
        };
        let request = ReplicaRequest::Promise {
            shard: self.shard,
            address: self.address.clone(),
            ballot,
            known,
        };
        let mut call = self.quorum_call(&prepared, request);

        match own {
            Some(Ok(Promise { copy, kept })) => {
                let LocalCopy { record, in_sync } = copy;
                let promise = PeerResponse::Copy {
                    record: None,
                    in_sync,
                };
                let promise = mention_full_disk(replica, &prepared.view, promise);
                call.add_own(async move { Ok(kept.await.map(|()| promise)?) });
                prepared.record = record;
            }
            Some(Err(refusal)) => call.discount(prepared.view.me, refusal.into()),
            None => {}
        }
        call.ask_all();
        let Votes { shown, full } = self.gather_votes(&mut call, deadline, |_| ()).await?;
        if !full.is_empty() {
            match find_room(&mut call, &full, deadline).await? {
                Room::OnMajority => {}
                Room::Lacking => prepared.has_room = false,
                Room::Outbid(highest) => {
                    self.yield_to_rival(highest);
                    return Err(Halt::Outdated);
                }
            }
        }

        for record in shown.iter().flatten() {
            prepared.disputed |= prepared.record.disputed_with(record);
            prepared.record.merge(record);
        }
        let digest = prepared.record.digest(self.address);
        prepared.is_unanimous = shown.iter().all(|record| match record {
            Some(record) => record.digest(self.address) == digest,
            None => known == Some(digest),
        });
        Ok(prepared)
    }

    /// Ballots follow the wall clock, so that a proposer's first one is likely to be high enough. After
    /// lost rounds they lead it by the backoff, which asks rivals for a turn of that length.
    fn next_ballot(&mut self) -> Result<u64, Error> {
        let end_of_turn = self.coordinator.env().wall().plus(self.backoff);
        let ballot = ballot_above(self.highest.max(end_of_turn.0))
            .ok_or_else(|| Error::new(Code::Internal, "the key's ballots are used up"))?;
        debug_assert!(ballot > self.highest, "a proposer's ballots only rise");
        self.highest = ballot + BALLOT_STRIDE - 1;
        Ok(ballot)
    }

    /// For how long to leave the key to the rival that has this ballot. Without turns, proposers near the
    /// replicas would spoil every round of a far one. A longer lead than any backoff gives is a wrong clock's.
    fn turn_of(&self, ballot: u64) -> Duration {
        let lead = Duration::from_micros(ballot.saturating_sub(self.coordinator.env().wall().0));
        let is_turn = lead > SHORTEST_TURN
            && self.coordinator.view().is_some_and(|view| {
                let farthest = view.peers().map(|peer| view.round_trip(peer)).max();
                lead <= 2 * longest_backoff(farthest.unwrap_or_default())
            });
        if is_turn { lead } else { Duration::ZERO }
    }

    /// Gets this node's own promise, and raises the ballot until it can, unless it is a rival's turn. That
    /// costs no round trip.
    async fn promise_here(
        &mut self,
        fence: Fence,
        ballot: &mut u64,
        deadline: Instant,
    ) -> Result<Promise, PeerError> {
        let acceptor = self.coordinator.replica().acceptor();
        loop {
            match acceptor
                .promise(
                    Reader::Client(deadline),
                    fence,
                    self.shard,
                    self.address,
                    *ballot,
                )
                .await
            {
                Err(PeerError::Outbid(highest)) if self.turn_of(highest).is_zero() => {
                    self.highest = highest;
                }
                outcome => return outcome,
            }
            *ballot = self.next_ballot()?;
        }
    }

    async fn accept_and_commit(
        &mut self,
        prepared: &PreparedBallot,
        proposal: Option<Proposal>,
        deadline: Instant,
    ) -> Result<(), Halt> {
        let env = self.coordinator.env();
        let mut vote = Record::default();
        vote.propose(prepared.ballot, proposal.as_ref(), prepared.gc_epoch());
        let mut accept = self.send_accept(prepared, vote.clone());
        let request = proposal.is_some().then(|| ReplicaRequest::AcceptAndCommit {
            shard: self.shard,
            address: self.address.clone(),
            vote,
            priority: prepared.priority(),
        });
        let mut early_commit = EarlyCommit::new(prepared.fence, request);
        let send_if_due = |accept: &QuorumCall| early_commit.send_if_due(accept);
        let accepted = self.gather_votes(&mut accept, deadline, send_if_due).await;
        accepted.map_err(|halt| prepared.retry_if_filled(env, halt))?;

        let Some(proposal) = proposal else {
            return Ok(());
        };
        let must_clear = !proposal.changes_own_record();
        let records = proposal.into_commit(prepared.ballot, prepared.gc_epoch());
        let mut commit = self.begin_store(prepared, records);
        commit.take_over(early_commit.into_calls());
        if env.planted(Bug::AnswerBeforeCommit) {
            return Ok(());
        }
        let mut committed = commit.await_acknowledgements(deadline).await;
        // Only now, or repair could spread the clearing without the records.
        if must_clear && committed.is_ok() {
            let mut cleared = Record::default();
            cleared.propose(prepared.ballot, None, prepared.gc_epoch());
            let mut clear = self.store(prepared, vec![(self.address.clone(), cleared)]);
            committed = Box::pin(clear.await_acknowledgements(deadline)).await;
        }
        committed.map_err(|halt| prepared.retry_if_filled(env, halt))
    }

    pub(in crate::coordinator) fn send_accept(
        &self,
        prepared: &PreparedBallot,
        vote: Record,
    ) -> QuorumCall {
        let request = ReplicaRequest::Accept {
            shard: self.shard,
            address: self.address.clone(),
            vote,
            priority: prepared.priority(),
        };
        let mut accept = self.quorum_call(prepared, request);
        accept.ask_self();
        accept.ask_all();
        accept
    }

    /// `while_waiting` is called whenever more votes are needed.
    pub(in crate::coordinator) async fn gather_votes(
        &mut self,
        call: &mut QuorumCall,
        deadline: Instant,
        mut while_waiting: impl FnMut(&QuorumCall),
    ) -> Result<Votes, Halt> {
        let mut votes = Votes::default();
        while !call.is_met() {
            while_waiting(call);
            match call.next(deadline).await? {
                (node, PeerResponse::Copy { record, in_sync }) => {
                    call.count_if_in_sync(node, in_sync);
                    votes.shown.push(record);
                }
                (node, PeerResponse::PromisedOnFullDisk { record, in_sync }) => {
                    call.count_if_in_sync(node, in_sync);
                    votes.shown.push(record);
                    votes.full.push(node);
                }
                (_, PeerResponse::Outbid(highest)) => {
                    self.yield_to_rival(highest);
                    return Err(Halt::Outdated);
                }
                (node, _) => call.discount(node, Failure::garbled()),
            }
        }
        debug_assert!(!call.is_sloppy(), "a fallback has no vote");
        Ok(votes)
    }

    pub(in crate::coordinator) fn yield_to_rival(&mut self, ballot: u64) {
        self.coordinator.env().mark(Mark::Outbid);
        let view = self.coordinator.view();
        let round_trip = view.map_or(Duration::ZERO, |it| it.round_trip_to(self.shard));
        let shortest = SHORTEST_BACKOFF + round_trip;
        self.backoff = (2 * self.backoff).clamp(shortest, longest_backoff(round_trip));
        self.rivals_turn = self.turn_of(ballot);
        // The rival's ballots follow its clock, and would keep passing one that is only just
        // higher.
        let lead = 2 * self.backoff.as_micros() as u64;
        self.highest = self.highest.max(ballot).saturating_add(lead);
    }

    pub(in crate::coordinator) fn end_backoff(&mut self) {
        self.backoff = Duration::ZERO;
    }

    /// Sends records to every replica, to be stored as ordinary versions.
    fn store(&self, prepared: &PreparedBallot, records: Records) -> QuorumCall {
        let mut call = self.begin_store(prepared, records);
        call.ask_all();
        call
    }

    /// As [`Self::store`], but only this node is asked yet.
    fn begin_store(&self, prepared: &PreparedBallot, records: Records) -> QuorumCall {
        let request = ReplicaRequest::Store {
            shard: self.shard,
            records,
            sync: true,
            priority: prepared.priority(),
        };
        let mut call = self.quorum_call(prepared, request);
        call.ask_self();
        call
    }

    fn quorum_call(&self, prepared: &PreparedBallot, request: ReplicaRequest) -> QuorumCall {
        let replica = self.coordinator.replica().clone();
        QuorumCall::new(
            replica,
            prepared.view.clone(),
            prepared.fence,
            self.shard,
            MAJORITY,
            request,
        )
    }
}

/// A round needs three round trips to finish.
fn longest_backoff(round_trip: Duration) -> Duration {
    LONGEST_BACKOFF + 6 * round_trip
}

/// A record, and the others that its last commit has written.
pub(in crate::coordinator) fn with_last_commit(address: &Address, record: Record) -> Records {
    let last = record.proposal().filter(|it| it.is_committed_in(&record));
    let others = last
        .into_iter()
        .flat_map(|it| it.records.into_iter().skip(1));
    [(address.clone(), record)]
        .into_iter()
        .chain(others)
        .collect()
}
