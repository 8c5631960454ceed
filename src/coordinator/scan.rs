//! Reads of a range of keys across the whole ring.
//!
//! Each node gets one request, and answers for all its shards. Among the responses, the scan needs
//! R copies of every shard that are in sync.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::Coordinator;
use super::merged_page::{MergedPage, ReplicaPage};
use super::quorum_call::{Halt, replicas_of};
use super::quorum_error::Requirement;
use crate::Error;
use crate::cluster::{Calls, Failure, View};
use crate::config::{Namespace, Shard};
use crate::env::Mark;
use crate::protocol::{Partition, Quorum};
use crate::replica::serve;
use crate::ring::{NodeId, Tally};
use crate::transport::{Fence, PeerError, PeerRequest, PeerResponse, ReadMode, ReplicaRequest};
use crate::version::{Address, AddressRange, Kind, Record};

impl Coordinator {
    pub async fn scan(
        &self,
        mut view: Arc<View>,
        namespace: &Namespace,
        range: &AddressRange,
        mode: ReadMode,
        quorum: Quorum,
        deadline: Instant,
    ) -> Result<MergedPage, Error> {
        loop {
            let range = AddressRange {
                limit: limit_per_node(&view, namespace, range.limit),
                ..range.clone()
            };
            let request = ReplicaRequest::Scan {
                namespace: namespace.id,
                range: Box::new(range.clone()),
                mode,
            };
            match RingScan::send(self, &view, request)
                .gather(namespace, quorum, deadline)
                .await
            {
                Ok(mut pages) => {
                    let witnesses = self.take_witnesses(&view, namespace, quorum, &mut pages);
                    let mut merged = MergedPage::merge(self.env(), &pages, Some(&range));
                    merged.witnesses = witnesses;
                    return Ok(merged);
                }
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.env().mark(Mark::ScanRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }

    /// Takes the elements out of the pages, and merges those that a whole quorum has sent. Of any
    /// other, a replica that did not send it may have the tombstone.
    fn take_witnesses(
        &self,
        view: &View,
        namespace: &Namespace,
        quorum: Quorum,
        pages: &mut [ReplicaPage],
    ) -> BTreeMap<Address, Record> {
        let mut shown = BTreeMap::<Address, (Record, Tally)>::new();
        for ReplicaPage { node, page } in pages {
            let is_element = |(address, _): &mut (Address, Record)| !address.is(Kind::Head);
            for (address, record) in page.records.extract_if(.., is_element) {
                let partition = view.shard_of(namespace.id, &address.key()).partition;
                if page.rebuilding.binary_search(&partition).is_err() {
                    let (merged, senders) = shown.entry(address).or_default();
                    merged.merge(&record);
                    senders.count(*node);
                }
            }
        }

        let mut witnesses = BTreeMap::new();
        for (address, (record, senders)) in shown {
            let shard = view.shard_of(namespace.id, &address.key());
            if replicas_of(self.env(), view, shard).have_quorum(quorum, |node| senders.has(node)) {
                witnesses.insert(address, record);
            }
        }
        witnesses
    }
}

/// A node holds only its share of the first keys. The margin makes it unlikely to cut the page
/// short.
fn limit_per_node(view: &View, namespace: &Namespace, limit: usize) -> usize {
    let share = limit * usize::from(namespace.n) / view.ring.members().len().max(1);
    limit.min(share + share / 2 + 8)
}

/// One request to every member.
struct RingScan<'a> {
    coordinator: &'a Coordinator,
    view: &'a View,
    fence: Fence,
    open: Calls,
    pages: Vec<ReplicaPage>,
    failures: Vec<(NodeId, Failure)>,
}

impl<'a> RingScan<'a> {
    fn send(coordinator: &'a Coordinator, view: &'a Arc<View>, request: ReplicaRequest) -> Self {
        let fence = coordinator.replica().fence(view);
        let call = view.call(fence, PeerRequest::Replica(request.clone()));
        let mut open = Calls::default();
        for peer in view.peers() {
            open.send(coordinator.cluster(), view, peer, &call);
        }
        let replica = coordinator.replica().clone();
        let own_view = view.clone();
        open.add_own(view.me, async move {
            serve(&replica, &own_view, own_view.me, fence, request).await
        });

        Self {
            coordinator,
            view,
            fence,
            open,
            pages: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// A quorum that is met stays met, so each partition is checked once.
    async fn gather(
        mut self,
        namespace: &Namespace,
        quorum: Quorum,
        deadline: Instant,
    ) -> Result<Vec<ReplicaPage>, Halt> {
        for index in 0..self.view.ring.partitions() {
            let partition = Partition(index as u16);
            let shard = Shard {
                namespace: namespace.id,
                partition,
            };
            let replicas = replicas_of(self.coordinator.env(), self.view, shard);
            let requirement = Requirement {
                view: self.view,
                replicas,
                quorum,
            };

            while !replicas.have_quorum(quorum, |node| self.has_in_sync_page(node, partition)) {
                let may_count =
                    |node| self.has_in_sync_page(node, partition) || self.is_awaited(node);
                if !replicas.have_quorum(quorum, may_count) {
                    return Err(Halt::Failed(self.unmet(&requirement, partition)));
                }
                let next = timeout_at(deadline, self.open.next(self.coordinator.cluster())).await;
                let Ok(Some((node, outcome))) = next else {
                    let silent = self.open.awaited().filter(|&node| replicas.contains(node));
                    return Err(Halt::Failed(requirement.late(silent)));
                };
                self.take(node, outcome, deadline).await?;
            }
        }
        Ok(self.pages)
    }

    async fn take(
        &mut self,
        node: NodeId,
        outcome: Result<PeerResponse, Failure>,
        deadline: Instant,
    ) -> Result<(), Halt> {
        match outcome {
            Ok(PeerResponse::Page(page)) => self.pages.push(ReplicaPage { node, page }),
            Ok(_) => self.failures.push((node, Failure::garbled())),
            Err(failure) => {
                let replica = self.coordinator.replica();
                if let Failure::Refused(PeerError::Stale(gc_epoch)) = failure {
                    replica.observe_gc_epoch(gc_epoch);
                    let _ = timeout_at(deadline, replica.cluster().catch_up(self.view, node)).await;
                }
                if replica.state().fence() != self.fence {
                    return Err(Halt::Outdated);
                }
                self.failures.push((node, failure));
            }
        }
        Ok(())
    }

    fn has_in_sync_page(&self, node: NodeId, partition: Partition) -> bool {
        let mut pages = self.pages.iter();
        pages.any(|reply| {
            reply.node == node && reply.page.rebuilding.binary_search(&partition).is_err()
        })
    }

    fn is_awaited(&self, node: NodeId) -> bool {
        self.open.awaited().any(|awaited| awaited == node)
    }

    fn unmet(&self, requirement: &Requirement, partition: Partition) -> Error {
        let mut failures = self.failures.clone();
        for reply in &self.pages {
            if !self.has_in_sync_page(reply.node, partition) {
                failures.push((reply.node, Failure::rebuilding()));
            }
        }
        failures.retain(|(node, _)| requirement.replicas.contains(*node));
        requirement.unmet(&failures)
    }
}
