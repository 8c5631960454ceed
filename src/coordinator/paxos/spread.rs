//! Takes what Paxos has put on a majority to a larger quorum.

use std::sync::Arc;

use tokio::time::Instant;

use super::proposer::with_last_commit;
use crate::Error;
use crate::cluster::View;
use crate::config::Shard;
use crate::coordinator::quorum_call::{Halt, MAJORITY, QuorumCall, replicas_of};
use crate::coordinator::quorum_error::check_availability;
use crate::coordinator::{Coordinator, Purpose};
use crate::storage::Priority;
use crate::transport::{Consistency, ReplicaRequest};
use crate::version::Address;

impl Coordinator {
    /// Fails if too many replicas are known to be out of reach.
    pub fn check_reach(
        &self,
        view: &View,
        shard: Shard,
        consistency: Consistency,
    ) -> Result<(), Error> {
        check_availability(view, replicas_of(self.env(), view, shard), consistency)
    }

    /// Returns once the quorum has the record as a majority has it now, with all that its last commit wrote.
    pub async fn spread(
        &self,
        mut view: Arc<View>,
        shard: Shard,
        address: &Address,
        priority: Priority,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<(), Error> {
        loop {
            // Taken before the read, so that what it finds cannot be stored in a later GC epoch.
            let fence = self.replica.fence(&view);
            let read = self.read(
                view.clone(),
                shard,
                address,
                MAJORITY,
                Purpose::Values,
                deadline,
            );
            let records = with_last_commit(address, read.await?.record);
            let request = ReplicaRequest::Store {
                shard,
                records,
                sync: true,
                priority,
            };
            let mut call = QuorumCall::new(
                self.replica.clone(),
                view,
                fence,
                shard,
                consistency,
                request,
            );
            call.ask_self();
            call.ask_all();
            match call.await_acknowledgements(deadline).await {
                Ok(()) => return Ok(()),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => view = self.fresh_view(deadline).await?,
            }
        }
    }
}
