//! Quorum reads of one record, and the read repair that follows them.
//!
//! The coordinator tells the other replicas the digest of its own copy. Those that agree, as nearly
//! all do, answer without sending the value.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::Coordinator;
use super::long_reads::{LONG_COPY, LongReads};
use super::quorum_call::{Halt, QuorumCall, replicas_of};
use crate::Error;
use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::env::Mark;
use crate::replica::LocalCopy;
use crate::ring::NodeId;
use crate::storage::Reader;
use crate::transport::{Consistency, Fence, PeerError, PeerResponse, ReadMode, ReplicaRequest};
use crate::version::{Address, Record, Roles};

/// What a read is for, which decides whom it asks and whether it repairs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Every replica is asked, and the stale ones are repaired.
    Values,
    /// For a busy node. The replicas beyond R are asked only if the others differ, fail or are
    /// slow.
    ValuesUnderLoad,
    /// For a write that must know what to replace. The record may lack its values' bytes, so it
    /// repairs nothing.
    MetadataOnly,
}

pub struct Found {
    /// The merge of the copies.
    pub record: Record,
    /// The roles of the versions that one copy held and another knew to be dead.
    pub disputed: Roles,
    /// A fallback counted toward R.
    pub sloppy: bool,
    /// The replicas that answered, and so are known to be up.
    pub responsive: SmallVec<[NodeId; 4]>,
}

struct ReadRequest<'a> {
    fence: Fence,
    shard: Shard,
    address: &'a Address,
    consistency: Consistency,
    purpose: Purpose,
}

struct QuorumRead {
    call: QuorumCall,
    address: Address,
    /// The digest of this node's own copy, which the replicas were told.
    known: Option<u64>,
    merged: Record,
    disputed: Roles,
    copies: SmallVec<[ReplicaCopy; 4]>,
}

/// What one replica is known to hold.
struct ReplicaCopy {
    node: NodeId,
    digest: u64,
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
        let mut room = None;
        loop {
            let fence = self.replica.fence(&view);
            let mut own = None;
            if replicas_of(self.env(), &view, shard).contains(view.me) {
                let records = self.replica.records();
                own = Some(
                    records
                        .read(Reader::Client(deadline), fence, shard, address)
                        .await,
                );
                if consistency.synced
                    && let Err(error) = Box::pin(records.sync_record(shard, address)).await
                {
                    own = Some(Err(error.into()));
                }
            }
            let bytes = own.iter().flatten().map(|own| own.record.size()).sum();
            if bytes > LONG_COPY && room.is_none() {
                room = self.long_reads.try_admit(bytes);
                if room.is_none() {
                    drop(own);
                    room = Some(Box::pin(self.long_reads.admit(bytes, deadline)).await?);
                    view = self.member()?;
                    continue;
                }
            }

            let request = ReadRequest {
                fence,
                shard,
                address,
                consistency,
                purpose,
            };
            let mut read = QuorumRead::begin(self, view, request, own);
            match read.gather(deadline).await {
                Ok(()) => {
                    return Ok(read.finish(purpose, room.is_some().then_some(&self.long_reads)));
                }
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.env().mark(Mark::ReadRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }
}

impl QuorumRead {
    /// Counts this node's `own` copy, if it is a replica, and asks the others.
    fn begin(
        coordinator: &Coordinator,
        view: Arc<View>,
        request: ReadRequest,
        own: Option<Result<LocalCopy, PeerError>>,
    ) -> Self {
        let ReadRequest {
            fence,
            shard,
            address,
            consistency,
            purpose,
        } = request;
        let replica = coordinator.replica();
        let me = view.me;
        let known = own.iter().flatten().next();
        let known = known.map(|own| own.record.digest(address));

        let mode = match purpose {
            Purpose::Values | Purpose::ValuesUnderLoad => ReadMode::Values,
            Purpose::MetadataOnly => ReadMode::MetadataOnly,
        };
        let request = ReplicaRequest::Read {
            shard,
            address: address.clone(),
            known,
            mode,
            synced: consistency.synced,
        };
        let mut read = Self {
            call: QuorumCall::new(replica.clone(), view, fence, shard, consistency, request),
            address: address.clone(),
            known,
            merged: Record::default(),
            disputed: Roles::default(),
            copies: SmallVec::new(),
        };

        match own {
            Some(Ok(own)) => {
                read.merged = own.record;
                read.count(
                    me,
                    PeerResponse::Copy {
                        record: None,
                        in_sync: own.in_sync,
                    },
                );
            }
            Some(Err(refusal)) => read.call.discount(me, refusal.into()),
            None => {}
        }
        match purpose {
            Purpose::Values => read.call.ask_all(),
            Purpose::ValuesUnderLoad | Purpose::MetadataOnly => read.call.ask_enough(),
        }
        read
    }

    async fn gather(&mut self, deadline: Instant) -> Result<(), Halt> {
        while !(self.call.is_met() && self.is_conclusive()) {
            let (node, response) = self.call.next(deadline).await?;
            self.count(node, response);
        }
        Ok(())
    }

    /// Fallbacks alone can show that a key has a value, but not that it has none.
    fn is_conclusive(&self) -> bool {
        !self.merged.versions().is_empty() || self.call.has_reply_from_replica()
    }

    fn count(&mut self, node: NodeId, response: PeerResponse) {
        match self.merge(node, response) {
            Some(in_sync) => self.call.count_if_in_sync(node, in_sync),
            None => self.call.discount(node, Failure::garbled()),
        }
    }

    /// Merges a response, and tells whether its copy is in sync. `None` if the response is no copy.
    fn merge(&mut self, node: NodeId, response: PeerResponse) -> Option<bool> {
        let PeerResponse::Copy { record, in_sync } = response else {
            return None;
        };
        let digest = match record {
            Some(record) => {
                self.disputed |= self.merged.disputed_with(&record);
                self.merged.merge(&record);
                record.digest(&self.address)
            }
            None => self.known?,
        };
        // Fallbacks are not repaired.
        if self.call.replicas().contains(node) {
            self.copies.push(ReplicaCopy { node, digest });
        }
        Some(in_sync)
    }

    /// Gives the result, and leaves the repair of late replicas to a task. With a large copy, that
    /// needs room in `long_reads`, and is otherwise left to anti-entropy.
    fn finish(mut self, purpose: Purpose, long_reads: Option<&LongReads>) -> Found {
        let mut found = Found {
            record: Record::default(),
            disputed: self.disputed,
            sloppy: self.call.is_sloppy(),
            responsive: self.copies.iter().map(|copy| copy.node).collect(),
        };
        if found.sloppy {
            self.call.env().mark(Mark::FallbackRead);
        }
        let repairs = purpose != Purpose::MetadataOnly;

        // If some replicas are stale, those that were not asked may be too.
        if repairs && self.repair_stale_copies(Mark::ReadRepaired) {
            self.call.ask_reserve();
        }
        if !repairs || self.call.is_over() {
            found.record = self.merged;
        } else {
            found.record = self.merged.clone();
            let env = self.call.env().clone();
            match long_reads.map(|it| it.try_admit_repair(self.merged.size())) {
                None => env.spawn(self.repair_late_replicas()),
                Some(Some(room)) => env.spawn(async move {
                    self.repair_late_replicas().await;
                    drop(room);
                }),
                Some(None) => {}
            }
        }
        found
    }

    async fn repair_late_replicas(mut self) {
        let since = self.call.env().now();
        while let Some((node, outcome)) = self.call.next_late(since).await {
            if let Ok(response) = outcome
                && self.merge(node, response).is_some()
            {
                self.repair_stale_copies(Mark::LateReplyRepaired);
            }
        }
    }

    /// Sends the merged record to each replica that has less, and tells whether there was one.
    fn repair_stale_copies(&mut self, mark: Mark) -> bool {
        let digest = self.merged.digest(&self.address);
        let mut any_stale = false;
        for copy in self.copies.iter_mut().filter(|copy| copy.digest != digest) {
            self.call.env().mark(mark);
            self.call
                .repair(copy.node, vec![(self.address.clone(), self.merged.clone())]);
            copy.digest = digest;
            any_stale = true;
        }
        any_stale
    }
}
