//! Quorum reads of several records under one key.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::quorum_call::{Halt, QuorumCall};
use super::{Coordinator, MergedPage};
use crate::Error;
use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::env::Mark;
use crate::transport::{Consistency, PeerResponse, RangeQuery, ReplicaRequest};
use crate::version::Records;

impl Coordinator {
    pub async fn read_range(
        &self,
        mut view: Arc<View>,
        shard: Shard,
        query: &RangeQuery,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<MergedPage, Error> {
        loop {
            let (fence, request) = (
                self.replica.fence(&view),
                ReplicaRequest::ReadRange(shard, Box::new(query.clone())),
            );
            match gather(
                QuorumCall::new(
                    self.replica.clone(),
                    view,
                    fence,
                    shard,
                    consistency,
                    request,
                ),
                query,
                deadline,
            )
            .await
            {
                Ok(pages) => return Ok(pages),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.replica.env().mark(Mark::ReadRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }
}

async fn gather(
    mut quorum_call: QuorumCall,
    query: &RangeQuery,
    deadline: Instant,
) -> Result<MergedPage, Halt> {
    quorum_call.ask_self();
    quorum_call.ask_enough();
    let mut pages = Vec::new();
    while !(quorum_call.is_met() && quorum_call.has_reply_from_replica()) {
        match quorum_call.next(deadline).await? {
            (node, PeerResponse::Page(page)) => {
                quorum_call.count_if_in_sync(node, page.rebuilding.is_empty());
                pages.push((node, page));
            }
            (node, _) => quorum_call.discount(node, Failure::garbled()),
        }
    }
    let env = quorum_call.replica.env();
    let merged = MergedPage {
        sloppy: quorum_call.is_sloppy(),
        ..MergedPage::merge(env, &pages, query.range.as_ref())
    };
    for (replica, page) in pages
        .iter()
        .filter(|(node, _)| !query.metadata_only && quorum_call.replicas().contains(*node))
    {
        let held: BTreeMap<_, _> = page
            .records
            .iter()
            .map(|(address, record)| (address, record))
            .collect();
        let is_stale = |address, digest| {
            held.get(address)
                .is_none_or(|held| held.digest(address) != digest)
        };
        let lacking = merged
            .records
            .iter()
            .filter(|&(address, record)| is_stale(address, record.digest(address)));
        let lacking: Records = lacking
            .map(|(address, record)| (address.clone(), record.clone()))
            .collect();
        if !lacking.is_empty() {
            env.mark(Mark::PageRepaired);
            quorum_call.repair(*replica, lacking);
        }
    }
    Ok(merged)
}
