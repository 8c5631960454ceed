//! The proposer of conditional writes to one address.
//!
//! 1. *Prepare.* A majority of the replicas promise to refuse lower ballots, and show their records. A
//!    proposal that one of them has accepted may have been chosen, so it is finished first.
//! 2. *Accept.* A majority accept the records that the caller has made from what they showed. That
//!    chooses them. A step that changes nothing needs this too, or an earlier proposal that it did not
//!    see could still be chosen.
//! 3. *Commit.* A majority store the records as ordinary versions, where any quorum read finds them.
//!
//! During a ring change each phase needs majorities of the old replicas and of the new.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Coordinator;
use super::quorum_call::{Halt, QuorumCall, replicas};
use super::quorum_error::check_availability;
use super::write::gather;
use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::protocol::Quorum;
use crate::transport::{Consistency, Fence, PeerError, PeerResponse, ReplicaRequest};
use crate::version::{Address, BALLOT_STRIDE, GcEpoch, Proposal, Record, Records, ballot_above};
use crate::{Code, Error};

const MAJORITY: Consistency = Consistency {
    quorum: Quorum::Majority,
    sloppy: false,
};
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
pub struct PreparedBallot {
    view: Arc<View>,
    fence: Fence,
    pub ballot: u64,
    /// It reflects every write that was chosen so far, and is on a majority.
    pub record: Record,
}

impl PreparedBallot {
    pub fn gc_epoch(&self) -> GcEpoch {
        self.fence.gc_epoch
    }
}

impl<'a> Proposer<'a> {
    pub fn new(coordinator: &'a Coordinator, shard: Shard, address: &'a Address) -> Self {
        Self {
            coordinator,
            shard,
            address,
            highest: 0,
            back_off: Duration::ZERO,
        }
    }

    pub async fn begin(&mut self, deadline: Instant) -> Result<PreparedBallot, Error> {
        let mut view = self.coordinator.replica.cluster.member()?;
        loop {
            if !self.back_off.is_zero() {
                let pause = self.coordinator.replica.env().about(self.back_off);
                tokio::time::sleep_until(
                    deadline.min(self.coordinator.replica.env().now() + pause),
                )
                .await;
            }
            match self.try_begin(view, deadline).await {
                Ok(prepared) => return Ok(prepared),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => {}
            }
            view = self
                .coordinator
                .fresh_view(deadline)
                .await
                .map_err(|error| match error.code {
                    Code::DeadlinePassed => Error::new(
                        error.code,
                        "other nodes kept writing the key until the deadline",
                    ),
                    _ => error,
                })?;
        }
    }

    /// False if it must begin anew. After that or an error, the proposal may yet be chosen.
    pub async fn decide(
        &mut self,
        prepared: &PreparedBallot,
        proposal: Option<Proposal>,
        deadline: Instant,
    ) -> Result<bool, Error> {
        match self.try_decide(prepared, proposal, deadline).await {
            Ok(()) => self.back_off = Duration::ZERO,
            Err(Halt::Outdated) => return Ok(false),
            Err(Halt::Failed(error)) => return Err(error),
        }
        Ok(true)
    }

    async fn try_begin(
        &mut self,
        view: Arc<View>,
        deadline: Instant,
    ) -> Result<PreparedBallot, Halt> {
        let env = self.coordinator.replica.env();
        let (prepared, is_unanimous) = self.prepare(view, deadline).await?;
        match prepared.record.proposal() {
            Some(mut open)
                if open.is_undecided_in(&prepared.record) && !env.planted(Bug::IgnoreAccepted) =>
            {
                env.mark(Mark::ProposalFinished);
                open.set_gc_epoch(prepared.gc_epoch());
                self.try_decide(&prepared, Some(open), deadline).await?;
                return Err(Halt::Outdated);
            }
            _ if is_unanimous => {}
            last => {
                env.mark(Mark::PromisersRepaired);
                let last = last.filter(|last| last.is_committed_in(&prepared.record));
                let beside = last
                    .into_iter()
                    .flat_map(|last| last.records.into_iter().skip(1));
                let records = [(self.address.clone(), prepared.record.clone())]
                    .into_iter()
                    .chain(beside)
                    .collect();
                gather(&mut self.store(&prepared, records), deadline).await?;
            }
        }
        Ok(prepared)
    }

    /// Also tells whether all who promised have the same record.
    async fn prepare(
        &mut self,
        view: Arc<View>,
        deadline: Instant,
    ) -> Result<(PreparedBallot, bool), Halt> {
        let (replica, shard, address) = (&self.coordinator.replica, self.shard, self.address);
        let (fence, replicas) = (replica.fence(&view), replicas(replica, &view, shard));
        check_availability(&view, replicas, MAJORITY).map_err(Halt::Failed)?;
        let (ballot, own) = loop {
            let ballot = ballot_above(self.highest.max(replica.env().wall().0));
            self.highest = ballot + BALLOT_STRIDE - 1;
            match replicas
                .contains(view.me)
                .then(|| replica.promise(fence, shard, address, ballot))
            {
                Some(Err(PeerError::Outbid(highest))) => self.highest = highest,
                own => break (ballot, own),
            }
        };
        let known = own
            .as_ref()
            .and_then(|own| own.as_ref().ok())
            .map(|own| own.record.digest(address));
        let request = ReplicaRequest::Promise {
            shard,
            address: address.clone(),
            ballot,
            known,
        };
        let mut prepared = PreparedBallot {
            view,
            fence,
            ballot,
            record: Record::default(),
        };
        let mut quorum_call = self.quorum_call(&prepared, request);
        match own {
            Some(Ok(own)) => {
                let (synced, in_sync) = (replica.sync(shard), own.in_sync);
                quorum_call.add_own(async move {
                    Ok(synced.await.map(|()| PeerResponse::Copy {
                        record: None,
                        in_sync,
                    })?)
                });
                prepared.record = own.record;
            }
            Some(Err(refusal)) => quorum_call.discount(prepared.view.me, refusal.into()),
            None => {}
        }
        quorum_call.ask_all();
        let shown = self.gather_votes(&mut quorum_call, deadline).await?;
        shown
            .iter()
            .flatten()
            .for_each(|record| prepared.record.merge(record));
        let digest = prepared.record.digest(address);
        let agrees = |record: &Option<Record>| {
            record
                .as_ref()
                .map(|record| record.digest(address))
                .or(known)
                == Some(digest)
        };
        let is_unanimous = shown.iter().all(agrees);
        Ok((prepared, is_unanimous))
    }

    async fn try_decide(
        &mut self,
        prepared: &PreparedBallot,
        proposal: Option<Proposal>,
        deadline: Instant,
    ) -> Result<(), Halt> {
        let mut vote = Record::default();
        vote.propose(prepared.ballot, proposal.as_ref(), prepared.gc_epoch());
        let mut quorum_call = self.quorum_call(
            prepared,
            ReplicaRequest::Accept {
                shard: self.shard,
                address: self.address.clone(),
                vote,
            },
        );
        quorum_call.ask_self();
        quorum_call.ask_all();
        self.gather_votes(&mut quorum_call, deadline).await?;

        let Some(Proposal { mut records, .. }) = proposal else {
            return Ok(());
        };
        // A proposal of several records stays until the next, so that each promise can make sure of them.
        if let [(_, only)] = &mut records[..] {
            only.propose(prepared.ballot, None, prepared.gc_epoch());
        }
        if self
            .coordinator
            .replica
            .env()
            .planted(Bug::AnswerBeforeCommit)
        {
            drop(self.store(prepared, records));
            return Ok(());
        }
        gather(&mut self.store(prepared, records), deadline).await
    }

    /// The record that each voter showed, unless it was the known one.
    async fn gather_votes(
        &mut self,
        quorum_call: &mut QuorumCall,
        deadline: Instant,
    ) -> Result<Vec<Option<Record>>, Halt> {
        let mut shown = Vec::new();
        while !quorum_call.is_met() {
            match quorum_call.next(deadline).await? {
                (node, PeerResponse::Copy { record, in_sync }) => {
                    quorum_call.count_if_in_sync(node, in_sync);
                    shown.push(record);
                }
                (_, PeerResponse::Outbid(highest)) => {
                    quorum_call.replica.env().mark(Mark::Outbid);
                    self.highest = self.highest.max(highest);
                    self.back_off =
                        (2 * self.back_off).clamp(Duration::from_millis(2), LONGEST_BACK_OFF);
                    // A rival's ballots follow its clock, and would keep passing one that is only just higher.
                    self.highest += 2 * self.back_off.as_micros() as u64;
                    return Err(Halt::Outdated);
                }
                (node, _) => quorum_call.discount(node, Failure::garbled()),
            }
        }
        Ok(shown)
    }

    fn store(&self, prepared: &PreparedBallot, records: Records) -> QuorumCall {
        let mut quorum_call = self.quorum_call(
            prepared,
            ReplicaRequest::Store {
                shard: self.shard,
                records,
                sync: true,
            },
        );
        quorum_call.ask_self();
        quorum_call.ask_all();
        quorum_call
    }

    fn quorum_call(&self, prepared: &PreparedBallot, request: ReplicaRequest) -> QuorumCall {
        QuorumCall::new(
            self.coordinator.replica.clone(),
            prepared.view.clone(),
            prepared.fence,
            self.shard,
            MAJORITY,
            request,
        )
    }
}
