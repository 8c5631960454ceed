//! Quorum writes.
//!
//! A write needs a dot, and only a replica can mint one, because it must merge with its own copy. Any
//! other node forwards the write. One request gets one dot: it goes to a second replica only if the first
//! is known to have done nothing, and whatever is resent after minting is the same version again.

use std::sync::Arc;

use tokio::time::Instant;

use super::quorum_call::{Halt, QuorumCall, replicas};
use super::quorum_error::{check_availability, code_of};
use super::{Coordinator, by_promptness};
use crate::cluster::{Failure, View};
use crate::env::{Bug, Mark};
use crate::quic::NetError;
use crate::replica::Dots;
use crate::ring::{NodeId, Tally};
use crate::transport::{
    Consistency, Fence, PeerError, PeerRequest, PeerResponse, Receipt, ReplicaRequest, Write,
};
use crate::version::{Action, CausalContext, Records};
use crate::{Applied, Code, Error};

impl Coordinator {
    /// `responsive` replicas have just answered, and are tried first.
    pub async fn write(
        &self,
        mut view: Arc<View>,
        write: &Write,
        consistency: Consistency,
        responsive: &[NodeId],
        deadline: Instant,
    ) -> Result<Receipt, Error> {
        'rings: loop {
            let replicas = replicas(&self.replica, &view, write.shard);
            check_availability(&view, replicas, consistency)?;
            let mut minters = by_promptness(
                &view,
                replicas.current.iter().copied(),
                self.replica.env().now(),
            );
            minters.sort_by_key(|replica| *replica != view.me && !responsive.contains(replica));
            let mut errors = Vec::new();
            for minter in minters {
                let failure = match self
                    .write_at(&view, minter, write, consistency, deadline)
                    .await
                {
                    Ok(receipt) => return Ok(receipt),
                    Err(failure) => failure,
                };
                if let Failure::Refused(PeerError::Stale(_)) = failure {
                    let _ = tokio::time::timeout_at(
                        deadline,
                        self.replica.cluster.catch_up(&view, minter),
                    )
                    .await;
                    if minter == view.me
                        || self.replica.cluster.config_version() != view.config_version
                    {
                        view = self.fresh_view(deadline).await?;
                        continue 'rings;
                    }
                }
                let error = self.explain(&view, minter, failure, deadline);
                if error.applied == Applied::Unknown
                    || !matches!(
                        error.code,
                        Code::Unavailable | Code::Overloaded | Code::DiskFull
                    )
                {
                    return Err(error);
                }
                self.replica.env().mark(Mark::ForwardMovedOn);
                errors.push(error);
            }
            // The first of the most telling ones.
            let error = errors
                .into_iter()
                .min_by_key(|error| error.code == Code::Unavailable);
            return Err(
                error.unwrap_or_else(|| Error::new(Code::Unavailable, "the key has no replica"))
            );
        }
    }

    /// Mints the write here and replicates it. Any refusal but `Rejected` means that nothing changed.
    pub async fn write_here(
        &self,
        view: Arc<View>,
        write: &Write,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<Receipt, PeerError> {
        let replicas = replicas(&self.replica, &view, write.shard);
        if !replicas.current.contains(&view.me) {
            return Err(PeerError::Stale(self.replica.gc_epoch()));
        }
        check_availability(&view, replicas, consistency)?;
        let fence = self.replica.fence(&view);
        let (records, dots) = self.replica.mint(fence, write)?;
        let (Some(edit), Some((_, record)), Some(&dot)) =
            (write.edits.first(), records.first(), dots.first())
        else {
            return Err(Error::new(Code::Internal, "a write has no edits").into());
        };
        let causal_context = match self.replica.env().planted(Bug::PlainVectorContext) {
            true => CausalContext::all_of(record),
            false => edit.causal_context.after_write(record, dot),
        };
        let counter = matches!(edit.action, Action::Add { .. }).then(|| record.clone());
        let minted = Minted {
            write,
            dots,
            records,
            fence,
        };
        let sloppy = self
            .replicate(view, minted, consistency, deadline)
            .await
            .map_err(Error::maybe_applied)?;
        Ok(Receipt {
            causal_context,
            dot,
            counter,
            sloppy,
        })
    }

    async fn write_at(
        &self,
        view: &Arc<View>,
        minter: NodeId,
        write: &Write,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<Receipt, Failure> {
        let wait = deadline.saturating_duration_since(self.replica.env().now());
        if wait.is_zero() {
            return Err(PeerError::from(Error::new(
                Code::DeadlinePassed,
                "the deadline passed before the write began",
            ))
            .into());
        }
        if minter == view.me {
            return Ok(self
                .write_here(view.clone(), write, consistency, deadline)
                .await?);
        }
        // The minter gives up a little sooner, so that its account of why can still arrive.
        let request = PeerRequest::Write(Box::new(write.clone()), consistency, wait - wait / 16);
        match self
            .replica
            .cluster
            .ask(view, minter, self.replica.fence(view), request, wait)
            .await?
        {
            PeerResponse::Written(receipt) => Ok(*receipt),
            _ => Err(Failure::garbled()),
        }
    }

    /// What to tell the client of a write that failed at the node to which it was passed.
    pub fn explain(
        &self,
        view: &View,
        minter: NodeId,
        failure: Failure,
        deadline: Instant,
    ) -> Error {
        let name = view.name_of(minter);
        match failure {
            Failure::Refused(PeerError::Rejected(error)) => error,
            Failure::Net(NetError::Lost(reason)) => {
                self.replica.env().mark(Mark::ForwardUnknown);
                let code = if self.replica.env().now() >= deadline {
                    Code::DeadlinePassed
                } else {
                    Code::Unavailable
                };
                Error::new(
                    code,
                    format!("the write was passed to {name}, and its fate is unknown: {reason}"),
                )
                .maybe_applied()
            }
            failure => Error::new(
                code_of(&failure),
                format!("no replica could take the write ({name}: {failure})"),
            ),
        }
    }

    /// Waits for W copies to be on disk, and tells whether a fallback's is among them. This node's own
    /// sync runs beside the others': if it crashes first, it will never mint as that actor again.
    async fn replicate(
        &self,
        mut view: Arc<View>,
        mut minted: Minted<'_>,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let (&Write { shard, sync, .. }, mut is_here) = (minted.write, true);
        loop {
            let request = ReplicaRequest::Store {
                shard,
                records: std::mem::take(&mut minted.records),
                sync,
            };
            let mut quorum_call = QuorumCall::new(
                self.replica.clone(),
                view,
                minted.fence,
                shard,
                consistency,
                request,
            );
            match is_here && quorum_call.replicas().contains(quorum_call.view.me) {
                true if sync => {
                    let synced = self.replica.sync(shard);
                    quorum_call
                        .add_own(async move { Ok(synced.await.map(|()| PeerResponse::Done)?) });
                }
                true => quorum_call.count(quorum_call.view.me),
                false => {}
            }
            quorum_call.ask_all();
            let outcome = gather(&mut quorum_call, deadline).await;
            let sloppy = quorum_call.is_sloppy();
            match outcome {
                Err(Halt::Outdated) => minted.records = quorum_call.records().to_vec(),
                _ => self.replica.env().spawn(leave_hints(quorum_call)),
            }
            match outcome {
                Ok(()) if sloppy => {
                    self.replica.env().mark(Mark::FallbackWrote);
                    return Ok(true);
                }
                Ok(()) => return Ok(false),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.replica.env().mark(Mark::WriteResent),
            }
            (view, is_here) = self.restamp(&mut minted, deadline).await?;
        }
    }

    /// Readies a write to be resent in the current ring and round, and tells whether this node has it.
    async fn restamp(
        &self,
        minted: &mut Minted<'_>,
        deadline: Instant,
    ) -> Result<(Arc<View>, bool), Error> {
        let shard = minted.write.shard;
        loop {
            let view = self.fresh_view(deadline).await?;
            let fence = self.replica.fence(&view);
            if fence.gc_epoch != minted.fence.gc_epoch {
                minted.records = match self.replica.reissue(fence, minted.write, &minted.dots) {
                    Ok(records) => records,
                    Err(PeerError::Stale(_)) => continue,
                    Err(refusal) => {
                        return Err(Error::new(
                            Code::Unavailable,
                            format!("cannot resend the write: {refusal}"),
                        ));
                    }
                };
            }
            minted.fence = fence;
            // It may have been handed off in between, and the shard have come back.
            let is_replica = replicas(&self.replica, &view, shard).contains(view.me);
            return Ok((
                view,
                is_replica
                    && self
                        .replica
                        .merge_all(fence, shard, &minted.records)
                        .is_ok(),
            ));
        }
    }
}

/// A write that has its dots.
struct Minted<'a> {
    write: &'a Write,
    dots: Dots,
    records: Records,
    fence: Fence,
}

pub(super) async fn gather(quorum_call: &mut QuorumCall, deadline: Instant) -> Result<(), Halt> {
    while !quorum_call.is_met() {
        match quorum_call.next(deadline).await? {
            (node, PeerResponse::Done) => quorum_call.count(node),
            (node, _) => quorum_call.discount(node, Failure::garbled()),
        }
    }
    Ok(())
}

/// Waits for the remaining replicas, and remembers those that never confirm.
async fn leave_hints(mut quorum_call: QuorumCall) {
    let (since, mut confirmed) = (quorum_call.replica.env().now(), Tally::default());
    while let Some((node, outcome)) = quorum_call.next_late(since).await {
        if outcome.is_ok() {
            confirmed.count(node);
        }
    }
    let missed = |&replica: &NodeId| {
        replica != quorum_call.view.me
            && !quorum_call.has_answered(replica)
            && !confirmed.has(replica)
    };
    for replica in quorum_call
        .replicas()
        .all()
        .filter(missed)
        .filter(|&replica| quorum_call.view.is_present(replica))
    {
        if !quorum_call.records().iter().all(|(address, _)| {
            quorum_call
                .replica
                .hints
                .add(replica, quorum_call.shard, address)
        }) {
            quorum_call.replica.env().mark(Mark::HintOverflowed);
        }
    }
}
