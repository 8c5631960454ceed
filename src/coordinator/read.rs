//! Quorum reads, and the repair that follows them.
//!
//! The coordinator tells the other homes the digest of its own copy. Those that agree, as nearly all
//! do, answer without sending the value.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::Coordinator;
use super::canvass::{Canvass, Halt, homes};
use crate::cluster::{Failure, View};
use crate::env::Mark;
use crate::ring::{NodeId, Shard};
use crate::transport::{Answer, Demand, ReplicaAsk};
use crate::version::{Address, Record};
use crate::{Code, Error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Every home is asked, and the stale ones are repaired.
    Values,
    /// For a busy node. The homes beyond R are asked only if the others differ, fail or are slow.
    ValuesInHaste,
    /// For a write that must know what to replace. The record may lack its values' bytes.
    Outline,
}

pub struct Found {
    pub record: Record,
    /// A stand-in counted toward R.
    pub sloppy: bool,
    /// The homes that answered, and so are known to be up.
    pub responsive: SmallVec<[NodeId; 4]>,
}

struct Reading {
    canvass: Canvass,
    address: Address,
    /// The digest that the homes were told.
    known: Option<u64>,
    merged: Record,
    /// The digest that each home is known to have.
    copies: SmallVec<[(NodeId, u64); 4]>,
}

impl Coordinator {
    pub async fn read(
        &self,
        mut view: Arc<View>,
        shard: Shard,
        address: &Address,
        demand: Demand,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Found, Error> {
        loop {
            let mut reading = self.begin_reading(view, shard, address, demand, purpose);
            match reading.gather(deadline).await {
                Ok(()) => return Ok(reading.finish(purpose)),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.replica.env().mark(Mark::ReadRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }

    /// The view with which to try again.
    pub(super) async fn fresh_view(&self, deadline: Instant) -> Result<Arc<View>, Error> {
        // A new stamp is published just before its view, perhaps by another thread.
        tokio::task::yield_now().await;
        if self.replica.env().now() >= deadline {
            return Err(Error::new(Code::DeadlinePassed, "the ring kept changing until the deadline"));
        }
        self.replica.cluster.member()
    }

    fn begin_reading(
        &self,
        view: Arc<View>,
        shard: Shard,
        address: &Address,
        demand: Demand,
        purpose: Purpose,
    ) -> Reading {
        let (me, stamp) = (view.me, self.replica.stamp(&view));
        let own =
            homes(&self.replica, &view, shard).contains(me).then(|| self.replica.read(stamp, shard, address));
        let known = own.as_ref().and_then(|own| own.as_ref().ok()).map(|own| own.record.digest(address));
        let ask =
            ReplicaAsk::Read { shard, address: address.clone(), known, outline: purpose == Purpose::Outline };
        let canvass = Canvass::new(self.replica.clone(), view, stamp, shard, demand, ask);
        let mut reading = Reading {
            canvass,
            address: address.clone(),
            known,
            merged: Record::default(),
            copies: SmallVec::new(),
        };
        match own {
            Some(Ok(own)) => {
                reading.merged = own.record;
                reading.take(me, Answer::Copy { record: None, whole: own.whole });
            }
            Some(Err(refusal)) => reading.canvass.discount(me, refusal.into()),
            None => {}
        }
        match purpose {
            Purpose::Values => reading.canvass.ask_all(),
            Purpose::ValuesInHaste | Purpose::Outline => reading.canvass.ask_enough(),
        }
        reading
    }
}

impl Reading {
    async fn gather(&mut self, deadline: Instant) -> Result<(), Halt> {
        while !(self.canvass.is_met() && self.is_conclusive()) {
            let (node, answer) = self.canvass.next(deadline).await?;
            self.take(node, answer);
        }
        Ok(())
    }

    fn is_conclusive(&self) -> bool {
        !self.merged.versions().is_empty() || self.canvass.has_word_of_home()
    }

    fn take(&mut self, node: NodeId, answer: Answer) {
        match self.absorb(node, answer) {
            Some(whole) => self.canvass.count_if_whole(node, whole),
            None => self.canvass.discount(node, Failure::garbled()),
        }
    }

    /// Merges an answer, and tells whether it is from a whole copy.
    fn absorb(&mut self, node: NodeId, answer: Answer) -> Option<bool> {
        let Answer::Copy { record, whole } = answer else { return None };
        let digest = record.as_ref().map(|record| record.digest(&self.address)).or(self.known)?;
        if let Some(record) = record {
            self.merged.merge(&record);
        }
        if self.canvass.homes().contains(node) {
            self.copies.push((node, digest));
        }
        Some(whole)
    }

    fn finish(mut self, purpose: Purpose) -> Found {
        let env = self.canvass.replica.env().clone();
        let responsive = self.copies.iter().map(|(home, _)| *home).collect();
        let found = Found { record: self.merged.clone(), sloppy: self.canvass.is_sloppy(), responsive };
        if found.sloppy {
            env.mark(Mark::StandInRead);
        }
        if purpose != Purpose::Outline {
            if self.repair(Mark::ReadRepaired) {
                self.canvass.ask_reserve();
            }
            if !self.canvass.is_over() {
                env.spawn(self.linger());
            }
        }
        found
    }

    async fn linger(mut self) {
        let since = self.canvass.replica.env().now();
        while let Some((node, outcome)) = self.canvass.next_late(since).await {
            if outcome.is_ok_and(|answer| self.absorb(node, answer).is_some()) {
                self.repair(Mark::LateReplyRepaired);
            }
        }
    }

    /// Sends the merged record to each home that has less, and tells whether there was one.
    fn repair(&mut self, mark: Mark) -> bool {
        let (digest, mut any_stale) = (self.merged.digest(&self.address), false);
        for (home, held) in self.copies.iter_mut().filter(|(_, held)| *held != digest) {
            self.canvass.replica.env().mark(mark);
            self.canvass.repair(*home, vec![(self.address.clone(), self.merged.clone())]);
            (*held, any_stale) = (digest, true);
        }
        any_stale
    }
}
