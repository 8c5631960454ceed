//! Reads of a range of keys across the whole ring.
//!
//! Each node gets one request, and answers for all its shards. The scan needs R whole copies of every
//! shard among the answers.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::quorum_call::{Halt, replicas};
use super::quorum_error::Need;
use super::{Coordinator, MergedPage};
use crate::Error;
use crate::cluster::{Calls, Failure, View};
use crate::config::{Namespace, Shard};
use crate::env::Mark;
use crate::protocol::{Partition, Quorum};
use crate::ring::NodeId;
use crate::transport::{Call, PeerError, PeerRequest, PeerResponse, RangePage, ReplicaRequest};
use crate::version::AddressRange;

impl Coordinator {
    pub async fn scan(
        &self,
        mut view: Arc<View>,
        namespace: &Namespace,
        range: &AddressRange,
        metadata_only: bool,
        quorum: Quorum,
        deadline: Instant,
    ) -> Result<MergedPage, Error> {
        loop {
            // A node holds only its share of the first keys, give or take.
            let share = range.limit * usize::from(namespace.n) / view.ring.members().len().max(1);
            let limit = range.limit.min(share + share / 2 + 8);
            let range = Box::new(AddressRange {
                limit,
                ..range.clone()
            });
            let request = ReplicaRequest::Scan {
                namespace: namespace.id,
                range: range.clone(),
                metadata_only,
            };
            match self
                .gather_pages(&view, namespace, request, quorum, deadline)
                .await
            {
                Ok(pages) => {
                    return Ok(MergedPage::merge(self.replica.env(), &pages, Some(&range)));
                }
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.replica.env().mark(Mark::ScanRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }

    async fn gather_pages(
        &self,
        view: &Arc<View>,
        namespace: &Namespace,
        request: ReplicaRequest,
        quorum: Quorum,
        deadline: Instant,
    ) -> Result<Vec<(NodeId, Box<RangePage>)>, Halt> {
        let (cluster, fence, mut calls) = (
            &self.replica.cluster,
            self.replica.fence(view),
            Calls::default(),
        );
        let call = Call {
            config_version: view.config_version,
            fence,
            request: PeerRequest::Replica(request.clone()),
        };
        view.peers()
            .for_each(|peer| calls.send(cluster, view, peer, &call));
        let (replica, own) = (self.replica.clone(), view.clone());
        calls.add_own(view.me, async move {
            replica.serve(&own, own.me, fence, request).await
        });

        let (mut pages, mut failures) = (Vec::<(NodeId, Box<RangePage>)>::new(), Vec::new());
        // Quorums only grow, so each partition is passed once.
        for partition in (0..view.ring.partitions()).map(|index| Partition(index as u16)) {
            let replicas = replicas(
                &self.replica,
                view,
                Shard {
                    namespace: namespace.id,
                    partition,
                },
            );
            let need = Need {
                view,
                replicas,
                quorum,
            };
            loop {
                let is_whole = |replica| {
                    pages.iter().any(|(node, page)| {
                        *node == replica && page.rebuilding.binary_search(&partition).is_err()
                    })
                };
                if replicas.have_quorum(quorum, is_whole) {
                    break;
                }
                if !replicas.have_quorum(quorum, |replica| {
                    is_whole(replica) || calls.awaited().any(|node| node == replica)
                }) {
                    let rebuilding = pages
                        .iter()
                        .map(|(node, _)| *node)
                        .filter(|&node| !is_whole(node));
                    failures.extend(rebuilding.map(|node| (node, Failure::rebuilding())));
                    failures.retain(|(node, _)| replicas.contains(*node));
                    return Err(Halt::Failed(need.unmet(&failures)));
                }
                match timeout_at(deadline, calls.next(cluster)).await {
                    Ok(Some((node, Ok(PeerResponse::Page(page))))) => pages.push((node, page)),
                    Ok(Some((node, Ok(_)))) => failures.push((node, Failure::garbled())),
                    Ok(Some((node, Err(failure)))) => {
                        if let Failure::Refused(PeerError::Stale(gc_epoch)) = failure {
                            self.replica.hear(gc_epoch);
                            let _ = timeout_at(deadline, cluster.catch_up(view, node)).await;
                        }
                        if self.replica.replica_state().fence != fence {
                            return Err(Halt::Outdated);
                        }
                        failures.push((node, failure));
                    }
                    Ok(None) | Err(_) => {
                        return Err(Halt::Failed(
                            need.late(calls.awaited().filter(|&node| replicas.contains(node))),
                        ));
                    }
                }
            }
        }
        Ok(pages)
    }
}
