//! Reads of a range of keys across the whole ring.
//!
//! From level 2 on, replicas leave out their dead heads. One that sends nothing for a key may so have
//! its tombstone. A key that less than a quorum has shown is therefore read again by itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::Coordinator;
use super::merged_page::{MergedPage, ReplicaPage};
use super::quorum_call::replicas_of;
use super::ring_call::{Gathered, RingResponse};
use crate::Error;
use crate::cluster::View;
use crate::config::{Namespace, Shard};
use crate::env::Bug;
use crate::ring::{QuorumRule, Tally};
use crate::transport::{Consistency, RangePage, RangeQuery, ReadMode, ReplicaRequest};
use crate::version::{Address, AddressRange, Kind};

const SHARDS_AT_ONCE: usize = 64;

impl Coordinator {
    pub async fn scan(
        &self,
        view: Arc<View>,
        namespace: &Namespace,
        range: &AddressRange,
        mode: ReadMode,
        quorum: QuorumRule,
        deadline: Instant,
    ) -> Result<MergedPage, Error> {
        let scan = self.scan_now(view, namespace, range, mode, quorum, deadline);
        self.scan_turns.run(range.limit, deadline, scan).await
    }

    async fn scan_now(
        &self,
        mut view: Arc<View>,
        namespace: &Namespace,
        range: &AddressRange,
        mode: ReadMode,
        quorum: QuorumRule,
        deadline: Instant,
    ) -> Result<MergedPage, Error> {
        let request_for = |view: &View| {
            let limit = limit_per_node(view, namespace, range.limit);
            let range = Box::new(AddressRange {
                limit,
                ..range.clone()
            });
            let namespace = namespace.id;
            if view.level.is_first() {
                ReplicaRequest::Scan {
                    namespace,
                    range,
                    mode,
                }
            } else {
                ReplicaRequest::ScanLive {
                    namespace,
                    range,
                    mode,
                }
            }
        };
        loop {
            let gathered = self
                .ask_ring(view, namespace, quorum, deadline, request_for)
                .await?;
            let fence = gathered.fence;
            view = gathered.view.clone();
            let (mut merged, disputed) = self.merge_pages(gathered, namespace, range, quorum);
            if disputed.is_empty() {
                return Ok(merged);
            }

            let consistency = Consistency::new(quorum, false);
            let mut reads = Vec::new();
            for (shard, points) in disputed {
                let (view, query) = (view.clone(), RangeQuery::of_points(points, mode));
                reads.push(async move {
                    self.read_range(view, shard, &query, consistency, deadline)
                        .await
                });
            }
            let pages: Vec<_> = stream::iter(reads)
                .buffer_unordered(SHARDS_AT_ONCE)
                .try_collect()
                .await?;
            // Under a later fence, a tombstone may have been reaped or the namespace flushed.
            if self.replica.state().fence() == fence {
                pages.into_iter().for_each(|page| merged.add(page));
                return Ok(merged);
            }
            view = self.fresh_view(deadline).await?;
        }
    }

    /// Returns the merged page, and those of its heads that less than a quorum has sent.
    fn merge_pages(
        &self,
        gathered: Gathered<RangePage>,
        namespace: &Namespace,
        range: &AddressRange,
        quorum: QuorumRule,
    ) -> (MergedPage, BTreeMap<Shard, Vec<Address>>) {
        let Gathered {
            view, responses, ..
        } = gathered;
        let shard_of = |address: &Address| view.shard_of(namespace.id, &address.key());
        let mut senders = BTreeMap::<Address, Tally>::new();
        for (node, page) in &responses {
            for (address, _) in &page.records {
                if page.is_in_sync(shard_of(address).partition) {
                    senders.entry(address.clone()).or_default().count(*node);
                }
            }
        }
        let is_from_quorum = |address: &Address| {
            let replicas = replicas_of(self.env(), &view, shard_of(address));
            senders
                .get(address)
                .is_some_and(|it| view.meets(replicas, quorum, |node| it.has(node)))
        };

        let pages = Vec::from_iter(
            responses
                .into_iter()
                .map(|(node, page)| ReplicaPage { node, page }),
        );
        let mut merged = MergedPage::merge(self.env(), &pages, Some(range));
        let elements = merged
            .records
            .extract_if(.., |address, _| !address.is(Kind::Head));
        merged.witnesses = elements
            .filter(|(address, _)| is_from_quorum(address))
            .collect();

        let mut disputed = BTreeMap::<_, Vec<_>>::new();
        if !view.level.is_first() && !self.env().planted(Bug::TrustLiveRecords) {
            for head in merged.records.keys().filter(|head| !is_from_quorum(head)) {
                disputed
                    .entry(shard_of(head))
                    .or_default()
                    .push(head.clone());
            }
        }
        (merged, disputed)
    }
}

/// A node holds only its share of the first keys. The margin makes it unlikely to cut the page
/// short.
pub(super) fn limit_per_node(view: &View, namespace: &Namespace, limit: usize) -> usize {
    let counts = namespace.counts_in(&view.ring);
    let shares = view.ring.by_region().filter_map(|(region, ring)| {
        Some(limit * usize::from(*counts.get(region)?) / ring.members().len())
    });
    let share = shares.max().unwrap_or(limit);
    limit.min(share + share / 2 + 8)
}
