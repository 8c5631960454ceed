//! Quorum writes.
//!
//! A write needs a dot, and only a home can mint one, because it must merge with its own copy. Any
//! other node forwards the write. One request gets one dot: it goes to a second home only if the first
//! is known to have done nothing, and whatever is resent after minting is the same version again.

use std::sync::Arc;

use tokio::time::Instant;

use super::canvass::{Canvass, Halt, homes};
use super::shortfall::{code_of, foresee};
use super::{Coordinator, by_promptness};
use crate::cluster::{Failure, View};
use crate::env::{Bug, Mark};
use crate::replica::Dots;
use crate::ring::{NodeId, Tally};
use crate::transport::{Answer, Ask, Demand, NetError, Receipt, Refusal, ReplicaAsk, Stamp, Write};
use crate::version::{Action, Records, Seen};
use crate::{Applied, Code, Error};

impl Coordinator {
    /// `responsive` homes have just answered, and are tried first.
    pub async fn write(
        &self,
        mut view: Arc<View>,
        write: &Write,
        demand: Demand,
        responsive: &[NodeId],
        deadline: Instant,
    ) -> Result<Receipt, Error> {
        'rings: loop {
            let homes = homes(&self.replica, &view, write.shard);
            foresee(&view, homes, demand)?;
            let mut minters = by_promptness(&view, homes.current.iter().copied(), self.replica.env().now());
            minters.sort_by_key(|home| *home != view.me && !responsive.contains(home));
            let mut errors = Vec::new();
            for minter in minters {
                let failure = match self.write_at(&view, minter, write, demand, deadline).await {
                    Ok(receipt) => return Ok(receipt),
                    Err(failure) => failure,
                };
                if let Failure::Refused(Refusal::Stale(_)) = failure {
                    let _ =
                        tokio::time::timeout_at(deadline, self.replica.cluster.catch_up(&view, minter)).await;
                    if minter == view.me || self.replica.cluster.edition() != view.edition {
                        view = self.fresh_view(deadline).await?;
                        continue 'rings;
                    }
                }
                let error = self.explain(&view, minter, failure, deadline);
                if error.applied == Applied::Unknown
                    || !matches!(error.code, Code::Unavailable | Code::Overloaded | Code::DiskFull)
                {
                    return Err(error);
                }
                self.replica.env().mark(Mark::ForwardMovedOn);
                errors.push(error);
            }
            // The first of the most telling ones.
            let error = errors.into_iter().min_by_key(|error| error.code == Code::Unavailable);
            return Err(error.unwrap_or_else(|| Error::new(Code::Unavailable, "the key has no replica")));
        }
    }

    /// Mints the write here and replicates it. Any refusal but `Rejected` means that nothing changed.
    pub async fn write_here(
        &self,
        view: Arc<View>,
        write: &Write,
        demand: Demand,
        deadline: Instant,
    ) -> Result<Receipt, Refusal> {
        let homes = homes(&self.replica, &view, write.shard);
        if !homes.current.contains(&view.me) {
            return Err(Refusal::Stale(self.replica.round()));
        }
        foresee(&view, homes, demand)?;
        let stamp = self.replica.stamp(&view);
        let (records, dots) = self.replica.mint(stamp, write)?;
        let (Some(edit), Some((_, record)), Some(&dot)) =
            (write.edits.first(), records.first(), dots.first())
        else {
            return Err(Error::new(Code::Internal, "a write has no edits").into());
        };
        let seen = match self.replica.env().planted(Bug::PlainVectorContext) {
            true => Seen::all_of(record),
            false => edit.seen.after_write(record, dot),
        };
        let counter = matches!(edit.action, Action::Add(..)).then(|| record.clone());
        let minted = Minted { write, dots, records, stamp };
        let sloppy = self.replicate(view, minted, demand, deadline).await.map_err(Error::maybe_applied)?;
        Ok(Receipt { seen, dot, counter, sloppy })
    }

    async fn write_at(
        &self,
        view: &Arc<View>,
        minter: NodeId,
        write: &Write,
        demand: Demand,
        deadline: Instant,
    ) -> Result<Receipt, Failure> {
        let wait = deadline.saturating_duration_since(self.replica.env().now());
        if wait.is_zero() {
            return Err(Refusal::from(Error::new(
                Code::DeadlinePassed,
                "the deadline passed before the write began",
            ))
            .into());
        }
        if minter == view.me {
            return Ok(self.write_here(view.clone(), write, demand, deadline).await?);
        }
        // The minter gives up a little sooner, so that its account of why can still arrive.
        let ask = Ask::Write(Box::new(write.clone()), demand, wait - wait / 16);
        match self.replica.cluster.ask(view, minter, self.replica.stamp(view), ask, wait).await? {
            Answer::Written(receipt) => Ok(*receipt),
            _ => Err(Failure::garbled()),
        }
    }

    /// What to tell the client of a write that failed at the node to which it was passed.
    pub fn explain(&self, view: &View, minter: NodeId, failure: Failure, deadline: Instant) -> Error {
        let name = view.name_of(minter);
        match failure {
            Failure::Refused(Refusal::Rejected(error)) => error,
            Failure::Net(NetError::Lost(reason)) => {
                self.replica.env().mark(Mark::ForwardUnknown);
                let code = if self.replica.env().now() >= deadline {
                    Code::DeadlinePassed
                } else {
                    Code::Unavailable
                };
                Error::new(code, format!("the write was passed to {name}, and its fate is unknown: {reason}"))
                    .maybe_applied()
            }
            failure => {
                Error::new(code_of(&failure), format!("no replica could take the write ({name}: {failure})"))
            }
        }
    }

    /// Waits for W copies to be on disk, and tells whether a stand-in's is among them. This node's own
    /// sync runs beside the others': if it crashes first, it will never mint as that actor again.
    async fn replicate(
        &self,
        mut view: Arc<View>,
        mut minted: Minted<'_>,
        demand: Demand,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let (&Write { shard, sync, .. }, mut is_here) = (minted.write, true);
        loop {
            let ask = ReplicaAsk::Store { shard, records: std::mem::take(&mut minted.records), sync };
            let mut canvass = Canvass::new(self.replica.clone(), view, minted.stamp, shard, demand, ask);
            match is_here && canvass.homes().contains(canvass.view.me) {
                true if sync => {
                    let synced = self.replica.sync(shard);
                    canvass.add_own(async move { Ok(synced.await.map(|()| Answer::Done)?) });
                }
                true => canvass.count(canvass.view.me),
                false => {}
            }
            canvass.ask_all();
            let outcome = gather(&mut canvass, deadline).await;
            let sloppy = canvass.is_sloppy();
            match outcome {
                Err(Halt::Outdated) => minted.records = canvass.records().to_vec(),
                _ => self.replica.env().spawn(leave_hints(canvass)),
            }
            match outcome {
                Ok(()) if sloppy => {
                    self.replica.env().mark(Mark::StandInWrote);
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
    async fn restamp(&self, minted: &mut Minted<'_>, deadline: Instant) -> Result<(Arc<View>, bool), Error> {
        let shard = minted.write.shard;
        loop {
            let view = self.fresh_view(deadline).await?;
            let stamp = self.replica.stamp(&view);
            if stamp.round != minted.stamp.round {
                minted.records = match self.replica.reissue(stamp, minted.write, &minted.dots) {
                    Ok(records) => records,
                    Err(Refusal::Stale(_)) => continue,
                    Err(refusal) => {
                        return Err(Error::new(
                            Code::Unavailable,
                            format!("cannot resend the write: {refusal}"),
                        ));
                    }
                };
            }
            minted.stamp = stamp;
            // It may have been handed off in between, and the shard have come back.
            let is_home = homes(&self.replica, &view, shard).contains(view.me);
            return Ok((view, is_home && self.replica.merge_all(stamp, shard, &minted.records).is_ok()));
        }
    }
}

/// A write that has its dots.
struct Minted<'a> {
    write: &'a Write,
    dots: Dots,
    records: Records,
    stamp: Stamp,
}

pub(super) async fn gather(canvass: &mut Canvass, deadline: Instant) -> Result<(), Halt> {
    while !canvass.is_met() {
        match canvass.next(deadline).await? {
            (node, Answer::Done) => canvass.count(node),
            (node, _) => canvass.discount(node, Failure::garbled()),
        }
    }
    Ok(())
}

/// Waits for the remaining homes, and remembers those that never confirm.
async fn leave_hints(mut canvass: Canvass) {
    let (since, mut confirmed) = (canvass.replica.env().now(), Tally::default());
    while let Some((node, outcome)) = canvass.next_late(since).await {
        if outcome.is_ok() {
            confirmed.count(node);
        }
    }
    let missed =
        |&home: &NodeId| home != canvass.view.me && !canvass.has_answered(home) && !confirmed.has(home);
    for home in canvass.homes().all().filter(missed).filter(|&home| canvass.view.is_present(home)) {
        if !canvass
            .records()
            .iter()
            .all(|(address, _)| canvass.replica.hints.add(home, canvass.shard, address))
        {
            canvass.replica.env().mark(Mark::HintOverflowed);
        }
    }
}
