//! Quorum reads, and the repair that follows them.
//!
//! The coordinator tells the other replicas the digest of its own copy. Those that agree, as nearly all
//! do, answer without sending the value.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::Coordinator;
use super::quorum_call::{Halt, QuorumCall, replicas};
use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::env::Mark;
use crate::ring::NodeId;
use crate::transport::{Consistency, PeerResponse, ReplicaRequest};
use crate::version::{Address, Record};
use crate::{Code, Error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Every replica is asked, and the stale ones are repaired.
    Values,
    /// For a busy node. The replicas beyond R are asked only if the others differ, fail or are slow.
    ValuesUnderLoad,
    /// For a write that must know what to replace. The record may lack its values' bytes.
    Outline,
}

pub struct Found {
    pub record: Record,
    /// A fallback counted toward R.
    pub sloppy: bool,
    /// The replicas that answered, and so are known to be up.
    pub responsive: SmallVec<[NodeId; 4]>,
}

struct Reading {
    quorum_call: QuorumCall,
    address: Address,
    /// The digest that the replicas were told.
    known: Option<u64>,
    merged: Record,
    /// The digest that each replica is known to have.
    copies: SmallVec<[(NodeId, u64); 4]>,
}

impl Coordinator {
    pub async fn read(
        &self,
        mut view: Arc<View>,
        shard: Shard,
        address: &Address,
        consistency: Consistency,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Found, Error> {
        loop {
            let mut reading = self.begin_reading(view, shard, address, consistency, purpose);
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
            return Err(Error::new(
                Code::DeadlinePassed,
                "the ring kept changing until the deadline",
            ));
        }
        self.replica.cluster.member()
    }

    fn begin_reading(
        &self,
        view: Arc<View>,
        shard: Shard,
        address: &Address,
        consistency: Consistency,
        purpose: Purpose,
    ) -> Reading {
        let (me, fence) = (view.me, self.replica.fence(&view));
        let own = replicas(&self.replica, &view, shard)
            .contains(me)
            .then(|| self.replica.read(fence, shard, address));
        let known = own
            .as_ref()
            .and_then(|own| own.as_ref().ok())
            .map(|own| own.record.digest(address));
        let request = ReplicaRequest::Read {
            shard,
            address: address.clone(),
            known,
            metadata_only: purpose == Purpose::Outline,
        };
        let quorum_call = QuorumCall::new(
            self.replica.clone(),
            view,
            fence,
            shard,
            consistency,
            request,
        );
        let mut reading = Reading {
            quorum_call,
            address: address.clone(),
            known,
            merged: Record::default(),
            copies: SmallVec::new(),
        };
        match own {
            Some(Ok(own)) => {
                reading.merged = own.record;
                reading.take(
                    me,
                    PeerResponse::Copy {
                        record: None,
                        in_sync: own.in_sync,
                    },
                );
            }
            Some(Err(refusal)) => reading.quorum_call.discount(me, refusal.into()),
            None => {}
        }
        match purpose {
            Purpose::Values => reading.quorum_call.ask_all(),
            Purpose::ValuesUnderLoad | Purpose::Outline => reading.quorum_call.ask_enough(),
        }
        reading
    }
}

impl Reading {
    async fn gather(&mut self, deadline: Instant) -> Result<(), Halt> {
        while !(self.quorum_call.is_met() && self.is_conclusive()) {
            let (node, answer) = self.quorum_call.next(deadline).await?;
            self.take(node, answer);
        }
        Ok(())
    }

    fn is_conclusive(&self) -> bool {
        !self.merged.versions().is_empty() || self.quorum_call.has_reply_from_replica()
    }

    fn take(&mut self, node: NodeId, answer: PeerResponse) {
        match self.absorb(node, answer) {
            Some(in_sync) => self.quorum_call.count_if_in_sync(node, in_sync),
            None => self.quorum_call.discount(node, Failure::garbled()),
        }
    }

    /// Merges an answer, and tells whether it is from a whole copy.
    fn absorb(&mut self, node: NodeId, answer: PeerResponse) -> Option<bool> {
        let PeerResponse::Copy { record, in_sync } = answer else {
            return None;
        };
        let digest = record
            .as_ref()
            .map(|record| record.digest(&self.address))
            .or(self.known)?;
        if let Some(record) = record {
            self.merged.merge(&record);
        }
        if self.quorum_call.replicas().contains(node) {
            self.copies.push((node, digest));
        }
        Some(in_sync)
    }

    fn finish(mut self, purpose: Purpose) -> Found {
        let env = self.quorum_call.replica.env().clone();
        let responsive = self.copies.iter().map(|(replica, _)| *replica).collect();
        let found = Found {
            record: self.merged.clone(),
            sloppy: self.quorum_call.is_sloppy(),
            responsive,
        };
        if found.sloppy {
            env.mark(Mark::FallbackRead);
        }
        if purpose != Purpose::Outline {
            if self.repair(Mark::ReadRepaired) {
                self.quorum_call.ask_reserve();
            }
            if !self.quorum_call.is_over() {
                env.spawn(self.linger());
            }
        }
        found
    }

    async fn linger(mut self) {
        let since = self.quorum_call.replica.env().now();
        while let Some((node, outcome)) = self.quorum_call.next_late(since).await {
            if outcome.is_ok_and(|answer| self.absorb(node, answer).is_some()) {
                self.repair(Mark::LateReplyRepaired);
            }
        }
    }

    /// Sends the merged record to each replica that has less, and tells whether there was one.
    fn repair(&mut self, mark: Mark) -> bool {
        let (digest, mut any_stale) = (self.merged.digest(&self.address), false);
        for (replica, held) in self.copies.iter_mut().filter(|(_, held)| *held != digest) {
            self.quorum_call.replica.env().mark(mark);
            self.quorum_call
                .repair(*replica, vec![(self.address.clone(), self.merged.clone())]);
            (*held, any_stale) = (digest, true);
        }
        any_stale
    }
}
