//! The proposer of conditional writes to one address.
//!
//! 1. *Prepare.* A majority of the homes promise to refuse lower ballots, and show their records. A
//!    proposal that one of them has accepted may have been chosen, so it is finished first.
//! 2. *Accept.* A majority accept the records that the caller has made from what they showed. That
//!    chooses them. A step that changes nothing needs this too, or an earlier proposal that it did not
//!    see could still be chosen.
//! 3. *Commit.* A majority store the records as ordinary versions, where any quorum read finds them.
//!
//! During a ring change each phase needs majorities of the old homes and of the new.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Coordinator;
use super::canvass::{Canvass, Halt, homes};
use super::shortfall::foresee;
use super::write::gather;
use crate::cluster::{Failure, View};
use crate::env::{Bug, Mark};
use crate::ring::{Quorum, Shard};
use crate::transport::{Answer, Demand, Refusal, ReplicaAsk, Stamp};
use crate::version::{Address, Proposal, Record, Records, Round, STRIDE, ballot_above};
use crate::{Code, Error};

const MAJORITY: Demand = Demand { quorum: Quorum::Majority, sloppy: false };
const LONGEST_BACK_OFF: Duration = Duration::from_millis(64);

pub struct Proposer<'a> {
    coordinator: &'a Coordinator,
    shard: Shard,
    address: &'a Address,
    /// The highest ballot that it has used or heard of.
    highest: u64,
    back_off: Duration,
}

/// A ballot that a majority has promised.
pub struct Term {
    view: Arc<View>,
    stamp: Stamp,
    pub ballot: u64,
    /// It reflects every write that was chosen so far, and is on a majority.
    pub record: Record,
}

impl Term {
    pub fn round(&self) -> Round {
        self.stamp.round
    }
}

impl<'a> Proposer<'a> {
    pub fn new(coordinator: &'a Coordinator, shard: Shard, address: &'a Address) -> Self {
        Self { coordinator, shard, address, highest: 0, back_off: Duration::ZERO }
    }

    pub async fn begin(&mut self, deadline: Instant) -> Result<Term, Error> {
        let mut view = self.coordinator.replica.cluster.member()?;
        loop {
            if !self.back_off.is_zero() {
                let pause = self.coordinator.replica.env().about(self.back_off);
                tokio::time::sleep_until(deadline.min(self.coordinator.replica.env().now() + pause)).await;
            }
            match self.try_begin(view, deadline).await {
                Ok(term) => return Ok(term),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => {}
            }
            view = self.coordinator.fresh_view(deadline).await.map_err(|error| match error.code {
                Code::DeadlinePassed => {
                    Error::new(error.code, "other nodes kept writing the key until the deadline")
                }
                _ => error,
            })?;
        }
    }

    /// False if it must begin anew. After that or an error, the proposal may yet be chosen.
    pub async fn decide(
        &mut self,
        term: &Term,
        proposal: Option<Proposal>,
        deadline: Instant,
    ) -> Result<bool, Error> {
        match self.try_decide(term, proposal, deadline).await {
            Ok(()) => self.back_off = Duration::ZERO,
            Err(Halt::Outdated) => return Ok(false),
            Err(Halt::Failed(error)) => return Err(error),
        }
        Ok(true)
    }

    async fn try_begin(&mut self, view: Arc<View>, deadline: Instant) -> Result<Term, Halt> {
        let env = self.coordinator.replica.env();
        let (term, is_unanimous) = self.prepare(view, deadline).await?;
        match term.record.proposal() {
            Some(mut open) if open.is_open_in(&term.record) && !env.planted(Bug::IgnoreAccepted) => {
                env.mark(Mark::ProposalFinished);
                open.restamp(term.round());
                self.try_decide(&term, Some(open), deadline).await?;
                return Err(Halt::Outdated);
            }
            _ if is_unanimous => {}
            last => {
                env.mark(Mark::PromisersRepaired);
                let last = last.filter(|last| last.is_committed_in(&term.record));
                let beside = last.into_iter().flat_map(|last| last.records.into_iter().skip(1));
                let records =
                    [(self.address.clone(), term.record.clone())].into_iter().chain(beside).collect();
                gather(&mut self.store(&term, records), deadline).await?;
            }
        }
        Ok(term)
    }

    /// Also tells whether all who promised have the same record.
    async fn prepare(&mut self, view: Arc<View>, deadline: Instant) -> Result<(Term, bool), Halt> {
        let (replica, shard, address) = (&self.coordinator.replica, self.shard, self.address);
        let (stamp, homes) = (replica.stamp(&view), homes(replica, &view, shard));
        foresee(&view, homes, MAJORITY).map_err(Halt::Failed)?;
        let (ballot, own) = loop {
            let ballot = ballot_above(self.highest.max(replica.env().wall().0));
            self.highest = ballot + STRIDE - 1;
            match homes.contains(view.me).then(|| replica.promise(stamp, shard, address, ballot)) {
                Some(Err(Refusal::Outbid(highest))) => self.highest = highest,
                own => break (ballot, own),
            }
        };
        let known = own.as_ref().and_then(|own| own.as_ref().ok()).map(|own| own.record.digest(address));
        let ask = ReplicaAsk::Promise { shard, address: address.clone(), ballot, known };
        let mut term = Term { view, stamp, ballot, record: Record::default() };
        let mut canvass = self.canvass(&term, ask);
        match own {
            Some(Ok(own)) => {
                let (synced, whole) = (replica.sync(shard), own.whole);
                canvass
                    .add_own(async move { Ok(synced.await.map(|()| Answer::Copy { record: None, whole })?) });
                term.record = own.record;
            }
            Some(Err(refusal)) => canvass.discount(term.view.me, refusal.into()),
            None => {}
        }
        canvass.ask_all();
        let shown = self.gather_votes(&mut canvass, deadline).await?;
        shown.iter().flatten().for_each(|record| term.record.merge(record));
        let digest = term.record.digest(address);
        let agrees = |record: &Option<Record>| {
            record.as_ref().map(|record| record.digest(address)).or(known) == Some(digest)
        };
        let is_unanimous = shown.iter().all(agrees);
        Ok((term, is_unanimous))
    }

    async fn try_decide(
        &mut self,
        term: &Term,
        proposal: Option<Proposal>,
        deadline: Instant,
    ) -> Result<(), Halt> {
        let mut vote = Record::default();
        vote.propose(term.ballot, proposal.as_ref(), term.round());
        let mut canvass =
            self.canvass(term, ReplicaAsk::Accept { shard: self.shard, address: self.address.clone(), vote });
        canvass.ask_self();
        canvass.ask_all();
        self.gather_votes(&mut canvass, deadline).await?;

        let Some(Proposal { mut records, .. }) = proposal else { return Ok(()) };
        // A proposal of several records stays until the next, so that each promise can make sure of them.
        if let [(_, only)] = &mut records[..] {
            only.propose(term.ballot, None, term.round());
        }
        if self.coordinator.replica.env().planted(Bug::AnswerBeforeCommit) {
            drop(self.store(term, records));
            return Ok(());
        }
        gather(&mut self.store(term, records), deadline).await
    }

    /// The record that each voter showed, unless it was the known one.
    async fn gather_votes(
        &mut self,
        canvass: &mut Canvass,
        deadline: Instant,
    ) -> Result<Vec<Option<Record>>, Halt> {
        let mut shown = Vec::new();
        while !canvass.is_met() {
            match canvass.next(deadline).await? {
                (node, Answer::Copy { record, whole }) => {
                    canvass.count_if_whole(node, whole);
                    shown.push(record);
                }
                (_, Answer::Outbid(highest)) => {
                    canvass.replica.env().mark(Mark::Outbid);
                    self.highest = self.highest.max(highest);
                    self.back_off = (2 * self.back_off).clamp(Duration::from_millis(2), LONGEST_BACK_OFF);
                    // A rival's ballots follow its clock, and would keep passing one that is only just higher.
                    self.highest += 2 * self.back_off.as_micros() as u64;
                    return Err(Halt::Outdated);
                }
                (node, _) => canvass.discount(node, Failure::garbled()),
            }
        }
        Ok(shown)
    }

    fn store(&self, term: &Term, records: Records) -> Canvass {
        let mut canvass = self.canvass(term, ReplicaAsk::Store { shard: self.shard, records, sync: true });
        canvass.ask_self();
        canvass.ask_all();
        canvass
    }

    fn canvass(&self, term: &Term, ask: ReplicaAsk) -> Canvass {
        Canvass::new(
            self.coordinator.replica.clone(),
            term.view.clone(),
            term.stamp,
            self.shard,
            MAJORITY,
            ask,
        )
    }
}
