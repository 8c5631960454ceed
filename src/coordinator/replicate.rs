//! Getting a minted write onto W disks.
//!
//! The minter's own sync runs beside those of the others. That is safe: if it crashes first, it
//! never mints as that actor again, so the dot that it forgot is not used twice.

use std::sync::Arc;

use tokio::time::Instant;

use super::Coordinator;
use super::quorum_call::{Halt, QuorumCall, replicas_of};
use super::relay::hint_recipients;
use crate::cluster::{Calls, View};
use crate::env::{Bug, Mark};
use crate::replica::Minted;
use crate::ring::{NodeId, Tally};
use crate::storage::{Priority, Reader};
use crate::transport::{Consistency, Fence, PeerError, PeerResponse, ReplicaRequest, Write};
use crate::{Code, Error};

pub(super) struct Replication<'a> {
    coordinator: &'a Coordinator,
    write: &'a Write,
    minted: Minted,
    /// The fence under which the minted records may be sent.
    fence: Fence,
    consistency: Consistency,
    deadline: Instant,
    /// Whether this node has staged the records under that fence.
    is_staged_here: bool,
    priority: Priority,
}

/// How far an offer has brought a write.
pub(super) struct UnderWay {
    /// Those that have no reply yet.
    pub calls: Calls,
    /// A replica that has the write on disk.
    pub acknowledged: Option<NodeId>,
    pub is_staged_here: bool,
}

impl<'a> Replication<'a> {
    pub fn new(
        coordinator: &'a Coordinator,
        write: &'a Write,
        minted: Minted,
        fence: Fence,
        consistency: Consistency,
        deadline: Instant,
    ) -> Self {
        Self {
            coordinator,
            write,
            minted,
            fence,
            consistency,
            deadline,
            is_staged_here: true,
            priority: Priority::Ordinary,
        }
    }

    /// Waits for W copies, and tells whether a fallback's is among them.
    pub fn run(&mut self, view: Arc<View>) -> impl Future<Output = Result<bool, Error>> {
        let mut call = self.begin_call(view);
        call.ask_all();
        self.finish(call)
    }

    /// As [`Self::run`], for a write that has been offered.
    pub fn resume(
        &mut self,
        view: Arc<View>,
        offer: UnderWay,
    ) -> impl Future<Output = Result<bool, Error>> {
        self.is_staged_here = offer.is_staged_here;
        let mut call = self.begin_call(view);
        if let Some(replica) = offer.acknowledged {
            call.count(replica);
        }
        call.take_over(offer.calls);
        self.finish(call)
    }

    /// As [`Self::run`], if the fence may have moved since the view was taken.
    pub async fn run_under_current_fence(&mut self) -> Result<bool, Error> {
        let view = self.move_to_current_fence().await?;
        self.run(view).await
    }

    async fn finish(&mut self, mut call: QuorumCall) -> Result<bool, Error> {
        let env = self.coordinator.env();
        loop {
            match call.await_acknowledgements(self.deadline).await {
                Ok(()) => {
                    let sloppy = call.is_sloppy();
                    if call.lacks_any_peer() {
                        env.spawn(leave_hints(call));
                    }
                    if sloppy {
                        env.mark(Mark::FallbackWrote);
                    }
                    return Ok(sloppy);
                }
                Err(Halt::Failed(error)) if self.may_overdraw(&error, call.view()) => {
                    self.minted.records = call.records().to_vec();
                    self.priority = self.write.priority();
                    env.mark(Mark::FreeingWriteResent);
                }
                Err(Halt::Failed(error)) => {
                    env.spawn(leave_hints(call));
                    return Err(error);
                }
                Err(Halt::Outdated) => {
                    self.minted.records = call.records().to_vec();
                    env.mark(Mark::WriteResent);
                }
            }
            let view = Box::pin(self.move_to_current_fence()).await?;
            call = self.begin_call(view);
            call.ask_all();
        }
    }

    /// A delete travels as the minter's whole record, which may have versions that full replicas
    /// have refused. If the quorum needs those replicas, they must take the versions with it.
    fn may_overdraw(&self, error: &Error, view: &View) -> bool {
        error.code == Code::DiskFull
            && self.priority < self.write.priority()
            && !view.level.is_first()
            && !self.coordinator.env().planted(Bug::RefuseFreeing)
    }

    /// The call that sends the write, with this node's own part in it.
    fn begin_call(&mut self, view: Arc<View>) -> QuorumCall {
        let Write { shard, sync, .. } = *self.write;
        let replica = self.coordinator.replica();
        let me = view.me;
        let request = ReplicaRequest::Store {
            shard,
            records: std::mem::take(&mut self.minted.records),
            sync,
            priority: self.priority,
        };
        let mut call = QuorumCall::new(
            replica.clone(),
            view,
            self.fence,
            shard,
            self.consistency,
            request,
        );

        if self.is_staged_here && call.replicas().contains(me) {
            if sync {
                let synced = replica.records().sync(shard);
                call.add_own(async move { Ok(synced.await.map(|()| PeerResponse::Done)?) });
            } else {
                call.count(me);
            }
        }
        call
    }

    /// Readies the write to be sent again, after the ring or the GC epoch has changed.
    async fn move_to_current_fence(&mut self) -> Result<Arc<View>, Error> {
        let replica = self.coordinator.replica();
        let shard = self.write.shard;
        loop {
            let view = self.coordinator.fresh_view(self.deadline).await?;
            let fence = replica.fence(&view);
            if fence.gc_epoch != self.fence.gc_epoch {
                self.minted.records = match replica
                    .minter()
                    .reissue(fence, self.write, &self.minted.dots, self.deadline)
                    .await
                {
                    Ok(records) => records,
                    Err(PeerError::Stale(_)) => continue,
                    Err(refusal) => {
                        let detail = format!("cannot resend the write: {refusal}");
                        return Err(Error::new(Code::Unavailable, detail));
                    }
                };
            }
            self.fence = fence;

            // This node may have handed the records off meanwhile, and have been given the shard
            // again.
            self.is_staged_here = replicas_of(replica.env(), &view, shard).contains(view.me)
                && replica
                    .records()
                    .merge_all(
                        Reader::Client(self.deadline),
                        fence,
                        shard,
                        &self.minted.records,
                        self.priority,
                    )
                    .await
                    .is_ok();
            return Ok(view);
        }
    }
}

/// Waits for the remaining replicas, and keeps a hint for each that never confirms.
async fn leave_hints(mut call: QuorumCall) {
    let since = call.env().now();
    let mut confirmed_late = Tally::default();
    while let Some((node, outcome)) = call.next_late(since).await {
        if outcome.is_ok() {
            confirmed_late.count(node);
        }
    }

    let view = call.view();
    let has_the_write =
        |node| node == view.me || call.has_answered(node) || confirmed_late.has(node);
    let replicas = Vec::from_iter(call.replicas().all().filter(|&it| view.is_present(it)));
    for node in hint_recipients(view, replicas, has_the_write) {
        let addresses = call.records().iter().map(|(address, _)| address);
        call.replica()
            .hints()
            .add_all(call.env(), node, call.shard(), addresses, since);
    }
}
