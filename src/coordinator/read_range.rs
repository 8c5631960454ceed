//! Quorum reads of several records under one key, such as the fields of a map.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::Coordinator;
use super::merged_page::{MergedPage, ReplicaPage};
use super::quorum_call::{Halt, QuorumCall};
use crate::Error;
use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::env::Mark;
use crate::transport::{
    Consistency, PeerResponse, RangePage, RangeQuery, ReadMode, ReplicaRequest,
};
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
            let fence = self.replica.fence(&view);
            let request = ReplicaRequest::ReadRange {
                shard,
                query: Box::new(query.clone()),
            };
            let call = QuorumCall::new(
                self.replica.clone(),
                view,
                fence,
                shard,
                consistency,
                request,
            );
            match merge_and_repair(call, query, deadline).await {
                Ok(page) => return Ok(page),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.env().mark(Mark::ReadRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }
}

async fn merge_and_repair(
    mut call: QuorumCall,
    query: &RangeQuery,
    deadline: Instant,
) -> Result<MergedPage, Halt> {
    call.ask_self();
    call.ask_enough();
    let mut pages = Vec::new();
    while !(call.is_met() && call.has_reply_from_replica()) {
        match call.next(deadline).await? {
            (node, PeerResponse::Page(page)) => {
                call.count_if_in_sync(node, page.rebuilding.is_empty());
                pages.push(ReplicaPage { node, page });
            }
            (node, _) => call.discount(node, Failure::garbled()),
        }
    }
    let mut merged = MergedPage::merge(call.env(), &pages, query.range.as_ref());
    merged.sloppy = call.is_sloppy();

    // Records without their values must never be stored.
    if query.mode == ReadMode::Values {
        for ReplicaPage { node, page } in &pages {
            if !call.replicas().contains(*node) {
                continue;
            }
            let lacking = lacking_from(page, &merged);
            if !lacking.is_empty() {
                call.env().mark(Mark::PageRepaired);
                call.repair(*node, lacking);
            }
        }
    }
    Ok(merged)
}

/// The merged records that one replica's page does not have as they are.
fn lacking_from(page: &RangePage, merged: &MergedPage) -> Records {
    let held: BTreeMap<_, _> = page
        .records
        .iter()
        .map(|(address, record)| (address, record))
        .collect();
    let mut lacking = Records::new();
    for (address, record) in &merged.records {
        if held
            .get(address)
            .is_none_or(|held| held.digest(address) != record.digest(address))
        {
            lacking.push((address.clone(), record.clone()));
        }
    }
    lacking
}
