//! Counts and frontiers of many records, from what a quorum of replicas keep.
//!
//! Replicas count by leaf, with a digest of what they have counted. Where those agree, the count is
//! that of a quorum read. Where they differ, that is mostly for a write in flight, so they are asked
//! again. The caller reads the leaves that still differ.

use std::sync::Arc;

use tokio::time::Instant;

use super::Coordinator;
use super::quorum_call::{Halt, QuorumCall, replicas_of};
use super::ring_call::{Gathered, RingResponse};
use crate::Error;
use crate::cluster::{Failure, View};
use crate::config::{FlushRequest, Namespace, Shard};
use crate::env::Mark;
use crate::protocol::{Partition, WallTime};
use crate::ring::QuorumRule;
use crate::transport::{Census, CensusRequest, Consistency, Count, ReplicaRequest};
use crate::version::{Address, Frontier, LEAVES};

const MAX_ATTEMPTS: usize = 8;

/// What the replicas agree on, and the parts of the range on which they do not.
pub struct Counted<Parts> {
    pub agreed: u64,
    pub differing: Parts,
}

impl Coordinator {
    /// Counts the keys or elements that begin with `prefix`. The parts are leaves, one bit for each.
    pub async fn count(
        &self,
        view: &Arc<View>,
        shard: Shard,
        prefix: &Address,
        now: WallTime,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<Counted<u64>, Error> {
        let mut counted = Counted {
            agreed: 0,
            differing: u64::MAX,
        };
        for _ in 0..MAX_ATTEMPTS {
            let request = CensusRequest::Count {
                shard,
                prefix: prefix.clone(),
                now,
            };
            let censuses = self
                .ask_replicas(view.clone(), shard, request, consistency, deadline)
                .await?;

            let before = counted.differing;
            for leaf in (0..LEAVES).filter(|leaf| before >> leaf & 1 == 1) {
                if let Some(count) = agreed_count(&censuses, leaf) {
                    counted.agreed += count.records;
                    counted.differing &= !(1 << leaf);
                }
            }
            if counted.differing == 0 || counted.differing == before {
                break;
            }
        }
        Ok(counted)
    }

    /// Counts the keys of a namespace.
    pub async fn count_keys(
        &self,
        view: Arc<View>,
        namespace: &Namespace,
        now: WallTime,
        quorum: QuorumRule,
        deadline: Instant,
    ) -> Result<Counted<Vec<Shard>>, Error> {
        let request = |_: &View| {
            census_request(CensusRequest::CountKeys {
                namespace: namespace.id,
                now,
            })
        };
        let Gathered::<Census> {
            view, responses, ..
        } = self
            .ask_ring(view, namespace, quorum, deadline, request)
            .await?;

        let mut counted = Counted {
            agreed: 0,
            differing: Vec::new(),
        };
        for (shard, _) in view.shards_of(namespace) {
            let replicas = replicas_of(self.env(), &view, shard);
            let count_at = |node| {
                let (_, census) = responses.iter().find(|(sender, _)| *sender == node)?;
                count_of_shard(census, shard.partition)
            };
            let is_agreed =
                |count: &Count| view.meets(replicas, quorum, |node| count_at(node) == Some(*count));
            match replicas.all().filter_map(count_at).find(is_agreed) {
                Some(count) => counted.agreed += count.records,
                None => counted.differing.push(shard),
            }
        }
        Ok(counted)
    }

    /// The frontier of the records that begin with any of the prefixes. It covers every write to them
    /// that a read could have found.
    pub async fn frontier(
        &self,
        view: Arc<View>,
        shard: Shard,
        prefixes: Vec<Address>,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<Frontier, Error> {
        let request = CensusRequest::Frontier { shard, prefixes };
        let censuses = self
            .ask_replicas(view, shard, request, consistency, deadline)
            .await?;
        Ok(merged_frontier(censuses.iter()))
    }

    /// The same for a whole namespace. Once it returns, a quorum of each shard's replicas have this
    /// view on disk, or a later one.
    pub async fn namespace_frontier(
        &self,
        view: Arc<View>,
        namespace: &Namespace,
        quorum: QuorumRule,
        deadline: Instant,
    ) -> Result<FlushRequest, Error> {
        let request = |_: &View| census_request(CensusRequest::NamespaceFrontier(namespace.id));
        let gathered: Gathered<Census> = self
            .ask_ring(view, namespace, quorum, deadline, request)
            .await?;
        Ok(FlushRequest {
            namespace: namespace.id,
            frontier: merged_frontier(gathered.responses.iter().map(|(_, census)| &**census)),
            config_epoch: gathered.view.epoch,
            gc_epoch: gathered.fence.gc_epoch,
        })
    }

    async fn ask_replicas(
        &self,
        mut view: Arc<View>,
        shard: Shard,
        request: CensusRequest,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<Vec<Census>, Error> {
        loop {
            let fence = self.replica.fence(&view);
            let request = census_request(request.clone());
            let call = QuorumCall::new(
                self.replica.clone(),
                view,
                fence,
                shard,
                consistency,
                request,
            );
            match gather(call, deadline).await {
                Ok(censuses) => return Ok(censuses),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.env().mark(Mark::ReadRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }
}

async fn gather(mut call: QuorumCall, deadline: Instant) -> Result<Vec<Census>, Halt> {
    call.ask_self();
    call.ask_enough();
    let mut censuses = Vec::new();
    while !(call.is_met() && call.has_reply_from_replica()) {
        let (node, response) = call.next(deadline).await?;
        let Some(census) = Census::from_response(response) else {
            call.discount(node, Failure::garbled());
            continue;
        };
        call.count_if_in_sync(node, census.rebuilding.is_empty());
        if census.rebuilding.is_empty() {
            censuses.push(*census);
        }
    }
    Ok(censuses)
}

fn census_request(request: CensusRequest) -> ReplicaRequest {
    ReplicaRequest::Census(Box::new(request))
}

/// A replica that takes the collection for expired says nothing of the elements that it has left out.
fn agreed_count(censuses: &[Census], leaf: usize) -> Option<Count> {
    let first = censuses.first()?;
    let count = first.leaves.get(leaf)?;
    let agrees = |other: &Census| {
        other.leaves.get(leaf) == Some(count) && other.oldest_generation == first.oldest_generation
    };
    censuses.iter().all(agrees).then_some(*count)
}

/// `None` if the node cannot tell.
fn count_of_shard(census: &Census, partition: Partition) -> Option<Count> {
    let place = census
        .shards
        .binary_search_by_key(&partition, |&(partition, _)| partition);
    let count = place.map_or(Count::default(), |place| census.shards[place].1);
    (census.is_in_sync(partition) && count.is_known()).then_some(count)
}

fn merged_frontier<'a>(censuses: impl Iterator<Item = &'a Census>) -> Frontier {
    let mut frontier = Frontier::default();
    censuses.for_each(|census| frontier.merge(&census.frontier));
    frontier
}
