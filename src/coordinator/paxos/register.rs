//! Paxos on a *register*: one value that its proposer replaces again and again under one ballot.
//!
//! Nothing but Paxos ever writes a register, so a proposer that has won a ballot need not prepare again
//! until it is outbid. Its votes are numbered up from the ballot, each holds the whole value, and none
//! is committed: the next proposer's prepare finds the latest.
//!
//! ```text
//! A prepares 256, and has the values 256, 257 and 258 accepted
//! B prepares 512, finds 258, and has it accepted as 512
//! A's 259 is refused
//! ```
//!
//! A ballot also ends with its fence.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::proposer::{PreparedBallot, Proposer};
use crate::Error;
use crate::cluster::View;
use crate::config::Shard;
use crate::coordinator::Coordinator;
use crate::coordinator::quorum_call::{Halt, MAJORITY, QuorumCall, replicas_of};
use crate::coordinator::quorum_error::check_availability;
use crate::coordinator::read::Purpose;
use crate::storage::Priority;
use crate::transport::{Fence, ReplicaRequest};
use crate::version::{BALLOT_STRIDE, Record, Records, is_later_ballot};

impl Proposer<'_> {
    /// Has a majority accept the register's next value, as the vote `number`. That must lie within the
    /// ballot's stride, and never be used again.
    ///
    /// It returns false if the ballot is over. After that, or an error, the value may yet be chosen.
    pub async fn replace_register(
        &mut self,
        prepared: &PreparedBallot,
        number: u64,
        value: Bytes,
        deadline: Instant,
    ) -> Result<bool, Error> {
        debug_assert!((prepared.ballot..prepared.ballot + BALLOT_STRIDE).contains(&number));
        let mut vote = Record::default();
        vote.set_register(number, value, prepared.gc_epoch());
        let mut accept = self.send_accept(prepared, vote);
        match self.gather_votes(&mut accept, deadline, |_| ()).await {
            Ok(_) => {
                // The first vote only takes the register over, which two rivals could do in turn for ever.
                if number > prepared.ballot {
                    self.end_backoff();
                }
                Ok(true)
            }
            Err(halt) => prepared
                .retry_if_filled(self.coordinator.env(), halt)
                .into_outcome(),
        }
    }

    /// Whether a majority, asked now, have promised no later ballot. It takes no sync.
    pub async fn confirm(
        &mut self,
        prepared: &PreparedBallot,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let read = self.coordinator.read(
            prepared.view().clone(),
            self.shard,
            self.address,
            MAJORITY,
            Purpose::MetadataOnly,
            deadline,
        );
        let highest = read.await?.record.ballot();
        if is_later_ballot(highest, prepared.ballot) {
            self.yield_to_rival(highest);
            return Ok(false);
        }
        // The read would have gone on under a later fence.
        Ok(self.coordinator.is_current(prepared.fence()))
    }
}

impl Coordinator {
    pub fn is_current(&self, fence: Fence) -> bool {
        self.replica.state().fence() == fence
    }

    /// Fails if too many of the shard's replicas are known to be down.
    pub fn check_majority(&self, view: &View, shard: Shard) -> Result<(), Error> {
        check_availability(view, replicas_of(self.env(), view, shard), MAJORITY)
    }

    /// Puts records that a register has chosen on a majority of their replicas. It returns false if the
    /// fence has moved. They are not sent again then, since they may have been deleted and reaped.
    pub async fn store_chosen(
        &self,
        view: Arc<View>,
        fence: Fence,
        shard: Shard,
        records: Records,
        priority: Priority,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let request = ReplicaRequest::Store {
            shard,
            records,
            sync: true,
            priority,
        };
        let mut call = QuorumCall::new(self.replica.clone(), view, fence, shard, MAJORITY, request);
        call.ask_self();
        call.ask_all();
        match call.await_acknowledgements(deadline).await {
            Ok(()) => Ok(true),
            Err(halt) => halt.into_outcome(),
        }
    }
}

impl Halt {
    /// `false` stands for a call that can be made again.
    fn into_outcome(self) -> Result<bool, Error> {
        match self {
            Self::Outdated => Ok(false),
            Self::Failed(error) => Err(error),
        }
    }
}
