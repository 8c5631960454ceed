//! A write without a causal context, in one round trip.
//!
//! Such a write replaces whatever a quorum read would find, which takes one round trip before the write's
//! own. But nearly always the replicas agree. So a coordinator that is a replica reads only its own copy,
//! mints the write from that, and *offers* it to the others with the copy's digest:
//!
//! ```text
//! A has x, and offers y in its place
//! B has x        it takes y: A and B were a read quorum, and would have shown x
//! C has z        it declines, and is sent y as any write is. It then has y beside z
//! ```
//!
//! If all decline, nobody has seen the write, not even A's own store. It begins again with a quorum read.
//!
//! # Invariants
//!
//! - Once a replica may have taken the write, it gets no other dot and no wider context. Two racing writes
//!   that each widened theirs would delete each other.
//! - So if no replica takes it and some reply is lost, its outcome is unknown. To keep that rare, there is
//!   no offer while a replica is down, slow or known to be behind, or while other nodes are writing the record.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};

use super::Coordinator;
use super::quorum_call::replicas_of;
use super::replicate::{Replication, UnderWay};
use super::write::receipt_of;
use crate::cluster::{Calls, Failure, OpenForward, View};
use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::protocol::Quorum;
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::storage::Reader;
use crate::transport::{
    Consistency, Fence, PeerError, PeerRequest, PeerResponse, Receipt, ReplicaRequest, Write,
};
use crate::version::{Address, Record};
use crate::{Code, Error};

/// What an offer takes a quorum read to find. It must write every record that was read for it.
#[derive(Clone, Copy)]
pub struct Assumed {
    fence: Fence,
    /// The XOR of the records' digests.
    digest: u64,
}

enum Verdict {
    /// By this replica, if it also has the write on disk.
    Taken(Option<NodeId>),
    Declined,
    Unknown(Error),
}

impl Coordinator {
    /// Begins a write that is to be offered. `None` unless this node and any one other in its region are a read quorum,
    /// and all replicas are likely to answer and agree.
    pub fn begin_offer(
        &self,
        view: &View,
        shard: Shard,
        read: Consistency,
        now: Instant,
    ) -> Option<Assumed> {
        let replicas = view.counted(replicas_of(self.env(), view, shard), read.quorum);
        let needed = read.quorum.overall().unwrap_or(Quorum::Majority);
        let is_possible = !view.level.is_first()
            && view.next.is_none()
            && !read.sloppy
            && needed.of(replicas.current.len()) == 2
            && replicas.current.len() >= 2
            && replicas.current.contains(&view.me)
            && replicas
                .current
                .iter()
                .all(|&node| view.is_prompt(node, now) && !view.is_far(node));
        let may_agree = || {
            (self.replica.has_caught_up() && !self.replica.hints().has_any_for(replicas.current))
                || self.env().planted(Bug::OfferWhileBehind)
        };
        (is_possible && may_agree()).then(|| Assumed {
            fence: self.replica.fence(view),
            digest: 0,
        })
    }

    /// Reads this node's copy in place of a quorum's. `None` if it counts toward none.
    pub async fn assume(
        &self,
        assumed: &mut Assumed,
        shard: Shard,
        address: &Address,
        deadline: Instant,
    ) -> Option<Record> {
        let records = self.replica.records();
        let own = records.read(Reader::Client(deadline), assumed.fence, shard, address);
        let own = own.await.ok().filter(|own| own.in_sync)?;
        assumed.digest ^= own.record.digest(address);
        Some(own.record)
    }

    /// `None` if nothing has changed, and the write must be made from a quorum read.
    pub async fn offer(
        &self,
        view: &Arc<View>,
        write: &Write,
        assumed: Assumed,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<Option<Receipt>, Error> {
        let Assumed { fence, digest } = assumed;
        let replicas = replicas_of(self.env(), view, write.shard);
        // The replicas in other regions are sent the write once it is taken.
        let is_neighbour = |&&node: &&NodeId| node != view.me && !view.is_far(node);
        let peers = || replicas.current.iter().filter(is_neighbour);
        // As for a forwarded write, a peer that stops must first reply.
        let open = peers().map(|&peer| view.open_forward(peer));
        let Some(open) = open.collect::<Option<SmallVec<[OpenForward; 2]>>>() else {
            return Ok(None);
        };
        let Ok((mut minted, withheld)) = self.replica.offers().mint(fence, write, deadline).await
        else {
            return Ok(None);
        };
        let receipt = receipt_of(self.env(), write, &minted)?;

        let request = ReplicaRequest::Offer {
            shard: write.shard,
            records: std::mem::take(&mut minted.records),
            assumed: digest,
            sync: write.sync,
        };
        let call = view.call(fence, PeerRequest::Replica(request));
        let mut calls = Calls::default();
        for &peer in peers() {
            calls.send(self.cluster(), view, peer, &call);
        }
        let acknowledged = match self.await_verdict(view, &mut calls, deadline).await {
            Verdict::Taken(acknowledged) => acknowledged,
            Verdict::Declined => {
                self.env().mark(Mark::OfferDeclined);
                withheld.withdraw();
                return Ok(None);
            }
            Verdict::Unknown(error) => {
                self.env().mark(Mark::OfferInDoubt);
                return Err(error.maybe_applied());
            }
        };
        drop(open);

        let PeerRequest::Replica(ReplicaRequest::Offer { records, .. }) = call.request else {
            unreachable!("the call is the offer");
        };
        minted.records = records;
        let stored = withheld.store(&mut minted.records, deadline).await;
        let (fence_now, is_staged_here) = match stored {
            Ok(fence_now) => (fence_now, true),
            // The other replicas may yet make the quorum.
            Err(_) if !minted.records.is_empty() => (fence, false),
            Err(refusal) => {
                let detail = format!("this node cannot store the write: {refusal}");
                return Err(Error::new(Code::Unavailable, detail).maybe_applied());
            }
        };

        let mut replication =
            Replication::new(self, write, minted, fence_now, consistency, deadline);
        let replicated = if fence_now == fence {
            let under_way = UnderWay {
                calls,
                acknowledged,
                is_staged_here,
            };
            replication.resume(view.clone(), under_way).await
        } else {
            Box::pin(replication.run_under_current_fence()).await
        };
        replicated.map_err(Error::maybe_applied)?;
        Ok(Some(receipt))
    }

    /// Waits until one replica has taken the offer, or none can any more.
    async fn await_verdict(&self, view: &View, calls: &mut Calls, deadline: Instant) -> Verdict {
        let mut verdict = Verdict::Declined;
        loop {
            let Ok(next) = timeout_at(deadline, calls.next(self.cluster())).await else {
                let silent = view.names_of(calls.awaited());
                let detail = format!("no answer came in time from {silent}");
                return Verdict::Unknown(Error::new(Code::DeadlinePassed, detail));
            };
            let (node, reason) = match next {
                None => return verdict,
                Some((node, Ok(PeerResponse::Done))) => return Verdict::Taken(Some(node)),
                Some((_, Err(Failure::Refused(PeerError::Disk(_))))) => {
                    return Verdict::Taken(None);
                }
                Some((node, Ok(_))) => (node, Failure::garbled().to_string()),
                Some((node, Err(Failure::Net(NetError::Lost(reason))))) => (node, reason),
                Some((_, Err(_))) => continue,
            };
            let name = view.name_of(node);
            let detail = format!("the write was sent to {name}, and its fate is unknown: {reason}");
            verdict = Verdict::Unknown(Error::new(Code::Unavailable, detail));
        }
    }
}
