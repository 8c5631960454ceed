//! Finding the replica that mints a write.
//!
//! A write needs a dot, and only a replica can mint one, because it must merge with its own copy.
//! Any other node forwards the write. One request gets one dot: it goes to a second replica only if
//! the first is known to have done nothing, and whatever is resent after minting is the same
//! version again.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::Coordinator;
use super::quorum_call::{by_promptness, replicas_of};
use super::quorum_error::check_availability;
use super::replicate::Replication;
use crate::cluster::{Failure, View};
use crate::env::{Bug, Env, InFlight, Mark};
use crate::replica::Minted;
use crate::ring::NodeId;
use crate::transport::{Consistency, PeerError, PeerRequest, PeerResponse, Receipt, Write};
use crate::version::{Action, CausalContext};
use crate::{Applied, Code, Error};

impl Coordinator {
    /// `responsive` replicas have just answered a read, and are tried first.
    pub async fn write(
        &self,
        mut view: Arc<View>,
        write: &Write,
        consistency: Consistency,
        responsive: &[NodeId],
        deadline: Instant,
    ) -> Result<Receipt, Error> {
        'views: loop {
            let replicas = replicas_of(self.env(), &view, write.shard);
            check_availability(&view, replicas, consistency)?;
            let mut minters =
                by_promptness(&view, replicas.current.iter().copied(), self.env().now());
            minters.sort_by_key(|&minter| {
                let has_answered = minter == view.me || responsive.contains(&minter);
                (
                    view.is_far(minter) || !view.is_alive(minter) && !has_answered,
                    !has_answered,
                )
            });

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
                    let _ = timeout_at(deadline, self.cluster().catch_up(&view, minter)).await;
                    if minter == view.me || self.cluster().config_version() != view.config_version {
                        view = self.fresh_view(deadline).await?;
                        continue 'views;
                    }
                }

                let is_verdict = matches!(&failure, Failure::Refused(PeerError::Rejected(error))
                    if *error != InFlight::refusal());
                let error = self.forwarding_error(&view, minter, failure, deadline);
                if !may_try_another_minter(&error) {
                    return Err(error);
                }
                self.env().mark(Mark::ForwardMovedOn);
                errors.push((error, is_verdict));
            }
            return Err(most_telling(errors));
        }
    }

    /// Mints the write here and replicates it. Any refusal but `Rejected` means that nothing
    /// changed.
    pub async fn write_here(
        &self,
        view: Arc<View>,
        write: &Write,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<Receipt, PeerError> {
        let replicas = replicas_of(self.env(), &view, write.shard);
        if !replicas.current.contains(&view.me) {
            return Err(PeerError::Stale(self.replica.gc_epoch()));
        }
        check_availability(&view, replicas, consistency)?;

        let fence = self.replica.fence(&view);
        let minted = self.replica.minter().mint(fence, write, deadline).await?;
        let receipt = receipt_of(self.env(), write, &minted)?;
        let mut replication = Replication::new(self, write, minted, fence, consistency, deadline);
        let sloppy = replication.run(view).await.map_err(Error::maybe_applied)?;
        Ok(Receipt { sloppy, ..receipt })
    }

    async fn write_at(
        &self,
        view: &Arc<View>,
        minter: NodeId,
        write: &Write,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<Receipt, Failure> {
        if self.env().now() >= deadline {
            let error = Error::new(
                Code::DeadlinePassed,
                "the deadline passed before the write began",
            );
            return Err(PeerError::from(error).into());
        }
        if minter == view.me {
            return Ok(self
                .write_here(view.clone(), write, consistency, deadline)
                .await?);
        }
        let request = |wait| PeerRequest::Write {
            write: Box::new(write.clone()),
            consistency,
            wait,
        };
        match self.forward(view, minter, deadline, request).await? {
            PeerResponse::Written(receipt) => Ok(*receipt),
            _ => Err(Failure::garbled()),
        }
    }
}

/// The receipt of a write, unless a fallback comes to count.
pub(super) fn receipt_of(env: &Env, write: &Write, minted: &Minted) -> Result<Receipt, Error> {
    let (Some(edit), Some((_, record)), Some(&dot)) = (
        write.edits.first(),
        minted.records.first(),
        minted.dots.first(),
    ) else {
        return Err(Error::new(Code::Internal, "a write has no edits"));
    };
    let causal_context = if env.planted(Bug::PlainVectorContext) {
        CausalContext::all_of(record)
    } else {
        edit.causal_context.after_write(record, dot)
    };
    Ok(Receipt {
        causal_context,
        dot,
        counter: matches!(edit.action, Action::Add { .. }).then(|| record.clone()),
        sloppy: false,
    })
}

/// Only if the first is known to have done nothing, and the fault is its own and not the request's.
fn may_try_another_minter(error: &Error) -> bool {
    error.applied != Applied::Unknown
        && matches!(
            error.code,
            Code::Unavailable | Code::Overloaded | Code::DiskFull
        )
}

/// A full or busy disk says more than "unavailable", and a minter's verdict on the write more than its absence.
fn most_telling(errors: Vec<(Error, bool)>) -> Error {
    let error = errors
        .into_iter()
        .min_by_key(|(error, is_verdict)| (error.code == Code::Unavailable, !is_verdict))
        .map(|(error, _)| error);
    error.unwrap_or_else(|| Error::new(Code::Unavailable, "the key has no replica"))
}
