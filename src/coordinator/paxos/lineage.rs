//! Finding out which proposals were chosen, once later ones have written over them.
//!
//! Two parties need that. A proposer that was outbid may find a later revision than its own proposal's. And the
//! proposer of a write that was sent again must know whether an earlier send was applied.
//!
//! Each proposal names its *base*: the revision that it was made from, which was chosen. A record's revision is
//! chosen too, so following the bases from there gives exactly the chosen proposals:
//!
//! ```text
//! accepted    768 on 256    512 on 256    256 on 0
//! the record has 768, so 256 was chosen and 512 was not
//! ```
//!
//! It does not matter who tells of a link, so no quorum is needed. A majority have accepted each, and remember
//! it for a while. Only a base of zero proves less, since reaping may have forgotten a revision there. That
//! would have raised the ballot floor of a majority.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use crate::cluster::Failure;
use crate::config::Shard;
use crate::coordinator::Coordinator;
use crate::coordinator::quorum_call::{Halt, MAJORITY, QuorumCall};
use crate::transport::{LineageLink, PeerResponse, ReplicaRequest};
use crate::version::{Address, BALLOT_STRIDE};

/// A walk back through the chosen proposals of one record.
pub struct Trace<'a> {
    pub shard: Shard,
    pub address: &'a Address,
    /// A revision that is known to be chosen.
    pub from: u64,
    /// It ends at the first revision that is not above this.
    pub down_to: u64,
    /// It ends sooner at a proposal that has applied this ticket.
    pub ticket: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Traced {
    /// The latest chosen revision that is not above `down_to`, or zero if there is none.
    Reached(u64),
    /// The answer to the ticket, as in its [`Lineage`](crate::version::Lineage).
    Answer(Bytes),
}

/// By ballot, since no two proposals share one, and the revisions within a batch lead to it too.
type Links = BTreeMap<u64, LineageLink>;

impl Coordinator {
    /// `None` if the replicas cannot tell.
    pub async fn trace(&self, trace: &Trace<'_>, deadline: Instant) -> Option<Traced> {
        if (1..=trace.down_to).contains(&trace.from) {
            return Some(Traced::Reached(trace.from));
        }
        let request = ReplicaRequest::Lineages {
            shard: trace.shard,
            address: trace.address.clone(),
            above: trace.down_to,
            ticket: trace.ticket,
        };
        loop {
            let view = self.fresh_view(deadline).await.ok();
            let view = view.filter(|view| !view.level.is_first())?;
            let fence = self.replica.fence(&view);
            let replica = Arc::clone(&self.replica);
            let call =
                QuorumCall::new(replica, view, fence, trace.shard, MAJORITY, request.clone());
            match trace.poll_replicas(call, deadline).await {
                Ok(traced) => return traced,
                Err(Halt::Outdated) => {}
                Err(Halt::Failed(_)) => return None,
            }
        }
    }
}

impl Trace<'_> {
    async fn poll_replicas(
        &self,
        mut call: QuorumCall,
        deadline: Instant,
    ) -> Result<Option<Traced>, Halt> {
        call.ask_self();
        call.ask_all();
        let mut known = Links::new();
        let mut highest_floor = 0;
        loop {
            match call.next(deadline).await? {
                (node, PeerResponse::Lineages(told)) => {
                    call.count_if_in_sync(node, told.in_sync);
                    highest_floor = highest_floor.max(told.ballot_floor);
                    let links = told.links.into_iter();
                    known.extend(links.map(|link| (link.revision / BALLOT_STRIDE, link)));
                }
                (node, _) => call.discount(node, Failure::garbled()),
            }
            match self.follow(&known) {
                Some(Traced::Reached(0)) if highest_floor >= self.down_to => return Ok(None),
                Some(Traced::Reached(0)) if !call.is_met() => {}
                Some(traced) => return Ok(Some(traced)),
                None => {}
            }
        }
    }

    /// `None` if a link is missing.
    fn follow(&self, known: &Links) -> Option<Traced> {
        let mut revision = self.from;
        while revision > self.down_to {
            let link = known.get(&(revision / BALLOT_STRIDE));
            let link = link.filter(|link| link.base < revision)?;
            if let Some(answer) = &link.answer {
                return Some(Traced::Answer(answer.clone()));
            }
            revision = link.base;
        }
        Some(Traced::Reached(revision))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{NamespaceId, Partition};

    #[test]
    fn only_an_unbroken_line_of_bases_counts() {
        let link = |revision, base, answer: Option<&'static str>| {
            let answer = answer.map(Bytes::from);
            let link = LineageLink {
                revision,
                base,
                answer,
            };
            (revision / BALLOT_STRIDE, link)
        };
        let known = Links::from([
            link(1030, 770, None),
            link(770, 256, None),
            link(512, 256, Some("lost")),
        ]);
        let follow = |from, down_to| {
            let trace = Trace {
                shard: Shard {
                    namespace: NamespaceId(0),
                    partition: Partition(0),
                },
                address: &Address::head(b"key"),
                from,
                down_to,
                ticket: Some(1),
            };
            trace.follow(&known)
        };
        assert_eq!(follow(1025, 770), Some(Traced::Reached(770)));
        assert_eq!(follow(1030, 512), Some(Traced::Reached(256)));
        assert_eq!(follow(1030, 255), None);
        assert_eq!(follow(512, 300), Some(Traced::Answer("lost".into())));
    }
}
