//! Quorum reads of several records under one key, such as the fields of a map.
//!
//! A listing asks only for live records, so that it costs those and not the tombstones. A record that
//! one replica shows and another leaves out is then *unconfirmed*: the other may lack it, or may have its
//! tombstone. A read of just those records tells which. If any is gone, the whole page is read again, and
//! with those records even if they are dead. To merge in the single reads would do for them, but could
//! show half of a later write to several fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::Coordinator;
use super::merged_page::{MergedPage, ReplicaPage};
use super::quorum_call::{Halt, QuorumCall};
use crate::Error;
use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::transport::{
    Consistency, Fence, PeerResponse, RangePage, RangeQuery, ReadMode, ReplicaRequest,
};
use crate::version::{Address, Record, Records, Version};

/// After so many reads of a page whose records keep coming and going, the tombstones are read too.
const MAX_LIVE_READS: usize = 8;

/// The reads that make one page. They share a fence, so no tombstone is reaped between them.
struct PageRead<'a> {
    coordinator: &'a Coordinator,
    view: Arc<View>,
    fence: Fence,
    shard: Shard,
    consistency: Consistency,
    deadline: Instant,
}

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
            let read = PageRead {
                coordinator: self,
                view,
                fence,
                shard,
                consistency,
                deadline,
            };
            match read.run(query.clone()).await {
                Ok(page) => return Ok(page),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.env().mark(Mark::ReadRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }
}

impl PageRead<'_> {
    async fn run(&self, mut query: RangeQuery) -> Result<MergedPage, Halt> {
        let env = self.coordinator.env();
        for _ in 0..MAX_LIVE_READS {
            let page = self.read(&query).await?;
            let unconfirmed = unconfirmed(&page, &query);
            if unconfirmed.is_empty() || env.planted(Bug::TrustLiveRecords) {
                return Ok(page);
            }

            let singles = self
                .read(&RangeQuery::of_points(unconfirmed, ReadMode::MetadataOnly))
                .await?;
            let mut found = singles.records.iter();
            if !found.any(|(address, record)| hides_any_of(record, &page.records[address])) {
                return Ok(page);
            }
            env.mark(Mark::ListingReread);
            // All of the page, since any of it may be deleted before the next read.
            if let Some(filter) = &mut query.live_only {
                filter.also.extend(page.records.into_keys());
            }
        }
        query.live_only = None;
        self.read(&query).await
    }

    async fn read(&self, query: &RangeQuery) -> Result<MergedPage, Halt> {
        let request = ReplicaRequest::ReadRange {
            shard: self.shard,
            query: Box::new(query.clone()),
            synced: self.consistency.synced,
        };
        let replica = self.coordinator.replica().clone();
        let call = QuorumCall::new(
            replica,
            self.view.clone(),
            self.fence,
            self.shard,
            self.consistency,
            request,
        );
        merge_and_repair(call, query, self.deadline).await
    }
}

/// The records of the range that some replica may have left out for being dead.
fn unconfirmed(page: &MergedPage, query: &RangeQuery) -> Vec<Address> {
    let (Some(range), Some(filter)) = (&query.range, &query.live_only) else {
        return Vec::new();
    };
    let left_out = page.left_out_by_some.iter();
    left_out
        .filter(|address| range.contains(address) && !filter.also.contains(address))
        .cloned()
        .collect()
}

/// Whether a copy can change what a reader sees of `shown`, other than by a later write.
fn hides_any_of(copy: &Record, shown: &Record) -> bool {
    let is_news = |version: &Version| !shown.covers(version.dot) || version.expiry.is_freed();
    let may_hide = |version: &Version| !version.is_content() && !version.dot.actor.is_acceptor();
    shown
        .versions()
        .iter()
        .any(|it| it.is_content() && copy.has_dead(it.dot))
        || copy.versions().iter().any(|it| is_news(it) && may_hide(it))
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
