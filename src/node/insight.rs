//! What the dashboard shows beyond the status: each node's traffic, and the keys that stand out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::traffic::{LATENCY_BOUNDS, Traffic};
use crate::Error;
use crate::api::http::wire::encode_bytes;
use crate::cluster::{Cluster, View};
use crate::protocol::{Insight, NodeTraffic, NotableKey, Partition};
use crate::replica::Replica;
use crate::ring::NodeId;
use crate::transport::{Activity, Fence, Notable, PeerRequest, PeerResponse};

/// A peer that takes longer to answer is left out.
const PEER_TIMEOUT: Duration = Duration::from_millis(500);

/// Reports this node's [`Activity`], and merges that of all nodes into an [`Insight`].
pub(super) struct Insights {
    cluster: Arc<Cluster>,
    replica: Arc<Replica>,
    traffic: Arc<Traffic>,
}

impl Insights {
    pub fn new(
        cluster: &Arc<Cluster>,
        replica: &Arc<Replica>,
        traffic: &Arc<Traffic>,
    ) -> Arc<Self> {
        Arc::new(Self {
            cluster: cluster.clone(),
            replica: replica.clone(),
            traffic: traffic.clone(),
        })
    }

    /// Asks every member that is up for its activity.
    pub async fn gather(&self) -> Result<Insight, Error> {
        let view = self.cluster.member()?;
        let calls: Vec<_> = view
            .peers()
            .filter(|&peer| view.is_alive(peer))
            .map(|peer| self.peer_activity(&view, peer))
            .collect();
        let mut activities: BTreeMap<_, _> = join_all(calls).await.into_iter().flatten().collect();
        activities.insert(view.me, self.local_activity(&view));

        // Requests for a key add up over its coordinators. Its replicas all report the same record.
        let hottest = activities.values().flat_map(|activity| &activity.hottest);
        let hottest = rank_keys(&view, hottest, |a, b| a + b);
        let largest = activities.values().flat_map(|activity| &activity.largest);
        let largest = rank_keys(&view, largest, f64::max);

        let traffic = activities.into_iter().map(|(node, activity)| NodeTraffic {
            name: view.name_of(node),
            requests: activity.requests,
            failures: activity.failures,
            latencies: activity.latencies,
        });
        Ok(Insight {
            owners: partition_owners(&view),
            latency_bounds: LATENCY_BOUNDS.into(),
            hottest,
            largest,
            traffic: traffic.collect(),
        })
    }

    pub fn local_activity(&self, view: &View) -> Activity {
        let largest_of_each_shard =
            self.replica
                .trees()
                .occupied(view)
                .into_iter()
                .filter_map(|shard| {
                    let record = self.replica.trees().largest(shard)?;
                    Some(Notable {
                        namespace: shard.namespace,
                        key: record.address.key(),
                        amount: record.bytes as f64,
                    })
                });
        let largest = Notable::top(largest_of_each_shard);
        self.traffic.activity(self.cluster.env().now(), largest)
    }

    async fn peer_activity(&self, view: &View, peer: NodeId) -> Option<(NodeId, Activity)> {
        let request = PeerRequest::Activity;
        let response = self
            .cluster
            .ask(view, peer, Fence::default(), request, PEER_TIMEOUT)
            .await;
        match response {
            Ok(PeerResponse::Activity(activity)) => Some((peer, *activity)),
            _ => None,
        }
    }
}

/// The name of the first node in each partition's preference list, in the home region.
fn partition_owners(view: &View) -> Vec<String> {
    let owner = |number| {
        let replicas = view.ring.home_ring().replicas(Partition(number as u16), 1);
        replicas.first().map(|&node| view.name_of(node))
    };
    (0..view.ring.partitions()).filter_map(owner).collect()
}

/// The top keys of the cluster. `combine` merges the amounts that two nodes report for one key.
fn rank_keys<'a>(
    view: &View,
    reported: impl Iterator<Item = &'a Notable>,
    combine: fn(f64, f64) -> f64,
) -> Vec<NotableKey> {
    let mut amounts = BTreeMap::new();
    for notable in reported {
        let key = (notable.namespace, notable.key.clone());
        let amount = amounts.entry(key).or_insert(0.0);
        *amount = combine(*amount, notable.amount);
    }

    let combined = amounts
        .into_iter()
        .map(|((namespace, key), amount)| Notable {
            namespace,
            key,
            amount,
        });
    Notable::top(combined)
        .iter()
        .filter_map(|notable| named(view, notable))
        .collect()
}

/// `None` if the key's namespace has been dropped.
fn named(view: &View, notable: &Notable) -> Option<NotableKey> {
    let (name, _) = view
        .namespaces
        .iter()
        .find(|(_, namespace)| namespace.id == notable.namespace)?;
    let (key, key_base64) = encode_bytes(&notable.key);
    Some(NotableKey {
        namespace: name.clone(),
        key,
        key_base64,
        amount: notable.amount,
    })
}
